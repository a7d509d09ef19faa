"""Removes a column's skew. Only central values choose the transform, so outliers cannot."""

import numpy as np
from scipy.special import ndtri

from detectors.arrays import Floats

POWERS = {1: "as it is", 0.5: "square root", 0.25: "fourth root", 0: "logarithm"}
_CENTRE, _MOST = np.linspace(0.03, 0.8, 40), np.linspace(0.03, 0.9, 40)  # shares of the values
_CHANCE = 1.2  # divided by n, the non-linearity that a normal sample's Q-Q plot often has


def straightened(values: Floats) -> tuple[Floats, float]:
    """Return `values` under the power that best straightens their Q-Q plot, and that power.

    >>> straightened(np.random.default_rng(0).lognormal(size=500))[1]
    0
    """
    present = values[~np.isnan(values)]
    quantiles = np.quantile(present, _CENTRE)
    if len(np.unique(quantiles)) < len(_CENTRE) / 4:
        return values, 1
    # Zeros and negative values need a knee, below which the scale is a plain one.
    knee = 0.0 if quantiles[0] > 0 else float(np.quantile(np.abs(quantiles[quantiles != 0]), 0.1))

    def bends(shares: Floats) -> dict[float, float]:
        points, normal = np.quantile(present, shares), ndtri(shares)
        return {p: 1 - np.corrcoef(_powered(points, p, knee), normal)[0, 1] ** 2 for p in POWERS}

    # Whether there is skew is judged short of where a fifth of outliers would lie.
    central = bends(_CENTRE)
    least = min(central.values())
    if central[1] < max(1.5 * least, least + _CHANCE / len(present)):
        return values, 1
    best = min(bends(_MOST).items(), key=lambda pair: pair[1])[0]
    return _powered(values, best, knee or quantiles[0] / 10), best


def _powered(values: Floats, power: float, knee: float) -> Floats:
    """Apply a Box and Cox (1964) transform, extended through zero by `arcsinh`."""
    logs: Floats = np.arcsinh(values / knee) if knee else np.log(values / values[-1]) + 20
    if power == 1:
        return values
    return np.sign(logs) * np.expm1(power * np.abs(logs)) if power else logs
