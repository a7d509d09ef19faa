"""What the flow asks of a source, and the Bytewax input built on that."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition

from dataflows.batches import Batch, Progress
from dataflows.cluster.errands import Errands
from dataflows.control import Control
from dataflows.decoding.records import RawTable, validate
from dataflows.events import Events, Records
from dataflows.settings.fields import Fields
from dataflows.state.snapshots import Sealed, seal, unseal
from detectors.arrays import State

# The wait between looks grows with the silence, so a quiet topic costs little.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.002, 0.04  # seconds
_HEARTBEAT = 0.25  # an empty batch keeps the lag current, and training going
# Bytewax holds a source back only between epochs. Fewer leave workers waiting for each other.
_MOST_IN_FLIGHT = 12  # batches


class Reader(Protocol):
    """Yields a source's records in their final order."""

    finished: bool

    def read(self) -> Records:
        """Whatever is ready, without waiting."""

    def progress(self) -> Progress:
        """How far the reading has come."""

    def snapshot(self) -> State:
        """Where to resume, so that all not yet returned is read again."""

    def close(self) -> None:
        """Let go of the source."""


OpenReader = Callable[[State | None], Reader]


def no_events(fields: Fields) -> Events:
    """An empty table of events with the right columns."""
    nothing = np.empty(0, dtype=np.int64)
    return validate(
        RawTable({name: [] for name in fields.sources}), fields, nothing, nothing
    ).events


@dataclass(frozen=True)
class ReaderSource(FixedPartitionedSource[Batch, Sealed]):
    """One ordered stream, read by the worker that was given `open_reader`."""

    open_reader: OpenReader | None
    batch_size: int
    control: Control
    errands: Errands

    def list_parts(self) -> list[str]:
        return ["merged"] if self.open_reader else []

    def build_part(self, step_id: str, for_part: str, resume_state: Sealed | None) -> "_Reading":
        assert self.open_reader is not None
        with self.control.watching():
            return _Reading(self.open_reader(unseal(resume_state) if resume_state else None), self)


class _Reading(StatefulSourcePartition[Batch, Sealed]):
    def __init__(self, reader: Reader, source: ReaderSource) -> None:
        self._reader, self._batch_size = reader, source.batch_size
        self._control, self._errands = source.control, source.errands
        self._numbers = itertools.count()
        self._last_sent = self._last_busy = -math.inf

    def next_batch(self) -> list[Batch]:
        if self._reader.finished or self._control.stopping:
            raise StopIteration
        if self._control.in_flight >= _MOST_IN_FLIGHT:
            return []
        batches = self._read()
        self._control.in_flight += len(batches)
        return self._errands.take_orders() + batches

    def _read(self) -> list[Batch]:
        reader = self._reader
        with self._control.watching():
            records = reader.read()
        events, now, progress = records.events, time.monotonic(), reader.progress()
        labelled = records.labels is not None and len(records.labels)
        if len(events) or records.rejections or labelled or reader.finished:
            self._last_busy = now
        elif now - self._last_sent < _HEARTBEAT:
            # Bytewax's own waiting wakes every millisecond, which costs more than the looks do.
            if progress.waiting and not self._control.in_flight:
                time.sleep(min(max((now - self._last_busy) / 50, _SHORTEST_WAIT), _LONGEST_WAIT))
            return []
        self._last_sent = now
        pieces = max(1, -(-len(events) // self._batch_size))
        edges = [len(events) * piece // pieces for piece in range(pieces + 1)]
        return [
            Batch(
                number=next(self._numbers),
                events=events[start:stop],
                rejections=records.rejections if start == 0 else [],
                labels=records.labels if start == 0 else None,
                progress=progress if start == 0 else replace(progress, produced=()),
                last=reader.finished and stop == len(events),
            )
            for start, stop in itertools.pairwise(edges)
        ]

    def snapshot(self) -> Sealed:
        with self._control.watching():
            return seal(self._reader.snapshot())

    def close(self) -> None:
        self._reader.close()
