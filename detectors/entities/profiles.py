"""A bounded table of entity profiles."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import Hashes, Ints, State
from detectors.entities.habits import (
    NOBODY,
    POPULATION,
    PROFILE,
    READINGS,
    Readings,
    Visits,
    compare,
)
from detectors.entities.hashing import ABSENT, empty_table, slot_of

_FIRST_ROOM = 1024


class Profiles:
    """Profiles of up to `capacity` entities, each forgotten after `expiry` without an event.

    A full table drops the quarter that has been silent longest.
    """

    _rows: NDArray[Any]
    _used: int
    _keys: Hashes  # with `_places`, an index from key to row
    _places: NDArray[np.int32]

    def __init__(self, capacity: int, expiry: int) -> None:
        self._capacity, self._expiry = capacity, expiry
        self._population = np.zeros(1, dtype=POPULATION)
        self._arrange(np.zeros(0, dtype=PROFILE), min(_FIRST_ROOM, capacity))

    def __len__(self) -> int:
        return self._used

    def read(self, visits: Visits) -> Readings:
        """Compare each event with its entity's earlier ones, in order, and learn from it."""
        readings = np.zeros(len(visits.entity), dtype=READINGS)
        done = 0
        while True:
            found, self._used = _find(
                self._keys, self._places, visits.entity[done:], self._used, len(self._rows)
            )
            rest = Visits._make(column[done:] for column in visits)
            compare(self._rows, self._population, found, rest, self._expiry, readings[done:])
            done += len(found)
            if done == len(readings):
                return readings["table"]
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
        _find(self._keys, self._places, rows["key"].copy(), 0, room)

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
def _find(
    keys: Hashes, places: NDArray[np.int32], entities: Hashes, used: int, room: int
) -> tuple[Ints, int]:
    """Each entity's row, as far as there is room for new ones, and the rows used after that."""
    found = np.full(len(entities), NOBODY)
    for i in range(len(entities)):
        if entities[i] == ABSENT:
            continue
        slot = slot_of(keys, entities[i])
        if keys[slot] == ABSENT:
            if used == room:
                return found[:i], used
            keys[slot], places[slot] = entities[i], used
            used += 1
        found[i] = places[slot]
    return found, used
