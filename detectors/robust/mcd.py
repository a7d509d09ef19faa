"""The minimum covariance determinant (MCD) estimate of location and scatter."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from detectors.arrays import Floats, Ints, Mask
from detectors.robust.factors import consistency_factor, small_sample_factor
from detectors.robust.standardise import centre_and_scale
from detectors.robust.starts import deterministic_starts, elemental_starts

_REWEIGHT_KEEPS = 0.975  # the usual quantile for the reweighted MCD
# These limits on the search are set by judgement, to bound its time.
_SEARCH_ROWS = 1000  # starts compete on this many rows; only the winner sees them all
_ELEMENTAL_STARTS = 1500
_ELEMENTAL_BUDGET = 2_000_000  # starts × rows × columns
_FINALISTS = 20
_MOST_STEPS = 100
_LEAST_VARIANCE = 1e-9  # in standard units: enough to invert, too little to notice
_WORST_CONDITION = 1e13


@dataclass(frozen=True)
class MCD:
    """A reweighted MCD estimate."""

    location: Floats  # (p,)
    scatter: Floats  # (p, p), positive definite
    support: Mask  # (n,), the raw subset
    inliers: Mask  # (n,), the rows that reweighting kept


def fit_mcd(X: ArrayLike, support_fraction: float = 0.75) -> MCD:
    """Estimate the location and scatter of `X` (n, p), unmoved by a minority of outliers.

    The raw estimate describes the subset, about `support_fraction` of the rows, whose covariance
    has the least determinant (Rousseeuw and Van Driessen 1999). The result is the mean and
    covariance of all rows close to it, scaled to be unbiased for Gaussian data. The same input
    always gives the same result. Constant or collinear columns get a tiny positive variance.

    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> X[:200] += 50
    >>> fit = fit_mcd(X)
    >>> bool(abs(fit.location).max() < 0.1), bool(fit.support[:200].any())
    (True, False)
    """
    X = np.asarray(X, dtype=np.float64)
    if X.ndim != 2 or not 0 < X.shape[1] < len(X):
        raise ValueError(f"X must be a table with more rows than columns; its shape is {X.shape}")
    if not np.isfinite(X).all():
        raise ValueError("X holds NaN or infinity; drop or fill those rows first")
    if not 0.5 <= support_fraction <= 1:
        raise ValueError(f"support_fraction must be from 0.5 to 1, not {support_fraction}")
    centre, scale, _ = np.array([centre_and_scale(column) for column in _search_rows(X).T]).T
    fit = fit_standardised((X - centre) / scale, support_fraction, effort="thorough")
    location, scatter = centre + scale * fit.location, fit.scatter * np.outer(scale, scale)
    return MCD(location, scatter, fit.support, fit.inliers)


def fit_standardised(
    Z: Floats,
    support_fraction: float,
    *,
    noise: Floats | None = None,
    least_variance: float = _LEAST_VARIANCE,
    previous: tuple[Floats, Floats] | None = None,
    effort: Literal["warm", "cold", "thorough"] = "cold",
) -> MCD:
    """Fit `Z` (n, p), whose columns have median near 0 and scale near 1.

    Every scatter is regularised, as in MRCD (Boudt et al. 2020): `noise` (p,) joins its diagonal
    and no direction keeps less than `least_variance`. A `previous` location and scatter is a
    start, and with "warm" `effort` the only one. "thorough" adds elemental starts, which matter
    when rows are few.
    """
    n, p = Z.shape
    ridge = np.diag(np.zeros(p) if noise is None else noise)
    whole = _Search(Z, support_fraction, ridge, least_variance)
    part = _Search(_search_rows(Z), support_fraction, ridge, least_variance)

    starts = []
    if effort != "warm" or previous is None:
        starts.append(part.closest(part.describe(deterministic_starts(part.Z))))
    if previous is not None:
        starts.append(part.closest(part.regularise(previous[0][None], previous[1][None])))
    if effort == "thorough" and part.Z is Z:
        count = max(1, min(_ELEMENTAL_STARTS, _ELEMENTAL_BUDGET // Z.size))
        starts.append(part.closest(part.describe(elemental_starts(n, p, count))))
    candidates = part.concentrate(np.concatenate(starts), steps=2, keep=_FINALISTS)
    if part.Z is not Z:
        candidates = whole.closest(part.describe(candidates[:1]))
    subset = whole.concentrate(candidates, steps=_MOST_STEPS, keep=1)

    factor = consistency_factor(whole.h / n, p) * small_sample_factor("raw", n, p, support_fraction)
    distances = whole.distances(whole.describe(subset, factor))[0]
    inliers = distances <= chdtri(p, 1 - _REWEIGHT_KEEPS)
    factor = consistency_factor(_REWEIGHT_KEEPS, p)
    factor *= small_sample_factor("reweighted", n, p, support_fraction)
    final = whole.describe(np.flatnonzero(inliers)[None], factor)
    support = np.zeros(n, dtype=bool)
    support[subset[0]] = True
    scatter = (final.axes[0] * final.variances[0]) @ final.axes[0].T
    return MCD(final.location[0], (scatter + scatter.T) / 2, support, inliers)


def _search_rows(Z: Floats) -> Floats:
    size = max(_SEARCH_ROWS, 10 * Z.shape[1])
    if len(Z) <= size:
        return Z
    # The rows are random, because every k-th row could fall in step with a pattern in the data.
    return Z[np.random.default_rng(0).choice(len(Z), size, replace=False)]


@dataclass(frozen=True)
class _Candidates:
    """A set of k ellipsoids, each given by its principal axes."""

    location: Floats  # (k, p)
    variances: Floats  # (k, p)
    axes: Floats  # (k, p, p)


class _Search:
    """Concentration steps on many candidates at once."""

    def __init__(self, Z: Floats, fraction: float, ridge: Floats, least_variance: float) -> None:
        n, p = Z.shape
        half = (n + p + 1) // 2
        self.h = int(2 * half - n + 2 * (n - half) * fraction)
        self.Z, self._ridge, self._least_variance = Z, ridge, least_variance
        self._columns = np.ascontiguousarray(Z.T)

    def regularise(self, location: Floats, scatter: Floats) -> _Candidates:
        variances, axes = np.linalg.eigh(scatter + self._ridge)
        floor = np.maximum(self._least_variance, variances[:, -1:] / _WORST_CONDITION)
        return _Candidates(location, np.maximum(variances, floor), axes)

    def describe(self, subsets: Ints, factor: float = 1) -> _Candidates:
        """The mean and covariance of each of `subsets` (k, size)."""
        size = subsets.shape[1]
        rows = self.Z.take(subsets, axis=0)
        location = np.full(size, 1 / size) @ rows
        rows -= location[:, None]
        return self.regularise(location, rows.mT @ rows * (factor / max(size - 1, 1)))

    def distances(self, candidates: _Candidates) -> Floats:
        whitening = (candidates.axes / np.sqrt(candidates.variances)[:, None]).mT
        whitened = whitening @ self._columns
        whitened -= whitening @ candidates.location[..., None]
        squared: Floats = np.einsum("kpn,kpn->kn", whitened, whitened)
        return squared

    def closest(self, candidates: _Candidates) -> Ints:
        return np.argpartition(self.distances(candidates), self.h - 1)[:, : self.h]

    def concentrate(self, subsets: Ints, *, steps: int, keep: int) -> Ints:
        """Improve `subsets` until they settle, and return the best `keep`, best first."""
        # On many rows the last steps swap a few rows for a gain far below the sampling error.
        tolerance = 1e-3 if self.h > _SEARCH_ROWS else 1e-9
        before = np.full(len(subsets), np.inf)
        for step in range(steps + 1):
            candidates = self.describe(subsets)
            log_determinants = np.log(candidates.variances).sum(axis=1)
            if step == steps or (before - log_determinants < tolerance).all():
                break
            before, subsets = np.minimum(before, log_determinants), self.closest(candidates)
        return subsets[np.argsort(log_determinants, kind="stable")[:keep]]
