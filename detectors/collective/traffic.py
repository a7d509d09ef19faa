"""Each value's share of recent events, in a fixed amount of memory."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import Floats, Hashes, Ints, State

_SLOTS = 1 << 16


class Traffic:
    """Counts one field's values in this `horizon` and the last.

    Values that share a slot add up, which can only make a link look more like chance.
    """

    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self._counts = np.zeros((_SLOTS, 2), np.uint32)
        self._totals = np.zeros(3, np.int64)  # of both spans, and when the current one began

    def shares(self, keys: Hashes, clock: Ints) -> Floats:
        """Count the next events. Each gets its value's share so far, itself included."""
        return _count(self._counts, self._totals, keys, clock, self._horizon)

    def snapshot(self) -> State:
        return {"counts": self._counts.copy(), "totals": self._totals.copy()}

    def restore(self, state: State) -> None:
        self._counts, self._totals = state["counts"].copy(), state["totals"].copy()


@njit(cache=True, error_model="numpy")
def _count(
    counts: NDArray[np.uint32], totals: Ints, keys: Hashes, clock: Ints, horizon: int
) -> Floats:
    shares = np.zeros(len(keys))
    current, last, since = totals
    for i in range(len(keys)):
        # Starting a span costs time, so a thin stream goes on with the one it has.
        if (abs(clock[i] - since) >= horizon and current >= 1000) or current >= 2**31:
            for slot in range(len(counts)):
                counts[slot, 0], counts[slot, 1] = 0, counts[slot, 0]
            current, last, since = 0, current, clock[i]
        place = (keys[i] >> np.uint64(24)) & np.uint64(_SLOTS - 1)
        counts[place, 0] += 1
        current += 1
        shares[i] = (counts[place, 0] + counts[place, 1]) / (current + last)
    totals[0], totals[1], totals[2] = current, last, since
    return shares
