"""Prepares raw features for a classifier."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from numba import njit

from detectors.arrays import Floats, Ints, Mask, Singles
from detectors.classifiers.evidence import MOST_STEPS, CategoryEvidence, fit_steps
from detectors.robust.standardise import centre_and_scale

_FARTHEST = 1e6
_SCALE_ROWS = 4000


@dataclass(frozen=True)
class Encoder:
    """Encodes features as three blocks of rows: steps, categories, and softened z-scores.

    Steps and categories are weights of evidence (see `evidence.py`). A number has a row of steps
    only if the share of fraud changes along it, and a category has a row only if it has predicted
    fraud. A missing number counts as the median.
    """

    sources: Ints  # the raw feature behind each encoded row
    centre: Singles  # by raw feature
    scale: Singles
    cuts: Singles  # (rows of steps, MOST_STEPS), from minus infinity
    rises: Singles  # what passing each cut adds
    categories: list[CategoryEvidence]
    # For a model from a run with other features: the distance's row, and a map to its scale there.
    distance_row: int = 0
    distance_map: Floats | None = None  # (2, knots)

    @property
    def smooth(self) -> slice:
        """The rows of the categories and the standard scores."""
        return slice(len(self.cuts), len(self.sources))

    @property
    def evidence(self) -> slice:
        """The rows of the steps and the categories or, if there are none, all."""
        return slice(0, len(self.cuts) + len(self.categories) or len(self.sources))

    @property
    def scores(self) -> slice:
        return slice(len(self.cuts) + len(self.categories), len(self.sources))

    def __call__(self, features: Singles) -> Singles:
        """Encode `features` (p, n)."""
        if self.distance_map is not None:
            features = features.copy()
            features[self.distance_row] = np.interp(features[self.distance_row], *self.distance_map)
        encoded = np.empty((len(self.sources), features.shape[1]), dtype=np.float32)
        numbers = (self.sources, self.centre, self.scale, self.cuts, self.rises, self.scores.start)
        _encode_numbers(np.ascontiguousarray(features), *numbers, encoded)
        scores = encoded[self.scores]
        np.arcsinh(scores, out=scores)
        scores *= 2
        for row, evidence in enumerate(self.categories, len(self.cuts)):
            encoded[row] = evidence(features[self.sources[row]])
        return encoded


def fit_encoder(
    features: Singles, fraud: Mask, categorical: Mask
) -> Generator[None, None, Encoder]:
    """Fit an encoder to `features` (p, n) of both classes, yielding after each feature."""
    centre, scale = np.zeros(len(features), np.float32), np.ones(len(features), np.float32)
    stepped, cuts, rises = [], [], []
    categories = {}
    for index, row in enumerate(features):
        if categorical[index]:
            if CategoryEvidence.generalises(row, fraud):
                categories[index] = CategoryEvidence.fit(row, fraud)
        elif len(present := row[~np.isnan(row)][:: len(row) // _SCALE_ROWS + 1].astype(np.float64)):
            present.sort()
            centre[index], spread, _ = centre_and_scale(present)
            # If most values are nearly equal, their median deviation is too small a scale.
            width = present[int(0.98 * len(present))] - present[int(0.02 * len(present))]
            scale[index] = max(spread, width / 8, 1e-30)
            edges, shifts = fit_steps(np.where(np.isnan(row), centre[index], row), fraud)
            if len(edges):
                unused = (0, MOST_STEPS - len(shifts))
                stepped.append(index)
                cuts.append(np.pad(np.append(-np.inf, edges), unused))
                rises.append(np.pad(np.diff(shifts / 2, prepend=0), unused))
        yield
    sources = np.array([*stepped, *categories, *np.flatnonzero(~categorical)])
    tables = (np.array(table, np.float32).reshape(-1, MOST_STEPS) for table in (cuts, rises))
    return Encoder(sources, centre, scale, next(tables), next(tables), list(categories.values()))


@njit(cache=True, error_model="numpy")
def _encode_numbers(
    features: Singles,
    sources: Ints,
    centre: Singles,
    scale: Singles,
    cuts: Singles,
    rises: Singles,
    first_score: int,
    encoded: Singles,
) -> None:
    zero, farthest = np.float32(0), np.float32(_FARTHEST)
    for row in range(len(sources)):
        values, middle, out = features[sources[row]], centre[sources[row]], encoded[row]
        if row < len(cuts):
            for i in range(len(out)):
                out[i] = zero
            for step in range(cuts.shape[1]):
                cut, rise = cuts[row, step], rises[row, step]
                for i in range(len(out) if rise else 0):
                    value = values[i] if values[i] == values[i] else middle
                    out[i] += rise if value >= cut else zero
        elif row >= first_score:
            factor = np.float32(0.5) / scale[sources[row]]
            for i in range(len(out)):
                score = (values[i] - middle) * factor
                out[i] = min(max(score, -farthest), farthest) if score == score else zero
