"""Reads a Kafka topic through fetchers, merging its partitions by event time."""

import logging
import time
from collections import defaultdict, deque
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from confluent_kafka import Consumer

from dataflows import kafka
from dataflows.batches import Progress
from dataflows.cluster.errands import Errands, done_here
from dataflows.errors import OddwatchError
from dataflows.events import Records
from dataflows.settings import Settings
from dataflows.sources.epochs import EpochStart, LeaderEpochs, truncations
from dataflows.sources.fetcher import Delivery, Fetcher, Probe, Wish
from dataflows.sources.merge import Merger
from dataflows.sources.offsets import Bound, Offsets, gap_in, offsets_at, resumed, stored_range
from dataflows.sources.reader import no_events
from dataflows.sources.watch import Followed, Watch
from dataflows.state.directory import first_start
from detectors.arrays import FOREVER, NEVER, State

_GRACE = 0.02  # seconds that an event at the live edge waits for earlier ones elsewhere
_PAUSE_ABOVE = 100_000  # events of one partition that wait for the others to catch up
_CAUGHT_UP, _BACKLOG = 100, 200_000  # unread messages
_GIVE_UP_AFTER = 60  # seconds without a message, in a replay
_ROUNDS_AHEAD = 2  # on a backlog, so that no helper waits for its next order
_log = logging.getLogger("oddwatch")


def lead_share(helpers: int, *, framed: bool) -> float:
    """The share of decoding that leaves the lead as busy as each helper.

    JSON takes about as long as all the lead's other work, and a registry's formats four times that.

    >>> lead_share(0, framed=False), lead_share(1, framed=False), lead_share(1, framed=True)
    (1.0, 0.0, 0.375)
    """
    decoding = 4 if framed else 1
    return max(0.0, (decoding + 1) / (helpers + 1) - 1) / decoding


class _Round(NamedTuple):
    """One request to every fetcher."""

    asked_at: float
    deliveries: list[Future[Delivery]]


class TopicReader:
    """A `Reader` from `start` up to `end`, or for ever if that is a followed topic."""

    def __init__(
        self,
        settings: Settings,
        client: Consumer,
        start: Offsets,
        end: Offsets | Followed,
        errands: Errands | None,
        reached: dict[int, int] | None = None,
        epochs: dict[int, int] | None = None,
    ) -> None:
        self._epochs = LeaderEpochs(epochs or {})
        self.finished = False
        self._settings, self._start, self._next = settings, dict(start), dict(start)
        self._end = None if isinstance(end, Followed) else end
        self._followed = end if isinstance(end, Followed) else None
        self._identity = self._followed and self._followed.identity
        self._fetchers = errands.hire(partial(Fetcher, end=self._end)) if errands else []
        self._helpers = len(self._fetchers)
        share = lead_share(self._helpers, framed=settings.registry.url is not None)
        self._own_partitions = round(share * len(start))
        if self._own_partitions:
            self._fetchers.append(partial(done_here, own := Fetcher(settings, self._end, client)))
            self.close = own.close
        else:
            client.close()
            self.close = lambda: None
        self._rounds: deque[_Round] = deque()
        self._empty = no_events(settings.record_fields)
        self._merger = Merger(start, self._empty, endless=self._end is None, reached=reached)
        self._at_end = {p for p in start if self._end is not None and start[p] >= self._end[p]}
        self._unassigned = start.keys() - self._at_end
        self._paused: set[int] = set()
        self._high_water: Offsets = {}
        self._arrivals: deque[tuple[float, int]] = deque()  # wall clock, latest event time
        self._probes: list[Probe] = []
        self._produced: list[float] = []
        self._heard = time.monotonic()
        self._waiting = self._live = False
        self._backlog_end: Offsets | None = None  # where the topic ended when fetching caught up

    @classmethod
    def live(
        cls,
        watch: Watch,
        settings: Settings,
        state: State | None,
        errands: Errands | None = None,
        *,
        accept_gap: bool,
    ) -> "TopicReader":
        """Go on from the saved `state`, or start where the settings say."""
        topic, client = settings.kafka.topic, kafka.consumer(settings.kafka)
        first, end = stored_range(client, settings.kafka)
        followed = watch.follow(topic)
        if state is None:
            latest = settings.kafka.start == "latest"
            state = {"offsets": first_start(settings, end) if latest else first}
        recreated = state.get("topic_id") not in (None, followed.identity)
        saved, epochs = state["offsets"], {} if recreated else state.get("epochs", {})
        cuts = truncations(settings.kafka, saved, epochs, first, end)
        start = resumed(topic, saved | cuts, first, end, recreated=recreated, accept_gap=accept_gap)
        epochs = {p: epoch for p, epoch in epochs.items() if start.get(p) == saved[p]}
        reader = cls(settings, client, start, followed, errands, state.get("reached"), epochs)
        for partition, offset in cuts.items():
            reader._note_rewind(partition, offset)
        followed.read = reader._next
        return reader

    @classmethod
    def between(
        cls, settings: Settings, since: Bound, until: Bound | None, errands: Errands | None = None
    ) -> "TopicReader":
        """Read a range of what the topic holds now."""
        topic, client = settings.kafka.topic, kafka.consumer(settings.kafka)
        first, end = stored_range(client, settings.kafka)
        start = offsets_at(client, topic, since, first, end)
        end = offsets_at(client, topic, until, first, end) if until else end
        return cls(settings, client, start, end, errands)

    def read(self) -> Records:
        self._produced = []
        if self._followed:
            self._follow(self._followed)
        if not self._rounds:
            self._ask()
        if not all(delivery.done() for delivery in self._rounds[0].deliveries):
            return Records(self._empty, [])
        asked_at, coming = self._rounds.popleft()
        self._find_live_edge()
        self._take([delivery.result() for delivery in coming])
        if self._followed:
            promises = dict.fromkeys(self._at_end, self._settled_time(asked_at))
        else:
            promises = dict.fromkeys(self._at_end, FOREVER)
            self.finished = len(self._at_end) == len(self._next)
            if asked_at - self._heard > _GIVE_UP_AFTER:
                raise OddwatchError(f"Kafka has sent nothing for {_GIVE_UP_AFTER} s")
        records = self._merger.release(promises)
        self._balance()
        self._time_released()
        ahead = 0 if self._waiting or not self._helpers else 1 if self._live else _ROUNDS_AHEAD
        while len(self._rounds) < ahead:
            self._ask()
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

    def _ask(self) -> None:
        homes, now = defaultdict[int, set[int]](set), time.monotonic()
        for partition in self._next:
            helped = self._helpers and partition >= self._own_partitions
            homes[partition % self._helpers if helped else self._helpers].add(partition)
        deliveries = []
        for home, own in homes.items():
            most = max(self._settings.flow.batch_size * len(own) // len(self._next), 1000)
            added = {partition: self._next[partition] for partition in own & self._unassigned}
            wish = Wish(most, added, own & self._paused, self._epochs.before(added))
            deliveries.append(self._fetchers[home](wish))
        self._rounds.append(_Round(now, deliveries))
        self._unassigned = set()

    def _take(self, deliveries: list[Delivery]) -> None:
        silent = all(delivery.silent for delivery in deliveries)
        if not (silent and self._waiting):  # time spent downstream is not silence
            self._heard = time.monotonic()
        self._waiting = silent
        for delivery in deliveries:
            if delivery.records:
                self._queue(
                    delivery.records, [p for p, at in delivery.next.items() if at != self._next[p]]
                )
            for start in delivery.epochs:
                self._epochs.add(start)
            for partition, offset in delivery.rewound.items():
                self._note_rewind(partition, offset)
            self._next.update(delivery.next)
            self._high_water |= delivery.high_water
            self._at_end = (self._at_end - delivery.next.keys()) | delivery.at_end
            self._probes += delivery.probes

    def _note_rewind(self, partition: int, offset: int) -> None:
        _log.warning(
            "Kafka lost the end of partition %d of %r, as in an unclean leader election. "
            "Reading what took its place, from offset %d",
            partition,
            self._settings.kafka.topic,
            offset,
        )
        self._epochs.add(EpochStart(partition, offset - 1, None))

    def _queue(self, records: Records, partitions: list[int]) -> None:
        events = records.events
        for number in partitions:
            end = FOREVER if self._end is None else self._end[number]
            own = events[slice(*events.partition.searchsorted([number, number + 1]))]
            rejections = [r for r in records.rejections if r.partition == number and r.offset < end]
            self._merger.add(number, Records(own[: own.offset.searchsorted(end)], rejections))

    def _settled_time(self, asked_at: float) -> int:
        """The event time before which partitions at the live edge are not waited for."""
        if len(self._next) == 1:
            return FOREVER
        if not self._waiting:
            self._arrivals.append((self._heard, self._merger.latest_time()))
        settled = NEVER
        while self._arrivals and asked_at - self._arrivals[0][0] >= _GRACE:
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

    def _follow(self, topic: Followed) -> None:
        if topic.identity != self._identity:
            raise gap_in(self._settings.kafka.topic, "it was deleted and created again")
        topic.saved = topic.saving  # Bytewax reads on only once a snapshot is safe
        for partition in topic.partitions[len(self._next) :]:
            self._next[partition] = 0
            self._merger.add_partition(partition)
            self._unassigned.add(partition)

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
        """Where reading would have to start to bring all that has not been released."""
        held = {partition: self._merger.first_offset(partition) for partition in self._next}
        return {
            p: self._next[p] if at is None else min(at, self._next[p]) for p, at in held.items()
        }

    def _lag(self) -> int | None:
        ends = [self._high_water.get(partition, -1) for partition in self._next]
        lag = sum(max(0, end - at) for end, at in zip(ends, self._next.values(), strict=True))
        return lag if min(ends) >= 0 else None

    def progress(self) -> Progress:
        waiting = self._waiting and not self._rounds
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
