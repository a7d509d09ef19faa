"""Connects the flow to Kafka, the sinks and the endpoints, and runs it until stopped."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from prometheus_client import CollectorRegistry

from dataflows.controls.current import ConfigurationFile, Controls
from dataflows.core.errors import needs_extra
from dataflows.core.health import Health
from dataflows.core.protocols import OpenWriter, Writer, already_open
from dataflows.core.stop import StopRequest
from dataflows.flow import Job, run
from dataflows.labels.feed import with_labels
from dataflows.monitoring.detection import DetectionMetrics
from dataflows.monitoring.input_health import InputHealth
from dataflows.monitoring.server import serving
from dataflows.runtime.execution import ClusterHooks
from dataflows.runtime.workers import WorkerInfo
from dataflows.settings import Settings
from dataflows.sinks.json_lines import AlertLog
from dataflows.sinks.outbox import Destination, Outbox
from dataflows.sinks.topics import TopicWriter
from dataflows.sources.kafka import clients
from dataflows.sources.kafka.inputs import followed_topic, topic_readers
from dataflows.sources.kafka.topic import Topic
from dataflows.sources.kafka.watcher import ClusterWatcher
from dataflows.state.directory import first_start, open_state
from dataflows.state.model_file import MODEL_FILE, ModelWriter
from oddwatch.live.agreement import Agreement

_log = logging.getLogger("oddwatch")


def monitor(
    settings: Settings,
    observers: Mapping[str, Writer],
    worker: WorkerInfo,
    stop: StopRequest,
    *,
    accept_gap: bool = False,
    present: set[str] | None = None,
    configuration: ConfigurationFile | None = None,
) -> None:
    """Lead the live flow, with `observers` beside its own sinks, until `stop` is set.

    `present` has the fields of the topic's first records.
    """
    job, kafka = replace(_job(settings, worker), stop=stop), settings.kafka
    controls = Controls(settings, job.schema, present, job.health, configuration)
    topic = replace(Topic.of(settings, worker.count), edited_fields=controls.fields)
    with (
        open_state(settings),
        ClusterWatcher(kafka, job.health) as watcher,
        serving(settings.metrics, worker, job.health) as registry,
    ):
        if settings.labels.topic:
            clients.require_topic(clients.producer(kafka), kafka, settings.labels.topic)
        follow = partial(followed_topic, watcher=watcher, accept_gap=accept_gap)
        latest = partial(first_start, settings.state.directory) if kafka.start == "latest" else None
        events = follow(topic, first_start=latest)
        sinks = already_open(observers) | _sinks(job, registry, accept_gap=accept_gap)
        if worker.across_hosts:
            Agreement(settings, sinks).publish()
        _log.info("Reading %s; alerts go to %s", kafka.topic, kafka.alerts_topic)
        run(
            replace(
                job, source=with_labels(events, settings, follow), sinks=sinks, controls=controls
            )
        )


def assist(settings: Settings, observers: Iterable[str], worker: WorkerInfo) -> None:
    """Be a helper in the flow that a lead runs with `monitor`, until that ends."""
    job = _job(settings, worker)
    sinks = dict.fromkeys([*observers, *_sinks(job, CollectorRegistry())])
    hooks = ClusterHooks(when_connected=Agreement(settings, sinks).check)
    endpoints = serving(settings.metrics, worker, job.health)
    with endpoints if worker.is_first_on_host else nullcontext():
        run(replace(job, sinks=sinks), hooks if worker.across_hosts else None)


def _job(settings: Settings, worker: WorkerInfo) -> Job:
    schema, topic = settings.feature_schema(timed=True), Topic.of(settings, worker.count)
    health = Health(start_up="waiting for the other workers") if worker.across_hosts else Health()
    return Job(settings, schema, topic_readers(topic), {}, True, worker, health=health)


def _sinks(
    job: Job, registry: CollectorRegistry, *, accept_gap: bool = False
) -> dict[str, OpenWriter]:
    """The names are keys of the stored state."""
    settings, health, stop = job.settings, job.health, job.stop
    sinks = already_open(
        {
            "metrics": DetectionMetrics(settings, job.schema, registry),
            "model": ModelWriter(settings.state.directory / MODEL_FILE, settings, job.schema),
        }
    )
    sinks["input_health"] = partial(InputHealth, health)
    sinks["topics"] = partial(TopicWriter, settings.kafka, settings.labels.topic, health, stop)
    if settings.alerts.file:
        sinks["alert_log"] = partial(AlertLog, settings.alerts.file)

    def outbox(destination: Callable[[], Destination]) -> OpenWriter:
        return lambda state: Outbox(
            destination(),
            settings.state,
            health,
            stop,
            must_exist=state is not None and not accept_gap,
        )

    if settings.postgres.url:
        with needs_extra("postgres", "postgres.url"):
            from dataflows.sinks.postgres import Postgres
        sinks[Postgres.name] = outbox(partial(Postgres, settings.postgres))
    if settings.webhook.url:
        from dataflows.sinks.webhook import Webhook  # its HTTP client is slow to load

        sinks[Webhook.name] = outbox(partial(Webhook, settings.webhook))
    return sinks
