"""Drops events that have come before: the same id with the same content."""

import math
from dataclasses import replace

import numpy as np

from dataflows.core.batches import Batch
from dataflows.runtime.sharding import Answers, Columns, Query
from detectors.entities.duplicates import DUPLICATE, REUSED_ID, Outcomes, RecentEvents
from detectors.entities.hashing import SHARDS


def ask(batch: Batch) -> list[Query]:
    """Query the shards by id. Events without an id field cannot be duplicates."""
    events = batch.events
    if not (events.fields.id and len(events)):
        return []
    return [Query("id", events.keys, (events.fingerprints, events.time))]


class Shard(RecentEvents):
    """The recent events of one shard."""

    def __init__(self, horizon: int) -> None:
        # Ids spread unevenly, so each shard gets six standard deviations more than its share.
        share = horizon // SHARDS
        super().__init__(share + 6 * math.isqrt(share))

    def __call__(self, columns: Columns) -> Outcomes:
        return self.check(*columns)


def drop_repeats(answered: tuple[Batch, Answers]) -> Batch:
    batch, answers = answered
    if not answers or not answers[0].any():
        return batch
    kept = np.flatnonzero(answers[0] != DUPLICATE)
    events = batch.events.with_columns(reused=answers[0] == REUSED_ID)[kept]
    return replace(batch, events=events, duplicates=len(batch.events) - len(events))
