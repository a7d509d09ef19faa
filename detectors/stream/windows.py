"""Where windows end, and what is counted in them."""

import math
from dataclasses import dataclass, field

import numpy as np

from detectors.arrays import DAY, HOUR, MINUTE, SECOND, Floats, Ints

# The sizes of a window, set by judgement.
_AIMED_EVENTS = 2000
_FEWEST_EVENTS = 200
_MOST_EVENTS = 50_000  # bounds the events that wait for a window's verdict
_ROUND_LENGTHS = [
    *(seconds * SECOND for seconds in (1, 2, 5, 10, 30)),
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 30)),
    *(hours * HOUR for hours in (1, 2, 6, 12)),
    DAY,
]


@dataclass(frozen=True)
class Schedule:
    """A window ends at a multiple of `length` once it has `fewest` events, or at `most`."""

    length: int | None
    fewest: int
    most: int

    @classmethod
    def choose(cls, length: int | None, first_clocks: Ints | None) -> "Schedule":
        """Follow the user's `length`, or else pick a round one from the first events' pace.

        >>> Schedule.choose(None, np.arange(200) * SECOND).length // MINUTE
        30
        """
        if first_clocks is not None:
            if length is not None:
                return cls(length, 1, _MOST_EVENTS)
            settled = first_clocks[len(first_clocks) // 10 :]  # the clock needs a few to start
            aim = (settled[-1] - settled[0]) / len(settled) * _AIMED_EVENTS
            if aim > 0:
                nearest = min(_ROUND_LENGTHS, key=lambda option: abs(math.log(option / aim)))
                return cls(nearest, _FEWEST_EVENTS, _MOST_EVENTS)
        return cls(None, _AIMED_EVENTS, _AIMED_EVENTS)

    def has_ended(self, count: int, last: int, now: int) -> bool:
        """Return whether a window of `count` events is over, if none came from `last` to `now`."""
        if self.length is None:
            return now - last >= HOUR
        if count >= self.fewest:
            return now // self.length > last // self.length
        return now - last >= max(self.length, MINUTE)

    def boundaries(self, clock: Ints, previous: int) -> Ints:
        """Return the places of events that fall in another period than the event before."""
        if self.length is None:
            return np.empty(0, dtype=np.int64)
        periods = np.append(previous, clock) // self.length
        return np.flatnonzero(periods[1:] != periods[:-1])


@dataclass
class WindowCounts:
    """The summary of a window so far."""

    number: int
    start: int = 0  # the clock at its first event
    count: int = 0
    central: int = 0  # events closer than the chi-square median
    tail: list[Floats] = field(default_factory=list)  # distances beyond its 97.5% point
