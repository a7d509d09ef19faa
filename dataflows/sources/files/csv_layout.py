"""Finds the delimiter and the header of a CSV file, skipping any title lines."""

import csv
import io
import itertools
import re
import statistics
from collections import Counter
from dataclasses import dataclass

from dataflows.core.errors import OddwatchError
from dataflows.settings.operation import InputSettings
from dataflows.sources.files.file import File

_MOST_COLUMNS = 10_000
_HEAD, _ROWS = 1 << 21, 200
_DELIMITERS = ",;\t|"
_LIKE_DATA = re.compile(r"[^A-Za-z]*[0-9][^A-Za-z]*|[0-9]{4}-[0-9]{2}-[0-9T:.+Z-]+")


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    names: list[str]  # one for each column, tidied, and perhaps repeated
    start: int  # the bytes before the first row of data
    first_rows: list[list[str]]


def _clean_name(name: str) -> str:
    return name.replace("\xa0", " ").strip().strip("\ufeff\u200b")


def find_layout(file: File, settings: InputSettings) -> CsvLayout:
    head = file.head(_HEAD)
    lines = io.StringIO(head.decode(errors="surrogateescape"), newline="").readlines(_HEAD)
    if len(head) == _HEAD and len(lines) == 1:
        raise OddwatchError(f"the first line of {file.name} is over 2 MB long")
    csv.field_size_limit(_HEAD)
    delimiters = settings.delimiter or _DELIMITERS
    layouts = [_layout(lines, delimiter, settings.header_row) for delimiter in delimiters]
    if (layout := max(filter(None, layouts), key=_fit, default=None)) is None:
        raise OddwatchError(f"{file.name} has no header, or no row {settings.header_row or 1}")
    check_width(file, len(layout.names))
    return layout


def check_width(file: File, columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise OddwatchError(f"{file.name} has {columns:,} columns; the limit is {_MOST_COLUMNS:,}")


def _fit(layout: CsvLayout) -> tuple[bool, int]:
    """Rank a layout: the right one has rows as wide as its header, and the most names."""
    agreeing = sum(len(row) == len(layout.names) for row in layout.first_rows)
    named = sum(bool(name) and not _LIKE_DATA.fullmatch(name) for name in layout.names)
    return len(layout.names) > 1 and agreeing >= len(layout.first_rows) / 2, named


def _layout(lines: list[str], delimiter: str, header_row: int | None) -> CsvLayout | None:
    reader = csv.reader(lines, delimiter=delimiter)
    numbered = ((row, reader.line_num) for row in reader)
    skipped = itertools.islice(numbered, (header_row or 1) - 1, None)
    rows = list(itertools.islice(((row, end) for row, end in skipped if _filled(row)), _ROWS))
    if not rows:
        return None
    index = 0 if header_row else _header([row for row, _ in rows])
    (header, end), data = rows[index], [row for row, _ in rows[index + 1 :]]
    width = Counter(map(len, data)).most_common(1)[0][0] if data else len(header)
    # Some programs end each row with a delimiter, and some only the header.
    if any(map(str.strip, header[width:])) or any(_filled(row[len(header) :]) for row in data[:1]):
        width = len(header)
    cells = (header + [""] * width)[:width]
    names = [_clean_name(cell.encode(errors="replace").decode()) for cell in cells]
    start = len("".join(lines[:end]).encode(errors="surrogateescape"))
    return CsvLayout(delimiter, names, start, data)


def _header(rows: list[list[str]]) -> int:
    """Return the first row that is about as full as the data and holds only names."""
    usual = statistics.median_high(map(_filled, rows))
    width = Counter(map(len, rows)).most_common(1)[0][0]
    wide = (index for index, row in enumerate(rows) if len(row) >= width - 1)
    full = [index for index in wide if _filled(rows[index]) >= 0.75 * usual]
    return next((i for i in full[:5] if _are_names(rows[i])), full[0] if full else 0)


def _are_names(row: list[str]) -> bool:
    return not any(_LIKE_DATA.fullmatch(cell.strip()) or cell.endswith(":") for cell in row)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
