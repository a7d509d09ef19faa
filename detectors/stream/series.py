"""Judges a number that wanders, as a time series does, against its latest values."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import Floats, Ints, Mask

# Set by judgement. Lengths are in values.
_LAG, _LEVEL_OF = 256, 5
_MEMORY, _RECENT_MEMORY = 4000, 20
_ON, _OFF = 0.6, 0.55  # shares of values that are nearer the one before than one `_LAG` before
_MOST_PULL = 4  # one change counts as at most this many times the recent ones
_STATE = np.dtype(
    [
        ("count", "i8"),
        ("wanders", "?"),
        ("nearer", "f8"),
        ("centre", "f8"),
        ("recent_change", "f8"),
        ("usual_change", "f8"),
        ("latest", "f8", _LAG),
    ],
    align=True,
)


class Series:
    """Replaces each wandering number by its change from the median of its latest five values.

    Whether it wanders is a sign test, which one shift of its level or an attack cannot pass. While
    changes are larger than usual, they are scaled down.

    >>> walk = np.random.default_rng(0).normal(size=(1, 5000)).cumsum(axis=1)
    >>> Series(np.array([0])).steady(steady := walk.copy(), np.zeros(5000, bool))
    >>> bool(steady[0, 500:].std() < 2 < 10 < walk[0, 500:].std())
    True
    """

    def __init__(self, rows: Ints) -> None:
        self.rows, self.states = rows, np.zeros(len(rows), _STATE)

    def steady(self, features: Floats, misdated: Mask) -> None:
        """Change `features` (p, n) in place."""
        _steady(features, self.rows, misdated, self.states)


@njit(cache=True, error_model="numpy")
def _steady(features: Floats, rows: Ints, misdated: Mask, states: NDArray[Any]) -> None:
    ordered = np.zeros(_LEVEL_OF)
    for index, row in enumerate(rows):
        values, state = features[row], states[index]
        for i in range(len(values)):
            value, count = values[i], state.count
            if value != value:
                continue
            if state.wanders:
                for back in range(_LEVEL_OF):  # an insertion sort
                    place, earlier = back, state.latest[(count - 1 - back) % _LAG]
                    while place and ordered[place - 1] > earlier:
                        ordered[place], place = ordered[place - 1], place - 1
                    ordered[place] = earlier
                change = value - ordered[_LEVEL_OF // 2]
                calm = state.recent_change <= state.usual_change
                values[i] = state.centre + change * (
                    1 if calm else state.usual_change / state.recent_change
                )
                if not misdated[i]:
                    size = min(
                        abs(change),
                        _MOST_PULL * max(state.recent_change, state.usual_change) or np.inf,
                    )
                    state.recent_change += (size - state.recent_change) / _RECENT_MEMORY
                    state.usual_change += (size - state.usual_change) / min(count, _MEMORY)
            if misdated[i]:
                continue
            near = abs(value - state.latest[(count - 1) % _LAG])
            far = abs(value - state.latest[(count - min(count // 2 + 1, _LAG)) % _LAG])
            weight = 1 / min(count + 1, _MEMORY)
            state.nearer += (0.5 * (near < far) + 0.5 * (near <= far) - state.nearer) * weight
            state.latest[count % _LAG], state.count = value, count + 1
            if state.wanders:
                state.wanders = state.nearer > _OFF
            elif (
                state.nearer > _ON and (state.nearer - 0.5) ** 2 > 4 * weight
            ):  # four standard errors
                state.wanders, state.centre = True, value
                state.recent_change = state.usual_change = near
