"""Squared Mahalanobis distances, and each feature's share of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from detectors.arrays import Floats

_BLOCK = 256  # events whose deviations stay in the first-level cache


@dataclass(frozen=True)
class Ellipsoid:
    """Measures events against a location (p,) and a positive definite scatter (p, p).

    A NaN feature is left out: the distance is that of the others under their own scatter.

    >>> ellipsoid = Ellipsoid(np.zeros(2), np.diag([1.0, 4.0]))
    >>> events = np.array([[3.0, np.nan], [4.0, 4.0]])
    >>> ellipsoid.distances(events)
    array([13.,  4.])
    >>> ellipsoid.shares(events)[:, 0]
    array([9., 4.])
    """

    location: Floats
    scatter: Floats

    @cached_property
    def _precision(self) -> Floats:
        precision = np.linalg.inv(self.scatter).astype(np.float64)
        return (precision + precision.T) / 2

    def distances(self, features: Floats) -> Floats:
        """Squared distances of `features` (p, n)."""
        return _quadratic_form(self._deviations(features), self._precision)

    def shares(self, features: Floats) -> Floats:
        """Shapley values (p, n) that sum to each distance (Mayrhofer and Filzmoser 2023)."""
        deviations = self._deviations(features)
        shares: Floats = deviations * (self._precision[:, :, None] * deviations).sum(axis=1)
        return np.where(np.isnan(features), 0, shares)

    def _deviations(self, features: Floats) -> Floats:
        deviations: Floats = np.subtract(features, self.location[:, None], order="C")
        _fill_missing(deviations, self._precision)
        return deviations


def as_if_left_out(distances: Floats) -> Floats:
    """Convert in-sample distances to leave-one-out ones, by the Sherman–Morrison formula."""
    n = len(distances)
    return distances * n / np.maximum(n - 1 - distances, 1)


@njit(cache=True)
def _quadratic_form(deviations: Floats, precision: Floats) -> Floats:
    # BLAS is avoided because its rounding depends on the size of the batch, and alerts must not.
    p, n = deviations.shape
    squared, pulls = np.zeros(n), np.zeros(_BLOCK)
    for start in range(0, n, _BLOCK):
        size = min(_BLOCK, n - start)
        block = squared[start:]
        for row in range(p):
            current, weight = deviations[row, start:], precision[row, row]
            for i in range(size):
                pulls[i] = weight * current[i]
            for column in range(row):
                other, weight = deviations[column, start:], 2 * precision[row, column]
                for i in range(size):
                    pulls[i] += weight * other[i]
            for i in range(size):
                block[i] += current[i] * pulls[i]
    return squared


@njit(cache=True)
def _fill_missing(deviations: Floats, precision: Floats) -> None:
    """Replace NaN by its expectation given the rest, which adds nothing to the distance."""
    p, n = deviations.shape
    gaps = np.zeros(n)
    for row in range(p):
        for i in range(n):
            gaps[i] += deviations[row, i]
    missing, system = np.zeros(p, dtype=np.int64), np.zeros((p, p + 1))
    for i in range(n):
        if not np.isnan(gaps[i]):
            continue
        k = 0
        for row in range(p):
            if np.isnan(deviations[row, i]):
                missing[k], deviations[row, i] = row, 0
                k += 1
        # Solve precision[missing, missing] @ x = -precision[missing, :] @ deviations.
        for a in range(k):
            for b in range(k):
                system[a, b] = precision[missing[a], missing[b]]
            system[a, k] = 0
            for column in range(p):
                system[a, k] -= precision[missing[a], column] * deviations[column, i]
        for pivot in range(k):
            for a in range(k):
                if a != pivot:
                    ratio = system[a, pivot] / system[pivot, pivot]
                    for b in range(pivot, k + 1):
                        system[a, b] -= ratio * system[pivot, b]
        for a in range(k):
            deviations[missing[a], i] = system[a, k] / system[a, a]
