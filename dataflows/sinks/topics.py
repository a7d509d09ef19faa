"""Sends alerts and dead letters to Kafka, at least once."""

import orjson
from confluent_kafka import KafkaError, Message

from dataflows import kafka
from dataflows.batches import Outcome
from dataflows.errors import OddwatchError
from dataflows.settings import KafkaSettings
from dataflows.sinks.writer import Writer
from detectors.arrays import State

_LONGEST_PAYLOAD = 64 << 10  # escaped, it must still fit a broker's default limit of 1 MB


class CheckedProducer:
    """A producer that raises if any message is not acknowledged."""

    def __init__(self, settings: KafkaSettings, topics: list[str]) -> None:
        self._producer = kafka.producer(settings)
        self._failure: str | None = None
        for topic in topics:
            kafka.require_topic(self._producer, settings, topic)

    def send(self, topic: str, key: str | None, value: bytes) -> None:
        with kafka.kafka_errors(f"write to {topic!r}"):
            while True:
                try:
                    self._producer.produce(topic, value, key, on_delivery=self._delivered)
                except BufferError:
                    self.check(wait=0.1)
                else:
                    return

    def check(self, wait: float = 0) -> None:
        """Raise if a delivery has failed so far."""
        with kafka.kafka_errors("write to Kafka"):
            self._producer.poll(wait)
        if self._failure:
            raise OddwatchError(self._failure)

    def flush(self) -> None:
        """Wait for every acknowledgement, for up to librdkafka's `message.timeout.ms`."""
        while len(self._producer):
            self.check(wait=0.1)
        self.check()

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failure = f"a message to {message.topic()!r} was not delivered: {error.str()}"


class TopicWriter(Writer):
    """Alerts, keyed by their id, and rejected messages with the reason."""

    def __init__(self, settings: KafkaSettings, labels_topic: str | None) -> None:
        self._settings, self._labels_topic = settings, labels_topic
        self._producer = CheckedProducer(
            settings, [settings.alerts_topic, settings.dead_letter_topic]
        )

    def write(self, outcome: Outcome) -> None:
        for alert in outcome.alerts:
            self._producer.send(self._settings.alerts_topic, alert["alert_id"], orjson.dumps(alert))
        for rejection in outcome.batch.rejections:
            payload = (rejection.payload or b"")[:_LONGEST_PAYLOAD].decode(
                errors="backslashreplace"
            )
            topic = self._labels_topic if rejection.label else self._settings.topic
            letter = rejection.as_json() | {"topic": topic, "payload": payload}
            key = f"{rejection.partition}:{rejection.offset}"
            self._producer.send(self._settings.dead_letter_topic, key, orjson.dumps(letter))
        self._producer.check()

    def snapshot(self) -> State:
        self._producer.flush()
        return {}
