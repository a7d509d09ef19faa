"""The sharded tables behind aggregates: what each is asked, and what its answers mean."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataflows.core.batches import TimedBatch
from dataflows.core.expressions import Aggregate
from dataflows.core.protocols import Step
from dataflows.core.texts import from_words, hashes_of, to_words
from dataflows.core.vocabulary import Vocabulary
from dataflows.features.values import EventValues
from dataflows.privacy.redactor import Redactor
from dataflows.runtime.sharding import Columns
from dataflows.settings.detection import ProfileSettings
from detectors.aggregates.sightings import UNKNOWN, Sightings
from detectors.aggregates.sliding import Arrivals, Function
from detectors.aggregates.windows import Limits, Window, Windows
from detectors.arrays import SECOND, Floats, Hashes, Mask
from detectors.entities.hashing import ABSENT, SHARDS, combined
from detectors.stream.features import LARGEST_NUMBER

_TEXT_WORDS = 8  # of 8 bytes, for a previous text
_FLOAT_BITS = np.uint64(11)  # the others of a hash fit a float exactly


class Table(ABC):
    """The state of some aggregates with one key. Its name changes whenever their meaning does."""

    built_in = False

    def __init__(self, vocabulary: Vocabulary, first: Aggregate, *about: object) -> None:
        self._vocabulary, self._by = vocabulary, first.by
        self._by_currency = vocabulary.is_by_currency(first)
        currency = self._by_currency and vocabulary.meaning(vocabulary.fields.currency)
        meaning = repr((*about, currency, *map(vocabulary.meaning_of, first.by)))
        self.name = hashlib.blake2b(meaning.encode(), digest_size=8).hexdigest()
        self.aggregates: dict[str, Aggregate] = {}

    def add(self, aggregate: Aggregate) -> None:
        self.aggregates[aggregate.name] = aggregate

    def keys(self, values: EventValues) -> Hashes:
        """Hash each event's values of `by`. If one is missing, the event has no key."""
        parts = [values.hashes(part) for part in self._by]
        if self._by_currency:  # a missing currency is one of its own
            parts.append(hashes_of(values.events.currencies).clip(1))
        return combined(parts)

    def _counted(self, aggregate: Aggregate, values: EventValues) -> Mask:
        counted: Mask = np.ones(len(values.events), bool)
        if aggregate.where:
            counted &= values.of(aggregate.where)
        if self._vocabulary.skips_refunds(aggregate):
            counted &= ~values.events.refunds
        return counted

    def _meaning(self, aggregate: Aggregate) -> str:
        vocabulary, value = self._vocabulary, aggregate.value
        refunds = vocabulary.skips_refunds(aggregate) and vocabulary.meaning("refund")
        parts = map(vocabulary.meaning_of, (value, aggregate.where))
        return repr((*parts, value and value.kind, refunds))

    @abstractmethod
    def question(self, timed: TimedBatch, values: EventValues) -> Columns:
        """Return the columns for the shards, beside the keys."""

    @abstractmethod
    def shard(self) -> Step[Columns, NDArray[Any]]: ...

    @abstractmethod
    def results(
        self, answer: NDArray[Any], timed: TimedBatch, values: EventValues
    ) -> dict[str, Any]:
        """Return the values of each aggregate, by its name."""


class WindowTable(Table):
    """All the sliding windows with one key."""

    def __init__(
        self, vocabulary: Vocabulary, first: Aggregate, limits: Limits, *, built_in: bool
    ) -> None:
        super().__init__(vocabulary, first, "windows", built_in)
        self._limits, self.built_in = limits, built_in
        self._columns: dict[str, Aggregate] = {}
        self._windows: list[Window] = []

    def add(self, aggregate: Aggregate) -> None:
        if aggregate.name not in self.aggregates:
            super().add(aggregate)
            self._columns[column := self._meaning(aggregate)] = aggregate
            function = Function[aggregate.function.upper()]
            self._windows.append(Window(function, column, aggregate.within))

    def question(self, timed: TimedBatch, values: EventValues) -> Columns:
        events = values.events
        columns = np.empty((len(events), len(self._columns)))
        for index, aggregate in enumerate(self._columns.values()):
            columns[:, index] = np.where(
                self._counted(aggregate, values), _entries(aggregate, values), np.nan
            )
        return (
            events.keys.view(np.int64),
            timed.time,
            timed.clock,
            timed.misdated,
            events.updates,
            columns,
        )

    def shard(self) -> "_WindowShard":
        return _WindowShard(self._windows, self._limits)

    def results(self, answer: Floats, timed: TimedBatch, values: EventValues) -> dict[str, Any]:
        return {name: answer[:, index] for index, name in enumerate(self.aggregates)}


def _entries(aggregate: Aggregate, values: EventValues) -> Floats | float:
    if aggregate.value is None:
        return 1.0
    if aggregate.function != "distinct":
        numbers: Floats = values.of(aggregate.value).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
        return numbers
    hashes = values.hashes(aggregate.value)
    return np.where(hashes == ABSENT, np.nan, hashes >> _FLOAT_BITS)


class _WindowShard(Windows):
    def __call__(self, columns: Columns) -> Floats:
        return self.read(Arrivals(*columns))


class SightingTable(Table):
    """The earliest event of each key, for `age` or `is_new`, or its newest, for `previous`."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        aggregate: Aggregate,
        settings: ProfileSettings,
        redactor: Redactor,
    ) -> None:
        self._vocabulary = vocabulary
        super().__init__(vocabulary, aggregate, aggregate.function, self._meaning(aggregate))
        self._aggregate, self._settings, self._redactor = aggregate, settings, redactor
        value = aggregate.value
        self._words = 0 if value is None else _TEXT_WORDS + 2 if value.kind == "text" else 1

    def question(self, timed: TimedBatch, values: EventValues) -> Columns:
        events, value = values.events, self._aggregate.value
        learn, words = (
            self._counted(self._aggregate, values) & ~timed.misdated,
            np.empty((len(events), 0), np.int64),
        )
        if value and value.kind == "text":
            hashes, texts = (
                values.hashes(value),
                self._redactor.storable_texts(value, values.of(value)),
            )
            words = np.column_stack([hashes.view(np.int64), to_words(texts, _TEXT_WORDS)])
            learn &= hashes != ABSENT
        elif value:
            numbers = np.ascontiguousarray(values.of(value), np.float64)
            words, learn = numbers.view(np.int64)[:, None], learn & ~np.isnan(numbers)
        return events.keys.view(np.int64), timed.time, timed.clock, learn, words

    def shard(self) -> "_SightingShard":
        capacity, expiry = self._settings.capacity // SHARDS, self._settings.expiry
        return _SightingShard(self._words, capacity, expiry, newest=bool(self._words))

    def results(
        self, answer: NDArray[np.int64], timed: TimedBatch, values: EventValues
    ) -> dict[str, Any]:
        events, aggregate = values.events, self._aggregate
        itself = events.updates & (answer[:, 1] == events.keys.view(np.int64))
        known = (answer[:, 0] != UNKNOWN) & ~itself
        result: Any
        if aggregate.value is None:
            ages = np.where(
                known, (timed.time - np.where(known, answer[:, 0], 0)).clip(0) / SECOND, 0
            )
            result = ages if aggregate.function == "age" else ~known
            result = np.where(self.keys(values) == ABSENT, np.nan, result)
        elif aggregate.value.kind == "text":
            # The stored text may be cut short or redacted, so the hash says whether it is the same.
            same = answer[:, 2] == values.hashes(aggregate.value).view(np.int64)
            texts = pc.if_else(same, values.of(aggregate.value), from_words(answer[:, 3:]))
            result = pc.if_else(pa.array(known), texts, "")
        else:
            result = np.where(known, answer[:, 2].view(np.float64), np.nan)
        return dict.fromkeys(self.aggregates, result)


class _SightingShard(Sightings):
    def __call__(self, columns: Columns) -> NDArray[np.int64]:
        return self.read(*columns)
