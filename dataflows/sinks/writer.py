"""What the flow asks of a sink, and the Bytewax output built on that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from bytewax.outputs import FixedPartitionedSink, StatefulSinkPartition

from dataflows.batches import Outcome
from dataflows.control import Control
from dataflows.errors import OddwatchError
from dataflows.state.snapshots import Sealed, seal, unseal
from detectors.arrays import State


class Writer(ABC):
    """Receives every outcome, in order."""

    @abstractmethod
    def write(self, outcome: Outcome) -> None: ...

    def snapshot(self) -> State:
        """Make all that was written safe, or raise: the source's position is saved with this."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Finish, after the last snapshot or after a failure."""


OpenWriter = Callable[[State | None], Writer]


def ready(writers: Mapping[str, Writer]) -> dict[str, OpenWriter]:
    """Writers that are open already, and need no saved state."""

    def opener(writer: Writer) -> OpenWriter:
        return lambda _: writer

    return {name: opener(writer) for name, writer in writers.items()}


@dataclass(frozen=True)
class WriterSink(FixedPartitionedSink[Outcome, Sealed]):
    """One writer, on the worker that was given `open_writer`."""

    open_writer: OpenWriter | None
    control: Control

    def list_parts(self) -> list[str]:
        return ["all"] if self.open_writer else []

    def build_part(self, step_id: str, for_part: str, resume_state: Sealed | None) -> "_Writing":
        assert self.open_writer is not None
        with self.control.watching():
            return _Writing(
                self.open_writer(unseal(resume_state) if resume_state else None), self.control
            )


class _Writing(StatefulSinkPartition[Outcome, Sealed]):
    def __init__(self, writer: Writer, control: Control) -> None:
        self._writer, self._control = writer, control

    def write_batch(self, values: list[Outcome]) -> None:
        with self._control.watching():
            for outcome in values:
                self._writer.write(outcome)

    def snapshot(self) -> Sealed:
        with self._control.watching():
            return seal(self._writer.snapshot())

    def close(self) -> None:
        # Bytewax calls this from a destructor, where an exception would abort the process.
        with suppress(OddwatchError, OSError), self._control.watching():
            self._writer.close()
