"""Assigns the aggregates of a configuration to tables."""

from dataflows.core.expressions import Aggregate
from dataflows.core.schema import FeatureSchema
from dataflows.features.tables import SightingTable, Table, WindowTable
from dataflows.privacy.redactor import Redactor
from dataflows.settings import Settings
from detectors.aggregates.windows import Limits
from detectors.entities.hashing import SHARDS

# The built-in counts only have to tell many from few, so they get by with little memory.
_BUILT_IN_ENTRIES, _BUILT_IN_PER_KEY = 1_000_000, 1000


def tables_for(settings: Settings, schema: FeatureSchema, redactor: Redactor) -> dict[str, Table]:
    """Return the tables by name."""
    vocabulary, profiles = schema.vocabulary, settings.profiles
    keys, tables = profiles.capacity // SHARDS, dict[str, Table]()
    lateness, entries = settings.input.allowed_lateness, profiles.window_events // SHARDS
    limits = {
        False: Limits(keys, entries, profiles.window_events_per_key, lateness),
        True: Limits(keys, _BUILT_IN_ENTRIES // SHARDS, _BUILT_IN_PER_KEY, 0),
    }

    def add(aggregate: Aggregate, *, built_in: bool) -> None:
        table: Table
        if aggregate.within:
            table = WindowTable(vocabulary, aggregate, limits[built_in], built_in=built_in)
        else:
            table = SightingTable(vocabulary, aggregate, profiles, redactor)
        tables.setdefault(table.name, table).add(aggregate)

    for feature in vocabulary.features.values():
        for aggregate in feature.aggregates.values():
            add(aggregate, built_in=False)
    for source in (source for sources in schema.velocities.values() for source in sources):
        for aggregate in source.expression.aggregates.values() if source.expression else ():
            add(aggregate, built_in=True)
    return tables
