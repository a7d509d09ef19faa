"""A histogram that takes many values at once."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString


class BulkHistogram(Collector):
    """A Prometheus histogram that observes an array of values in one call."""

    def __init__(
        self, name: str, meaning: str, bounds: Iterable[float], registry: CollectorRegistry
    ) -> None:
        self._name, self._meaning = f"oddwatch_{name}", meaning
        self._bounds = np.unique([*bounds, np.inf])
        self._totals = np.zeros(len(self._bounds)), 0.0  # replaced whole: another thread reads it
        registry.register(self)

    def observe(self, values: ArrayLike) -> None:
        if len(values := np.maximum(values, 0)):
            counts, total = self._totals
            new = np.bincount(self._bounds.searchsorted(values), minlength=len(counts))
            self._totals = counts + new, total + values.sum()

    def collect(self) -> Iterator[Metric]:
        counts, total = self._totals
        buckets = zip(map(floatToGoString, self._bounds), counts.cumsum().tolist(), strict=True)
        yield HistogramMetricFamily(self._name, self._meaning, list(buckets), total)
