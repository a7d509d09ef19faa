"""The cost of a missed fraud, and the expected saving from investigating an event."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from scipy.special import chdtrc, expit

from detectors.arrays import Floats, Singles

_DISTANCES = np.append(0, np.geomspace(0.01, 1e6, 1000))


@dataclass(frozen=True)
class Costs:
    """A caught fraud saves `miss` plus `fixed`. Every alert costs `investigation`."""

    miss: float | Literal["amount", "learned"]
    investigation: float
    fixed: float = 0.0

    def at_stake(self, sizes: Floats | Singles, losses: Floats | Singles | None = None) -> Floats:
        """Return each event's loss if it is fraud. An unknown loss counts as the amount."""
        if self.miss == "learned" and losses is not None:
            return np.where(np.isnan(losses), sizes, losses).astype(np.float64) + self.fixed
        miss = sizes if isinstance(self.miss, str) else self.miss
        return np.full(len(sizes), miss, np.float64) + self.fixed

    def expected_saving(self, log_odds: Floats, at_stake: Floats) -> Floats:
        """Return the probability of fraud times the loss, less the cost of investigating.

        >>> Costs(2640, 203).expected_saving(np.array([0.0]), np.array([2640.0]))
        array([1117.])
        """
        savings: Floats = expit(log_odds) * at_stake - self.investigation
        return savings


def guessed_log_odds(distances: Floats, p: int) -> Floats:
    """Convert distances to log-odds of fraud, for events that no classifier decides.

    The odds are 1 in 1,000, a prior set by judgement, divided by the square root of the distance's
    p-value. They level off below even odds, so the order is kept but fraud is never claimed.
    """
    return np.interp(distances, _DISTANCES, _guesses(p))


@cache
def _guesses(p: int) -> Floats:
    rarity = -np.log(np.maximum(chdtrc(p, _DISTANCES), 1e-300))
    guesses: Floats = -np.logaddexp(np.log(1000) - rarity / 2, 1 / np.sqrt(1 + _DISTANCES))
    return guesses
