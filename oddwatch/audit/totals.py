"""Adds a table up by period and group."""

import numpy as np

from dataflows.core.names import words_of
from detectors.arrays import SECOND, Floats, Ints, Mask
from detectors.collective.calendar import STEP, UNITS, periods_of, starts_of
from detectors.collective.signals import Totals
from oddwatch.audit.table import Table

_MOST_PERIODS = 5000
_MOST_GROUPS = 100
_MOST_CELLS = 2_000_000
_MEANS = {"price", "rate", "ratio", "percent", "pct", "average", "avg", "mean", "per", "age"}
_ENOUGH = {"year": 24, "month": 24, "week": 100, "day": 14}  # periods, to prefer a unit
_LARGEST_STEP = 10**6 * SECOND


def choose_unit(times: Ints, groups: Ints) -> str:
    """Choose the table's own unit if it holds totals, or else the longest with enough periods."""
    distinct, instants = np.unique(times, return_inverse=True)
    if len(distinct) <= _MOST_PERIODS:
        small = distinct[0] >= 0 and distinct[-1] < _LARGEST_STEP
        if small and len(distinct) <= 1000 and np.median(np.diff(distinct, prepend=0)) == SECOND:
            return STEP  # numbers such as 1 to 48, or years
        if len(np.unique(instants * (groups.max() + 1) + groups)) == len(times):
            for unit in reversed(UNITS):
                periods = periods_of(distinct, unit)
                if (np.diff(periods) > 0).all() and np.ptp(periods) < 1.5 * len(periods):
                    return unit
    # Quantiles, so that a stray date does not decide.
    ends = np.quantile(times, [0.001, 0.999], method="nearest").astype(np.int64)
    spans = {unit: np.ptp(periods_of(ends, unit)) + 1 for unit in _ENOUGH}
    return next((unit for unit, least in _ENOUGH.items() if spans[unit] >= least), "hour")


def add_up(table: Table, unit: str | None) -> tuple[Totals, list[str | None]]:
    """Return the totals of all rows and of the largest groups, and the groups' names."""
    times, by = table.events.time, table.parts.by
    codes, names = table.coded(by) if by else (np.zeros(len(table), np.int64), [])
    unit = unit or choose_unit(times, codes)
    periods, rows = np.unique(periods_of(times, unit), return_inverse=True)
    room = min(_MOST_GROUPS, _MOST_CELLS // (len(periods) * (len(table.measures) + 1)))
    largest = table.segments(by, room if len(names) > 1 else 0)
    slots = np.zeros(len(table), np.int64)  # other groups count only in the overall total
    for slot, (_, members) in enumerate(largest, 1):
        slots[members] = slot
    cells, shape = rows * (len(largest) + 1) + slots, (len(periods), len(largest) + 1)

    def summed(weights: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
        sums[:, 0] = sums.sum(axis=1)
        return sums

    counts = summed(np.ones(len(table)))
    averaged = np.array([bool(_MEANS & {*words_of(name)}) for name in table.parts.columns])
    averaged = averaged[[measure.column for measure in table.measures]]
    one_row_each = counts[:, min(1, len(largest)) :].max() == 1
    values = []
    for measure, mean in zip(table.measures, averaged, strict=True):
        column = np.where(measure.rows, table.values[measure.column], np.nan)
        sums, present = summed(np.nan_to_num(column)), summed(~np.isnan(column))
        unknown = (present == 0) & (mean | one_row_each | (summed(measure.rows) > 0))
        if one_row_each:  # a missing row would otherwise make the overall total look low
            unknown[:, 0] |= present[:, 0] < np.median(present[:, 0])
        values.append(np.where(unknown, np.nan, sums / present.clip(1) if mean else sums))

    kept = _without_strays(periods, counts[:, 0])
    if unit != STEP and not one_row_each and len(periods) > 2:
        kept[[0, -1]] &= _are_complete(times, rows, periods, unit)
    kept[:-_MOST_PERIODS] = False
    totals = Totals(unit, periods[kept], counts[kept], np.stack(values, axis=2)[kept], averaged)
    return totals, [None, *(name for name, _ in largest)]


def counts_by_value(table: Table, field: str, totals: Totals) -> tuple[Floats, list[str]]:
    """Count all rows, and those of a field's commonest values, in the periods of `totals`."""
    periods, segments = (
        periods_of(table.events.time, totals.unit),
        table.segments(field, _MOST_GROUPS),
    )
    places, known = totals.periods.searchsorted(periods), np.isin(periods, totals.periods)
    counts = (
        np.bincount(places[rows[known[rows]]], None, len(totals.periods)) for _, rows in segments
    )
    return np.column_stack([totals.counts[:, 0], *counts]), [name for name, _ in segments]


def _without_strays(periods: Ints, counts: Floats) -> Mask:
    """Leave out the few rows at either end that a gap parts from the rest, such as wrong dates."""
    before, kept = counts.cumsum(), np.ones(len(periods), dtype=bool)
    few = np.median(counts) / 2
    for gap in np.flatnonzero(np.diff(periods) > 1).tolist():
        if before[gap] < few:
            kept[: gap + 1] = False
        elif before[-1] - before[gap] < few:
            kept[gap + 1 :] = False
    return kept


def _are_complete(times: Ints, rows: Ints, periods: Ints, unit: str) -> tuple[bool, bool]:
    """Return whether the first and last periods are covered about as fully as the others."""
    offsets = times - starts_of(periods, unit)[rows]
    earliest, latest = np.full(len(periods), offsets.max()), np.zeros(len(periods), np.int64)
    np.minimum.at(earliest, rows, offsets)
    np.maximum.at(latest, rows, offsets)
    slack = 0.1 * np.median(latest - earliest)
    return earliest[0] <= np.median(earliest) + slack, latest[-1] >= np.median(latest) - slack
