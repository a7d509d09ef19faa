"""A bounded table of entity profiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import Floats, Hashes, Ints, State
from detectors.entities import habits
from detectors.entities.habits import DEPARTURE, POPULATION, PROFILE, Readings, Signal
from detectors.entities.hashing import ABSENT, empty_table, slot_of

_FIRST_ROOM = 1024
_SIGNALS = len(Signal)


@dataclass(frozen=True)
class Visits:
    """Events as one entity field sees them. Each array has an entry per event."""

    entity: Hashes
    counterpart: Hashes
    time: Ints
    clock: Ints
    size: Floats  # the amount without its sign


class Profiles:
    """Profiles of up to `capacity` entities, each forgotten after `expiry` without an event.

    A full table drops the quarter that has been silent longest.
    """

    def __init__(self, capacity: int, expiry: int) -> None:
        self._capacity, self._expiry = capacity, expiry
        self._population = np.zeros(1, dtype=POPULATION)
        self._arrange(np.zeros(0, dtype=PROFILE), min(_FIRST_ROOM, capacity))

    def __len__(self) -> int:
        return self._used

    def read(self, visits: Visits) -> Readings:
        """Compare each event with its entity's earlier ones, in order, and learn from it."""
        readings = np.zeros((len(visits.entity), _SIGNALS, 3), dtype=np.float32)
        done = 0
        while True:
            done, self._used = _visit(
                (self._keys, self._places, self._rows, self._population),
                (visits.entity, visits.counterpart, visits.time, visits.clock, visits.size),
                readings,
                done,
                self._used,
                self._expiry,
            )
            if done == len(readings):
                return readings
            self._make_room(int(visits.clock[done]))

    def _make_room(self, clock: int) -> None:
        last_seen = self._rows["last_seen"]
        kept = np.flatnonzero(last_seen >= clock - self._expiry)
        most = self._capacity * 3 // 4
        if len(kept) > most and len(self._rows) >= self._capacity:
            kept = kept[np.argsort(last_seen[kept], kind="stable")[len(kept) - most :]]
        self._arrange(self._rows.take(kept), min(max(2 * len(kept), _FIRST_ROOM), self._capacity))

    def _arrange(self, rows: NDArray[Any], room: int) -> None:
        self._used, self._rows = len(rows), np.zeros(room, dtype=PROFILE)
        self._rows[: len(rows)] = rows
        self._keys = empty_table(room)
        self._places = np.zeros(len(self._keys), dtype=np.int32)
        _index(self._keys, self._places, rows["key"].copy())

    def snapshot(self) -> State:
        return {
            "rows": self._rows[: self._used].copy(),
            "room": len(self._rows),
            "population": self._population.copy(),
        }

    def restore(self, state: State) -> None:
        self._population = state["population"].copy()
        self._arrange(state["rows"], state["room"])


@njit(cache=True)
def _index(keys: Hashes, places: NDArray[np.int32], entities: Hashes) -> None:
    for place in range(len(entities)):
        slot = slot_of(keys, entities[place])
        keys[slot], places[slot] = entities[place], place


@njit(cache=True)
def _visit(
    table: tuple[Hashes, NDArray[np.int32], NDArray[Any], NDArray[Any]],
    visits: tuple[Hashes, Hashes, Ints, Ints, Floats],
    readings: Readings,
    start: int,
    used: int,
    expiry: int,
) -> tuple[int, int]:
    """Go on from event `start` until the table is full. Return the events done and rows used."""
    keys, places, rows, populations = table
    entities, counterparts, times, clocks, sizes = visits
    blank, population = np.zeros(1, dtype=rows.dtype), populations[0]
    for i in range(start, len(entities)):
        reading = readings[i]
        if entities[i] == ABSENT:
            for signal in range(_SIGNALS):
                reading[signal, DEPARTURE] = np.nan
            continue
        slot = slot_of(keys, entities[i])
        if keys[slot] == ABSENT:
            if used == len(rows):
                return i, used
            keys[slot], places[slot] = entities[i], used
            used += 1
        profile = rows[places[slot]]
        # A profile from far ahead of the clock was made before the clock was put right.
        if abs(clocks[i] - profile.last_seen) > expiry:
            rows[places[slot]] = blank[0]
        profile.key = entities[i]

        habits.count_in(population)
        habits.compare_pace(profile, population, times[i], min(times[i], clocks[i]), reading)
        habits.compare_time_of_day(profile, population, times[i], reading)
        habits.compare_amount(profile, sizes[i], reading)
        if counterparts[i] != ABSENT:
            habits.compare_counterpart(profile, counterparts[i], reading)
        profile.events += 1
    return len(entities), used
