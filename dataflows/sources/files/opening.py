"""Finds the files of a source, and detects the format and encoding of each."""

import codecs
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dataflows.core.errors import OddwatchError
from dataflows.settings.operation import InputSettings
from dataflows.sources.files.conversion import (
    array_to_lines,
    csv_to_utf8,
    has_bad_bytes,
    workbook_to_csv,
)
from dataflows.sources.files.file import File

STANDARD_INPUT = Path("-")
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_IN_A_FOLDER = re.compile(
    r"[^.~_].*\.(csv|tsv|txt|jsonl?|ndjson|parquet|pq|xlsx)(\.gz|\.zstd?)?", re.I
)
_BLOCK = 1 << 21
_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


class Source:
    """A file, a folder of files in order of name, or standard input."""

    def __init__(self, path: Path, settings: InputSettings | None = None) -> None:
        self.path, self.settings = path, settings or InputSettings()
        self.notes: dict[str, None] = {}  # an ordered set of remarks on how it was read

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else self.path.resolve().name

    def __getstate__(self) -> dict[str, Any]:
        """Give other workers the prepared files, but not the scratch folder that deletes them."""
        return {"path": self.path, "settings": self.settings, "notes": {}, "files": self.files}

    @cached_property
    def files(self) -> list[File]:
        paths = [self.path]
        if self.path == STANDARD_INPUT:
            paths = [self._copied(sys.stdin.buffer)]
        elif self.path.is_dir():
            paths = [path for path in self.path.iterdir() if _IN_A_FOLDER.fullmatch(path.name)]
            paths.sort(key=_natural_order)
        elif self.path.exists() and not self.path.is_file():  # a pipe can be read only once
            with self.path.open("rb") as pipe:
                paths = [self._copied(pipe)]
        named = (File(path.name if self.path.is_dir() else str(self), path) for path in paths)
        files = [self._identified(file) for file in named if file.path.stat().st_size]
        if not files:
            problem = "holds no data files" if self.path.is_dir() else "is empty"
            raise OddwatchError(f"{self} {problem}")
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
        """Detect the format by content, since names mislead, and convert the file if needed."""
        start = file.head(4)
        packed = (name for magic, name in _COMPRESSIONS.items() if start.startswith(magic))
        file = replace(file, compression=next(packed, None))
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
        only_ascii = encoding == "ascii" and not self.settings.encoding
        encoding = codecs.lookup("utf-8" if only_ascii else encoding or "utf-8").name
        if start.startswith(_MARKS) and encoding.startswith("utf"):
            encoding = "utf-8-sig" if start.startswith(codecs.BOM_UTF8) else "utf-16"
        elif encoding != "utf-8" and not self.settings.encoding:
            self.notes[f"{file.name} is not UTF-8, and is read as {encoding}."] = None
        head = (file := replace(file, encoding=encoding)).head(4096)
        if re.match(rb"\s*\[\s*[{\]]", head):
            array_to_lines(file, path := self._new_path())
            return File(file.name, path, "jsonl")
        if named_json or head.lstrip().startswith(b"{"):
            return replace(file, form="jsonl")
        if b"\0" in head[:200]:
            raise OddwatchError(
                f"{file.name} is not CSV, JSON, Parquet or xlsx. If it is text, set input.encoding"
            )
        if only_ascii or (encoding.startswith("utf-8") and not has_bad_bytes(file)):
            return file
        return csv_to_utf8(file, self._new_path())

    def _from_workbook(self, file: File) -> File:
        if sheet := workbook_to_csv(file, self.settings.sheet, path := self._new_path()):
            self.notes[f"Read the longest sheet, {sheet!r}; input.sheet names another."] = None
        return File(file.name, path)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)


def _encoding(file: File) -> str:
    """Detect the encoding from the first bytes that are not ASCII."""
    with file.opened() as (stream, _):
        while (block := stream.read(_BLOCK)) and block.isascii():
            if b"\n" not in block and b"\r" not in block:  # a row past the limit
                break
        non_ascii = re.search(rb"[\x80-\xff]+", block + stream.read(4))
    if not block or non_ascii is None:
        return "ascii"
    from bs4 import UnicodeDammit

    detected = UnicodeDammit(non_ascii[0] + b"  ", user_encodings=["utf-8", "windows-1252"])
    return detected.original_encoding or "utf-8"
