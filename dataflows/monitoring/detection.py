"""Metrics of events, distances, alerts and the robust model."""

import itertools
import math
import time

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge

from dataflows.alerts.records import KINDS, SEVERITIES
from dataflows.core.batches import OUTCOMES, Outcome, Status
from dataflows.core.protocols import Writer
from dataflows.core.schema import FeatureSchema
from dataflows.monitoring.histogram import BulkHistogram
from dataflows.monitoring.learning import LearningMetrics
from dataflows.settings import Settings
from detectors.arrays import SECOND
from detectors.robust.cutoff import fixed_cutoff

_LATENCIES = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)
_TAIL_SHARES = (0.9, 0.75, 0.5, 0.25, 0.1, 0.025, 0.01, 0.003, 1e-3, 1e-4, 1e-5, 1e-7)
_COUNTERS = {  # by the key in `Outcome.counts`
    "reused_ids": ("reused_ids", "Events under the id of an earlier, different one."),
    "late": ("late_events", "Events that came after a later one."),
    "very_late": ("very_late_events", "Those that were over ten minutes behind."),
    "future": ("future_events", "Events dated ahead of what can be true."),
    "without_rate": ("events_without_rate", "Events in a currency that the rates lack."),
    "short_windows": ("short_windows", "Events for which a limit cut a feature's window short."),
    "flagged": ("flagged_events", "Events beyond a cutoff, before the cooldown."),
    "muted": ("muted_alerts", "Alerts that an allow-list or snooze held back."),
    "folded": ("folded_alerts", "Alerts that a cooldown or storm folded into another."),
    "withheld": ("withheld_alerts", "Alerts that the budget had no room for."),
}
_REMEMBERED_FLAGS = 100  # the observed ratio averages over the events that raise so many flags


class DetectionMetrics(Writer):
    """Exports counts since this process started, and the detector's current state."""

    def __init__(
        self, settings: Settings, schema: FeatureSchema, registry: CollectorRegistry
    ) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="oddwatch", registry=registry)

        def gauge(name: str, meaning: str, value: float = math.nan) -> Gauge:
            metric = Gauge(name, meaning, namespace="oddwatch", registry=registry)
            metric.set(value)
            return metric

        events = counter("events", "Records read, by what became of them.", "outcome")
        self._counts = {outcome: events.labels(outcome) for outcome in OUTCOMES}
        self._counts |= {key: counter(*described) for key, described in _COUNTERS.items()}
        self._alerts = counter("alerts", "Alerts raised.", "kind", "severity")
        self._reasons = counter("alert_reasons", "Event alerts, by leading reason.", "feature")
        self._windows = counter("windows", "Windows closed.", "condition")
        # A series that appears only with its first increase hides that increase from rate().
        for labels in itertools.product(KINDS, SEVERITIES):
            self._alerts.labels(*labels)
        for source in schema.classifier_sources if settings.labels.has_source else schema.sources:
            self._reasons.labels(source.name)
        for condition in ("clean", "contaminated", "shifted"):
            self._windows.labels(condition)

        bounds = (round(fixed_cutoff(share, schema.freedom), 2) for share in _TAIL_SHARES)
        self._distances = BulkHistogram("distance", "Squared distances.", bounds, registry)
        meaning = "From producing an event to deciding on it, for a sample of them."
        self._latency = BulkHistogram("latency_seconds", meaning, _LATENCIES, registry)

        gauge("nominal_alert_ratio", "The share of normal events to flag.", settings.alerts.rate)
        self._observed = gauge("observed_alert_ratio", "The share of recent events flagged.")
        self._recent, self._memory = np.zeros(2), _REMEMBERED_FLAGS / settings.alerts.rate
        gauge("fixed_cutoff", "The squared distance that alerts on arrival.", schema.cutoff)
        self._adaptive = gauge("adaptive_cutoff", "The last window's cutoff; +Inf if it was clean.")
        self._excess = gauge("window_excess_ratio", "The last window's share of excess outliers.")
        self._warm_up = gauge("warm_up_remaining_events", "Events until scoring starts.")
        self._version = gauge("model_version", "How many times the model has been fitted.")
        self._age = gauge("model_age_events", "Events scored since the last fit.")
        self._refit = gauge("model_refit_events", "The age at which a model is usually replaced.")
        self._fitted = gauge("model_fit_timestamp_seconds", "When it was last fitted or restored.")
        self._held = gauge("held_seconds", "Event time for which a change has been held; or NaN.")
        self._last_version = 0
        self._learning = LearningMetrics(registry) if settings.labels.has_source else None

    def write(self, outcome: Outcome) -> None:
        counts = outcome.counts
        for alert in outcome.alerts:
            self._alerts.labels(alert["kind"], alert["severity"]).inc()
            if alert["kind"] == "event" and alert["reasons"]:
                self._reasons.labels(alert["reasons"][0]["feature"]).inc()
        for window in outcome.windows:
            self._windows.labels(window["condition"]).inc()
            self._adaptive.set(window["adaptive_cutoff"] or math.inf)
            self._excess.set(window["excess"])
        if counts["scored"]:
            self._distances.observe(outcome.scores.distances[counts["warming_up"] :])
            self._recent *= math.exp(-counts["scored"] / self._memory)
            self._recent += counts["flagged"], counts["scored"]
            self._observed.set(self._recent[0] / self._recent[1])
        if produced := outcome.batch.progress.produced:
            self._latency.observe(time.time() - np.array(produced))
        self._update_status(outcome.status)
        for name, count in counts.items():
            if count:
                self._counts[name].inc(count)

    def _update_status(self, status: Status) -> None:
        if self._learning and status.learning:
            self._learning.update(status.learning)
        version = status.model.version if status.model else 0
        if version != self._last_version:
            self._fitted.set_to_current_time()
        self._last_version = version
        self._version.set(version)
        self._age.set(status.model_age)
        self._refit.set(status.refit_after)
        self._held.set(math.nan if status.held_for is None else status.held_for / SECOND)
        self._warm_up.set(status.warm_up_left)
