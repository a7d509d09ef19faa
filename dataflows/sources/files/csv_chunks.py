"""Cuts a CSV file into chunks, and accounts for the rows that do not fit."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dataflows.core.fields import Fields
from dataflows.decoding.records import RawTable
from dataflows.sources.files.chunk import Chunk
from dataflows.sources.files.csv_blocks import csv_blocks
from dataflows.sources.files.csv_layout import CsvLayout, find_layout
from dataflows.sources.files.file import BAD_BYTE, File
from dataflows.sources.files.opening import Source
from dataflows.sources.files.spelling import required
from dataflows.sources.files.summary_rows import SummaryRows
from detectors.arrays import Ints


def _column_indexes(layout: CsvLayout) -> dict[str, int]:
    """Map names to columns. Columns that share a name are numbered, unless they are equal."""
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(layout.names):
        groups.setdefault(name, []).append(index)
    rows, indexes = layout.padded_rows, {}
    for name, group in groups.items():
        filled = [index for index in group if any(row[index].strip() for row in rows)] or group[:1]
        if all(len({row[index].strip() for index in filled}) == 1 for row in rows):
            indexes[name] = filled[0]
        else:
            indexes |= {f"{name} ({number})": index for number, index in enumerate(filled, 1)}
    return indexes


def csv_chunks(source: Source, file: File, fields: Fields | None) -> Iterator[Chunk]:
    layout = find_layout(file, source.settings)
    if not layout.has_header and source.settings.header_row is None:
        note = "has no header, so its columns are numbered; input.header_row = 1 says otherwise"
        source.notes[f"{file.name} {note}."] = None
    indexes = _column_indexes(layout)
    spelled = required(fields, list(indexes), file)
    wanted = {name: indexes[column] for name, column in spelled.items()}
    if not layout.first_rows:
        return
    summaries = SummaryRows(layout)
    for batch, valid, reasons, share in csv_blocks(file, layout):
        batch = _with_bad_bytes(batch) if file.bad_bytes else batch
        batch, valid = _without(batch, valid, _blank_rows(batch))
        kinds = summaries.find(batch)
        for kind in kinds.values():
            source.notes[f"Left out {kind} of {file.name}, and any like it."] = None
        batch, valid = _without(batch, valid, np.array(sorted(kinds), np.int64))
        yield _csv_chunk(batch, valid, reasons, wanted, share, layout)


def _blank_rows(batch: pa.RecordBatch) -> Ints:
    empty = np.arange(len(batch))
    for column in batch.columns:
        cells = column.take(empty) if len(empty) < len(batch) else column
        blank = pc.or_(pc.equal(cells, b""), pc.equal(cells, b" ")).to_numpy(False)
        if not len(empty := empty[blank]):
            break
    return empty


def _without(batch: pa.RecordBatch, valid: Ints, rows: Ints) -> tuple[pa.RecordBatch, Ints]:
    if not len(rows):
        return batch, valid
    return batch.take(np.delete(np.arange(len(batch)), rows)), np.delete(valid, rows)


def _with_bad_bytes(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [pc.replace_substring(column, BAD_BYTE, b"\xff") for column in batch.columns]
    return pa.record_batch(columns, batch.schema)


def _csv_chunk(
    batch: pa.RecordBatch,
    valid: Ints,
    reasons: dict[int, str],
    wanted: dict[str, int],
    share: float,
    layout: CsvLayout,
) -> Chunk:
    """Build a chunk, and number its rows without those that are left out."""
    rejected = np.array([row for row, reason in reasons.items() if reason], np.int64)
    skipped = valid.searchsorted(rejected) + np.arange(len(rejected))
    raw = RawTable({name: batch.column(index) for name, index in wanted.items()})
    rows = np.arange(len(valid)) + rejected.searchsorted(valid)
    causes = dict(zip(skipped.tolist(), filter(None, reasons.values()), strict=True))
    last_rows = (row.values() for row in batch[-3:].to_pylist())
    ending = [[cell.decode(errors="replace").strip() for cell in row] for row in last_rows]
    return Chunk(raw, rows, share, causes, ending=ending, delimiter=layout.delimiter)
