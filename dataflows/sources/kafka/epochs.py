"""Remembers which leader wrote the messages that were read.

An offset alone does not name a message: an unclean election cuts the log short, and its offsets
are used again. The leader epoch tells the new messages from the old (KIP-320). librdkafka checks
it when the leader changes, but not when reading starts.
"""

import bisect
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from dataflows.sources.kafka import clients
from dataflows.sources.kafka.offsets import Offsets, read_failure


class EpochStart(NamedTuple):
    partition: int
    offset: int  # of the first message that was read in this epoch
    epoch: int | None


class LeaderEpochs:
    """
    >>> epochs = LeaderEpochs({0: 3})
    >>> epochs.add(EpochStart(0, 120, 4))
    >>> epochs.before({0: 120, 1: 7}), epochs.before({0: 121})
    ({0: 3}, {0: 4})
    """

    def __init__(self, saved: Mapping[int, int]) -> None:
        self._starts: dict[int, list[EpochStart]] = defaultdict(list)
        for partition, epoch in saved.items():
            self.add(EpochStart(partition, -1, epoch))

    def add(self, start: EpochStart) -> None:
        """It replaces what was known from its offset on."""
        earlier = [old for old in self._starts[start.partition] if old.offset < start.offset]
        self._starts[start.partition] = [*earlier, start]

    def before(self, offsets: Mapping[int, int]) -> dict[int, int]:
        """The epoch of the message before each offset, where it is known."""
        found = {
            partition: start.epoch
            for partition, offset in offsets.items()
            for start in self._starts[partition]
            if start.offset < offset
        }
        return {partition: epoch for partition, epoch in found.items() if epoch is not None}


def truncations(
    client: Consumer,
    topic: str,
    saved: Offsets,
    epochs: Mapping[int, int],
    first: Offsets,
    end: Offsets,
) -> Offsets:
    """Find the partitions whose logs part from what was read up to `saved`, and where."""
    cuts: Offsets = {}
    with clients.kafka_errors(f"read {topic!r}"):
        for partition in (p for p in epochs if p in first and first[p] < saved[p]):
            log, offset = _Log(client, topic, partition), saved[partition]
            cut = log.end_of_epoch(epochs[partition], first[partition], min(offset, end[partition]))
            if cut == offset:
                continue
            # Transaction markers and compaction leave offsets that have no message.
            following = log.message_from(cut)
            if end[partition] < offset or (
                following is not None and (following.offset() or 0) < offset
            ):
                cuts[partition] = cut
    return cuts


class _Log(NamedTuple):
    client: Consumer
    topic: str
    partition: int

    def end_of_epoch(self, epoch: int, start: int, stop: int) -> int:
        """The offset after the last message before `stop` that is from `epoch` or earlier."""

        def is_later(offset: int) -> bool:
            message = self.message_from(offset)
            return message is None or (message.leader_epoch() or 0) > epoch

        reach = 1  # nearly always, the very last message settles it
        while stop - reach >= start and is_later(stop - reach):
            reach *= 2
        start = max(stop - reach + 1, start)
        return start + bisect.bisect_left(range(start, stop), True, key=is_later)

    def message_from(self, offset: int) -> Message | None:
        self.client.assign([TopicPartition(self.topic, self.partition, offset)])
        message = clients.next_message(self.client)
        error = KafkaError(KafkaError._TIMED_OUT) if message is None else message.error()
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            raise read_failure(self.topic, self.partition, error)
        return message if error is None else None
