"""Labelled events, as rows of a structured array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.arrays import Floats, Mask

Examples = NDArray[Any]


def example_type(features: int) -> np.dtype[Any]:
    """An event as it was when it was scored, and its label once there is one."""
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
    """NumPy copies structured arrays field by field; as plain bytes it is many times faster."""
    plain = np.dtype((np.void, parts[0].itemsize))
    return np.concatenate([part.view(plain) for part in parts]).view(parts[0].dtype)


def draws(examples: Examples, purpose: int) -> Floats:
    """A uniform number for each example. Those for purposes 0, 1 and 2 are independent."""
    bits = (examples["key"] >> np.uint64(20 * purpose)) & np.uint64(2**20 - 1)
    uniform: Floats = bits / 2**20
    return uniform


def is_current(examples: Examples) -> Mask:
    """Marks all but those that a later example has corrected."""
    current = np.ones(len(examples), dtype=bool)
    if examples["corrected"].any():
        _, from_the_end = np.unique(examples["key"][::-1], return_index=True)
        current[:] = False
        current[len(examples) - 1 - from_the_end] = True
    return current


def newest(fraud: Mask, frauds: int) -> slice:
    """The shortest ending that starts after a fraud and holds that many, or else everything."""
    places = np.flatnonzero(fraud)
    return slice(int(places[-frauds - 1]) + 1 if len(places) > frauds else 0, len(fraud))
