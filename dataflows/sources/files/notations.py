"""Infers each column's decimal mark, and its order of day and month, from its values."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.errors import OddwatchError
from dataflows.core.fields import Fields
from dataflows.core.notation import (
    EITHER,
    Notation,
    are_compact_dates,
    mark_of,
    may_count_days,
    order_of,
)
from dataflows.decoding import columns
from dataflows.settings.operation import InputSettings
from dataflows.sources.files.chunk import Chunk

_SAMPLED = 200  # values
_MOST_DISSENT = 0.05
_QUESTIONS = {
    "number": 'whether 1,234 or 1.234 is a thousand; set input.decimal to "." or ","',
    "time": 'whether the day or the month comes first; set input.dates to "dmy" or "mdy"',
}


class Notations:
    """Gives each column's notation: from its first values, or else by scanning the source."""

    def __init__(
        self, fields: Fields, settings: InputSettings, scan: Callable[[], Iterator[Chunk]]
    ) -> None:
        self._given, self._scan = settings.notation, scan
        self._settled: dict[str, Notation] = {}
        used = ((name, kind) for name, kind in fields.expression_inputs if kind != "text")
        kinds: dict[Any, str] = {name: "time" if kind == "local" else kind for name, kind in used}
        kinds |= dict.fromkeys([*fields.numeric, fields.loss], "number") | {fields.time: "time"}
        given = {"number": settings.decimal, "time": settings.dates}
        read = kinds.keys() & fields.sources
        self._undecided = {n: kind for n, kind in kinds.items() if n in read and not given[kind]}

    def __call__(self, name: str) -> Notation:
        return self._settled.get(name, self._given)

    def sample(self, chunk: Chunk) -> None:
        """Decide what the first values of `chunk` can decide."""
        for name, kind in [*self._undecided.items()]:
            column = chunk.raw.columns[name][:_SAMPLED]
            texts = [text for text in columns.texts(column)[0].to_pylist() if text]
            if kind == "time" and may_count_days(texts):
                raise OddwatchError(
                    f"the column {name!r} may count days, as a spreadsheet does, or seconds; "
                    'set input.dates to "spreadsheet" or "epoch"'
                )
            if kind == "time" and are_compact_dates(texts):
                self._decide(name, Counter(["ymd"]))
            elif votes := self._votes(chunk, name, _SAMPLED):
                if votes.keys() == {EITHER}:
                    self.scan_for(name)
                else:
                    self._decide(name, votes)

    def check(self, chunk: Chunk) -> None:
        """Settle the mark of a column whose first point comes late, as 3.000 may be a thousand."""
        for name, kind in [*self._undecided.items()] if chunk.delimiter == ";" else ():
            column = chunk.raw.columns[name]
            if kind == "number" and pc.any(pc.match_substring(column, ".")).as_py():
                if (votes := self._votes(chunk, name, None)).keys() == {EITHER}:
                    self.scan_for(name)
                elif votes:
                    self._decide(name, votes)

    def scan_for(self, name: str) -> bool:
        """Scan the source until a value shows the notation. Return False if it was known."""
        if name not in self._undecided:
            return False
        for chunk in self._scan():
            if (votes := self._votes(chunk, name, None)).keys() - {EITHER}:
                self._decide(name, votes)
                return True
        raise OddwatchError(
            f"nothing in the column {name!r} shows {_QUESTIONS[self._undecided[name]]}"
        )

    def _votes(self, chunk: Chunk, name: str, count: int | None) -> Counter[Any]:
        column = chunk.raw.columns[name][:count]
        if isinstance(column, list):
            column = [value for value in column if isinstance(value, str)]
        elif pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return Counter()
        texts = columns.texts(column)[0]
        if self._undecided[name] == "time":
            days = pc.unique(pc.replace_substring_regex(texts, "[ T,]+[0-9]{1,2}:.*", ""))
            return Counter(filter(None, map(order_of, days.to_pylist())))
        # Unless semicolons separate the values, 1.234 is read as programs write it.
        return Counter(
            mark
            for text in pc.unique(texts).to_pylist()
            if (mark := mark_of(text)) and (mark != EITHER or "," in text or chunk.delimiter == ";")
        )

    def _decide(self, name: str, votes: Counter[Any]) -> None:
        del votes[EITHER]
        ((chosen, count),), kind = votes.most_common(1), self._undecided.pop(name)
        if votes.total() - count > max(1, _MOST_DISSENT * count):
            raise OddwatchError(f"the values of the column {name!r} disagree on {_QUESTIONS[kind]}")
        self._settled[name] = replace(
            self._given, **{"order" if kind == "time" else "mark": chosen}
        )
