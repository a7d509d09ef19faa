"""Turns the ends of a wanted range into offsets that exist."""

import logging
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, TopicPartition

from dataflows.core.errors import OddwatchError
from dataflows.settings.operation import KafkaSettings
from dataflows.sources.kafka.clients import TIMEOUT, kafka_errors, partitions_of

Offsets = dict[int, int]  # by partition
_log = logging.getLogger("oddwatch")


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


def resumed(
    topic: str, saved: Offsets, first: Offsets, end: Offsets, *, recreated: bool, accept_gap: bool
) -> Offsets:
    """Go on from `saved`, unless that would skip events unnoticed. New partitions start at 0."""
    saved = dict.fromkeys(first, 0) | saved
    if recreated or saved.keys() - first.keys():
        gaps, offsets = ["it was deleted and created again"], first
    else:
        gaps = [
            f"{first[p] - at:,} unread messages of partition {p} were deleted by retention"
            if at < first[p]
            else f"partition {p} ends before its saved offset {at}, so it was cut short or replaced"
            for p, at in saved.items()
            if not first[p] <= at <= end[p]
        ]
        offsets = {p: at if first[p] <= at <= end[p] else first[p] for p, at in saved.items()}
    if gaps and not accept_gap:
        raise gap_in(topic, gaps[0])
    for gap in gaps:
        _log.warning("Going on past a gap in %r: %s", topic, gap)
    return offsets


def gap_in(topic: str, cause: str) -> OddwatchError:
    return OddwatchError(
        f"cannot go on with the topic {topic!r}: {cause}. To keep all that was learned and read "
        "on from the oldest message there is, start once with `oddwatch run --accept-gap`"
    )


def read_failure(topic: str, partition: int, error: KafkaError) -> OddwatchError:
    return OddwatchError(f"could not read partition {partition} of {topic!r}: {error.str()}")
