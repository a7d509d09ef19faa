"""Turns the readers' deliveries into batches of events in their final order."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dataflows.core.batches import Batch, Feedback
from dataflows.core.events import Records
from dataflows.core.fields import Fields
from dataflows.core.protocols import Merge
from dataflows.core.stop import StopRequest
from dataflows.decoding.records import no_events
from detectors.arrays import State

_HEARTBEAT = 0.2  # seconds; an empty batch keeps the lag current, and training going


class MergeDeliveries:
    """Its snapshot holds the source's position. The readers keep no state."""

    def __init__(
        self,
        open_merge: Callable[[State | None], Merge] | None,
        fields: Fields,
        batch_size: int,
        stop: StopRequest,
    ) -> None:
        assert open_merge is not None, "the merge was built on a worker that does not lead"
        self._open, self._batch_size, self._stop = open_merge, batch_size, stop
        self._nothing = Records(no_events(fields), [])
        self._merge: Merge | None = None
        self._merged: Counter[int] = Counter()
        self._sent_at, self._ended = -math.inf, False

    def __call__(self, report: tuple[int, list[Any]]) -> list[Batch]:
        """A reader reports what it read, or an empty list if it is waiting for feedback."""
        if self._ended:  # what is still on its way will be read again after a restart
            return []
        merge = self._merge = self._merge or self._open(None)
        reader, deliveries = report
        for delivery in deliveries:
            merge.add(reader, delivery)
            self._merged[reader] += delivery is not None
        records = self._nothing if (stopping := self._stop.is_set) else merge.release()
        self._ended = stopping or merge.finished
        if self._ended:
            merge.close()
        has_labels = records.labels is not None and len(records.labels)
        has_records = len(records.events) or records.rejections or records.filtered
        has_news = has_records or has_labels or any(deliveries)
        if not (has_news or self._ended or time.monotonic() - self._sent_at >= _HEARTBEAT):
            return []
        self._sent_at = time.monotonic()
        return self._batches(records, merge)

    def _batches(self, records: Records, merge: Merge) -> list[Batch]:
        events, progress = records.events, merge.progress()
        count = max(1, math.ceil(len(events) / self._batch_size))
        edges = [len(events) * piece // count for piece in range(count + 1)]
        batches = [
            Batch(events[start:stop], [], replace(progress, produced=()), last=False)
            for start, stop in itertools.pairwise(edges)
        ]
        batches[0] = replace(
            batches[0],
            rejections=records.rejections,
            labels=records.labels,
            progress=progress,
            counts={"filtered": records.filtered},
        )
        feedback = Feedback(merge.plan, dict(self._merged), merge.is_holding, self._ended)
        batches[-1] = replace(batches[-1], last=merge.finished, feedback=feedback)
        return batches

    def snapshot(self) -> State:
        assert self._merge is not None
        return self._merge.snapshot()

    def restore(self, state: State) -> None:
        self._merge = self._open(state)
