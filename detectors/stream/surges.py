"""Scales counts down while everyone's are high, as on a sale day or in an issuer's outage."""

import numpy as np
from numba import njit

from detectors.arrays import Floats, Ints, Mask

# Set by judgement.
_RECENT, _USUAL = 300, 100_000  # events that the two means rest on
_MOST_PULL = 3  # a larger departure counts as this, so that an attack on a few is no surge
_DAMPING = 0.5


class Surges:
    """Divides a departure by how far its recent mean is above its usual one.

    A plain total is divided by its recent mean, since it also grows until its window is full.

    >>> departures = np.array([[0.2] * 5000 + [2.0] * 1000])
    >>> Surges(np.array([0]), np.array([False])).level(departures, np.zeros(6000, bool))
    >>> departures[0, [4999, 5000, -1]].round(1)
    array([0.2, 2. , 0.8])
    """

    def __init__(self, rows: Ints, are_totals: Mask) -> None:
        self.rows, self._are_totals = rows, are_totals
        self.states = np.zeros((len(rows), 3))  # the recent and the usual mean, and the count

    def level(self, features: Floats, misdated: Mask) -> None:
        """Change `features` (p, n) in place."""
        _level(features, self.rows, self._are_totals, misdated, self.states)


@njit(cache=True, error_model="numpy")
def _level(features: Floats, rows: Ints, are_totals: Mask, misdated: Mask, means: Floats) -> None:
    for index, row in enumerate(rows):
        values, (recent, usual, count) = features[row], means[index]
        for i in range(len(values)):
            value, most = values[i], float(_MOST_PULL)
            if value != value:
                continue
            if are_totals[index]:
                most = _MOST_PULL * (recent + 1) if count else np.inf
                values[i] *= (1 + _DAMPING) / (recent + _DAMPING) if count else np.nan
            else:
                values[i] *= min((usual + _DAMPING) / (recent + _DAMPING), 1.0)
            if not misdated[i]:
                count = min(count + 1, _USUAL)
                pull = min(max(value, 0.0), most)
                # While there are few events, the latest must count most.
                recent += (pull - recent) * (1 / min(count / 8 + 7 / 8, _RECENT))
                usual += (pull - usual) * (1 / count)
        means[index] = recent, usual, count
