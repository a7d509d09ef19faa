"""Logistic regression with its tests, and the classic ways to select its variables."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc, expit, log_expit

from detectors.arrays import Floats, Mask
from detectors.classifiers.logistic import gradient_and_hessian

_RIDGE = 1e-4  # keeps collinear and separating variables finite
_ENTER, _STAY = 0.01, 0.05  # significance levels

Direction = Literal["forward", "backward", "stepwise"]


@dataclass(frozen=True)
class Regression:
    """A fitted logistic regression. The first coefficient is the intercept."""

    coefficients: Floats
    covariance: Floats

    @property
    def errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def statistics(self) -> Floats:
        """The Wald statistic of each coefficient."""
        return (self.coefficients / self.errors) ** 2

    @property
    def p_values(self) -> Floats:
        p_values: Floats = chdtrc(1, self.statistics)
        return p_values


def regress(variables: Floats, fraud: Mask) -> Regression:
    """Fit to `variables` (n, m) by Newton's method. Sampling by label moves only the intercept."""
    design = _with_intercept(variables)
    fitted, ridge = np.zeros(design.shape[1]), np.full(design.shape[1], _RIDGE)

    def likelihood(coefficients: Floats) -> float:
        return float(log_expit(np.where(fraud, 1, -1) * (design @ coefficients)).sum())

    reached = likelihood(fitted)
    for _ in range(50):
        gradient, hessian = gradient_and_hessian(design.T, fraud, fitted, ridge)
        step = np.linalg.solve(hessian, -gradient)
        while (new := likelihood(fitted + step)) < reached - 1e-6:
            step /= 2
        fitted, gain, reached = fitted + step, new - reached, new
        if gain < 1e-7:
            break
    return Regression(fitted, np.linalg.inv(hessian).astype(np.float64))


def select(variables: Floats, fraud: Mask, direction: Direction) -> list[int]:
    """Select variables, in order of entry. They enter by the score test and leave by Wald's."""
    chosen = list(range(variables.shape[1])) if direction == "backward" else []
    seen = set()
    while (current := frozenset(chosen)) not in seen:
        seen.add(current)
        fit = regress(variables[:, chosen], fraud)
        if direction != "forward" and chosen and fit.p_values[1:].max() > _STAY:
            del chosen[fit.statistics[1:].argmin()]
        elif direction != "backward":
            scores = _score_statistics(variables, chosen, fit, fraud)
            if chdtrc(1, scores.max()) < _ENTER:
                chosen.append(int(scores.argmax()))
    return chosen


def _with_intercept(variables: Floats) -> Floats:
    return np.column_stack([np.ones(len(variables)), variables])


def _score_statistics(variables: Floats, chosen: list[int], fit: Regression, fraud: Mask) -> Floats:
    design = _with_intercept(variables[:, chosen])
    probability = expit(design @ fit.coefficients)
    weighted = variables.T * (probability * (1 - probability))
    shared = weighted @ design
    variance = (weighted * variables.T).sum(axis=1) - (shared @ fit.covariance * shared).sum(axis=1)
    statistics: Floats = (variables.T @ (fraud - probability)) ** 2 / variance.clip(1e-2)
    statistics[chosen] = 0
    return statistics
