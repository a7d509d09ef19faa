"""Factors that make a trimmed covariance unbiased for Gaussian data."""

import math

import numpy as np
from scipy.special import chdtr, chdtri

# The curves fitted by Pison, Van Aelst and Willems (2002), "Small sample corrections for LTS
# and MCD", for support fractions 0.5 and 0.875. The estimate falls short by exp(a) / n**b.
_LOW_DIMENSION = {
    ("raw", 1): ((0.262024, 0.604757), (-0.351585, 1.016466)),
    ("raw", 2): ((0.673293, 0.691366), (0.446538, 1.066908)),
    ("reweighted", 1): ((1.110981, 1.518289), (-0.660468, 0.889396)),
    ("reweighted", 2): ((3.111017, 1.914011), (0.794736, 1.100819)),
}
# Above two dimensions it falls short by a / p**b at n = 2p² and at n = 3p².
_HIGH_DIMENSION = {
    "raw": (
        ((1.427646, 1.262633), (1.061411, 1.289080)),
        ((0.455179, 1.111925), (0.294241, 1.096493)),
    ),
    "reweighted": (
        ((1.028426, 1.676599), (0.268003, 1.359686)),
        ((0.544482, 1.259945), (0.343791, 1.251590)),
    ),
}
_LARGEST_SHORTFALL = 0.9  # the curves pass 1 when n is close to p


def consistency_factor(kept: float, p: int) -> float:
    """Undo keeping only the central share `kept` of a Gaussian (Croux and Haesbroeck 1999).

    >>> round(consistency_factor(0.975, 3), 4)
    1.0785
    """
    return float(kept / chdtr(p + 2, chdtri(p, 1 - kept)))


def small_sample_factor(stage: str, n: int, p: int, support_fraction: float) -> float:
    """Undo the shrinkage that the "raw" or "reweighted" estimate keeps on few rows."""
    if p <= 2:
        shortfalls = [math.exp(a) / n**b for a, b in _LOW_DIMENSION[stage, p]]
    else:
        shortfalls = []
        for (a2, b2), (a3, b3) in _HIGH_DIMENSION[stage]:
            at_2p2, at_3p2 = a2 / p**b2, a3 / p**b3
            power = math.log(at_3p2 / at_2p2) / math.log(3 / 2)
            shortfalls.append(at_2p2 * (n / (2 * p * p)) ** power)
    shortfall = float(np.interp(support_fraction, [0.5, 0.875, 1], [*shortfalls, 0]))
    return 1 / (1 - min(shortfall, _LARGEST_SHORTFALL))
