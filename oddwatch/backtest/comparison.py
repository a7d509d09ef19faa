"""Measures every model, rule and baseline on the same events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dataflows.core.schema import FeatureSchema
from dataflows.core.values import iso_time
from detectors.arrays import DAY, Floats, Mask
from detectors.classifiers.costs import Costs
from detectors.evaluation import ranking
from detectors.evaluation.ranking import Ranking
from detectors.evaluation.significance import mcnemar, paired_t
from oddwatch.backtest.folds import Split
from oddwatch.backtest.record import BacktestLog

DISTANCE, NOTHING = "distance alone", "flag nothing"


@dataclass(frozen=True)
class Comparison:
    log: BacktestLog
    split: Split
    schema: FeatureSchema
    costs: Costs | None
    asked_top: int | None

    @cached_property
    def top(self) -> int:
        """The cards a day that count for card precision."""
        log, rows = self.log, self.split.rows
        return self.asked_top or ranking.fitting_top(
            self.fraud, log.time[rows] // DAY, log.payers[rows]
        )

    @property
    def fraud(self) -> Mask:
        return self.log.fraud[self.split.rows]

    @property
    def gains(self) -> Floats:
        """What flagging each event would bring."""
        investigation = self.costs.investigation if self.costs else 0
        return self.fraud * self.log.at_stake[self.split.rows] - investigation

    def results(self) -> dict[str, Any]:
        log, rows = self.log, self.split.rows
        distances = np.nan_to_num(log.distances[rows])
        flags = {name: flagged[rows] for name, flagged in log.decisions.items()}
        flags |= {DISTANCE: distances > self.schema.cutoff, NOTHING: np.zeros(len(rows), bool)}
        models = {name: self._decided(flagged) for name, flagged in flags.items()}
        for name, probabilities in log.probabilities.items():
            self._add_ranking(models[name], probabilities[rows])
            models[name]["calibration"] = ranking.calibration(probabilities[rows], self.fraud)
        self._add_ranking(models[DISTANCE], distances)

        figure = "savings" if self.costs else "average_precision"
        best = max(log.probabilities, key=lambda name: models[name][figure].value)
        differences = []
        for name in (name for name in models if name != best):
            ours, theirs = models[best]["folds"], models[name]["folds"]
            shared = [key for key in ("average_precision", "savings") if key in theirs]
            tests = {key: paired_t(ours[key], theirs[key]) for key in shared}
            disagreement = mcnemar(flags[best], flags[name], self.fraud)
            differences.append({"against": name, "mcnemar": disagreement, **tests})
        return {
            "events": len(rows),
            "frauds": int(self.fraud.sum()),
            "folds": self._folds(),
            "top": self.top,
            "models": models,
            "best": best,
            "differences": differences,
        }

    def _folds(self) -> list[dict[str, Any]]:
        folds, times = self.split.folds, self.log.time[self.split.rows]
        described = []
        for fold in range(folds.max() + 1):
            in_fold = folds == fold
            start = iso_time(int(times[in_fold.argmax()])) if self.schema.timed else None
            events, frauds = int(in_fold.sum()), int(self.fraud[in_fold].sum())
            described.append({"start": start, "events": events, "frauds": frauds})
        return described

    def _decided(self, flagged: Mask) -> dict[str, Any]:
        folds, cells = self.split.folds, 2 * flagged + self.fraud
        names = "passed", "missed", "false_alarms", "caught"
        table = np.bincount(4 * folds + cells, minlength=4 * folds.max() + 4).reshape(-1, 4)
        measured: dict[str, Any] = {
            "confusion": dict(zip(names, table.sum(axis=0).tolist(), strict=True)),
            "folds": dict(zip(names, table.T.tolist(), strict=True)),
        }
        if self.costs:
            gains = np.where(flagged, self.gains, 0)
            measured["savings"] = ranking.total(gains, self.split.blocks)
            measured["folds"]["savings"] = np.bincount(folds, gains)
        return measured

    def _add_ranking(self, measured: dict[str, Any], scores: Floats) -> None:
        log, split, ranked = self.log, self.split, Ranking.of(scores, self.fraud)
        measured["average_precision"], measured["roc_auc"] = ranked.estimates(split.blocks)
        folds = range(split.folds.max() + 1)
        by_fold = [ranking.areas(*ranked.counts(split.folds == fold)) for fold in folds]
        measured["folds"]["average_precision"], measured["folds"]["roc_auc"] = np.array(by_fold).T
        measured["curves"] = ranked.curves()
        if self.schema.timed and (cards := log.payers[split.rows]).any():
            days = log.time[split.rows] // DAY
            daily = ranking.daily_card_precision(scores, self.fraud, days, cards, self.top)
            stretches = np.arange(len(daily)) * min(ranking.BLOCKS, len(daily)) // len(daily)
            measured["card_precision"] = ranking.total(daily / len(daily), stretches)
            parts = np.array_split(daily, min(len(by_fold), len(daily)))
            measured["folds"]["card_precision"] = [part.mean() for part in parts]
