"""Compares each event with the habits of its entities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataflows.core.batches import ProfiledBatch, TimedBatch
from dataflows.core.schema import FeatureSchema
from dataflows.core.sources import FeatureSource
from dataflows.features.values import EventValues
from dataflows.runtime.sharding import Answers, Columns, Query
from dataflows.settings.detection import ProfileSettings
from detectors.arrays import State, rows_from
from detectors.entities.habits import DEPARTURE, USUAL, VALUE, Readings, Signal, Visits
from detectors.entities.hashing import SHARDS
from detectors.entities.profiles import Profiles
from detectors.entities.velocity import Moves, Velocities, Velocity


def _of(schema: FeatureSchema, entity: str, *signals: Velocity) -> list[FeatureSource]:
    return [source for source in schema.velocities[entity] if source.signal in signals]


def _counts(schema: FeatureSchema, entity: str) -> list[FeatureSource]:
    return _of(schema, entity, Velocity.DISTINCT, Velocity.DECLINES)


def ask(schema: FeatureSchema, timed: TimedBatch) -> list[Query]:
    """Query each entity field."""
    events, fields = timed.batch.events, schema.fields

    def matrix(columns: list[NDArray[Any]], kind: type) -> NDArray[Any]:
        return np.column_stack(columns) if columns else np.empty((len(events), 0), kind)

    queries = []
    common = (
        timed.time,
        timed.clock,
        events.spending,
        timed.misdated,
        events.declines,
        events.utc_offsets,
    )
    for name in fields.entities if len(events) else ():
        counts = [events.computed(source.name) for source in _counts(schema, name)]
        categories = [events.hashes(source.other) for source in _of(schema, name, Velocity.NEW)]
        place = fields.location if _of(schema, name, Velocity.SPEED) else None
        angles = [np.radians(EventValues(events)(angle, "number")) for angle in place or ()]
        own = matrix(counts, np.float64), matrix(categories, np.uint64), matrix(angles, np.float64)
        counterparts = events.hashes(fields.counterpart_of(name))
        queries.append(Query(name, events.hashes(name), (counterparts, *common, *own)))
    return queries


def meanings(schema: FeatureSchema, entity: str) -> dict[str, Any]:
    """Say what the parts of an entity's profiles were learned from."""
    vocabulary, fields = schema.vocabulary, schema.fields
    return {
        "amounts": vocabulary.meaning(fields.amount),
        "counterparts": vocabulary.meaning(fields.counterpart_of(entity)),
        "counts": [source.meaning(vocabulary) for source in _counts(schema, entity)],
        "categories": [source.meaning(vocabulary) for source in _of(schema, entity, Velocity.NEW)],
        "places": [source.meaning(vocabulary) for source in _of(schema, entity, Velocity.SPEED)],
    }


class Shard:
    """The profiles of one shard of one entity field."""

    def __init__(self, settings: ProfileSettings, schema: FeatureSchema, entity: str) -> None:
        limits = settings.capacity // SHARDS, settings.expiry
        floors = [float(source.signal is Velocity.DISTINCT) for source in _counts(schema, entity)]
        self._habits, self._velocities = (
            Profiles(*limits),
            Velocities(*limits, floors, alike=entity == schema.fields.payer),
        )
        self._meanings = meanings(schema, entity)

    def __call__(self, columns: Columns) -> Readings:
        visits = Visits(*columns[: len(Visits._fields)])
        habits = self._habits.read(visits)
        amounts = habits[:, Signal.AMOUNT]
        known = ~np.isnan(amounts[:, DEPARTURE])
        over_usual = np.divide(
            amounts[:, VALUE],
            amounts[:, USUAL],
            out=np.full(len(known), np.nan, np.float32),
            where=known,
        )
        events = (
            visits.entity,
            visits.time,
            visits.clock,
            visits.misdated,
            visits.size,
            visits.declined,
            over_usual,
        )
        velocities = self._velocities.read(Moves(*events, *columns[len(visits) :]))
        return np.concatenate([habits, velocities], axis=1)

    def snapshot(self) -> State:
        more = {"velocities": self._velocities.snapshot(), "meanings": self._meanings}
        return self._habits.snapshot() | more

    def restore(self, state: State) -> None:
        """Restore the profiles, and forget the parts that were learned from other fields."""
        habits, velocities, before = self._habits, self._velocities, state["meanings"]
        habits.restore(state)
        if state["velocities"]:
            velocities.restore(state["velocities"])
        changed = {part for part, meaning in self._meanings.items() if before[part] != meaning}
        if "amounts" in changed:
            habits.forget_amounts()
            velocities.forget_amounts()
        if "counterparts" in changed:
            habits.forget_counterparts()
        if "places" in changed:
            velocities.forget_places()
        if "counts" in changed:
            velocities.move_counts(rows_from(before["counts"], self._meanings["counts"]))
        if "categories" in changed:
            velocities.move_categories(
                rows_from(before["categories"], self._meanings["categories"])
            )


def assemble(schema: FeatureSchema, answered: tuple[TimedBatch, Answers]) -> ProfiledBatch:
    timed, readings = answered
    features = schema.matrix(timed.batch.events, readings)
    return ProfiledBatch(**vars(timed), readings=readings, features=features)
