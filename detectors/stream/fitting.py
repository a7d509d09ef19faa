"""Fits a model to a sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detectors.arrays import Floats, Ints, Mask
from detectors.robust.calibration import Calibration
from detectors.robust.distance import Ellipsoid, as_if_left_out
from detectors.robust.mcd import fit_standardised
from detectors.robust.relations import Relations
from detectors.robust.standardise import Standardiser
from detectors.stream.directed import Directed
from detectors.stream.features import Feature, Frequencies, degrees_of_freedom, with_rarity
from detectors.stream.model import Model

# Set by judgement.
_FIT_ROWS = 4000  # location and scatter need far fewer rows than a 0.1% quantile does
_FIT_ROWS_PER_FEATURE = 100
_LEAST_VARIANCE = 1e-3  # collinear features may part by 3% of a standard deviation
_THIN = 0.1  # the variance, in standard units, up to which `_widened` raises a direction
_COLD_EVERY = 5  # fits; the others only continue from the previous one
_LEAST_OBSERVED = 30  # a feature with fewer values is not judged yet
AMPLE_ROWS_PER_FEATURE = 12  # with fewer, a ridge is added
_MOST_RIDGE = 0.1
_OBEYING = 0.99  # the share of events for which an exact relation must hold
_FEWEST_OF_A_GROUP = 300  # rows, for a calibration of its own


def fit_model(
    sample: Floats,
    features: Sequence[Feature],
    previous: Model | None,
    *,
    support_fraction: float,
    calibrate: bool,
    afresh: bool = False,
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
    judged = [feature.judged if calibrate else not feature.refines for feature in features]
    directed = np.flatnonzero(
        [j and calibrate and bool(f.topic) for j, f in zip(judged, features, strict=True)]
    )
    rows = np.setdiff1d(np.flatnonzero(judged), directed)
    standardiser = Standardiser.fit(
        training[rows],
        resolution=np.array([features[row].resolution for row in rows]),
        relative_resolution=np.array([features[row].relative_resolution for row in rows]),
        soften=calibrate,
    )
    version = previous.version + 1 if previous else 1
    last = previous.ellipsoid if previous and np.array_equal(previous.rows, rows) else None
    warm = bool(version % _COLD_EVERY and not afresh)
    ellipsoid, inliers = _ellipsoid(standardiser, training[rows], last, support_fraction, warm=warm)
    model = Model(version, n, missing, frequencies, rows, standardiser, ellipsoid)
    if not calibrate:
        return model

    summable = np.union1d(rows, np.flatnonzero([feature.root > 1 for feature in features]))
    roots = np.array([features[row].root for row in summable], float)
    relations = Relations.fit(training, summable, roots)
    model = replace(
        model,
        directed=Directed.fit(sample.take(chosen, axis=1), features, directed)
        if len(directed)
        else None,
        relations=relations and relations.obeyed_by(training, _OBEYING),
    )
    # Distances under different fits are not comparable, so the whole sample is scored again.
    distances, *others = model.raw_parts(sample)
    distances[chosen[inliers]] = as_if_left_out(distances[chosen[inliers]])
    distances, freedom = sum(others, distances), degrees_of_freedom(features)
    model = replace(model, calibration=Calibration.fit(distances, freedom))
    for row in np.flatnonzero([feature.groups for feature in features]).tolist():
        table = Frequencies.fit(sample[row])
        codes = table.codes[(table.counts >= _FEWEST_OF_A_GROUP) & (table.counts < n)].tolist()
        own = {code: Calibration.fit(distances[sample[row] == code], freedom) for code in codes}
        model = replace(model, group_row=row, group_calibrations=own)
    return model


def _ellipsoid(
    standardiser: Standardiser,
    training: Floats,
    last: Ellipsoid | None,
    support_fraction: float,
    *,
    warm: bool,
) -> tuple[Ellipsoid, Ints]:
    """Fit the MCD, and return it with the events that it rests on."""
    if not len(training):
        return Ellipsoid(np.zeros(0), np.zeros((0, 0))), np.empty(0, np.int64)
    complete, used = _without_gaps(standardiser(training))
    p, n = complete.shape
    # A ridge keeps the fit of wide data stable while rows are few, as in MRCD (Boudt et al. 2020).
    ridge = max(0, 1 - n / (AMPLE_ROWS_PER_FEATURE * p)) * _MOST_RIDGE
    fit = fit_standardised(
        np.ascontiguousarray(complete.T),
        support_fraction,
        noise=standardiser.noise + ridge * standardiser.soften,
        least_variance=_LEAST_VARIANCE,
        previous=(last.location, last.scatter) if last else None,
        effort="warm" if warm else "cold",
    )
    scatter = (
        _widened(fit.scatter, complete - fit.location[:, None])
        if standardiser.soften
        else fit.scatter
    )
    return Ellipsoid(fit.location, scatter), np.flatnonzero(used)[fit.inliers]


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
