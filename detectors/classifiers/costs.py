"""What a fraud would cost, and when looking into an event pays."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from scipy.special import chdtrc, expit

from detectors.arrays import Floats, Singles

_DISTANCES = np.append(0, np.geomspace(0.01, 1e6, 1000))


@dataclass(frozen=True)
class Costs:
    """A caught fraud saves `miss`. Every alert, right or wrong, costs `investigation`."""

    miss: float | Literal["amount", "learned"]
    investigation: float

    def at_stake(self, sizes: Floats | Singles, losses: Floats | Singles | None = None) -> Floats:
        """The loss if each event is fraud. A learned loss that is unknown counts as the amount."""
        if self.miss == "learned" and losses is not None:
            return np.where(np.isnan(losses), sizes, losses).astype(np.float64)
        return np.full(len(sizes), sizes if isinstance(self.miss, str) else self.miss, np.float64)

    def expected_saving(self, log_odds: Floats, at_stake: Floats) -> Floats:
        """
        >>> Costs(2640, 203).expected_saving(np.array([0.0]), np.array([2640.0]))
        array([1117.])
        """
        savings: Floats = expit(log_odds) * at_stake - self.investigation
        return savings


def guessed_log_odds(distances: Floats, p: int) -> Floats:
    """Distances on the classifier's scale: one in a thousand, times the root of their rarity.

    This approaches even odds, so it keeps the order of distances but never claims fraud.
    """
    return np.interp(distances, _DISTANCES, _guesses(p))


@cache
def _guesses(p: int) -> Floats:
    rarity = -np.log(np.maximum(chdtrc(p, _DISTANCES), 1e-300))
    guesses: Floats = -np.logaddexp(np.log(1000) - rarity / 2, 1 / np.sqrt(1 + _DISTANCES))
    return guesses
