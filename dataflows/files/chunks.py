"""Cuts a file into chunks of the wanted columns, as the file spells their values."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dataflows.decoding import json_messages
from dataflows.decoding.json_messages import Record, field_names
from dataflows.decoding.records import RawTable, flat_columns
from dataflows.errors import OddwatchError, suggestion
from dataflows.files.csv_layout import CsvLayout, check_width, find_layout
from dataflows.files.file import File
from dataflows.files.json_lines import read_messages
from dataflows.files.opening import Source
from dataflows.settings.fields import Fields
from detectors.arrays import Ints

_BYTES_PER_RECORD = 120  # a guess that only sizes the reads
_CSV_BLOCK = 1 << 21  # Arrow reads dozens of blocks ahead
_SAMPLED_BYTES = 32 << 20
TOTAL = re.compile(
    r"\W*((grand|sub)\W?)?(totals?|totale|totaal|sum|summe|gesamt\w*|somme)\b.{0,30}", re.I
)


@dataclass(frozen=True)
class Chunk:
    """Rows count from the chunk's start. An empty one is no row at all."""

    raw: RawTable
    rows: Ints  # of `raw`
    share_read: float
    skipped: dict[int, str] = field(default_factory=dict)  # rows that are not in `raw`, and why
    lines: Ints | None = None
    ending: list[list[str]] = field(default_factory=list)  # of a CSV file: its last rows' cells
    delimiter: str = ","

    def __len__(self) -> int:
        return len(self.rows) + len(self.skipped)


def chunks_of(source: Source, file: File, fields: Fields | None, rows: int) -> Iterator[Chunk]:
    """Without `fields`, a table's every column."""
    try:
        if file.form == "parquet":
            yield from _parquet_chunks(file, fields, rows)
        elif file.form == "csv":
            yield from _csv_chunks(source, file, fields)
        elif fields:
            yield from _json_chunks(file, fields, rows * _BYTES_PER_RECORD)
    except pa.ArrowException as error:
        # For CSV, Arrow's own message may quote a row.
        cause = "a row is over 2 MB long; is a quote left open?" if file.form == "csv" else error
        raise OddwatchError(f"{file.name} cannot be read as {file.form}: {cause}") from None


def json_records(file: File, count: int) -> list[Record]:
    """Up to `count` readable ones from the top."""
    with file.opened() as (stream, _):

        def payloads() -> Iterator[bytes]:
            size = 0
            for messages, _ in read_messages(stream, 1 << 20):
                yield from messages
                if (size := size + len(messages.data)) > _SAMPLED_BYTES:
                    return

        return json_messages.readable(payloads(), count)


def spellings(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Each wanted name as it is present: exactly, or else but for letter case and spaces."""

    def loose(name: str) -> str:
        return " ".join(name.casefold().split())

    present = list(present)
    counts, by_loose = Counter(map(loose, present)), {loose(name): name for name in present}
    return {
        name: name if name in present else by_loose[loose(name)]
        for name in wanted
        if name in present or counts[loose(name)] == 1
    }


def _required(fields: Fields | None, present: list[str], file: File) -> dict[str, str]:
    check_width(file, len(present))
    found = spellings(wanted := fields.sources if fields else present, present)
    for name in wanted:
        if name not in found:
            if numbered := spellings([f"{name} (1)"], present):
                raise OddwatchError(
                    f"{file.name} has different columns named {name!r}; "
                    f"call the first {next(iter(numbered.values()))!r}, and so on"
                )
            listed = ", ".join(map(repr, present[:12]))
            hint = suggestion(name, present, 3) or f"; it has {listed}{', …' * (len(present) > 12)}"
            raise OddwatchError(f"{file.name} has no column {name!r}{hint}")
    return found


def _json_chunks(file: File, fields: Fields, chunk_bytes: int) -> Iterator[Chunk]:
    spelled = spellings(fields.sources, field_names(json_records(file, 100)))
    with file.opened() as (stream, raw):
        for messages, lines in read_messages(stream, chunk_bytes):
            table = json_messages.parse(messages, fields, spelled)
            yield Chunk(table, np.arange(len(messages)), raw.tell() / raw.size(), lines=lines)


def _parquet_chunks(file: File, fields: Fields | None, rows: int) -> Iterator[Chunk]:
    with pyarrow.parquet.ParquetFile(file.path, pre_buffer=False) as parquet:
        wanted, done = (
            _required(fields, list(flat_columns(parquet.schema_arrow.empty_table())), file),
            0,
        )
        for batch in parquet.iter_batches(rows, columns=list(wanted.values()), use_threads=False):
            columns, done = flat_columns(pa.table(batch)), done + len(batch)
            raw = RawTable({name: columns[own] for name, own in wanted.items()})
            yield Chunk(raw, np.arange(len(batch)), done / parquet.metadata.num_rows)


def _places(layout: CsvLayout) -> dict[str, int]:
    """Where each column is. Those with one name are numbered, unless they say the same."""
    groups: dict[str, list[int]] = {}
    for place, name in enumerate(layout.names):
        groups.setdefault(name, []).append(place)
    rows, places = [row for row in layout.first_rows if len(row) == len(layout.names)], {}
    for name, own in groups.items():
        filled = [place for place in own if any(row[place].strip() for row in rows)] or own[:1]
        if all(len({row[place].strip() for place in filled}) == 1 for row in rows):
            places[name] = filled[0]
        else:
            places |= {f"{name} ({number})": place for number, place in enumerate(filled, 1)}
    return places


def _csv_chunks(source: Source, file: File, fields: Fields | None) -> Iterator[Chunk]:
    def skip(row: Any) -> str:
        reason = f"has {row.actual_columns} values for {row.expected_columns} columns"
        if breaks := row.text.rstrip().count("\n"):
            reason += f", over {breaks + 1:,} lines: is a quote left open?"
        cells = [
            cell for own in row.text.split(layout.delimiter) if (cell := own.strip(' "\t\r\n'))
        ]
        if is_total := cells and not breaks and TOTAL.fullmatch(cells[0]):
            source.notes[f"Left out a total row of {file.name}."] = None
        invalid[row.number - 1] = reason if cells and not is_total else None
        return "skip"

    layout = find_layout(file, source.settings)
    places, invalid = _places(layout), dict[int, str | None]()  # None for what is no record
    wanted = {name: places[own] for name, own in _required(fields, list(places), file).items()}
    numbers, done = [str(place) for place in range(len(layout.names))], 0
    with file.opened() as (stream, raw):
        stream.read(layout.start)
        if not layout.first_rows:
            return
        batches = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_CSV_BLOCK, column_names=numbers),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=skip
            ),
            # As bytes, so that one bad value rejects its row and not the file.
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.binary())),
        )
        for block, batch in enumerate(batches, 1):
            span = np.arange(done, done + len(batch) + len(invalid))
            valid = span[~np.isin(span, list(invalid))][: len(batch)]
            done = int(valid[-1]) + 1 if len(valid) else done
            reasons = {row: invalid.pop(row) for row in [*invalid] if row < done}
            share = (
                raw.tell() / raw.size()
                if file.compression
                else min(1, block * _CSV_BLOCK / raw.size())
            )
            yield _csv_chunk(batch, valid, reasons, wanted, share, layout)
    if any(invalid.values()):
        skipped = dict(enumerate(filter(None, invalid.values())))
        yield Chunk(RawTable({name: [] for name in wanted}), np.arange(0), 1, skipped)


def _csv_chunk(
    batch: pa.RecordBatch,
    valid: Ints,
    reasons: dict[int, str | None],
    wanted: dict[str, int],
    share: float,
    layout: CsvLayout,
) -> Chunk:
    """Leaves out the empty rows, and numbers the others anew."""
    empty = np.arange(len(batch))
    for column in batch.columns:
        own = column.take(empty) if len(empty) < len(batch) else column
        blank = pc.or_(pc.equal(own, b""), pc.equal(own, b" ")).to_numpy(False)
        if not len(empty := empty[blank]):
            break
    if len(empty):
        batch, valid = batch.take(np.delete(np.arange(len(batch)), empty)), np.delete(valid, empty)
    rejected = np.array([row for row, reason in reasons.items() if reason], np.int64)
    skipped = valid.searchsorted(rejected) + np.arange(len(rejected))
    return Chunk(
        RawTable({name: batch.column(place) for name, place in wanted.items()}),
        np.arange(len(valid)) + rejected.searchsorted(valid),
        share,
        dict(zip(skipped.tolist(), filter(None, reasons.values()), strict=True)),
        ending=[
            [cell.decode(errors="replace").strip() for cell in row.values()]
            for row in batch[-3:].to_pylist()
        ],
        delimiter=layout.delimiter,
    )
