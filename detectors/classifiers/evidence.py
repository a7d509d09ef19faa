"""Weight of evidence: how far the value of one feature shifts the log-odds of fraud.

With this encoding even a linear model can learn a sharp limit, and a Hoeffding tree, which tries
only ten thresholds at a time, finds it exactly.
"""

import bisect
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from detectors.arrays import Floats, Ints, Mask, Singles

# Set by judgement, with the benchmark sets in view.
MOST_STEPS = 8
_LEAST_GAIN = 12  # in log-likelihood; chance alone rarely offers as much
_FEWEST_ROWS = 15
_CATEGORY_PRIOR, _STEP_PRIOR = 30, 4  # pseudo-counts, at the overall share of fraud
_STRETCHES = 6  # of time, over which a category is validated
_STANDARD_ERRORS = 2.5
_MISSING_CODE = -1


def _shifts(rows: Ints, frauds: Floats, prior: int) -> Floats:
    overall = frauds.sum() / rows.sum()
    odds = (frauds + prior * overall) / (rows - frauds + prior * (1 - overall))
    shifts: Floats = np.log(odds * (1 - overall) / overall)
    return shifts


@dataclass(frozen=True)
class CategoryEvidence:
    """The shift for each code of a category; 0 for one that is rare or new."""

    codes: Singles  # sorted, and ending in infinity so that every search lands on one
    shifts: Floats

    @classmethod
    def fit(cls, codes: Singles, fraud: Mask) -> "CategoryEvidence":
        distinct, groups = np.unique(np.fmax(codes, _MISSING_CODE), return_inverse=True)
        rows = np.bincount(groups)
        shifts = _shifts(rows, np.bincount(groups, fraud).astype(np.float64), _CATEGORY_PRIOR)
        common = rows >= _FEWEST_ROWS  # a rare code would leak its rows' labels
        return cls(np.append(distinct[common], np.float32(np.inf)), np.append(shifts[common], 0))

    @classmethod
    def generalises(cls, codes: Singles, fraud: Mask) -> bool:
        """Return whether earlier examples predict later ones, and never clearly mislead.

        This rejects noise, and categories such as the month, which only date their examples.
        """
        agreements, variances = [0.0], [0.0]
        for stretch in np.array_split(np.arange(len(codes)), _STRETCHES)[1:]:
            earlier, later = fraud[: stretch[0]], fraud[stretch]
            if earlier.any() and not earlier.all():
                shifts = cls.fit(codes[: stretch[0]], earlier)(codes[stretch])
                agreements.append((shifts - shifts.mean()) @ later)
                variances.append(shifts.var() * later.var() * len(later) + 1e-12)
        misleads = (agreements < -_STANDARD_ERRORS * np.sqrt(variances)).any()
        return bool(sum(agreements) > _STANDARD_ERRORS * sum(variances) ** 0.5 and not misleads)

    def __call__(self, codes: Singles) -> Floats:
        codes = np.fmax(codes, _MISSING_CODE)
        places = self.codes.searchsorted(codes)
        return np.where(self.codes[places] == codes, self.shifts[places], 0)


def fit_steps(values: Singles, fraud: Mask) -> tuple[Singles, Floats]:
    """Cut `values` where the share of fraud changes most, as Fayyad and Irani (1993) do.

    Returns the cuts, each the lowest value of a step, and the shift of every step.

    >>> amounts = np.arange(1000, dtype=np.float32)
    >>> fit_steps(amounts, amounts >= 220)[0]
    array([220.], dtype=float32)
    """
    ordered, of_frauds = np.sort(values), np.sort(values[fraud])
    # The best cut is always next to a fraud, so only those places are tried.
    beside = [ordered.searchsorted(of_frauds, side) for side in ("left", "right")]
    rows_before = np.unique(np.concatenate([[0, len(values)], *beside]))
    frauds_before = np.append(of_frauds.searchsorted(ordered[rows_before[:-1]]), len(of_frauds))

    def likelihood(start: Ints | int, stop: Ints | int) -> Floats:
        rows = rows_before[stop] - rows_before[start]
        frauds = frauds_before[stop] - frauds_before[start]
        total: Floats = xlogy(frauds, frauds / rows) + xlogy(rows - frauds, 1 - frauds / rows)
        return total

    def best_cut(start: int, stop: int) -> tuple[float, int, int, int]:
        bounds = rows_before[start] + _FEWEST_ROWS, rows_before[stop] - _FEWEST_ROWS + 1
        if not len(cuts := np.arange(*rows_before.searchsorted(bounds))):
            return 0, start, start, stop
        gains = likelihood(start, cuts) + likelihood(cuts, stop) - likelihood(start, stop)
        return float(gains.max()), int(cuts[gains.argmax()]), start, stop

    edges = [0, len(rows_before) - 1]
    options = [best_cut(*edges)]
    while len(edges) <= MOST_STEPS and (best := max(options))[0] >= _LEAST_GAIN:
        _, cut, start, stop = best
        bisect.insort(edges, cut)
        options.remove(best)
        options += best_cut(start, cut), best_cut(cut, stop)
    rows, frauds = np.diff(rows_before[edges]), np.diff(frauds_before[edges]).astype(np.float64)
    return ordered[rows_before[edges[1:-1]]], _shifts(rows, frauds, _STEP_PRIOR)
