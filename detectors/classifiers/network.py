"""A neural network with one hidden layer, as a River classifier."""

import math
import zlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numba import njit
from river.base import Classifier

from detectors.arrays import Floats, Singles
from detectors.classifiers.scorers import Dense

_AVERAGED_STEPS = 20_000
_AVERAGE_EVERY = 16


class NeuralNetwork(Classifier):
    """Rectified hidden units and a logistic output, trained by backpropagation with weight decay.

    It predicts with a moving average of its weights, which is far steadier than the last step's.
    Features should be standardised; an absent one counts as 0.

    Parameters
    ----------
    hidden_units
        The width of the hidden layer.
    learning_rate
        The size of each step of stochastic gradient descent.
    weight_decay
        The strength of the pull of every weight towards 0.
    seed
        Sets the starting weights.

    Examples
    --------
    >>> network = NeuralNetwork(hidden_units=8, seed=0)
    >>> for a, b in np.random.default_rng(0).choice([-1, 1], size=(3000, 2)):
    ...     network.learn_one({"a": a, "b": b}, a != b)
    >>> [network.predict_one({"a": a, "b": 1}) for a in (-1, 1)]
    [True, False]

    References
    ----------
    Rumelhart, Hinton and Williams (1986), "Learning representations by back-propagating errors",
    Nature 323.
    """

    def __init__(
        self,
        hidden_units: int = 32,
        learning_rate: float = 0.01,
        weight_decay: float = 1e-4,
        seed: int | None = None,
    ) -> None:
        self.hidden_units, self.learning_rate = hidden_units, learning_rate
        self.weight_decay, self.seed = weight_decay, seed
        self._entropy = np.random.SeedSequence(seed).entropy
        self._names: dict[Hashable, None] = {}
        self._steps = 0
        # A row for the hidden biases, the output weights, the output bias, and then each feature.
        self._weights: Singles = np.zeros((3, hidden_units), dtype=np.float32)
        self._weights[1] = self._start("output") / math.sqrt(hidden_units)
        self._average = self._weights.copy()

    def learn_one(self, x: dict[Hashable, Any], y: Any) -> None:
        self._add_features(x)
        self.learn_rows(self._row(x), np.array([float(y)]))

    def learn_rows(self, rows: Singles, labels: Floats, offsets: Floats | None = None) -> None:
        """Learn from `rows` (n, p) in turn. `offsets` are log-odds that the output adds to."""
        if len(self._names) < rows.shape[1]:
            self._add_features(dict.fromkeys(range(rows.shape[1])))
        offsets = np.zeros(len(rows)) if offsets is None else offsets
        step = self.learning_rate, self.weight_decay, self._steps
        _descend(self._weights, self._average, rows, labels, offsets, *step)
        self._steps += len(rows)

    def predict_proba_one(self, x: dict[Hashable, Any], **_: Any) -> dict[Any, float]:
        average = self._average.astype(np.float64)
        hidden = np.maximum(self._row(x)[0] @ average[3:] + average[0], 0)
        probability = 0.5 + math.tanh((hidden @ average[1] + average[2, 0]) / 2) / 2
        return {False: 1 - probability, True: probability}

    def scorer(self) -> Dense:
        """Return a compiled copy that scores whole batches."""
        average = self._average.copy()
        return Dense(average[3:], average[0], average[1], float(average[2, 0]))

    def _row(self, x: Mapping[Hashable, Any]) -> Singles:
        return np.array([[x.get(name, 0) for name in self._names]], dtype=np.float32)

    def _start(self, name: Hashable) -> Floats:
        entropy: Any = [self._entropy, zlib.crc32(repr(name).encode())]
        return np.random.default_rng(entropy).normal(size=self.hidden_units)

    def _add_features(self, x: Mapping[Hashable, Any]) -> None:
        if new := sorted(x.keys() - self._names.keys(), key=lambda n: (len(repr(n)), repr(n))):
            self._names |= dict.fromkeys(new)
            rows = np.array([self._start(name) for name in new], np.float32) / len(x) ** 0.5
            self._weights = np.vstack([self._weights, rows])
            self._average = np.vstack([self._average, rows])


@njit(cache=True)
def _descend(
    weights: Singles,
    average: Singles,
    rows: Singles,
    labels: Floats,
    offsets: Floats,
    rate: float,
    decay: float,
    steps: int,
) -> None:
    units, shrink = weights.shape[1], np.float32(1 - rate * decay)
    hidden, deltas = np.zeros(units, np.float32), np.zeros(units, np.float32)
    for i in range(len(rows)):
        for unit in range(units):
            hidden[unit] = weights[0, unit]
        squared_norm = 1.0
        for feature in range(rows.shape[1]):
            value = rows[i, feature]
            squared_norm += value * value
            for unit in range(units):
                hidden[unit] += value * weights[3 + feature, unit]
        logit = offsets[i] + weights[2, 0]
        for unit in range(units):
            logit += max(hidden[unit], 0) * weights[1, unit]
        # The step is scaled down for a large input, so that one outlier cannot upset the weights.
        step = rate * (0.5 + math.tanh(logit / 2) / 2 - labels[i]) * min(1.0, 100 / squared_norm)

        weights[2, 0] -= step
        for unit in range(units):
            deltas[unit] = step * weights[1, unit] if hidden[unit] > 0 else 0
            weights[0, unit] -= deltas[unit]
            weights[1, unit] = weights[1, unit] * shrink - step * max(hidden[unit], 0)
        for feature in range(rows.shape[1]):
            value, row = rows[i, feature], 3 + feature
            for unit in range(units):
                weights[row, unit] = weights[row, unit] * shrink - value * deltas[unit]

        steps += 1
        if steps % _AVERAGE_EVERY == 0:
            pull = np.float32(min(1.0, _AVERAGE_EVERY / min(steps / 4, _AVERAGED_STEPS)))
            for row in range(len(weights)):
                for unit in range(units):
                    average[row, unit] += pull * (weights[row, unit] - average[row, unit])
