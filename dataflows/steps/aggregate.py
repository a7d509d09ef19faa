"""Computes the features under [features], and the counts behind the built-in ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataflows.controls.lists import ValueList
from dataflows.core.batches import TimedBatch, Updates
from dataflows.core.protocols import Step
from dataflows.core.schema import FeatureSchema
from dataflows.features.tables import Table, WindowTable
from dataflows.features.values import EventValues
from dataflows.runtime.sharding import Answers, Columns, Query


class Aggregates:
    """Queries each table's shards. Updates end here, but for the rules that they may match."""

    def __init__(
        self,
        schema: FeatureSchema,
        tables: dict[str, Table],
        lists: Callable[[], Mapping[str, ValueList]],
    ) -> None:
        self._tables, self._lists, self._features = tables, lists, schema.vocabulary.features
        sources = (source for sources in schema.velocities.values() for source in sources)
        self._counts = {
            s.name: next(iter(s.expression.aggregates)) for s in sources if s.expression
        }

    def ask(self, timed: TimedBatch) -> list[Query]:
        values = EventValues(timed.batch.events, self._lists())
        return [
            Query(name, table.keys(values), table.question(timed, values))
            for name, table in (self._tables.items() if len(values.events) else ())
        ]

    def shard(self, name: str) -> Step[Columns, NDArray[Any]]:
        return self._tables[name].shard()

    def assemble(self, answered: tuple[TimedBatch, Answers]) -> TimedBatch:
        timed, answers = answered
        if not len(events := timed.batch.events):
            return timed
        configured: dict[str, Any] = {}
        built_in: dict[str, Any] = {}
        values = EventValues(events, self._lists(), configured.get)
        short = np.zeros(len(events), bool)
        for table, answer in zip(self._tables.values(), answers, strict=True):
            (built_in if table.built_in else configured).update(
                table.results(answer, timed, values)
            )
            if isinstance(table, WindowTable) and not table.built_in:
                short |= answer[:, -1] == 1
        computed = {name: built_in[aggregate] for name, aggregate in self._counts.items()}
        for name, feature in self._features.items():
            result = values.of(feature)
            computed[name] = result if feature.kind == "text" else result.astype(np.float64)
        batch = timed.batch.with_events(
            events.with_computed(computed), short_windows=int(short.sum())
        )
        return _without_updates(replace(timed, batch=batch))


def _without_updates(timed: TimedBatch) -> TimedBatch:
    events = timed.batch.events
    if not len(revising := np.flatnonzero(events.updates)):
        return timed
    kept = np.flatnonzero(~events.updates)
    return replace(
        timed,
        batch=timed.batch.with_events(events[kept], updates=len(revising)),
        clock=timed.clock[kept],
        time=timed.time[kept],
        misdated=timed.misdated[kept],
        updates=Updates(events[revising], kept.searchsorted(revising), timed.clock[revising]),
    )
