"""The items that pass between the steps of the flow. Each holds many events."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dataflows.core.events import Events, Labels, Rejection
from detectors.arrays import Floats, Hashes, Ints, Mask, Singles
from detectors.classifiers.classifier import Classifier
from detectors.collective.watcher import Pattern
from detectors.entities.habits import Readings
from detectors.stream.model import Model
from detectors.stream.monitor import ClosedWindow, ScoredRows
from detectors.training.quality import ModelStatus

Alert = dict[str, Any]  # as written to JSON
Window = dict[str, Any]
# What can become of a record.
OUTCOMES = ("scored", "warming_up", "rejected", "duplicates", "filtered", "updates")


@dataclass(frozen=True)
class Progress:
    """How far the reading of the source has come."""

    share: float | None = None  # of a finite source
    lag: int | None = None  # unread messages of an endless source
    waiting: bool = False
    live: bool = False  # the reader has caught up, so these events are fresh
    produced: Sequence[float] = ()  # epoch seconds at which a sample of the events was sent


@dataclass(frozen=True)
class Feedback:
    """What the readers learn from a batch that has passed through the flow."""

    plan: Any = None  # what the merge wants read; readers wait for the first plan
    merged: dict[int, int] = field(default_factory=dict)  # deliveries so far, by reader
    holding: bool = False  # the merge is waiting, so readers should report silence promptly
    stop: bool = False


@dataclass(frozen=True)
class Batch:
    """Events in their final order, and the records dropped along with them."""

    events: Events
    rejections: list[Rejection]
    progress: Progress
    last: bool  # the source has ended for good
    labels: Labels | None = None
    counts: dict[str, int] = field(default_factory=dict)  # what the steps so far have counted
    feedback: Feedback | None = None

    def with_events(self, events: Events, **counts: int) -> "Batch":
        return replace(self, events=events, counts=self.counts | counts)


class Updates(NamedTuple):
    """Events that revise earlier ones. Features and rules see them, and models do not."""

    events: Events
    rows: Ints  # of the batch's events that they came before
    clock: Ints


@dataclass(frozen=True)
class TimedBatch:
    """A batch with the stream's clock at each event."""

    batch: Batch
    clock: Ints
    time: Ints  # each event's time, or the time of its sending if that is earlier
    misdated: Mask  # these events are scored, and must change no state
    future: int  # how many are dated in the future
    updates: Updates | None  # once they have been taken out of the batch
    idle_until: int | None  # in an empty batch, the time up to which no event has come


@dataclass(frozen=True)
class ProfiledBatch(TimedBatch):
    """A batch with the features of each event, and the readings behind them."""

    readings: list[Readings]  # by entity field
    features: Floats  # (features, events)

    @property
    def entities(self) -> Hashes:
        """The hashes (entity fields, events)."""
        events = self.batch.events
        hashes = [events.hashes(name) for name in events.fields.entities]
        return np.array(hashes, np.uint64).reshape(len(hashes), len(events))


@dataclass(frozen=True)
class Scores:
    """The scores of a batch's events, with NaN where an event has none."""

    distances: Floats
    ranking: Floats
    flagged: Mask  # on arrival
    probabilities: Floats | None = None
    savings: Floats | None = None
    shadows: dict[str, Floats] = field(default_factory=dict)  # each shadow model's probabilities
    decisions: dict[str, Mask] = field(default_factory=dict)  # what each model or rule would flag


@dataclass(frozen=True)
class Learning:
    """What became of a batch's labels, and the status of the models after it."""

    counts: dict[str, int]
    delays: Ints
    store_bytes: int
    statuses: list[ModelStatus]
    classifiers: list[Classifier | None]

    @property
    def deciding(self) -> Classifier | None:
        """The main classifier, once it has proved itself."""
        main = self.classifiers[0]
        return main if main and main.proved else None


@dataclass(frozen=True)
class Status:
    """The status of the robust model and the classifiers after a batch."""

    warm_up_left: int
    model: Model | None
    model_age: int  # in events
    refit_after: int
    held_for: int | None  # event time for which windows have been quarantined
    learning: Learning | None = None


class Explanation(NamedTuple):
    """Why the classifier flagged an event. Each array has an entry per classifier feature."""

    version: int
    shares: Floats
    features: Singles
    typical: Singles


@dataclass(frozen=True)
class ScoredBatch:
    """A batch with the findings of the robust detector, the classifier and the rules."""

    profiled: ProfiledBatch
    judged: Floats  # the features as the distance took them
    findings: list[ScoredRows | ClosedWindow]
    scores: Scores
    status: Status
    explanations: dict[int, Explanation] = field(default_factory=dict)  # by row
    patterns: list[tuple[str, Pattern]] = field(default_factory=list)  # with their kinds, in order
    shares: dict[str, Floats] = field(default_factory=dict)  # each entity's share of the traffic
    features: Singles | None = None  # the classifier's inputs
    allowed: Mask | None = None  # by a rule, so that they raise no alert


@dataclass(frozen=True)
class Outcome:
    """Everything that the sinks receive about a batch."""

    batch: Batch
    clock: Ints
    misdated: Mask
    scores: Scores
    status: Status
    alerts: list[Alert]
    windows: list[Window]
    counts: dict[str, int]
    features: Singles | None = None  # the classifier's inputs
