"""Turns the first messages of a source into records, from which fields are inferred."""

import re
from collections.abc import Iterable

from dataflows.core.fields import Fields
from dataflows.decoding.envelopes import FLATTENED, Envelope
from dataflows.decoding.json_records import Record, Row, flattened, readable
from dataflows.decoding.logical_types import (
    BASE64,
    Decode,
    decoder_of,
    has_own_scale,
    with_own_scale,
)
from dataflows.settings.operation import InputSettings, column_name

_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def sampled(payloads: Iterable[bytes], count: int) -> list[Record]:
    """Return the events among the first `count` payloads. One from an envelope is a `Row`."""
    records: list[Record] = []
    decoders: dict[str, Decode | None] = {}
    schema = None
    for message in readable(payloads, count):
        envelope = Envelope.of(message)
        if envelope.holds_no_event or envelope.is_tombstone:
            continue
        if envelope.form == "plain" and not envelope.from_connect:
            records.append(_with_own_scales(message))
            continue
        if envelope.schema != schema:
            schema, decoders = envelope.schema, {}
        records.append(_row(envelope, decoders))
    return records


def _row(envelope: Envelope, decoders: dict[str, Decode | None]) -> Row:
    """Take the record out of its envelope. `decoders` is a cache for the envelope's schema."""
    row, body = Row(), _with_own_scales(envelope.body)
    row.message = {"payload": body} if envelope.from_connect else body
    row.is_change, row.is_update = envelope.form != "plain", envelope.is_update
    row.has_schema = bool(envelope.schema)
    inside = "after." if envelope.form == "debezium" else ""
    for path, value in flattened(body):
        name = path.removeprefix(inside)
        if path.startswith(inside) and name not in FLATTENED:
            if path not in decoders:
                decoders[path] = decoder_of(envelope.declared(path))
            decode = decoders[path]
            row[name if envelope.path(name) == path else path] = decode(value) if decode else value
    return row


def _with_own_scales(record: Record) -> Record:
    """Decode the decimals that state their scale, in place."""
    for key, value in record.items():
        if type(value) is dict:
            record[key] = with_own_scale(value) if has_own_scale(value) else _with_own_scales(value)
    return record


def settings_shown(records: list[Record], fields: Fields, given: InputSettings) -> InputSettings:
    """Add to `given` what a sample shows: a change feed, and that its numbers are plain text."""
    changes = [record for record in records if isinstance(record, Row) and record.is_change]
    if not changes:
        return given
    shown: Record = {"change_feed": True}
    names = [column_name(name) for name in (*fields.numeric, *(fields.location or ()))]
    values = (row.get(name) for row in changes if not row.has_schema for name in names)
    numerals = (value for value in values if type(value) is str and _NUMERAL.fullmatch(value))
    if given.decimal is None and not all(map(BASE64.fullmatch, numerals)):
        shown["decimal"] = "."
    return given.model_copy(update=shown)
