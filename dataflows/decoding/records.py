"""Splits raw columns into valid events and rejections."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.currencies import currency_code, exponent
from dataflows.core.events import Events, Records, Rejection
from dataflows.core.expressions import Kind
from dataflows.core.fields import Fields
from dataflows.core.notation import Notation
from dataflows.core.texts import by_distinct
from dataflows.core.values import AMBIGUOUS_NUMBER
from dataflows.decoding import columns
from dataflows.decoding.columns import UNKNOWN_NOTATION, Column, Problems
from dataflows.decoding.local_time import in_zone
from detectors.arrays import SECOND, Floats, Ints, Mask


@dataclass(frozen=True)
class RawTable:
    """Columns of values as the source wrote them, before conversion."""

    columns: Mapping[str, Column]
    unreadable: Problems = field(default_factory=dict)  # rows whose values are placeholders
    ignored: Mask | None = None  # rows of a change feed that hold no event, such as deletions
    updates: Mask | None = None  # rows of a change feed that revise an earlier event


def flat_columns(table: pa.Table) -> dict[str, pa.Array]:
    """Return a table's columns, with nested ones under names like "a.b"."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    flat: dict[str, pa.Array] = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if pa.types.is_duration(column.type) or pa.types.is_time64(column.type):
            column = column.view(pa.int64())  # a number, in the column's own unit
        flat[name] = pc.coalesce(flat[name], column) if name in flat else column
    return flat


def validate(
    raw: RawTable,
    fields: Fields,
    partition: Ints,
    offset: Ints,
    source_time: Ints | None = None,
    notation: Callable[[str], Notation] = lambda _: UNKNOWN_NOTATION,
) -> Records:
    """Turn each row into an event, or into a rejection that names its first bad field.

    A row that `events.keep` refuses, or that holds no event, is neither.

    Without a time field, `source_time` is used, or else each row counts as one second.
    """
    record = _Record(raw, fields, len(offset), notation)
    faults: dict[int, tuple[str | None, str]]
    faults = {row: (None, reason) for row, reason in raw.unreadable.items()}
    converted: dict[str, Any] = {}
    for name in fields.names:
        converted[name], problems = record.converted(name)
        # A bad label must not decide whether its event is scored.
        for row, reason in () if name in (fields.label, fields.loss) else problems.items():
            faults.setdefault(row, (name, reason))
    if fields.time:
        source_time = converted.pop(fields.time)
    time = offset * SECOND if source_time is None else source_time
    time, utc_offset = in_zone(
        raw.columns[fields.time] if fields.time else pa.array(time), time, fields.zone
    )
    updates = np.zeros(len(offset), bool) if raw.updates is None else raw.updates
    conditions = {name: test(record.fetch, len(offset)) for name, test in fields.conditions.items()}
    kept = conditions.pop("keep", np.ones(len(offset), bool)).copy()
    kept[list(raw.unreadable)] = True
    if raw.ignored is not None:
        kept &= ~raw.ignored

    events = Events.of(fields, partition, offset, time, converted)
    events = events.with_columns(utc_offset=utc_offset, update=updates, **conditions)
    if fields.currency:
        events = events.with_columns(currency=record.currencies)
    for name, kind in fields.extras:
        events = events.with_extra(name, kind, record.fetch(name, kind))
    if not faults and kept.all():
        return Records(events, [])
    unwanted, rows = ~kept, [row for row in sorted(faults) if kept[row]]
    rejections = [Rejection(int(partition[row]), int(offset[row]), *faults[row]) for row in rows]
    kept[rows] = False
    return Records(
        events[np.flatnonzero(kept)], rejections, None, rows, int(unwanted.sum()), unwanted
    )


class _Record:
    """Converts the fields of many records, and computes their derived fields."""

    def __init__(
        self, raw: RawTable, fields: Fields, rows: int, notation: Callable[[str], Notation]
    ) -> None:
        self._raw, self._fields, self._rows, self._notation = raw, fields, rows, notation
        self._derived = fields.derived

    def _column(self, name: str) -> Column:
        if name not in self._derived:
            return self._raw.columns[name]
        value = self._derived[name](self.fetch, self._rows)
        return value if isinstance(value, pa.Array) else pa.array(value)

    def converted(self, name: str) -> tuple[Any, Problems]:
        """Convert a field that has a role."""
        fields, column, notation = self._fields, self._column(name), self._notation(name)
        if name == fields.time:
            return columns.times(column, notation)
        if name == fields.loss:
            return self._in_major_units(self.fetch(name, "number")), {}
        if name == fields.amount:
            amounts, problems = columns.numbers(column, is_amount=True, notation=notation)
            return self._in_major_units(amounts), problems
        if name in fields.numbers:
            values, problems = columns.numbers(column, is_amount=False, notation=notation)
        else:
            values, problems = columns.texts(column)
        if problems and notation.lenient and name != fields.id:
            if name in fields.numbers:
                values = values.copy()
                values[list(problems)] = np.nan
            # The reader of a file settles these, and converts again.
            problems = {row: why for row, why in problems.items() if why == AMBIGUOUS_NUMBER}
        return values, problems

    def fetch(self, name: str, kind: Kind) -> Any:
        """Convert a field for an expression, with invalid values as missing."""
        column, notation = self._column(name), self._notation(name)
        if kind in ("time", "local"):
            ticks, problems = columns.times(column, notation)
            ticks, offsets = in_zone(column, ticks, self._fields.zone)
            seconds = (ticks + offsets if kind == "local" else ticks) / SECOND
            seconds[list(problems)] = np.nan
            return seconds
        values = columns.leniently(column, kind, notation)
        is_amount = name == self._fields.amount and kind == "number"
        return self._in_major_units(values) if is_amount else values

    @cached_property
    def currencies(self) -> pa.Array:
        if self._fields.currency is None:
            return pa.repeat("", self._rows)
        codes, places = by_distinct(self.fetch(self._fields.currency, "text"), currency_code)
        return pa.array(codes, pa.string()).take(places)

    def _in_major_units(self, amounts: Floats) -> Floats:
        if not self._fields.minor_units:
            return amounts
        own = self._fields.exponents
        exponents, places = by_distinct(self.currencies, lambda code: own.get(code, exponent(code)))
        major: Floats = amounts / (10.0 ** np.array(exponents))[places]
        return major


def no_events(fields: Fields) -> Events:
    """Return an empty table of events with the columns for `fields`."""
    nothing, table = np.empty(0, np.int64), RawTable({name: [] for name in fields.sources})
    return validate(table, fields, nothing, nothing).events
