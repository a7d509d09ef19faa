"""Connects the flow to Kafka, the sinks and the endpoints, and runs it until stopped."""

import logging
from collections.abc import Mapping
from functools import partial

from dataflows import kafka
from dataflows.control import Control
from dataflows.errors import needs_extra
from dataflows.flow import Job
from dataflows.labels.feed import with_labels
from dataflows.layout import Layout
from dataflows.models.files import MODEL_FILE, ModelWriter
from dataflows.monitoring.detection import DetectionMetrics
from dataflows.monitoring.server import serving
from dataflows.runner import run_live
from dataflows.settings import Settings
from dataflows.sinks.json_lines import AlertLog
from dataflows.sinks.outbox import Destination, Outbox
from dataflows.sinks.topics import TopicWriter
from dataflows.sinks.writer import OpenWriter, Writer, ready
from dataflows.sources.reader import Reader
from dataflows.sources.topic import TopicReader
from dataflows.sources.watch import Watch
from dataflows.state.directory import open_state
from detectors.arrays import State

_log = logging.getLogger("oddwatch")


def monitor(
    settings: Settings,
    observers: Mapping[str, Writer],
    control: Control,
    *,
    accept_gap: bool = False,
) -> None:
    """Run the live flow, with `observers` beside its own sinks, until `control` stops it."""
    layout = Layout(settings, timed=True)
    with (
        open_state(settings) as recovery,
        Watch(settings.kafka, control.vitals) as watch,
        serving(settings.metrics, control.vitals) as registry,
    ):
        open_topic = partial(TopicReader.live, watch, accept_gap=accept_gap)

        def open_reader(state: State | None) -> Reader:
            return with_labels(open_topic(settings, state), settings, state, open_topic)

        if settings.labels.topic:
            kafka.require_topic(
                kafka.producer(settings.kafka), settings.kafka, settings.labels.topic
            )
        own = {
            "metrics": DetectionMetrics(settings, layout, registry),
            "model": ModelWriter(settings.state.directory / MODEL_FILE, settings, layout),
        }
        sinks = ready({**observers, **own}) | _alert_sinks(settings, control)
        _log.info("Reading %s; alerts go to %s", settings.kafka.topic, settings.kafka.alerts_topic)
        run_live(Job(settings, layout, open_reader, sinks, control), recovery)


def _alert_sinks(settings: Settings, control: Control) -> dict[str, OpenWriter]:
    """The names are keys of the stored state."""
    sinks: dict[str, OpenWriter] = {"topics": partial(TopicWriter, settings, control)}
    if settings.alerts.file:
        sinks["alert_log"] = partial(AlertLog, settings.alerts.file)
    destinations: list[Destination] = []
    if settings.postgres.url:
        with needs_extra("postgres", "postgres.url"):
            from dataflows.sinks.postgres import Postgres
        destinations.append(Postgres(settings.postgres))
    if settings.webhook.url:
        from dataflows.sinks.webhook import Webhook  # its HTTP client is slow to load

        destinations.append(Webhook(settings.webhook))
    return sinks | ready({to.name: Outbox(to, settings.state, control) for to in destinations})
