"""Sends alerts and dead letters to Kafka, at least once."""

import itertools
import math
import time
from collections.abc import Callable
from functools import partial

import orjson
from confluent_kafka import KafkaError, Message

from dataflows import kafka
from dataflows.batches import Outcome
from dataflows.control import Control
from dataflows.errors import OddwatchError
from dataflows.settings import Settings
from dataflows.settings.operation import KafkaSettings
from dataflows.sinks.writer import Writer
from dataflows.vitals import SinkVitals
from detectors.arrays import State

_PATIENCE = 1  # seconds that a snapshot waits for acknowledgements
_MOST_UNACKNOWLEDGED = 10_000


class CheckedProducer:
    """A producer that raises if any message is refused."""

    def __init__(
        self, settings: KafkaSettings, topics: list[str], *, patient: bool = False
    ) -> None:
        self._producer = kafka.producer(settings, patient=patient)
        self._failure: str | None = None
        for topic in topics:
            kafka.require_topic(self._producer, settings, topic)

    def send(
        self, topic: str, key: str | None, value: bytes, then: Callable[[], object] | None = None
    ) -> None:
        """`then` is called once the broker has acknowledged it."""
        report = partial(self._delivered, then)
        with kafka.kafka_errors(f"write to {topic!r}"):
            while True:
                try:
                    self._producer.produce(topic, value, key, on_delivery=report)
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

    def flush(self, patience: float = math.inf) -> None:
        """Wait for every acknowledgement, for up to librdkafka's `message.timeout.ms`."""
        deadline = time.monotonic() + patience
        while len(self._producer) and time.monotonic() < deadline:
            self.check(wait=0.005)
        self.check()

    def _delivered(
        self, then: Callable[[], object] | None, error: KafkaError | None, message: Message
    ) -> None:
        if error is not None:
            self._failure = f"a message to {message.topic()!r} was not delivered: {error.str()}"
        elif then:
            then()


class TopicWriter(Writer):
    """Alerts, keyed by their id, and rejected messages with the reason.

    What the broker has not acknowledged is part of the snapshot, so an outage holds up neither
    that nor a stop.
    """

    def __init__(self, settings: Settings, control: Control, state: State | None) -> None:
        self._settings, self._control = settings, control
        own = settings.kafka
        self._topics = {"alert": own.alerts_topic, "letter": own.dead_letter_topic}
        self._producer = CheckedProducer(own, list(self._topics.values()), patient=True)
        self._vitals = control.vitals.sinks["kafka"] = SinkVitals()
        self._unacknowledged: dict[int, tuple[str, str, bytes]] = {}
        self._numbers = itertools.count()
        for message in (state or {}).get("unacknowledged", ()):
            self._send(*message)

    def write(self, outcome: Outcome) -> None:
        for alert in outcome.alerts:
            self._send("alert", alert["alert_id"], orjson.dumps(alert))
        for rejection in outcome.batch.rejections:
            topic = self._settings.labels.topic if rejection.label else self._settings.kafka.topic
            payload = None if rejection.payload is None else rejection.payload.decode()
            letter = rejection.as_json() | {"topic": topic, "payload": payload}
            self._send("letter", f"{rejection.partition}:{rejection.offset}", orjson.dumps(letter))
        self._producer.check()
        self._vitals.waiting = len(self._unacknowledged)

    def _send(self, kind: str, key: str, value: bytes) -> None:
        unacknowledged, control = self._unacknowledged, self._control
        while len(unacknowledged) >= _MOST_UNACKNOWLEDGED and not control.stopping:
            self._vitals.waiting = len(unacknowledged)
            control.vitals.moved(waiting_for="kafka")
            self._producer.check(wait=0.05)
        unacknowledged[number := next(self._numbers)] = kind, key, value
        if len(unacknowledged) <= _MOST_UNACKNOWLEDGED:
            self._producer.send(self._topics[kind], key, value, partial(self._arrived, number))

    def _arrived(self, number: int) -> None:
        self._vitals.delivered += self._unacknowledged.pop(number)[0] == "alert"

    def snapshot(self) -> State:
        self._producer.flush(_PATIENCE)
        return {"unacknowledged": list(self._unacknowledged.values())}
