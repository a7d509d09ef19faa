"""What travels between the steps of the flow. Each item stands for many events."""

from dataclasses import dataclass
from typing import Any

from dataflows.events import Events, Rejection
from detectors.arrays import Floats, Hashes, Ints
from detectors.entities.habits import Readings
from detectors.stream.monitor import Closed, Scored

Alert = dict[str, Any]  # as written to JSON
Window = dict[str, Any]


@dataclass(frozen=True)
class Progress:
    """How far the source has come."""

    share: float | None = None  # of a source with an end
    lag: int | None = None  # messages behind, for one without
    waiting: bool = False


@dataclass(frozen=True)
class Batch:
    """Events in their final order, and the records dropped along with them."""

    number: int
    events: Events
    rejections: list[Rejection]
    progress: Progress
    last: bool  # the source has ended for good
    duplicates: int = 0


@dataclass(frozen=True)
class Timed:
    """A batch with the stream's clock at each event."""

    batch: Batch
    clock: Ints


@dataclass(frozen=True)
class Profiled:
    """A batch with the features of each event, and the readings behind them."""

    batch: Batch
    clock: Ints
    readings: list[Readings]  # by entity field
    features: Floats  # (features, events)

    @property
    def payers(self) -> Hashes:
        """The keys of the first entity field."""
        events = self.batch.events
        return events.hashes(events.fields.entities[0] if events.fields.entities else None)


@dataclass(frozen=True)
class Judged:
    """A batch with what the detector found, in order."""

    profiled: Profiled
    findings: list[Scored | Closed]
    warm_up_left: int
    model_version: int  # 0 before the first fit


@dataclass(frozen=True)
class Outcome:
    """All that sinks learn of a batch."""

    batch: Batch
    clock: Ints
    distances: Floats  # NaN in warm-up
    alerts: list[Alert]
    windows: list[Window]
    counts: dict[str, int]
    warm_up_left: int
    model_version: int
