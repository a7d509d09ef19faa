"""Samples the first records of a source."""

import pyarrow as pa

from dataflows.decoding.json_records import Record
from dataflows.sources.files.chunks import chunks_of, json_records
from dataflows.sources.files.opening import Source
from dataflows.sources.files.total_rows import signs_of_total, without_last_row

_MOST_SAMPLED_CELLS = 1_000_000


def first_records(source: Source, count: int) -> list[Record]:
    """Return up to `count` readable records from the top, with all their fields."""
    records: list[Record] = []
    for file in source.files:
        if file.form == "jsonl":
            records += json_records(file, count - len(records))
        for chunk in chunks_of(source, file, None, count):
            if len(chunk.rows):
                if len(chunk.rows) <= count and any(signs_of_total(chunk.ending or [[]])):
                    chunk = without_last_row(chunk)
                columns = chunk.raw.columns
                room = max(1, min(count - len(records), _MOST_SAMPLED_CELLS // len(columns)))
                sampled = {name: _sampled(column[:room]) for name, column in columns.items()}
                records += pa.table(sampled).to_pylist()
                if room <= len(chunk.rows):
                    break
        if len(records) >= count:
            break
    return records


def _sampled(column: pa.Array) -> pa.Array:
    """Drop nanoseconds, which Python cannot hold, and lists, which a sample does not need."""
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
    return pa.nulls(len(column)) if pa.types.is_nested(column.type) else column
