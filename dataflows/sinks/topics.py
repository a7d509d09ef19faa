"""Sends alerts and dead letters to Kafka, at least once."""

import itertools
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import orjson
from confluent_kafka import KafkaError, KafkaException

from dataflows.core.batches import Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health, SinkHealth
from dataflows.core.protocols import Writer
from dataflows.core.stop import StopRequest
from dataflows.settings.operation import KafkaSettings
from dataflows.sources.kafka import clients
from detectors.arrays import State

_FLUSH_TIMEOUT = 1  # seconds that a snapshot waits for acknowledgements
_MOST_UNACKNOWLEDGED = 10_000
_RETRY_AFTER = 60  # seconds, for a message that was refused
_LISTS = ("event_ids", "worst", "links", "drivers", "reasons")  # in the order of shortening
_log = logging.getLogger("oddwatch")

Report = Callable[[KafkaError | None], None]


class CheckedProducer:
    """A producer that raises if a message is refused, unless that has a `report` of its own."""

    def __init__(
        self, settings: KafkaSettings, topics: list[str], tuning: dict[str, int] | None = None
    ) -> None:
        self._producer = clients.producer(settings, tuning)
        self._failure: str | None = None
        for topic in topics:
            clients.require_topic(self._producer, settings, topic)

    def send(self, topic: str, key: str | None, value: bytes, report: Report | None = None) -> None:
        """`report` gets the error, or None once the broker has acknowledged the message."""
        tell = report or partial(self._note_failure, topic)
        while True:
            try:
                self._producer.produce(topic, value, key, on_delivery=lambda error, _: tell(error))
            except BufferError:
                self.check(wait=0.1)
                continue
            except KafkaException as refusal:
                tell(refusal.args[0])
            return

    def check(self, wait: float = 0) -> None:
        """Raise if a delivery has failed so far."""
        with clients.kafka_errors("write to Kafka"):
            self._producer.poll(wait)
        if self._failure:
            raise OddwatchError(self._failure)

    def flush(self, timeout: float = math.inf) -> None:
        """Wait for every acknowledgement, for up to librdkafka's `message.timeout.ms`."""
        deadline = time.monotonic() + timeout
        while len(self._producer) and time.monotonic() < deadline:
            self.check(wait=0.005)
        self.check()

    def _note_failure(self, topic: str, error: KafkaError | None) -> None:
        if error is not None:
            self._failure = f"a message to {topic!r} was not delivered: {error.str()}"


class TopicWriter(Writer):
    """Alerts, keyed by their id, and rejected messages with the reason.

    What the broker has not acknowledged is part of the snapshot, so neither an outage nor a
    refusal holds up that or a stop.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        label_topic: str | None,
        health: Health,
        stop: StopRequest,
        state: State | None,
    ) -> None:
        self._settings, self._health, self._stop = settings, health, stop
        self._topics = {"alert": settings.alerts_topic, "letter": settings.dead_letter_topic}
        self._sources = {False: settings.topic, True: label_topic}  # by whether it was a label
        self._producers: dict[bool, CheckedProducer] = {}  # by whether it sends messages singly
        self._producer(singly=False)
        self._status = health.sinks["kafka"] = SinkHealth()
        self._unacknowledged: dict[int, tuple[str, str, bytes]] = {}
        self._resend: deque[int] = deque()
        self._parked: deque[tuple[float, int]] = deque()  # when to try each again
        self._numbers = itertools.count()
        for message in (state or {}).get("unacknowledged", ()):
            self._send(*message)

    def _producer(self, *, singly: bool) -> CheckedProducer:
        if singly not in self._producers:
            # Without a timeout, a message outlasts any outage.
            tuning = {"message.timeout.ms": 0} | ({"batch.num.messages": 1} if singly else {})
            topics = [] if singly else list(self._topics.values())
            self._producers[singly] = CheckedProducer(self._settings, topics, tuning)
        return self._producers[singly]

    def write(self, outcome: Outcome) -> None:
        for alert in outcome.alerts:
            self._send("alert", alert["alert_id"], orjson.dumps(alert))
        for rejection in outcome.batch.rejections:
            topic = self._sources[rejection.label]
            payload = None if rejection.payload is None else rejection.payload.decode()
            letter = rejection.as_json() | {"topic": topic, "payload": payload}
            self._send("letter", f"{rejection.partition}:{rejection.offset}", orjson.dumps(letter))
        self._poll()

    def _send(self, kind: str, key: str, value: bytes) -> None:
        unacknowledged = self._unacknowledged
        while len(unacknowledged) >= _MOST_UNACKNOWLEDGED and not self._stop.is_set:
            self._health.moved(waiting_for="kafka")
            self._poll(wait=0.02)
        unacknowledged[number := next(self._numbers)] = kind, key, value
        if len(unacknowledged) <= _MOST_UNACKNOWLEDGED:
            self._produce(number, singly=False)

    def _produce(self, number: int, *, singly: bool) -> None:
        kind, key, value = self._unacknowledged[number]
        report = partial(self._reported, number, singly)
        self._producer(singly=singly).send(self._topics[kind], key, value, report)

    def _poll(self, wait: float = 0) -> None:
        """Handle the broker's answers, and send again what is due."""
        for producer in [*self._producers.values()]:
            producer.check(wait)
        while self._parked and self._parked[0][0] <= time.monotonic():
            self._resend.append(self._parked.popleft()[1])
        while self._resend:
            self._produce(self._resend.popleft(), singly=True)
        self._status.parked = len(self._parked)
        self._status.waiting = len(self._unacknowledged) - len(self._parked)
        if not self._unacknowledged:
            self._status.problem = None

    def _reported(self, number: int, singly: bool, error: KafkaError | None) -> None:
        if error is None:
            self._status.delivered += self._unacknowledged.pop(number)[0] == "alert"
            return
        kind, key, value = self._unacknowledged[number]
        # A topic's limit applies to a whole batch, which librdkafka does not split.
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE and (
            shorter := _shortened(value) if singly else value
        ):
            self._unacknowledged[number] = kind, key, shorter
            self._resend.append(number)
            return
        problem = f"{self._topics[kind]!r} refuses a message: {error.str()}"
        if self._status.problem != problem:
            _log.error("%s. It stays in the state, and is tried again", problem)
        self._status.failures, self._status.problem = self._status.failures + 1, problem
        self._parked.append((time.monotonic() + _RETRY_AFTER, number))

    def snapshot(self) -> State:
        for producer in self._producers.values():
            producer.flush(_FLUSH_TIMEOUT)
        return {"unacknowledged": list(self._unacknowledged.values())}


def _shortened(value: bytes) -> bytes | None:
    """The message with half of its first list that has several entries, if it has one."""
    message = orjson.loads(value)
    for key in _LISTS:
        if len(entries := message.get(key, ())) > 1:
            return orjson.dumps(message | {key: entries[: len(entries) // 2], "shortened": True})
    return None
