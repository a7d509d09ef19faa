"""Labelled events, as rows of a structured array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.arrays import Floats, Mask

Examples = NDArray[Any]
Convert = Callable[[Examples], Examples]  # from the features of an earlier configuration


def example_type(features: int) -> np.dtype[Any]:
    """Return the row type for an event as it was scored, and for its label once known."""
    return np.dtype(
        [
            ("key", "u8"),
            ("features", "f4", (features,)),
            ("size", "f4"),  # the amount without its sign
            ("distance", "f4"),
            ("probability", "f4"),  # NaN if there was no classifier
            ("weight", "f4"),  # how many events it stands for
            ("loss", "f4"),  # NaN unless the label says
            ("flagged", "?"),
            ("fraud", "?"),
            ("corrected", "?"),  # it replaces an earlier example with its key
        ]
    )


def joined(parts: list[Examples]) -> Examples:
    """Concatenate examples as plain bytes, which is many times faster than field by field."""
    plain = np.dtype((np.void, parts[0].itemsize))
    return np.concatenate([part.view(plain) for part in parts]).view(parts[0].dtype)


def draws(examples: Examples, purpose: int) -> Floats:
    """Return a uniform number from each example's key. Purposes 0, 1 and 2 are independent."""
    bits = (examples["key"] >> np.uint64(20 * purpose)) & np.uint64(2**20 - 1)
    uniform: Floats = bits / 2**20
    return uniform


def is_current(examples: Examples) -> Mask:
    """Mark the examples that no later example has corrected."""
    current = np.ones(len(examples), dtype=bool)
    if examples["corrected"].any():
        _, from_the_end = np.unique(examples["key"][::-1], return_index=True)
        current[:] = False
        current[len(examples) - 1 - from_the_end] = True
    return current


def newest(fraud: Mask, frauds: int) -> slice:
    """Select the newest rows, back to just after the fraud that would exceed that many `frauds`."""
    places = np.flatnonzero(fraud)
    return slice(int(places[-frauds - 1]) + 1 if len(places) > frauds else 0, len(fraud))
