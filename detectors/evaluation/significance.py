"""Whether the difference between two models is more than chance."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from detectors.arrays import Floats, Mask
from detectors.evaluation.ranking import Estimate


class McNemar(NamedTuple):
    only_first_right: int
    only_second_right: int
    p_value: float


class Paired(NamedTuple):
    difference: Estimate
    p_value: float


def mcnemar(first: Mask, second: Mask, fraud: Mask) -> McNemar:
    """Apply McNemar's exact test to the events on which two models' flags disagree."""
    only_first = int(np.count_nonzero((first == fraud) & (second != fraud)))
    only_second = int(np.count_nonzero((second == fraud) & (first != fraud)))
    disputed = only_first + only_second
    p_value = stats.binomtest(only_first, disputed).pvalue if disputed else 1.0
    return McNemar(only_first, only_second, p_value)


def paired_t(first: Floats, second: Floats) -> Paired:
    """Apply a paired t-test to two models' figures for the same folds."""
    differences = (first - second)[~np.isnan(first - second)]
    if len(differences) < 2 or np.ptp(differences) == 0:
        mean = float(differences.mean()) if len(differences) else np.nan
        return Paired(Estimate(mean, np.nan, np.nan), np.nan)
    result = stats.ttest_1samp(differences, 0)
    return Paired(Estimate(differences.mean(), *result.confidence_interval()), result.pvalue)
