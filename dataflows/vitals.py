"""How a live run is doing. Its parts write this from any thread, and the endpoints read it."""

import math
import time
from dataclasses import dataclass, field

_STUCK_AFTER = 120  # seconds


@dataclass
class SinkVitals:
    waiting: int = 0  # alerts
    delivered: int = 0
    failures: int = 0
    problem: str | None = None


@dataclass
class Vitals:
    kafka_problem: str | None = None
    lag: float = math.nan  # messages
    saved_at: float = field(default_factory=time.time)  # or else when the process started
    state_bytes: float = math.nan
    sinks: dict[str, SinkVitals] = field(default_factory=dict)
    waiting_for: str | None = None  # the sink that holds the flow back
    mutes_problem: str | None = None
    start_up: str = "starting"
    _moved_at: float | None = None

    def moved(self, waiting_for: str | None = None) -> None:
        """The flow has handled a batch, even an empty one, or is waiting on purpose."""
        self._moved_at, self.waiting_for = time.monotonic(), waiting_for

    @property
    def stuck(self) -> bool:
        """The one trouble that a restart could cure."""
        return self._moved_at is not None and time.monotonic() - self._moved_at > _STUCK_AFTER

    @property
    def obstacles(self) -> list[str]:
        """Why events are not being scored."""
        obstacles = [
            self._moved_at is None and self.start_up,
            self.stuck and f"the flow has not moved for {_STUCK_AFTER} s",
            self.kafka_problem,
            self.waiting_for and f"waiting for the {self.waiting_for} sink to make room",
        ]
        return [obstacle for obstacle in obstacles if obstacle]

    @property
    def warnings(self) -> list[str]:
        """What is wrong without stopping the scoring."""
        sinks = [f"{name}: {sink.problem}" for name, sink in [*self.sinks.items()] if sink.problem]
        return sinks + ([self.mutes_problem] if self.mutes_problem else [])
