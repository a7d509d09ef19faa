"""Chooses a model, a threshold and a budget on some events, and judges them on the others."""

from dataclasses import asdict
from typing import Any

import numpy as np

from dataflows.settings import Settings
from detectors.arrays import DAY
from detectors.classifiers.config import ModelConfig
from detectors.evaluation import operating, ranking
from detectors.evaluation.operating import THRESHOLDS
from detectors.training.offline import precision_on
from oddwatch.backtest.comparison import Comparison
from oddwatch.backtest.folds import Split
from oddwatch.console.toml import as_toml

_CLEARLY_BETTER = 1.02  # a threshold must beat the model's own decisions by this much
_ENOUGH = 0.98  # of the savings, for a budget


def model_line(recipe: ModelConfig) -> str:
    usual = asdict(ModelConfig()) | {"name": None}
    options = {key: value for key, value in asdict(recipe).items() if value != usual[key]}
    return f"model = {as_toml(options if len(options) > 1 else recipe.name)}"


def advise(comparison: Comparison, settings: Settings) -> dict[str, Any] | None:
    """None without costs, or if no label would have come in time to choose by."""
    record, split, gains = comparison.record, comparison.split, comparison.gains
    choosing, judging, rows = split.choosing, split.judging, split.rows
    if comparison.costs is None or not comparison.fraud[choosing].any():
        return None
    recipe = max(
        settings.classifier.recipes,
        key=lambda r: gains[choosing & record.decisions[r.shown_as][rows]].sum(),
    )
    probabilities, flagged = (
        record.probabilities[recipe.shown_as][rows],
        record.decisions[recipe.shown_as][rows],
    )
    parts = {"chosen_on": choosing, "judged_on": judging}
    curves = {
        name: operating.savings_by_threshold(probabilities[own], gains[own])
        for name, own in parts.items()
    }
    threshold, unchanged = settings.classifier.threshold, flagged
    own_savings = gains[choosing & flagged].sum()
    if curves["chosen_on"].max() > max(own_savings, _CLEARLY_BETTER * own_savings):
        threshold = float(THRESHOLDS[curves["chosen_on"].argmax()])
        flagged = probabilities > threshold
    lines = [
        "[classifier]",
        model_line(recipe),
        *([f"threshold = {threshold}"] if threshold else []),
    ]
    advice: dict[str, Any] = {"model": recipe.shown_as, "threshold": threshold, "budget": None}
    advice["by_threshold"] = {"thresholds": THRESHOLDS, **curves}

    if comparison.schema.timed and (flagged & choosing).any():
        raised = np.flatnonzero(flagged)
        values = probabilities[raised] * record.at_stake[rows[raised]]
        ranks = operating.ranks_in_day(values, record.time[rows[raised]] // DAY)
        advice["by_budget"] = by_budget = {
            name: operating.savings_by_budget(
                ranks[own[raised]], gains[raised][own[raised]], int(ranks.max()) + 1
            )
            for name, own in parts.items()
        }
        if (most := by_budget["chosen_on"].max()) > 0:
            advice["budget"] = budget = int(np.argmax(by_budget["chosen_on"] >= _ENOUGH * most)) + 1
            flagged = flagged.copy()
            flagged[raised[ranks >= budget]] = False
            lines += ["", "[alerts]", f"budget = {budget}"]

    blocks = np.unique(split.blocks[judging], return_inverse=True)[1]
    for name, own in (("savings", flagged), ("savings_unchanged", unchanged)):
        advice[name] = ranking.total(np.where(own, gains, 0)[judging], blocks)
    return (
        advice | {name: int(own.sum()) for name, own in parts.items()} | {"lines": "\n".join(lines)}
    )


def tune(split: Split) -> list[dict[str, Any]]:
    """For trees and for networks: each size tried, and the best one's figure on the tests."""
    trials, tuned = list(split.trainer.trials()), []
    for name in dict.fromkeys(recipe.name for recipe, _, _ in trials):
        own = [trial for trial in trials if trial[0].name == name]
        recipe, classifier, validated = max(own, key=lambda trial: trial[2])
        tuned.append(
            {
                "line": model_line(recipe),
                "validated": validated,
                "tested": precision_on(split.tests, classifier),
                "trials": [{"line": model_line(r), "validated": figure} for r, _, figure in own],
            }
        )
    return tuned
