"""Scores one batch with the classifiers, a round at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from dataflows.core.batches import Explanation, ScoredBatch, Scores
from dataflows.core.schema import FeatureSchema
from dataflows.labels.known_fraud import KnownFraud
from dataflows.labels.pending import Entries
from dataflows.labels.verdicts import UNKNOWN, UNREADABLE, verdicts
from detectors.arrays import Ints, Mask
from detectors.classifiers.classifier import Classifier
from detectors.classifiers.costs import guessed_log_odds
from detectors.training.model_set import ModelSet

_EXPLAINED_AT_ONCE = 256


class BatchScorer:
    """Builds the classifier's features of a batch, scores them, and decides who flags what."""

    def __init__(
        self,
        schema: FeatureSchema,
        scored_batch: ScoredBatch,
        entry: np.dtype[Any],
        known: KnownFraud,
        models: ModelSet,
    ) -> None:
        self._known, self._models, names = known, models, models.names
        self._schema, self._profiled = schema, scored_batch.profiled
        events, self._distances = self._profiled.batch.events, scored_batch.scores.distances
        n, fields = len(events), events.fields
        self.features = schema.classifier_matrix(self._profiled, self._distances)
        self._sizes = events.sizes
        self._keys = known.keys(events)
        self._hidden, self._losses = np.full(n, UNKNOWN, np.int8), np.full(n, np.nan)
        if fields.label:
            self._hidden = verdicts(events.column(fields.label))
        if fields.loss:
            self._losses = events.number(fields.loss) * events.exchange
        self.unreadable_labels = int(np.count_nonzero(self._hidden == UNREADABLE))
        self._entry, self._times = entry, scored_batch.profiled.time

        self._log_odds, self._savings = np.full((2, n), np.nan)
        self._shadows = {name: np.full(n, np.nan) for name in names[1:]}
        self._decisions = {name: np.zeros(n, dtype=bool) for name in names}
        self._flagged = scored_batch.scores.flagged.copy()
        self._decided = np.zeros(n, dtype=bool)  # by a classifier that has proved itself
        self._raised: list[tuple[Classifier, Ints]] = []

    def score_rows(self, rows: slice) -> Entries:
        """Score `rows`, and return the entries to keep until their labels come."""
        features, sizes = np.ascontiguousarray(self.features[:, rows]), self._sizes[rows]
        label_rows, models = features[len(features) - self._known.rows :], self._models
        clock, misdated = self._profiled.clock[rows], self._profiled.misdated[rows]
        self._known.read(
            np.ascontiguousarray(self._keys[:, rows]), clock, sizes, misdated, label_rows
        )
        self.features[len(features) - len(label_rows) :, rows] = label_rows

        main, *shadows = models.classifiers
        for (name, all_log_odds), shadow in zip(self._shadows.items(), shadows, strict=True):
            if shadow:
                all_log_odds[rows], _, self._decisions[name][rows] = shadow.predict(features, sizes)
        if main:
            self._log_odds[rows], savings, flags = main.predict(features, sizes)
            if savings is not None:
                self._savings[rows] = savings
            self._decisions[models.names[0]][rows] = flags
            if main.proved:
                self._decide(rows, main, flags)

        entries = np.zeros(len(sizes), self._entry)
        examples = entries["example"]
        examples["key"], examples["features"] = self._profiled.batch.events.keys[rows], features.T
        examples["size"], examples["loss"] = sizes, self._losses[rows]
        examples["distance"] = np.fmax(self._distances[rows], 0)
        examples["probability"] = expit(self._log_odds[rows])
        examples["flagged"] = self._flagged[rows]
        entries["time"] = self._times[rows]
        entries["hidden"] = np.maximum(self._hidden[rows], UNKNOWN)
        entries["keys"] = self._keys[:, rows].T
        return entries[~misdated] if misdated.any() else entries

    def _decide(self, rows: slice, classifier: Classifier, flags: Mask) -> None:
        distances = self._distances[rows]
        flags &= ~np.isnan(distances)
        self._decided[rows] = True
        self._flagged[rows] = flags | (distances > self._schema.novelty_cutoff)
        raised = rows.start + np.flatnonzero(flags)
        if self._raised and self._raised[-1][0] is classifier:
            raised = np.append(self._raised.pop()[1], raised)
        self._raised.append((classifier, raised))

    def scores(self) -> Scores:
        ranking, guessed = self._log_odds.copy(), ~self._decided | np.isnan(self._distances)
        if guessed.any():
            p = self._schema.freedom
            ranking[guessed] = guessed_log_odds(self._distances[guessed], p)
        shadows = {name: expit(log_odds) for name, log_odds in self._shadows.items()}
        return Scores(
            self._distances,
            ranking,
            self._flagged,
            expit(self._log_odds),
            self._savings,
            shadows,
            self._decisions,
        )

    def explanations(self) -> Iterator[tuple[int, Explanation]]:
        """Yield each row that the classifier flagged, with its explanation."""
        for classifier, raised in self._raised:
            for start in range(0, len(raised), _EXPLAINED_AT_ONCE):
                rows = raised[start : start + _EXPLAINED_AT_ONCE]
                features = self.features[:, rows]
                shares, typical = classifier.shares(features).T, classifier.typical
                for i, row in enumerate(rows.tolist()):
                    yield row, Explanation(classifier.version, shares[i], features[:, i], typical)
