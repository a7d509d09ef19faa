"""Connections to Kafka, for the source and the sinks alike."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from dataflows.errors import OddwatchError, suggestion
from dataflows.settings import KafkaSettings

TIMEOUT = 10  # seconds for any one request
_REPEAT_AFTER = 30  # seconds


class _Repeats(logging.Filter):
    """librdkafka logs each failed connection, twenty times a second."""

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


def _configuration(kafka: KafkaSettings, tuning: dict[str, Any]) -> dict[str, Any]:
    common = {"bootstrap.servers": kafka.brokers, "client.id": "oddwatch", "logger": _log}
    return common | tuning | kafka.options


def consumer(kafka: KafkaSettings) -> Consumer:
    """A consumer that is told its offsets, joins no group and commits nothing."""
    tuning = {
        "group.id": "oddwatch",  # the client insists on one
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
    with kafka_errors("use [kafka.options]"):
        return Consumer(_configuration(kafka, tuning) | required)


def producer(kafka: KafkaSettings) -> Producer:
    """A producer whose retries neither repeat nor reorder messages."""
    with kafka_errors("use [kafka.options]"):
        return Producer(_configuration(kafka, {"enable.idempotence": True, "linger.ms": 2}))


def partitions_of(client: Consumer, kafka: KafkaSettings, timeout: float = TIMEOUT) -> list[int]:
    """The partitions of the input topic."""
    with kafka_errors(f"reach Kafka at {kafka.brokers}"):
        topic = client.list_topics(kafka.topic, timeout=timeout).topics[kafka.topic]
        if topic.error is not None:
            hint = suggestion(kafka.topic, client.list_topics(timeout=timeout).topics)
            raise OddwatchError(f"cannot read the topic {kafka.topic!r}: {topic.error.str()}{hint}")
    return sorted(topic.partitions)


def require_topic(client: Producer, kafka: KafkaSettings, name: str) -> None:
    """Create an output topic with the broker's defaults, unless it exists."""
    with kafka_errors(f"reach Kafka at {kafka.brokers}"):
        if client.list_topics(name, timeout=TIMEOUT).topics[name].error is None:
            return
    admin = AdminClient(_configuration(kafka, {}))
    with kafka_errors(f"create the topic {name!r}"):
        try:
            admin.create_topics([NewTopic(name)], request_timeout=TIMEOUT)[name].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
