"""What a threshold or a daily budget of reviews would have saved."""

import numpy as np

from detectors.arrays import Floats, Ints

THRESHOLDS: Floats = np.array([float(f"{p:.2g}") for p in np.geomspace(0.001, 0.95, 80)])


def savings_by_threshold(probabilities: Floats, gains: Floats) -> Floats:
    """Return the savings at each of THRESHOLDS, given the gain from flagging each event.

    >>> savings_by_threshold(np.array([0.0005, 0.5]), np.array([-1.0, 9]))[[0, -1]]
    array([9., 0.])
    """
    passed = np.bincount(THRESHOLDS.searchsorted(probabilities), gains, len(THRESHOLDS) + 1)
    savings: Floats = passed[::-1].cumsum(dtype=np.float64)[::-1][1:]
    return savings


def ranks_in_day(values: Floats, days: Ints) -> Ints:
    """Rank the events of each day by value, from 0 for the most valuable."""
    order = np.lexsort((-values, days))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - days[order].searchsorted(days[order])
    return ranks


def savings_by_budget(ranks: Ints, gains: Floats, most: int) -> Floats:
    """Return the savings for each daily budget from 1 to `most`, given the flags' ranks."""
    savings: Floats = np.bincount(ranks, gains, most)[:most].cumsum(dtype=np.float64)
    return savings
