"""Finds the delimiter and the header of a CSV file, skipping any title lines."""

import csv
import io
import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from dataflows.core.errors import OddwatchError
from dataflows.core.notation import Order
from dataflows.core.values import InvalidValueError, number_of, time_of
from dataflows.settings.operation import InputSettings
from dataflows.sources.files.file import File

_MOST_COLUMNS = 10_000
_HEAD, _ROWS, _MOST_COMPARED = 1 << 21, 200, 50
_DELIMITERS = ",;\t|"
_LIKE_DATA = re.compile(r"[^A-Za-z]*[0-9][^A-Za-z]*|[0-9]{4}-[0-9]{2}-[0-9T:.+Z-]+")


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    names: list[str]  # one for each column, tidied, and perhaps repeated
    start: int  # the bytes before the first row of data
    first_rows: list[list[str]]
    named: int  # how many of the header's cells look like names
    has_header: bool = True

    @property
    def padded_rows(self) -> list[list[str]]:
        """The first rows that are not too long, with empty cells for those left off the end."""
        width = len(self.names)
        return [row + [""] * (width - len(row)) for row in self.first_rows if len(row) <= width]


def is_number(cell: str) -> bool:
    return any(_converts(partial(number_of, mark=mark), cell) for mark in (".", ","))


def is_date(cell: str) -> bool:
    orders: tuple[Order, ...] = "dmy", "mdy"
    return not is_number(cell) and any(_converts(partial(time_of, order=o), cell) for o in orders)


def _converts(convert: Callable[[str], float], cell: str) -> bool:
    try:
        return math.isfinite(convert(cell))
    except InvalidValueError:
        return False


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


def _fit(layout: CsvLayout) -> tuple[bool, bool, int, int]:
    """Rank a layout: the right one has rows as wide as its header, and the most names."""
    width, rows = len(layout.names), layout.first_rows
    agreeing, fitting = (
        sum(len(row) == width for row in rows),
        sum(1 < len(row) <= width for row in rows),
    )
    is_table = width > 1 and fitting >= len(rows) / 2
    return is_table, is_table and agreeing >= len(rows) / 2, layout.named, width * is_table


def _layout(lines: list[str], delimiter: str, header_row: int | None) -> CsvLayout | None:
    reader = csv.reader(lines, delimiter=delimiter)
    numbered = ((row, reader.line_num) for row in reader)
    skipped = itertools.islice(numbered, (header_row or 1) - 1, None)
    rows = list(itertools.islice(((row, end) for row, end in skipped if _filled(row)), _ROWS))
    if not rows:
        return None
    index = 0 if header_row is not None else _header([row for row, _ in rows])
    (header, end), data = rows[index], [row for row, _ in rows[index + 1 :]]
    width = Counter(map(len, data)).most_common(1)[0][0] if data else len(header)
    # Some programs end each row with a delimiter, and some only the header.
    if any(map(str.strip, header[width:])) or any(_filled(row[len(header) :]) for row in data[:1]):
        width = len(header)
    cells = (header + [""] * width)[:width]
    names = [_clean_name(cell.encode(errors="replace").decode()) for cell in cells]
    named = sum(bool(name) and not _LIKE_DATA.fullmatch(name) for name in names)
    has_header = header_row != 0 and (header_row is not None or not _is_data(names, data))
    if not has_header:
        width = max(map(len, data := [header, *data]), key=Counter(map(len, data)).__getitem__)
        names, end = [f"column {n + 1}" for n in range(width)], rows[index - 1][1] if index else 0
    start = len("".join(lines[:end]).encode(errors="surrogateescape"))
    return CsvLayout(delimiter, names, start, data, named, has_header)


def _is_data(first: list[str], rows: list[list[str]]) -> bool:
    """Return whether the first row has a number or date wherever the rows below it have one."""
    like_below = []
    for index, cell in enumerate(first[:_MOST_COMPARED]):
        below = [row[index] for row in rows[:9] if row[index:] and row[index].strip()]
        for test in (is_number, is_date) if cell and below else ():
            if sum(map(test, below)) > len(below) / 2:
                like_below.append(test(cell))
    # Columns may be named for years or months, or just be numbered.
    whole = [int(cell) for cell in first if re.fullmatch("[0-9]{1,4}", cell)]
    counted = len(whole) > 1 and whole == list(range(whole[0], whole[0] + len(whole)))
    return bool(like_below) and all(like_below) and not counted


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
