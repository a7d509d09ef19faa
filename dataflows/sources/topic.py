"""Reads a Kafka topic in batches, merging its partitions by event time."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from dataflows import kafka
from dataflows.batches import Progress
from dataflows.decoding import json_messages
from dataflows.decoding.framing import unwrapper
from dataflows.decoding.json_messages import Messages
from dataflows.decoding.records import validate
from dataflows.errors import OddwatchError
from dataflows.events import Records
from dataflows.settings import Settings
from dataflows.settings.operation import KafkaSettings, RegistrySettings
from dataflows.sources.merge import Merger
from dataflows.sources.offsets import Bound, Offsets, gap_in, offsets_at, resumed, stored_range
from dataflows.sources.reader import no_events
from dataflows.sources.watch import Followed, Watch
from dataflows.state.directory import first_start
from detectors.arrays import FOREVER, NEVER, State

_GRACE = 0.02  # seconds that an event at the live edge waits for earlier ones elsewhere
_PAUSE_ABOVE = 100_000  # events of one partition that wait for the others to catch up
_PROBE_EVERY = 100  # messages, of which one has its latency measured
_LOST_PLACE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION
_CAUGHT_UP, _BACKLOG = 100, 200_000  # unread messages
_GIVE_UP_AFTER = 60  # seconds without a message, in a replay


class TopicReader:
    """A `Reader` from `start` up to `end`, or for ever if that is a followed topic."""

    def __init__(
        self, settings: Settings, client: Consumer, start: Offsets, end: Offsets | Followed
    ) -> None:
        self.finished = False
        self._settings, self._consumer, self._start = settings, client, dict(start)
        self._end = None if isinstance(end, Followed) else end
        self._followed = end if isinstance(end, Followed) else None
        self._identity = self._followed and self._followed.identity
        self._next = dict(start)
        self._unwrap = unwrapper(settings.registry)
        self._merger = Merger(start, no_events(settings.record_fields))
        self._at_end = {p for p in start if self._end is not None and start[p] >= self._end[p]}
        self._paused: set[int] = set()
        self._arrivals: deque[tuple[float, int]] = deque()  # wall clock, latest event time
        self._probes: list[tuple[int, int, float]] = []  # partition, offset, broker's time
        self._produced: list[float] = []
        self._heard = time.monotonic()
        self._waiting = self._live = False
        self._consumer.assign(self._places(start.keys() - self._at_end))

    @classmethod
    def live(
        cls, watch: Watch, settings: Settings, state: State | None, *, accept_gap: bool
    ) -> "TopicReader":
        """Go on from the saved `state`, or start where the settings say."""
        topic, client = settings.kafka.topic, kafka.consumer(settings.kafka)
        first, end = stored_range(client, settings.kafka)
        followed = watch.follow(topic)
        if state is None:
            latest = settings.kafka.start == "latest"
            state = {"offsets": first_start(settings, end) if latest else first}
        recreated = state.get("topic_id") not in (None, followed.identity)
        start = resumed(
            topic, state["offsets"], first, end, recreated=recreated, accept_gap=accept_gap
        )
        reader = cls(settings, client, start, followed)
        followed.read = reader._next
        return reader

    @classmethod
    def between(cls, settings: Settings, since: Bound, until: Bound | None) -> "TopicReader":
        """Read a range of what the topic holds now."""
        topic, client = settings.kafka.topic, kafka.consumer(settings.kafka)
        first, end = stored_range(client, settings.kafka)
        start = offsets_at(client, topic, since, first, end)
        end = offsets_at(client, topic, until, first, end) if until else end
        return cls(settings, client, start, end)

    def read(self) -> Records:
        now = time.monotonic()
        if self._end is None and (lag := self.progress().lag) is not None:
            self._live = lag <= (_BACKLOG if self._live else _CAUGHT_UP)
        with kafka.kafka_errors(f"read {self._settings.kafka.topic!r}"):
            messages = self._consumer.consume(max(self._settings.flow.batch_size, 1000), 0)
            if messages or not self._waiting:  # time spent downstream is not silence
                self._heard = now
            self._waiting = not messages
            if messages:
                self._take(messages)
            if self._followed:
                self._follow(self._followed)
                promises = dict.fromkeys(self._at_end, self._settled_time(now))
            else:
                promises = dict.fromkeys(self._at_end, FOREVER)
                self.finished = len(self._at_end) == len(self._next)
                if now - self._heard > _GIVE_UP_AFTER:
                    raise OddwatchError(f"Kafka has sent nothing for {_GIVE_UP_AFTER} s")
            records = self._merger.release(promises)
            self._balance()
            self._time_released()
        return records

    def _take(self, messages: list[Message]) -> None:
        notices = [m for m in messages if m.error()] if any(map(Message.error, messages)) else []
        if notices:
            messages = [message for message in messages if not message.error()]
        if messages:
            self._decode(messages)
        for notice in notices:
            error, partition, offset = notice.error(), notice.partition() or 0, notice.offset() or 0
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise self._failure(partition, error)
            # Transaction markers take up offsets, so the last message need not be at the end.
            if offset >= self._next[partition]:
                self._next[partition] = offset
                self._at_end.add(partition)

    def _decode(self, messages: list[Message]) -> None:
        fields, count = self._settings.record_fields, len(messages)
        partition = np.fromiter(map(Message.partition, messages), np.int64, count)
        offset = np.fromiter(map(Message.offset, messages), np.int64, count)
        payloads, unreadable = self._unwrap([message.value() or b"" for message in messages])
        self._probes += (
            (m.partition() or 0, m.offset() or 0, m.timestamp()[1] / 1000)
            for m in messages[::_PROBE_EVERY]
        )
        stamps = None if fields.time else np.array([m.timestamp()[1] for m in messages]) * 1000
        raw = json_messages.parse(Messages.of(payloads), fields)
        raw.unreadable.update(unreadable)
        records = validate(
            raw, fields, partition, offset, stamps, lambda _: self._settings.input.notation
        )
        events = records.events
        if (events.partition[1:] < events.partition[:-1]).any():
            events = events[events.partition.argsort(kind="stable")]

        for number in np.flatnonzero(np.bincount(partition)).tolist():
            rows = np.flatnonzero(partition == number)
            end = FOREVER if self._end is None else self._end[number]
            own = events[slice(*events.partition.searchsorted([number, number + 1]))]
            rejections = [
                replace(
                    rejection, payload=payloads[rows[offset[rows].searchsorted(rejection.offset)]]
                )
                for rejection in records.rejections
                if rejection.partition == number and rejection.offset < end
            ]
            self._merger.add(number, Records(own[: own.offset.searchsorted(end)], rejections))
            self._next[number] = int(offset[rows[-1]]) + 1
            if self._next[number] >= (self._high_water(number) if self._end is None else end):
                self._at_end.add(number)
            else:
                self._at_end.discard(number)

    def _high_water(self, partition: int) -> int:
        """The end of a partition as of the last fetch."""
        (place,) = self._places([partition])
        return int(self._consumer.get_watermark_offsets(place, cached=True)[1])

    def _settled_time(self, now: float) -> int:
        """The event time before which partitions at the live edge are not waited for."""
        if len(self._next) == 1:
            return FOREVER
        if not self._waiting:
            self._arrivals.append((now, self._merger.latest_time()))
        settled = NEVER
        while self._arrivals and now - self._arrivals[0][0] >= _GRACE:
            settled = self._arrivals.popleft()[1] + 1
        return settled if self._arrivals else FOREVER

    def _balance(self) -> None:
        """Stop fetching partitions that are done, or far ahead of the slowest."""
        backlogs = {partition: self._merger.backlog(partition) for partition in self._next}
        ahead = {p for p, backlog in backlogs.items() if backlog > _PAUSE_ABOVE}
        ahead |= {p for p in self._paused if backlogs[p] > _PAUSE_ABOVE // 4}
        # Whichever partition holds the others back must go on.
        paused = ahead - {self._merger.slowest}
        if self._end is not None:
            paused |= {p for p in self._at_end if self._start[p] < self._end[p]}
        if paused != self._paused:
            self._consumer.pause(self._places(paused - self._paused))
            self._consumer.resume(self._places(self._paused - paused))
            self._paused = paused

    def _follow(self, topic: Followed) -> None:
        if topic.identity != self._identity:
            raise gap_in(self._settings.kafka.topic, "it was deleted and created again")
        topic.saved = topic.saving  # Bytewax reads on only once a snapshot is safe
        for partition in topic.partitions[len(self._next) :]:
            self._next[partition] = 0
            self._merger.add_partition(partition)
            self._consumer.incremental_assign(self._places([partition]))

    def _failure(self, partition: int, error: KafkaError) -> OddwatchError:
        topic = self._settings.kafka.topic
        if self._followed and error.code() in _LOST_PLACE:
            return gap_in(topic, f"the next offset of partition {partition} no longer exists")
        return OddwatchError(f"could not read partition {partition} of {topic!r}: {error.str()}")

    def _time_released(self) -> None:
        """Note when the probes that have just left the merge were produced."""
        probes, self._probes, self._produced = self._probes, [], []
        places = self._positions() if probes else {}
        for partition, offset, stamp in probes:
            if offset >= places[partition]:
                self._probes.append((partition, offset, stamp))
            elif stamp > 0:
                self._produced.append(stamp)

    def _positions(self) -> Offsets:
        """Where reading would have to start to bring all that has not been released."""
        held = {partition: self._merger.first_offset(partition) for partition in self._next}
        return {p: self._next[p] if at is None else at for p, at in held.items()}

    def _places(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self._settings.kafka.topic, p, self._next[p]) for p in partitions]

    def progress(self) -> Progress:
        if self._end is None:
            ends = {partition: self._high_water(partition) for partition in self._next}
            lag = sum(max(0, ends[partition] - at) for partition, at in self._next.items())
            known = min(ends.values()) >= 0
            return Progress(None, lag if known else None, self._waiting, self._live, self._produced)
        total = sum(max(0, end - self._start[p]) for p, end in self._end.items())
        left = sum(max(0, end - self._next[p]) for p, end in self._end.items())
        return Progress(share=1 - left / max(total, 1), waiting=self._waiting)

    def snapshot(self) -> State:
        offsets = self._positions()
        if self._followed:
            self._followed.saving = offsets
        return {"offsets": offsets, "topic_id": self._identity}

    def close(self) -> None:
        self._consumer.close()


def first_records(
    settings: KafkaSettings, registry: RegistrySettings, count: int
) -> list[json_messages.Record]:
    """Up to `count` readable records from the start of a topic's partitions."""
    payloads: list[bytes] = []
    with closing(kafka.consumer(settings)) as client, kafka.kafka_errors("read the topic"):
        first, end = stored_range(client, settings)
        filled = [partition for partition in first if first[partition] < end[partition]]
        # An equal share of each, so that the choice does not depend on which answers first.
        share = -(-count // max(1, len(filled)))
        for partition in filled:
            client.assign([TopicPartition(settings.topic, partition, first[partition])])
            for _ in range(min(share, end[partition] - first[partition])):
                message = client.poll(kafka.TIMEOUT)
                if message is None or message.error():
                    break
                payloads.append(message.value() or b"")
    return json_messages.readable(unwrapper(registry)(payloads)[0], count)
