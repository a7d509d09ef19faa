"""Finds episodes: runs of outlying events that share an entity."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import DAY, Floats, Hashes, Ints, Mask, State
from detectors.entities.hashing import ABSENT

_SLOT = np.dtype([("key", "u8"), ("episode", "i8"), ("start", "i8"), ("strikes", "f8")])
_SLOTS = 1 << 12
_REMEMBERED = 20_000  # episodes; as many as a sample can have rows
# Set by judgement.
_STRIKES = 5  # outliers that make an episode
_FORGIVEN = 0.1  # of a strike, for each ordinary event of the entity
_LONGEST = 14 * DAY  # an entity that is still outlying after this long is taken to be different


class Episodes:
    """Tags each outlier with a possible episode, and confirms those that go on.

    Chance spreads outliers over entities, while fraud returns to its card, device or merchant. A
    model that is fitted without the episodes does not take one kind of fraud as the measure of the
    others.

    >>> episodes, cards = Episodes(), np.array([[1, 2, 1, 1, 1, 1]], np.uint64)
    >>> episodes.are_confirmed(episodes.tag(cards, np.arange(1, 7), np.ones(6, bool)))
    array([ True, False,  True,  True,  True,  True])
    """

    def __init__(self) -> None:
        self._slots, self._count = np.zeros(_SLOTS, _SLOT), 0
        self._confirmed = np.empty(0)

    def tag(self, entities: Hashes, clock: Ints, outlying: Mask) -> Floats:
        """Return the number of each event's episode, or NaN. `entities` is (fields, events)."""
        entities = np.ascontiguousarray(entities)
        tags, confirming, self._count = _tag(self._slots, self._count, entities, clock, outlying)
        if confirming.any():
            self._confirmed = np.union1d(self._confirmed, tags[confirming])[-_REMEMBERED:]
        return tags

    def forget(self) -> None:
        self._slots[:], self._confirmed = 0, np.empty(0)

    def are_confirmed(self, tags: Floats) -> Mask:
        return np.isin(tags, self._confirmed)

    def snapshot(self) -> State:
        places = np.flatnonzero(self._slots["key"])
        slots = places, self._slots[places]
        return {"slots": slots, "count": self._count, "confirmed": self._confirmed}

    def restore(self, state: State) -> None:
        places, self._slots[places] = state["slots"]
        self._count, self._confirmed = state["count"], state["confirmed"]


@njit(cache=True)
def _tag(
    slots: NDArray[Any], count: int, entities: Hashes, clock: Ints, outlying: Mask
) -> tuple[Floats, Mask, int]:
    tags, confirming = np.full(len(clock), np.nan), np.zeros(len(clock), np.bool_)
    for i in range(len(clock) if len(entities) else 0):
        if clock[i] % DAY == 0:  # with dates alone, a day's postings cannot be told from a burst
            continue
        episode, strongest = 0, 0.0
        for field in range(len(entities)):
            key = entities[field, i] and entities[field, i] + np.uint64(field)
            slot = slots[key % np.uint64(_SLOTS)]
            if key == ABSENT or slot.key != key:
                continue
            slot.strikes = min(slot.strikes + (1 if outlying[i] else -_FORGIVEN), 2 * _STRIKES)
            over = not 0 <= clock[i] - slot.start < _LONGEST
            if slot.strikes <= 0 or (over and slot.strikes < _STRIKES):
                slot.key = ABSENT
            elif not over and slot.strikes > strongest:
                episode, strongest = slot.episode, slot.strikes
        if not outlying[i]:
            continue
        if not episode:
            episode = count = count + 1
        tags[i], confirming[i] = episode, strongest > _STRIKES - 0.5
        for field in range(len(entities)):
            key = entities[field, i] and entities[field, i] + np.uint64(field)
            slot = slots[key % np.uint64(_SLOTS)]
            # Another entity keeps the slot only while it is in an episode.
            taken = (
                slot.key != ABSENT and slot.strikes > 1 and abs(clock[i] - slot.start) < _LONGEST
            )
            if key != ABSENT and slot.key != key and not taken:
                slot.key, slot.episode, slot.start, slot.strikes = key, episode, clock[i], 1
    return tags, confirming, count
