"""What a backtest keeps of a replay: every score, and the features of a sample."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflows.core.batches import Outcome
from dataflows.core.events import Events
from dataflows.core.protocols import Writer
from dataflows.core.schema import FeatureSchema, category_codes
from dataflows.labels.feed import all_labels
from dataflows.labels.verdicts import UNKNOWN, verdicts
from dataflows.settings import Settings
from detectors.arrays import Floats, Hashes, Ints, Mask
from detectors.classifiers.classifier import Classifier
from detectors.entities.history import FRAUD, GENUINE
from detectors.training.examples import Examples, draws, example_type, joined

_MOST_OF_A_KIND = 40_000  # in the sample: of ordinary events, and of fraud or flagged ones
_MOST_NAMES = 5000
_MOST_MODELS = 64


@dataclass
class BacktestLog:
    """The scores and labels of a replay. Arrays have an entry per event, in scoring order."""

    time: Ints
    payers: Hashes
    at_stake: Floats
    labelled: Mask
    fraud: Mask
    distances: Floats
    probabilities: dict[str, Floats]  # by model; NaN until it has been trained
    decisions: dict[str, Mask]  # by model or rule
    sample: Examples  # labelled events, weighted to stand for all
    sampled: Ints  # their rows
    genuine_share: float
    classifiers: list[tuple[int, list[Classifier | None]]]  # as they stood before some rows
    categories: dict[str, dict[float, str]]  # by field, the text of each code
    refunds: bool


class BacktestLogger(Writer):
    """Logs a replay's scores beside the final labels, which it never shows to the models.

    It keeps the features of a bounded sample or, if events have no time, of every event.
    """

    def __init__(self, settings: Settings, schema: FeatureSchema) -> None:
        self._settings, self._schema, self._feed = settings, schema, all_labels(settings)
        self._columns: defaultdict[Any, list[Any]] = defaultdict(list)
        self._sample = np.empty(0, example_type(len(schema.classifier_sources)))
        self._sampled, self._shares = np.empty(0, np.int64), np.ones(2)  # by whether notable
        self._classifiers: list[tuple[int, list[Classifier | None]]] = []
        self._categories: dict[str, dict[float, str]] = {n: {} for n in schema.fields.categories}
        self._rows, self._refunds = 0, False

    def write(self, outcome: Outcome) -> None:
        events, scores, fields = outcome.batch.events, outcome.scores, self._schema.fields
        if not len(events) or outcome.features is None or outcome.status.learning is None:
            return
        labels, losses = self._labels(events)
        costs = self._settings.decisions.costs
        columns = {
            "time": events.time,
            "payers": events.hashes(fields.payer),
            "at_stake": costs.at_stake(events.sizes, losses) if costs else np.zeros(len(events)),
            "labels": labels,
            "distances": scores.distances,
        }
        main = self._settings.classifier.model.shown_as
        probabilities = {main: scores.probabilities, **scores.shadows}
        for group, named in (("", columns), ("p", probabilities), ("flag", scores.decisions)):
            for name, column in named.items():
                self._columns[group, name].append(np.array(column))  # a view would keep its batch
        self._refunds |= bool(fields.amount and (events.number(fields.amount) < 0).any())
        self._draw(outcome, outcome.features, labels, losses)
        self._rows += len(events)
        self._classifiers.append((self._rows, outcome.status.learning.classifiers))
        if len(self._classifiers) > _MOST_MODELS:
            gaps = np.diff([row for row, _ in self._classifiers])
            del self._classifiers[1 + int((gaps[1:] + gaps[:-1]).argmin())]

    def _labels(self, events: Events) -> tuple[Any, Floats]:
        labels, losses = np.full(len(events), UNKNOWN, np.int8), np.full(len(events), np.nan)
        if events.fields.label:
            labels = verdicts(events.column(events.fields.label)).clip(UNKNOWN)
        if events.fields.loss:
            losses = events.number(events.fields.loss)
        if len(self._feed):
            places = self._feed["key"].searchsorted(events.keys).clip(max=len(self._feed) - 1)
            found = self._feed[places]
            reported = found["key"] == events.keys
            labels = np.where(reported, found["verdict"], labels)
            losses = np.where(reported, found["loss"], losses)
        if self._matures:
            labels = labels.clip(GENUINE)
        return labels, losses

    @property
    def _matures(self) -> bool:
        return self._settings.labels.has_feed and self._settings.labels.maturity is not None

    def _draw(self, outcome: Outcome, features: Any, labels: Any, losses: Floats) -> None:
        events = outcome.batch.events
        new: Examples = np.zeros(len(events), self._sample.dtype)
        new["key"], new["fraud"] = events.keys, labels == FRAUD
        new["flagged"] = np.any([*outcome.scores.decisions.values()], axis=0)
        rows = np.flatnonzero(self._chosen(new) & (labels != UNKNOWN))
        new = new[rows]
        new["features"] = features[:, rows].T
        new["size"], new["loss"] = events.sizes[rows], losses[rows]
        self._sample = joined([self._sample, new])
        self._sampled = np.append(self._sampled, self._rows + rows)
        while self._schema.timed and (crowded := self._crowded()).any():
            self._shares[crowded] *= 0.75
            self._shares[0] = self._shares.min()
            kept = self._chosen(self._sample)
            self._sample, self._sampled = self._sample[kept], self._sampled[kept]
        for name, known in self._categories.items():
            codes, firsts = np.unique(category_codes(events.hashes(name)[rows]), return_index=True)
            texts = events.column(name).take(rows[firsts[:_MOST_NAMES]]).to_pylist()
            if len(known) < _MOST_NAMES:
                known.update(zip(codes.tolist(), texts, strict=False))

    def _crowded(self) -> Mask:
        return np.bincount(_notable(self._sample), minlength=2) > _MOST_OF_A_KIND

    def _chosen(self, examples: Examples) -> Mask:
        return draws(examples, 1) < self._shares[_notable(examples)]

    def finish(self) -> BacktestLog:
        def group(wanted: str) -> dict[str, Any]:
            keys = [key for key in self._columns if key[0] == wanted]
            return {key[1]: np.concatenate(self._columns.pop(key)) for key in keys}

        columns, sample = group(""), self._sample
        labels = columns.pop("labels")
        labelled = labels != UNKNOWN
        if self._matures and self._settings.labels.timed:  # the latest frauds are not reported yet
            last_label = self._feed["arrival"].max(initial=0)
            end = max(int(np.quantile(columns["time"], 0.999)), last_label)
            labelled &= columns["time"] <= end - (self._settings.labels.maturity or 0)
        sample["weight"] = 1 / self._shares[_notable(sample)]
        sample["flagged"], sample["probability"], kept = False, np.nan, labelled[self._sampled]
        return BacktestLog(
            **columns,
            labelled=labelled,
            fraud=labels == FRAUD,
            probabilities=group("p"),
            decisions=group("flag"),
            sample=sample[kept],
            sampled=self._sampled[kept],
            genuine_share=float(self._shares[0]),
            classifiers=self._classifiers,
            categories=self._categories,
            refunds=self._refunds,
        )


def _notable(examples: Examples) -> Ints:
    """Return 1 for frauds and for events that some model flagged, and 0 for the rest."""
    notable: Ints = (examples["fraud"] | examples["flagged"]).astype(np.int64)
    return notable
