"""Merges partitions by (time, id), whatever sizes their records arrive in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.events import Events, Records, Rejection
from dataflows.sources.leaps import LEAP, MAJORITY, REFUTED, Verdicts, check_leaps
from detectors.arrays import FOREVER, NEVER, Ints

_LOOKAHEAD = 5  # successors that an event's time is compared with
_MOST_WAITING = 500_000  # in one partition; beyond it, events of one instant are released


def merge_times(time: Ints, verdicts: Verdicts) -> Ints:
    """Return the time at which each event of a partition is merged.

    That is its own time, if it is in order. A late event, or one dated after most of its
    successors, goes right after its predecessor, so a wrong timestamp cannot hold up the partition.

    >>> merge_times(np.array([1, 2, 999, 3, 0, 4, 5, 6]), np.zeros(8, np.int8))
    array([1, 2, 2, 3, 3, 4, 5, 6])
    """
    refuted = verdicts == REFUTED
    if (time[1:] >= time[:-1]).all() and not refuted.any():
        return time
    overtaken = np.zeros(len(time), dtype=np.int8)
    for step in range(1, _LOOKAHEAD + 1):
        # Events from long ago, such as a backfill, say nothing about this one.
        lead = time[:-step] - time[step:]
        overtaken[:-step] += (lead > 0) & (lead <= LEAP)
    return np.maximum.accumulate(np.where(refuted | (overtaken > _LOOKAHEAD // 2), NEVER, time))


@dataclass
class _Waiting:
    """What one partition has delivered and the merge has not yet passed on."""

    checked_to: int  # the latest trusted time among the checked events
    released_to: int  # the same among the released events
    parts: list[Events] = field(default_factory=list)
    verdicts: Verdicts = field(default_factory=lambda: np.empty(0, np.int8))  # on the first ones
    rejections: list[Rejection] = field(default_factory=list)

    def turns(self, quorum: int) -> Ints:
        """Check the new events, and return the merge times of all that have a verdict."""
        time = np.concatenate([part.time for part in self.parts])
        if (new := slice(len(self.verdicts), None)).start < len(time):
            sent = np.concatenate([part.sent for part in self.parts])
            verdicts, self.checked_to = check_leaps(time[new], sent[new], self.checked_to, quorum)
            self.verdicts = np.append(self.verdicts, verdicts)
        return merge_times(time[: len(self.verdicts)], self.verdicts)

    def take(self, count: int) -> tuple[list[Events], Verdicts]:
        """Remove the first `count` events, and return them with their verdicts."""
        taken, (verdicts, self.verdicts) = _cut(self.parts, count), np.split(self.verdicts, [count])
        if count:
            time = np.concatenate([part.time for part in taken])
            latest = time.max(initial=self.released_to, where=verdicts != REFUTED)
            self.released_to = min(int(latest), self.checked_to)
        return taken, verdicts


class Merger:
    """Holds each event back until no partition can still deliver an earlier one."""

    def __init__(
        self,
        partitions: Iterable[int],
        empty: Events,
        *,
        endless: bool = False,
        reached: Mapping[int, int] | None = None,
    ) -> None:
        """To resume, pass the last value of the property `reached`."""
        self._waiting: dict[int, _Waiting] = {}
        for partition in partitions:
            self.add_partition(partition, (reached or {}).get(partition, NEVER))
        self._empty = empty.with_columns(leap=np.empty(0, np.int8))
        # At the end of a source no more votes can come, so three events in a row make a leap.
        self._quorum = MAJORITY if endless else 2
        self._filtered = 0
        self.slowest: int | None = None  # the partition that the last release waited for

    @property
    def reached(self) -> dict[int, int]:
        """The latest trusted time among each partition's released events."""
        return {partition: waiting.released_to for partition, waiting in self._waiting.items()}

    def add_partition(self, partition: int, reached: int = NEVER) -> None:
        self._waiting[partition] = _Waiting(reached, reached)

    def add(self, partition: int, records: Records) -> None:
        if len(records.events):
            self._waiting[partition].parts.append(records.events)
        self._waiting[partition].rejections += records.rejections
        self._filtered += records.filtered

    def backlog(self, partition: int) -> int:
        return sum(map(len, self._waiting[partition].parts))

    def first_offset(self, partition: int) -> int | None:
        """Return the lowest waiting offset. Every record before it has been released."""
        # Offsets start again lower down when the broker's log is cut short.
        return min((int(part.offset[0]) for part in self._waiting[partition].parts), default=None)

    def latest_time(self) -> int:
        parts = (part for waiting in self._waiting.values() for part in waiting.parts)
        return max((int(part.time.max()) for part in parts), default=NEVER)

    def release(self, promises: Mapping[int, int]) -> Records:
        """Release what is ready. `promises` gives a time before which a partition has no more."""
        turns, watermark = {}, FOREVER
        for partition, waiting in self._waiting.items():
            reached = promises.get(partition, NEVER)
            if waiting.parts:
                turns[partition] = turn = waiting.turns(self._quorum * (partition in promises))
                if len(turn) > _LOOKAHEAD:
                    crowded = len(turn) > _MOST_WAITING
                    reached = max(reached, int(turn[-_LOOKAHEAD - 1]) + crowded)
            if reached < watermark:
                watermark, self.slowest = reached, partition

        ready: list[Events] = []
        verdicts: list[Verdicts] = []
        rejections: list[Rejection] = []
        for partition, waiting in self._waiting.items():
            if partition in turns:
                turns[partition] = turns[partition][: turns[partition].searchsorted(watermark)]
                parts, taken_verdicts = waiting.take(len(turns[partition]))
                ready += parts
                verdicts.append(taken_verdicts)
            held_from = self.first_offset(partition)
            due = [r for r in waiting.rejections if held_from is None or r.offset < held_from]
            rejections += due
            del waiting.rejections[: len(due)]
        filtered, self._filtered = self._filtered, 0
        if not ready:
            return Records(self._empty, rejections, filtered=filtered)
        events = Events.join(ready).with_columns(leap=np.concatenate(verdicts))
        events = in_order(events, np.concatenate([*turns.values()]))
        return Records(events, rejections, filtered=filtered)


def _cut(parts: list[Events], count: int) -> list[Events]:
    """Remove the first `count` events from `parts`, and return them."""
    taken = []
    while count and len(parts[0]) <= count:
        taken.append(parts.pop(0))
        count -= len(taken[-1])
    if count:
        taken.append(parts[0][:count])
        parts[0] = parts[0][count:]
    return taken


def in_order(events: Events, turns: Ints) -> Events:
    """Sort events by their merge times, `turns`, and those with equal times by id."""
    order = turns.argsort(kind="stable")
    if events.fields.id:
        time = events.time[order]
        same = np.append(False, time[1:] == time[:-1])
        tied = np.flatnonzero(same | np.append(same[1:], False))
        if len(tied):
            ids = events.column(events.fields.id).take(order[tied])
            # Shorter ids first, which puts numbers in their natural order.
            keys = {"instant": np.cumsum(~same[tied]), "length": pc.binary_length(ids), "id": ids}
            ranking = pc.sort_indices(pa.record_batch(keys), [(key, "ascending") for key in keys])
            order[tied] = order[tied][ranking.to_numpy()]
    return events if (order[1:] > order[:-1]).all() else events[order]
