"""Metrics of the labels and the classifiers."""

import math
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dataflows.core.batches import Learning
from dataflows.labels.verdicts import LABEL_OUTCOMES
from dataflows.monitoring.histogram import BulkHistogram
from detectors.arrays import SECOND
from detectors.training.quality import REBUILD_CAUSES, ModelStatus

_PREFIX = "oddwatch_classifier"
_DELAY_BOUNDS = [60, 3600, *(86400 * days for days in (1, 3, 7, 14, 30, 60, 120))]
_MODEL_GAUGES = {
    "version": ("version", "How many times the model has been trained."),
    "proved": ("proved", "1 if it ranks fraud better than chance and the distance."),
    "average_precision": ("average_precision_ratio", "Its average precision on the latest labels."),
    "precision": ("precision_ratio", "The share of its flags that were fraud."),
    "recall": ("recall_ratio", "The share of fraud that it flagged."),
    "savings": ("savings", "What its flags saved on the latest labels, in the unit of the costs."),
    "savings_share": ("savings_ratio", "Those savings as a share of what was possible."),
    "input_drift": ("input_drift", "The largest move of an input, in standard deviations."),
}


class LearningMetrics(Collector):
    """Counts labels as they come, and reports the latest status of each model."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._counts = dict.fromkeys(LABEL_OUTCOMES, 0)
        meaning = "Event time from an event to the use of its label."
        self._delays = BulkHistogram("label_delay_seconds", meaning, _DELAY_BOUNDS, registry)
        self._store_bytes = 0
        self._models: list[ModelStatus] = []
        registry.register(self)

    def update(self, learning: Learning) -> None:
        for outcome, count in learning.counts.items():
            self._counts[outcome] += count
        self._delays.observe(learning.delays / SECOND)
        self._store_bytes, self._models = learning.store_bytes, learning.statuses

    def collect(self) -> Iterator[Metric]:
        meaning = "Labels, by what became of them."
        labels = CounterMetricFamily("oddwatch_labels", meaning, labels=["outcome"])
        for outcome, count in self._counts.items():
            labels.add_metric([outcome], count)
        yield labels
        meaning = "Events stored for their labels."
        yield GaugeMetricFamily("oddwatch_pending_bytes", meaning, self._store_bytes)

        meaning = "Models built anew."
        rebuilds = CounterMetricFamily(f"{_PREFIX}_rebuilds", meaning, labels=["model", "cause"])
        for model in self._models:
            for cause in REBUILD_CAUSES:
                rebuilds.add_metric([model.name, cause], model.rebuilds.get(cause, 0))
        yield rebuilds
        for field, (name, meaning) in _MODEL_GAUGES.items():
            gauge = GaugeMetricFamily(f"{_PREFIX}_{name}", meaning, labels=["model", "role"])
            for index, model in enumerate(self._models):
                value = getattr(model, field, getattr(model.quality, field, math.nan))
                gauge.add_metric([model.name, "shadow" if index else "main"], float(value))
            yield gauge
