"""Compares each event with the habits of its entities."""

from dataflows.core.batches import ProfiledBatch, TimedBatch
from dataflows.core.schema import FeatureSchema
from dataflows.runtime.sharding import Answers, Columns, Query
from dataflows.settings.detection import ProfileSettings
from detectors.entities.habits import Readings, Visits
from detectors.entities.hashing import SHARDS
from detectors.entities.profiles import Profiles


def ask(timed: TimedBatch) -> list[Query]:
    """Query each entity field. The payer's counterpart is the second; the others' is the payer."""
    events = timed.batch.events
    fields = events.fields
    if not len(events):
        return []
    payers = events.hashes(fields.payer)
    payees = events.hashes(next(iter(fields.entities[1:]), None))
    columns = timed.time, timed.clock, events.sizes, timed.misdated
    return [
        Query(name, events.hashes(name), (payees if name == fields.payer else payers, *columns))
        for name in fields.entities
    ]


class Shard(Profiles):
    """The profiles of one shard of one entity field."""

    def __init__(self, settings: ProfileSettings) -> None:
        super().__init__(settings.capacity // SHARDS, settings.expiry)

    def __call__(self, columns: Columns) -> Readings:
        return self.read(Visits(*columns))


def assemble(schema: FeatureSchema, answered: tuple[TimedBatch, Answers]) -> ProfiledBatch:
    timed, readings = answered
    features = schema.matrix(timed.batch.events, readings)
    return ProfiledBatch(**vars(timed), readings=readings, features=features)
