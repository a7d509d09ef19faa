"""Finds the features that a model needs, by shuffling or removing them."""

from typing import NamedTuple

import numpy as np

from detectors.arrays import Floats, Ints
from detectors.classifiers.classifier import Classifier
from detectors.classifiers.config import ModelConfig
from detectors.training.examples import Examples
from detectors.training.offline import Trainer, precision_on
from detectors.training.quality import average_precision

_DROPPED_AT_ONCE = 0.3
_TOLERANCE = 0.98  # of the best average precision


class Elimination(NamedTuple):
    kept: Ints
    steps: list[tuple[int, float]]  # features, and the average precision with them


def permutation_importance(classifier: Classifier, examples: Examples, repeats: int = 3) -> Floats:
    """Return the fall in average precision when each feature is shuffled (Breiman 2001).

    Values are drawn by weight, since a sample holds more fraud than the stream does.
    """
    features, random = np.ascontiguousarray(examples["features"].T), np.random.default_rng(0)
    chances = examples["weight"] / examples["weight"].sum(dtype=np.float64)
    baseline, falls = precision_on(examples, classifier), np.zeros(len(features))
    for _ in range(repeats):
        donors = random.choice(len(examples), len(examples), p=chances / chances.sum())
        for index in np.unique(classifier.ensemble.encoder.sources):
            original, features[index] = features[index].copy(), features[index, donors]
            falls[index] += baseline - average_precision(examples, classifier.log_odds(features))
            features[index] = original
    return falls / repeats


def eliminate(trainer: Trainer, config: ModelConfig) -> Elimination:
    """Repeatedly drop the least important features, and keep the fewest that do about as well."""
    everything = kept = np.arange(len(trainer.categorical))
    rounds = []
    while len(kept):
        reduced = trainer.without(np.setdiff1d(everything, kept))
        classifier = reduced(config)
        rounds.append((kept, precision_on(reduced.validation, classifier)))
        importance = permutation_importance(classifier, reduced.validation, 1)[kept]
        best_first = kept[np.argsort(-importance, kind="stable")]
        kept = best_first[: int((1 - _DROPPED_AT_ONCE) * len(kept))]
    bar = _TOLERANCE * max(precision for _, precision in rounds)
    fewest = next(features for features, precision in reversed(rounds) if not precision < bar)
    return Elimination(fewest, [(len(features), precision) for features, precision in rounds])
