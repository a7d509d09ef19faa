"""Finds columns that follow from others, such as gross = net + tax."""

import numpy as np

from detectors.arrays import Floats
from detectors.robust.standardise import centre_and_scale

# Set by judgement. Sizes are in standard deviations of the column.
_SAMPLE, _ROWS_PER_COLUMN = 5000, 20
_OBEYING = 0.9  # the share of rows for which a relation must hold
_LOOSEST, _COARSEST_ROUNDING = 3e-3, 1e-3
_TRIMMINGS = 6
_LEVERAGE = 30  # a row beyond this would decide the first fit alone
_EXTRAPOLATION = 1e-5  # the relative error of a fitted coefficient


def relation_residuals(values: Floats) -> dict[int, Floats]:
    """Return, by column of `values` (p, n), how far each row is from its linear relation.

    The unit is the rounding error. Of the columns in a relation, the last one is returned.

    >>> net, tax = np.random.default_rng(0).lognormal(4, 1, (2, 500)).round(2)
    >>> gross = net + tax + (np.arange(500) == 7)
    >>> int(relation_residuals(np.array([net, tax, gross]))[2].argmax())
    7
    """
    complete = np.flatnonzero(~np.isnan(values).any(axis=0))
    rows = np.random.default_rng(0).permutation(complete)[:_SAMPLE]
    if len(rows) < _ROWS_PER_COLUMN * len(values):
        return {}
    centre, scale, tied = np.array([centre_and_scale(column) for column in values[:, rows]]).T
    sample = (values[:, rows] - centre[:, None]) / scale[:, None]
    free, residuals = np.flatnonzero(tied < _OBEYING), {}
    while len(free) > 1 and (relation := _tightest_relation(sample[free])):
        weights, pivot, error = relation
        involved = free[used := np.abs(weights) > _COARSEST_ROUNDING]
        terms = (values[involved] - centre[involved, None]) * (weights / scale[free])[used, None]
        departures = terms.sum(axis=0)
        departures -= np.median(departures[rows])
        step = np.diff(np.unique(sample[free[pivot]])).min()
        rounding = max(error, min(step, _COARSEST_ROUNDING))
        tolerance = np.maximum(rounding, _EXTRAPOLATION * np.abs(terms).max(axis=0))
        residuals[int(free[pivot])] = departures / tolerance
        free = np.delete(free, pivot)
    return residuals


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
