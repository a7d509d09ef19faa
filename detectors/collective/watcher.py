"""What the flow asks of a collective detector. To add one, name it in `registry.py`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from detectors.arrays import Floats, Hashes, Ints, State


@dataclass(frozen=True)
class Scope:
    """The fields that a stream has."""

    amount: str | None
    numbers: tuple[str, ...]
    texts: tuple[str, ...]  # entities and categories
    by: str | None  # the one that splits totals into groups
    timed: bool
    period: str | None


class Texts(NamedTuple):
    keys: Hashes
    spell: Callable[[int], str]  # the text in a row


@dataclass(frozen=True)
class Rows:
    """A batch of events, as a collective detector sees it."""

    clock: Ints
    windows: Ints  # the rows before which a window closed
    numbers: dict[str, Floats]  # with the amount
    texts: dict[str, Texts]


@dataclass(frozen=True)
class Pattern:
    """A finding about many events. Its message holds no value of a field."""

    row: int  # the finding is reported before this row
    identity: str  # the same whenever these events are read again
    message: str
    about: dict[str, str] = field(default_factory=dict)  # fields and their values
    severity: str = "medium"
    details: dict[str, Any] = field(default_factory=dict)
    context: dict[str, str] = field(default_factory=dict)  # further values that a mute may name


class Watcher(Protocol):
    """A collective detector. Its findings must not depend on how the stream is batched."""

    def __init__(self, scope: Scope) -> None: ...

    def observe(self, rows: Rows) -> Iterator[Pattern]: ...

    def idle(self, now: int) -> Iterator[Pattern]:
        """Yield the patterns due because the clock has reached `now` with no further event.

        They are those that an event at `now` would have caused, and that event repeats none.
        """

    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...
