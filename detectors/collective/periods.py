"""Finds the periods whose totals stand out, and the group and column behind each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, pdtr, stdtr, stdtrit

from detectors.arrays import Floats, Ints
from detectors.collective.baselines import fit_baselines, moderated, recurring_cycles
from detectors.collective.signals import COUNT, Signals, Totals
from detectors.robust.cutoff import adaptive_cutoff
from detectors.robust.distance import Ellipsoid, as_if_left_out
from detectors.robust.mcd import fit_standardised

# Set by judgement.
FEWEST_PERIODS = 14
_NOTABLE = 3.0  # standard deviations
_MOST_LENIENT = 4  # times the level, once some period is anomalous
_MOST_DRIVERS, _MOST_JOINT = 5, 40
_TOGETHER = 0.2  # the share of false alarms left to the joint distance
_COLLAPSE, _STANDSTILL = 0.5, 0.1  # of the expected value
_FEWEST_TO_COLLAPSE = 20  # events; a smaller count falls to nothing by chance
_TAIL_FREEDOMS = np.array([2, 3, 4, 6, 10, 20, 50, 1000])


class Driver(NamedTuple):
    signal: int
    group: int
    column: int
    value: float
    expected: float
    z_score: float


@dataclass(frozen=True)
class Review:
    """The test of every period. Tables have a row for each period and a column for each signal."""

    signals: Signals
    observed: Floats  # in their own units
    expected: Floats
    scores: Floats  # z-scores; 0 where an anomaly recurs
    p_values: Floats
    distances: Floats  # the same, on the scale of chi-square
    cutoff: float
    recurring: dict[tuple[int, int], str]  # by row and signal, the cycle
    seasons: list[tuple[str, ...]]
    forecast: Floats  # for the periods ahead, as `Signals.measure` would give them
    scale: Floats

    @property
    def anomalous(self) -> Ints:
        """The rows of the anomalous periods, worst first."""
        rows = np.flatnonzero(self.distances > self.cutoff)
        return rows[np.lexsort((-np.abs(self.scores[rows]).max(axis=1), -self.distances[rows]))]

    def drivers(self, row: int) -> list[Driver]:
        """Return the signals that depart most. The total is named only if no group explains it."""
        sizes, groups = np.abs(self.scores[row]), self.signals.groups
        order = np.argsort(-sizes, kind="stable")
        notable = order[sizes[order] >= min(_NOTABLE, sizes.max())]
        of_groups = notable[groups[notable] > 0]
        totals = notable[groups[notable] == 0]
        if (np.abs(self.observed[row, totals]) < _STANDSTILL * self.expected[row, totals]).any():
            notable = totals
        elif len(of_groups) and sizes[of_groups[0]] > sizes.max() / 2:
            notable = of_groups
        return [self.driver(row, signal) for signal in notable[:_MOST_DRIVERS].tolist()]

    def driver(self, row: int, signal: int) -> Driver:
        place = int(self.signals.groups[signal]), int(self.signals.columns[signal])
        tables = self.observed, self.expected, self.scores
        return Driver(signal, *place, *(float(table[row, signal]) for table in tables))


def review_periods(totals: Totals, level: float, ahead: int = 0) -> Review | None:
    """Test each period at the significance `level`. Return None if there is too little data."""
    n = len(totals.periods)
    if n < FEWEST_PERIODS or not len((signals := Signals.choose(totals)).groups):
        return None
    values, weights = signals.measure(totals)
    fit = fit_baselines(values, weights, signals.floors, totals.periods, totals.unit, ahead)
    scale, freedom = fit.scale.copy(), fit.freedom.copy()
    poolable = (signals.groups > 0) & (fit.scale > signals.floors)
    for column in np.unique(signals.columns):
        alike = poolable & (signals.columns == column)
        if alike.sum() >= 3:
            scale[alike], freedom[alike] = moderated(scale[alike], freedom[alike])
    scores = np.nan_to_num(fit.residuals / scale)

    notable = np.abs(scores) > _NOTABLE + 0.5
    recurring = {}
    for signal in np.flatnonzero(notable.any(axis=0)).tolist():
        rows = np.flatnonzero(notable[:, signal])
        cycles = recurring_cycles(scores[:, signal], totals.periods, rows, totals.unit)
        for row, cycle in cycles.items():
            recurring[row, signal], scores[row, signal] = cycle, 0

    observed, expected = (signals.in_field_units(v, totals) for v in (values, fit.expected[:n]))
    signed = (observed < 0).any(axis=0)
    expected = np.where(signed, expected, expected.clip(0))
    # Large payments and busy days make the upper tail heavy, which is no excuse for a collapse.
    steady = np.where(
        signals.columns == COUNT, expected >= _FEWEST_TO_COLLAPSE, signals.groups == 0
    )
    collapsed = (observed < _COLLAPSE * expected) & steady & ~signed
    capped = np.where(collapsed, freedom, np.minimum(freedom, _tail_freedom(scores)))
    p, tails = scores.shape[1], stdtr(capped, -np.abs(scores)).clip(1e-300)
    # The root of a small count is not normal near zero, so a shortfall gets its Poisson chance.
    short = (signals.columns == COUNT) & (observed < expected) & (expected < _FEWEST_TO_COLLAPSE)
    tails[short] = np.maximum(
        tails[short], pdtr(observed[short].round(), expected[short]).clip(max=0.5)
    )
    # One signal far out would drown in the sum of many, so that is tested by itself too.
    alone = 2 * tails.min(axis=1) * p / (1 - _TOGETHER)
    together = _joint_p_values(-np.sign(scores) * ndtri(tails)) / _TOGETHER
    p_values = np.minimum(alone, together).clip(1e-300, 1)
    distances, cutoff = chdtri(p, p_values), float(chdtri(p, level))
    if distances.max() > cutoff:
        # The adaptive cutoff is bounded, or its rounding would always add one ordinary period.
        lowest = chdtri(p, _MOST_LENIENT * level)
        cutoff = float(np.clip(adaptive_cutoff(distances, p), lowest, cutoff))
    return Review(
        signals,
        observed,
        expected,
        scores,
        p_values,
        distances,
        cutoff,
        recurring,
        fit.seasons,
        fit.expected[n:],
        scale,
    )


def _tail_freedom(scores: Floats) -> float:
    """Estimate the degrees of freedom of a t distribution with the tails of these scores."""
    sizes = np.abs(scores[scores != 0])
    if len(sizes) < 100:
        return np.inf
    body, tail = np.quantile(sizes, [0.5, 0.95])
    ratios = stdtrit(_TAIL_FREEDOMS, 0.975) / stdtrit(_TAIL_FREEDOMS, 0.75)
    proven = tail / body * (1 - 3 / np.sqrt(len(sizes)))
    return float(1 / np.interp(-proven, -ratios, 1 / _TAIL_FREEDOMS))


def _joint_p_values(scores: Floats) -> Floats:
    """Test all signals together by robust distance. A ridge steadies the scatter, as in MRCD."""
    n = len(scores)
    scores = np.ascontiguousarray(scores[:, : min(n // 2, _MOST_JOINT)])
    p = scores.shape[1]
    fit = fit_standardised(scores, 0.75, noise=np.full(p, 0.1 + 2 * p / n))
    distances = Ellipsoid(fit.location, fit.scatter).distances(scores.T)
    distances[fit.inliers] = as_if_left_out(distances[fit.inliers])
    # The ridge leaves no known distribution, but cube roots are near normal (Wilson and Hilferty).
    roots = np.cbrt(distances)
    centre = np.median(roots)
    spread = max((np.quantile(roots, 0.84) - centre), centre * np.sqrt(2 / 9 / p), 1e-9)
    p_values: Floats = stdtr(n / 3, (centre - roots) / spread)
    return p_values
