"""Trains the flow's own models on examples at rest, and chooses their size."""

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
    """To learn from."""


class Trial(NamedTuple):
    config: ModelConfig
    classifier: Classifier
    precision: float  # the average precision on the validation examples


@dataclass(frozen=True)
class Trainer:
    """`training` holds all the fraud, and that share of the rest which `draws` 1 selects."""

    training: Examples
    validation: Examples
    genuine_share: float
    decision: DecisionSettings
    categorical: Mask

    def __call__(self, config: ModelConfig) -> Classifier:
        """A model that has learned the training examples, and is calibrated on the others."""
        model = OnlineModel(config, self.decision, self.categorical)
        model.training_set.genuine_share = self.genuine_share
        model.offer(self.training)
        model.calibrate(self.validation)
        if model.classifier is None:
            raise TooFewExamplesError
        return model.classifier

    def without(self, features: Ints) -> "Trainer":
        """The same, with those features blank."""
        training, validation = self.training.copy(), self.validation.copy()
        training["features"][:, features] = validation["features"][:, features] = 0
        return replace(self, training=training, validation=validation)

    def trials(self) -> Iterator[Trial]:
        """Trees and networks of several sizes, with their average precision on the validation.

        A network trains longer until that stops rising, from each of several starting weights.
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
    """The average precision."""
    return average_precision(examples, classifier.log_odds(examples["features"].T))


def partitions(fraud: Mask, count: int) -> Ints:
    """A partition for each example, at random but with equal shares of fraud."""
    order = np.random.default_rng(0).permutation(len(fraud))
    places = np.empty(len(fraud), np.int64)
    places[order[fraud[order].argsort(kind="stable")]] = np.arange(len(fraud)) % count
    return places
