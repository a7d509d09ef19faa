"""Parses with Arrow the JSON messages of a batch that share an envelope."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.values import InvalidValueError
from dataflows.decoding import envelopes
from dataflows.decoding.envelopes import Envelope
from dataflows.decoding.json_columns import read_columns
from dataflows.decoding.json_records import DEEPEST, LARGEST_MESSAGE, Record, parse_one
from dataflows.decoding.messages import Messages
from dataflows.decoding.records import RawTable
from dataflows.decoding.wanted import Wanted
from detectors.arrays import Mask

_PROBED = 8  # messages searched for the envelope and the type of a field


def parse_together(messages: Messages, wanted: dict[str, Wanted]) -> tuple[RawTable, Mask]:
    """Return a table of the messages that Arrow can parse, and which those are."""
    probes = list(_probes(messages))
    if not probes or (messages.ends - messages.starts).max() > LARGEST_MESSAGE:
        raise InvalidValueError("nothing to go by")
    first, envelope = next((pair for pair in probes if not pair[1].holds_no_event), probes[0])
    chosen = np.ones(len(messages), bool)
    if envelope.from_connect:
        chosen, messages = _payloads(messages, *envelopes.around_payload(first))
    chosen[chosen.copy()] = objects = _look_like_objects(messages)
    messages = messages.only(objects)
    if not len(messages) or not _arrow_would_agree(messages, DEEPEST - envelope.from_connect):
        raise InvalidValueError("past what Arrow checks")
    bodies = [probe.body for _, probe in probes if probe.from_connect == envelope.from_connect]
    uses = _uses(envelope, wanted, bodies)
    found = read_columns(messages.data, uses, bodies, one_line=b"\n" not in messages[0].rstrip())
    if len(found["op"]) != len(messages):
        raise InvalidValueError("a message holds more or less than one object")
    chosen[chosen.copy()] = alike = _have_form(envelope, found)
    if not alike.all():
        found = {path: column.filter(alike) for path, column in found.items()}
    columns = {name: w.decoded(found[envelope.path(w.key)], envelope) for name, w in wanted.items()}
    if envelope.form == "plain":
        return RawTable(columns), chosen
    operations = found["op" if envelope.form == "debezium" else "__op"]
    ignored = _are_among(operations, envelopes.NO_EVENT)
    if envelope.form == "flattened":
        ignored |= _are_among(found["__deleted"], ["true"])
    updates = _are_among(operations, [envelopes.UPDATE]) & ~ignored
    return RawTable(columns, {}, if_any(ignored), if_any(updates)), chosen


def _probes(messages: Messages) -> Iterator[tuple[bytes, Envelope]]:
    for payload in map(messages.__getitem__, range(min(len(messages), _PROBED))):
        with suppress(InvalidValueError):
            yield payload, Envelope.of(parse_one(payload))


def _payloads(messages: Messages, head: bytes, tail: bytes) -> tuple[Mask, Messages]:
    """Cut Connect's envelope off the messages that have exactly this one, schema and all."""
    data, spans = messages.data, (messages.starts.tolist(), messages.ends.tolist())
    alike = [
        data.startswith(head, start, end) and data.endswith(tail, start, end)
        for start, end in zip(*spans, strict=True)
    ]
    inner = (messages.starts + len(head)).tolist(), (messages.ends - len(tail)).tolist()
    return np.array(alike), Messages.of([data[at] for at in compress(map(slice, *inner), alike)])


def _uses(
    envelope: Envelope, wanted: dict[str, Wanted], bodies: list[Record]
) -> dict[str, set[str]]:
    """List the paths to read: the wanted fields, and those that show a message's form."""
    uses: dict[str, set[str]] = {key: set() for key in ("op", *envelopes.FLATTENED)}
    for field in wanted.values():
        uses.setdefault(envelope.path(field.key), set()).update(field.kinds)
    if any("op" in body for body in bodies):
        uses |= {part: uses.get(part, {"object"}) for part in envelopes.PARTS}
    if all(envelope.path(w.key).split(".")[0] in envelopes.BARE_KEYS for w in wanted.values()):
        others = (key for key, value in envelope.body.items() if type(value) in (str, int, dict))
        if witness := next((key for key in others if key not in envelopes.BARE_KEYS), None):
            uses.setdefault(witness, {"object"})
    return uses


def _have_form(envelope: Envelope, found: dict[str, pa.Array]) -> Mask:
    """Return which messages are sure to have the form of `envelope`."""
    rows = len(found["op"])
    debezium = _are_among(found["op"], envelopes.OPERATIONS)
    if found.keys() >= {*envelopes.PARTS}:
        parts = (found[part] for part in envelopes.PARTS)
        debezium &= _any_present([part for part in parts if pa.types.is_struct(part.type)], rows)
    if envelope.form == "debezium":
        return debezium
    flattened = _any_present([found[key] for key in envelopes.FLATTENED], rows)
    if envelope.form == "flattened":
        return flattened & ~debezium
    # Any other key proves that a message is neither a heartbeat nor Connect's envelope.
    others = [found[path] for path in found if path.split(".")[0] not in envelopes.BARE_KEYS]
    return _any_present(others, rows) & ~flattened & ~debezium


def _any_present(columns: list[pa.Array], rows: int) -> Mask:
    if any(not column.null_count for column in columns):
        return np.ones(rows, bool)
    present = np.zeros(rows, bool)
    for column in columns:
        if column.null_count < rows:
            present |= column.is_valid().to_numpy(False)
    return present


def _are_among(column: pa.Array, texts: Sequence[str]) -> Mask:
    if column.null_count == len(column):
        return np.zeros(len(column), bool)
    among: Mask = pc.is_in(column.cast(pa.string()), pa.array(texts)).to_numpy(False)
    return among


def if_any(mask: Mask) -> Mask | None:
    return mask if mask.any() else None


def _arrow_would_agree(messages: Messages, deepest: int) -> bool:
    """Check what Arrow does not: depth, and the encoding of fields that it skips."""
    long_rows = np.flatnonzero(messages.ends - messages.starts > 2 * deepest)
    if len(long_rows):
        brackets = np.frombuffer(messages.data, np.uint8) | 32  # "[" becomes "{"
        openings = np.flatnonzero(brackets == ord("{"))
        if (
            openings.searchsorted(messages.ends) - openings.searchsorted(messages.starts)
        ).max() > deepest:
            return False
    try:
        return messages.data.isascii() or bool(messages.data.decode())
    except UnicodeDecodeError:
        return False


def _look_like_objects(messages: Messages) -> Mask:
    """Return which messages start with { and end with }.

    As "}{" is never valid inside a value, each then starts a row of its own, and equal counts of
    rows and messages prove that no message has shifted the others.
    """
    objects = messages.ends - messages.starts >= 2
    if objects.any():
        data = np.frombuffer(messages.data, np.uint8)
        last = (messages.ends - 1) * objects
        last -= data[last] <= ord(" ")
        objects &= (data[messages.starts * objects] == ord("{")) & (data[last] == ord("}"))
    return objects
