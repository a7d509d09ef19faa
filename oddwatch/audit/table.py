"""Reads the table to audit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from dataflows.core.errors import OddwatchError
from dataflows.core.events import Events, Rejection
from dataflows.core.fields import Fields, first_repeated
from dataflows.sources.files.inputs import file_input
from dataflows.sources.files.opening import Source
from dataflows.sources.local import LocalSource
from detectors.arrays import Floats, Ints

_BATCH = 250_000


@dataclass(frozen=True)
class Parts:
    """Says which column has which role."""

    columns: tuple[str, ...]  # the numeric ones, the amount first
    amount: str | None
    time: str | None
    by: str | None
    links: tuple[str, ...]
    id: str | None

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.id, self.by, *self.links))))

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
        encoded = pc.dictionary_encode(self.events.column(name))
        return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()

    @cached_property
    def groups(self) -> tuple[Ints, list[str]] | None:
        return self.coded(self.parts.by) if self.parts.by else None
