"""Tests a window's distances for an excess of outliers, or a shift of all events."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detectors.arrays import MINUTE, Floats, State
from detectors.robust.cutoff import (
    FAR_TAIL,
    cutoff_for_excess,
    fixed_cutoff,
    published_critical,
    tail_excess,
)
from detectors.stream.model import Model
from detectors.stream.windows import WindowCounts

Method = Literal["calibrated", "adaptive", "fixed"]
Condition = Literal["clean", "contaminated", "shifted"]

# The excess is tested in the tail, in the far tail and among blatant outliers. Real traffic varies
# by about these shares, however large the window. All these values are set by judgement.
_LEAST_CRITICAL = np.array([0.03, 0.01, 0.002])
_BLATANT = 1e-5
_FEWEST_FAR_EVENTS, _FEWEST_BLATANT_EVENTS = 20, 5
_QUICK = 30 * MINUTE  # with shorter windows, the model would learn an attack within hours
_REMEMBERED_WINDOWS = 100
_USUAL_MARGIN = 4
_BODY_SLACK = 0.06


@dataclass(frozen=True)
class WindowVerdict:
    condition: Condition
    excess: float  # the share of its events beyond what chi-square expects in the tail
    cutoff: float = math.inf  # finite if contaminated


class WindowTest:
    """Applies the adaptive cutoff to window after window.

    The published critical value is meant for one table, and a stream of clean windows would pass
    it every few dozen. So on calibrated distances an excess must beat chance, the sampling error
    of the calibration, and the excesses that this stream's windows usually have.
    """

    def __init__(self, p: int, method: Method) -> None:
        self._p, self._method = p, method
        self._far_start = fixed_cutoff(FAR_TAIL, p)
        self._blatant_start = fixed_cutoff(_BLATANT, p)
        self._earlier = np.empty((0, len(_LEAST_CRITICAL)))  # excesses

    def __call__(
        self,
        counts: WindowCounts,
        model: Model,
        length: int,
        *,
        comparable: bool,
        under_way: bool,
        final: bool = True,
    ) -> WindowVerdict:
        """Test a window that lasted `length`. `under_way` says that the one before was held.

        Unless the test is `final`, it is not remembered among the earlier windows.
        """
        n, p = counts.count, self._p
        tail = np.sort(np.concatenate([np.empty(0), *counts.tail]))
        excess = tail_excess(tail, n, p)
        if self._method != "calibrated":
            if self._method == "adaptive" and excess > max(published_critical(n, p), 0):
                return WindowVerdict("contaminated", excess, cutoff_for_excess(tail, n, p, excess))
            return WindowVerdict("clean", excess)
        if not comparable:
            return WindowVerdict("clean", excess)

        # A small attack of blatant events would hide in the wobble of the whole tail.
        far_excess = np.count_nonzero(tail > self._far_start) / n - FAR_TAIL
        blatant = np.count_nonzero(tail > self._blatant_start) / n if length < _QUICK else 0
        excesses = np.array([excess, far_excess, blatant])
        by_chance = [
            0.63 * math.sqrt(1 / n + 1 / model.sample_size),
            _FEWEST_FAR_EVENTS / n,
            _FEWEST_BLATANT_EVENTS / n,
        ]
        critical = np.maximum(np.maximum(by_chance, _LEAST_CRITICAL), _USUAL_MARGIN * self._usual())
        if under_way:
            critical *= 0.6  # one quieter window must not let an attack into the model
        elif final:  # so that a long attack does not raise its own critical value
            self._earlier = np.vstack([self._earlier, excesses])[-_REMEMBERED_WINDOWS:]

        if not len(proven := excesses[excesses >= critical]):
            return WindowVerdict("clean", excess)
        # An attack leaves the other events as they were; a shift moves them all.
        central_shortfall = (1 - excess) / 2 - counts.central / n
        if excess > 0.5 or central_shortfall > _BODY_SLACK + 1.5 / math.sqrt(n):
            return WindowVerdict("shifted", excess)
        return WindowVerdict("contaminated", excess, cutoff_for_excess(tail, n, p, proven[0]))

    def _usual(self) -> Floats:
        """Return the excesses that nine in ten earlier windows stayed within."""
        if len(self._earlier) < 2:
            return np.zeros(len(_LEAST_CRITICAL))
        usual: Floats = np.sort(self._earlier, axis=0)[int(0.9 * (len(self._earlier) - 1))]
        return usual

    def snapshot(self) -> State:
        return {"earlier": self._earlier}

    def restore(self, state: State) -> None:
        self._earlier = state["earlier"]
