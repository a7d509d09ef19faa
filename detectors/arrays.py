"""The array types and units that every package shares.

Feature matrices are laid out (features, events), so that kernels run along events.
Times are microseconds since 1970.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# Stored state: dictionaries, lists, numbers, text and arrays, never one of our classes.
State = dict[str, Any]

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER, FOREVER = -(2**63), 2**63 - 1  # before and after every time


def rows_by_group(keys: Ints, most: int) -> list[Ints]:
    """Return the rows of the `most` largest groups of equal keys, largest first."""
    order = keys.argsort(kind="stable")
    edges = np.flatnonzero(np.diff(keys[order], prepend=~keys[order[:1]], append=~keys[order[-1:]]))
    largest = np.argsort(-np.diff(edges), kind="stable")[:most]
    return [order[edges[group] : edges[group + 1]] for group in largest]


def rows_from(before: Sequence[str], after: Sequence[str]) -> Ints:
    """Return the place in `before` of each name in `after`, or -1.

    >>> rows_from(["a", "b"], ["b", "c", "a"])
    array([ 1, -1,  0])
    """
    places = {name: place for place, name in enumerate(before)}
    return np.array([places.get(name, -1) for name in after], np.int64)


def take_rows(matrix: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """Return some rows of a matrix of floats, with NaN for row -1."""
    taken = (
        matrix.take(rows, axis=0)
        if len(matrix)
        else np.empty((len(rows), *matrix.shape[1:]), matrix.dtype)
    )
    taken[rows < 0] = np.nan
    return taken
