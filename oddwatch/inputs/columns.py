"""Describes the sampled values of one field."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dataflows.core.names import words_of
from dataflows.core.notation import Mark, Order, mark_of, order_of
from dataflows.core.values import InvalidValueError, number_of, text_of, time_of
from dataflows.decoding.json_records import Record, flattened
from detectors.arrays import Floats, Mask
from oddwatch.inputs import vocabulary

_MOSTLY, _TRIED = 0.8, 100


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: list[str]  # one for each record, and empty where it has no value
    ordered_words: list[str]

    def only(self, rows: Mask) -> "Column":
        cells = [cell for cell, kept in zip(self.cells, rows.tolist(), strict=True) if kept]
        return Column(self.name, cells, self.ordered_words)

    def among(self, values: list[str]) -> Mask:
        return np.fromiter(map(set(values).__contains__, self.cells), bool, len(self.cells))

    @cached_property
    def words(self) -> set[str]:
        return set(self.ordered_words)

    @cached_property
    def path_words(self) -> set[str]:
        return self.words | set(words_of(self.name))

    @property
    def parent(self) -> str:
        return self.name.rpartition(".")[0]

    @cached_property
    def texts(self) -> list[str]:
        """The values that are present."""
        return list(filter(None, self.cells))

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.texts)

    @cached_property
    def lower(self) -> set[str]:
        return set(map(str.lower, self.distinct))

    def all_match(self, pattern: str) -> bool:
        return bool(self.texts) and all(re.fullmatch(pattern, text) for text in self.distinct)

    @cached_property
    def values(self) -> Floats:
        """Its cells as numbers, with NaN for the others. All are NaN unless most are numbers."""
        with suppress(ValueError):
            values = np.array([float(cell or "nan") for cell in self.cells])
            return np.where(np.isinf(values), np.nan, values)
        mark: Mark = "," if "," in map(mark_of, self.texts[:200]) else "."
        # PEN001 is a product, unless the name says that it is a sum in Peruvian soles.
        if not self.words & (vocabulary.AMOUNT | vocabulary.TOTAL | vocabulary.PRICE) and any(
            re.fullmatch("[A-Za-z]+[0-9]+", text) for text in self.texts[:3]
        ):
            return np.full(len(self.cells), np.nan)
        return self._if_mostly(partial(number_of, mark=mark))

    @cached_property
    def numbers(self) -> Floats:
        """The values that are numbers, if most are."""
        return self.values[np.isfinite(self.values)]

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) > 0

    @cached_property
    def is_whole(self) -> bool:
        return self.is_numeric and bool((self.numbers % 1 == 0).all())

    @cached_property
    def times(self) -> Floats:
        """The values that are times, if most are."""
        if self.is_numeric:
            return self.numbers
        order: Order = "mdy" if "mdy" in map(order_of, self.distinct) else "dmy"
        times = self._if_mostly(partial(time_of, order=order))
        return times[np.isfinite(times)]

    def _if_mostly(self, convert: Callable[[str], Any]) -> Floats:
        converted: dict[str, float] = {}
        for tried, text in enumerate(dict.fromkeys(self.texts)):
            if tried == _TRIED and not converted:
                break
            with suppress(InvalidValueError):
                converted[text] = convert(text)
        if sum(map(converted.__contains__, self.texts)) < _MOSTLY * len(self.texts):
            converted = {}
        return np.array([converted.get(cell, np.nan) for cell in self.cells], float)

    @property
    def complete(self) -> bool:
        return len(self.texts) >= _MOSTLY * len(self.cells)

    @property
    def unique_share(self) -> float:
        return len(self.distinct) / max(len(self.texts), 1)

    @cached_property
    def in_time_order(self) -> bool:
        steps = np.diff(self.times, prepend=self.times[:1])
        return bool(max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9)

    @property
    def counts_rows(self) -> bool:
        """Whether it holds unique whole numbers that are dense, in order or of one length."""
        if len(self.texts) < 20 or self.unique_share < 0.99 or not self.all_match("[0-9]+"):
            return False
        dense = not self.is_numeric or np.ptp(self.numbers) < 10 * len(self.texts)
        one_length = len({len(text) for text in self.texts} - set(range(6))) == 1
        return bool(dense or one_length or abs(np.mean(np.sign(np.diff(self.numbers)))) > 0.9)

    @property
    def follows_rows(self) -> bool:
        """Whether its numbers rise or fall with the rows, if not strictly."""
        if len(self.numbers) < 100 or len(np.unique(self.numbers)) < 20:
            return False
        ranks = np.sort(self.numbers).searchsorted(self.numbers)
        return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.95)

    def determines(self, other: "Column") -> bool:
        """Return whether each of its values goes with one value of `other`, and some repeat."""
        pairs = [pair for pair in zip(self.cells, other.cells, strict=True) if all(pair)]
        return len(set(pairs)) == len(dict(pairs)) < len(pairs)


def columns_of(records: list[Record]) -> list[Column]:
    cells: defaultdict[str, list[str]] = defaultdict(lambda: [""] * len(records))
    for row, record in enumerate(records):
        for name, value in flattened(record):
            column = cells[name]
            with suppress(InvalidValueError):
                column[row] = text_of(value)
    iso_8583 = any(name.lower().rpartition(".")[2] == "mti" for name in cells)
    # An object that is sometimes null is no field.
    parents = {name.rpartition(".")[0] for name in cells}
    # Whatever the object that holds the amount is called, it is the event.
    amounts = [name for name in cells if vocabulary.AMOUNT.intersection(words_of(name))]
    path = words_of(min(amounts, key=lambda name: name.count("."), default="").rpartition(".")[0])
    holders = set(path) - vocabulary.ENTITY - vocabulary.EVENT - vocabulary.AMOUNT - vocabulary.PART
    return [
        Column(name, values, vocabulary.telling_words(name, holders, iso_8583=iso_8583))
        for name, values in cells.items()
        if any(values) or name not in parents
    ]
