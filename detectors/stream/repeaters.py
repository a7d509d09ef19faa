"""Measures how much of the far tail comes from the same few entities."""

from dataclasses import dataclass, field

import numpy as np

from detectors.arrays import Hashes, Mask
from detectors.entities.hashing import ABSENT
from detectors.robust.cutoff import FAR_TAIL

_REMEMBERED = 300
_FEWEST = 30


@dataclass
class Repeaters:
    """The entities of recent far-out events, and of as many events drawn by chance.

    Chance spreads outliers over entities, while fraud returns to its victim. So repeats are a
    sign of anomalies in the sample, even where they blend into its tail.
    """

    far: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    by_chance: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    def note(self, entities: Hashes, keys: Hashes, far_out: Mask) -> None:
        self.far = _with(self.far, entities[far_out])
        self.by_chance = _with(self.by_chance, entities[keys.astype(np.uint32) < FAR_TAIL * 2**32])

    def inflation(self) -> float:
        """Estimate by what factor repeats by the same entities have swollen the far tail."""
        count = min(len(self.far), len(self.by_chance))
        if count < _FEWEST:
            return 1
        return len(np.unique(self.by_chance[-count:])) / len(np.unique(self.far[-count:]))


def _with(recent: Hashes, new: Hashes) -> Hashes:
    return np.append(recent, new[new != ABSENT])[-_REMEMBERED:] if len(new) else recent
