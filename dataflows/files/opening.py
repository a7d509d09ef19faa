"""Finds out what a file is, and opens it as UTF-8 or as Parquet."""

import codecs
import csv
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from pydantic_core import to_json

from dataflows.decoding.json_messages import DEEPEST
from dataflows.errors import OddwatchError, suggestion
from dataflows.settings.operation import InputSettings

STANDARD_INPUT = Path("-")
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_IN_A_FOLDER = re.compile(
    r"[^.~_].*\.(csv|tsv|txt|jsonl?|ndjson|parquet|pq|xlsx)(\.gz|\.zstd?)?", re.I
)
_BLOCK = 1 << 21
_LARGEST_WORKBOOK, _MOST_CELLS = 10**9, 50_000_000  # bytes when unpacked; in a sheet
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


@dataclass(frozen=True)
class File:
    name: str  # as the user knows it
    path: Path
    form: Literal["jsonl", "csv", "parquet"] = "csv"
    compression: str | None = None
    encoding: str = "utf-8"

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, Any]]:
        """Its text with no byte order mark, and the file under that, which can tell its place."""
        with pa.OSFile(str(self.path)) as raw:
            stream = pa.CompressedInputStream(raw, self.compression) if self.compression else raw
            if self.encoding == "utf-8-sig":
                stream.read(len(codecs.BOM_UTF8))
            elif self.encoding != "utf-8":
                stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
            try:
                yield stream, raw
            except UnicodeError:
                raise OddwatchError(
                    f"{self.name} is not {self.encoding} throughout; set input.encoding"
                ) from None
            except OSError as error:
                raise OddwatchError(f"{self.name} cannot be read to its end: {error}") from None

    def head(self, size: int) -> bytes:
        with self.opened() as (stream, _):
            return bytes(stream.read(size))


class Source:
    """A file, a folder of them in order of name, or standard input."""

    def __init__(self, path: Path, settings: InputSettings | None = None) -> None:
        self.path, self.settings = path, settings or InputSettings()
        self.notes: dict[str, None] = {}  # what the user should hear of how it was read

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else self.path.resolve().name

    def __getstate__(self) -> dict[str, Any]:
        """A helper gets the files as they were prepared. They stay this process's to delete."""
        return {"path": self.path, "settings": self.settings, "notes": {}, "files": self.files}

    @cached_property
    def files(self) -> list[File]:
        paths = [self.path]
        if self.path == STANDARD_INPUT:
            paths = [self._copied(sys.stdin.buffer)]
        elif self.path.is_dir():
            paths = [path for path in self.path.iterdir() if _IN_A_FOLDER.fullmatch(path.name)]
            paths.sort(
                key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
            )
        elif self.path.exists() and not self.path.is_file():  # a pipe can be read only once
            with self.path.open("rb") as pipe:
                paths = [self._copied(pipe)]
        named = (File(path.name if self.path.is_dir() else str(self), path) for path in paths)
        files = [self._identified(file) for file in named if file.path.stat().st_size]
        if not files:
            raise OddwatchError(
                f"{self} {'holds no data files' if self.path.is_dir() else 'is empty'}"
            )
        return files

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="oddwatch-")

    def _new_path(self) -> Path:
        return Path(self._scratch.name, str(len([*Path(self._scratch.name).iterdir()])))

    def _copied(self, stream: Any) -> Path:
        with (path := self._new_path()).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def _identified(self, file: File) -> File:
        """By its content, since names mislead."""
        start = file.head(4)
        file = replace(
            file,
            compression=next((c for m, c in _COMPRESSIONS.items() if start.startswith(m)), None),
        )
        if (start := file.head(4)) in (b"PAR1", b"PK\3\4"):
            if file.compression:
                with file.opened() as (stream, _):
                    file = File(file.name, self._copied(stream))
            return replace(file, form="parquet") if start == b"PAR1" else self._from_workbook(file)
        looks_like_json = re.match(rb"\s*(\{\s*[\"}]|\[\s*[{\]])", file.head(4096))
        named_json = re.search(r"\.(jsonl|ndjson)\b", file.name, re.I)
        encoding = self.settings.encoding
        if encoding is None and (start.startswith(_MARKS) or not (looks_like_json or named_json)):
            encoding = _encoding(file)
        encoding = codecs.lookup(encoding or "utf-8").name
        if start.startswith(_MARKS) and encoding.startswith("utf"):
            encoding = "utf-8-sig" if start.startswith(codecs.BOM_UTF8) else "utf-16"
        elif encoding != "utf-8" and not self.settings.encoding:
            self.notes[f"{file.name} is not UTF-8, and is read as {encoding}."] = None
        head = (file := replace(file, encoding=encoding)).head(4096)
        if re.match(rb"\s*\[\s*[{\]]", head):
            return self._from_array(file)
        if named_json or head.lstrip().startswith(b"{"):
            return replace(file, form="jsonl")
        if b"\0" in head[:200]:
            raise OddwatchError(
                f"{file.name} is not CSV, JSON, Parquet or xlsx. If it is text, set input.encoding"
            )
        return file

    def _from_array(self, file: File) -> File:
        import ijson

        try:
            with file.opened() as (stream, _):  # the memory of `items` grows with depth squared
                steps = (_NESTING.get(event, 0) for event, _ in ijson.basic_parse(stream))
                if any(depth > DEEPEST + 1 for depth in accumulate(steps)):
                    raise OddwatchError(f"{file.name} is nested more than {DEEPEST} deep")
            with file.opened() as (stream, _), (path := self._new_path()).open("wb") as lines:
                lines.writelines(to_json(item) + b"\n" for item in ijson.items(stream, "item"))
        except (ijson.JSONError, ValueError):  # its message would quote the file
            raise OddwatchError(
                f"{file.name} is a JSON array that is cut short or broken"
            ) from None
        return File(file.name, path, "jsonl")

    def _from_workbook(self, file: File) -> File:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

        try:
            with zipfile.ZipFile(file.path) as archive:
                _check_size(archive, file.name)
            with file.path.open("rb") as packed:
                book = CalamineWorkbook.from_filelike(packed)
            names = [
                own.name for own in book.sheets_metadata if own.visible == SheetVisibleEnum.Visible
            ]
            if (wanted := self.settings.sheet) and wanted not in book.sheet_names:
                raise OddwatchError(
                    f"{file.name} has no sheet {wanted!r}{suggestion(wanted, names)}"
                )
            chosen = [wanted] if wanted else names
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
            sheet = max(sheets, key=lambda own: own.height)
        except (zipfile.BadZipFile, CalamineError):
            raise OddwatchError(
                f"{file.name} is a zip archive, but no workbook; unpack it"
            ) from None
        if len(names) > 1 and not wanted:
            self.notes[f"Read the longest sheet, {sheet.name!r}; input.sheet names another."] = None
        with (path := self._new_path()).open("w", encoding="utf-8", newline="") as text:
            csv.writer(text).writerows(
                map(_cell, row) for row in (sheet.iter_rows() if sheet.height else ())
            )
        return File(file.name, path)


def _encoding(file: File) -> str:
    """By the first bytes that are not ASCII, which may be a byte order mark."""
    with file.opened() as (stream, _):
        while (block := stream.read(_BLOCK)) and block.isascii():
            if b"\n" not in block and b"\r" not in block:  # a row past the limit
                break
        telling = re.search(rb"[\x80-\xff]+", block + stream.read(4))
    if not block or telling is None:
        return "utf-8"
    from bs4 import UnicodeDammit

    return (
        UnicodeDammit(
            telling[0] + b"  ", user_encodings=["utf-8", "windows-1252"]
        ).original_encoding
        or "utf-8"
    )


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    """Before unpacking. A sheet is held as a full grid, so one far cell could fill the memory."""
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
