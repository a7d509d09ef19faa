"""Turns each period's totals into signals whose noise is about normal."""

from dataclasses import dataclass

import numpy as np

from detectors.arrays import Floats, Ints, Mask
from detectors.collective.calendar import STEP, starts_of

COUNT = -1  # in place of a column
_FEWEST_FOR_A_SUM = 5  # rows in a usual period; with fewer, one large payment would decide it
_LEAST_SCALE = 0.002  # of the value


@dataclass(frozen=True)
class Totals:
    """Counts and values by period and group. Group 0 is the total of all events."""

    unit: str
    periods: Ints  # in order
    counts: Floats  # (periods, groups)
    values: Floats  # (periods, groups, columns); NaN where there is nothing to say
    averaged: Mask  # by column: it holds means, not sums


@dataclass(frozen=True)
class Signals:
    """The series that are tested, each a group's column. Each array has an entry per signal."""

    groups: Ints
    columns: Ints
    summed: Mask  # over a varying number of rows, so its root has a steady variance
    averaged: Mask
    knees: Floats  # a signal that is not summed is on a logarithmic scale above this
    usual_counts: Floats
    floors: Floats

    @classmethod
    def choose(cls, totals: Totals) -> "Signals":
        """Choose the signals with enough data: the overall ones first, then each group's."""
        counts = np.nan_to_num(totals.counts)
        usual = np.median(counts, axis=0)
        spread = np.ptp(np.quantile(counts[:, 0], [0.2, 0.8]))
        varying = spread > 0 and counts[:, 1:].max(initial=2) > 1
        shape = counts.shape[1], totals.values.shape[2] + 1
        groups, columns = (indexes.ravel() for indexes in np.indices(shape) - [[[0]], [[1]]])
        raw = _raw(totals, groups, columns)
        size = np.median(np.abs(np.nan_to_num(raw)), axis=0)
        enough = (size > 0) & ((usual[groups] >= _FEWEST_FOR_A_SUM) | (not varying))
        kept = np.where(columns == COUNT, varying, enough) & (np.isnan(raw).mean(axis=0) < 0.5)
        averaged = np.append(totals.averaged, False)[columns]
        summed = ~averaged & varying
        floors = np.where(summed, _LEAST_SCALE * np.sqrt(size), _LEAST_SCALE)
        floors[columns == COUNT] = floors[columns == COUNT].clip(0.5)  # the deviation of √Poisson
        knees = size.clip(1e-300) / 5
        parts = groups, columns, summed, averaged & varying, knees, usual[groups], floors
        return cls(*(part[kept] for part in parts))

    def measure(self, totals: Totals) -> tuple[Floats, Floats]:
        """Return the variance-stabilised values (periods, signals), and the weight of each."""
        raw = _raw(totals, self.groups, self.columns)
        rates = np.where(self.summed, raw / _lengths(totals), 0)
        roots = np.sign(rates) * np.sqrt(np.abs(rates))
        values = np.where(self.summed, roots, np.arcsinh(raw / self.knees))
        fullness = np.nan_to_num(totals.counts)[:, self.groups] / self.usual_counts.clip(1)
        return values, np.where(self.averaged, np.sqrt(fullness.clip(max=1)), 1)

    def in_field_units(self, values: Floats, totals: Totals) -> Floats:
        """Undo the transform of `measure`."""
        logarithmic = np.sinh(np.where(self.summed, 0, values).clip(-700, 700)) * self.knees
        return np.where(self.summed, values * np.abs(values) * _lengths(totals), logarithmic)


def _raw(totals: Totals, groups: Ints, columns: Ints) -> Floats:
    return np.concatenate([totals.values, totals.counts[..., None]], axis=2)[:, groups, columns]


def _lengths(totals: Totals) -> Floats:
    """Return each period's relative length, so that a short month is not an anomaly."""
    if totals.unit == STEP:
        return np.ones((len(totals.periods), 1))
    ends, starts = (starts_of(totals.periods + step, totals.unit) for step in (1, 0))
    usual = np.diff(starts_of(np.array([0, 48]), totals.unit))[0] / 48
    lengths: Floats = (ends - starts)[:, None] / usual
    return lengths
