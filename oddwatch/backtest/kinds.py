"""Groups the frauds into kinds, and says who catches each."""

from typing import Any

import numpy as np

from dataflows.alerts.wording import figure
from detectors.arrays import Floats, Ints, Mask
from detectors.classifiers.encoder import Encoder
from detectors.explanation.kohonen import nearest, organise
from detectors.training.examples import Examples
from oddwatch.backtest.variables import Variable, Variables

_MOST_TRAITS, _MOST_SPOKEN = 6, 3
_LEAST_TRAIT = 0.25


def map_of_fraud(examples: Examples, encoder: Encoder, count: int) -> Ints:
    """Return each example's node on a self-organising map of the frauds' encoded features."""
    points = encoder(examples["features"].T)[encoder.evidence].T.astype(np.float64)
    return nearest(organise(points[examples["fraud"]], count), points)


def kinds_of_fraud(
    examples: Examples, nodes: Ints, variables: Variables, decisions: dict[str, Mask]
) -> list[dict[str, Any]]:
    """Describe each kind, largest first. `decisions` are each model's flags on `examples`."""
    fraud, weights = examples["fraud"], examples["weight"].astype(np.float64)
    values, rate = variables.values(examples), weights[fraud].sum() / weights.sum()
    chances = weights[~fraud] / weights[~fraud].sum()
    genuine = np.random.default_rng(0).choice(np.flatnonzero(~fraud), 5000, p=chances)
    decisions = decisions | {"no model": ~np.any([*decisions.values()], axis=0)}
    kinds = []
    for node in np.unique(nodes[fraud]).tolist():
        in_kind = fraud & (nodes == node)
        frauds, expected = weights[in_kind].sum(), rate * weights[nodes == node].sum()
        every_trait = map(_trait, variables.all, values[in_kind].T, values[genuine].T)
        traits = sorted(every_trait, key=lambda trait: -abs(trait["effect"]))[:_MOST_TRAITS]
        marked = [t["words"] for t in traits[:_MOST_SPOKEN] if abs(t["effect"]) >= _LEAST_TRAIT]
        caught = {
            name: weights[in_kind & flags].sum() / frauds for name, flags in decisions.items()
        }
        kinds.append(
            {
                "node": node,
                "frauds": round(frauds),
                "expected": expected,
                "z_score": (frauds - expected) / np.sqrt(expected * (1 - rate)),
                "profile": "; ".join(marked) or "much like genuine events",
                "traits": traits,
                "caught_by": caught,
            }
        )
    return sorted(kinds, key=lambda kind: -kind["frauds"])


def _trait(variable: Variable, frauds: Floats, genuine: Floats) -> dict[str, Any]:
    """Compare frauds with genuine events. The effect is P(fraud is higher) − P(it is lower)."""
    frauds, genuine = frauds[~np.isnan(frauds)], np.sort(genuine[~np.isnan(genuine)])
    if not (len(frauds) and len(genuine)):
        return {"variable": variable.name, "effect": 0.0, "words": ""}
    ranks = genuine.searchsorted(frauds) + genuine.searchsorted(frauds, "right")
    effect = float(ranks.mean() / len(genuine) - 1)
    if variable.code is None:
        level = "high" if effect > 0 else "low"
        ours, usual = (figure(float(np.median(column))) for column in (frauds, genuine))
        words = f"{variable.name} is {level} ({ours} against {usual})"
    else:
        shares = f"{frauds.mean():.0%} (against {genuine.mean():.0%})"
        verb = "is one of" if variable.value.startswith("[") else "is"
        words = f"{variable.spelled} {verb} {variable.value} in {shares}"
    return {"variable": variable.name, "effect": effect, "words": words}
