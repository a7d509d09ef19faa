"""A first look at a topic."""

from contextlib import closing

from confluent_kafka import TopicPartition

from dataflows.decoding.framing import unwrapper
from dataflows.decoding.json_records import Record
from dataflows.decoding.samples import sampled
from dataflows.settings.operation import KafkaSettings, RegistrySettings
from dataflows.sources.kafka import clients
from dataflows.sources.kafka.offsets import stored_range


def first_records(settings: KafkaSettings, registry: RegistrySettings, count: int) -> list[Record]:
    """Up to `count` readable records from the start of a topic's partitions."""
    payloads: list[bytes] = []
    with closing(clients.consumer(settings)) as client, clients.kafka_errors("read the topic"):
        first, end = stored_range(client, settings)
        filled = [partition for partition in first if first[partition] < end[partition]]
        # An equal share of each, so that the choice does not depend on which answers first.
        share = -(-count // max(1, len(filled)))
        for partition in filled:
            client.assign([TopicPartition(settings.topic, partition, first[partition])])
            for _ in range(min(share, end[partition] - first[partition])):
                message = clients.next_message(client)
                if message is None or message.error():
                    break
                payloads.append(message.value() or b"")
    return sampled(unwrapper(registry)(payloads)[0], count)
