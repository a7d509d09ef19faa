"""The stream's own clock: it follows event time, but not a stray timestamp."""

import numpy as np
from numba import njit

from dataflows.batches import Batch, Timed
from detectors.arrays import DAY, Ints, State

_UNSET = -(2**62)
_WITNESSES = 3  # events in a row that it takes to believe a leap
_LEAP = 20  # usual steps
_LONGEST_STEP = 2 * DAY
_DOUBTERS = 1000  # events in a row, all far behind, that put the clock back


class Clock:
    """Gives each event the latest believable time so far. An event before that is late."""

    def __init__(self) -> None:
        self._state = np.array([_UNSET, 0, 0, 0, 0], dtype=np.int64)

    def __call__(self, batch: Batch) -> Timed:
        return Timed(batch, self.advance(batch.events.time))

    def advance(self, time: Ints) -> Ints:
        """
        >>> Clock().advance(np.array([10, 20, 30, 10**15, 40, 0, 50]))
        array([10, 20, 30, 30, 40, 40, 50])
        """
        return _advance(self._state, time)

    def snapshot(self) -> State:
        return {"state": self._state.copy()}

    def restore(self, state: State) -> None:
        self._state = state["state"].copy()


@njit(cache=True)
def _advance(state: Ints, times: Ints) -> Ints:
    now, usual_step, witnesses, earliest, doubters = state
    clock = np.zeros(len(times), dtype=np.int64)
    for i in range(len(times)):
        time, tolerance = times[i], min(_LEAP * usual_step, _LONGEST_STEP)
        if time - now > tolerance:
            earliest = min(earliest, time) if witnesses else time
            witnesses, doubters = witnesses + 1, 0
            if witnesses >= _WITNESSES:
                step = min(earliest - now if now != _UNSET else time - earliest, _LONGEST_STEP)
                usual_step = usual_step + min(step, tolerance) // 16 if usual_step else step
                tolerance = min(_LEAP * usual_step, _LONGEST_STEP)
                now, witnesses = time if time - earliest <= tolerance else earliest, 0
        elif time > now:
            usual_step += (time - now - usual_step) // 16
            now, witnesses, doubters = time, 0, 0
        else:
            witnesses, doubters = 0, doubters + 1 if now - time > tolerance else 0
            if doubters >= _DOUBTERS:
                now, doubters = time, 0
        clock[i] = time if now == _UNSET else now
    state[0], state[1], state[2], state[3], state[4] = (
        now,
        usual_step,
        witnesses,
        earliest,
        doubters,
    )
    return clock
