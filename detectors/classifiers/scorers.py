"""Compiled copies of learned models. Each maps features (p, n) to log-odds of fraud (n,).

None uses BLAS, whose rounding depends on the size of the batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import logit

from detectors.arrays import Floats, Ints, Singles

Scorer = Callable[[Singles], Floats]

NODE = np.dtype([("threshold", "f8"), ("vote", "f8"), ("feature", "u8"), ("children", "u4", 2)])
LEVELS = 81
_BLOCK = 256
_SUREST = 1e-6  # a pure leaf is not certainty


@dataclass(frozen=True)
class Linear:
    weights: Floats
    intercept: float

    def __call__(self, features: Singles | Floats) -> Floats:
        total = np.full(features.shape[1], self.intercept)
        for weight, row in zip(self.weights, features, strict=True):
            total += weight * row
        return total


@dataclass(frozen=True)
class Dense:
    """A network with one hidden layer of rectified units."""

    weights: Singles  # (p, units)
    biases: Singles
    output: Singles
    intercept: float

    def __call__(self, features: Singles) -> Floats:
        return _rectified(features, self.weights, self.biases, self.output) + self.intercept


@dataclass(frozen=True)
class Fourier:
    """Random features whose dot products approach an RBF kernel (Rahimi and Recht 2007)."""

    frequencies: Floats  # (components, p)
    phases: Floats

    def __call__(self, features: Singles) -> Singles:
        angles = np.repeat(self.phases[:, None].astype(np.float32), features.shape[1], axis=1)
        for frequencies, row in zip(self.frequencies.T.astype(np.float32), features, strict=True):
            angles += frequencies[:, None] * row
        waves: Singles = np.cos(angles) * np.float32(4 / math.sqrt(len(self.phases)))
        return waves


@dataclass(frozen=True)
class Kernel:
    expand: Fourier
    line: Linear

    def __call__(self, features: Singles) -> Floats:
        return self.line(self.expand(features))


@dataclass(frozen=True)
class Sum:
    first: Scorer
    second: Scorer

    def __call__(self, features: Singles) -> Floats:
        return self.first(features) + self.second(features)


@dataclass(frozen=True)
class Bayes:
    """Naive Bayes as a table of the log-odds that each level of each feature adds."""

    table: Floats  # (p, LEVELS)
    prior: float

    @staticmethod
    def levels(features: Singles) -> Ints:
        """Round encoded values to eighths, and number those from 0."""
        levels: Ints = (np.rint(features * 8) + LEVELS // 2).clip(0, LEVELS - 1).astype(np.int64)
        return levels

    def __call__(self, features: Singles) -> Floats:
        total = np.full(features.shape[1], self.prior)
        for log_odds, levels in zip(self.table, self.levels(features), strict=True):
            total += log_odds[levels]
        return total


@dataclass(frozen=True)
class Forest:
    """Trees flattened into one array. A leaf holds its weighted vote and points to itself."""

    nodes: NDArray[Any]
    roots: Ints
    depth: int

    def __call__(self, features: Singles) -> Floats:
        votes = _votes(features, self.nodes, self.roots, self.depth)
        log_odds: Floats = logit(votes.clip(_SUREST, 1 - _SUREST))
        return log_odds


@dataclass(frozen=True)
class Boosted:
    """Trees as in `Forest`, whose leaves hold log-odds to add up."""

    nodes: NDArray[Any]
    roots: Ints
    depth: int

    def __call__(self, features: Singles) -> Floats:
        return _votes(features, self.nodes, self.roots, self.depth)


@njit(cache=True)
def _rectified(features: Singles, weights: Singles, biases: Singles, output: Singles) -> Floats:
    p, n = features.shape
    total, hidden = np.zeros(n), np.zeros(_BLOCK, dtype=np.float32)
    for start in range(0, n, _BLOCK):
        size = min(_BLOCK, n - start)
        block = total[start:]
        for unit in range(len(biases)):
            for i in range(size):
                hidden[i] = biases[unit]
            # Four features to a pass, since loading and storing `hidden` is most of the work.
            for first in range(0, p - 3, 4):
                a, b = weights[first, unit], weights[first + 1, unit]
                c, d = weights[first + 2, unit], weights[first + 3, unit]
                for i in range(size):
                    at = np.uint64(start + i)
                    one = a * features[first, at] + b * features[first + 1, at]
                    hidden[i] += one + (c * features[first + 2, at] + d * features[first + 3, at])
            for feature in range(p - p % 4, p):
                weight = weights[feature, unit]
                for i in range(size):
                    hidden[i] += weight * features[feature, np.uint64(start + i)]
            for i in range(size):
                block[i] += output[unit] * max(hidden[i], np.float32(0))
    return total


@njit(cache=True)
def _votes(features: Singles, nodes: NDArray[Any], roots: Ints, depth: int) -> Floats:
    # Many events descend one level at a time, which avoids mispredicted branches.
    votes, places = np.zeros(features.shape[1]), np.zeros(_BLOCK, dtype=np.uint32)
    for start in range(0, len(votes), _BLOCK):
        size = min(_BLOCK, len(votes) - start)
        for root in roots:
            for i in range(size):
                places[i] = root
            for _ in range(depth):
                for i in range(size):
                    node = nodes[places[i]]
                    beyond = features[node.feature, np.uint64(start + i)] > node.threshold
                    places[i] = node.children[np.uint8(beyond)]
            for i in range(size):
                votes[start + i] += nodes[places[i]].vote
    return votes


@dataclass(frozen=True)
class LossModel:
    """A fraud's loss, as a linear function of its amount and its encoded features."""

    per_amount: float
    line: Linear

    def __call__(self, sizes: Floats | Singles, encoded: Singles) -> Floats:
        return np.maximum(self.per_amount * sizes + self.line(encoded), 0)
