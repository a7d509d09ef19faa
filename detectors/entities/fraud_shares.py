"""The share of known fraud among the labelled events of each key."""

import math
from enum import Enum
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import DAY, Hashes, Ints, Singles
from detectors.entities.history import FRAUD, RETRACTED
from detectors.entities.table import NOBODY, EntityTable


class Share(Enum):
    FRAUD_SHARE = 0
    RECENT_FRAUD_SHARE = 1  # labels fade with the age of their events


_ROW = np.dtype(
    [("key", "u8"), ("last_seen", "i8"), ("latest", "i8"), ("labels", "f8", 2), ("frauds", "f4", 2)]
)
# Set by judgement.
_FADES = 14 * DAY
_PRIOR_LABELS, _PRIOR_SHARE, _LEAST_SHARE = 2, 0.01, 0.001


class FraudShares(EntityTable):
    def __init__(self, capacity: int, expiry: int) -> None:
        super().__init__(_ROW, capacity, expiry)

    def read(self, keys: Hashes, clock: Ints, out: Singles) -> None:
        """Write each event's two smoothed shares to `out`."""
        for run, places in self.find(keys, clock):
            _read(self.rows, places, keys[run], clock[run], out, run.start)

    def learn(self, keys: Hashes, times: Ints, verdicts: Ints, now: int) -> None:
        """Take in labels, in any order, for events that happened at `times`."""
        for run, places in self.find(keys, np.full(len(keys), now)):
            _learn(self.rows, places, keys[run], times[run], verdicts[run], now)


@njit(inline="always")
def _coarse(share: float) -> float:
    """Round down to a power of two, or a model would tell its examples' dates by the drift."""
    return math.ldexp(0.5, math.frexp(max(share, _LEAST_SHARE))[1])


@njit(cache=True)
def _read(
    rows: NDArray[Any], places: Ints, keys: Hashes, clock: Ints, out: Singles, start: int
) -> None:
    for i in range(len(places)):
        if places[i] == NOBODY:
            out[0, start + i] = out[1, start + i] = _coarse(_PRIOR_SHARE)
            continue
        row = rows[places[i]]
        row.key, row.last_seen = keys[i], clock[i]
        fading = math.exp(-abs(clock[i] - row.latest) / _FADES) if row.labels[0] else 0.0
        for span, weight in enumerate((1.0, fading)):
            frauds = row.frauds[span] * weight + _PRIOR_LABELS * _PRIOR_SHARE
            out[span, start + i] = _coarse(frauds / (row.labels[span] * weight + _PRIOR_LABELS))


@njit(cache=True)
def _learn(
    rows: NDArray[Any], places: Ints, keys: Hashes, times: Ints, verdicts: Ints, now: int
) -> None:
    for i in range(len(places)):
        if places[i] == NOBODY:
            continue
        row, time = rows[places[i]], min(times[i], now)
        if row.key == 0:
            row.key, row.last_seen = keys[i], now
        if row.labels[0] == 0:
            row.latest = time
        fading = math.exp(-abs(time - row.latest) / _FADES)
        if time > row.latest:
            row.labels[1], row.frauds[1] = row.labels[1] * fading, row.frauds[1] * fading
            row.latest, fading = time, 1.0
        for span, weight in enumerate((1.0, fading)):
            if verdicts[i] == RETRACTED:
                row.frauds[span] = max(row.frauds[span] - weight, 0)
            else:
                row.labels[span] += weight
                row.frauds[span] += weight * (verdicts[i] == FRAUD)
