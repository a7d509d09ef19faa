"""Finds the outlying rows of one whole table."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, betaincc, chdtrc, chdtri, fdtrc

from detectors.arrays import Floats, Ints, Mask
from detectors.robust.calibration import Calibration
from detectors.robust.columns import Column, in_own_units, large_groups, standardised
from detectors.robust.cutoff import FAR_TAIL, TAIL, adaptive_cutoff, fixed_cutoff
from detectors.robust.distance import Ellipsoid
from detectors.robust.mcd import fit_mcd, fit_standardised
from detectors.robust.relations import Relations

# Set by judgement.
_FIT_ROWS = 100_000
_WHOLE_TABLE_LEVEL = 0.01
_LEAST_VARIANCE = 1e-3
_FEWEST_TO_CALIBRATE = 100
_SHORTEST_LIST = 3  # rows; a smaller table may flag more than the rate, up to these
# The largest share of rows that a far group may be: if the others are normal, and otherwise after a
# deep gap or a shallow one. A larger group is a second kind of ordinary row.
_MOST_APART, _MOST_IF_DEEP, _MOST_IF_SHALLOW = 0.125, 0.06, 0.005
_SHALLOW, _DEEP = 3, 30  # how many times emptier a gap is than a later stretch
_GAP_LEVEL = 0.02
_FEW = 25  # rows, which any far group may have
_GAPS = (1.4, 2, 4)  # the ratios of squared distances at the ends of a gap
_SMALLEST_P = 1e-299


@dataclass(frozen=True)
class Screening:
    values: Floats  # (p, n), as they were measured
    powers: list[float]  # that each column was raised to
    ellipsoid: Ellipsoid
    distances: Floats  # squared, on the scale of chi-square
    adaptive_cutoff: float
    outliers: Mask
    related: tuple[int, ...] = ()  # columns measured by how far they are from a linear relation
    calibrated: bool = False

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


def screen(
    values: Floats,
    groups: Ints | None = None,
    *,
    units: Ints | None = None,
    signed: bool = False,
    rate: float = FAR_TAIL,
) -> Screening:
    """Screen `values` (p, n) after removing skew and putting each large group on its own scale.

    Rows with different `units`, such as currencies, are not compared by size. If `signed`, the
    first column counts by its absolute value.

    A single gross outlier makes no excess in the tail, so a row is also an outlier if its p-value
    is significant for the table as a whole. Either way it must be rarer than `rate` by the table's
    own distribution of distances, since real columns have heavier tails than a normal one.
    """
    p, n = values.shape
    members, residuals = large_groups(groups), {}
    if relations := Relations.fit(values, np.arange(p), np.ones(p)):
        residuals = dict(
            zip(relations.last_rows.tolist(), relations.residuals(values), strict=True)
        )
    if signed:
        values = np.vstack([np.abs(values[0]), values[1:]])
    if units is not None:
        values = in_own_units(values, units)
    columns = [
        Column(residuals[index], 1, 1) if index in residuals else standardised(column, members)
        for index, column in enumerate(values)
    ]
    standard, powers, noise = map(np.array, zip(*columns, strict=True))
    complete = np.flatnonzero(~np.isnan(standard).any(axis=0))
    fitted = np.random.default_rng(0).permutation(complete)[:_FIT_ROWS]
    Z = np.ascontiguousarray(standard.T[fitted])
    fit = fit_standardised(Z, 0.75, noise=noise, least_variance=_LEAST_VARIANCE, effort="thorough")
    ellipsoid = Ellipsoid(fit.location, fit.scatter)
    inliers = np.zeros(n, dtype=bool)
    inliers[fitted[fit.inliers]] = True
    present = (~np.isnan(standard)).sum(axis=0).clip(1)
    raw = ellipsoid.distances(standard)
    p_values = _p_values(raw, inliers, present)
    distances = _as_chi_square(p_values, p)
    if (underflowed := p_values < _SMALLEST_P).any():  # these must not tie
        distances[underflowed] *= 1 + np.log(raw[underflowed] / raw[underflowed].min())
    # An estimate from few rows leaves more of an excess by chance than the published test allows.
    beyond = np.count_nonzero(distances >= (cutoff := adaptive_cutoff(distances, p)))
    if beyond < 0.63 * math.sqrt(n) and np.count_nonzero(p_values < _WHOLE_TABLE_LEVEL / n) < 2:
        cutoff = math.inf
    least = 0.0
    if calibrated := n >= _FEWEST_TO_CALIBRATE:
        calibrate = Calibration.fit(distances[raw < _start_of_far_group(raw, p)], p)
        distances = np.minimum(distances, calibrate(distances))
        least = fixed_cutoff(max(rate, _SHORTEST_LIST / n), p)
    cutoff = max(cutoff, least)
    outliers = (distances > cutoff) | (_are_significant(p_values) & (distances > least))
    return Screening(
        standard, powers.tolist(), ellipsoid, distances, cutoff, outliers, (*residuals,), calibrated
    )


def _are_significant(p_values: Floats) -> Mask:
    """Test all rows at once, by Benjamini and Hochberg's (1995) procedure."""
    n, small = len(p_values), np.sort(p_values[p_values < _WHOLE_TABLE_LEVEL])
    passing = small[small < _WHOLE_TABLE_LEVEL * np.arange(1, len(small) + 1) / n]
    significant: Mask = p_values <= passing.max(initial=-1)
    return significant


def _start_of_far_group(distances: Floats, p: int) -> float:
    """Return the squared distance beyond which a group lies apart from the rest, or infinity.

    Calibrating on such a group would make it ordinary. A heavy tail thins out steadily, whereas a
    group comes after a gap: a stretch with far fewer rows than a later one. That must be
    significant, or else the gap must be emptier than even a Cauchy tail would leave it.
    """
    n, ordered, starts = len(distances), np.sort(distances), [math.inf]
    tail = ordered[max(int((1 - 2 * _MOST_APART) * n), ordered.searchsorted(chdtri(p, 0.5))) :]
    far = np.arange(len(tail)) - tail.searchsorted(fixed_cutoff(FAR_TAIL, p))
    after_normal = (tail < chdtri(p, _WHOLE_TABLE_LEVEL / n)) & (far < 2 * FAR_TAIL * n + 5)
    for ratio in _GAPS:
        ends = tail.searchsorted(ratio * tail, "right")
        within, beyond = ends - tail.searchsorted(tail, "right"), len(tail) - ends
        fullest = np.maximum.accumulate(np.append(within + 1, 0)[::-1])[::-1][ends]
        by_later = bdtr(within, within + fullest, 0.5)
        by_cauchy = bdtr(within, within + beyond, 1 - ratio**-0.5)
        is_gap = (_SHALLOW * within < fullest) & (np.minimum(by_later, by_cauchy) < _GAP_LEVEL)
        most = np.where(_DEEP * within < fullest, _MOST_IF_DEEP, _MOST_IF_SHALLOW)
        is_gap &= beyond <= np.maximum(n * np.where(after_normal, _MOST_APART, most), _FEW)
        is_gap &= ratio * tail > fixed_cutoff(TAIL, p)
        if len(gaps := np.flatnonzero(is_gap)):
            nearest = gaps[tail[gaps] <= ratio * tail[gaps[0]]]
            starts.append(float(math.sqrt(ratio) * tail[nearest[within[nearest].argmin()]]))
    return min(starts)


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
    distances: Floats = np.interp(-np.log(p_values.clip(_SMALLEST_P)), surprises, quantiles)
    return distances
