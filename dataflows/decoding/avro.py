"""Reads Avro messages by the schema that they were written with."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS
from pydantic_core import to_json


def _lenient(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a reader, so that an invalid value, such as an empty UUID, spoils only its field."""

    def converted(value: Any, *schemas: Any) -> Any:
        try:
            return convert(value, *schemas)
        except (ValueError, ArithmeticError):
            return value if isinstance(value, str) else "out of range"

    return converted


LOGICAL_READERS.update({name: _lenient(convert) for name, convert in LOGICAL_READERS.items()})


def _without_default(definition: dict[str, Any]) -> dict[str, Any]:
    """Drop a field's default: reading needs none, and registries accept invalid ones."""
    return {key: value for key, value in definition.items() if key != "default"}


def avro_reader(schema: str, references: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Make a function from a message's body to JSON. `references` are in dependency order."""
    named: dict[str, Any] = {}
    for text in (*references.values(), schema):
        parsed = parse_schema(json.loads(text, object_hook=_without_default), named)
    fields = parsed.get("fields", ()) if isinstance(parsed, dict) else ()
    renamed = [(old, field["name"]) for field in fields for old in field.get("aliases", ())]

    def read(body: bytes) -> bytes:
        record: Any = schemaless_reader(io.BytesIO(body), parsed, None)
        for old, new in renamed:
            record.setdefault(old, record[new])
        return to_json(record, bytes_mode="hex", inf_nan_mode="strings")

    return read
