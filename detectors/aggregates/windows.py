"""Stores the recent events of many keys, within limits of time and number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.aggregates import sliding
from detectors.aggregates.sliding import FIRST_VALUE, TIME, Arrivals, Function
from detectors.arrays import NEVER, Floats, State
from detectors.entities.table import EntityTable

_SMALLEST_POOL = 1024  # rows


class Window(NamedTuple):
    """A function of one column, over the times (t − `within`, t]."""

    function: Function
    column: str
    within: int


@dataclass(frozen=True)
class Limits:
    keys: int
    entries: int  # beyond this, the oldest quarter is dropped
    entries_per_key: int
    lateness: int  # entries are kept this much longer, for the windows of late events


def columns_of(windows: Sequence[Window]) -> list[str]:
    return list(dict.fromkeys(window.column for window in windows))


class Windows:
    """Sliding windows over the events of each key. The columns' names identify them in the state.

    >>> windows = Windows([Window(Function.SUM, "amount", 10)], Limits(100, 100, 100, 0))
    >>> time, no = np.array([0, 5, 10]), np.zeros(3, bool)
    >>> amounts = np.array([[1.0], [2.0], [4.0]])
    >>> windows.read(Arrivals(np.ones(3, np.uint64), time, time, time, no, no, amounts))[:, 0]
    array([1., 3., 6.])
    """

    def __init__(self, windows: Sequence[Window], limits: Limits) -> None:
        self._columns, self._limits = columns_of(windows), limits
        described = [(f, FIRST_VALUE + self._columns.index(c), within) for f, c, within in windows]
        self._aggregates = np.array(described, sliding.AGGREGATE)
        self._retention = max(window.within for window in windows) + limits.lateness
        self._keys = EntityTable(sliding.KEY, limits.keys, self._retention)
        self._pool = np.zeros(1, sliding.POOL)
        self._pool[0] = 0, 0, self._retention, limits.entries_per_key, NEVER
        self._use(self._blank(_SMALLEST_POOL), 0)

    def read(self, arrivals: Arrivals) -> Floats:
        """Add the events in turn, and return their aggregates (events, windows + 1).

        The last column is 1 where a limit has cut a window short. A missing key gives NaN.
        """
        out = np.full((len(arrivals.key), len(self._aggregates) + 1), np.nan)
        for run, places in self._keys.find(arrivals.key, arrivals.clock):
            start = run.start
            self._pool["dropped_until"] = max(self._dropped_until, self._keys.evicted_until)
            while True:
                rest = Arrivals._make(column[start : run.stop] for column in arrivals)
                stored = self._pool, self._keys.rows, self._entries, self._changed
                cache = self._aggregates, self._cursors, self._occurrences
                start += sliding.slide(
                    *stored, *cache, places[start - run.start :], rest, out[start:]
                )
                if start == run.stop:
                    break
                self._make_room(int(arrivals.clock[start]))
        return out

    @property
    def _dropped_until(self) -> int:
        return int(self._pool["dropped_until"][0])

    def _blank(self, rows: int) -> NDArray[np.int64]:
        return np.zeros((rows, FIRST_VALUE + len(self._columns)), np.int64)

    def _use(self, entries: NDArray[np.int64], used: int) -> None:
        """Take a new pool, and with it new cursors."""
        self._entries, self._changed = entries, np.zeros(len(entries), bool)
        self._changed[:used] = True
        self._pool["used"], self._pool["cursors"], self._keys.rows["cursors"] = used, 0, 0
        shape = len(entries) // sliding.MOST_SCANNED + 1, len(self._aggregates)
        self._cursors, self._occurrences = np.zeros(shape, sliding.CURSOR), sliding.no_occurrences()

    def _make_room(self, clock: int) -> None:
        keys = self._keys.rows[: len(self._keys)]
        sliding.drop_until(keys, self._entries, clock - self._retention)
        counts = keys["count"]
        if (total := int(counts.sum())) > self._limits.entries:
            rows = np.repeat(keys["start"] - (counts.cumsum() - counts), counts) + np.arange(total)
            surplus = total - self._limits.entries * 3 // 4
            until = int(np.partition(self._entries[rows, TIME], surplus)[surplus])
            self._pool["dropped_until"] = max(until, self._dropped_until)
            sliding.drop_until(keys, self._entries, until)
        # Beside the packed entries, there must be room to move the busiest key.
        spare = max(int(counts.sum()), 4 * int(counts.max(initial=0)), _SMALLEST_POOL)
        packed = self._blank(int(counts.sum()) * 3 // 2 + spare)
        self._use(packed, sliding.pack(keys, self._entries, packed))
        self._keys.mark_all_changed()

    def snapshot(self) -> State:
        used = int(self._pool["used"][0])
        changed, self._changed = self._changed[:used], np.zeros_like(self._changed)
        row = np.dtype([("entry", "i8", self._entries.shape[1:])])
        rows = self._entries[:used].reshape(-1).view(row)
        return {
            "keys": self._keys.snapshot(),
            "pool": {"rows": rows, "changed": changed, "room": len(self._entries)},
            "columns": self._columns,
            "dropped_until": max(self._dropped_until, self._keys.evicted_until),
        }

    def restore(self, state: State) -> None:
        """Restore the entries. In a column that is new, the earlier events do not count."""
        self._keys.restore(state["keys"])
        self._pool["dropped_until"] = state["dropped_until"]
        saved: NDArray[Any] = state["pool"]["rows"]["entry"]
        entries = self._blank(state["pool"]["room"])
        entries[: len(saved), :FIRST_VALUE] = saved[:, :FIRST_VALUE]
        earlier = dict(zip(state["columns"], saved.view(np.float64).T[FIRST_VALUE:], strict=True))
        for index, name in enumerate(self._columns, FIRST_VALUE):
            entries.view(np.float64)[: len(saved), index] = earlier.get(name, np.nan)
        self._use(entries, len(saved))
        self._changed[: len(saved)] = state["columns"] != self._columns
