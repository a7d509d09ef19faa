"""Finds the linear relations that nearly all rows obey exactly, such as gross = net + tax."""

from dataclasses import dataclass

import numpy as np

from detectors.arrays import Floats, Ints, take_rows
from detectors.robust.standardise import centre_and_scale

# Set by judgement. The variances and the tolerance are in standard units.
_ROWS_PER_COLUMN = 8
_MOST_TIED = 0.5
_CANDIDATE, _EXACT = 1e-2, 1e-5  # variances, with and without the rows that break a relation
_OBEYING = 0.98  # of the rows
_TOLERANCE = 3e-4
_KNEE = 2


@dataclass(frozen=True)
class Relations:
    rows: Ints  # of the feature matrix, or -1 for one that it lacks
    powers: Floats  # that undo the features' transforms
    centre: Floats
    scale: Floats
    weights: Floats  # (relations, rows), which give each residual in units of its tolerance

    @classmethod
    def fit(cls, sample: Floats, rows: Ints, powers: Floats) -> "Relations | None":
        """Look for relations among some `rows` of `sample` (p, n).

        >>> net, tax = np.random.default_rng(0).lognormal(4, 0.5, (2, 500)).round(2)
        >>> found = Relations.fit(np.array([net, tax, net + tax]), np.arange(3), np.ones(3))
        >>> found.distances(np.array([[50, 50], [10, 10], [60, 61.0]])).round()
        array([ 0., 59.])
        """
        values = sample[rows] ** powers[:, None]
        values = values[:, ~np.isnan(values).any(axis=0)]
        if len(rows) < 2 or values.shape[1] < _ROWS_PER_COLUMN * len(rows):
            return None
        centre, scale, tied = np.array([centre_and_scale(row) for row in values]).T
        if (varied := tied < _MOST_TIED).sum() < 2:
            return None
        rows, powers, centre, scale = (part[varied] for part in (rows, powers, centre, scale))
        standard = (values[varied] - centre[:, None]) / scale[:, None]
        oddness = (standard**2).sum(axis=0)
        for limit in (_CANDIDATE, _CANDIDATE, _EXACT):  # each pass leaves out the oddest rows
            kept = standard[:, oddness <= np.quantile(oddness, 0.9)]
            variances, axes = np.linalg.eigh(np.cov(kept))
            if not len(axes := axes.T[variances < limit]):
                return None
            residuals = _residuals(axes, standard - (middle := kept.mean(axis=1))[:, None])
            oddness = (residuals**2 / np.maximum(variances[: len(axes), None], 1e-12)).sum(axis=0)
        reach = np.quantile(np.abs(residuals), _OBEYING, axis=1)
        if not (exact := reach**2 < 10 * _EXACT).any():
            return None
        weights = (axes / np.maximum(reach, _TOLERANCE)[:, None])[exact]
        return cls(rows, powers, centre + middle * scale, scale, weights)

    def _squares(self, features: Floats) -> Floats:
        values = take_rows(features, self.rows) ** self.powers[:, None]
        residuals = _residuals(self.weights, (values - self.centre[:, None]) / self.scale[:, None])
        return np.nan_to_num(_KNEE * np.arcsinh(residuals / _KNEE)) ** 2

    def distances(self, features: Floats) -> Floats:
        """Return how badly each event breaks the relations; 0 if a value is missing."""
        return np.asarray(sum(self._squares(features)))

    def shares(self, features: Floats) -> Floats:
        parts = self.weights**2 / (self.weights**2).sum(axis=1, keepdims=True)
        return np.asarray(sum(map(np.outer, parts, self._squares(features))))


def _residuals(weights: Floats, standard: Floats) -> Floats:
    """Apply the relations. A large row may be off by more, since its rounding is coarser."""
    # BLAS is avoided because its rounding depends on the size of the batch.
    residuals = sum(map(np.outer, weights.T, standard))
    return np.asarray(residuals / np.maximum(np.abs(standard).max(axis=0) / 4, 1))
