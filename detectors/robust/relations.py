"""Finds columns that follow from others, such as gross = net + tax."""

from dataclasses import dataclass, replace

import numpy as np

from detectors.arrays import Floats, Ints, take_rows
from detectors.robust.standardise import centre_and_scale

# Set by judgement. Sizes are in standard deviations of the column.
_SAMPLE, _ROWS_PER_COLUMN = 5000, 20
_OBEYING = 0.9  # the share of rows for which a relation must hold
_LOOSEST, _COARSEST_ROUNDING = 3e-3, 1e-3
_TRIMMINGS = 6
_LEVERAGE = 30  # a row beyond this would decide the first fit alone
_EXTRAPOLATION = 1e-5  # the relative error of a fitted coefficient
_KNEE = 2  # rounding errors, beyond which a breach grows like a logarithm


@dataclass(frozen=True)
class Relations:
    """Linear relations among some rows of a matrix. Each array has an entry per relation."""

    rows: Ints  # or -1 for one that the matrix lacks
    powers: Floats  # to which each row is raised first
    centre: Floats  # by row
    weights: Floats  # (relations, rows)
    offsets: Floats
    roundings: Floats
    last_rows: Ints  # the last of the rows in each relation

    @classmethod
    def fit(cls, matrix: Floats, rows: Ints, powers: Floats) -> "Relations | None":
        """Look for relations among the `rows` of `matrix` (p, n).

        >>> net, tax = np.random.default_rng(0).lognormal(4, 1, (2, 500)).round(2)
        >>> table = np.array([net, tax, net + tax + (np.arange(500) == 7)])
        >>> found = Relations.fit(table, np.arange(3), np.ones(3))
        >>> found.last_rows.tolist(), int(found.residuals(table).argmax())
        ([2], 7)
        """
        complete = np.flatnonzero(~np.isnan(matrix[rows]).any(axis=0))
        if len(rows) < 2 or min(len(complete), _SAMPLE) < _ROWS_PER_COLUMN * len(rows):
            return None
        drawn = np.random.default_rng(0).permutation(complete)[:_SAMPLE]
        values = matrix[np.ix_(rows, drawn)] ** powers[:, None]
        centre, scale, tied = np.array([centre_and_scale(column) for column in values]).T
        sample = (values - centre[:, None]) / scale[:, None]
        free, found = np.flatnonzero(tied < _OBEYING), []
        while len(free) > 1 and (relation := _tightest_relation(sample[free])):
            of_free, pivot, error = relation
            weights = np.zeros(len(rows))
            weights[free] = of_free * (np.abs(of_free) > _COARSEST_ROUNDING)
            step = np.diff(np.unique(sample[free[pivot]])).min()
            rounding = max(error, min(step, _COARSEST_ROUNDING))
            found.append(
                (weights / scale, np.median(weights @ sample), rounding, rows[free[pivot]])
            )
            free = np.delete(free, pivot)
        return (
            cls(rows, powers, centre, *map(np.array, zip(*found, strict=True))) if found else None
        )

    def residuals(self, matrix: Floats) -> Floats:
        """Return how far each event is from each relation (relations, n), in rounding errors."""
        deviations = take_rows(matrix, self.rows) ** self.powers[:, None] - self.centre[:, None]
        residuals = np.empty((len(self.weights), matrix.shape[1]))
        for index, weights in enumerate(self.weights):
            terms = deviations[weights != 0] * weights[weights != 0, None]
            tolerance = np.maximum(
                self.roundings[index], _EXTRAPOLATION * np.abs(terms).max(axis=0)
            )
            # Summed row by row, since NumPy would add in another order for a single event.
            residuals[index] = (sum(terms) - self.offsets[index]) / tolerance
        return residuals

    def obeyed_by(self, matrix: Floats, share: float) -> "Relations | None":
        """Keep the relations that hold, within a few roundings, for that `share` of events."""
        kept = (np.abs(self.residuals(matrix)) > 2 * _KNEE).mean(axis=1) <= 1 - share
        parts = "weights", "offsets", "roundings", "last_rows"
        return (
            replace(self, **{name: getattr(self, name)[kept] for name in parts})
            if kept.any()
            else None
        )

    def _squares(self, matrix: Floats) -> Floats:
        softened: Floats = _KNEE * np.arcsinh(self.residuals(matrix) / _KNEE)
        return np.nan_to_num(softened) ** 2

    def distances(self, matrix: Floats) -> Floats:
        """Return how badly each event breaks the relations; 0 if a value is missing."""
        return np.asarray(sum(self._squares(matrix)))

    def shares(self, matrix: Floats) -> Floats:
        """Share each breach equally among the rows of its relation."""
        involved = self.weights != 0
        parts = involved / involved.sum(axis=1, keepdims=True)
        return np.asarray(sum(map(np.outer, parts, self._squares(matrix))))


def _tightest_relation(sample: Floats) -> tuple[Floats, int, float] | None:
    """Fit by trimmed least squares. Return the weights, the column of weight 1, and the error."""
    kept = (np.abs(sample) < _LEVERAGE).all(axis=0)
    if kept.sum() <= 2 * len(sample):
        return None
    for _ in range(_TRIMMINGS):
        scatter = np.cov(sample[:, kept])
        precision = np.linalg.inv(scatter + np.diag(1e-12 * np.diag(scatter).clip(1)))
        weights = precision[np.diag(precision).argmax()]
        pivot = int(np.flatnonzero(np.abs(weights) > 0.1 * np.abs(weights).max())[-1])
        weights = weights / weights[pivot]
        departures = weights @ sample
        sizes = np.abs(departures - np.median(departures))
        kept = sizes <= (error := float(np.quantile(sizes, _OBEYING)))
    several = np.count_nonzero(np.abs(weights) > _COARSEST_ROUNDING) > 1
    return (weights, pivot, error) if several and error < _LOOSEST else None
