"""Valid events in columns, and the records that were not valid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataflows.core.expressions import Kind
from dataflows.core.fields import Fields
from dataflows.core.texts import hashes_of
from detectors.arrays import Floats, Hashes, Ints, Mask
from detectors.entities.duplicates import REVISION
from detectors.entities.hashing import ABSENT, hash_numbers, mix_in

FILE = -1  # the partition of an event that came from a file; its offset is then its row
_NO_SENT_TIME = 2**62  # for events from a file: later than any event's time

Position = dict[str, int]
Labels = NDArray[Any]  # see `labels.verdicts`


def position(partition: int, offset: int) -> Position:
    """Return a record's position in its source, as outputs show it."""
    return {"row": offset} if partition == FILE else {"partition": partition, "offset": offset}


def cause_of(field: str | None, reason: str) -> str:
    return f"{field!r} is {reason}" if field else reason


@dataclass(frozen=True)
class Rejection:
    """A record that could not become an event."""

    partition: int
    offset: int
    field: str | None
    reason: str
    line: int | None = None
    payload: bytes | None = None  # only for the dead-letter topic
    file: str | None = None  # its name, if the source is a folder
    label: bool = False  # it came from the feed of labels

    def as_json(self) -> dict[str, Any]:
        in_file = {key: value for key, value in (("file", self.file), ("line", self.line)) if value}
        where = position(self.partition, self.offset) | in_file
        described = {"position": where, "field": self.field, "reason": self.reason}
        return described | ({"source": "labels"} if self.label else {})


@dataclass(frozen=True)
class Events:
    """A table of events. Users' fields get a prefix, so that they cannot clash with ours."""

    fields: Fields
    table: pa.RecordBatch

    @classmethod
    def of(
        cls, fields: Fields, partition: Ints, offset: Ints, time: Ints, values: dict[str, pa.Array]
    ) -> "Events":
        columns = {"partition": partition, "offset": offset, "time": time}
        return cls(fields, pa.record_batch(columns | {f".{k}": v for k, v in values.items()}))

    @classmethod
    def join(cls, parts: Sequence["Events"]) -> "Events":
        if len(parts) == 1:
            return parts[0]
        tables = [part.table for part in parts]
        if all(table.schema == tables[0].schema for table in tables):
            return cls(parts[0].fields, pa.concat_batches(tables))
        # Some were read before an edited rule asked for a further field, which is null in them.
        whole = pa.concat_tables(map(pa.table, tables), promote_options="default")
        columns = [column.combine_chunks() for column in whole.columns]
        return cls(parts[-1].fields, pa.record_batch(columns, schema=whole.schema))

    def __len__(self) -> int:
        return len(self.table)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy the table first, because Arrow would pickle a slice with all of its parent."""
        return Events, (self.fields, pa.concat_batches([self.table]))

    def __getitem__(self, rows: slice | Ints) -> "Events":
        table = self.table[rows] if isinstance(rows, slice) else self.table.take(rows)
        return Events(self.fields, table)

    def ranked(self) -> "Events":
        """Number the rows, so that events without an id are keyed by this order."""
        return self.with_columns(rank=np.arange(len(self)))

    def with_columns(self, **columns: Any) -> "Events":
        table = self.table
        for name, values in columns.items():
            table = table.append_column(
                name, values if isinstance(values, pa.Array) else pa.array(values)
            )
        return Events(self.fields, table)

    def with_extra(self, field: str, kind: Kind, values: Any) -> "Events":
        """Add a field as a rule reads it: as text, a number, or a time in seconds."""
        return self.with_columns(**{f"{kind}.{field}": values})

    def with_computed(self, values: Mapping[str, Any]) -> "Events":
        """Add features, as floats or Arrow text."""
        return self.with_columns(**{f"computed.{name}": column for name, column in values.items()})

    def has_computed(self, name: str) -> bool:
        return f"computed.{name}" in self._names

    def computed(self, name: str) -> Any:
        column = self.table[f"computed.{name}"]
        return column if column.type == pa.string() else column.to_numpy()

    def has_extra(self, field: str, kind: Kind) -> bool:
        return f"{kind}.{field}" in self._names

    def extra(self, field: str, kind: Kind) -> Any:
        column = self.table[f"{kind}.{field}"]
        return column.fill_null("") if kind == "text" else column.to_numpy(zero_copy_only=False)

    def was_read(self, field: str, kind: Kind) -> Mask:
        """Mark the events that were read when this extra field was being asked for."""
        if not self.has_extra(field, kind):
            return np.zeros(len(self), bool)
        valid: Mask = self.table[f"{kind}.{field}"].is_valid().to_numpy(zero_copy_only=False)
        return valid

    @cached_property
    def _names(self) -> set[str]:
        return set(self.table.schema.names)

    def _optional(self, column: str, default: np.generic) -> NDArray[Any]:
        if column not in self._names:
            return np.full(len(self), default)
        values: NDArray[Any] = self.table[column].to_numpy(zero_copy_only=False)
        return values

    def _integers(self, column: str) -> Ints:
        values: Ints = self.table[column].to_numpy()
        return values

    @property
    def partition(self) -> Ints:
        return self._integers("partition")

    @property
    def offset(self) -> Ints:
        return self._integers("offset")

    @property
    def time(self) -> Ints:
        return self._integers("time")

    @property
    def sent(self) -> Ints:
        """The time by which each event had happened, as the broker and this host know it."""
        return self._optional("sent", np.int64(_NO_SENT_TIME))

    @property
    def leaps(self) -> NDArray[np.int8]:
        """The merge's verdict on each event's time. Sorted events count as confirmed."""
        return self._optional("leap", np.int8(1))

    @property
    def reused(self) -> Mask:
        """Which events have the id of an earlier, different one."""
        return self._optional("reused", np.False_)

    @property
    def updates(self) -> Mask:
        """Which events revise an earlier one, or say that they do."""
        return self._optional("update", np.False_)

    @property
    def refunds(self) -> Mask:
        return self._optional("refund", np.False_)

    @property
    def declines(self) -> Mask:
        return self._optional("declined", np.False_)

    @property
    def currencies(self) -> pa.Array:
        """Each event's currency code, which is empty if it is missing."""
        return self.table["currency"]

    @property
    def utc_offsets(self) -> Ints:
        """How far each event's local time is ahead of UTC."""
        return self._optional("utc_offset", np.int64(0))

    @property
    def local_time(self) -> Ints:
        return self.time + self.utc_offsets

    def without(self, *columns: str) -> "Events":
        return Events(self.fields, self.table.drop_columns([*self._names.intersection(columns)]))

    def column(self, field: str) -> pa.Array:
        return self.table[f".{field}"]

    def number(self, field: str) -> Floats:
        """Return a numeric field, with NaN where it is missing."""
        values: Floats = self.column(field).to_numpy()
        return values

    @property
    def amounts(self) -> Floats:
        """The amounts, in the base currency if there are rates. Without its rate, one is NaN."""
        assert self.fields.amount
        amounts = (
            self.table["converted"]
            if "converted" in self._names
            else self.column(self.fields.amount)
        )
        return np.asarray(amounts)

    @property
    def exchange(self) -> Floats:
        """The factors that put the amounts of all currencies on one scale; 0 if not yet known."""
        return self._optional("exchange", np.float64(1))

    @cached_property
    def sizes(self) -> Floats:
        """The amounts on one scale and without their signs, or zeros."""
        if (amount := self.fields.amount) is None:
            return np.zeros(len(self))
        sizes: Floats = np.abs(self.number(amount))
        return sizes * self.exchange if "exchange" in self._names else sizes

    @cached_property
    def spending(self) -> Floats:
        """The sizes, with zero for a refund."""
        return np.where(self.refunds, 0, self.sizes) if "refund" in self._names else self.sizes

    def hashes(self, field: str | None) -> Hashes:
        """Hash a text field. A missing value, or a `field` of None, gives `ABSENT`."""
        if field is None:
            return np.full(len(self), ABSENT, dtype=np.uint64)
        if field not in self._hashes:
            self._hashes[field] = hashes_of(self.column(field))
        return self._hashes[field]

    @cached_property
    def _hashes(self) -> dict[str, Hashes]:
        return {}

    @cached_property
    def keys(self) -> Hashes:
        """The hash of each id, or of the position where there is none."""
        by_id = self.hashes(self.fields.id)
        if by_id.all():
            return by_id
        rows = self._integers("rank") if "rank" in self._names else self.offset
        by_position = hash_numbers(rows + ((self.partition - FILE) << 44))
        return np.where(by_id == ABSENT, by_position, by_id)

    def _content(self, texts: Iterable[Hashes], numbers: Iterable[Floats], start: Ints) -> Hashes:
        content = hash_numbers(start)
        # Adding zero makes -0 and 0 alike; NaN can have many patterns of bits.
        for column in (*texts, *((np.fmin(x, np.inf) + 0).view(np.uint64) for x in numbers)):
            mix_in(content, column)
        return content

    @cached_property
    def fingerprints(self) -> Hashes:
        """A hash of each event's content: its time, amount, numbers, entities and categories."""
        fields = self.fields
        columns = map(self.hashes, fields.textual), map(self.number, fields.numeric)
        return self._content(*columns, self.time * bool(fields.time)) | np.uint64(1)

    @property
    def revisions(self) -> Hashes:
        """The fingerprints, with the bits of `REVISION` depending on all else that is read."""
        fields = self.fields
        extras = [pair for pair in fields.extras if self.has_extra(*pair)]
        if not (extras or fields.declined or fields.refund):
            return self.fingerprints
        texts = (hashes_of(self.extra(*pair)) for pair in extras if pair[1] == "text")
        numbers = (self.extra(*pair) for pair in extras if pair[1] != "text")
        kinds = self.declines + 2 * self.refunds
        return self.fingerprints ^ (self._content(texts, numbers, kinds) & REVISION)

    def identities(self, *, timed: bool) -> list[str]:
        """Return a text that is unique to each event, from which its alert's id is made."""
        identities: list[str] = self.ids().to_pylist()
        if timed:
            identities = list(map("{} {}".format, self.time.tolist(), identities))
        for row in np.flatnonzero(self.reused).tolist():
            identities[row] += f" {self.fingerprints[row]:x}"
        return identities

    def ids(self) -> pa.Array:
        """Return each id as text. A missing one is replaced by the row, or "partition:offset"."""
        given = self.column(self.fields.id) if self.fields.id else None
        if given is not None and pc.all(pc.not_equal(given, "")).as_py():
            return given
        positions = self.table["offset"].cast(pa.string())
        if len(self) and self.partition[0] != FILE:
            partitions = self.table["partition"].cast(pa.string())
            positions = pc.binary_join_element_wise(partitions, positions, ":")
        if given is None:
            return positions
        # The "@" tells a position from a real id with the same digits.
        marked = pc.binary_join_element_wise("@", positions, "")
        return pc.if_else(pc.equal(given, ""), marked, given)


@dataclass(frozen=True)
class Records:
    """The events, rejections and labels from consecutive records of a source."""

    events: Events
    rejections: list[Rejection]
    labels: Labels | None = None
    rejected_rows: Sequence[int] = ()  # where the rejections were among the decoded records
    filtered: int = 0  # records that `events.keep` refused, or that held no event
    unwanted: Mask | None = None  # which of the decoded records those were
