"""Drops events that have come before: the same id with the same content. Marks updates."""

import math

import numpy as np

from dataflows.core.batches import Batch
from dataflows.runtime.sharding import Answers, Columns, Query
from detectors.entities.duplicates import DUPLICATE, REUSED_ID, UPDATE, Outcomes, RecentEvents
from detectors.entities.hashing import SHARDS


def ask(batch: Batch) -> list[Query]:
    """Query the shards by id. Events without an id field cannot be duplicates."""
    events = batch.events
    if not (events.fields.id and len(events)):
        return []
    return [Query("id", events.keys, (events.revisions, events.time, events.updates))]


class Shard(RecentEvents):
    """The recent events of one shard."""

    def __init__(self, horizon: int, _: str) -> None:
        # Ids spread unevenly, so each shard gets six standard deviations more than its share.
        share = horizon // SHARDS
        super().__init__(share + 6 * math.isqrt(share))

    def __call__(self, columns: Columns) -> Outcomes:
        return self.check(*columns)


def drop_repeats(answered: tuple[Batch, Answers]) -> Batch:
    batch, answers = answered
    events = batch.events
    if not answers or not (answers[0].any() or events.updates.any()):
        return batch
    marks = {"reused": answers[0] == REUSED_ID, "update": answers[0] == UPDATE}
    events = events.without("update").with_columns(**marks)[np.flatnonzero(answers[0] != DUPLICATE)]
    return batch.with_events(events, duplicates=len(batch.events) - len(events))
