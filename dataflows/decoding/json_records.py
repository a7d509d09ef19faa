"""Parses one JSON record within the limits of size and depth, and finds its fields."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from dataflows.core.values import InvalidValueError

Record = dict[str, Any]
FRAME_MARK = b"\0\0"  # the magic byte, and the first of a schema id below 2²⁴
LARGEST_MESSAGE, DEEPEST = 16 << 20, 256
_NESTING = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_DEEPEST_FIELD = 8  # `flattened` goes no deeper


class Row(Record):
    """A sampled record that came in an envelope, with its fields under their plain names."""

    message: Record  # in which they have their full paths
    is_change: bool  # of a database's row
    is_update: bool
    has_schema: bool


def parse_one(payload: bytes, *, exact: bool = False) -> Record:
    """Parse one JSON object. Unless `exact`, integers beyond 64 bits become floats."""
    if len(payload) > LARGEST_MESSAGE:
        raise InvalidValueError(f"over {LARGEST_MESSAGE >> 20} MB long")
    if _may_be_too_deep(payload) and _depth(payload) > DEEPEST:
        raise InvalidValueError(f"nested more than {DEEPEST} deep")
    record = None
    if not exact:
        with suppress(orjson.JSONDecodeError):
            record = orjson.loads(payload)
    if record is None:
        if not payload.strip():
            raise InvalidValueError("empty message")
        if payload.startswith(FRAME_MARK):
            raise InvalidValueError("in Schema Registry framing, but registry.url is not set")
        try:
            # Unlike orjson, this reads the NaN and Infinity that Python producers write.
            record = json.loads(payload.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InvalidValueError("not valid UTF-8") from None
        except json.JSONDecodeError as error:
            raise InvalidValueError(f"not valid JSON: {error.msg.lower()}") from None
        except ValueError:
            raise InvalidValueError("holds a number too long to read") from None
    if not isinstance(record, dict):
        raise InvalidValueError("not a JSON object")
    return record


def _may_be_too_deep(payload: bytes) -> bool:
    return len(payload) > DEEPEST and payload.count(b"[") + payload.count(b"{") > DEEPEST


def _depth(payload: bytes) -> int:
    outside_texts = b"".join(payload.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    steps = _NESTING[np.frombuffer(outside_texts, np.uint8)]
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def readable(payloads: Iterable[bytes], count: int) -> list[Record]:
    """Parse the first `count` payloads, and skip those that are not JSON objects."""
    records = []
    for payload in itertools.islice(payloads, count):
        with suppress(InvalidValueError):
            records.append(parse_one(payload))
    return records


def lookup(record: Record, name: str) -> Any:
    """Return a field's value, or None. "a.b" means that key, or else `b` inside `a`."""
    value = record.get(name)
    if value is not None or "." not in name:
        return value
    value = record
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def flattened(record: Record, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEEPEST_FIELD:
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def field_names(records: list[Record]) -> set[str]:
    """Return every field that occurs in `records`, with nested ones as "a.b"."""
    messages = [record.message for record in records if isinstance(record, Row)]
    return {name for record in records + messages for name, _ in flattened(record)}
