"""Merges the partitions of a Kafka topic by event time, and tells the readers what to fetch."""

import logging
import time
from collections import deque

from dataflows.core.batches import Progress
from dataflows.core.errors import OddwatchError
from dataflows.core.events import Records
from dataflows.decoding.records import no_events
from dataflows.sources.kafka.epochs import EpochStart, LeaderEpochs
from dataflows.sources.kafka.offsets import Offsets, gap_in
from dataflows.sources.kafka.reader import Assignment, Delivery, FetchPlan, Probe
from dataflows.sources.kafka.topic import Topic
from dataflows.sources.kafka.watcher import FollowedTopic
from dataflows.sources.merge import Merger
from detectors.arrays import FOREVER, NEVER, State

_GRACE = 0.02  # seconds that an event at the live edge waits for earlier ones elsewhere
_PAUSE_ABOVE = 100_000  # events of one partition that wait for the others to catch up
_CAUGHT_UP, _BACKLOG = 100, 200_000  # unread messages
_GIVE_UP_AFTER = 60  # seconds without a message, in a replay
_log = logging.getLogger("oddwatch")


class TopicMerge:
    """A `Merge` from `start` up to `end`, or for ever if that is a followed topic."""

    def __init__(
        self,
        topic: Topic,
        start: Offsets,
        end: Offsets | FollowedTopic,
        reached: dict[int, int] | None = None,
        epochs: dict[int, int] | None = None,
    ) -> None:
        self.finished = False
        self._topic, self._start, self._next = topic, dict(start), dict(start)
        self._end = None if isinstance(end, FollowedTopic) else end
        self._followed = end if isinstance(end, FollowedTopic) else None
        self._identity = self._followed and self._followed.identity
        if self._followed:
            self._followed.read = self._next
        self._epochs = LeaderEpochs(epochs or {})
        empty = no_events(topic.fields)
        self._merger = Merger(start, empty, endless=self._end is None, reached=reached)
        self._at_end = {p for p in start if self._end is not None and start[p] >= self._end[p]}
        self._assignments = {p: self._assignment(p) for p in start.keys() - self._at_end}
        self._paused: set[int] = set()
        self._high_water: Offsets = {}
        self._arrivals: deque[tuple[float, int]] = deque()  # wall clock, latest event time
        self._probes: list[Probe] = []
        self._produced: list[float] = []
        self._heard_at = time.monotonic()  # of the last message
        self._reported_at = [0.0] * len(topic.readers)
        self._silent = [False] * len(topic.readers)
        self._live = False
        self._backlog_end: Offsets | None = None  # where the topic ended when fetching caught up

    def _assignment(self, partition: int) -> Assignment:
        reader, offset = self._topic.reader_of(partition, len(self._start)), self._next[partition]
        return Assignment(reader, offset, self._epochs.before({partition: offset}).get(partition))

    @property
    def plan(self) -> FetchPlan:
        return FetchPlan(
            dict(self._assignments), set(self._paused), self._end, self._topic.latest_fields()
        )

    @property
    def is_holding(self) -> bool:
        return any(map(self._merger.backlog, self._next))

    def add(self, reader: int, delivery: Delivery | None) -> None:
        self._find_live_edge()
        now = self._reported_at[reader] = time.monotonic()
        if delivery or not self._silent[reader]:  # time spent downstream is not silence
            self._heard_at = now
        self._silent[reader] = delivery is None
        if delivery is None:
            return
        for partition, records in delivery.records.items():
            self._merger.add(partition, records)
        for start in delivery.epochs:
            self._epochs.add(start)
        for partition, offset in delivery.rewound.items():
            self.note_truncation(partition, offset)
        self._next.update(delivery.next)
        self._high_water |= delivery.high_water
        self._at_end = (self._at_end - delivery.next.keys()) | delivery.at_end
        self._probes += delivery.probes
        if self._followed and len(self._next) > 1:
            self._arrivals.append((now, self._merger.latest_time()))

    def release(self) -> Records:
        self._produced, reported_at = [], min(self._reported_at)
        if self._followed:
            self._follow(self._followed)
            promises = dict.fromkeys(self._at_end, self._settled_time(reported_at))
        else:
            promises = dict.fromkeys(self._at_end, FOREVER)
            self.finished = len(self._at_end) == len(self._next)
            if reported_at - self._heard_at > _GIVE_UP_AFTER:
                raise OddwatchError(f"Kafka has sent nothing for {_GIVE_UP_AFTER} s")
        records = self._merger.release(promises)
        self._balance()
        self._time_released()
        return records

    def _find_live_edge(self) -> None:
        """Reading is live once the whole backlog has left the merge, not once it is fetched."""
        if (lag := self._lag()) is None:
            return
        if lag > _BACKLOG:
            self._live, self._backlog_end = False, None
        elif not self._live:
            if self._backlog_end is None and lag <= _CAUGHT_UP:
                self._backlog_end = dict(self._high_water)
            if self._backlog_end is not None:
                # An open transaction keeps a partition from ever reaching its end.
                drained = {p for p in self._at_end if not self._merger.backlog(p)}
                behind = {
                    p for p, at in self._positions().items() if at < self._backlog_end.get(p, 0)
                }
                self._live = behind <= drained

    def note_truncation(self, partition: int, offset: int) -> None:
        _log.warning(
            "Kafka lost the end of partition %d of %r, as in an unclean leader election. "
            "Reading what took its place, from offset %d",
            partition,
            self._topic.name,
            offset,
        )
        self._epochs.add(EpochStart(partition, offset - 1, None))

    def _settled_time(self, reported_at: float) -> int:
        """Return the event time before which partitions at the live edge are not waited for.

        Every reader has reported since `reported_at`.
        """
        settled = NEVER
        while self._arrivals and reported_at - self._arrivals[0][0] >= _GRACE:
            settled = self._arrivals.popleft()[1] + 1
        return settled if self._arrivals else FOREVER

    def _balance(self) -> None:
        """Stop fetching partitions that are done, or far ahead of the slowest."""
        backlogs = {partition: self._merger.backlog(partition) for partition in self._next}
        ahead = {p for p, backlog in backlogs.items() if backlog > _PAUSE_ABOVE}
        ahead |= {p for p in self._paused if backlogs[p] > _PAUSE_ABOVE // 4}
        # Whichever partition holds the others back must go on.
        self._paused = ahead - {self._merger.slowest}
        if self._end is not None:
            self._paused |= self._at_end

    def _follow(self, topic: FollowedTopic) -> None:
        if topic.identity != self._identity:
            raise gap_in(self._topic.name, "it was deleted and created again")
        topic.saved = topic.saving  # Bytewax reads on only once a snapshot is safe
        for partition in topic.partitions[len(self._next) :]:
            self._next[partition] = 0
            self._merger.add_partition(partition)
            self._assignments[partition] = self._assignment(partition)

    def _time_released(self) -> None:
        """Note when the probes that have just left the merge were produced."""
        probes, self._probes = self._probes, []
        places = self._positions() if probes else {}
        for probe in probes:
            if probe.offset >= places[probe.partition]:
                self._probes.append(probe)
            elif probe.produced > 0:
                self._produced.append(probe.produced)

    def _positions(self) -> Offsets:
        """Return where reading would have to start to bring all that has not been released."""
        held = {partition: self._merger.first_offset(partition) for partition in self._next}
        return {
            p: self._next[p] if at is None else min(at, self._next[p]) for p, at in held.items()
        }

    def _lag(self) -> int | None:
        ends = [self._high_water.get(partition, -1) for partition in self._next]
        lag = sum(max(0, end - at) for end, at in zip(ends, self._next.values(), strict=True))
        return lag if min(ends) >= 0 else None

    def progress(self) -> Progress:
        waiting = all(self._silent)
        if self._end is None:
            return Progress(None, self._lag(), waiting, self._live, self._produced)
        total = sum(max(0, end - self._start[p]) for p, end in self._end.items())
        left = sum(max(0, end - self._next[p]) for p, end in self._end.items())
        return Progress(share=1 - left / max(total, 1), waiting=waiting)

    def snapshot(self) -> State:
        offsets = self._positions()
        if self._followed:
            self._followed.saving = offsets
        return {
            "offsets": offsets,
            "epochs": self._epochs.before(offsets),
            "topic_id": self._identity,
            "reached": self._merger.reached,
        }

    def close(self) -> None:
        pass
