"""Keeps suspicious windows away from the model, but not for ever."""

from dataclasses import asdict, dataclass, field, replace

from detectors.arrays import HOUR, MINUTE, State
from detectors.stream.learner import Sample
from detectors.stream.verdict import Condition

# Set by judgement.
_SHIFTED_WINDOWS = 2
_FEWEST_HELD_WINDOWS = 20
_FORGIVENESS = 10  # clean events that make up for one held event
_CALM_WINDOWS, _CALM_TIME = 3, 10 * MINUTE  # either must pass before the model learns again
_LONGEST_PAUSE = HOUR  # an incident is over when windows have been clean for longer


@dataclass(frozen=True)
class Hold:
    """How long a change must last before it is accepted as normal."""

    time: int = 6 * HOUR  # from its first held window, so that people have time to see it
    events: int = 50_000  # also needed, unless all traffic has shifted


@dataclass
class Quarantine:
    """The windows that the model has not been allowed to learn from.

    Learning from them at once would make an attack normal. Never learning from them would turn
    every real change into an endless alarm.
    """

    held: Sample = field(default_factory=Sample)
    pressure: int = 0  # held events less those forgiven, so that a recurring excess adds up
    shifted_run: int = 0
    active: bool = False  # the last window was held
    since: int | None = None  # when the first and the latest window of this incident ended
    latest: int = 0
    clean_run: int = 0

    @property
    def duration(self) -> int:
        """How long the incident has lasted, in event time."""
        return 0 if self.since is None else self.latest - self.since

    def admit(self, window: Sample, condition: Condition, now: int) -> bool:
        """Say whether `window` may be learned from, and hold it if not."""
        self.clean_run = self.clean_run + 1 if condition == "clean" else 0
        # Among thousands of windows of an attack, a few look clean by chance.
        too_soon = self.clean_run <= _CALM_WINDOWS and 0 < now - self.latest < _CALM_TIME
        self.active = condition != "clean" or (self.active and too_soon)
        self.shifted_run = self.shifted_run + 1 if condition == "shifted" else 0
        if self.active:
            self.held.add(window)
            self.pressure += window.events
            if condition != "clean":
                self.since, self.latest = now if self.since is None else min(self.since, now), now
        else:
            self.pressure = max(0, self.pressure - window.events // _FORGIVENESS - 1)
            if self.pressure == 0:
                self.held = Sample()
            if self.pressure == 0 or abs(now - self.latest) > _LONGEST_PAUSE:
                self.since = None
        return not self.active

    def has_lasted(self, hold: Hold, window_events: int) -> bool:
        """Whether what is held has gone on long enough to be the new normal."""
        if self.clean_run or self.since is None or self.duration < hold.time:
            return False
        if self.shifted_run >= _SHIFTED_WINDOWS and hold.time:
            return True
        fewest = _SHIFTED_WINDOWS - 1 if self.shifted_run else _FEWEST_HELD_WINDOWS
        return self.pressure > max(hold.events, fewest * window_events)

    def snapshot(self) -> State:
        return asdict(self)

    @classmethod
    def restore(cls, state: State) -> "Quarantine":
        return replace(cls(**state), held=Sample(**state["held"]))
