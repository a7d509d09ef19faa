"""Valid events in columns, and the records that were not valid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataflows.core.expressions import Kind
from dataflows.core.fields import Fields
from detectors.arrays import Floats, Hashes, Ints, Mask
from detectors.entities.hashing import ABSENT, hash_numbers, hash_texts, mix_in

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
        return cls(parts[0].fields, pa.concat_batches([part.table for part in parts]))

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

    def with_columns(self, **columns: NDArray[Any]) -> "Events":
        table = self.table
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values))
        return Events(self.fields, table)

    def with_extra(self, field: str, kind: Kind, values: Any) -> "Events":
        """Add a field as a rule reads it: as text, a number, or a time in seconds."""
        return self.with_columns(**{f"{kind}.{field}": values})

    def extra(self, field: str, kind: Kind) -> Any:
        column = self.table[f"{kind}.{field}"]
        return column if kind == "text" else column.to_numpy()

    def _optional(self, column: str, default: np.generic) -> NDArray[Any]:
        if column not in self.table.schema.names:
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

    def column(self, field: str) -> pa.Array:
        return self.table[f".{field}"]

    def number(self, field: str) -> Floats:
        """Return a numeric field, with NaN where it is missing."""
        values: Floats = self.column(field).to_numpy()
        return values

    @cached_property
    def sizes(self) -> Floats:
        """The amounts without their signs, or zeros."""
        amount = self.fields.amount
        return np.abs(self.number(amount)) if amount else np.zeros(len(self))

    def hashes(self, field: str | None) -> Hashes:
        """Hash a text field. A missing value, or a `field` of None, gives `ABSENT`."""
        if field is None or not len(self):
            return np.full(len(self), ABSENT, dtype=np.uint64)
        if field not in self._hashes:
            texts = self.column(field)
            # Numba would compile the kernel a second time for writable buffers.
            offsets, data = (memoryview(part or b"").toreadonly() for part in texts.buffers()[1:])
            bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
            self._hashes[field] = hash_texts(np.frombuffer(data, np.uint8), bounds)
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
        rows = self._integers("rank") if "rank" in self.table.schema.names else self.offset
        by_position = hash_numbers(rows + ((self.partition - FILE) << 44))
        return np.where(by_id == ABSENT, by_position, by_id)

    @cached_property
    def fingerprints(self) -> Hashes:
        """A hash of each event's content: its time, amount, numbers, entities and categories."""
        fields = self.fields
        columns = [self.hashes(name) for name in fields.textual]
        # Adding zero makes -0 and 0 alike; NaN can have many patterns of bits.
        numbers = (np.fmin(self.number(name), np.inf) + 0 for name in fields.numeric)
        columns += (values.view(np.uint64) for values in numbers)
        fingerprints = hash_numbers(self.time * bool(fields.time))
        for column in columns:
            mix_in(fingerprints, column)
        return fingerprints | np.uint64(1)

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
