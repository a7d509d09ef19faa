"""A bounded table with a fixed-size row for each entity."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import NEVER, Hashes, Ints, Mask, State
from detectors.entities.hashing import ABSENT, empty_table, slot_of

NOBODY = -1  # the place of a missing entity
_FIRST_ROOM = 1024


class EntityTable:
    """Rows for up to `capacity` entities. A row has at least the fields "key" and "last_seen".

    When more room is needed, rows that have been silent for `expiry` are dropped. At full capacity,
    so is the quarter that has been silent longest.
    """

    rows: NDArray[Any]
    _used: int
    _changed: Mask
    _keys: Hashes  # with `_places`, an index from key to row
    _places: NDArray[np.int32]

    def __init__(self, row: np.dtype[Any], capacity: int, expiry: int) -> None:
        self._capacity, self.expiry = capacity, expiry
        self._row = row
        self.evicted_until = NEVER  # when a row that was dropped before its expiry was last seen
        self._arrange(np.zeros(0, dtype=row), min(_FIRST_ROOM, capacity))

    def __len__(self) -> int:
        return self._used

    def find(self, entities: Hashes, clock: Ints) -> Iterator[tuple[slice, Ints]]:
        """Yield runs of `entities` with their places in `rows`, which hold until the next run.

        A new entity gets a row of zeros, whose key and time the caller must fill in.
        """
        done = 0
        while True:
            found, self._used = _find(
                self._keys, self._places, entities[done:], self._used, self._changed
            )
            yield slice(done, done + len(found)), found
            done += len(found)
            if done == len(entities):
                return
            self._make_room(int(clock[done]))

    def _make_room(self, clock: int) -> None:
        last_seen = self.rows["last_seen"]
        kept = np.flatnonzero(last_seen >= clock - self.expiry)
        most = self._capacity * 3 // 4
        if len(kept) > most and len(self.rows) >= self._capacity:
            evicted, kept = np.split(kept[last_seen[kept].argsort(kind="stable")], [-most])
            self.evicted_until = int(last_seen[evicted[-1]])
        self._arrange(self.rows.take(kept), min(max(2 * len(kept), _FIRST_ROOM), self._capacity))

    def _arrange(self, rows: NDArray[Any], room: int) -> None:
        self._used, self.rows = len(rows), np.zeros(room, dtype=self._row)
        self.rows[: len(rows)].view(np.uint8)[:] = rows.view(np.uint8)
        self._changed = np.zeros(room, dtype=bool)
        self._keys = empty_table(room)
        self._places = np.zeros(len(self._keys), dtype=np.int32)
        _find(self._keys, self._places, rows["key"].copy(), 0, self._changed)

    def clear(self, *fields: str) -> None:
        """Set some fields of every row to zero."""
        for field in fields:
            self.rows[field] = 0
        self.mark_all_changed()

    def mark_all_changed(self) -> None:
        self._changed[: self._used] = True

    def snapshot(self) -> State:
        """Return a view of the rows. "changed" marks those touched since the last snapshot."""
        changed, self._changed = self._changed[: self._used], np.zeros_like(self._changed)
        return {"rows": self.rows[: self._used], "changed": changed, "room": len(self.rows)}

    def restore(self, state: State) -> None:
        self._arrange(state["rows"], state["room"])
        self._changed[:] = False


@njit(cache=True)
def _find(
    keys: Hashes, places: NDArray[np.int32], entities: Hashes, used: int, changed: Mask
) -> tuple[Ints, int]:
    """Find or add each entity's row until the table is full. Also return the count of rows used."""
    found = np.full(len(entities), NOBODY)
    for i in range(len(entities)):
        if entities[i] == ABSENT:
            continue
        slot = slot_of(keys, entities[i])
        if keys[slot] == ABSENT:
            if used == len(changed):
                return found[:i], used
            keys[slot], places[slot] = entities[i], used
            used += 1
        found[i], changed[places[slot]] = places[slot], True
    return found, used
