"""Turns features into one-sided normal scores: how far each lies in its upper tail.

Up to a sample's 99% point, a score is the normal quantile of the value's rank (van der Waerden
1952). Beyond it the ranks may be those of the anomalies, so the body's slope is continued instead,
and slowly flattened.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.special import ndtr, ndtri

from detectors.arrays import Floats

# Set by judgement.
KNOTS = 12
_LAST_SCORE = 2.33
_FEWEST_BEYOND = 5  # values beyond the last knot
_FEWEST = 30  # values; with fewer, a feature is not judged
_CONSTANT_SLOPE = 0.01  # of the value: a feature that never varied tolerates rounding, no more


@dataclass(frozen=True)
class TailScores:
    """A rising, piecewise linear map for each feature. Values up to the median score 0."""

    values: Floats  # (p, KNOTS), from the median; the last may be repeated. NaN if not judged
    scores: Floats  # (p, KNOTS)
    slopes: Floats  # how much the value rises for each score, beyond the last knot
    knees: Floats  # from this many scores beyond it, they grow like a logarithm

    @classmethod
    def fit(
        cls, features: Floats, *, resolution: Floats, relative_resolution: Floats, knees: Floats
    ) -> "TailScores":
        """Fit to `features` (p, n), ignoring NaN. One score is at least a feature's resolution.

        >>> skewed = np.random.default_rng(0).lognormal(size=(1, 10_000))
        >>> zero, one = np.zeros(1), np.ones(1)
        >>> scores = TailScores.fit(skewed, resolution=zero, relative_resolution=zero, knees=one)
        >>> scores(np.exp([[-2.0, 1, 2]])).round(1)
        array([[0., 1., 2.]])
        """
        values, scores = np.full((2, len(features), KNOTS), np.nan)
        slopes = np.ones(len(features))
        for row, feature in enumerate(features):
            if (n := len(ordered := np.sort(feature[~np.isnan(feature)]))) < _FEWEST:
                continue
            shares = ndtr(np.linspace(0, min(_LAST_SCORE, ndtri(1 - _FEWEST_BEYOND / n)), KNOTS))
            knots = np.unique(ordered[(shares * (n - 1)).astype(int)])
            least = max(resolution[row], relative_resolution[row] * abs(knots[0]))
            least = least or (0 if len(knots) > 1 else _CONSTANT_SLOPE * (abs(knots[0]) or 1))
            # Tied values share the larger probability.
            ranked = ndtri((ordered.searchsorted(knots) + 0.5) / (n + 1)).clip(0)
            ranked = np.minimum(ranked, (knots - knots[0]) / (least or 1e-300))
            middle = (len(knots) - 1) // 2
            slope = (knots[-1] - knots[middle]) / max(ranked[-1] - ranked[middle], 0.5)
            slopes[row] = max(slope, least)
            values[row], scores[row] = (
                np.pad(x, (0, KNOTS - len(x)), "edge") for x in (knots, ranked)
            )
        return cls(values, scores, slopes, knees)

    def __call__(self, features: Floats) -> Floats:
        """Score `features` (p, n). NaN stays NaN."""
        return _scores(
            np.ascontiguousarray(features), self.values, self.scores, self.slopes, self.knees
        )


@njit(cache=True, error_model="numpy")
def _scores(
    features: Floats, values: Floats, scores: Floats, slopes: Floats, knees: Floats
) -> Floats:
    out = np.empty_like(features)
    for row in range(len(features)):
        feature, result, knots, last = features[row], out[row], values[row], values[row, -1]
        # A sum of ramps has no branch, so that it runs on several events at once.
        for i in range(len(result)):
            result[i] = 0 * (feature[i] + last)
        for knot in range(KNOTS - 1):
            start, width = knots[knot], knots[knot + 1] - knots[knot]
            if width > 0:
                rise = (scores[row, knot + 1] - scores[row, knot]) / width
                for i in range(len(result)):
                    result[i] += rise * min(max(feature[i] - start, 0.0), width)
        for i in range(len(result)):
            if feature[i] > last:
                result[i] += knees[row] * math.asinh((feature[i] - last) / slopes[row] / knees[row])
    return out
