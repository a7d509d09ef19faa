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
    """Each example's node on a map of the frauds, placed by the evidence of its features."""
    points = encoder(examples["features"].T)[encoder.evidence].T.astype(np.float64)
    return nearest(organise(points[examples["fraud"]], count), points)


def kinds_of_fraud(
    examples: Examples, nodes: Ints, variables: Variables, decisions: dict[str, Mask]
) -> list[dict[str, Any]]:
    """The largest first. `decisions` are each model's flags on `examples`."""
    fraud, weights = examples["fraud"], examples["weight"].astype(np.float64)
    values, rate = variables.values(examples), weights[fraud].sum() / weights.sum()
    genuine = np.random.default_rng(0).choice(
        np.flatnonzero(~fraud), 5000, p=weights[~fraud] / weights[~fraud].sum()
    )
    decisions = decisions | {"no model": ~np.any([*decisions.values()], axis=0)}
    kinds = []
    for node in np.unique(nodes[fraud]).tolist():
        own = fraud & (nodes == node)
        frauds, expected = weights[own].sum(), rate * weights[nodes == node].sum()
        traits = [
            _trait(v, a, b)
            for v, a, b in zip(variables.all, values[own].T, values[genuine].T, strict=True)
        ]
        traits = sorted(traits, key=lambda trait: -abs(trait["effect"]))[:_MOST_TRAITS]
        marked = [
            trait["words"]
            for trait in traits[:_MOST_SPOKEN]
            if abs(trait["effect"]) >= _LEAST_TRAIT
        ]
        kinds.append(
            {
                "node": node,
                "frauds": round(frauds),
                "expected": expected,
                "z_score": (frauds - expected) / np.sqrt(expected * (1 - rate)),
                "profile": "; ".join(marked) or "much like genuine events",
                "traits": traits,
                "caught_by": {
                    name: weights[own & flags].sum() / frauds for name, flags in decisions.items()
                },
            }
        )
    return sorted(kinds, key=lambda kind: -kind["frauds"])


def _trait(variable: Variable, own: Floats, genuine: Floats) -> dict[str, Any]:
    """The effect is how much likelier a fraud is to be above a genuine event than below it."""
    own, genuine = own[~np.isnan(own)], np.sort(genuine[~np.isnan(genuine)])
    if not (len(own) and len(genuine)):
        return {"variable": variable.name, "effect": 0.0, "words": ""}
    effect = float(
        (genuine.searchsorted(own) + genuine.searchsorted(own, "right")).mean() / len(genuine) - 1
    )
    if variable.code is None:
        level = "high" if effect > 0 else "low"
        ours, usual = (figure(float(np.median(column))) for column in (own, genuine))
        words = f"{variable.name} is {level} ({ours} against {usual})"
    else:
        shares = f"{own.mean():.0%} (against {genuine.mean():.0%})"
        words = f"{variable.spelled} is {variable.value} in {shares}".replace(
            " is [", " is one of ["
        )
    return {"variable": variable.name, "effect": effect, "words": words}
