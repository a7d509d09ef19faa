"""How good a ranking and its decisions are, on a weighted sample of labelled events."""

import math
from dataclasses import dataclass

import numpy as np

from detectors.arrays import Floats, Mask
from detectors.classifiers.costs import Costs
from detectors.evaluation.ranking import Ranking, areas
from detectors.training.examples import Examples

_FEWEST_FRAUDS = 20


@dataclass(frozen=True)
class Quality:
    """Measures of a model's ranking and flags. Each is NaN if the sample cannot tell."""

    average_precision: float
    precision: float
    recall: float
    savings: float
    savings_share: float  # of what flagging exactly the right events would save; or the recall

    @classmethod
    def measure(
        cls, examples: Examples, scores: Floats, flagged: Mask, costs: Costs | None
    ) -> "Quality":
        fraud, weights = examples["fraud"], examples["weight"].astype(np.float64)
        caught = weights[fraud & flagged].sum()
        precision, recall = (_share(caught, weights[of].sum()) for of in (flagged, fraud))
        ranking = average_precision(examples, scores)
        return cls(ranking, precision, recall, *savings(examples, flagged, costs))


def savings(examples: Examples, flagged: Mask, costs: Costs | None) -> tuple[float, float]:
    """Return what the flags saved and its share of the most possible; or NaN and the recall."""
    gains, weights = examples["fraud"], examples["weight"].astype(np.float64)
    if costs:
        gains = gains * costs.at_stake(examples["size"], examples["loss"]) - costs.investigation
    saved = float((weights * gains)[flagged].sum())
    return saved if costs else math.nan, _share(saved, (weights * gains.clip(0)).sum())


REBUILD_CAUSES = ("growth", "errors", "savings", "inputs")


@dataclass(frozen=True)
class ModelStatus:
    """One model's version and quality, for reports and metrics."""

    name: str
    version: int  # 0 until it has been trained
    proved: bool
    quality: Quality | None
    input_drift: float
    rebuilds: dict[str, int]  # by cause, since this process started


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _areas(examples: Examples, scores: Floats) -> tuple[Floats, Floats]:
    ranking = Ranking.of(scores, examples["fraud"], examples["weight"].astype(np.float64))
    return areas(*ranking.counts())


def average_precision(examples: Examples, scores: Floats) -> float:
    return float(_areas(examples, scores)[0])


def has_proved_itself(examples: Examples, scores: Floats, *, already: bool) -> bool:
    """Return whether `scores` rank fraud better than chance, and as well as the distance does.

    The bars, set by judgement, are lower for a model that has `already` passed, so that noise does
    not switch it on and off.
    """
    frauds = int(examples["fraud"].sum())
    fewer = min(frauds, len(examples) - frauds)
    if fewer < _FEWEST_FRAUDS:
        return already
    precision, auc = _areas(examples, scores)
    standard_error = 1 / math.sqrt(12 * fewer)  # of the AUC of a random ranking
    beats_chance = auc - 0.5 > (2 if already else 4) * standard_error
    by_distance = average_precision(examples, examples["distance"].astype(np.float64))
    return bool(beats_chance and precision >= by_distance * (0.8 if already else 1))


def thresholds_for_rates(examples: Examples, scores: Floats, rates: Floats) -> Floats:
    """Return, for each rate, the score that at most that share of genuine events exceeds."""
    genuine = ~examples["fraud"]
    order = np.argsort(-scores[genuine])
    above = examples["weight"][genuine][order].cumsum(dtype=np.float64)
    if not len(above):
        return np.full(len(rates), math.inf)
    thresholds: Floats = scores[genuine][order[above.searchsorted(rates * above[-1], side="right")]]
    return thresholds
