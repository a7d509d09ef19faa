"""Reads Avro messages by the schema that they were written with."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS
from pydantic_core import to_json

from dataflows.decoding.logical_types import DATES, unscaled


def _lenient(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a reader, so that an invalid value, such as an empty UUID, spoils only its field."""

    def converted(value: Any, *schemas: Any) -> Any:
        try:
            return convert(value, *schemas)
        except (ValueError, ArithmeticError):
            return value if isinstance(value, str) else "out of range"

    return converted


def _decimal(data: bytes, schema: Any, *_: Any) -> int | str:
    return unscaled(data, schema.get("scale", 0))


# A whole decimal becomes a number, since as text it could be taken for base64.
LOGICAL_READERS.update({"bytes-decimal": _decimal, "fixed-decimal": _decimal})
LOGICAL_READERS["record-variable-decimal"] = lambda record, *_: _decimal(record["value"], record)
LOGICAL_READERS.update({name: _lenient(convert) for name, convert in LOGICAL_READERS.items()})


def _for_reading(definition: dict[str, Any]) -> dict[str, Any]:
    """Give Debezium's types a logical type, and drop defaults, which registries do not check."""
    if definition.get("connect.name") in DATES:
        definition["logicalType"] = "date"
    if definition.get("connect.name") == "io.debezium.data.VariableScaleDecimal":
        definition["logicalType"] = "variable-decimal"
    return {key: value for key, value in definition.items() if key != "default"}


def avro_reader(schema: str, references: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Make a function from a message's body to JSON. `references` are in dependency order."""
    named: dict[str, Any] = {}
    for text in (*references.values(), schema):
        parsed = parse_schema(json.loads(text, object_hook=_for_reading), named)
    fields = parsed.get("fields", ()) if isinstance(parsed, dict) else ()
    renamed = [(old, field["name"]) for field in fields for old in field.get("aliases", ())]

    def read(body: bytes) -> bytes:
        record: Any = schemaless_reader(io.BytesIO(body), parsed, None)
        for old, new in renamed:
            record.setdefault(old, record[new])
        return to_json(record, bytes_mode="hex", inf_nan_mode="strings")

    return read
