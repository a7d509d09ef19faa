"""Recognises an event that has come before, its update, and another event under its id."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import NEVER, Hashes, Ints, Mask, State
from detectors.entities.hashing import ABSENT, empty_table, mix

NEW, DUPLICATE, REUSED_ID, UPDATE = range(4)
REVISION = np.uint64(0xFFFE)  # contents that differ only in these bits are of one event
Outcomes = NDArray[np.int8]
Table = NDArray[np.uint64]  # (slots, 2): a key, and the fingerprint of its event's content

_UNKNOWN_CONTENT = 0


class RecentEvents:
    """Remembers at least the last `horizon` distinct events, and at most twice as many.

    >>> ids, contents = np.array([[7, 8, 7, 7, 7], [1, 1, 1, 1 << 20, 1 << 20]], dtype=np.uint64)
    >>> RecentEvents(10).check(ids, contents, np.zeros(5, np.int64), np.zeros(5, bool))
    array([0, 0, 1, 2, 1], dtype=int8)
    """

    def __init__(self, horizon: int) -> None:
        self._horizon = self._room = horizon
        self._older, self._newer = _new_table(0), _new_table(horizon)
        self._older_entries: Table | None = None  # the same array each time is stored only once
        # An id that is stored without its content matches any event up to this time.
        self._unknown_until = NEVER
        self._rotated_at = self._forgotten_until = NEVER  # the times of events at those moments

    def check(self, ids: Hashes, contents: Hashes, times: Ints, updates: Mask) -> Outcomes:
        """Remember the events, and say of each whether it is new. No content may be 0.

        One of `updates` is new if its id is unknown, and it is too recent to have been forgotten.
        """
        outcomes, start = np.zeros(len(ids), np.int8), 0
        while start < len(ids):
            rows = slice(start, start + self._room)
            events = ids[rows], contents[rows], times[rows], updates[rows]
            limits = self._unknown_until, self._forgotten_until
            self._room -= _remember(self._older, self._newer, *events, *limits, outcomes[rows])
            if self._room == 0:
                self._older, self._newer = self._newer, _new_table(self._horizon)
                self._room, self._older_entries = self._horizon, None
                self._forgotten_until, self._rotated_at = self._rotated_at, int(times[rows][-1])
            start = rows.stop
        return outcomes

    def snapshot(self) -> State:
        if self._older_entries is None:
            self._older_entries = _entries(self._older)
        newer = _entries(self._newer)
        return {
            "older": self._older_entries,
            "newer": newer,
            "unknown_until": self._unknown_until,
            "rotations": (self._forgotten_until, self._rotated_at),
        }

    def restore(self, state: State) -> None:
        older, newer = (
            entries if entries.ndim == 2 else np.stack([entries, np.zeros_like(entries)], axis=1)
            for entries in (state["older"], state["newer"])
        )
        if state.get("other_content"):  # the fields that make up the content have changed
            older, newer = (entries * np.array([1, 0], np.uint64) for entries in (older, newer))
        self._older = _new_table(len(older))
        self._newer = _new_table(max(len(newer), self._horizon) + 1)
        _fill(self._older, older)
        _fill(self._newer, newer)
        self._room = max(self._horizon - len(newer), 1)
        self._unknown_until = state["unknown_until"]
        self._forgotten_until, self._rotated_at = state["rotations"]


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
    times: Ints,
    updates: Mask,
    unknown_until: int,
    forgotten_until: int,
    outcomes: Outcomes,
) -> int:
    """Add the new events, and return their count. A reused id is keyed by id and content."""
    added = 0
    for i in range(len(ids)):
        key, content, old = ids[i], contents[i], times[i] <= unknown_until
        slot = _slot(newer, key)
        in_newer, in_older = newer[slot, 0] != ABSENT, older[_slot(older, key), 0] != ABSENT
        if in_newer or in_older:
            if _holds(newer, key, content, old) or _holds(older, key, content, old):
                outcomes[i] = DUPLICATE
                continue
            known = newer[slot, 1] if in_newer else older[_slot(older, key), 1]
            revises = updates[i] or (known ^ content) <= REVISION
            outcomes[i] = UPDATE if revises else REUSED_ID
            if in_newer:
                key = _combined(key, content)
                slot = _slot(newer, key)
        elif updates[i] and times[i] <= forgotten_until:
            outcomes[i] = UPDATE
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
