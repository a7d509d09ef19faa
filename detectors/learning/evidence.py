"""What the value of one feature says about fraud, as a shift of the log-odds.

On such evidence even a linear model can learn a sharp limit, and a Hoeffding tree, which tries
only ten thresholds at a time, finds it exactly.
"""

import bisect
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from detectors.arrays import Floats, Ints, Mask, Singles

MOST_STEPS = 8
_LEAST_GAIN = 8  # in log-likelihood; chance alone rarely offers as much
_FEWEST_ROWS = 15
_CATEGORY_PRIOR, _STEP_PRIOR = 30, 4  # imagined rows with the overall share of fraud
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
        distinct, groups = np.unique(np.nan_to_num(codes, nan=_MISSING_CODE), return_inverse=True)
        rows = np.bincount(groups)
        shifts = _shifts(rows, np.bincount(groups, fraud).astype(np.float64), _CATEGORY_PRIOR)
        common = rows >= _FEWEST_ROWS  # or a code would only give away its own rows' labels
        return cls(np.append(distinct[common], np.float32(np.inf)), np.append(shifts[common], 0))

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
    order = values.argsort()
    values, frauds_before = values[order], np.append(0.0, fraud[order].cumsum())
    candidates = np.flatnonzero(values[1:] > values[:-1]) + 1

    def likelihood(start: Ints | int, stop: Ints | int) -> Floats:
        rows, frauds = np.subtract(stop, start), frauds_before[stop] - frauds_before[start]
        total: Floats = xlogy(frauds, frauds / rows) + xlogy(rows - frauds, 1 - frauds / rows)
        return total

    def best_cut(start: int, stop: int) -> tuple[float, int, int, int]:
        cuts = candidates[
            (candidates >= start + _FEWEST_ROWS) & (candidates <= stop - _FEWEST_ROWS)
        ]
        # The best cut always has a fraud beside it, unless it follows a run of equal values.
        beside_fraud = frauds_before[cuts + 1] > frauds_before[cuts - 1]
        after_ties = (values[cuts - 1] == values[cuts - 2]) | (values[cuts] == values[cuts + 1])
        if not len(cuts := cuts[beside_fraud | after_ties]):
            return 0, start, start, stop
        gains = likelihood(start, cuts) + likelihood(cuts, stop) - likelihood(start, stop)
        return float(gains.max()), int(cuts[gains.argmax()]), start, stop

    edges, options = [0, len(values)], [best_cut(0, len(values))]
    while len(edges) <= MOST_STEPS and (best := max(options))[0] >= _LEAST_GAIN:
        _, cut, start, stop = best
        bisect.insort(edges, cut)
        options.remove(best)
        options += best_cut(start, cut), best_cut(cut, stop)
    return values[edges[1:-1]], _shifts(np.diff(edges), np.diff(frauds_before[edges]), _STEP_PRIOR)
