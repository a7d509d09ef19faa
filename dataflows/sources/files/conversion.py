"""Rewrites JSON arrays as JSON Lines, and workbooks and other encodings as CSV in UTF-8."""

import codecs
import csv
import re
import zipfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.decoding.json_records import DEEPEST
from dataflows.sources.files.file import BAD_BYTE, File

_LARGEST_WORKBOOK, _MOST_CELLS = 10**9, 50_000_000  # unpacked bytes; cells in one sheet
_BLOCK = 1 << 23  # bytes; longer than any row that can be read
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


def has_bad_bytes(file: File) -> bool:
    """Return whether some of the file's bytes are not UTF-8."""
    try:
        for text in _text_blocks(file):
            text.encode()
    except UnicodeEncodeError:
        return True
    return False


def csv_to_utf8(file: File, path: Path) -> File:
    """Copy a CSV file as valid UTF-8.

    Arrow fails on a bad byte in a row that it skips. And if its thread is reading through Python's
    transcoder when a replay ends early, the process hangs.
    """
    bad_bytes = False
    with path.open("wb") as copy:
        for text in _text_blocks(file):
            valid, count = _ESCAPED_BYTE.subn(BAD_BYTE, text)
            copy.write(valid.encode())
            bad_bytes |= count > 0
    return File(file.name, path, bad_bytes=bad_bytes)


def _text_blocks(file: File) -> Iterator[str]:
    """Yield the file in blocks, and stop at a row that is too long to be read anyway."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    with file.opened() as (stream, _):
        while block := stream.read(_BLOCK):
            yield decoder.decode(block)
            if len(block) == _BLOCK and b"\n" not in block and b"\r" not in block:
                break
    yield decoder.decode(b"", final=True)


def array_to_lines(file: File, path: Path) -> None:
    import ijson

    try:
        with file.opened() as (stream, _):  # `ijson.items` needs memory of depth squared
            steps = (_NESTING.get(event, 0) for event, _ in ijson.basic_parse(stream))
            if any(depth > DEEPEST + 1 for depth in accumulate(steps)):
                raise OddwatchError(f"{file.name} is nested more than {DEEPEST} deep")
        with file.opened() as (stream, _), path.open("wb") as lines:
            lines.writelines(to_json(item) + b"\n" for item in ijson.items(stream, "item"))
    except (ijson.JSONError, ValueError):  # its message would quote the file
        raise OddwatchError(f"{file.name} is a JSON array that is cut short or broken") from None


def workbook_to_csv(file: File, wanted: str | None, path: Path) -> str | None:
    """Write one sheet as CSV. Return its name if it was chosen from several."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with zipfile.ZipFile(file.path) as archive:
            _check_size(archive, file.name)
        with file.path.open("rb") as packed:
            book = CalamineWorkbook.from_filelike(packed)
        visible = SheetVisibleEnum.Visible
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        if wanted and wanted not in book.sheet_names:
            raise OddwatchError(f"{file.name} has no sheet {wanted!r}{suggestion(wanted, names)}")
        chosen = [wanted] if wanted else names
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
        sheet = max(sheets, key=lambda sheet: sheet.height)
    except (zipfile.BadZipFile, CalamineError):
        raise OddwatchError(f"{file.name} is a zip archive, but no workbook; unpack it") from None
    with path.open("w", encoding="utf-8", newline="") as text:
        rows = sheet.iter_rows() if sheet.height else ()
        csv.writer(text).writerows(map(_cell, row) for row in rows)
    return sheet.name if len(names) > 1 and not wanted else None


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse a huge workbook. A sheet loads as a full grid, so one far cell could fill memory."""
    too_large = sum(part.file_size for part in archive.infolist()) > _LARGEST_WORKBOOK
    for part in archive.namelist():
        if not too_large and re.fullmatch(r"xl/worksheets/[^/]+\.xml", part):
            with archive.open(part) as sheet:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            if corner:
                width = sum(26**i * (letter - 64) for i, letter in enumerate(corner[1][::-1]))
                too_large = width * int(corner[2]) > _MOST_CELLS
    if too_large:
        raise OddwatchError(
            f"{name} is over 1 GB unpacked, or {_MOST_CELLS:,} cells; save it as CSV"
        )


def _cell(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
