"""Teaches a syllabus to River models, a few milliseconds at a time."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from detectors.arrays import Mask, Singles
from detectors.classifiers.catalogue import seats
from detectors.classifiers.classifier import CompiledEnsemble, CompiledMember
from detectors.classifiers.config import ModelConfig
from detectors.classifiers.encoder import Encoder, fit_encoder
from detectors.training.examples import Examples, draws
from detectors.training.training_set import TrainingSet

_MOST_PASSES = 8


class MemberTrainer:
    """The members of one model. The same syllabus always brings them to the same state."""

    def __init__(
        self, recipe: ModelConfig, encoder: Encoder, first: Examples, categorical: Mask
    ) -> None:
        self.encoder, self._recipe, self._taught = encoder, recipe, 0
        frauds = int(first["fraud"].sum())
        self._seats = seats(recipe, encoder, frauds, len(first) - frauds)
        genuine = first["features"][~first["fraud"]][-1000:]
        self.typical = _typical(genuine, categorical)
        scores = encoder(genuine.T)[encoder.scores]
        self._means, self._spreads = scores.mean(axis=1), np.maximum(scores.std(axis=1), 0.5)

    @classmethod
    def open(
        cls, recipe: ModelConfig, first: Examples, categorical: Mask
    ) -> Generator[None, None, "MemberTrainer"]:
        features = np.ascontiguousarray(first["features"].T)
        encoder = yield from fit_encoder(features, first["fraud"].copy(), categorical)
        return cls(recipe, encoder, first, categorical)

    def catch_up(self, syllabus: TrainingSet) -> Iterator[None]:
        """Teach the lessons that the members have not had."""
        for number, lesson in enumerate(syllabus.lessons[self._taught :], self._taught):
            encoded, fraud = self.encoder(lesson["features"].T), lesson["fraud"]
            random, partition = np.random.default_rng([self._recipe.seed, number]), draws(lesson, 2)
            for seat in self._seats:
                in_slice = (partition - seat.genuine_from) % 1 < seat.genuine_share
                taken = np.flatnonzero(fraud | in_slice)
                member, rows = seat.member, np.ascontiguousarray(encoded[seat.view].T)
                needed = min(max(math.ceil(member.least_steps / len(taken)), 1), _MOST_PASSES)
                for _ in range(1 if number else self._recipe.passes or needed):
                    order = random.permutation(taken)
                    for start in range(0, len(order), member.pace):
                        chosen = order[start : start + member.pace]
                        member.learn(rows[chosen], fraud[chosen])
                        yield
            self._taught = number + 1

    def compile(
        self, genuine_share: float
    ) -> Generator[None, None, tuple[CompiledEnsemble, float]]:
        """The members as they stand, and the offset that their opinions still need.

        Learning from a share of the genuine events raises the log-odds by its logarithm. Stacking
        takes corrected opinions; a vote is cast on those that the members learned.
        """
        offsets = [math.log(genuine_share * seat.genuine_share) for seat in self._seats]
        corrected, voices = self._recipe.combine == "stacking", []
        for seat, offset in zip(self._seats, offsets, strict=True):
            scorer, trust = seat.member.scorer(), seat.member.trust
            voices.append(CompiledMember(scorer, seat.view, trust, offset if corrected else 0))
            yield
        return CompiledEnsemble(self.encoder, voices), 0 if corrected else float(np.mean(offsets))

    def input_drift(self, genuine: Examples) -> float:
        """The largest move of a number's mean since lesson 0, in standard deviations."""
        scores = self.encoder(genuine["features"].T)[self.encoder.scores]
        return float(np.max(np.abs(scores.mean(axis=1) - self._means) / self._spreads, initial=0))


def _typical(genuine: Singles, categorical: Mask) -> Singles:
    """Each number's median and each category's commonest code, among `genuine` (n, p)."""
    typical = np.full(genuine.shape[1], np.nan, dtype=np.float32)
    for index, column in enumerate(genuine.T):
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(values):
            middle = counts.cumsum().searchsorted(counts.sum() / 2)
            typical[index] = values[counts.argmax() if categorical[index] else middle]
    return typical
