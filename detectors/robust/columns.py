"""Puts the columns of a whole table on one scale, whatever their skew, ties, groups and units."""

from typing import NamedTuple

import numpy as np

from detectors.arrays import Floats, Ints, Mask, rows_by_group
from detectors.robust.skew import straightened
from detectors.robust.standardise import Standardiser

# Set by judgement.
FEWEST_IN_A_GROUP, _MOST_GROUPS = 20, 2000
_SAMPLE = 100_000
_MOSTLY_TIED = 0.25
_CENTRAL = 3.5  # standard deviations
_COMMON, _FEWEST_COMMON = 0.02, 4  # the share and the number of rows that make a value ordinary
_DISCRETE = 0.9  # the share of rows with common values, in a column of codes or small counts
_SPIKE = 3  # times as many rows as the next value has
_FEWEST_OTHERS = 10
_COMMON_REACH = 1.5  # standard deviations


class Column(NamedTuple):
    standard: Floats
    power: float  # that it was raised to
    noise: float  # variance that no fit may explain away


def in_own_units(values: Floats, units: Ints) -> Floats:
    """Divide `values` (p, n) by their usual size among the rows of the same unit, or currency.

    A row whose unit is too rare to have a usual size becomes NaN.
    """
    scaled = np.full_like(values, np.nan)
    for rows in rows_by_group(units, _MOST_GROUPS):
        if len(rows) >= FEWEST_IN_A_GROUP:
            for target, column in zip(scaled, values[:, rows], strict=True):
                sizes = np.abs(column[np.abs(column) > 0])
                target[rows] = column / (np.median(sizes) if len(sizes) else 1)
    return scaled


def large_groups(groups: Ints | None) -> list[Ints]:
    """Return the rows of each group that is large enough for a centre and scale of its own."""
    largest = [] if groups is None else rows_by_group(groups, _MOST_GROUPS)
    return [rows for rows in largest if len(rows) >= FEWEST_IN_A_GROUP]


def standardised(values: Floats, groups: list[Ints]) -> Column:
    """Remove a column's skew, and give it a centre of 0 and a scale of 1 in each group.

    A value that many rows hold, such as zero or a list price, is never far out. Nor does it set
    the scale for the other values.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    n = counts.sum()
    common = counts >= max(_FEWEST_COMMON, _COMMON * n)
    if common.sum() > 1 and counts[common].sum() >= _DISCRETE * n:
        return _discrete(values, np.isin(values, distinct[common]), groups)
    if counts[~common].sum() < max(_FEWEST_OTHERS, _COMMON * n):
        return _continuous(values, groups)
    lowest, highest = distinct[~common][[0, -1]]
    beside = np.minimum(np.append(counts[1:], n), np.append(n, counts[:-1]))
    plausible = (distinct == 0) | ((lowest < distinct) & (distinct < highest))
    spikes = (common & plausible & (counts > _SPIKE * (beside + 1))) | (counts >= _MOSTLY_TIED * n)
    if (share := counts[spikes].sum() / n) >= _MOSTLY_TIED:
        tied = np.isin(values, distinct[spikes])
        standard, power, noise = _continuous(np.where(tied, np.nan, values), groups)
        return Column(np.where(tied, 0, standard), power, max(noise, share))
    if distinct[0] == 0 and spikes[0]:  # these count as small values
        values = np.where(values == 0, np.quantile(values[values > 0], _COMMON), values)
    return _continuous(values, groups)


def _discrete(values: Floats, common: Mask, groups: list[Ints]) -> Column:
    column = _continuous(values, groups)
    reach = np.quantile(np.abs(column.standard[common]), 1 - _COMMON / 2) / _COMMON_REACH
    return Column(column.standard / reach, column.power, 1) if reach > 2 else column


def _continuous(values: Floats, groups: list[Ints]) -> Column:
    def standardiser(rows: Floats, resolution: Floats) -> Standardiser:
        present = rows[:, ~np.isnan(rows[0])]
        sample = present[:, :: present.shape[1] // _SAMPLE + 1]
        return Standardiser.fit(
            sample, resolution=resolution, relative_resolution=np.zeros(1), soften=False
        )

    values, power = straightened(values)
    whole = standardiser(values[None], np.zeros(1))
    (standard,) = whole(values[None])
    for rows in groups:
        if np.count_nonzero(~np.isnan(values[rows])) < FEWEST_IN_A_GROUP:
            continue
        group = standardiser(values[None, rows], whole.scale / 1000)
        if group.noise[0] < _MOSTLY_TIED:  # or any other value would be absurdly far out
            (rough,) = group(values[None, rows])
            # On few rows a median deviation is noisy, which would pass for heavy tails.
            variance = np.mean(rough[np.abs(rough) < _CENTRAL] ** 2)
            standard[rows] = rough / max(np.sqrt(variance), 0.5)
    return Column(standard, power, float(whole.noise[0]))
