"""Fits each signal's expected value in each period, from its level, trend and seasons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, polygamma

from detectors.arrays import Floats, Ints
from detectors.collective.calendar import CYCLES, seasons

# Set by judgement.
_SOFT_STEPS, _HARD_STEPS = 4, 4
_SOFT_LIMIT, _HARD_LIMIT = 1.5, 3.0  # in standard deviations
_SHORTEST_STRETCH, _MOST_STRETCHES = 12, 24  # of a trend that bends
_EFFICIENCY = 0.8  # of a scale without the outliers
_MOST_PRIOR_FREEDOM = 200
_NEAREST_CYCLES = 6
_BY_CHANCE = 0.05


@dataclass(frozen=True)
class Baselines:
    """Fitted baselines. Each array has a column for each signal."""

    expected: Floats  # leave-one-out for each period, followed by the forecasts
    residuals: Floats  # each with the same variance; NaN where there was no value
    scale: Floats
    freedom: Floats  # the scale's degrees of freedom
    seasons: list[tuple[str, ...]]


def fit_baselines(
    values: Floats, weights: Floats, floors: Floats, periods: Ints, unit: str, ahead: int
) -> Baselines:
    """Give each column of `values` (periods, signals) the simplest baseline that it needs.

    `weights` say how precise each value is, and no scale falls below its floor.
    """
    n = len(values)
    fits, costs = [], []
    for design, names in _designs(np.append(periods, periods[-1] + 1 + np.arange(ahead)), n, unit):
        fit = _robust_fit(values, weights, floors, design, names)
        if (used := n - fit.freedom[0]) <= n / 2:
            fits.append(fit)
            capped = np.fmin(np.nan_to_num(fit.residuals) ** 2, (_HARD_LIMIT * fit.scale) ** 2)
            # Schwarz's criterion; these residuals have already paid once for each parameter.
            variance = np.maximum(capped.mean(axis=0), floors**2)
            costs.append(n * np.log(variance) + used * (math.log(n) - 1))
    best = [(fits[index], column) for column, index in enumerate(np.argmin(costs, axis=0))]
    return Baselines(
        np.column_stack([fit.expected[:, column] for fit, column in best]),
        np.column_stack([fit.residuals[:, column] for fit, column in best]),
        np.array([fit.scale[column] for fit, column in best]),
        np.array([_EFFICIENCY * fit.freedom[column] for fit, column in best]),
        [fit.seasons[column] for fit, column in best],
    )


def _designs(periods: Ints, known: int, unit: str) -> Iterator[tuple[Floats, tuple[str, ...]]]:
    """Yield designs with a flat, linear or piecewise linear trend, and 0 or more seasons."""
    blocks = seasons(periods, unit, known)
    place = np.minimum(np.arange(len(periods)), known - 1)
    for stretches in sorted({0, 1, min(known // _SHORTEST_STRETCH, _MOST_STRETCHES)}):
        knots = np.arange(stretches + 1)
        trend = (1 - np.abs(place[:, None] * stretches / (known - 1) - knots)).clip(0)
        for count in range(len(blocks) + 1):
            yield np.hstack([trend, *[*blocks.values()][:count]]), tuple(blocks)[:count]


def _robust_fit(
    values: Floats, weights: Floats, floors: Floats, design: Floats, names: tuple[str, ...]
) -> Baselines:
    """Fit by least squares, first winsorising outliers and then replacing them by the fit."""
    n, missing = len(values), np.isnan(values)
    sizes, axes = np.linalg.eigh(design[:n].T @ design[:n])
    basis = design @ (axes / np.sqrt(sizes.clip(1e-9)))[:, sizes > 1e-6]
    known = basis[:n]
    leverage = (known**2).sum(axis=1, keepdims=True).clip(max=0.99)
    middle, columns = (~missing).sum(axis=0) // 2, np.arange(values.shape[1])
    cleaned = np.where(missing, np.sort(values, axis=0)[middle, columns], values)
    precision = np.sqrt(1 - leverage) * weights
    for step in range(_SOFT_STEPS + _HARD_STEPS):
        fitted = known @ (known.T @ cleaned)
        left_out = (fitted - leverage * cleaned) / (1 - leverage)
        residuals = (values - left_out) * precision
        sizes = np.abs(residuals)
        scale = np.maximum(1.4826 * np.sort(sizes, axis=0)[middle, columns], floors)
        if step < _SOFT_STEPS:
            trust = _SOFT_LIMIT * scale / np.fmax(sizes, _SOFT_LIMIT * scale)
        else:
            trust = sizes <= (_HARD_LIMIT + 0.5) * scale
        cleaned = np.where(missing, fitted, fitted + trust * (values - fitted))
    inliers = sizes <= (_HARD_LIMIT + 0.5) * scale
    variance = np.where(inliers, sizes**2, 0).sum(axis=0) / inliers.sum(axis=0).clip(1)
    expected = np.vstack([left_out, basis[n:] @ (known.T @ cleaned)])
    freedom = np.full(len(columns), float(n - basis.shape[1]))
    scale = np.maximum(np.sqrt(variance), floors)
    return Baselines(expected, residuals, scale, freedom, [names] * len(columns))


def moderated(scale: Floats, freedom: Floats) -> tuple[Floats, Floats]:
    """Pull the scales of like signals together as far as they agree (Smyth 2004).

    Returns them with their new degrees of freedom.
    """
    logs = np.log(scale**2)
    surplus = logs.var(ddof=1) - polygamma(1, freedom / 2).mean()
    prior = min(2 / max(surplus, 1e-9), _MOST_PRIOR_FREEDOM, freedom.sum())
    typical = np.exp(logs.mean() + (1 / freedom).mean())
    return np.sqrt((prior * typical + freedom * scale**2) / (prior + freedom)), prior + freedom


def recurring_cycles(scores: Floats, periods: Ints, rows: Ints, unit: str) -> dict[int, str]:
    """Return those of one signal's anomalous `rows` that recur, each with its cycle's name.

    A recurrence may be a few periods early or late, because holidays and paydays move a little.
    A turn of the cycle that has no period counts against it, and chance must not explain the rest.
    """
    turns = np.delete(np.arange(-_NEAREST_CYCLES, _NEAREST_CYCLES + 1), _NEAREST_CYCLES)
    peaks = scores[rows, None, None]
    signs, bars = np.sign(peaks), np.maximum(2.5, 0.4 * abs(peaks))
    found: dict[int, str] = {}
    for name, (length, slip) in CYCLES[unit].items():
        offsets = np.rint(turns * length)[:, None] + np.arange(-slip, slip + 1)
        wanted = periods[rows, None, None] + offsets
        places = periods.searchsorted(wanted).clip(max=len(periods) - 1)
        there = periods[places] == wanted
        cycles = ((periods[0] <= wanted) & (wanted <= periods[-1]))[:, :, slip].sum(axis=1)
        alike = (there & (scores[places] * signs >= bars)).any(axis=2).sum(axis=1)
        # The share nearby, so that a long run of unusual periods is not taken for a season.
        near = np.abs(periods - periods[rows, None]) <= _NEAREST_CYCLES * length
        share = ((near & (scores * signs[:, 0] >= bars[:, 0])).sum(axis=1) - 1) / near.sum(axis=1)
        by_chance = bdtrc(np.minimum(alike, cycles) - 1, cycles, 1 - (1 - share) ** (2 * slip + 1))
        recurs = (alike >= np.maximum(2, 0.75 * cycles)) & (by_chance < _BY_CHANCE)
        found = dict.fromkeys(rows[recurs].tolist(), name) | found
    return found
