"""Merges partitions by (time, id), whatever sizes their records arrive in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.events import Events, Records, Rejection
from detectors.arrays import FOREVER, NEVER, Ints

_LOOKAHEAD = 5
_MOST_WAITING = 500_000  # in one partition; no instant may hold back more


def merge_times(time: Ints) -> Ints:
    """When each event of a partition takes its turn: at its time, if that is in order.

    A late event, or one dated after most of its successors, goes right after its predecessor,
    so a wrong timestamp cannot hold up the partition.

    >>> merge_times(np.array([1, 2, 999, 3, 0, 4, 5, 6]))
    array([1, 2, 2, 3, 3, 4, 5, 6])
    """
    if (time[1:] >= time[:-1]).all():
        return time
    overtaken = np.zeros(len(time), dtype=np.int8)
    for step in range(1, _LOOKAHEAD + 1):
        overtaken[:-step] += time[step:] < time[:-step]
    return np.maximum.accumulate(np.where(overtaken > _LOOKAHEAD // 2, NEVER, time))


@dataclass
class _Waiting:
    """What one partition has delivered and the merge has not yet passed on."""

    parts: list[Events] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


class Merger:
    """Holds each event back until no partition can still deliver an earlier one."""

    def __init__(self, partitions: Iterable[int], empty: Events) -> None:
        self._waiting = {partition: _Waiting() for partition in partitions}
        self._empty = empty
        self.slowest: int | None = None  # the partition that the last release waited for

    def add_partition(self, partition: int) -> None:
        self._waiting[partition] = _Waiting()

    def add(self, partition: int, records: Records) -> None:
        if len(records.events):
            self._waiting[partition].parts.append(records.events)
        self._waiting[partition].rejections += records.rejections

    def backlog(self, partition: int) -> int:
        return sum(map(len, self._waiting[partition].parts))

    def first_offset(self, partition: int) -> int | None:
        """The offset of the first waiting event; every record before it has been released."""
        parts = self._waiting[partition].parts
        return int(parts[0].offset[0]) if parts else None

    def latest_time(self) -> int:
        parts = (part for waiting in self._waiting.values() for part in waiting.parts)
        return max((int(part.time.max()) for part in parts), default=NEVER)

    def release(self, promises: Mapping[int, int]) -> Records:
        """Pass on what is ready. `promises` says before when a partition will bring no more."""
        turns, watermark = {}, FOREVER
        for partition, waiting in self._waiting.items():
            reached = promises.get(partition, NEVER)
            if waiting.parts:
                turn = merge_times(np.concatenate([part.time for part in waiting.parts]))
                turns[partition] = turn
                if len(turn) > _LOOKAHEAD:
                    crowded = len(turn) > _MOST_WAITING
                    reached = max(reached, int(turn[-_LOOKAHEAD - 1]) + crowded)
            if reached < watermark:
                watermark, self.slowest = reached, partition

        ready: list[Events] = []
        rejections: list[Rejection] = []
        for partition, waiting in self._waiting.items():
            if partition in turns:
                turns[partition] = turns[partition][: turns[partition].searchsorted(watermark)]
                ready += _cut(waiting.parts, len(turns[partition]))
            held_from = self.first_offset(partition)
            due = [r for r in waiting.rejections if held_from is None or r.offset < held_from]
            rejections += due
            del waiting.rejections[: len(due)]
        if not ready:
            return Records(self._empty, rejections)
        return Records(in_order(Events.join(ready), np.concatenate([*turns.values()])), rejections)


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
    """By their `turns`, and those of one instant by id."""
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
