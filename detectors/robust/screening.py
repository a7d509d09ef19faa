"""Finds the outlying rows of one whole table."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincc, chdtrc, chdtri, fdtrc

from detectors.arrays import Floats, Ints, Mask, rows_by_group
from detectors.robust.cutoff import TAIL, adaptive_cutoff, fixed_cutoff
from detectors.robust.distance import Ellipsoid
from detectors.robust.mcd import fit_mcd, fit_standardised
from detectors.robust.skew import straightened
from detectors.robust.standardise import Standardiser

# Set by judgement.
_FIT_ROWS = 100_000
_FEWEST_IN_A_GROUP, _MOST_GROUPS = 20, 2000
_WHOLE_TABLE_LEVEL = 0.01
_MOSTLY_TIED = 0.25
_CENTRAL = 3.5  # standard deviations
_LEAST_VARIANCE = 1e-3


@dataclass(frozen=True)
class Screening:
    values: Floats  # (p, n), as they were measured
    powers: list[float]  # that each column was raised to
    ellipsoid: Ellipsoid
    distances: Floats  # squared, on the scale of chi-square
    adaptive_cutoff: float
    outliers: Mask

    @property
    def fixed_cutoff(self) -> float:
        return fixed_cutoff(TAIL, len(self.values))

    def classical_distances(self) -> Floats:
        """Return distances from the mean and covariance of all rows, which outliers can mask."""
        scale = np.sqrt(np.diag(self.ellipsoid.scatter))[:, None]
        filled = np.nan_to_num((self.values - self.ellipsoid.location[:, None]) / scale)
        scatter = np.atleast_2d(np.cov(filled))
        ridge = np.diag(1e-9 * np.diag(scatter).clip(1))
        return Ellipsoid(filled.mean(axis=1), scatter + ridge).distances(filled)

    def trimmed(self) -> int:
        """Count the largest distances that must go for the rest to follow the chi-square plot.

        This is Garrett's (1989) trimming, with a test in place of the eye.
        """
        n = len(self.distances)
        tails, cuts = chdtrc(len(self.values), np.sort(self.distances)[::-1]), np.arange(n // 2)
        straight = tails[cuts] * (n - cuts) > 0.05
        for share in (0.1, TAIL, TAIL / 10):
            slack = 3 * np.sqrt(share / (n - cuts))
            straight &= tails[cuts + (share * (n - cuts)).astype(int)] > share - slack
        return int(np.append(straight, True).argmax())


def fewest_rows(p: int) -> int:
    """Return how many complete rows a table of `p` columns needs."""
    return 2 * p + 3


def screen_classically(values: Floats) -> Screening:
    """Screen untransformed `values` (p, n) as Filzmoser, Garrett and Reimann (2005) do."""
    fit = fit_mcd(values.T[~np.isnan(values).any(axis=0)])
    ellipsoid = Ellipsoid(fit.location, fit.scatter)
    distances = ellipsoid.distances(values)
    cutoff = adaptive_cutoff(distances, len(values))
    return Screening(values, [1] * len(values), ellipsoid, distances, cutoff, distances >= cutoff)


def screen(values: Floats, groups: Ints | None = None) -> Screening:
    """Screen `values` (p, n) after removing skew and putting each large group on its own scale.

    A single gross outlier makes no excess in the tail, so a row is also an outlier if its p-value
    is significant for the table as a whole.
    """
    p, n = values.shape
    columns, powers = zip(*map(straightened, values), strict=True)
    standard, noise = _standardised(np.array(columns), groups)
    complete = np.flatnonzero(~np.isnan(standard).any(axis=0))
    fitted = np.random.default_rng(0).permutation(complete)[:_FIT_ROWS]
    Z = np.ascontiguousarray(standard.T[fitted])
    fit = fit_standardised(Z, 0.75, noise=noise, least_variance=_LEAST_VARIANCE, effort="thorough")
    ellipsoid = Ellipsoid(fit.location, fit.scatter)
    inliers = np.zeros(n, dtype=bool)
    inliers[fitted[fit.inliers]] = True
    present = (~np.isnan(standard)).sum(axis=0).clip(1)
    p_values = _p_values(ellipsoid.distances(standard), inliers, present)
    distances = _as_chi_square(p_values, p)
    # An estimate from few rows leaves more of an excess by chance than the published test allows.
    beyond = np.count_nonzero(distances >= (cutoff := adaptive_cutoff(distances, p)))
    if beyond < 0.63 * math.sqrt(n) and np.count_nonzero(p_values < _WHOLE_TABLE_LEVEL / n) < 2:
        cutoff = math.inf
    outliers = (distances > cutoff) | (p_values < _WHOLE_TABLE_LEVEL / n)
    return Screening(standard, list(powers), ellipsoid, distances, cutoff, outliers)


def _standardised(values: Floats, groups: Ints | None) -> tuple[Floats, Floats]:
    def standardiser(rows: Floats, resolution: Floats) -> Standardiser:
        sample = rows[:, :: rows.shape[1] // _FIT_ROWS + 1]
        return Standardiser.fit(
            sample, resolution=resolution, relative_resolution=0 * resolution, soften=False
        )

    whole = standardiser(values, np.zeros(len(values)))
    standard = whole(values)
    for rows in rows_by_group(groups, _MOST_GROUPS) if groups is not None else ():
        if len(rows) >= _FEWEST_IN_A_GROUP:
            group = standardiser(values[:, rows], whole.scale / 1000)
            rough = group(values[:, rows])
            # On few rows a median deviation is noisy, which would pass for heavy tails.
            central = np.abs(rough) < _CENTRAL
            variance = np.where(central, rough**2, 0).sum(axis=1) / central.sum(axis=1).clip(1)
            varied = group.noise < _MOSTLY_TIED  # or any other value would be absurdly far out
            standard[np.ix_(varied, rows)] = (rough / np.sqrt(variance).clip(0.5)[:, None])[varied]
    return standard, whole.noise


def _p_values(distances: Floats, inliers: Mask, present: Ints) -> Floats:
    """Return p-values: Beta for the rows in the fit, and F for the others (Cerioli 2010)."""
    m = int(inliers.sum())
    spare = np.maximum(m - present, 2)
    outside = fdtrc(present, spare, distances * m * spare / ((m + 1) * (m - 1) * present))
    shares = (distances[inliers] * m / (m - 1) ** 2).clip(0, 1)
    outside[inliers] = betaincc(present[inliers] / 2, (spare[inliers] - 1) / 2, shares)
    p_values: Floats = outside
    return p_values


def _as_chi_square(p_values: Floats, p: int) -> Floats:
    """Convert p-values to chi-square quantiles. Interpolating is faster than the exact inverse."""
    surprises = np.append(0, np.geomspace(1e-6, 690, 4000))
    quantiles = chdtri(p, np.exp(-surprises))
    distances: Floats = np.interp(-np.log(p_values.clip(1e-299)), surprises, quantiles)
    return distances
