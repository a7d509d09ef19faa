"""Keeps suspicious windows away from the model, but not for ever."""

from dataclasses import asdict, dataclass, field, replace

from detectors.arrays import State
from detectors.stream.learner import Sample
from detectors.stream.verdict import Condition

_SHIFTED_WINDOWS = 2
_FEWEST_HELD_WINDOWS = 20
_FORGIVENESS = 10  # clean events that make up for one held event


@dataclass
class Quarantine:
    """The windows that the model has not been allowed to learn from.

    Learning from them at once would make an attack normal. Never learning from them would turn
    every real change into an endless alarm.
    """

    held: Sample = field(default_factory=Sample)
    pressure: int = 0  # held events, less those forgiven; so an excess that recurs adds up too
    shifted_run: int = 0
    active: bool = False  # the last window was held

    def admit(self, window: Sample, condition: Condition) -> bool:
        """Say whether `window` may be learned from, and hold it if not."""
        self.active = condition != "clean"
        self.shifted_run = self.shifted_run + 1 if condition == "shifted" else 0
        if self.active:
            self.held.add(window)
            self.pressure += window.events
        else:
            self.pressure = max(0, self.pressure - window.events // _FORGIVENESS - 1)
            if self.pressure == 0:
                self.held = Sample()
        return not self.active

    def has_lasted(self, hold: int, window_events: int) -> bool:
        """Whether what is held has gone on long enough to be the new normal."""
        limit = max(hold, _FEWEST_HELD_WINDOWS * window_events)
        return self.shifted_run >= _SHIFTED_WINDOWS or (self.active and self.pressure > limit)

    def snapshot(self) -> State:
        return asdict(self)

    @classmethod
    def restore(cls, state: State) -> "Quarantine":
        return replace(cls(**state), held=Sample(**state["held"]))
