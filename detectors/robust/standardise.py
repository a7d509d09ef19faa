"""Robust centring and scaling that survives ties, with optional softening of the tails."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detectors.arrays import Floats

_MAD_TO_SIGMA = 1.4826
# Set by judgement.
_CONSTANT_SCALE = 0.01  # of the value: a column that never varied tolerates rounding, no more
_KNEE = 2.0  # in standard deviations; beyond it, softened values grow like a logarithm
_FARTHEST = 1e100  # squares must stay finite


def sorted_median(ordered: Floats) -> float:
    """The median of values already in order."""
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def centre_and_scale(values: Floats) -> tuple[float, float, float]:
    """Return the median, a scale that is never zero, and the share of values at the median.

    Without ties the scale is the usual median absolute deviation. That is zero once half the
    values are equal, so it is taken over the others and shrunk by their rarity, as a standard
    deviation would be.

    >>> centre_and_scale(np.array([5.0, 5, 5, 7]))
    (5.0, 1.4826, 0.75)
    """
    centre = sorted_median(np.sort(values))
    deviations = np.sort(np.abs(values - centre))
    ties = int(np.searchsorted(deviations, 0, side="right"))
    tied = ties / len(values)
    if ties == len(values):
        return centre, _CONSTANT_SCALE * (abs(centre) or 1), tied
    return centre, _MAD_TO_SIGMA * sorted_median(deviations[ties:]) * (1 - tied) ** 0.5, tied


@dataclass(frozen=True)
class Standardiser:
    """Puts features on one scale. Each array has an entry per feature."""

    centre: Floats
    scale: Floats
    noise: Floats  # variance, in standard units, that no fit may explain away
    soften: bool

    @classmethod
    def fit(
        cls, features: Floats, *, resolution: Floats, relative_resolution: Floats, soften: bool
    ) -> "Standardiser":
        """Fit to `features` (p, n), ignoring NaN. A feature with no values gets a NaN centre.

        Differences below a feature's resolution, absolute or as a share of its median, mean
        nothing, however rare they are.
        """
        observed = (row[~np.isnan(row)] for row in features)
        estimates = [centre_and_scale(row) if len(row) else (np.nan, 1, 1) for row in observed]
        centre, scale, tied = np.array(estimates).reshape(-1, 3).T
        floor = np.fmax(resolution, relative_resolution * np.abs(centre))
        scale = np.maximum(scale, floor)
        # The MCD would drop the untied rows and find no variance at all.
        return cls(centre, scale, np.maximum(tied, floor / scale) ** 2, soften)

    @cached_property
    def _per_knee(self) -> Floats:
        return 1 / (_KNEE * self.scale[:, None])

    def __call__(self, features: Floats) -> Floats:
        """Standardise `features` (p, n). NaN stays NaN."""
        standard = np.subtract(features, self.centre[:, None], order="C")
        if not self.soften:
            standard /= self.scale[:, None]
            return standard.clip(-_FARTHEST, _FARTHEST, out=standard)
        standard *= self._per_knee
        np.arcsinh(standard, out=standard)
        standard *= _KNEE
        return standard
