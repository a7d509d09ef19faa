"""Starting points for the MCD's concentration steps."""

import numpy as np
from scipy.special import ndtri

from detectors.arrays import Floats, Ints

_LEAST_SPREAD = 1e-6


def deterministic_starts(Z: Floats) -> Ints:
    """Return the most central half of standardised `Z` (n, p) by five cheap estimates.

    They are the first five of DetMCD (Hubert, Rousseeuw and Verdonck 2012). The sixth costs p²
    robust scales, and RT-DetMCD does without it as well.
    """
    n = len(Z)
    half = (n + 1) // 2
    ranks = Z.argsort(axis=0).argsort(axis=0) + 1
    norms = np.linalg.norm(Z, axis=1)
    views = [
        np.tanh(Z),
        ranks / n,
        ndtri((ranks - 1 / 3) / (n + 1 / 3)),
        Z / np.maximum(norms, _LEAST_SPREAD)[:, None],
        Z[np.argpartition(norms, half - 1)[:half]],
    ]
    _, axes = np.linalg.eigh([np.atleast_2d(np.cov(view.T, ddof=0)) for view in views])
    # Only the axes are trusted; centre and spread along them are measured again, robustly.
    projected = axes.mT @ Z.T
    projected -= np.sort(projected)[..., n // 2, None]
    projected /= np.maximum(np.sort(np.abs(projected))[..., n // 2, None], _LEAST_SPREAD)
    return np.argpartition((projected**2).sum(axis=1), half - 1)[:, :half]


def elemental_starts(n: int, p: int, count: int) -> Ints:
    """Return `count` seeded subsets of p + 1 rows, as in FAST-MCD."""
    return np.random.default_rng(0).random((count, n)).argpartition(p)[:, : p + 1]
