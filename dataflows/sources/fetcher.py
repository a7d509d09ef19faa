"""Consumes and decodes some partitions of a topic, on whichever worker has them."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from dataflows import kafka
from dataflows.decoding import json_messages
from dataflows.decoding.framing import unwrapper
from dataflows.decoding.json_messages import Messages
from dataflows.decoding.records import validate
from dataflows.errors import OddwatchError
from dataflows.events import Records
from dataflows.settings import Settings
from dataflows.sources.epochs import EpochStart
from dataflows.sources.leaps import SKEW
from dataflows.sources.offsets import Offsets, gap_in
from detectors.arrays import Ints

_PROBE_EVERY = 100  # messages, of which one has its latency measured
_LOST_PLACE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION
_DIVERGENCE = re.compile(r"log truncation detected.*broker end offset is (\d+)")


class Probe(NamedTuple):
    partition: int
    offset: int
    produced: float  # by the broker's timestamp, in epoch seconds


@dataclass(frozen=True)
class Wish:
    most: int  # messages
    added: Offsets  # partitions to take on, and where to start
    paused: set[int]
    epochs: dict[int, int]  # for added partitions, the leader epoch of the message before the start


@dataclass(frozen=True)
class Delivery:
    silent: bool
    records: Records | None  # by partition, and then by offset
    probes: list[Probe]
    next: Offsets
    high_water: Offsets  # as of the last fetch, or negative
    at_end: set[int]
    epochs: list[EpochStart]  # those that began in this delivery
    rewound: Offsets  # where reading went back to, because the log was cut short there


class Fetcher:
    """A `Hand` for a topic that is followed, or else read up to `end`."""

    def __init__(
        self, settings: Settings, end: Offsets | None, client: Consumer | None = None
    ) -> None:
        self._settings, self._end = settings, end
        self._consumer = kafka.consumer(settings.kafka) if client is None else client
        self._unwrap = unwrapper(settings.registry)
        self._next: Offsets = {}
        self._paused: set[int] = set()
        self._at_end: set[int] = set()
        self._epochs: dict[int, int | None] = {}  # of each partition's latest message
        self._new_epochs: list[EpochStart] = []
        self._rewound: Offsets = {}

    def __call__(self, wish: Wish) -> Delivery:
        self._new_epochs, self._rewound = [], {}
        with kafka.kafka_errors(f"read {self._settings.kafka.topic!r}"):
            self._arrange(wish)
            messages = consumed = self._consumer.consume(wish.most, 0)
            high_water = {
                place.partition: self._consumer.get_watermark_offsets(place, cached=True)[1]
                for place in self._places(self._next if self._end is None else ())
            }
        notices = [m for m in consumed if m.error()] if any(map(Message.error, consumed)) else []
        if notices:
            messages = [message for message in consumed if not message.error()]
        records = self._decode(messages, self._end or high_water) if messages else None
        for notice in notices:
            self._heed(notice)
        probes = [
            Probe(m.partition() or 0, m.offset() or 0, m.timestamp()[1] / 1000)
            for m in (messages[::_PROBE_EVERY] if self._end is None else ())
        ]
        return Delivery(
            silent=not consumed,
            records=records,
            probes=probes,
            next={**self._next},
            high_water=high_water,
            at_end={*self._at_end},
            epochs=self._new_epochs,
            rewound=self._rewound,
        )

    def _arrange(self, wish: Wish) -> None:
        if wish.added:
            self._next |= wish.added
            topic = self._settings.kafka.topic
            self._consumer.incremental_assign(
                [
                    TopicPartition(topic, p, offset, leader_epoch=wish.epochs.get(p, -1))
                    for p, offset in wish.added.items()
                ]
            )
        if (paused := wish.paused & self._next.keys()) != self._paused:
            self._consumer.pause(self._places(paused - self._paused))
            self._consumer.resume(self._places(self._paused - paused))
            self._paused = paused

    def _decode(self, messages: list[Message], ends: Offsets) -> Records:
        fields, count = self._settings.record_fields, len(messages)
        partition = np.fromiter(map(Message.partition, messages), np.int64, count)
        offset = np.fromiter(map(Message.offset, messages), np.int64, count)
        payloads, unreadable = self._unwrap([message.value() or b"" for message in messages])
        stamps = None if fields.time else _stamps(messages)
        raw = json_messages.parse(Messages.of(payloads), fields)
        raw.unreadable.update(unreadable)
        records = validate(
            raw, fields, partition, offset, stamps, lambda _: self._settings.input.notation
        )
        rejected = list(records.rejected_rows)
        rejections = [
            replace(own, payload=payloads[row])
            for own, row in zip(records.rejections, rejected, strict=True)
        ]
        sent = _sent(records.events.time, messages, np.delete(np.arange(count), rejected))
        events = records.events.with_columns(sent=sent)
        if (events.partition[1:] < events.partition[:-1]).any():
            events = events[events.partition.argsort(kind="stable")]
        for number in np.flatnonzero(np.bincount(partition)).tolist():
            rows = np.flatnonzero(partition == number)
            if messages[rows[-1]].leader_epoch() != self._epochs.get(number):
                self._note_epochs(number, [messages[row] for row in rows.tolist()])
            self._next[number] = int(offset[rows[-1]]) + 1
            if self._next[number] >= ends[number]:
                self._at_end.add(number)
            else:
                self._at_end.discard(number)
        return Records(events, rejections)

    def _note_epochs(self, partition: int, messages: list[Message]) -> None:
        for message in messages:
            if (epoch := message.leader_epoch()) != self._epochs.get(partition):
                self._epochs[partition] = epoch
                self._new_epochs.append(EpochStart(partition, message.offset() or 0, epoch))

    def _heed(self, notice: Message) -> None:
        error, partition, offset = notice.error(), notice.partition() or 0, notice.offset() or 0
        if kafka.is_about_group(notice):
            return
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            topic = self._settings.kafka.topic
            if self._end is None and error.code() in _LOST_PLACE:
                if diverged := _DIVERGENCE.search(error.str()):
                    self._rewind(partition, int(diverged[1]))
                    return
                raise gap_in(topic, f"the next offset of partition {partition} no longer exists")
            raise OddwatchError(f"could not read partition {partition} of {topic!r}: {error.str()}")
        # Transaction markers take up offsets, so the last message need not be at the end.
        if offset >= self._next[partition]:
            self._next[partition] = offset
            self._at_end.add(partition)

    def _rewind(self, partition: int, offset: int) -> None:
        """After an unclean election, other messages have taken offsets that were already read."""
        self._next[partition] = self._rewound[partition] = offset
        self._epochs.pop(partition, None)
        self._at_end.discard(partition)
        with kafka.kafka_errors(f"go back in partition {partition}"):
            self._consumer.incremental_unassign(self._places([partition]))
            self._consumer.incremental_assign(self._places([partition]))

    def _places(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self._settings.kafka.topic, p, self._next[p]) for p in partitions]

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
