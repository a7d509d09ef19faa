"""Parses many JSON messages at once, with the result that parsing each alone would give."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json

from dataflows.core.fields import Fields
from dataflows.core.values import InvalidValueError
from dataflows.decoding.json_records import (
    DEEPEST,
    LARGEST_MESSAGE,
    Record,
    lookup,
    may_be_too_deep,
    parse_one,
)
from dataflows.decoding.records import RawTable, flat_columns
from detectors.arrays import Ints

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_CACHED_BYTES = 1 << 19  # it parses a sixth faster in blocks that stay in the cache
_PROBED = 8  # messages searched for the type of a field


@dataclass(frozen=True)
class Messages:
    """Holds messages as `data[start:end]`, with nothing but white space between them."""

    data: bytes | bytearray
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> "Messages":
        lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
        ends = (lengths + 1).cumsum() - 1
        return cls(b"\n".join(payloads), ends - lengths, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.data[self.starts[index] : self.ends[index]])

    def __iter__(self) -> Iterator[bytes]:
        spans = map(slice, self.starts.tolist(), self.ends.tolist())
        return map(bytes(self.data).__getitem__, spans)


def parse(
    messages: Messages, fields: Fields, spelling: Mapping[str, str] | None = None
) -> RawTable:
    """Extract the fields of every message. `spelling` maps a field to its key in them."""
    keys = {name: (spelling or {}).get(name, name) for name in fields.sources}
    if len(messages) and _look_like_objects(messages) and _arrow_would_agree(messages):
        with suppress(pa.ArrowException, InvalidValueError):
            table = _parse_together(messages, fields, keys)
            if len(table) == len(messages):
                columns = flat_columns(table)
                return RawTable({name: columns[key] for name, key in keys.items()})
    return _parse_apart(messages, fields, keys)


def _arrow_would_agree(messages: Messages) -> bool:
    """Check what Arrow does not: size, depth, and the encoding of fields that it skips."""
    lengths = messages.ends - messages.starts
    if lengths.max() > LARGEST_MESSAGE:
        return False
    long_rows = np.flatnonzero(lengths > 2 * DEEPEST).tolist()
    if any(may_be_too_deep(messages[row]) for row in long_rows):
        return False
    try:
        return messages.data.isascii() or bool(messages.data.decode())
    except UnicodeDecodeError:
        return False


def _look_like_objects(messages: Messages) -> bool:
    """Return whether each message starts with { and ends with }.

    As "}{" is never valid inside a value, each then starts a row of its own, and equal counts of
    rows and messages prove that no message has shifted the others.
    """
    if (messages.ends - messages.starts < 2).any():
        return False
    data = np.frombuffer(messages.data, np.uint8)
    last = messages.ends - 1
    last -= data[last] <= ord(" ")
    return bool((data[messages.starts] == ord("{")).all() and (data[last] == ord("}")).all())


def _parse_together(messages: Messages, fields: Fields, keys: dict[str, str]) -> pa.Table:
    probes = [parse_one(messages[index]) for index in range(min(len(messages), _PROBED))]
    tree: Record = {}
    for name, key in keys.items():
        found = (type(value) for probe in probes if (value := lookup(probe, key)) is not None)
        measured = name in fields.numeric or name in (fields.time, fields.loss)
        kind = next(found, float if measured else str)
        tree[key] = _ARROW_TYPES.get(float if measured and kind is int else kind, pa.string())
        if kind is float and not measured and name in fields.names:
            raise InvalidValueError("a float would round a long id")
    for key in keys.values():
        *parents, leaf = key.split(".")
        branch = tree
        for parent in parents:
            if not isinstance(branch := branch.setdefault(parent, {}), dict):
                raise InvalidValueError("one field lies inside another")
        branch[leaf] = tree[key]
    # Arrow cuts blocks at line ends. A cut inside a message fails, and forces the slow path.
    one_line_each = b"\n" not in messages[0].rstrip()
    block = _CACHED_BYTES if one_line_each else len(messages.data) + 1
    return pyarrow.json.read_json(
        pa.BufferReader(messages.data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=block),
        pyarrow.json.ParseOptions(pa.schema(_struct(tree)), unexpected_field_behavior="ignore"),
    )


def _struct(tree: Record) -> pa.StructType:
    return pa.struct({k: _struct(v) if isinstance(v, dict) else v for k, v in tree.items()})


def _parse_apart(messages: Messages, fields: Fields, keys: dict[str, str]) -> RawTable:
    """Parse the messages one by one, so that a broken one affects no other."""
    records: list[Record] = []
    unreadable, quick = {}, orjson.loads
    for payload in messages:
        try:
            record = quick(payload) if len(payload) <= 2 * DEEPEST else None
        except orjson.JSONDecodeError:
            record = None
        if type(record) is not dict:
            try:
                record = parse_one(payload)
            except InvalidValueError as error:
                record, unreadable[len(records)] = {}, str(error)
        records.append(record)
    columns = {
        name: [lookup(r, key) for r in records] if "." in key else [r.get(key) for r in records]
        for name, key in keys.items()
    }
    # orjson rounds integers beyond 64 bits to floats, which would change a long id.
    for name in columns.keys() - {fields.time, fields.loss, *fields.numeric}:
        column = columns[name]
        for row, value in enumerate(column if float in set(map(type, column)) else ()):
            if type(value) is float and abs(value) >= 2**63:
                with suppress(InvalidValueError):
                    column[row] = lookup(parse_one(messages[row], exact=True), keys[name])
    return RawTable(columns, unreadable)
