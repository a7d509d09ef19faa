"""Recognises the row of totals with which an export may end."""

import re
from dataclasses import replace

from dataflows.decoding.records import RawTable
from dataflows.sources.files.chunk import Chunk

TOTAL = re.compile(
    r"\W*((grand|sub)\W?)?(totals?|totale|totaal|sum|summe|gesamt\w*|somme)\b.{0,30}", re.I
)


def signs_of_total(ending: list[list[str]]) -> tuple[bool, bool]:
    """Return whether the last row is called a total, and whether it has fewer values."""
    *others, last = ([cell for cell in row if cell] for row in ending)
    usual = min(map(len, others), default=0)
    named = any(TOTAL.fullmatch(cell) for cell in last[:1]) or (
        len(last) <= usual / 2 and any(map(TOTAL.fullmatch, last))
    )
    return named, len(last) < usual


def without_last_row(chunk: Chunk) -> Chunk:
    columns = {name: column[:-1] for name, column in chunk.raw.columns.items()}
    skipped = {row - int(row > chunk.rows[-1]): why for row, why in chunk.skipped.items()}
    return replace(chunk, raw=RawTable(columns), rows=chunk.rows[:-1], skipped=skipped)
