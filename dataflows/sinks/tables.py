"""Writes tables as JSON Lines, CSV or Parquet, and alerts as such a table."""

from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dataflows.core.batches import Alert, Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.fields import Fields
from dataflows.core.protocols import Writer
from dataflows.privacy.control_characters import CONTROL_CHARACTER, spelled_out
from dataflows.sinks.json_lines import json_lines

# The columns of a table of alerts.
_TEXTS = ("alert_id", "kind", "event_id", "time", "severity", "message", "raised_by")
_REFERENCES = ("first_alert_id", "case_id", "storm_id", "period", "rule")
_FIGURES = ("score", "distance", "p_value", "fraud_probability", "expected_saving", "surprise")
_COUNTS = ("model_version", "window", "folded", "flagged", "withheld")
_NESTED = ("reasons", "position", "event_ids", "links", "worst", "drivers", "digits")
_FORMATS = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet"}
_FORMATS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl")
_ROW_GROUP = 10_000


class TableFile:
    """Writes tables to a file, in the format that its suffix names."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        if (form := _FORMATS.get(path.suffix.lower())) is None:
            raise OddwatchError(f"{path}: the name must end in .jsonl, .csv or .parquet")
        self._format = form
        self._file: Any
        match self._format:
            case "jsonl":
                self._file = path.open("wb")
            case "csv":
                self._names = _escape_cells(pa.chunked_array([schema.names])).to_pylist()
                header = pa.schema(zip(self._names, schema.types, strict=True))
                self._file = pyarrow.csv.CSVWriter(path, header)
            case "parquet":
                self._file = pyarrow.parquet.ParquetWriter(path, schema)

    def write(self, table: pa.Table) -> None:
        match self._format:
            case "jsonl":
                self._file.write(json_lines(table.to_pylist()))
            case "csv":
                columns = list(map(_escape_cells, table.columns))
                self._file.write(pa.table(columns, names=self._names))
            case "parquet":
                self._file.write(table)

    def close(self) -> None:
        self._file.close()


def _escape_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spell out control characters, and put an apostrophe before what could run as a formula."""
    if column.type != pa.string():
        return column
    if pc.any(pc.match_substring_regex(column, CONTROL_CHARACTER)).as_py():
        texts = [text and spelled_out(text) for text in column.to_pylist()]
        column = pa.chunked_array([texts], pa.string())
    return pc.replace_substring_regex(column, r"^(\s*[-+=@＝＋－＠]|[\t\r])", r"'\1")


class AlertTable(Writer):
    """Writes one alert a row, with entities and context in columns, and other tables as JSON."""

    def __init__(self, path: Path, fields: Fields) -> None:
        self._schema = pa.schema(
            dict.fromkeys(_TEXTS + _REFERENCES, pa.string())
            | {f"entities.{name}": pa.string() for name in fields.entities}
            | dict.fromkeys(_FIGURES, pa.float64())
            | dict.fromkeys(_COUNTS, pa.int64())
            | dict.fromkeys(_NESTED, pa.string())
            | {"amount": pa.float64(), "currency": pa.string()}
            | {f"context.{name}": pa.string() for name in fields.show}
        )
        self._file = TableFile(path, self._schema)
        self._rows: list[Alert] = []

    def write(self, outcome: Outcome) -> None:
        for alert in outcome.alerts:
            nested = {key: orjson.dumps(alert[key]) for key in _NESTED if alert.get(key)}
            tables = ((key, alert.get(key, {})) for key in ("entities", "context"))
            texts = {f"{key}.{name}": text for key, table in tables for name, text in table.items()}
            amount = (
                {"amount": None} if isinstance(alert.get("amount"), str) else {}
            )  # a card number
            self._rows.append(alert | dict.fromkeys(_NESTED) | nested | texts | amount)
        if len(self._rows) >= _ROW_GROUP:
            self._flush()

    def _flush(self) -> None:
        self._file.write(pa.Table.from_pylist(self._rows, self._schema))
        self._rows = []

    def close(self) -> None:
        self._flush()
        self._file.close()
