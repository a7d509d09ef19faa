"""Fits a model to a sample."""

from collections.abc import Sequence

import numpy as np

from detectors.arrays import Floats, Mask
from detectors.robust.breadth import Breadth
from detectors.robust.calibration import Calibration
from detectors.robust.distance import Ellipsoid, as_if_left_out
from detectors.robust.mcd import fit_standardised
from detectors.robust.standardise import Standardiser
from detectors.stream.features import Feature, Frequencies, with_rarity
from detectors.stream.model import Model

# Set by judgement.
_FIT_ROWS = 4000  # location and scatter need far fewer rows than a 0.1% quantile does
_FIT_ROWS_PER_FEATURE = 100
_LEAST_VARIANCE = 1e-3  # collinear features may part by 3% of a standard deviation
_THIN = 0.1  # the variance, in standard units, up to which `_widened` raises a direction
_COLD_EVERY = 5  # fits; the others only continue from the previous one
_LEAST_OBSERVED = 30  # a feature with fewer values is not judged yet


def fit_model(
    sample: Floats,
    features: Sequence[Feature],
    previous: Model | None,
    *,
    support_fraction: float,
    calibrate: bool,
    afresh: bool = False,
    inflation: float = 1,
) -> Model:
    """Fit a model to `sample` (p, n). Without `calibrate` it is the textbook robust distance.

    The search goes on from the `previous` fit; now and then, or if `afresh`, it also starts anew.
    """
    p, n = sample.shape
    frequencies = {
        row: Frequencies.fit(sample[row]) for row in range(p) if features[row].categorical
    }
    sample = with_rarity(sample, frequencies, in_sample=True)
    fit_rows = max(_FIT_ROWS, _FIT_ROWS_PER_FEATURE * p)
    chosen = np.sort(np.random.default_rng(0).choice(n, min(n, fit_rows), replace=False))
    training = sample.take(chosen, axis=1)
    training[(~np.isnan(training)).sum(axis=1) < min(_LEAST_OBSERVED, n)] = np.nan
    missing = np.isnan(training).mean(axis=1)
    standardiser = Standardiser.fit(
        training,
        resolution=np.array([feature.resolution for feature in features]),
        relative_resolution=np.array([feature.relative_resolution for feature in features]),
        soften=calibrate,
    )

    complete, used = _without_gaps(standardiser(training))
    version = previous.version + 1 if previous else 1
    last = previous.ellipsoid if previous and len(previous.ellipsoid.location) == p else None
    fit = fit_standardised(
        np.ascontiguousarray(complete.T),
        support_fraction,
        noise=standardiser.noise,
        least_variance=_LEAST_VARIANCE,
        previous=(last.location, last.scatter) if last else None,
        effort="warm" if version % _COLD_EVERY and not afresh else "cold",
    )
    scatter = _widened(fit.scatter, complete - fit.location[:, None]) if calibrate else fit.scatter
    ellipsoid = Ellipsoid(fit.location, scatter)

    calibration = breadth = None
    if calibrate:
        # Distances under different fits are not comparable, so the whole sample is scored again.
        distances = ellipsoid.distances(standard := standardiser(sample))
        fitted = chosen[used][fit.inliers]
        distances[fitted] = as_if_left_out(distances[fitted])
        calibration = Calibration.fit(distances, p, inflation)
        breadth = Breadth.fit(standard.take(chosen, axis=1), distances[chosen])
    return Model(version, n, missing, frequencies, standardiser, ellipsoid, calibration, breadth)


def _without_gaps(standard: Floats) -> tuple[Floats, Mask]:
    """Return events with no NaN to fit on, and which events they are."""
    missing = np.isnan(standard)
    unobserved = missing.all(axis=1)
    standard[unobserved], missing[unobserved] = 0, False
    complete: Mask = missing.sum(axis=0) == 0
    if complete.mean() >= 0.75:
        return standard[:, complete], complete
    # Values borrowed from other events keep a feature's spread, where its median would not.
    generator = np.random.default_rng(0)
    for values, gaps in zip(standard, missing, strict=True):
        values[gaps] = generator.choice(values[~gaps], gaps.sum())
    return standard, np.ones_like(complete)


def _widened(scatter: Floats, deviations: Floats) -> Floats:
    """Raise the smallest variances of `scatter`, unless 99% of events are really that close.

    On real data the MCD often finds a flat core, and ordinary events just off it would outrank
    every true outlier. A relation that all events obey stays sharp.
    """
    variances, axes = np.linalg.eigh(scatter)
    rank = int(0.99 * deviations.shape[1])
    reach = np.partition((axes.T @ deviations) ** 2, rank)[:, rank]
    widened: Floats = (axes * np.maximum(variances, np.minimum(reach, _THIN))) @ axes.T
    return widened
