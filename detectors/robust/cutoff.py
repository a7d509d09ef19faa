"""Chi-square cutoffs: fixed, and adaptive (Filzmoser, Garrett and Reimann 2005)."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtr, chdtrc, chdtri

from detectors.arrays import Floats

TAIL = 0.025  # the share of a chi-square distribution in which outliers are sought
FAR_TAIL = 0.001


def fixed_cutoff(rate: float, p: int) -> float:
    """Return the squared distance that a `rate` of Gaussian rows in `p` dimensions exceeds."""
    return float(chdtri(p, rate))


def published_critical(n: int, p: int) -> float:
    """Return the paper's critical value: the excess that `n` clean rows rarely reach."""
    return (0.24 - 0.003 * p if p <= 10 else 0.252 - 0.0018 * p) / math.sqrt(n)


def tail_excess(tail: Floats, n: int, p: int) -> float:
    """Return the largest share of `n` rows by which their sorted `tail` exceeds chi-square's."""
    observed = (np.arange(n - len(tail), n) + 0.5) / n
    return float(np.max(chdtr(p, tail) - observed, initial=0))


def cutoff_for_excess(tail: Floats, n: int, p: int, excess: float) -> float:
    """Return the distance beyond which that `excess` lies, or at least the tail's start."""
    beyond = math.ceil(n * excess)
    return float(tail[-beyond - 1]) if beyond < len(tail) else fixed_cutoff(TAIL, p)


def adaptive_cutoff(squared_distances: ArrayLike, p: int) -> float:
    """Return the cutoff that separates outliers from the extremes a clean sample has anyway.

    It is infinite when the tail of `squared_distances` is no heavier than that of a chi-square
    distribution on `p` degrees of freedom.

    >>> clean = np.random.default_rng(0).chisquare(3, size=1000)
    >>> adaptive_cutoff(clean, 3)
    inf
    >>> round(adaptive_cutoff(np.append(clean, np.full(50, 40.0)), 3))
    15
    """
    distances = np.asarray(squared_distances, dtype=np.float64).ravel()
    if np.isnan(distances).any():
        raise ValueError("squared_distances holds NaN")
    if p < 1:
        raise ValueError(f"p must be the number of features, at least 1, not {p}")
    n = len(distances)
    tail = np.sort(distances[distances >= fixed_cutoff(TAIL, p)])
    excess = tail_excess(tail, n, p)
    if excess == 0 or excess < published_critical(n, p):
        return math.inf
    return cutoff_for_excess(tail, n, p, excess)


def in_dimensions(squared_distances: Any, p: int, other: int) -> Any:
    """Return the distances that are as rare in `other` dimensions as these are in `p`."""
    if p == other:
        return squared_distances
    rare = chdtrc(p, squared_distances)
    # Where the probability underflows, the distances only have to stay in order.
    return np.where(
        rare > 0, chdtri(other, rare.clip(1e-320)), squared_distances + 2 * abs(other - p) + 1500
    )
