"""Connects the flow to Kafka, the sinks and the endpoints, and runs it until stopped."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from bytewax.recovery import RecoveryConfig
from prometheus_client import CollectorRegistry

from dataflows import kafka
from dataflows.cluster.errands import Errands
from dataflows.control import Control
from dataflows.errors import needs_extra
from dataflows.flow import Job
from dataflows.labels.feed import with_labels
from dataflows.layout import Layout
from dataflows.models.files import MODEL_FILE, ModelWriter
from dataflows.monitoring.detection import DetectionMetrics
from dataflows.monitoring.input_health import InputHealth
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
    layout, errands = Layout(settings, timed=True), Errands(control.seat)
    with (
        open_state(settings) as recovery,
        Watch(settings.kafka, control.vitals) as watch,
        serving(settings.metrics, control) as registry,
    ):
        open_topic = partial(TopicReader.live, watch, accept_gap=accept_gap)

        def open_reader(state: State | None) -> Reader:
            return with_labels(open_topic(settings, state, errands), settings, state, open_topic)

        if settings.labels.topic:
            kafka.require_topic(
                kafka.producer(settings.kafka), settings.kafka, settings.labels.topic
            )
        sinks = ready(observers) | _sinks(
            settings, layout, control, registry, accept_gap=accept_gap
        )
        _log.info("Reading %s; alerts go to %s", settings.kafka.topic, settings.kafka.alerts_topic)
        run_live(Job(settings, layout, open_reader, sinks, control, errands), recovery)


def assist(settings: Settings, observers: Iterable[str], control: Control) -> None:
    """Be a helper in the flow that a lead runs with `monitor`, until that ends."""
    layout, seat = Layout(settings, timed=True), control.seat
    sinks = [*observers, *_sinks(settings, layout, control, CollectorRegistry())]
    with serving(settings.metrics, control) if seat.heads_host else nullcontext():
        job = Job(settings, layout, None, dict.fromkeys(sinks), control)
        # The lead holds every snapshot, so any folder without a database will do.
        run_live(job, RecoveryConfig(Path(__file__).parent))


def _sinks(
    settings: Settings,
    layout: Layout,
    control: Control,
    registry: CollectorRegistry,
    *,
    accept_gap: bool = False,
) -> dict[str, OpenWriter]:
    """The names are keys of the stored state."""
    own = {
        "metrics": DetectionMetrics(settings, layout, registry),
        "model": ModelWriter(settings.state.directory / MODEL_FILE, settings, layout),
    }
    sinks = ready(own)
    sinks["input_health"] = partial(InputHealth, control.vitals)
    sinks["topics"] = partial(TopicWriter, settings, control)
    if settings.alerts.file:
        sinks["alert_log"] = partial(AlertLog, settings.alerts.file)

    def outbox(destination: Callable[[], Destination]) -> OpenWriter:
        return lambda state: Outbox(
            destination(), settings.state, control, must_exist=state is not None and not accept_gap
        )

    if settings.postgres.url:
        with needs_extra("postgres", "postgres.url"):
            from dataflows.sinks.postgres import Postgres
        sinks[Postgres.name] = outbox(partial(Postgres, settings.postgres))
    if settings.webhook.url:
        from dataflows.sinks.webhook import Webhook  # its HTTP client is slow to load

        sinks[Webhook.name] = outbox(partial(Webhook, settings.webhook))
    return sinks
