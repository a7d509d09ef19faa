"""Trains River models on a training set, a few milliseconds at a time."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from detectors.arrays import Floats, Mask, Singles
from detectors.classifiers.boosting import fit_boosted
from detectors.classifiers.catalogue import build_members
from detectors.classifiers.classifier import CompiledEnsemble, CompiledMember
from detectors.classifiers.config import ModelConfig
from detectors.classifiers.encoder import Encoder, fit_encoder
from detectors.classifiers.scorers import Boosted
from detectors.training.examples import Examples, draws, is_current, joined
from detectors.training.training_set import TrainingSet

_MOST_PASSES = 8
_TREES_SHARE = 0.7  # set by judgement
# On few frauds, trees learn noise, unless the other members show that fraud is easy to tell.
_AMPLE_FRAUDS, _FEWEST_TESTED, _EASY = 1000, 50, 0.1  # the last is a mean ranking error
_REFIT_GROWTH, _TRUST = 1.25, 16.0  # the trees are fitted again when the examples have grown so


class MemberTrainer:
    """Trains the members of one model. The same training set always gives the same members."""

    def __init__(
        self, config: ModelConfig, encoder: Encoder, first: Examples, categorical: Mask
    ) -> None:
        self.encoder, self._config, self._learned = encoder, config, 0  # a count of batches
        frauds = int(first["fraud"].sum())
        self._slots = build_members(config, encoder, frauds, len(first) - frauds)
        genuine = first["features"][~first["fraud"]][-1000:]
        self._boosted: Boosted | None = None
        self._boosted_on, self._is_ample = 0, False  # the first is a count of batches
        self.typical = _typical(genuine, categorical)
        scores = encoder(genuine.T)[encoder.scores]
        self._means, self._spreads = scores.mean(axis=1), np.maximum(scores.std(axis=1), 0.5)

    @classmethod
    def create(
        cls, config: ModelConfig, first: Examples, categorical: Mask
    ) -> Generator[None, None, "MemberTrainer"]:
        features = np.ascontiguousarray(first["features"].T)
        encoder = yield from fit_encoder(features, first["fraud"].copy(), categorical)
        return cls(config, encoder, first, categorical)

    def catch_up(self, training_set: TrainingSet, errors: Floats) -> Iterator[None]:
        """Train the members on the batches that they have not seen, yielding after each step.

        `errors` are the model's ranking errors on its latest frauds.
        """
        for number, batch in enumerate(training_set.batches[self._learned :], self._learned):
            encoded, fraud = self.encoder(batch["features"].T), batch["fraud"]
            random, partition = np.random.default_rng([self._config.seed, number]), draws(batch, 2)
            for slot in self._slots:
                in_slice = (partition - slot.genuine_from) % 1 < slot.genuine_share
                taken = np.flatnonzero(fraud | in_slice)
                member, rows = slot.member, np.ascontiguousarray(encoded[slot.view].T)
                needed = min(max(math.ceil(member.least_steps / len(taken)), 1), _MOST_PASSES)
                for _ in range(1 if number else self._config.passes or needed):
                    order = random.permutation(taken)
                    for start in range(0, len(order), member.rows_per_step):
                        chosen = order[start : start + member.rows_per_step]
                        member.learn(rows[chosen], fraud[chosen])
                        yield
            self._learned = number + 1
        self._is_ample = training_set.frauds >= _AMPLE_FRAUDS
        is_easy = len(errors) >= _FEWEST_TESTED and errors.mean() < _EASY
        helps = self._config.name == "ensemble" and (is_easy or self._is_ample)
        if not (helps or self._config.name == "gradient_boosting"):
            self._boosted, self._boosted_on = None, 0
        elif (due := _batches_to_boost(training_set)) != self._boosted_on:
            examples = joined(training_set.batches[:due])
            examples = examples.compress(is_current(examples))
            encoded = self.encoder(examples["features"].T)[self.encoder.smooth]
            self._boosted = yield from fit_boosted(encoded, examples["fraud"], self._config.seed)
            self._boosted_on = due

    def compile(
        self, genuine_share: float
    ) -> Generator[None, None, tuple[CompiledEnsemble, float]]:
        """Compile the members, and return them with the offset that their log-odds still need.

        Training on a share of the genuine events divides the odds by that share, so its logarithm
        is added back: the prior correction of King and Zeng (2001). Stacking takes corrected
        log-odds, while votes are cast on uncorrected ones.
        """
        offsets = [math.log(genuine_share * slot.genuine_share) for slot in self._slots]
        corrected, members = self._config.combine == "stacking", []
        for slot, offset in zip(self._slots, offsets, strict=True):
            scorer, trust = slot.member.scorer(), slot.member.trust
            members.append(CompiledMember(scorer, slot.view, trust, offset if corrected else 0))
            yield
        if self._boosted:
            offsets.append(offset := math.log(genuine_share))
            members.append(
                CompiledMember(self._boosted, self.encoder.smooth, _TRUST, offset * corrected)
            )
        return CompiledEnsemble(self.encoder, members), 0 if corrected else float(np.mean(offsets))

    @property
    def shares(self) -> Floats | None:
        """The members' weights before any evidence, unless they are equal."""
        if not (self._boosted and self._slots and self._is_ample):
            return None
        return np.append(
            np.full(len(self._slots), (1 - _TREES_SHARE) / len(self._slots)), _TREES_SHARE
        )

    def input_drift(self, genuine: Examples) -> float:
        """Return the largest move of a number's mean since batch 0, in standard deviations."""
        scores = self.encoder(genuine["features"].T)[self.encoder.scores]
        return float(np.max(np.abs(scores.mean(axis=1) - self._means) / self._spreads, initial=0))


def _batches_to_boost(training_set: TrainingSet) -> int:
    """Count the batches that the trees rest on. It depends only on the set, so a restart agrees."""
    sizes = np.cumsum(
        [(len(batch), batch["fraud"].sum()) for batch in training_set.batches], axis=0
    )
    last = 0
    for number, size in enumerate(sizes):
        if (size >= _REFIT_GROWTH * sizes[last]).any():
            last = number
    return last + 1


def _typical(genuine: Singles, categorical: Mask) -> Singles:
    """Return each number's median and each category's commonest code in `genuine` (n, p)."""
    typical = np.full(genuine.shape[1], np.nan, dtype=np.float32)
    for index, column in enumerate(genuine.T):
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(values):
            middle = counts.cumsum().searchsorted(counts.sum() / 2)
            typical[index] = values[counts.argmax() if categorical[index] else middle]
    return typical
