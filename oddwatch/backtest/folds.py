"""Splits the events so that nothing is judged on what it was chosen by."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from dataflows.core.errors import OddwatchError
from dataflows.core.schema import FeatureSchema
from dataflows.settings import Settings
from detectors.arrays import Ints, Mask
from detectors.classifiers.classifier import Classifier
from detectors.evaluation.ranking import BLOCKS
from detectors.training.examples import Examples
from detectors.training.offline import Trainer, partitions
from oddwatch.backtest.record import BacktestLog

FOLDS_IN_TIME, ROTATIONS = 5, 11
_FEWEST_OF_A_KIND = 30
_CHOOSING, _VALIDATING = 0.6, 0.45  # the shares of the events at which these parts end and begin
_LATEST_CLASSIFIER = 0.9  # a classifier from later in the stream leaves too few events to test on


@dataclass(frozen=True)
class Split:
    rows: Ints  # of the log: those that every model scored, and that have a label
    folds: Ints  # for each of them
    blocks: Ints
    choosing: Mask  # which of them thresholds are chosen on
    judging: Mask
    trainer: Trainer  # of further models, for explanations
    tests: Examples  # examples that neither those models nor `classifiers` have seen
    classifiers: dict[str, Classifier]


def forward_in_time(
    log: BacktestLog, settings: Settings, schema: FeatureSchema, count: int
) -> Split:
    """Split a replay into consecutive folds. Each event was scored before its label came."""
    scored = ~np.isnan([log.distances, *log.probabilities.values()]).any(axis=0)
    rows = _enough(np.flatnonzero(scored & log.labelled), log)
    place = np.arange(len(rows)) / len(rows)
    first_validated, first_tested, latest = (
        rows[int(share * len(rows))] for share in (_VALIDATING, _CHOOSING, _LATEST_CLASSIFIER)
    )
    # Settings may be chosen only on labels that would have arrived before the test period.
    known = log.time[rows] + settings.labels.delay <= np.median(log.time[first_tested:][:9])
    sample, sampled = log.sample, log.sampled
    training = sample[sampled < first_validated]
    validation = sample[(sampled >= first_validated) & (sampled < first_tested)]
    trainer = Trainer(
        training, validation, log.genuine_share, settings.decisions, schema.categorical
    )
    ready = [(row, models) for row, models in log.classifiers if all(models) and row <= latest]
    row, classifiers = min(ready, key=lambda pair: abs(pair[0] - first_tested), default=(0, []))
    return Split(
        rows,
        (place * count).astype(np.int64),
        (place * min(BLOCKS, len(rows))).astype(np.int64),
        (place < _CHOOSING) & known,
        place >= _CHOOSING,
        trainer,
        sample[sampled >= max(first_tested, row)],
        {name: c for name, c in zip(log.probabilities, classifiers, strict=False) if c},
    )


def rotating(log: BacktestLog, settings: Settings, schema: FeatureSchema, count: int) -> Split:
    """Cross-validate, and fill in the log's probabilities and decisions.

    Each partition is scored by models that are calibrated on the next and trained on the rest.
    """
    rows, sample = _enough(log.sampled, log), log.sample
    folds, classifiers = partitions(sample["fraud"], count), {}
    share, decision = log.genuine_share, settings.decisions
    for fold in range(count):
        scored, validating = folds == fold, folds == (fold + 1) % count
        training = sample[~scored & ~validating]
        trainer = Trainer(training, sample[validating], share, decision, schema.categorical)
        features, sizes = sample["features"][scored].T, sample["size"][scored]
        for config in settings.classifier.models:
            classifiers[name := config.shown_as] = classifier = trainer(config)
            prediction = classifier.predict(features, sizes)
            log.probabilities[name][rows[scored]] = expit(prediction.log_odds)
            log.decisions[name][rows[scored]] = prediction.flagged
    choosing, blocks = folds < _CHOOSING * count, np.arange(len(rows)) % BLOCKS
    return Split(rows, folds, blocks, choosing, ~choosing, trainer, sample[scored], classifiers)


def _enough(rows: Ints, log: BacktestLog) -> Ints:
    frauds = int(log.fraud[rows].sum())
    if min(frauds, len(rows) - frauds) < _FEWEST_OF_A_KIND:
        raise OddwatchError(
            f"the models scored {frauds:,} frauds and {len(rows) - frauds:,} genuine events, and a "
            f"comparison needs {_FEWEST_OF_A_KIND} of each. They start once 10 frauds and 200 "
            "genuine events are known, so check the labels, labels.delay and labels.maturity"
        )
    return rows
