"""Learns what a fraud costs, where that is not simply its amount."""

from collections.abc import Generator
from typing import Any

import numpy as np
from river.linear_model import BayesianLinearRegression

from detectors.arrays import Mask, Singles
from detectors.classifiers.scorers import Linear, LossModel

_FEWEST_LOSSES, _MOST_LOSSES = 20, 1000


def fit_loss(
    sizes: Singles, encoded: Singles, losses: Singles
) -> Generator[None, None, LossModel | None]:
    """Regress the latest known losses on their frauds' features, yielding now and then."""
    known: Mask = ~np.isnan(losses)
    if known.sum() < _FEWEST_LOSSES:
        return None
    unit, size_unit = (float(np.abs(values[known]).mean()) or 1 for values in (losses, sizes))
    # Larger inputs need smaller weights, which frees the amount and the constant from the prior.
    inputs = np.vstack([100 * sizes / size_unit, np.full(len(sizes), 100), encoded]).T
    regression = BayesianLinearRegression(alpha=100)  # exact, with no step size to tune
    for count, row in enumerate(np.flatnonzero(known)[-_MOST_LOSSES:], 1):
        regression.learn_one(dict(enumerate(inputs[row].tolist())), float(losses[row]) / unit)
        if count % 50 == 0:
            yield
    # The prediction for each unit vector is the weight of that input.
    basis: list[Any] = [dict(enumerate(row)) for row in np.eye(inputs.shape[1]).tolist()]
    weights = unit * np.array([regression.predict_one(x) for x in basis])
    return LossModel(100 * weights[0] / size_unit, Linear(weights[2:], 100 * weights[1]))
