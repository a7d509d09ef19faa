"""Reads JSON Lines, CSV and Parquet files in chunks."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dataflows.batches import Progress
from dataflows.decoding import json_messages
from dataflows.decoding.records import RawTable, flat_columns, validate
from dataflows.errors import OddwatchError, suggestion
from dataflows.events import FILE, Records, Rejection
from dataflows.settings.fields import Fields
from dataflows.sources.json_lines import read_messages
from dataflows.sources.merge import Merger
from dataflows.sources.reader import no_events
from detectors.arrays import FOREVER, Ints, State

Format = Literal["jsonl", "csv", "parquet"]
_FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_BYTES_PER_RECORD = 120  # a guess that only sizes the reads
_CSV_BLOCK = 1 << 21  # Arrow reads dozens of blocks ahead
_FEWEST_ROWS = 8192


def format_of(path: Path) -> Format:
    """A file's format, by its name."""
    if path.suffix.lower() not in _FORMATS:
        raise OddwatchError(f"{path}: the name must end in .jsonl, .csv or .parquet")
    return _FORMATS[path.suffix.lower()]


@dataclass(frozen=True)
class _Chunk:
    raw: RawTable
    rows: Ints
    share_read: float
    skipped: Sequence[Rejection] = ()  # rows that are not in `raw` at all
    lines: Ints | None = None


class FileReader:
    """A `Reader` of one file. It always starts from the top."""

    def __init__(self, path: Path, fields: Fields, batch_size: int) -> None:
        self.finished = False
        self._fields, self._share_read = fields, 0.0
        chunks = _chunks(path, fields, max(batch_size, _FEWEST_ROWS))
        # A file that cannot be read says so now, before any output is touched.
        self._chunks, self.close = chain(list(islice(chunks, 1)), chunks), chunks.close
        self._merger = Merger([FILE], no_events(fields))

    def read(self) -> Records:
        chunk = next(self._chunks, None)
        if chunk is None:
            self.finished, self._share_read = True, 1.0
            return self._merger.release({FILE: FOREVER})
        records = validate(chunk.raw, self._fields, np.full_like(chunk.rows, FILE), chunk.rows)
        rejections = sorted([*records.rejections, *chunk.skipped], key=lambda r: r.offset)
        if (lines := chunk.lines) is not None:
            rejections = [replace(r, line=int(lines[r.offset - chunk.rows[0]])) for r in rejections]
        self._merger.add(FILE, Records(records.events, rejections))
        self._share_read = chunk.share_read
        return self._merger.release({})

    def progress(self) -> Progress:
        return Progress(share=self._share_read)

    def snapshot(self) -> State:
        return {}


def first_records(path: Path, count: int) -> list[json_messages.Record]:
    """Up to `count` readable records from the top of a file, with all their fields."""
    if format_of(path) == "jsonl":
        with path.open("rb") as file:
            chunks = read_messages(file, 1 << 20)
            return json_messages.readable((m for messages, _ in chunks for m in messages), count)
    records: list[json_messages.Record] = []
    with closing(_chunks(path, None, count)) as table_chunks:
        for chunk in table_chunks:
            columns = {name: _sampled(column) for name, column in chunk.raw.columns.items()}
            table = pa.table(columns)[: count - len(records)]
            records += table.to_pylist()
            if len(records) == count:
                break
    return records


def _sampled(column: pa.Array) -> pa.Array:
    """Python has no nanoseconds, and a sample needs neither those nor lists."""
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
    return pa.nulls(len(column)) if pa.types.is_nested(column.type) else column


def _chunks(path: Path, fields: Fields | None, rows: int) -> Generator[_Chunk, None, None]:
    """The named fields of a file or, for a table, all of them."""
    form, size = format_of(path), path.stat().st_size
    if size == 0:
        raise OddwatchError(f"{path} is empty")
    try:
        with path.open("rb") as file:
            if form == "parquet":
                yield from _parquet_chunks(file, fields, rows)
            elif form == "csv":
                yield from _csv_chunks(path, fields, _CSV_BLOCK, size)
            elif fields:
                yield from _json_chunks(file, fields, rows * _BYTES_PER_RECORD, size)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        # For CSV, Arrow's own message may quote a row.
        cause = "it must be UTF-8, with no row over 2 MB" if form == "csv" else error
        raise OddwatchError(f"{path} cannot be read as {form}: {cause}") from None


def _json_chunks(file: BinaryIO, fields: Fields, chunk_bytes: int, size: int) -> Iterator[_Chunk]:
    done = 0
    for messages, lines in read_messages(file, chunk_bytes):
        rows = np.arange(done, done + len(messages))
        yield _Chunk(json_messages.parse(messages, fields), rows, file.tell() / size, lines=lines)
        done += len(messages)


def _parquet_chunks(file: BinaryIO, fields: Fields | None, rows: int) -> Iterator[_Chunk]:
    parquet, done = pyarrow.parquet.ParquetFile(file, pre_buffer=False), 0
    wanted = _wanted(fields, list(flat_columns(parquet.schema_arrow.empty_table())))
    for batch in parquet.iter_batches(rows, columns=wanted, use_threads=False):
        start, done = done, done + len(batch)
        raw = RawTable(flat_columns(pa.table(batch)))
        yield _Chunk(raw, np.arange(start, done), done / parquet.metadata.num_rows)


def _csv_chunks(path: Path, fields: Fields | None, chunk_bytes: int, size: int) -> Iterator[_Chunk]:
    def open_csv(on_invalid: Callable[[Any], str], **conversion: Any) -> Any:
        return pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=chunk_bytes),
            pyarrow.csv.ParseOptions(newlines_in_values=True, invalid_row_handler=on_invalid),
            pyarrow.csv.ConvertOptions(**conversion),
        )

    def skip(row: Any) -> str:
        reason = f"has {row.actual_columns} values for {row.expected_columns} columns"
        if breaks := row.text.rstrip().count("\n"):
            reason += f", over {breaks + 1:,} lines: is a quote left open?"
        skipped.append(Rejection(FILE, row.number - 2, None, reason))
        return "skip"

    skipped: list[Rejection] = []
    header = open_csv(lambda _: "skip").schema.names
    if header.count("") > 1 or (len(header) == 1 and re.search("[;\t|]", header[0])):
        raise OddwatchError(f"{path} must start with its column names, separated by commas")
    wanted, done = _wanted(fields, header), 0
    # As bytes, so that one bad value rejects its row and not the file.
    as_bytes = dict.fromkeys(wanted, pa.binary())
    for block, batch in enumerate(open_csv(skip, include_columns=wanted, column_types=as_bytes), 1):
        gaps = [rejection.offset for rejection in skipped]
        rows = np.arange(done, done + len(batch) + len(gaps))
        rows = rows[~np.isin(rows, gaps)][: len(batch)]
        done = int(rows[-1]) + 1 if len(rows) else done
        due = [rejection for rejection in skipped if rejection.offset < done]
        del skipped[: len(due)]
        raw = RawTable(flat_columns(pa.table(batch)))
        yield _Chunk(raw, rows, min(1, block * chunk_bytes / size), due)
    if skipped:
        yield _Chunk(RawTable({name: [] for name in wanted}), np.arange(0), 1, skipped)


def _wanted(fields: Fields | None, present: list[str]) -> list[str]:
    for name in fields.sources if fields else ():
        if name not in present:
            raise OddwatchError(f"the file has no column {name!r}{suggestion(name, present)}")
        if present.count(name) > 1:
            raise OddwatchError(f"the file has more than one column named {name!r}")
    return list(fields.sources if fields else dict.fromkeys(present))
