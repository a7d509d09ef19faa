"""Turns the ends of a wanted range into offsets that exist."""

from dataclasses import dataclass

from confluent_kafka import Consumer, TopicPartition

from dataflows.errors import OddwatchError
from dataflows.kafka import TIMEOUT, kafka_errors, partitions_of
from dataflows.settings import KafkaSettings

Offsets = dict[int, int]  # by partition


@dataclass(frozen=True)
class Bound:
    """A place in every partition: one offset, or the first message at or after a time."""

    offset: int | None = None
    time: int | None = None


def stored_range(client: Consumer, kafka: KafkaSettings) -> tuple[Offsets, Offsets]:
    """Each partition's first offset, and the one after its last."""
    first, end = {}, {}
    for partition in partitions_of(client, kafka):
        with kafka_errors(f"read the offsets of {kafka.topic!r}"):
            place = TopicPartition(kafka.topic, partition)
            first[partition], end[partition] = client.get_watermark_offsets(place, TIMEOUT)
    return first, end


def offsets_at(client: Consumer, topic: str, bound: Bound, first: Offsets, end: Offsets) -> Offsets:
    """The offsets of `bound`, kept within what the topic stores."""
    wanted = dict.fromkeys(first, bound.offset or 0)
    if bound.time is not None:
        milliseconds = max(0, -(-bound.time // 1000))
        places = [TopicPartition(topic, partition, milliseconds) for partition in first]
        with kafka_errors(f"look up a time in {topic!r}"):
            for place in client.offsets_for_times(places, timeout=TIMEOUT):
                if place.error is not None:
                    raise OddwatchError(f"could not look up a time: {place.error.str()}")
                wanted[place.partition] = (
                    place.offset if place.offset >= 0 else end[place.partition]
                )
    return {p: min(max(offset, first[p]), end[p]) for p, offset in wanted.items()}


def resumed(saved: Offsets, first: Offsets, end: Offsets) -> Offsets:
    """Go on from `saved`, unless that would skip events unnoticed. New partitions start first."""
    for partition, offset in saved.items():
        if partition not in first or offset > end[partition]:
            cause = "is beyond the end of the topic, which must have been recreated"
        elif offset < first[partition]:
            cause = f"was deleted by retention, with {first[partition] - offset:,} unread messages"
        else:
            continue
        raise OddwatchError(
            f"the saved offset {offset} of partition {partition} {cause}. "
            "To start afresh, move the state directory away"
        )
    return first | saved
