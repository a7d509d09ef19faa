"""The health of a live run. Its parts write it from any thread, and the endpoints read it."""

import math
import time
from dataclasses import dataclass, field

_STUCK_AFTER = 120  # seconds
INPUT_PROBLEMS = {  # by the count that shows each
    "rejected": "most messages are being rejected",
    "duplicates": "most messages are duplicates",
    "very_late": "most events are over ten minutes late",
    "future": "most events are dated in the future",
}
_NO_INPUT_PROBLEMS = dict.fromkeys(INPUT_PROBLEMS, False)
_UNSCORED = "rejected", "duplicates"  # the problems that keep events from being scored


@dataclass
class SinkHealth:
    waiting: int = 0  # alerts
    parked: int = 0  # alerts that the sink refuses
    delivered: int = 0
    failures: int = 0
    problem: str | None = None


@dataclass
class Health:
    kafka_problem: str | None = None
    lag: float = math.nan  # messages
    saved_at: float = field(default_factory=time.time)  # or else when the process started
    state_bytes: float = math.nan
    sinks: dict[str, SinkHealth] = field(default_factory=dict)
    waiting_for: str | None = None  # the sink that holds the flow back
    file_problems: dict[str, str] = field(default_factory=dict)  # of the rules, mutes and rates
    input_problems: dict[str, bool] = field(default_factory=_NO_INPUT_PROBLEMS.copy)
    missing_fields: dict[str, bool] = field(default_factory=dict)
    start_up: str = "starting"
    _moved_at: float | None = None

    def moved(self, waiting_for: str | None = None) -> None:
        """Record that the flow has handled a batch, even an empty one, or is waiting on purpose."""
        self._moved_at, self.waiting_for = time.monotonic(), waiting_for

    @property
    def stuck(self) -> bool:
        """Whether the flow has stopped moving, which is the only fault that a restart may cure."""
        return self._moved_at is not None and time.monotonic() - self._moved_at > _STUCK_AFTER

    @property
    def obstacles(self) -> list[str]:
        """The reasons why events are not being scored."""
        obstacles = [
            self._moved_at is None and self.start_up,
            self.stuck and f"the flow has not moved for {_STUCK_AFTER} s",
            self.kafka_problem,
            self.waiting_for and f"waiting for the {self.waiting_for} sink to make room",
            *(self.input_problems[name] and INPUT_PROBLEMS[name] for name in _UNSCORED),
        ]
        return [obstacle for obstacle in obstacles if obstacle]

    @property
    def warnings(self) -> list[str]:
        """The problems that do not stop the scoring."""
        # Copied, because other threads add keys.
        sinks, fields = [*self.sinks.items()], [*self.missing_fields.items()]
        warnings = [f"{name}: {sink.problem}" for name, sink in sinks if sink.problem]
        warnings += [*self.file_problems.values()]
        found = (name for name in INPUT_PROBLEMS if self.input_problems[name])
        warnings += (INPUT_PROBLEMS[name] for name in found if name not in _UNSCORED)
        missing = (name for name, is_missing in fields if is_missing)
        return warnings + [f"the field {name!r} is missing from recent events" for name in missing]
