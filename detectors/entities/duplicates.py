"""Recognises an event that has come before, and an id that is used again for another event."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import NEVER, Hashes, Ints, State
from detectors.entities.hashing import ABSENT, empty_table, mix

NEW, DUPLICATE, REUSED_ID = range(3)
Outcomes = NDArray[np.int8]
Table = NDArray[np.uint64]  # (slots, 2): a key, and the fingerprint of its event's content

_UNKNOWN_CONTENT = 0


class RecentEvents:
    """Remembers at least the last `horizon` distinct events, and at most twice as many.

    >>> ids, contents = np.array([[7, 8, 7, 7, 7], [1, 1, 1, 2, 2]], dtype=np.uint64)
    >>> RecentEvents(10).check(ids, contents, np.zeros(5, np.int64))
    array([0, 0, 1, 2, 1], dtype=int8)
    """

    def __init__(self, horizon: int) -> None:
        self._horizon = self._room = horizon
        self._older, self._newer = _new_table(0), _new_table(horizon)
        self._older_entries: Table | None = None  # the same array each time is stored only once
        # State format 2 holds ids without content. Such an id matches any event up to this time.
        self._unknown_until = NEVER

    def check(self, ids: Hashes, contents: Hashes, times: Ints) -> Outcomes:
        """Remember the events, and say of each whether it is new. No content may be 0."""
        outcomes, start = np.zeros(len(ids), np.int8), 0
        while start < len(ids):
            rows = slice(start, start + self._room)
            events = ids[rows], contents[rows], times[rows] <= self._unknown_until
            self._room -= _remember(self._older, self._newer, *events, outcomes[rows])
            if self._room == 0:
                self._older, self._newer = self._newer, _new_table(self._horizon)
                self._room, self._older_entries = self._horizon, None
            start = rows.stop
        return outcomes

    def snapshot(self) -> State:
        if self._older_entries is None:
            self._older_entries = _entries(self._older)
        newer = _entries(self._newer)
        return {"older": self._older_entries, "newer": newer, "unknown_until": self._unknown_until}

    def restore(self, state: State) -> None:
        older, newer = (
            entries if entries.ndim == 2 else np.stack([entries, np.zeros_like(entries)], axis=1)
            for entries in (state["older"], state["newer"])
        )
        self._older = _new_table(len(older))
        self._newer = _new_table(max(len(newer), self._horizon) + 1)
        _fill(self._older, older)
        _fill(self._newer, newer)
        self._room = max(self._horizon - len(newer), 1)
        self._unknown_until = state["unknown_until"]


def _new_table(entries: int) -> Table:
    return np.zeros((len(empty_table(entries)), 2), np.uint64)


def _entries(table: Table) -> Table:
    return table.compress(table[:, 0] != ABSENT, axis=0)


@njit(inline="always")
def _slot(table: Table, key: np.uint64) -> int:
    """Return the slot where `key` is, or would go."""
    mask = len(table) - 1
    slot = np.int64(key >> np.uint64(16)) & mask
    while table[slot, 0] != key and table[slot, 0] != ABSENT:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@njit(cache=True)
def _fill(table: Table, entries: Table) -> None:
    for key, content in entries:
        slot = _slot(table, key)
        table[slot, 0], table[slot, 1] = key, content


@njit(cache=True)
def _remember(
    older: Table,
    newer: Table,
    ids: Hashes,
    contents: Hashes,
    old: NDArray[np.bool_],
    outcomes: Outcomes,
) -> int:
    """Add the new events, and return their count. A reused id is keyed by id and content."""
    added = 0
    for i in range(len(ids)):
        key, content = ids[i], contents[i]
        slot = _slot(newer, key)
        in_newer, in_older = newer[slot, 0] != ABSENT, older[_slot(older, key), 0] != ABSENT
        if in_newer or in_older:
            if _holds(newer, key, content, old[i]) or _holds(older, key, content, old[i]):
                outcomes[i] = DUPLICATE
                continue
            outcomes[i] = REUSED_ID
            if in_newer:
                key = _combined(key, content)
                slot = _slot(newer, key)
        newer[slot, 0], newer[slot, 1] = key, content
        added += 1
    return added


@njit(inline="always")
def _combined(key: np.uint64, content: np.uint64) -> np.uint64:
    return max(mix(key ^ content), np.uint64(1))


@njit(inline="always")
def _holds(table: Table, key: np.uint64, content: np.uint64, is_old: bool) -> bool:
    slot = _slot(table, key)
    if table[slot, 0] == ABSENT:
        return False
    if table[slot, 1] == content or (table[slot, 1] == _UNKNOWN_CONTENT and is_old):
        return True
    return bool(table[_slot(table, _combined(key, content)), 0] != ABSENT)
