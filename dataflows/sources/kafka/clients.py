"""Connections to Kafka, for the source and the sinks alike."""

import itertools
import logging
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.settings.operation import KafkaSettings
from dataflows.settings.value_types import revealed, without_secrets

TIMEOUT = 10  # seconds for any one request
_REPEAT_AFTER = 30  # seconds
_REFUSALS, _VAGUE = (KafkaError._AUTHENTICATION, KafkaError._SSL), (KafkaError._ALL_BROKERS_DOWN,)
_SILENCE = f"no answer in {TIMEOUT} s. Check kafka.brokers, and security.protocol in kafka.options"
_Client = TypeVar("_Client", Consumer, Producer, AdminClient)


class _Repeats(logging.Filter):
    """Drops repeated lines: librdkafka logs each failed connection, twenty times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        gist = re.sub(r"\d+", "", record.getMessage())
        if record.created - self._logged_at.get(gist, 0) < _REPEAT_AFTER:
            return False
        self._logged_at[gist] = record.created
        return True


_log = logging.getLogger("oddwatch.kafka")
_log.addFilter(_Repeats())


@contextmanager
def kafka_errors(doing: str) -> Iterator[None]:
    """Report a client's failure as something a user can read."""
    try:
        yield
    except KafkaException as error:
        raise OddwatchError(f"could not {doing}: {error.args[0].str()}") from None


def _refusal(error: Exception, options: dict[str, str]) -> str:
    """Say why the client cannot be made, without the value that librdkafka would quote."""
    text = error.args[0].str() if isinstance(error, KafkaException) else str(error)
    if named := re.fullmatch(r'No such configuration property: "[\w.]+"', text):
        return named[0]
    names = [name for name in options if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text)]
    pieces = {piece for value in options.values() for piece in re.split(r"[\s,=]+", value)}
    if names and (re.search(r"[Vv]alue", text) or any(piece in text for piece in pieces if piece)):
        return f"{' or '.join(map(repr, names))} has a value that is not valid"
    return without_secrets(text, [*options.values(), *pieces])


def _connected(
    kind: type[_Client], kafka: KafkaSettings, tuning: dict[str, Any], **required: Any
) -> _Client:
    """A client that has reached the cluster. librdkafka itself would go on trying for ever."""
    errors: deque[KafkaError] = deque(maxlen=20)
    common: dict[str, Any] = {
        "bootstrap.servers": kafka.brokers,
        "client.id": "oddwatch",
        "logger": _log,
    }
    common |= {"log_level": 4, "reconnect.backoff.max.ms": 2000, "error_cb": errors.append}
    options = revealed(kafka.options)
    try:
        client = kind(common | tuning | options | required)
    except (KafkaException, TypeError, ValueError) as error:
        raise OddwatchError(f"could not use [kafka.options]: {_refusal(error, options)}") from None
    deadline = time.monotonic() + TIMEOUT
    for patience in itertools.count(1):
        with suppress(KafkaException):
            client.list_topics(timeout=max(0.1, min(patience, deadline - time.monotonic())))
            break
        client.poll(0)
        telling = [error for error in errors if error.code() not in _VAGUE]
        if time.monotonic() > deadline or any(error.code() in _REFUSALS for error in errors):
            reason = telling[-1].str() if telling else _SILENCE
            raise OddwatchError(f"could not connect to Kafka at {kafka.brokers}: {reason}")
    return client


def consumer(kafka: KafkaSettings) -> Consumer:
    """A consumer that is told its offsets, joins no group and commits nothing."""
    tuning = {
        "group.id": kafka.group,  # the client insists on one
        "fetch.wait.max.ms": 10,  # also bounds how long a quiet partition goes unnoticed
        "fetch.queue.backoff.ms": 5,
        "queued.max.messages.kbytes": 16_384,
    }
    required = {
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
    }
    return _connected(Consumer, kafka, tuning, **required)


def is_about_group(message: Message) -> bool:
    """Whether this only says that the group is denied, which does not matter: none is joined."""
    error = message.error()
    return error is not None and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED


def next_message(client: Consumer) -> Message | None:
    """Wait for a message or a notice about the assigned partitions."""
    while (message := client.poll(TIMEOUT)) is not None and is_about_group(message):
        pass
    return message


def producer(kafka: KafkaSettings, tuning: dict[str, int] | None = None) -> Producer:
    """Make a producer whose retries neither repeat nor reorder messages."""
    usual = {"enable.idempotence": True, "linger.ms": 2, "batch.size": 64 << 10}
    return _connected(Producer, kafka, usual | (tuning or {}))


def admin(kafka: KafkaSettings) -> AdminClient:
    return _connected(AdminClient, kafka, {"allow.auto.create.topics": False})


def partitions_of(client: Consumer, kafka: KafkaSettings) -> list[int]:
    """The partitions of the input topic."""
    with kafka_errors(f"reach Kafka at {kafka.brokers}"):
        topic = client.list_topics(kafka.topic, timeout=TIMEOUT).topics[kafka.topic]
        if topic.error is not None:
            hint = suggestion(kafka.topic, client.list_topics(timeout=TIMEOUT).topics)
            raise OddwatchError(f"cannot read the topic {kafka.topic!r}: {topic.error.str()}{hint}")
    return sorted(topic.partitions)


def require_topic(client: Producer, kafka: KafkaSettings, name: str) -> None:
    """Create a topic with the broker's defaults, unless it exists or the broker does so itself."""
    with kafka_errors(f"reach Kafka at {kafka.brokers}"):
        if client.list_topics(name, timeout=TIMEOUT).topics[name].error is None:
            return
    creator = admin(kafka)
    with kafka_errors(f"create the topic {name!r}"):
        try:
            creator.create_topics([NewTopic(name)], request_timeout=TIMEOUT)[name].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
