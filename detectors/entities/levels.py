"""Learns the usual size of amounts in each group, such as a category or a currency."""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import FOREVER, Floats, Hashes, Ints, Mask, State
from detectors.entities.hashing import ABSENT
from detectors.entities.table import NOBODY, EntityTable

LEVEL, SPREAD, REFERENCE = range(3)
_ROW = np.dtype(
    [("key", "u8"), ("last_seen", "i8"), ("count", "f8"), ("level", "f8"), ("spread", "f8")]
)
_REFERENCE = np.dtype([("key", "u8"), ("level", "f8")])
# Set by judgement.
_CAPACITY = 100_000
_FEWEST = 10  # amounts, before a group has a level
_MOST_PULL = 3  # one amount counts as at most this many spreads from the level
_PRIOR_SPREAD, _LEAST_SPREAD = 0.8, 0.02


class Levels(EntityTable):
    """The robust mean of each group's logarithms of amounts, and their mean absolute deviation.

    These rest on about `memory` amounts. By default, the first group with a level is the
    `reference`.
    """

    def __init__(self, memory: int, reference: int = ABSENT) -> None:
        super().__init__(_ROW, _CAPACITY, FOREVER // 2)
        self._memory, self._reference = memory, np.array([(reference, np.nan)], _REFERENCE)

    def read(self, groups: Hashes, clock: Ints, logarithms: Floats, learn: Mask) -> Floats:
        """Return (3, n): each event's group's level and spread, and the reference's level."""
        out = np.full((3, len(groups)), np.nan)
        for run, places in self.find(groups, clock):
            events = groups[run], clock[run], logarithms[run], learn[run]
            _follow(self.rows, self._reference, places, *events, self._memory, out, run.start)
        return out

    def snapshot(self) -> State:
        return super().snapshot() | {"reference": self._reference.copy()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._reference = state["reference"].copy()


@njit(cache=True)
def _follow(
    rows: NDArray[Any],
    references: NDArray[Any],
    places: Ints,
    groups: Hashes,
    clock: Ints,
    logarithms: Floats,
    learn: Mask,
    memory: int,
    out: Floats,
    start: int,
) -> None:
    reference = references[0]
    for i in range(len(places)):
        if places[i] == NOBODY:
            continue
        row = rows[places[i]]
        row.key, row.last_seen = groups[i], clock[i]
        if row.count >= _FEWEST:
            reference.key = reference.key or row.key
            if reference.key == row.key:
                reference.level = row.level
            out[LEVEL, start + i], out[SPREAD, start + i] = row.level, row.spread
            out[REFERENCE, start + i] = reference.level
        if not (learn[i] and math.isfinite(logarithms[i])):
            continue
        row.count = min(row.count + 1, memory)
        if row.count == 1:
            row.level, row.spread = logarithms[i], _PRIOR_SPREAD
            continue
        change = logarithms[i] - row.level
        if row.count > _FEWEST:
            change = min(max(change, -_MOST_PULL * row.spread), _MOST_PULL * row.spread)
        row.level += change / row.count
        row.spread = max(row.spread + (abs(change) - row.spread) / (row.count + 1), _LEAST_SPREAD)
