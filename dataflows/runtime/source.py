"""Runs a `Reader` as a partition of a Bytewax source, paced by feedback from the end of the flow.

Bytewax holds a source back only when an epoch ends, and has no cycles. So each worker has a sink
that leaves the latest feedback where that worker's source partition can see it.
"""

import time
from dataclasses import dataclass
from typing import Any

from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition

from dataflows.core.batches import Feedback
from dataflows.core.protocols import Input, Reader, Sink
from dataflows.runtime.failures import Failures
from dataflows.runtime.workers import WorkerInfo

Report = tuple[int, list[Any]]  # a reader's place, and what it read if it was allowed to

# The wait between two reads grows with the silence, so a quiet topic costs little.
_SHORTEST_WAIT, _LONGEST_WAIT, _WAIT_SHARE = 0.002, 0.04, 0.02
_HEARTBEAT = 0.25  # seconds between reports when nothing happens
_MOST_IN_FLIGHT = 12  # deliveries; with fewer, workers were measured to wait for each other


class LatestFeedback(Sink[Feedback | None]):
    def __init__(self) -> None:
        self.feedback, self.busy_at = Feedback(), time.monotonic()

    def write(self, feedback: Feedback | None) -> None:
        if feedback is not None:
            if feedback.merged != self.feedback.merged:
                self.busy_at = time.monotonic()
            self.feedback = feedback


@dataclass(frozen=True)
class ReaderSource(FixedPartitionedSource[Report, None]):
    """A source with one partition on each worker that reads."""

    source: Input
    worker: WorkerInfo
    latest: LatestFeedback
    failures: Failures

    def list_parts(self) -> list[str]:
        return [self.worker.name] if self.worker.number in self.source.readers else []

    def build_part(self, step_id: str, for_part: str, resume_state: None) -> "_ReaderPartition":
        place = self.source.readers.index(self.worker.number)
        with self.failures.recording():
            return _ReaderPartition(self.source.open_reader(place), place, self)


class _ReaderPartition(StatefulSourcePartition[Report, None]):
    def __init__(self, reader: Reader, place: int, source: ReaderSource) -> None:
        self._reader, self._place = reader, place
        self._latest, self._failures = source.latest, source.failures
        self._alone = source.worker.count == 1
        self._delivered = 0
        self._next_read = self._next_heartbeat = 0.0

    def next_batch(self) -> list[Report]:
        feedback, now = self._latest.feedback, time.monotonic()
        if feedback.stop:
            raise StopIteration
        in_flight, found = self._delivered - feedback.merged.get(self._place, 0), []
        if feedback.plan is not None and in_flight < _MOST_IN_FLIGHT and now >= self._next_read:
            with self._failures.recording():
                found = [self._reader.read(feedback.plan)]
            if any(found):
                self._delivered += 1
            else:
                wait = _WAIT_SHARE * (now - self._latest.busy_at)
                self._next_read = now + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)
        if any(found) or (found and feedback.holding) or now >= self._next_heartbeat:
            self._next_heartbeat = now + _HEARTBEAT
            return [(self._place, found)]
        # Bytewax would wake every millisecond. In a cluster it must, for the other workers' items.
        if self._alone and not (in_flight or feedback.holding):
            time.sleep(max(self._next_read - now, 0))
        return []

    def snapshot(self) -> None:
        return None

    def close(self) -> None:
        self._reader.close()
