"""What a whole window's distances say about it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detectors.arrays import Floats, State
from detectors.robust.cutoff import (
    FAR_TAIL,
    cutoff_for_excess,
    fixed_cutoff,
    published_critical,
    tail_excess,
)
from detectors.stream.model import Model
from detectors.stream.windows import Tally

Method = Literal["calibrated", "adaptive", "fixed"]
Condition = Literal["clean", "contaminated", "shifted"]

# Real traffic wobbles by this much, however large the window.
_LEAST_CRITICAL, _LEAST_FAR_CRITICAL = 0.03, 0.01
_FEWEST_FAR_EVENTS = 20
_REMEMBERED_WINDOWS = 100
_USUAL_MARGIN = 4
_BODY_SLACK = 0.06


@dataclass(frozen=True)
class Verdict:
    condition: Condition
    excess: float  # the share of its events beyond what chi-square expects in the tail
    cutoff: float = math.inf  # finite if contaminated


class Judge:
    """Applies the adaptive cutoff to window after window.

    The published critical value is meant for one table, and a stream of clean windows would pass
    it every few dozen. So on calibrated distances an excess must beat chance, the sampling error
    of the calibration, and the excesses that this stream's windows usually have.
    """

    def __init__(self, p: int, method: Method) -> None:
        self._p, self._method = p, method
        self._far_start = fixed_cutoff(FAR_TAIL, p)
        self._earlier = np.empty((0, 2))  # excesses in the tail and in the far tail

    def __call__(self, tally: Tally, model: Model, *, comparable: bool, under_way: bool) -> Verdict:
        """`under_way` says that the window before was not clean."""
        n, p = tally.count, self._p
        tail = np.sort(np.concatenate([np.empty(0), *tally.tail]))
        excess = tail_excess(tail, n, p)
        if self._method != "calibrated":
            if self._method == "adaptive" and excess > max(published_critical(n, p), 0):
                return Verdict("contaminated", excess, cutoff_for_excess(tail, n, p, excess))
            return Verdict("clean", excess)
        if not comparable:
            return Verdict("clean", excess)

        # A small attack of blatant events would hide in the wobble of the whole tail.
        far_excess = np.count_nonzero(tail > self._far_start) / n - FAR_TAIL
        by_chance = np.array(
            [0.63 * math.sqrt(1 / n + 1 / model.sample_size), _FEWEST_FAR_EVENTS / n]
        )
        bar = np.maximum(by_chance, _USUAL_MARGIN * self._usual())
        if under_way:
            bar *= 0.6  # one quieter window must not let an attack into the model
        else:  # nor may a long attack raise the bar for itself
            self._earlier = np.vstack([self._earlier, [excess, far_excess]])[-_REMEMBERED_WINDOWS:]
        critical, far_critical = np.maximum(bar, [_LEAST_CRITICAL, _LEAST_FAR_CRITICAL])

        if excess < critical and far_excess < far_critical:
            return Verdict("clean", excess)
        # An attack leaves the other events as they were; a shift moves them all.
        central_shortfall = (1 - excess) / 2 - tally.central / n
        if excess > 0.5 or central_shortfall > _BODY_SLACK + 1.5 / math.sqrt(n):
            return Verdict("shifted", excess)
        proven = excess if excess >= critical else far_excess
        return Verdict("contaminated", excess, cutoff_for_excess(tail, n, p, proven))

    def _usual(self) -> Floats:
        """What nine in ten earlier windows stayed within."""
        if len(self._earlier) < 2:
            return np.zeros(2)
        usual: Floats = np.sort(self._earlier, axis=0)[int(0.9 * (len(self._earlier) - 1))]
        return usual

    def snapshot(self) -> State:
        return {"earlier": self._earlier}

    def restore(self, state: State) -> None:
        self._earlier = state["earlier"]
