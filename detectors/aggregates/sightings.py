"""Remembers when each key was first seen, or what its newest event held."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import Hashes, Ints, Mask
from detectors.entities.table import NOBODY, EntityTable

UNKNOWN = -(2**63)  # in place of a time, for a key that is missing or has not been seen
_LAST_SEEN, _TIME, _ID, _FIRST_WORD = 1, 2, 3, 4  # a row's columns, after the key


def _row(words: int) -> np.dtype[Any]:
    return np.dtype([("key", "u8"), ("last_seen", "i8"), ("content", "i8", (words + 2,))])


class Sightings(EntityTable):
    """Keeps one event of each key: the `newest` by event time, or else the earliest.

    An event is its time, its id and some `words` of content. A key that has been silent for
    `expiry` counts as never seen.

    >>> key, time, yes = np.ones(3, np.uint64), np.array([5, 9, 12]), np.ones(3, bool)
    >>> sightings = Sightings(1, 10, 100, newest=True)
    >>> sightings.read(key, time, time, time, yes, np.array([[70], [80], [90]]))[1:, [0, 2]]
    array([[ 5, 70],
           [ 9, 80]])
    """

    def __init__(self, words: int, capacity: int, expiry: int, *, newest: bool) -> None:
        super().__init__(_row(words), capacity, expiry)
        self._newest = newest

    def read(
        self, keys: Hashes, ids: Ints, times: Ints, clock: Ints, learn: Mask, words: Ints
    ) -> Ints:
        """Return the time, id and words of the event that was kept when each event came."""
        out = np.zeros((len(keys), words.shape[1] + 2), np.int64)
        out[:, 0] = UNKNOWN
        for run, places in self.find(keys, clock):
            rows = self.rows.view(np.int64).reshape(len(self.rows), -1)
            events = keys[run].view(np.int64), ids[run], times[run], clock[run], learn[run]
            _exchange(rows, places, *events, words[run], self.expiry, self._newest, out[run])
        return out


@njit(cache=True)
def _exchange(
    rows: NDArray[np.int64],
    places: Ints,
    keys: Ints,
    ids: Ints,
    times: Ints,
    clock: Ints,
    learn: Mask,
    words: Ints,
    expiry: int,
    newest: bool,
    out: Ints,
) -> None:
    for i in range(len(places)):
        place = places[i]
        if place == NOBODY:
            continue
        if rows[place, 0] == 0 or clock[i] - rows[place, _LAST_SEEN] > expiry:
            rows[place, 0], rows[place, _LAST_SEEN], rows[place, _TIME] = keys[i], clock[i], UNKNOWN
        for column in range(out.shape[1]):
            out[i, column] = rows[place, _TIME + column]
        if not learn[i]:
            continue
        kept = rows[place, _TIME]
        put_back = rows[place, _LAST_SEEN] > clock[i]  # the kept event came under a wrong clock
        rows[place, _LAST_SEEN] = clock[i]
        if kept == UNKNOWN or (times[i] >= kept or put_back if newest else times[i] < kept):
            rows[place, _TIME], rows[place, _ID] = times[i], ids[i]
            for word in range(words.shape[1]):
                rows[place, _FIRST_WORD + word] = words[i, word]
