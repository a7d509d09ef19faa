"""Recognises an id that has come before."""

import numpy as np
from numba import njit

from detectors.arrays import Hashes, Mask, State
from detectors.entities.hashing import ABSENT, empty_table, slot_of


class RecentIds:
    """Remembers at least the last `horizon` distinct keys, and at most twice as many.

    >>> RecentIds(10).repeats(np.array([7, 8, 7], dtype=np.uint64))
    array([False, False,  True])
    """

    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self._older, self._newer = empty_table(0), empty_table(horizon)
        self._room = horizon
        self._older_keys: Hashes | None = None  # the same array each time is stored only once

    def repeats(self, keys: Hashes) -> Mask:
        """Remember `keys`, and mark those already known."""
        repeated = np.zeros(len(keys), dtype=bool)
        start = 0
        while start < len(keys):
            rows = slice(start, start + self._room)
            self._room -= _remember(self._older, self._newer, keys[rows], repeated[rows])
            if self._room == 0:
                self._older, self._newer = self._newer, empty_table(self._horizon)
                self._room, self._older_keys = self._horizon, None
            start = rows.stop
        return repeated

    def snapshot(self) -> State:
        if self._older_keys is None:
            self._older_keys = self._older.compress(self._older != ABSENT)
        return {"older": self._older_keys, "newer": self._newer.compress(self._newer != ABSENT)}

    def restore(self, state: State) -> None:
        self.repeats(state["older"])
        self.repeats(state["newer"])


@njit(cache=True)
def _remember(older: Hashes, newer: Hashes, keys: Hashes, repeated: Mask) -> int:
    added = 0
    for i in range(len(keys)):
        slot = slot_of(newer, keys[i])
        if newer[slot] == keys[i] or older[slot_of(older, keys[i])] == keys[i]:
            repeated[i] = True
        else:
            newer[slot] = keys[i]
            added += 1
    return added
