"""Finds the delimiter and the header of a CSV file, under whatever stands above them."""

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

MOST_COLUMNS = 10_000
_HEAD, _ROWS = 1 << 21, 200
_DELIMITERS = ",;\t|"
_LIKE_DATA = re.compile(r"[^A-Za-z]*[0-9][^A-Za-z]*|[0-9]{4}-[0-9]{2}-[0-9T:.+Z-]+")


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    names: list[str]  # one for each column, tidied, and perhaps repeated
    start: int  # the bytes before the first row of data
    first_rows: list[list[str]]


def tidy(name: str) -> str:
    return name.replace("\xa0", " ").strip().strip("\ufeff\u200b")


def find_layout(file: File, settings: InputSettings) -> CsvLayout:
    head = file.head(_HEAD)
    lines = io.StringIO(head.decode(errors="surrogateescape"), newline="").readlines(_HEAD)
    if len(head) == _HEAD and len(lines) == 1:
        raise OddwatchError(f"the first line of {file.name} is over 2 MB long")
    csv.field_size_limit(_HEAD)
    layouts = [
        _layout(lines, own, settings.header_row) for own in settings.delimiter or _DELIMITERS
    ]
    if (layout := max(filter(None, layouts), key=_fit, default=None)) is None:
        raise OddwatchError(f"{file.name} has no header, or no row {settings.header_row or 1}")
    check_width(file, len(layout.names))
    return layout


def check_width(file: File, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise OddwatchError(f"{file.name} has {columns:,} columns; the limit is {MOST_COLUMNS:,}")


def _fit(layout: CsvLayout) -> tuple[bool, int]:
    """The right delimiter gives rows as wide as the header, and more names than any other."""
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
    place = 0 if header_row else _header([row for row, _ in rows])
    (header, end), data = rows[place], [row for row, _ in rows[place + 1 :]]
    width = Counter(map(len, data)).most_common(1)[0][0] if data else len(header)
    # Some programs end each row with a delimiter, and some only the header.
    if any(map(str.strip, header[width:])) or any(_filled(row[len(header) :]) for row in data[:1]):
        width = len(header)
    names = [
        tidy(name.encode(errors="replace").decode()) for name in (header + [""] * width)[:width]
    ]
    return CsvLayout(
        delimiter, names, len("".join(lines[:end]).encode(errors="surrogateescape")), data
    )


def _header(rows: list[list[str]]) -> int:
    """The first row that is about as full as the data, and has the most names."""
    usual = statistics.median_high(map(_filled, rows))
    width = Counter(map(len, rows)).most_common(1)[0][0]
    full = [
        i for i, row in enumerate(rows) if _filled(row) >= 0.75 * usual and len(row) >= width - 1
    ]

    def names(index: int) -> bool:
        return not any(
            _LIKE_DATA.fullmatch(cell.strip()) or cell.endswith(":") for cell in rows[index]
        )

    return next((index for index in full[:5] if names(index)), full[0] if full else 0)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
