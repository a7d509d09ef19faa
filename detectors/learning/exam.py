"""A model's record on labelled events that it had not yet learned from."""

from dataclasses import dataclass

import numpy as np
from river.drift import ADWIN

from detectors.arrays import Floats, Ints, Mask
from detectors.learning.examples import Examples, draws, is_current, joined, newest

_MOST_FRAUDS, _MOST_ROWS = 1000, 15_000
_SUSPECT_BOOST = 10
_FALSE_DRIFT = 1e-4


def exam_sample(examples: Examples, genuine_share: float) -> Examples:
    """All the fraud and a weighted sample of the rest, denser where alerts are decided."""
    chance = np.fmax(_SUSPECT_BOOST * examples["probability"], genuine_share).clip(max=1)
    chance[examples["fraud"] | examples["flagged"] | examples["corrected"]] = 1
    drawn = draws(examples, 1) < chance
    sample = examples[drawn]
    sample["weight"] /= chance[drawn]
    return sample


@dataclass(frozen=True)
class Exam:
    """The latest such events, oldest first, with what the model made of each."""

    examples: Examples
    opinions: Floats  # (members, n)
    flagged: Mask

    def __getitem__(self, rows: slice | Ints) -> "Exam":
        return Exam(self.examples[rows], self.opinions[:, rows], self.flagged[rows])

    def followed_by(self, later: "Exam", frauds: int) -> "Exam":
        """Both together, back to that many `frauds` or as far as the bounds allow."""
        whole = Exam(
            joined([self.examples, later.examples]),
            np.hstack([self.opinions, later.opinions]),
            np.append(self.flagged, later.flagged),
        )
        if not (current := is_current(whole.examples)).all():
            whole = whole[np.flatnonzero(current)]
        return whole.latest(min(frauds, _MOST_FRAUDS))[-_MOST_ROWS:]

    def latest(self, frauds: int) -> "Exam":
        return self[newest(self.examples["fraud"], frauds)]

    def frauds_since_misses_rose(self) -> int | None:
        """If River's ADWIN finds that more frauds slip through than before, since how many."""
        missed = ~self.flagged[self.examples["fraud"]]
        detector = ADWIN(delta=_FALSE_DRIFT, clock=8)
        for count, miss in enumerate(missed.tolist(), 1):
            before = detector.estimation
            detector.update(miss)
            if detector.drift_detected and detector.estimation > before:
                return int(detector.width) + len(missed) - count
        return None
