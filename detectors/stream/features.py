"""What the model is told about each feature, and how categories become numbers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from detectors.arrays import Floats

LARGEST_NUMBER = 1e30  # sums of a day of these still fit single precision


@dataclass(frozen=True)
class Topic:
    """Features that tell one story, and for which more is more suspicious."""

    name: str
    weight: float = 1  # of its score in the distance
    averaged: bool = False  # all its features' scores count, and not only the highest
    knee: float = 2  # see `TailScores`


@dataclass(frozen=True)
class Feature:
    """One row of the feature matrix."""

    name: str
    categorical: bool = False  # its values are codes, and their rarity is what counts
    resolution: float = 0  # smaller differences mean nothing
    relative_resolution: float = 0  # the same, as a share of the median
    topic: Topic | None = None  # without one, it can be off in either direction
    falling: bool = False  # within its topic, less is more suspicious
    judged: bool = True  # if not, the calibrated distance leaves it out
    groups: bool = False  # its values are codes of groups that are each calibrated apart
    refines: bool = False  # it is left out of the textbook distance, and adds no degree of freedom
    surges: bool = False  # it is a departure that rises with the volume of all traffic
    is_total: bool = False  # it is a count, sum or maximum over a window
    may_wander: bool = False  # it is a measurement, which may be a time series
    root: int = 1  # it is this root of a field, which may be the sum of other fields


def degrees_of_freedom(features: Iterable[Feature]) -> int:
    """Return those of the chi-square distribution that distances follow."""
    return sum(not feature.refines for feature in features)


@dataclass(frozen=True)
class Frequencies:
    """How often each code of one categorical feature occurred in a sample."""

    codes: Floats  # sorted, and ending in infinity so that every search lands on one
    counts: Floats

    @classmethod
    def fit(cls, codes: Floats) -> "Frequencies":
        distinct, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        return cls(np.append(distinct, np.inf), np.append(counts, 0.0))

    def share(self, codes: Floats, *, in_sample: bool = False) -> Floats:
        """Return each code's share of the sample, never 0. With `in_sample`, less its own row."""
        places = np.searchsorted(self.codes[:-1], codes)
        counts = np.where(self.codes[places] == codes, self.counts[places] - in_sample, 0)
        return np.where(np.isnan(codes), np.nan, (counts + 0.5) / (self.counts.sum() + 1))


def with_rarity(
    features: Floats, frequencies: dict[int, Frequencies], *, in_sample: bool = False
) -> Floats:
    """Replace each category's code by minus the logarithm of its share."""
    if frequencies:
        features = features.copy()
    for row, table in frequencies.items():
        features[row] = -np.log(table.share(features[row], in_sample=in_sample))
    return features
