"""Splits raw columns into valid events and rejections."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.events import Events, Records, Rejection
from dataflows.core.expressions import Kind
from dataflows.core.fields import Fields
from dataflows.core.notation import Notation
from dataflows.core.values import AMBIGUOUS_NUMBER
from dataflows.decoding import columns
from dataflows.decoding.columns import UNKNOWN_NOTATION, Column, Problems
from detectors.arrays import SECOND, Ints, Mask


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

    Without a time field, `source_time` is used, or else each row counts as one second.
    """
    faults: dict[int, tuple[str | None, str]]
    faults = {row: (None, reason) for row, reason in raw.unreadable.items()}
    converted: dict[str, Any] = {}
    found = dict(raw.columns)

    def fetch(name: str, kind: Kind) -> Any:
        return columns.leniently(found[name], kind, notation(name))

    for name, expression in fields.derived.items():
        value = expression(fetch, len(offset))
        found[name] = value if isinstance(value, pa.Array) else pa.array(value)
    for name in fields.names:
        if name == fields.time:
            converted[name], problems = columns.times(found[name], notation(name))
        elif name in fields.numeric or name == fields.loss:
            converted[name], problems = columns.numbers(
                found[name], is_amount=name == fields.amount, notation=notation(name)
            )
        else:
            converted[name], problems = columns.texts(found[name])
        if name in (fields.label, fields.loss):
            # A bad label must not decide whether its event is scored.
            if name == fields.loss and problems:
                converted[name] = converted[name].copy()
                converted[name][list(problems)] = np.nan
            continue
        if problems and notation(name).lenient and name in fields.numbers + fields.textual:
            if name in fields.numbers:
                converted[name] = converted[name].copy()
                converted[name][list(problems)] = np.nan
            # The reader of a file settles these, and converts again.
            problems = {row: why for row, why in problems.items() if why == AMBIGUOUS_NUMBER}
        for row, reason in problems.items():
            faults.setdefault(row, (name, reason))
    if fields.time:
        source_time = converted.pop(fields.time)
    time = offset * SECOND if source_time is None else source_time
    events = Events.of(fields, partition, offset, time, converted)
    for name, kind in fields.extras:
        events = events.with_extra(name, kind, fetch(name, kind))
    if not faults:
        return Records(events, [])
    rows = sorted(faults)
    rejections = [Rejection(int(partition[row]), int(offset[row]), *faults[row]) for row in rows]
    return Records(events[np.delete(np.arange(len(events)), rows)], rejections, None, rows)


def no_events(fields: Fields) -> Events:
    """Return an empty table of events with the columns for `fields`."""
    nothing, table = np.empty(0, np.int64), RawTable({name: [] for name in fields.sources})
    return validate(table, fields, nothing, nothing).events
