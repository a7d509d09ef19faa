"""Parses a CSV file in blocks. Cells that are left off the end of a row are empty."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dataflows.sources.files.csv_layout import CsvLayout
from dataflows.sources.files.file import File
from dataflows.sources.files.total_rows import TOTAL
from detectors.arrays import Ints

_WORDS = re.compile(r"[A-Za-z]+[: ]+[A-Za-z0-9]")
_CSV_BLOCK = 1 << 21  # Arrow reads dozens of blocks ahead


class _Misfits:
    """Collects the rows that Arrow skips because they have too few or too many values."""

    def __init__(self, layout: CsvLayout) -> None:
        self.reasons: dict[int, str] = {}  # by row; empty for a blank one
        self.short: dict[int, str] = {}  # the text of those that can be padded, with its padding
        self._delimiter = layout.delimiter

    def __call__(self, row: Any) -> str:
        text, missing = row.text.rstrip("\r\n"), row.expected_columns - row.actual_columns
        reason = f"has {row.actual_columns} values for {row.expected_columns} columns"
        if not text.strip(f' "\t{self._delimiter}'):
            reason = ""
        elif missing > 0 and text.count('"') % 2 == 0 and "\n" not in text:
            self.short[row.number - 1] = text + self._delimiter * missing
        elif breaks := text.count("\n"):
            reason += f", over {breaks + 1:,} lines: is a quote left open?"
        self.reasons[row.number - 1] = reason
        return "skip"

    def take(self, before: float) -> tuple[dict[int, str], dict[int, str]]:
        """Remove the rows before a given one, and return the reasons and the padded texts."""
        reasons = {row: self.reasons.pop(row) for row in [*self.reasons] if row < before}
        return reasons, {row: self.short.pop(row) for row in reasons if row in self.short}


def csv_blocks(
    file: File, layout: CsvLayout
) -> Iterator[tuple[pa.RecordBatch, Ints, dict[int, str], float]]:
    """Yield blocks of rows, their numbers, why other rows are missing, and the share read."""
    numbers, misfits, done = list(map(str, range(len(layout.names)))), _Misfits(layout), 0
    options = (
        pyarrow.csv.ReadOptions(use_threads=False, block_size=_CSV_BLOCK, column_names=numbers),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=misfits
        ),
        # As bytes, so that one bad value rejects its row and not the file.
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.binary())),
    )

    def with_short(
        batch: pa.RecordBatch, valid: Ints, short: dict[int, str]
    ) -> tuple[pa.RecordBatch, Ints]:
        if not short:
            return batch, valid
        text = pa.BufferReader("\n".join(short.values()).encode())
        padded = pyarrow.csv.read_csv(text, *options).to_batches()
        order = (valid := np.append(valid, list(short))).argsort()
        return pa.concat_batches([batch, *padded]).take(order), valid[order]

    with file.opened() as (stream, raw):
        stream.read(layout.start)
        batches, any_short = pyarrow.csv.open_csv(stream, *options), False
        for block, batch in enumerate(batches, 1):
            span = np.arange(done, done + len(batch) + len(misfits.reasons))
            valid = span[~np.isin(span, list(misfits.reasons))][: len(batch)]
            done = int(valid[-1]) + 1 if len(valid) else done
            reasons, short = misfits.take(done)
            any_short |= bool(short)
            # Arrow reads far ahead, so the file's own position is used only if it is compressed.
            position = raw.tell() if file.compression else block * _CSV_BLOCK
            left = {row: reasons[row] for row in reasons if row not in short}
            yield *with_short(batch, valid, short), left, min(1, position / raw.size())
        nothing = pa.RecordBatch.from_pylist([], batches.schema)
    reasons, short = misfits.take(np.inf)
    # If only the last row is short, the file was cut off, perhaps within a number.
    if not any_short and len(short) == 1 and not _is_footer("".join(short.values()), layout):
        short = {}
    if reasons:
        left = {row: reasons[row] for row in reasons if row not in short}
        yield *with_short(nothing, np.arange(0), short), left, 1


def _is_footer(text: str, layout: CsvLayout) -> bool:
    first, *others = (cell.strip(' "\t') for cell in text.split(layout.delimiter))
    return bool(TOTAL.fullmatch(first or next(filter(None, others), "")) or _WORDS.match(first))
