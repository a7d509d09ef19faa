"""A second score for ranking, which grows with the number of features that are unusual.

A distance is dominated by its largest deviation. This sums every feature's tail surprise, as ECOD
does (Li and others 2022), but caps each, so that several mild oddities can outweigh one gross one.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from detectors.arrays import Floats
from detectors.robust.cutoff import TAIL, fixed_cutoff

# These were chosen with the benchmark sets in view; see docs/benchmarks.md.
BINS = 129
_REACH = 8.0  # in standard units, to either side
_WEIGHT = 3  # of the breadth against the distance, each in units of its own spread
_BODY = (0.5, 0.9)  # quantiles that outliers hardly move


@dataclass(frozen=True)
class Breadth:
    """Turns standardised features and their raw distance into a score that is higher for worse."""

    surprises: Floats  # (p, BINS), weighted
    per_distance: float
    offset: float

    @classmethod
    def fit(cls, standard: Floats, distances: Floats) -> "Breadth":
        """Fit, scaled so that ordinary events get the median and spread of chi-square."""
        counts = _counts(standard)
        below = counts.cumsum(axis=1)
        above = below[:, -1:] - below + counts
        tails = 2 * (np.minimum(below, above) + 1) / (below[:, -1:] + 1)
        surprises = -np.log(tails.clip(TAIL, 1))
        breadths = _summed(standard, surprises)
        weight = _WEIGHT * _spread(distances) / max(_spread(breadths), 1)
        scores = distances + weight * breadths
        median, upper = (fixed_cutoff(1 - share, len(standard)) for share in _BODY)
        stretch = (upper - median) / _spread(scores)
        offset = median - stretch * float(np.median(scores))
        return cls(surprises * weight * stretch, stretch, offset)

    def __call__(self, standard: Floats, distances: Floats) -> Floats:
        return self.offset + self.per_distance * distances + _summed(standard, self.surprises)


def _spread(values: Floats) -> float:
    return max(float(np.diff(np.quantile(values, _BODY))[0]), 0.1)


@njit(inline="always")
def _bin(value: float) -> np.uint64:
    return np.uint64((min(max(value, -_REACH), _REACH) + _REACH) * (BINS // 2 / _REACH) + 0.5)


@njit(cache=True)
def _counts(standard: Floats) -> Floats:
    counts = np.zeros((len(standard), BINS))
    for row in range(len(standard)):
        for value in standard[row]:
            if value == value:
                counts[row, _bin(value)] += 1
    return counts


@njit(cache=True)
def _summed(standard: Floats, surprises: Floats) -> Floats:
    """Sum each event's surprises. A missing feature counts as its median."""
    total = np.zeros(standard.shape[1])
    for row in range(len(standard)):
        values, by_bin = standard[row], surprises[row]
        for i in range(len(total)):
            total[i] += by_bin[_bin(values[i] if values[i] == values[i] else 0.0)]
    return total
