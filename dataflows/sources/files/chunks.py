"""Cuts a file into chunks of the wanted columns, as the file spells their values."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from dataflows.core.errors import OddwatchError
from dataflows.core.fields import Fields
from dataflows.decoding import json_messages
from dataflows.decoding.json_records import Record, field_names
from dataflows.decoding.records import RawTable, flat_columns
from dataflows.decoding.samples import sampled, settings_shown
from dataflows.decoding.split_times import parts_of, with_joined
from dataflows.sources.files.chunk import Chunk
from dataflows.sources.files.csv_chunks import csv_chunks
from dataflows.sources.files.file import File
from dataflows.sources.files.json_lines import read_messages
from dataflows.sources.files.opening import Source
from dataflows.sources.files.spelling import required, spellings

_BYTES_PER_RECORD = 120  # an estimate, which only sets the size of reads
_SAMPLED_BYTES = 32 << 20


def chunks_of(
    source: Source,
    file: File,
    fields: Fields | None,
    rows: int,
    wanted: Iterator[bool] | None = None,
) -> Iterator[Chunk]:
    """Yield chunks of about `rows` rows. Without `fields`, they have every column of a table.

    A chunk of JSON Lines that is not `wanted` is only counted, not parsed.
    """
    try:
        if file.form == "parquet":
            yield from _with_joined(_parquet_chunks(file, fields, rows), fields)
        elif file.form == "csv":
            yield from _with_joined(csv_chunks(source, file, fields), fields)
        elif fields:
            yield from _json_chunks(source, file, fields, rows, wanted or repeat(True))
    except pa.ArrowException as error:
        # For CSV, Arrow's own message may quote a row.
        cause = "a row is over 2 MB long; is a quote left open?" if file.form == "csv" else error
        raise OddwatchError(f"{file.name} cannot be read as {file.form}: {cause}") from None


def _with_joined(chunks: Iterator[Chunk], fields: Fields | None) -> Iterator[Chunk]:
    for chunk in chunks:
        names = fields.sources if fields else list(chunk.raw.columns)
        yield replace(chunk, raw=RawTable(with_joined(chunk.raw.columns, names)))


def json_records(file: File, count: int) -> list[Record]:
    """Return up to `count` readable records from the top of a JSON Lines file."""
    with file.opened() as (stream, _):

        def payloads() -> Iterator[bytes]:
            size = 0
            for messages, _ in read_messages(stream, 1 << 20):
                yield from messages
                if (size := size + len(messages.data)) > _SAMPLED_BYTES:
                    return

        return sampled(payloads(), count)


def _json_chunks(
    source: Source, file: File, fields: Fields, rows: int, wanted: Iterator[bool]
) -> Iterator[Chunk]:
    first = json_records(file, 100)
    spelled = spellings([*fields.sources, *parts_of(fields.time or "")], field_names(first))
    notation = settings_shown(first, fields, source.settings).notation
    with file.opened() as (stream, raw):
        for messages, lines in read_messages(stream, rows * _BYTES_PER_RECORD):
            table = RawTable({})
            if next(wanted):
                table = json_messages.parse(messages, fields, spelled, notation)
            yield Chunk(table, np.arange(len(messages)), raw.tell() / raw.size(), lines=lines)


def _parquet_chunks(file: File, fields: Fields | None, rows: int) -> Iterator[Chunk]:
    with pyarrow.parquet.ParquetFile(file.path, pre_buffer=False) as parquet:
        present = list(flat_columns(parquet.schema_arrow.empty_table()))
        wanted, done = required(fields, present, file), 0
        for batch in parquet.iter_batches(rows, columns=list(wanted.values()), use_threads=False):
            columns, done = flat_columns(pa.table(batch)), done + len(batch)
            raw = RawTable({name: columns[spelling] for name, spelling in wanted.items()})
            yield Chunk(raw, np.arange(len(batch)), done / parquet.metadata.num_rows)
