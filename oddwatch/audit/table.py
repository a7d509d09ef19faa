"""Reads the table to audit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dataflows.core.errors import OddwatchError
from dataflows.core.events import Events, Rejection
from dataflows.core.fields import Fields, first_repeated
from dataflows.privacy.card_numbers import masked
from dataflows.sources.files.inputs import file_input
from dataflows.sources.files.opening import Source
from dataflows.sources.local import LocalSource
from detectors.arrays import Floats, Ints, Mask, rows_by_group

_BATCH = 250_000
_MOST_TOTALLED, _MOST_CURRENCIES = 200, 10  # currencies with a total, and with tests of their own


class Measure(NamedTuple):
    """A numeric column, or the part of it that is in one currency."""

    name: str
    column: int
    rows: Mask


@dataclass(frozen=True)
class Parts:
    """Says which column has which role."""

    columns: tuple[str, ...]  # the numeric ones, the amount first
    amount: str | None
    time: str | None
    by: str | None
    links: tuple[str, ...]
    id: str | None
    currency: str | None = None

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.id, self.by, *self.links, self.currency))))

    @property
    def fields(self) -> Fields:
        """The fields to read. The id is read as text, so that repeated rows are kept."""
        numbers = tuple(name for name in self.columns if name != self.amount)
        if repeated := first_repeated([self.time, *self.columns, *self.texts]):
            raise OddwatchError(f"the column {repeated!r} is named for two different parts")
        return Fields(time=self.time, amount=self.amount, numbers=numbers, categories=self.texts)


@dataclass(frozen=True)
class Table:
    parts: Parts
    events: Events  # in the file's order
    rejections: list[Rejection]

    @classmethod
    def read(cls, source: Source, parts: Parts) -> "Table":
        stretches = list(LocalSource.open(file_input(source, parts.fields, _BATCH, "file")))
        events = Events.join([records.events for records in stretches])
        rejections = [rejection for records in stretches for rejection in records.rejections]
        return cls(parts, events[events.offset.argsort(kind="stable")], rejections)

    def __len__(self) -> int:
        return len(self.events)

    @cached_property
    def values(self) -> Floats:
        """The numeric columns, with the shape (columns, rows)."""
        return np.array([self.events.number(name) for name in self.parts.columns])

    def coded(self, name: str) -> tuple[Ints, list[str]]:
        """Encode a column of text, and return each row's code and the text of each code."""
        column = self.events.column(name)
        if name == self.parts.currency:
            column = pc.utf8_upper(pc.utf8_trim_whitespace(column))
        encoded = pc.dictionary_encode(column)
        return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()

    def segments(self, field: str | None, most: int) -> list[tuple[str, Ints]]:
        """Return a field's commonest values with their rows. A blank is not a value."""
        if field is None:
            return []
        codes, names = self.coded(field)
        largest = ((names[codes[rows[0]]], rows) for rows in rows_by_group(codes, most + 1))
        return [(name, rows) for name, rows in largest if name][:most]

    def group_codes(self, field: str) -> Ints:
        """Return each row's code in a field. Each blank gets a code of its own."""
        codes, names = self.coded(field)
        blank = codes == (names.index("") if "" in names else -1)
        return np.where(blank, len(names) + blank.cumsum(), codes)

    @cached_property
    def currencies(self) -> dict[str, Mask]:
        """The rows in each currency, the commonest first. It is empty unless there are several."""
        if self.parts.currency is None:
            return {}
        codes, names = self.coded(self.parts.currency)
        order = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_TOTALLED]
        if len(order) < 2:
            return {}
        return {masked(names[code]) or "no currency": codes == code for code in order}

    @cached_property
    def measures(self) -> list[Measure]:
        """What may be added up or compared: each column, in each of the commonest currencies."""
        currencies = [(f" in {name}", rows) for name, rows in self.currencies.items()]
        parts = currencies[:_MOST_CURRENCIES] or [("", np.ones(len(self), bool))]
        columns = enumerate(self.parts.columns)
        return [Measure(name + unit, i, rows) for i, name in columns for unit, rows in parts]
