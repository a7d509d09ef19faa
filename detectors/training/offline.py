"""Trains the flow's models on a fixed set of examples, and searches for their best size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detectors.arrays import Ints, Mask
from detectors.classifiers.classifier import Classifier
from detectors.classifiers.config import DecisionSettings, ModelConfig
from detectors.training.examples import Examples
from detectors.training.online_model import OnlineModel
from detectors.training.quality import average_precision

_DEPTHS, _WIDTHS, _PASSES = (2, 3, 4, 6, 8, 12), (4, 8, 16, 32, 64), (1, 2, 4, 8, 16, 32)
_STARTS = 3


class TooFewExamplesError(Exception):
    """There are too few labelled examples to train a model."""


class Trial(NamedTuple):
    config: ModelConfig
    classifier: Classifier
    precision: float  # the average precision on the validation examples


@dataclass(frozen=True)
class Trainer:
    """Trains models offline, on all the fraud and a `genuine_share` of the other examples."""

    training: Examples
    validation: Examples
    genuine_share: float
    decision: DecisionSettings
    categorical: Mask

    def __call__(self, config: ModelConfig) -> Classifier:
        """Train a model on the training examples, and calibrate it on the validation examples."""
        model = OnlineModel(config, self.decision, self.categorical)
        model.training_set.genuine_share = self.genuine_share
        model.offer(self.training)
        model.calibrate(self.validation)
        if model.classifier is None:
            raise TooFewExamplesError
        return model.classifier

    def without(self, features: Ints) -> "Trainer":
        """Return a trainer for the same examples with those features set to 0."""
        training, validation = self.training.copy(), self.validation.copy()
        training["features"][:, features] = validation["features"][:, features] = 0
        return replace(self, training=training, validation=validation)

    def trials(self) -> Iterator[Trial]:
        """Train and validate trees and networks of several sizes.

        From each of several seeds, a network gets more passes until its average precision stops
        rising.
        """
        for depth in _DEPTHS:
            yield self._trial(name="hoeffding_tree", max_depth=depth)
        for width in _WIDTHS:
            for seed in range(_STARTS):
                network = partial(self._trial, name="network", hidden_units=width, seed=seed)
                best = network(passes=_PASSES[0])
                for passes in _PASSES[1:]:
                    if (trial := network(passes=passes)).precision <= best.precision:
                        break
                    best = trial
                yield best

    def _trial(self, **options: Any) -> Trial:
        classifier = self(config := ModelConfig(**options))
        return Trial(config, classifier, precision_on(self.validation, classifier))


def precision_on(examples: Examples, classifier: Classifier) -> float:
    """Return the classifier's average precision on `examples`."""
    return average_precision(examples, classifier.log_odds(examples["features"].T))


def partitions(fraud: Mask, count: int) -> Ints:
    """Assign each example to one of `count` random partitions, stratified by label."""
    order = np.random.default_rng(0).permutation(len(fraud))
    places = np.empty(len(fraud), np.int64)
    places[order[fraud[order].argsort(kind="stable")]] = np.arange(len(fraud)) % count
    return places
