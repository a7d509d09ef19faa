"""The part of the distance for features on which fraud lies in a known direction.

Each feature becomes a one-sided normal score, and those of one topic become one score. The
distance is the Mahalanobis distance of the topics' scores. Their correlations are shrunk halfway to
zero, because signs that move together in ordinary traffic should still add up in fraud.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from detectors.arrays import Floats, Ints, take_rows
from detectors.robust.distance import Ellipsoid
from detectors.robust.tails import TailScores
from detectors.stream.features import Feature

_SHRINKAGE = 0.5
_INLYING = 3  # scores count up to this in the correlations, so that outliers cannot set them


@dataclass(frozen=True)
class Directed:
    rows: Ints  # of the feature matrix, or -1 for one that it lacks
    falling: Ints  # the places in `rows` of the features for which less is suspicious
    tails: TailScores
    topics: Ints  # of each of `rows`
    averaged: Ints  # 1 for a topic whose squared score lies halfway from the mean to the highest
    ellipsoid: Ellipsoid  # of the topics' scores

    @classmethod
    def fit(cls, sample: Floats, features: Sequence[Feature], rows: Ints) -> "Directed":
        chosen = [features[row] for row in rows]
        of_rows = [feature.topic for feature in chosen if feature.topic]
        topics = list(dict.fromkeys(of_rows))
        falling = np.flatnonzero([feature.falling for feature in chosen])
        tails = TailScores.fit(
            oriented := _oriented(sample, rows, falling),
            resolution=np.array([feature.resolution for feature in chosen]),
            relative_resolution=np.array([feature.relative_resolution for feature in chosen]),
            knees=np.array([topic.knee for topic in of_rows], float),
        )
        numbers = np.array([topics.index(topic) for topic in of_rows])
        averaged = np.array([topic.averaged for topic in topics], np.int64)
        scores = _by_topic(tails(oriented), numbers, averaged).clip(max=_INLYING)
        covariance = np.atleast_2d(np.cov(scores, bias=True)) + 1e-3 * np.eye(len(topics))
        spreads = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(spreads, spreads)
        shrunk = (1 - _SHRINKAGE) * correlation + _SHRINKAGE * np.eye(len(topics))
        weights = np.array([topic.weight for topic in topics])
        ellipsoid = Ellipsoid(np.zeros(len(topics)), shrunk / np.outer(weights, weights))
        return cls(rows, falling, tails, numbers, averaged, ellipsoid)

    @property
    def medians(self) -> Floats:
        medians = self.tails.values[:, 0].copy()
        medians[self.falling] = np.expm1(-medians[self.falling])
        return medians

    def scores(self, features: Floats) -> Floats:
        return self.tails(_oriented(features, self.rows, self.falling))

    def distances(self, features: Floats) -> Floats:
        return self.ellipsoid.distances(
            _by_topic(self.scores(features), self.topics, self.averaged)
        )

    def shares(self, features: Floats) -> Floats:
        """Split each topic's Shapley value among its features, by their squared scores."""
        squares = np.nan_to_num(scores := self.scores(features)) ** 2
        by_topic = self.ellipsoid.shares(_by_topic(scores, self.topics, self.averaged))
        totals = np.zeros_like(by_topic)
        for row, topic in enumerate(self.topics):
            totals[topic] += squares[row]
        shares: Floats = (by_topic / np.maximum(totals, 1e-300))[self.topics] * squares
        return shares


def _oriented(features: Floats, rows: Ints, falling: Ints) -> Floats:
    chosen = take_rows(features, rows)
    chosen[falling] = -np.log1p(chosen[falling].clip(0))
    return chosen


@njit(cache=True, error_model="numpy")
def _by_topic(scores: Floats, topics: Ints, averaged: Ints) -> Floats:
    highest, squares, counts = np.zeros((3, len(averaged), scores.shape[1]))
    for row, topic in enumerate(topics):
        own, high, total, count = scores[row], highest[topic], squares[topic], counts[topic]
        for i in range(len(own)):
            high[i] = own[i] if own[i] > high[i] else high[i]
        for i in range(len(own) if averaged[topic] else 0):
            total[i] += own[i] ** 2 if own[i] > 0 else 0.0
            count[i] += own[i] >= 0
    for topic in np.flatnonzero(averaged):
        means = squares[topic] / np.maximum(counts[topic], 1)
        highest[topic] = np.sqrt((means + highest[topic] ** 2) / 2)
    return highest
