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
    r"(opening|closing|beginning|ending|starting|previous|new|final) balance"
    r"|(balance )?(brought|carried) (forward|down)|balance( [bc]/[fd]| forward| as (at|of) .*)"
)
_IS_BALANCE = rf"(?i)^\W*({_BALANCE})\W*$"
_IS_TOTAL = (
    rf"(?i)^({TOTAL.pattern}|.{{1,40}} (sub)?total\W*|(count|average|rows|records|balance)\W*)$"
)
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
        self._texts = [i for i in self._usual if i not in numeric]
        with_fractions = sorted(numeric, key=lambda i: not any(map(mark_of, filled[i])))
        self._notations = {i: _notation(filled[i]) for i in with_fractions[:_MOST_SUMMED]}
        self._sums = dict.fromkeys(self._notations, 0.0)
        self._marks = {index: {0} for index in self._sums}  # the sums at earlier totals, in cents
        self._rows, self._summing, self._found_total = 0, True, False
        named = re.compile(f"(?i){_IS_TOTAL[4:]}|{_IS_BALANCE[4:]}").match
        self._names_in = [i for i, cells in enumerate(filled) if any(map(named, set(cells)))]

    def find(self, batch: pa.RecordBatch) -> dict[int, str]:
        """Return the rows of the next block that are no events, and what each is."""
        rows = self._candidates(batch)
        # Sums are kept only for a file whose first block suggests that it has totals.
        self._summing &= bool(self._rows or len(rows))
        found: dict[int, str] = {}
        if len(rows) or self._summing:
            cells = batch.take(rows).columns
            filled = np.array([_lengths(column) > 0 for column in cells])
            blanks = np.count_nonzero(~filled[self._usual], axis=0)
            bare = (blanks > 0) & (blanks >= np.count_nonzero(filled[self._texts], axis=0))
            named = _matching(cells, _IS_TOTAL)
            dated = _matching([cells[index] for index in self._dates], _HAS_DATE, len(rows))
            alone = (filled.sum(axis=0) == 1) & filled[0] & (len(self._usual) > 2)
            for kind, chosen in (
                ("a line of text", alone & _matching(cells[:1], _IS_TEXT)),
                ("a total row", named & bare & ~dated),
                ("a balance row", _matching(cells, _IS_BALANCE)),
            ):
                found |= dict.fromkeys(rows[chosen].tolist(), kind)
            self._summing &= bool(self._rows or found or (named | bare).any())
            if self._summing:
                summed = self._adding_up(
                    batch, rows[named | bare], set(rows[named].tolist()), found
                )
                found |= dict.fromkeys(list(summed), "a total row")
        self._rows += len(batch)
        return found

    def _candidates(self, batch: pa.RecordBatch) -> Ints:
        suspect = _matching([batch.column(i) for i in self._names_in], _IS_TOTAL, len(batch))
        suspect |= _matching([batch.column(i) for i in self._names_in], _IS_BALANCE, len(batch))
        for index in self._usual:
            suspect |= _lengths(batch.column(index)) == 0
        return np.flatnonzero(suspect)

    def _adding_up(
        self, batch: pa.RecordBatch, suspects: Ints, named: set[int], known: dict[int, str]
    ) -> Iterator[int]:
        """Yield the suspects that hold the sum of the events since the top or an earlier total."""
        rows = np.union1d(suspects, list(known)).astype(np.int64)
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
    marks = Counter(map(mark_of, cells))
    return Notation("," if marks[","] > marks["."] else ".")


def _lengths(column: pa.Array) -> Ints:
    lengths: Ints = pc.binary_length(column).to_numpy()
    return lengths


def _matching(cells: list[pa.Array], pattern: str, rows: int | None = None) -> Mask:
    """Return the rows in which any of the columns matches."""
    found = np.zeros(len(cells[0]) if rows is None else rows, bool)
    for column in cells:
        found |= pc.match_substring_regex(column, pattern).to_numpy(False)
    return found
