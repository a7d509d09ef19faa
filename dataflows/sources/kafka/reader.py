"""Consumes and decodes some partitions of a topic, on whichever worker has them."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from dataflows.core.events import Records
from dataflows.core.fields import Fields
from dataflows.decoding import json_messages
from dataflows.decoding.framing import unwrapper
from dataflows.decoding.json_messages import Messages
from dataflows.decoding.records import validate
from dataflows.sources.kafka import clients
from dataflows.sources.kafka.epochs import EpochStart
from dataflows.sources.kafka.offsets import Offsets, gap_in, read_failure
from dataflows.sources.kafka.topic import Topic
from dataflows.sources.leaps import SKEW
from detectors.arrays import FOREVER, Ints

_SMALLEST_FETCH = 1000  # messages
_PROBE_EVERY = 100  # messages, of which one has its latency measured
_LOST_PLACE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION
_DIVERGENCE = re.compile(r"log truncation detected.*broker end offset is (\d+)")


class Probe(NamedTuple):
    partition: int
    offset: int
    produced: float  # by the broker's timestamp, in epoch seconds


class Assignment(NamedTuple):
    """Which reader has a partition, and where it starts."""

    reader: int
    offset: int
    epoch: int | None  # of the message before


class FetchPlan(NamedTuple):
    assignments: dict[int, Assignment]
    paused: set[int]
    end: Offsets | None
    fields: Fields  # to decode; an edited rule or mute may ask for more


@dataclass(frozen=True)
class Delivery:
    """One fetch. Each part is by partition."""

    records: dict[int, Records] = field(default_factory=dict)
    probes: list[Probe] = field(default_factory=list)
    next: Offsets = field(default_factory=dict)
    high_water: Offsets = field(default_factory=dict)  # as of the last fetch, or negative
    at_end: set[int] = field(default_factory=set)
    epochs: list[EpochStart] = field(default_factory=list)  # those that began in this delivery
    rewound: Offsets = field(default_factory=dict)  # where a log was found to be cut short


class TopicReader:
    """A `Reader` of the partitions that the plan assigns to `place`, with one consumer for all."""

    def __init__(self, topic: Topic, place: int) -> None:
        self._topic, self._place = topic, place
        self._consumer, self._unwrap = clients.consumer(topic.kafka), unwrapper(topic.registry)
        self._next: Offsets = {}
        self._paused: set[int] = set()
        self._at_end: set[int] = set()
        self._epochs: dict[int, int | None] = {}  # of each partition's latest message

    def read(self, plan: FetchPlan) -> Delivery | None:
        with clients.kafka_errors(f"read {self._topic.name!r}"):
            self._follow(plan)
            share = len(self._next) / max(len(plan.assignments), 1)
            most = max(round(self._topic.batch_size * share), _SMALLEST_FETCH)
            if not (messages := self._consumer.consume(most, 0)):
                return None
            high_water = {
                place.partition: self._consumer.get_watermark_offsets(place, cached=True)[1]
                for place in self._places(self._next if plan.end is None else ())
            }
        notices = [m for m in messages if m.error()] if any(map(Message.error, messages)) else []
        if notices:
            messages = [message for message in messages if not message.error()]
        delivery = Delivery(high_water=high_water)
        if messages:
            self._take(messages, plan, delivery)
        for notice in notices:
            self._handle_notice(notice, delivery, live=plan.end is None)
        probes = [
            Probe(m.partition() or 0, m.offset() or 0, m.timestamp()[1] / 1000)
            for m in (messages[::_PROBE_EVERY] if plan.end is None else ())
        ]
        return replace(delivery, probes=probes, next={**self._next}, at_end={*self._at_end})

    def _follow(self, plan: FetchPlan) -> None:
        added = [
            TopicPartition(self._topic.name, p, offset, leader_epoch=-1 if epoch is None else epoch)
            for p, (reader, offset, epoch) in plan.assignments.items()
            if reader == self._place and p not in self._next
        ]
        if added:
            self._next |= {place.partition: place.offset for place in added}
            self._consumer.incremental_assign(added)
        if (paused := plan.paused & self._next.keys()) != self._paused:
            self._consumer.pause(self._places(paused - self._paused))
            self._consumer.resume(self._places(self._paused - paused))
            self._paused = paused

    def _take(self, messages: list[Message], plan: FetchPlan, delivery: Delivery) -> None:
        """Decode the messages, and add them to `delivery` by partition."""
        partitions = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        records, end = self._decode(messages, plan.fields, partitions, offsets), plan.end
        events, filtered = records.events, offsets[:0]
        if (events.partition[1:] < events.partition[:-1]).any():
            events = events[events.partition.argsort(kind="stable")]
        for number in np.flatnonzero(np.bincount(partitions)).tolist():
            rows, limit = np.flatnonzero(partitions == number), end[number] if end else FOREVER
            part = events[slice(*events.partition.searchsorted([number, number + 1]))]
            if records.unwanted is not None:
                filtered = offsets[rows[records.unwanted[rows]]]
            delivery.records[number] = Records(
                part[: part.offset.searchsorted(limit)],
                [r for r in records.rejections if r.partition == number and r.offset < limit],
                filtered=int(filtered.searchsorted(limit)),
            )
            if messages[rows[-1]].leader_epoch() != self._epochs.get(number):
                delivery.epochs.extend(self._new_epochs(number, (messages[row] for row in rows)))
            self._next[number] = int(offsets[rows[-1]]) + 1
            if self._next[number] >= (end or delivery.high_water)[number]:
                self._at_end.add(number)
            else:
                self._at_end.discard(number)

    def _decode(
        self, messages: list[Message], fields: Fields, partitions: Ints, offsets: Ints
    ) -> Records:
        payloads, unreadable = self._unwrap([message.value() or b"" for message in messages])
        stamps = None if fields.time else _stamps(messages)
        raw = json_messages.parse(Messages.of(payloads), fields, notation=self._topic.notation)
        raw.unreadable.update(unreadable)
        if raw.ignored is not None:  # what the registry could not read is empty, but no tombstone
            raw.ignored[list(unreadable)] = False
        records = validate(raw, fields, partitions, offsets, stamps, lambda _: self._topic.notation)
        rejected = list(records.rejected_rows)
        rejections = [
            replace(rejection, payload=payloads[row])
            for rejection, row in zip(records.rejections, rejected, strict=True)
        ]
        unwanted = [] if records.unwanted is None else np.flatnonzero(records.unwanted).tolist()
        sent = _sent(
            records.events.time, messages, np.delete(np.arange(len(messages)), rejected + unwanted)
        )
        return replace(
            records, events=records.events.with_columns(sent=sent), rejections=rejections
        )

    def _new_epochs(self, partition: int, messages: Iterable[Message]) -> Iterator[EpochStart]:
        for message in messages:
            if (epoch := message.leader_epoch()) != self._epochs.get(partition):
                self._epochs[partition] = epoch
                yield EpochStart(partition, message.offset() or 0, epoch)

    def _handle_notice(self, notice: Message, delivery: Delivery, *, live: bool) -> None:
        error, partition, offset = notice.error(), notice.partition() or 0, notice.offset() or 0
        if clients.is_about_group(notice):
            return
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            topic = self._topic.name
            if live and error.code() in _LOST_PLACE:
                if diverged := _DIVERGENCE.search(error.str()):
                    self._next[partition] = delivery.rewound[partition] = int(diverged[1])
                    self._rewind(partition)
                    return
                raise gap_in(topic, f"the next offset of partition {partition} no longer exists")
            raise read_failure(topic, partition, error)
        # Transaction markers take up offsets, so the last message need not be at the end.
        if offset >= self._next[partition]:
            self._next[partition] = offset
            self._at_end.add(partition)

    def _rewind(self, partition: int) -> None:
        """Fetch again from the next offset, which an unclean election has given another message."""
        self._epochs.pop(partition, None)
        self._at_end.discard(partition)
        with clients.kafka_errors(f"go back in partition {partition}"):
            self._consumer.incremental_unassign(self._places([partition]))
            self._consumer.incremental_assign(self._places([partition]))

    def _places(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic.name, p, self._next[p]) for p in partitions]

    def close(self) -> None:
        self._consumer.close()


def _stamps(messages: list[Message]) -> Ints:
    return np.array([message.timestamp()[1] for message in messages], np.int64) * 1000


def _sent(times: Ints, messages: list[Message], rows: Ints) -> Ints:
    """The broker's timestamps of the events at `rows`, which this host's clock limits."""
    now, stamps = time.time_ns() // 1000, _stamps(messages[:1])
    # Reading every timestamp is slow, and mostly the first shows that no event is ahead.
    if times.max(initial=0) > stamps[0] + SKEW:
        stamps = _stamps(messages)[rows]
    return np.broadcast_to(np.where(stamps > 0, stamps.clip(max=now), now), len(times)).copy()
