"""Polls the cluster from a thread of its own, so that reading never waits for that."""

import logging
import math
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health
from dataflows.settings.operation import KafkaSettings
from dataflows.sources.kafka import clients
from dataflows.sources.kafka.offsets import Offsets

_INTERVAL, _TIMEOUT = 2, 4  # seconds
_log = logging.getLogger("oddwatch.kafka")


@dataclass
class FollowedTopic:
    """What the cluster says of a topic, and how far its reader has come."""

    identity: str | None = None  # a recreated topic has another
    partitions: list[int] = field(default_factory=list)
    read: Offsets = field(default_factory=dict)
    saving: Offsets | None = None  # in a snapshot that may yet fail
    saved: Offsets | None = None


class ClusterWatcher:
    """Follows topics, reports whether Kafka answers, and commits saved offsets for lag tools.

    The committed offsets are never read back: the state alone says where to go on.
    """

    def __init__(self, settings: KafkaSettings, health: Health) -> None:
        self._settings, self._health = settings, health
        self._admin = clients.admin(settings)
        self._topics: dict[str, FollowedTopic] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._done.set()
        self._thread.join()
        if failure is None and self._health.kafka_problem is None:
            for topic in self._topics.values():
                topic.saved = topic.saving or topic.saved
            self._commit()

    def follow(self, name: str) -> FollowedTopic:
        with clients.kafka_errors(f"look up the topic {name!r}"):
            self._describe(name, topic := FollowedTopic(), clients.TIMEOUT)
        self._topics[name] = topic
        return topic

    def _describe(self, name: str, topic: FollowedTopic, timeout: float) -> None:
        cluster = self._admin.list_topics(name, timeout=timeout)
        if error := cluster.topics[name].error:
            raise KafkaException(error)
        if cluster.controller_id in cluster.brokers:  # the demo's broker has none to ask
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=timeout)
            topic.identity = str(asked[name].result().topic_id)
        topic.partitions = sorted(cluster.topics[name].partitions)

    def _poll(self) -> None:
        health = self._health
        while not self._done.wait(_INTERVAL):
            self._admin.poll(0)  # for its log
            try:
                self._refresh()
            except KafkaException as error:
                problem = f"Kafka cannot be read: {error.args[0].str()}"
                if health.kafka_problem is None:
                    _log.error("%s. Waiting for it", problem)
                health.kafka_problem, health.lag = problem, math.nan
            else:
                if health.kafka_problem:
                    _log.info("Kafka is back")
                    self._reconnect()
                health.kafka_problem = None
                self._commit()

    def _refresh(self) -> None:
        for name, topic in [*self._topics.items()]:
            self._describe(name, topic, _TIMEOUT)
            if name == self._settings.topic:
                latest = {TopicPartition(name, p): OffsetSpec.latest() for p in topic.partitions}
                ends = self._admin.list_offsets(latest, request_timeout=_TIMEOUT).items()
                self._health.lag = sum(
                    max(0, end.result().offset - topic.read.get(place.partition, 0))
                    for place, end in ends
                )

    def _commit(self) -> None:
        """Commit the saved offsets even if they are unchanged, or the broker would expire them."""
        places = [
            TopicPartition(name, partition, offset)
            for name, topic in [*self._topics.items()]
            for partition, offset in (topic.saved or {}).items()
        ]
        if not places:
            return
        group = self._settings.group
        request = [ConsumerGroupTopicPartitions(group, places)]
        try:
            asked = self._admin.alter_consumer_group_offsets(request, request_timeout=_TIMEOUT)
            errors = [place.error for place in asked[group].result().topic_partitions]
        except KafkaException as error:
            errors = [error.args[0]]
        if refusal := next(filter(None, errors), None):
            _log.warning("Could not commit offsets to the group %r: %s", group, refusal.str())
            if refusal.code() == KafkaError._TIMED_OUT and not self._done.is_set():
                self._reconnect()

    def _reconnect(self) -> None:
        """Make a new client: after an outage, the old one keeps asking a lost coordinator."""
        with suppress(OddwatchError):
            self._admin = clients.admin(self._settings)
