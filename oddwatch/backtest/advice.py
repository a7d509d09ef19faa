"""Chooses a model, a threshold and a budget on some events, and judges them on the others."""

from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np

from dataflows.settings import Settings
from detectors.arrays import DAY
from detectors.classifiers.config import ModelConfig
from detectors.evaluation import operating, ranking
from detectors.evaluation.operating import THRESHOLDS
from detectors.training.offline import Trial, precision_on
from oddwatch.backtest.comparison import Comparison
from oddwatch.backtest.folds import Split
from oddwatch.console.toml import as_toml

_CLEARLY_BETTER = 1.02  # a threshold must beat the model's own decisions by this much
_ENOUGH = 0.98  # of the savings, for a budget


def model_line(config: ModelConfig) -> str:
    """Return the line of TOML that configures this model."""
    usual = asdict(ModelConfig()) | {"name": None}
    options = {key: value for key, value in asdict(config).items() if value != usual[key]}
    return f"model = {as_toml(options if len(options) > 1 else config.name)}"


def advise(comparison: Comparison, settings: Settings) -> dict[str, Any] | None:
    """Recommend settings. Return None without costs, or if no fraud label came in time."""
    log, split, gains = comparison.log, comparison.split, comparison.gains
    choosing, judging, rows = split.choosing, split.judging, split.rows
    if comparison.costs is None or not comparison.fraud[choosing].any():
        return None
    configs = {config.shown_as: config for config in settings.classifier.models}
    best = max(configs, key=lambda name: gains[choosing & log.decisions[name][rows]].sum())
    probabilities, flagged = log.probabilities[best][rows], log.decisions[best][rows]
    parts = {"chosen_on": choosing, "judged_on": judging}
    curves = {
        name: operating.savings_by_threshold(probabilities[part], gains[part])
        for name, part in parts.items()
    }
    threshold, unchanged = settings.classifier.threshold, flagged
    as_configured = gains[choosing & flagged].sum()
    if curves["chosen_on"].max() > max(as_configured, _CLEARLY_BETTER * as_configured):
        threshold = float(THRESHOLDS[curves["chosen_on"].argmax()])
        flagged = probabilities > threshold
    lines = ["[classifier]", model_line(configs[best])]
    if threshold:
        lines.append(f"threshold = {threshold}")
    advice: dict[str, Any] = {"model": best, "threshold": threshold, "budget": None}
    advice["by_threshold"] = {"thresholds": THRESHOLDS, **curves}

    if comparison.schema.timed and (flagged & choosing).any():
        raised = np.flatnonzero(flagged)
        values = probabilities[raised] * log.at_stake[rows[raised]]
        ranks = operating.ranks_in_day(values, log.time[rows[raised]] // DAY)
        advice["by_budget"] = by_budget = {}
        for name, part in parts.items():
            kept, largest = part[raised], int(ranks.max()) + 1
            by_budget[name] = operating.savings_by_budget(ranks[kept], gains[raised][kept], largest)
        if (most := by_budget["chosen_on"].max()) > 0:
            advice["budget"] = budget = int(np.argmax(by_budget["chosen_on"] >= _ENOUGH * most)) + 1
            flagged = flagged.copy()
            flagged[raised[ranks >= budget]] = False
            lines += ["", "[alerts]", f"budget = {budget}"]

    blocks = np.unique(split.blocks[judging], return_inverse=True)[1]
    for name, flags in (("savings", flagged), ("savings_unchanged", unchanged)):
        advice[name] = ranking.total(np.where(flags, gains, 0)[judging], blocks)
    counts = {name: int(part.sum()) for name, part in parts.items()}
    return advice | counts | {"lines": "\n".join(lines)}


def tune(split: Split) -> list[dict[str, Any]]:
    """Search the sizes of trees and of networks, and test the best of each."""
    tuned = []
    for _, group in groupby(split.trainer.trials(), key=lambda trial: trial.config.name):
        trials = list(group)
        best = max(trials, key=lambda trial: trial.precision)
        tested = precision_on(split.tests, best.classifier)
        tuned.append(_described(best) | {"tested": tested, "trials": list(map(_described, trials))})
    return tuned


def _described(trial: Trial) -> dict[str, Any]:
    return {"line": model_line(trial.config), "validated": trial.precision}
