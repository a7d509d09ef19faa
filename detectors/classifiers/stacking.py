"""Combines the members' log-odds into one calibrated log-odds of fraud."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from detectors.arrays import Floats, Ints, Mask
from detectors.classifiers.config import Combination
from detectors.classifiers.logistic import gradient_and_hessian
from detectors.classifiers.scorers import Linear

# Set by judgement. The penalties keep the fit near the members' mean while labels are few.
_SLOPE_PENALTY, _INTERCEPT_PENALTY = 100, 1
_NEWTON_STEPS = 12
_SELECTED = 5  # members that vote under "select"


@dataclass(frozen=True)
class Stacker:
    """A logistic regression on the members' log-odds or, if there are `voters`, on their vote.

    With one member this is Platt's (1999) calibration, and with more it is stacking (Wolpert 1992).
    """

    line: Linear
    voters: Ints | None = None

    @classmethod
    def fit(
        cls,
        log_odds: Floats,
        fraud: Mask,
        weights: Floats,
        how: Combination,
        prior: float,
        shares: Floats | None = None,
    ) -> "Stacker":
        """Fit to `log_odds` (members, n) on examples that the members had not yet learned from.

        `prior` is the intercept to expect, and `shares` are the slopes, by default equal ones.
        """
        voters = np.arange(len(log_odds))
        if how != "vote":
            stacked = _regress(log_odds, fraud, weights, prior, shares)
            if how == "stacking":
                return cls(stacked)
            voters = np.argsort(-stacked.weights, kind="stable")[:_SELECTED]
        return cls(_regress(_vote(log_odds, voters), fraud, weights, prior), voters)

    @property
    def active_members(self) -> Ints:
        """The members whose log-odds affect the result."""
        return np.flatnonzero(self.line.weights) if self.voters is None else self.voters

    def __call__(self, log_odds: Floats) -> Floats:
        return self.line(log_odds if self.voters is None else _vote(log_odds, self.voters))


def _vote(log_odds: Floats, voters: Ints) -> Floats:
    for_fraud = (log_odds[voters] > 0).sum(axis=0, keepdims=True)
    margin: Floats = logit((for_fraud + 0.5) / (len(voters) + 1))
    return margin


def _regress(
    inputs: Floats, fraud: Mask, weights: Floats, intercept: float, slopes: Floats | None = None
) -> Linear:
    """Fit a weighted logistic regression by Newton's method, allowing no negative slope."""
    k = len(inputs)
    design = np.vstack([inputs, np.ones(inputs.shape[1])])
    start = np.append(np.full(k, 1 / k) if slopes is None else slopes, intercept)
    penalty = np.append(np.full(k, _SLOPE_PENALTY), _INTERCEPT_PENALTY)
    fitted, free = start.copy(), np.ones(k + 1, dtype=bool)
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = gradient_and_hessian(design, fraud, fitted, penalty, start, weights)
        free[:k] = (fitted[:k] > 0) | (gradient[:k] < 0)
        step = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        # Far from the optimum, a full step overshoots.
        fitted[free] -= step / max(1, np.abs(step).max(), 2 * abs(step[:-1].sum()))
        fitted[:k] = fitted[:k].clip(0)
        if np.abs(step).max() < 1e-3:
            break
    return Linear(fitted[:k], float(fitted[k]))
