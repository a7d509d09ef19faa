"""Chooses a model, a threshold and a budget on some events, and judges them on the others."""

from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np

from dataflows.settings import Settings
from detectors.arrays import DAY, Ints, Mask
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
    """Choose settings, and recommend them if they beat the configured ones on held-out events.

    Return None without costs, or if no fraud label came in time.
    """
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
    threshold = settings.classifier.threshold
    as_configured = gains[choosing & flagged].sum()
    if curves["chosen_on"].max() > max(as_configured, _CLEARLY_BETTER * as_configured):
        threshold = float(THRESHOLDS[curves["chosen_on"].argmax()])
        flagged = probabilities > threshold
    advice: dict[str, Any] = {"model": best, "threshold": threshold, "budget": None}
    advice["by_threshold"] = {"thresholds": THRESHOLDS, **curves}

    if comparison.schema.timed and (flagged & choosing).any():
        ranks = _ranks_in_day(comparison, best, flagged)
        advice["by_budget"] = by_budget = {}
        for name, part in parts.items():
            kept, largest = part & flagged, int(ranks.max()) + 1
            by_budget[name] = operating.savings_by_budget(ranks[kept], gains[kept], largest)
        if (most := by_budget["chosen_on"].max()) > 0:
            advice["budget"] = budget = int(np.argmax(by_budget["chosen_on"] >= _ENOUGH * most)) + 1
            flagged = flagged & (ranks < budget)

    configured = settings.classifier.model.shown_as
    unchanged = log.decisions[configured][rows]
    if comparison.schema.timed and settings.alerts.budget:
        unchanged = unchanged & (
            _ranks_in_day(comparison, configured, unchanged) < settings.alerts.budget
        )
    blocks = np.unique(split.blocks[judging], return_inverse=True)[1]
    for name, flags in (("savings", flagged), ("savings_unchanged", unchanged)):
        advice[name] = ranking.total(np.where(flags, gains, 0)[judging], blocks)
    advice |= {name: int(part.sum()) for name, part in parts.items()}
    advice["change"], advice["tried"] = (
        advice["savings"].value > advice["savings_unchanged"].value,
        None,
    )
    if not advice["change"]:
        advice["tried"] = {key: advice[key] for key in ("model", "threshold", "budget", "savings")}
        advice |= {"model": configured, "savings": advice["savings_unchanged"]}
        advice |= {"threshold": settings.classifier.threshold, "budget": settings.alerts.budget}
    return advice | {
        "lines": _lines(configs[advice["model"]], advice["threshold"], advice["budget"])
    }


def _lines(model: ModelConfig, threshold: float | None, budget: int | None) -> str:
    lines = ["[classifier]", model_line(model)]
    if threshold:
        lines.append(f"threshold = {threshold}")
    if budget:
        lines += ["", "[alerts]", f"budget = {budget}"]
    return "\n".join(lines)


def _ranks_in_day(comparison: Comparison, model: str, flagged: Mask) -> Ints:
    """Rank a model's flags of each day by their expected value, from 0. Other events get -1."""
    log, rows = comparison.log, comparison.split.rows[flagged]
    values = log.probabilities[model][rows] * log.at_stake[rows]
    ranks = np.full(len(flagged), -1)
    ranks[flagged] = operating.ranks_in_day(values, log.time[rows] // DAY)
    return ranks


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
