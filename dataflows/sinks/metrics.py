"""Serves Prometheus metrics. No label ever holds a value from an event."""

import itertools
import logging
import math

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, start_http_server

from dataflows.alerts.records import KINDS, SEVERITIES
from dataflows.batches import Outcome
from dataflows.errors import OddwatchError
from dataflows.layout import Layout
from dataflows.settings import Settings
from dataflows.sinks.learning_metrics import LearningMetrics
from dataflows.sinks.writer import Writer

OUTCOMES = ("scored", "warming_up", "rejected", "duplicates")
_log = logging.getLogger("oddwatch")


class MetricsWriter(Writer):
    """Counts since this process started, and the detector's current state."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="oddwatch", registry=registry)

        def gauge(name: str, meaning: str, value: float = math.nan) -> Gauge:
            made = Gauge(name, meaning, namespace="oddwatch", registry=registry)
            made.set(value)
            return made

        events = counter("events", "Records read, by what became of them.", "outcome")
        self._counts = {outcome: events.labels(outcome) for outcome in OUTCOMES} | {
            "late": counter("late_events", "Events that came after a later one."),
            "flagged": counter("flagged_events", "Events beyond a cutoff, before the cooldown."),
            "folded": counter("folded_alerts", "Alerts that the cooldown folded into another."),
            "withheld": counter("withheld_alerts", "Alerts that the budget had no room for."),
        }
        self._alerts = counter("alerts", "Alerts raised.", "kind", "severity")
        self._windows = counter("windows", "Windows closed.", "condition")
        # A series that appears only with its first increase hides that increase from rate().
        for labels in itertools.product(KINDS, SEVERITIES):
            self._alerts.labels(*labels)
        for condition in ("clean", "contaminated", "shifted"):
            self._windows.labels(condition)

        gauge("nominal_alert_ratio", "The share of normal events to flag.", settings.alerts.rate)
        gauge("fixed_cutoff", "The squared distance that alerts on arrival.", layout.cutoff)
        self._adaptive = gauge("adaptive_cutoff", "The last window's cutoff; +Inf if it was clean.")
        self._excess = gauge("window_excess_ratio", "The last window's share of excess outliers.")
        self._warm_up = gauge("warm_up_remaining_events", "Events until scoring starts.")
        self._model = gauge("model_version", "How many times the model has been fitted.")
        self._lag = gauge("lag_messages", "Messages in the topic that are not yet read.")

        self._learning = LearningMetrics(registry) if settings.labels.has_source else None

        host, port = settings.metrics.host, settings.metrics.port
        try:
            self._server, _ = start_http_server(port, addr=host, registry=registry)
        except OSError as error:
            raise OddwatchError(
                f"cannot serve metrics on {host}:{port}: {error.strerror}; set metrics.port"
            ) from None
        _log.info("Metrics at http://%s:%d/metrics", host, self._server.server_port)

    def write(self, outcome: Outcome) -> None:
        for name, count in outcome.counts.items():
            self._counts[name].inc(count)
        for alert in outcome.alerts:
            self._alerts.labels(alert["kind"], alert["severity"]).inc()
        for window in outcome.windows:
            self._windows.labels(window["condition"]).inc()
            self._adaptive.set(window["adaptive_cutoff"] or math.inf)
            self._excess.set(window["excess"])
        if self._learning and outcome.status.learning:
            self._learning.update(outcome.status.learning)
        self._warm_up.set(outcome.status.warm_up_left)
        self._model.set(outcome.status.model_version)
        self._lag.set(
            math.nan if outcome.batch.progress.lag is None else outcome.batch.progress.lag
        )

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
