"""Parses many JSON messages at once, with the result that parsing each alone would give."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from dataflows.core.fields import Fields
from dataflows.core.notation import Notation
from dataflows.core.values import InvalidValueError
from dataflows.decoding import envelopes
from dataflows.decoding.columns import UNKNOWN_NOTATION, Column
from dataflows.decoding.envelopes import Envelope
from dataflows.decoding.json_batches import if_any, parse_together
from dataflows.decoding.json_records import DEEPEST, Record, lookup, parse_one
from dataflows.decoding.messages import Messages
from dataflows.decoding.records import RawTable
from dataflows.decoding.split_times import with_joined
from dataflows.decoding.wanted import Wanted, wanted_fields
from detectors.arrays import Mask

__all__ = ["Messages", "parse"]

_PLAIN = Envelope({})
_TOMBSTONES = b"", b"null"


def parse(
    messages: Messages,
    fields: Fields,
    spelling: Mapping[str, str] | None = None,
    notation: Notation = UNKNOWN_NOTATION,
) -> RawTable:
    """Extract the fields of every message. `spelling` maps a field to its key in them.

    Arrow parses the messages that have the first event's envelope, and Python the others.
    """
    table = _parse(messages, wanted_fields(fields, spelling or {}, notation), notation)
    return replace(table, columns=with_joined(table.columns, fields.sources))


def _parse(messages: Messages, wanted: dict[str, Wanted], notation: Notation) -> RawTable:
    with suppress(pa.ArrowException, ValueError):
        table, parsed = parse_together(messages, wanted)
        if parsed.all():
            return table
        return _joined(table, _parse_apart(messages.only(~parsed), wanted, notation), parsed)
    return _parse_apart(messages, wanted, notation)


def _parse_apart(messages: Messages, wanted: dict[str, Wanted], notation: Notation) -> RawTable:
    """Parse the messages one by one, so that a broken one affects no other."""
    records: list[Record] = []
    wrapped: dict[int, Envelope] = {}
    ignored, updates = np.zeros((2, len(messages)), bool)
    unreadable, quick = {}, orjson.loads
    for row, payload in enumerate(messages):
        try:
            record = quick(payload) if len(payload) <= 2 * DEEPEST else None
        except orjson.JSONDecodeError:
            record = None
        if type(record) is not dict:
            try:
                record = parse_one(payload)
            except InvalidValueError as error:
                record = {}
                if notation.change_feed and payload.strip() in _TOMBSTONES:
                    ignored[row] = True
                else:
                    unreadable[row] = str(error)
        if not record.keys().isdisjoint(envelopes.SIGNS):
            envelope = Envelope.of(record)
            ignored[row] = envelope.holds_no_event or envelope.is_tombstone & notation.change_feed
            if envelope.from_connect or envelope.form != "plain":
                wrapped[row], updates[row] = envelope, envelope.is_update
        records.append(record)
    columns: dict[str, Column] = {}
    for name, field in wanted.items():
        key = field.key
        found = [lookup(r, key) for r in records] if "." in key else [r.get(key) for r in records]
        columns[name] = column = field.decoded(found, _PLAIN)
        for row, envelope in wrapped.items():
            column[row] = _value(field, envelope)
        # orjson rounds integers beyond 64 bits to floats, which would change a long id.
        if "text" in field.kinds and float in set(map(type, column)):
            for row, value in enumerate(column):
                if type(value) is float and abs(value) >= 2**63:
                    with suppress(InvalidValueError):
                        column[row] = _value(
                            field, Envelope.of(parse_one(messages[row], exact=True))
                        )
    return RawTable(columns, unreadable, if_any(ignored), if_any(updates))


def _value(field: Wanted, envelope: Envelope) -> Any:
    return field.decoded([envelope.get(field.key)], envelope)[0]


def _joined(first: RawTable, second: RawTable, in_first: Mask) -> RawTable:
    """Interleave the rows of two tables. The second has lists for columns."""
    order = np.argsort(~in_first, kind="stable").argsort()
    columns: dict[str, Column] = {}
    for name, column in first.columns.items():
        others = second.columns[name]
        if not isinstance(column, list) and all(value is None for value in others):
            columns[name] = column.take(pa.array(order, mask=~in_first))
        else:
            both = [*(column if isinstance(column, list) else column.to_pylist()), *others]
            columns[name] = list(map(both.__getitem__, order.tolist()))

    def mask(of_first: Mask | None, of_second: Mask | None) -> Mask | None:
        joined = np.zeros(len(in_first), bool)
        joined[in_first] = False if of_first is None else of_first
        joined[~in_first] = False if of_second is None else of_second
        return if_any(joined)

    rows = np.flatnonzero(~in_first).tolist()
    unreadable = {rows[row]: reason for row, reason in second.unreadable.items()}
    masks = mask(first.ignored, second.ignored), mask(first.updates, second.updates)
    return RawTable(columns, unreadable, *masks)
