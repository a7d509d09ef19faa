"""One online model: it is tested on each label, then trained on it, and rebuilt when needed."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detectors.arrays import Ints, Mask, State
from detectors.classifiers.classifier import RATES, Classifier
from detectors.classifiers.config import DecisionSettings, ModelConfig
from detectors.classifiers.loss import fit_loss
from detectors.classifiers.stacking import Stacker
from detectors.training.examples import Convert, Examples, joined
from detectors.training.member_trainer import MemberTrainer
from detectors.training.prequential import PrequentialRecord, evaluation_sample
from detectors.training.quality import (
    ModelStatus,
    Quality,
    has_proved_itself,
    savings,
    thresholds_for_rates,
)
from detectors.training.training_set import FEWEST_FRAUDS, TrainingSet

# Set by judgement, with the benchmark sets in view.
_SMALLEST_BATCH, _LARGEST_BATCH = (200, FEWEST_FRAUDS), (5000, 500)  # in rows, or in frauds
_ENOUGH_FOR_DRIFT = 100  # genuine rows
_RECENT_FRAUDS = 100  # savings are judged on this many, and a rebuild keeps at least as many
_USELESS = 0.4  # a mean ranking error above this is hardly better than chance, which is 0.5
_STRETCHES = 4  # of the latest errors, each of which can show that
_INPUT_DRIFT = 2.0  # standard deviations


class OnlineModel:
    """Holds the `classifier` in use, and prepares the next while that goes on scoring."""

    def __init__(self, config: ModelConfig, decision: DecisionSettings, categorical: Mask) -> None:
        self.config, self._decision, self._categorical = config, decision, categorical
        self.classifier: Classifier | None = None
        self.quality: Quality | None = None
        self.record: PrequentialRecord | None = None
        self.training_set = TrainingSet()
        self.input_drift = math.nan
        self.rebuilds: Counter[str] = Counter()  # by cause, since this process started
        self._trainer: MemberTrainer | None = None
        self._work: Iterator[None] | None = None
        self._waiting: list[tuple[Examples, Examples]] = []  # to learn from, and to be tested on
        self._version, self._was_saving, self._was_proved = 0, False, False
        self._recount()

    def offer(self, examples: Examples) -> None:
        """Take newly labelled events, and begin training if they fill a batch."""
        batch = self.training_set.select(examples)
        self._waiting.append((batch, evaluation_sample(examples, self.training_set.genuine_share)))
        self._gathered += np.array([len(batch), np.count_nonzero(batch["fraud"])])
        if self._work is None and (self._gathered >= self._enough).any():
            self._begin_training()

    def status(self) -> ModelStatus:
        proved = self.classifier is not None and self.classifier.proved
        version = self.classifier.version if self.classifier else 0
        name, rebuilds = self.config.shown_as, dict(self.rebuilds)
        return ModelStatus(name, version, proved, self.quality, self.input_drift, rebuilds)

    def train_step(self) -> bool:
        """Work for a few milliseconds. Return whether there is more to do."""
        if self._work is not None and next(self._work, True):
            self._work = None
        return self._work is not None

    def calibrate(self, tests: Examples) -> None:
        """Finish any training, and calibrate on `tests` without learning from them."""
        while self.train_step():
            pass
        if self.classifier:
            self.record = PrequentialRecord.evaluate(self.classifier, tests)
            for _ in self._prepare():
                pass

    def _begin_training(self) -> None:
        """Test the model on the waiting examples, and add them to its training set.

        The stored state changes here in one go, so a snapshot during training is consistent.
        """
        batch, tests = (joined(list(parts)) for parts in zip(*self._waiting, strict=True))
        self._waiting, training_set = [], self.training_set
        training_set.batches.append(batch)
        if self.classifier is None or self._trainer is None:
            training_set.start_over()
        else:
            latest = PrequentialRecord.evaluate(self.classifier, tests)
            # Predictions made on far less training say little about the model as it is now.
            frauds = max(2 * _RECENT_FRAUDS, training_set.frauds // 3)
            self.record = record = (self.record or latest[:0]).followed_by(latest, frauds)
            if len(genuine := batch[~batch["fraud"]]) >= _ENOUGH_FOR_DRIFT:
                self.input_drift = self._trainer.input_drift(genuine)
            causes = {
                "errors": record.errors_rose(),
                "savings": self._savings_fell(record.latest(_RECENT_FRAUDS)),
                "inputs": len(genuine) >= _ENOUGH_FOR_DRIFT and self.input_drift > _INPUT_DRIFT,
                "growth": training_set.is_outgrown,
            }
            if cause := next(filter(causes.get, causes), None):
                self._rebuild(cause, record)
        self._recount()
        if self.training_set.is_trainable:
            self._version, self._was_proved = self._version + 1, self.status().proved
            self._work = self._prepare()

    def _recount(self) -> None:
        """Count the waiting rows and frauds, and how many of either make a batch."""
        sizes = [(len(batch), batch["fraud"].sum()) for batch, _ in self._waiting]
        self._gathered: Ints = np.sum([(0, 0), *sizes], axis=0)
        known = np.array([self.training_set.rows, self.training_set.frauds])
        self._enough = (known // 5).clip(_SMALLEST_BATCH, _LARGEST_BATCH)

    def _savings_fell(self, recent: PrequentialRecord) -> bool:
        """Return whether savings have just fallen below `rebuild_below`.

        Only a fall counts, because rebuilding would not help a model that was never above it.
        """
        if recent.examples["fraud"].sum() < _RECENT_FRAUDS:
            return False
        _, share = savings(recent.examples, recent.flagged, self._decision.costs)
        was_saving, self._was_saving = self._was_saving, share >= self._decision.rebuild_below
        return was_saving and not self._was_saving

    def _rebuild(self, cause: str, record: PrequentialRecord) -> None:
        """Start new members. Old examples are dropped only if the model has become useless."""
        # By the time a rise is certain, the members may have half adapted, so look back a little.
        stretches = np.array_split(record.errors[-2 * _RECENT_FRAUDS :], _STRETCHES)
        fresh = replace(self.training_set)
        was_useless = any(len(errors) and errors.mean() > _USELESS for errors in stretches[1:])
        if cause in ("errors", "savings") and was_useless:
            fresh.start_over(_RECENT_FRAUDS)
        else:
            fresh.start_over()
        if fresh.is_trainable:
            self.training_set, self._trainer = fresh, None
            self.rebuilds[cause] += 1
        if cause == "errors":  # or the same rise would be found again
            self.record = record.latest(_RECENT_FRAUDS // 2)

    def _prepare(self) -> Iterator[None]:
        """Train, stack and calibrate the next classifier, yielding every few milliseconds."""
        training_set, decision, record = self.training_set, self._decision, self.record
        first = training_set.batches[0]
        if self._trainer is None:
            self._trainer = yield from MemberTrainer.create(self.config, first, self._categorical)
        trainer = self._trainer
        yield from trainer.catch_up(training_set, record.errors if record else np.empty(0))
        ensemble, prior = yield from trainer.compile(training_set.genuine_share)
        loss = None
        if decision.costs and decision.costs.miss == "learned":
            frauds = joined([batch[batch["fraud"]] for batch in training_set.batches])
            encoded = trainer.encoder(frauds["features"].T)
            loss = yield from fit_loss(frauds["size"], encoded, frauds["loss"])

        record = record or PrequentialRecord.empty(first, len(ensemble.members))
        if len(ensemble.members) != len(record.opinions):
            self.record = record = record.for_members(len(ensemble.members))
        examples = record.examples
        fraud, weights = examples["fraud"].copy(), examples["weight"].astype(np.float64)
        stacker = Stacker.fit(
            record.opinions, fraud, weights, self.config.combine, prior, trainer.shares
        )
        yield
        log_odds = stacker(record.opinions)
        thresholds = thresholds_for_rates(examples, log_odds, np.append(decision.rate, RATES))
        proved = has_proved_itself(examples, log_odds, already=self._was_proved)
        self.quality = Quality.measure(examples, log_odds, record.flagged, decision.costs)
        self.classifier = Classifier(
            self._version,
            ensemble,
            stacker,
            trainer.typical,
            decision.costs,
            loss,
            threshold=thresholds[0],
            proved=proved,
            thresholds=thresholds[1:],
        ).with_override(decision)

    def snapshot(self) -> State:
        return {
            "lessons": list(self.training_set.batches),
            "genuine_share": self.training_set.genuine_share,
            "exam": self.record and vars(self.record),
            "waiting": list(self._waiting),
            "version": self._version,
            "was_saving": self._was_saving,
            "was_proved": self._was_proved,
        }

    def restore(self, state: State, convert: Convert = lambda examples: examples) -> None:
        """Restore the examples and train on them again, so that no River object is stored."""
        self.training_set = TrainingSet(
            list(map(convert, state["lessons"])), state["genuine_share"]
        )
        self.record = state["exam"] and PrequentialRecord(**state["exam"])
        self.record = self.record and replace(self.record, examples=convert(self.record.examples))
        self._waiting = [(convert(batch), convert(tests)) for batch, tests in state["waiting"]]
        self._version, self._was_saving = state["version"], state["was_saving"]
        self._was_proved = state["was_proved"]
        self._recount()
        if self.training_set.is_trainable:
            for _ in self._prepare():
                pass
