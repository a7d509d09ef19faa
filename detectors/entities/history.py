"""What labels have revealed about each entity."""

import math
from enum import IntEnum
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import DAY, Floats, Hashes, Ints, Mask, Singles
from detectors.entities.table import NOBODY, EntityTable


class LabelFeature(IntEnum):
    """The features that an entity's labels give."""

    OVER_GENUINE = 0  # the amount over the mean of its confirmed genuine amounts
    LARGE_AMOUNTS = 1  # its recent events far above that mean, labelled or not
    FRAUD_RUN = 2  # its known frauds since the last event known to be genuine
    FRAUD_RUN_DAYS = 3  # since the first of those
    DAYS_SINCE_FRAUD = 4  # at most LONG_AGO, which also stands for never
    KNOWN_FRAUDS = 5  # fading with age
    FRAUD_AMOUNT = 6  # the amount of its last known fraud, over its genuine mean


GENUINE, FRAUD, RETRACTED = range(3)  # the last is genuine, after having been called fraud
LONG_AGO = 120.0

_HISTORY = np.dtype(
    [
        ("key", "u8"),
        ("last_seen", "i8"),
        ("last_genuine", "i8"),
        ("last_fraud", "i8"),
        ("run_start", "i8"),
        ("last_large", "i8"),
        ("genuine", "f4"),
        ("genuine_amount", "f4"),
        ("frauds", "f4"),
        ("run", "f4"),
        ("large", "f4"),
        ("fraud_amount", "f4"),
    ],
    align=True,
)
# Set by judgement, with the benchmark sets in view.
_MEMORY = 64  # genuine amounts
_LARGE = 2.5  # times the genuine mean
_LARGE_FADES, _FRAUD_FADES = 7 * DAY, 30 * DAY


class Histories(EntityTable):
    """The label history of each value of one entity field."""

    def __init__(self, capacity: int, expiry: int) -> None:
        super().__init__(_HISTORY, capacity, expiry)

    def read(
        self, entities: Hashes, clock: Ints, sizes: Floats, misdated: Mask, out: Singles
    ) -> None:
        """Write the next events' label features to `out`. Misdated ones are not counted."""
        for run, places in self.find(entities, clock):
            events = entities[run], clock[run], sizes[run], misdated[run]
            _read(self.rows, places, *events, out, run.start)

    def forget_amounts(self) -> None:
        self.clear("genuine_amount", "large", "fraud_amount")
        self.rows["genuine"] = self.rows["genuine"].clip(max=1)

    def learn(self, entities: Hashes, times: Ints, sizes: Floats, verdicts: Ints, now: int) -> None:
        """Take in labels, in any order, for events that happened at `times`."""
        for run, places in self.find(entities, np.full(len(entities), now)):
            _learn(self.rows, places, entities[run], times[run], sizes[run], verdicts[run], now)


@njit(cache=True, error_model="numpy")
def _read(
    rows: NDArray[Any],
    places: Ints,
    entities: Hashes,
    clock: Ints,
    sizes: Floats,
    misdated: Mask,
    out: Singles,
    start: int,
) -> None:
    for i in range(len(places)):
        ratio, large, run, run_days, days_since, frauds = np.nan, 0.0, 0.0, 0.0, LONG_AGO, 0.0
        fraud_ratio = 0.0
        if places[i] != NOBODY:
            row, now = rows[places[i]], clock[i]
            row.key, row.last_seen = entities[i], now
            if row.genuine_amount > 0:
                ratio = sizes[i] / row.genuine_amount
            if row.large:
                large = row.large * math.exp(-abs(now - row.last_large) / _LARGE_FADES)
            if ratio > _LARGE and row.genuine >= 3 and not misdated[i]:
                row.large, row.last_large = large + 1, now
            if row.frauds:
                fraud_ratio = row.fraud_amount / (row.genuine_amount or np.inf)
                since = abs(now - row.last_fraud)
                frauds = row.frauds * math.exp(-since / _FRAUD_FADES)
                days_since = min(since / DAY, LONG_AGO)
                run, run_days = row.run, abs(now - row.run_start) / DAY if row.run else 0.0
        values = ratio, large, run, run_days, days_since, frauds, fraud_ratio
        for feature, value in enumerate(values):
            out[feature, start + i] = value


@njit(cache=True, error_model="numpy")
def _learn(
    rows: NDArray[Any],
    places: Ints,
    entities: Hashes,
    times: Ints,
    sizes: Floats,
    verdicts: Ints,
    now: int,
) -> None:
    for i in range(len(places)):
        if places[i] == NOBODY:
            continue
        row, time = rows[places[i]], min(times[i], now)
        if row.key == 0:
            row.key, row.last_seen = entities[i], now
        weight = math.exp(-abs(time - row.last_fraud) / _FRAUD_FADES) if row.frauds else 0.0
        if verdicts[i] == FRAUD:
            if row.frauds == 0 or time > row.last_fraud:
                row.frauds, row.last_fraud = row.frauds * weight + 1, time
                row.fraud_amount = sizes[i]
            else:
                row.frauds += weight
            if row.genuine == 0 or time >= row.last_genuine:
                row.run_start = min(row.run_start, time) if row.run else time
                row.run += 1
            continue
        if verdicts[i] == RETRACTED:
            row.frauds = row.frauds - weight if row.frauds - weight > 1e-3 else 0
            if row.run and time >= row.run_start:
                row.run -= 1
        elif time > row.last_fraud:
            row.run = 0
        row.last_genuine = max(row.last_genuine, time) if row.genuine else time
        row.genuine = min(row.genuine + 1, _MEMORY)
        row.genuine_amount += (sizes[i] - row.genuine_amount) / (
            row.genuine if row.genuine_amount else 1
        )
