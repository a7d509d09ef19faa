"""Reads block lists and allow lists: files with one value on each line."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.errors import OddwatchError
from dataflows.core.texts import hashes_of
from detectors.arrays import Mask

_LARGEST = 500 * 10**6  # bytes


class ValueList:
    """Tells which texts a file lists. It keeps only their 64-bit hashes."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > _LARGEST:
            raise OddwatchError(f"the list {path} is over {_LARGEST // 10**6} MB")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise OddwatchError(f"the list {path} must be text in UTF-8")
        lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
        lines = lines.filter(pc.invert(pc.starts_with(lines, "#")))
        if path.suffix.lower() in (".csv", ".tsv"):
            lines = pc.utf8_rtrim(lines, ",;")
            if (
                row := pc.index(
                    pc.match_substring_regex(lines, '^("[^"]*"|[^",;\t]*)[,;\t]'), True
                ).as_py()
            ) >= 0:
                raise OddwatchError(
                    f"the list {path} must have one column; value {row + 1} has more"
                )
        self._hashes = np.unique(np.append(hashes_of(pc.utf8_trim(lines, '"')), np.uint64(0)))

    def __len__(self) -> int:
        return len(self._hashes) - 1

    def __call__(self, texts: pa.Array) -> Mask:
        hashes = hashes_of(texts)
        listed: Mask = self._hashes[self._hashes.searchsorted(hashes, "right") - 1] == hashes
        return listed
