"""Calibrates raw distances, so that they follow chi-square while traffic stays the same.

The body of the distribution is mapped by rank. Beyond the largest distances, a generalised Pareto
tail (Pickands 1975) extrapolates.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from detectors.arrays import Floats
from detectors.robust.cutoff import in_dimensions

# Set by judgement. In particular, the tail's shape is fixed and not estimated.
_KNOTS = 48
_ANCHOR_RANK = 10  # rarer distances are too few to count on, and may be the anomalies
_SLOPE_SPAN = 8  # the tail's slope is read between the anchor and a rank this many times larger
_TAIL_SHAPE = 0.1  # a little heavier than chi-square's exponential tail
_LEAST_TAIL_SCALE = 0.5
_MOST_DISCOUNT = 1.7
_EXCESSES = np.geomspace(0.25, 1e12, 64)


@dataclass(frozen=True)
class Calibration:
    """A rising, piecewise linear map from `raw` to `calibrated` squared distances."""

    raw: Floats
    calibrated: Floats

    @classmethod
    def fit(cls, distances: Floats, p: int) -> "Calibration":
        """Send each distance to the chi-square quantile of its rank among `distances`.

        >>> heavy = np.random.default_rng(0).pareto(2, size=20_000) * 10
        >>> calibrate = Calibration.fit(heavy, 2)
        >>> round(float(calibrate(np.quantile(heavy, 0.99))), 1)  # chi-square's 99% point
        9.2
        """
        ordered, n = np.sort(distances), len(distances)
        anchor = min(_ANCHOR_RANK, max(1, n // _SLOPE_SPAN))
        body = np.linspace(0.95 * n, n / 4, _KNOTS // 3)
        ranks = np.append(body, np.geomspace(n / 4, anchor, _KNOTS)).astype(int)
        raw = np.unique(np.append(0, ordered[-ranks].clip(0)))
        # Tied distances share the larger probability, so a common value is never flagged.
        surprise = np.log((n + 1) / (n + 1 - np.searchsorted(ordered, raw)))
        surprise += _discount(ordered, raw, surprise)

        slope = (raw[-1] - ordered[-anchor * _SLOPE_SPAN]) / np.log(_SLOPE_SPAN)
        raw = np.append(raw, raw[-1] + max(slope, _LEAST_TAIL_SCALE) * _EXCESSES)
        tail = np.log1p(_TAIL_SHAPE * _EXCESSES) / _TAIL_SHAPE
        surprise = np.append(surprise, surprise[-1] + tail)
        return cls(raw, chdtri(p, np.exp(-surprise)))

    @classmethod
    def unchanged(cls) -> "Calibration":
        knots = np.append(0, np.geomspace(1e-3, 1e12, 1000))
        return cls(knots, knots)

    def in_dimensions(self, p: int, other: int) -> "Calibration":
        return Calibration(self.raw, in_dimensions(self.calibrated, p, other))

    def __call__(self, distances: Floats) -> Floats:
        return np.interp(distances, self.raw, self.calibrated)


def _discount(ordered: Floats, raw: Floats, surprise: Floats) -> Floats:
    """Estimate how much rarer each knot is among normal events than in a sample with fraud.

    Between a sample's 90% and 99% points, the root of the distance rises by some step. Softened
    tails rarely rise by more for each further tenfold in rarity, so what lies beyond that line
    is put down to anomalies. It could be a small group of normal events, hence the bound.
    """
    discount = np.zeros(len(raw))
    upper, far = np.sqrt(ordered[[int(0.9 * len(ordered)), int(0.99 * len(ordered))]].clip(0))
    if far > upper:
        expected = np.log(10) * (2 + (np.sqrt(raw) - far) / (far - upper))
        discount = np.where(raw > far**2, expected - surprise, 0)
    return np.maximum.accumulate(discount.clip(0, np.log(_MOST_DISCOUNT)))
