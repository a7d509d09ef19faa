"""Cuts a CSV file into chunks, and accounts for the rows that do not fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dataflows.core.fields import Fields
from dataflows.decoding.records import RawTable
from dataflows.sources.files.chunk import Chunk
from dataflows.sources.files.csv_layout import CsvLayout, find_layout
from dataflows.sources.files.file import BAD_BYTE, File
from dataflows.sources.files.opening import Source
from dataflows.sources.files.spelling import required
from dataflows.sources.files.total_rows import TOTAL
from detectors.arrays import Ints

_CSV_BLOCK = 1 << 21  # Arrow reads dozens of blocks ahead


def _column_indexes(layout: CsvLayout) -> dict[str, int]:
    """Map names to columns. Columns that share a name are numbered, unless they are equal."""
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(layout.names):
        groups.setdefault(name, []).append(index)
    rows, indexes = [row for row in layout.first_rows if len(row) == len(layout.names)], {}
    for name, group in groups.items():
        filled = [index for index in group if any(row[index].strip() for row in rows)] or group[:1]
        if all(len({row[index].strip() for index in filled}) == 1 for row in rows):
            indexes[name] = filled[0]
        else:
            indexes |= {f"{name} ({number})": index for number, index in enumerate(filled, 1)}
    return indexes


def csv_chunks(source: Source, file: File, fields: Fields | None) -> Iterator[Chunk]:
    def skip(row: Any) -> str:
        reason = f"has {row.actual_columns} values for {row.expected_columns} columns"
        if breaks := row.text.rstrip().count("\n"):
            reason += f", over {breaks + 1:,} lines: is a quote left open?"
        stripped = (cell.strip(' "\t\r\n') for cell in row.text.split(layout.delimiter))
        cells = list(filter(None, stripped))
        if is_total := cells and not breaks and TOTAL.fullmatch(cells[0]):
            source.notes[f"Left out a total row of {file.name}."] = None
        invalid[row.number - 1] = reason if cells and not is_total else None
        return "skip"

    layout = find_layout(file, source.settings)
    indexes, invalid = _column_indexes(layout), dict[int, str | None]()  # None: blank, or a total
    spelled = required(fields, list(indexes), file)
    wanted = {name: indexes[column] for name, column in spelled.items()}
    numbers, done = [str(index) for index in range(len(layout.names))], 0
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
            # Arrow reads far ahead, so the file's own position is used only if it is compressed.
            position = raw.tell() if file.compression else block * _CSV_BLOCK
            batch = _with_bad_bytes(batch) if file.bad_bytes else batch
            yield _csv_chunk(batch, valid, reasons, wanted, min(1, position / raw.size()), layout)
    if any(invalid.values()):
        skipped = dict(enumerate(filter(None, invalid.values())))
        yield Chunk(RawTable({name: [] for name in wanted}), np.arange(0), 1, skipped)


def _with_bad_bytes(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [pc.replace_substring(column, BAD_BYTE, b"\xff") for column in batch.columns]
    return pa.record_batch(columns, batch.schema)


def _csv_chunk(
    batch: pa.RecordBatch,
    valid: Ints,
    reasons: dict[int, str | None],
    wanted: dict[str, int],
    share: float,
    layout: CsvLayout,
) -> Chunk:
    """Build a chunk without the blank rows, and renumber the others."""
    empty = np.arange(len(batch))
    for column in batch.columns:
        cells = column.take(empty) if len(empty) < len(batch) else column
        blank = pc.or_(pc.equal(cells, b""), pc.equal(cells, b" ")).to_numpy(False)
        if not len(empty := empty[blank]):
            break
    if len(empty):
        batch, valid = batch.take(np.delete(np.arange(len(batch)), empty)), np.delete(valid, empty)
    rejected = np.array([row for row, reason in reasons.items() if reason], np.int64)
    skipped = valid.searchsorted(rejected) + np.arange(len(rejected))
    raw = RawTable({name: batch.column(index) for name, index in wanted.items()})
    rows = np.arange(len(valid)) + rejected.searchsorted(valid)
    causes = dict(zip(skipped.tolist(), filter(None, reasons.values()), strict=True))
    last_rows = (row.values() for row in batch[-3:].to_pylist())
    ending = [[cell.decode(errors="replace").strip() for cell in row] for row in last_rows]
    return Chunk(raw, rows, share, causes, ending=ending, delimiter=layout.delimiter)
