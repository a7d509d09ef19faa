"""Finds the rows of a table that are no events: subtotals, balances and lines of text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.notation import Notation, mark_of
from dataflows.decoding import columns
from dataflows.sources.files.csv_layout import CsvLayout, is_date, is_number
from dataflows.sources.files.total_rows import TOTAL
from detectors.arrays import Ints, Mask

_BALANCE = (
    r"(opening|closing|beginning|ending|starting|previous|final) balance"
    r"|(balance )?(brought|carried) (forward|down)|balance( [bc]/[fd]| forward| as (at|of) .*)"
)
_IS_BALANCE = rf"(?i)^\W*({_BALANCE})\W*$"
_IS_TOTAL = (
    rf"(?i)^({TOTAL.pattern}|.{{1,40}} (sub)?total\W*|(count|average|rows|records|balance)\W*)$"
)
_IS_NAMED = f"{_IS_TOTAL}|{_IS_BALANCE.removeprefix('(?i)')}"
_IS_TEXT = r"^\W*[A-Za-z]+\W* \S"
_HAS_DATE = r"[0-9A-Za-z][-/. ]+[0-9A-Za-z]+[-/., ]+[0-9]"
_MOST_SUMMED = 8  # columns


class SummaryRows:
    """Examines the blocks of one CSV file in turn.

    A total shows two of three signs: its name, mostly empty cells, and the sum of a column since
    the top or an earlier total. A clean table costs only a look at the lengths of its cells.
    """

    def __init__(self, layout: CsvLayout) -> None:
        by_column = list(zip(*layout.padded_rows, strict=True))
        filled = [[cell.strip() for cell in cells if cell.strip()] for cells in by_column]
        self._usual = [i for i, cells in enumerate(filled) if len(cells) > len(by_column[i]) / 2]
        numeric = [i for i, cells in enumerate(filled) if _mostly(is_number, cells)]
        self._dates = [i for i in self._usual if _mostly(is_date, filled[i])]
        fractional = [i for i in numeric if any(map(mark_of, filled[i][:20]))]
        # Beside sums of money, whole numbers are mostly ids and codes.
        self._texts = [i for i in self._usual if i not in (fractional or numeric)]
        self._words = [i for i in range(len(filled)) if i not in numeric + self._dates]
        with_fractions = sorted(numeric, key=lambda i: i not in fractional)
        self._notations = {i: _notation(filled[i]) for i in with_fractions[:_MOST_SUMMED]}
        self._sums = dict.fromkeys(self._notations, 0.0)
        self._marks = {index: {0} for index in self._sums}  # the sums at earlier totals, in cents
        self._rows, self._summing, self._found_total = 0, True, False
        named = re.compile(_IS_NAMED).match
        self._names_in = [i for i, cells in enumerate(filled) if any(map(named, set(cells)))]

    def find(self, batch: pa.RecordBatch) -> dict[int, str]:
        """Return the rows of the next block that are no events, and what each is."""
        rows, bare = self._suspects(batch)
        found: dict[int, str] = {}
        named = np.zeros(0, bool)
        if len(rows):
            cells = batch.take(rows).columns
            named = _matching(cells, _IS_TOTAL, len(rows))
            dated = _matching([cells[index] for index in self._dates], _HAS_DATE, len(rows))
            alone = sum(_lengths(column) for column in cells[1:]) == 0
            text = alone & _matching(cells[:1], _IS_TEXT, len(rows)) & (len(self._usual) > 2)
            for kind, chosen in (
                ("a line of text", text),
                ("a total row", named & bare & ~dated),
                ("a balance row", _matching(cells, _IS_BALANCE, len(rows))),
            ):
                found |= dict.fromkeys(rows[chosen].tolist(), kind)
        if self._summing and (self._rows or len(rows)):
            summed = self._adding_up(batch, rows, set(rows[named].tolist()), found)
            found |= dict.fromkeys(list(summed), "a total row")
        # Sums are kept only for a file whose first block has such rows.
        self._summing &= bool(self._rows or found)
        self._rows += len(batch)
        return found

    def _suspects(self, batch: pa.RecordBatch) -> tuple[Ints, Mask]:
        """Return the rows that are named like a summary or mostly empty, and which are empty."""
        rows, cells = len(batch), batch.columns
        suspect = _matching([cells[index] for index in self._names_in], _IS_NAMED, rows)
        empty = {index: _lengths(cells[index]) == 0 for index in self._usual}
        empty = {index: mask for index, mask in empty.items() if mask.any()}
        bare = np.zeros(rows, bool)
        if empty:
            blanks = np.sum(list(empty.values()), axis=0)
            texts = len(self._texts) - sum(empty[index] for index in self._texts if index in empty)
            bare, gappy = (blanks > 0) & (blanks >= texts), np.flatnonzero(blanks)
            words = [cells[index].take(gappy) for index in {0, *self._words}]
            suspect[gappy] |= _matching(words, _IS_NAMED, len(gappy))
        found = np.flatnonzero(suspect | (bare & self._summing))
        return found, bare[found]

    def _adding_up(
        self, batch: pa.RecordBatch, rows: Ints, named: set[int], known: dict[int, str]
    ) -> Iterator[int]:
        """Yield the `rows` that hold the sum of the events since the top or an earlier total."""
        own, before = {}, {}
        for index, notation in self._notations.items():
            values = columns.leniently(batch.column(index), "number", notation)
            cents = np.nan_to_num(np.rint(values * 100))
            running = self._sums[index] + cents.cumsum()
            own[index], before[index] = cents[rows].tolist(), (running - cents)[rows].tolist()
            self._sums[index] += cents.sum()
        # Where most suspects close a group, one that does not has a bad value in its group.
        are_subtotals = any(_most_close_a_group(own[index], before[index]) for index in own)
        removed = dict.fromkeys(own, 0.0)
        for place, row in enumerate(rows.tolist()):
            sums = {index: before[index][place] - removed[index] for index in own}
            adds_up = any(own[i][place] and sums[i] - own[i][place] in self._marks[i] for i in own)
            # The second row of a table may simply repeat the first.
            credible = self._found_total or row in named or self._rows + row > 1
            if row in known or (are_subtotals and row not in named) or (adds_up and credible):
                for index in own:
                    removed[index] += own[index][place]
                    self._marks[index].add(int(sums[index]))
                if row not in known:
                    self._found_total = True
                    yield row
        for index in own:
            self._sums[index] -= removed[index]


def _most_close_a_group(values: list[float], sums_before: list[float]) -> bool:
    """Return whether most of some rows hold the sum of the rows since the previous one."""
    between = np.diff(sums_before) - values[:-1]
    closing = np.count_nonzero((between == values[1:]) & (between != 0))
    return bool(closing >= 3 and closing > 0.6 * len(between))


def _mostly(test: Callable[[str], bool], cells: list[str]) -> bool:
    return sum(map(test, cells[:20])) > len(cells[:20]) / 2


def _notation(cells: list[str]) -> Notation:
    marks = Counter(map(mark_of, cells[:50]))
    return Notation("," if marks[","] > marks["."] else ".")


def _lengths(column: pa.Array) -> Ints:
    lengths: Ints = pc.binary_length(column).to_numpy()
    return lengths


def _matching(cells: list[pa.Array], pattern: str, rows: int) -> Mask:
    """Return the rows in which any of the columns matches."""
    found = np.zeros(rows, bool)
    for column in cells:
        found |= pc.match_substring_regex(column, pattern).to_numpy(False)
    return found
