"""Runs a `Sink` as a partition of a Bytewax output."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from bytewax.outputs import FixedPartitionedSink, StatefulSinkPartition

from dataflows.core.errors import OddwatchError
from dataflows.core.protocols import Sink
from dataflows.runtime.failures import Failures
from dataflows.runtime.snapshots import Sealed, seal, unseal
from detectors.arrays import State

Item = TypeVar("Item")


@dataclass(frozen=True)
class PartitionedSink(FixedPartitionedSink[Item, Sealed]):
    """An output with a partition on each worker that was given `open_sink`.

    An item's key is the place of its partition, in order of their names.
    """

    partition: str
    open_sink: Callable[[State | None], Sink[Item]] | None
    failures: Failures

    def list_parts(self) -> list[str]:
        return [self.partition] if self.open_sink else []

    def part_fn(self, item_key: str) -> int:
        return int(item_key)

    def build_part(
        self, step_id: str, for_part: str, resume_state: Sealed | None
    ) -> "_SinkPartition[Item]":
        assert self.open_sink is not None
        with self.failures.recording():
            sink = self.open_sink(unseal(resume_state) if resume_state else None)
        return _SinkPartition(sink, self.failures)


class _SinkPartition(StatefulSinkPartition[Item, Sealed]):
    def __init__(self, sink: Sink[Item], failures: Failures) -> None:
        self._sink, self._failures = sink, failures

    def write_batch(self, values: list[Item]) -> None:
        with self._failures.recording():
            for value in values:
                self._sink.write(value)

    def snapshot(self) -> Sealed:
        with self._failures.recording():
            return seal(self._sink.snapshot())

    def close(self) -> None:
        # Bytewax calls this from a destructor, where an exception would abort the process.
        with suppress(OddwatchError, OSError), self._failures.recording():
            self._sink.close()
