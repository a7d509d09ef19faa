"""Fits a separate model to each segment of the traffic that has enough rows in the sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from detectors.arrays import Floats
from detectors.robust.cutoff import TAIL
from detectors.stream.model import Model, Segments

MOST_SEGMENTS = 16
_SMALLEST_CLUSTER = 0.05  # of the sample; a smaller one might be the fraud
_CLUSTERED_ROWS = 4000


@dataclass(frozen=True)
class Segmentation:
    """Splits traffic by the categorical feature at `row`, or else into k-means `clusters`."""

    row: int | None = None
    clusters: int = 0

    def apply(
        self, overall: Model, sample: Floats, fewest: int, fit: Callable[[Floats], Model]
    ) -> Model:
        """Add to `overall` a model for each segment with `fewest` rows in `sample` (p, n)."""
        if self.row is None:
            places = self._centres(overall, sample[:, -_CLUSTERED_ROWS:])
            fewest = max(fewest, round(_SMALLEST_CLUSTER * sample.shape[1]))
        else:
            table = overall.frequencies[self.row]
            places = table.codes[np.argsort(-table.counts, kind="stable")[:MOST_SEGMENTS]]
        routes = Segments(self.row, places, []).route(overall, sample)
        places = places[np.bincount(routes + 1, minlength=len(places) + 1)[1:] >= fewest]
        if not len(places):
            return overall
        routes = Segments(self.row, places, []).route(overall, sample)
        models = [fit(sample.compress(routes == index, axis=1)) for index in range(len(places))]
        return replace(overall, segments=Segments(self.row, places, models))

    def _centres(self, overall: Model, sample: Floats) -> Floats:
        from scipy.cluster.vq import kmeans  # slow to load, and seldom wanted

        distances = overall.distances(sample)
        central = sample.compress(distances <= np.quantile(distances, 1 - TAIL), axis=1)
        points = np.nan_to_num(overall.standard(central)).T
        centres: Floats = kmeans(points, self.clusters, iter=8, thresh=1e-2, rng=0)[0]
        return centres
