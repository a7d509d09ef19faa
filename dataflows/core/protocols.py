"""What the flow asks of its sources, steps and sinks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from dataflows.core.batches import Outcome, Progress
from dataflows.core.events import Records
from detectors.arrays import State

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)


class Reader(Protocol):
    """Reads and decodes one worker's share of a source."""

    def read(self, plan: Any) -> Any:
        """Return what the merge's `plan` allows and is ready, without waiting; or else None."""

    def close(self) -> None: ...


class Merge(Protocol):
    """Puts what all readers deliver into the final order, and knows where reading must resume."""

    finished: bool

    @property
    def plan(self) -> Any:
        """What the readers should read."""

    @property
    def is_holding(self) -> bool:
        """Whether events are waiting to hear that the other readers have no earlier ones."""

    def add(self, reader: int, delivery: Any) -> None:
        """Take what a reader returned. None says that it has just found nothing."""

    def release(self) -> Records:
        """Return the records whose turn has come."""

    def progress(self) -> Progress: ...

    def snapshot(self) -> State:
        """Say where to resume, so that all that was not released is read again."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Input:
    """A source of events, as the workers open it."""

    readers: tuple[int, ...]  # the workers that read
    open_reader: Callable[[int], Reader]  # given its place among `readers`
    open_merge: Callable[[State | None], Merge] | None = None  # on the lead alone


class Step(Protocol[In, Out]):
    """Turns one item into another, and can be saved between any two."""

    def __call__(self, item: In, /) -> Out: ...

    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Sink(ABC, Generic[In]):
    """Receives every item, in order."""

    @abstractmethod
    def write(self, item: In, /) -> None: ...

    def snapshot(self) -> State:
        """Make all that was written safe, or raise: the source's position is saved with this."""
        return {}

    def close(self) -> None:
        """Finish, after the last snapshot or after a failure."""


Writer = Sink[Outcome]
OpenWriter = Callable[[State | None], Writer]


def already_open(writers: Mapping[str, Writer]) -> dict[str, OpenWriter]:
    """Offer the flow writers that need no saved state."""

    def opener(writer: Writer) -> OpenWriter:
        return lambda _: writer

    return {name: opener(writer) for name, writer in writers.items()}
