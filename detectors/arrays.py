"""The array types and units that every package shares.

Feature matrices are laid out (features, events), so that kernels run along events.
Times are microseconds since 1970.
"""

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
