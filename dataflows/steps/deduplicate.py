"""Drops events whose id has come before."""

import math
from dataclasses import replace

import numpy as np

from dataflows.batches import Batch
from dataflows.steps.sharding import Answers, Columns, Query
from detectors.arrays import Mask
from detectors.entities.duplicates import RecentIds
from detectors.entities.hashing import SHARDS


def ask(batch: Batch) -> list[Query]:
    """A position cannot repeat, so only events with an id field are checked."""
    events = batch.events
    return [Query("id", events.keys)] if events.fields.id and len(events) else []


class Shard(RecentIds):
    """The recent ids of one shard."""

    def __init__(self, horizon: int) -> None:
        # Ids do not spread evenly, and the horizon is a promise.
        share = horizon // SHARDS
        super().__init__(share + 6 * math.isqrt(share))

    def __call__(self, columns: Columns) -> Mask:
        return self.repeats(*columns)


def drop_repeats(answered: tuple[Batch, Answers]) -> Batch:
    batch, answers = answered
    if not answers or not answers[0].any():
        return batch
    events = batch.events[np.flatnonzero(~answers[0])]
    return replace(batch, events=events, duplicates=len(batch.events) - len(events))
