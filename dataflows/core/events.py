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
UNWITNESSED = 2**62  # when an event of a file was sent: later than any time

Position = dict[str, int]
Labels = NDArray[Any]  # see `labels.verdicts`


def position(partition: int, offset: int) -> Position:
    """Where a record is in its source, as outputs show it."""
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
    payload: bytes | None = None  # for the dead-letter topic alone
    file: str | None = None  # of a folder's
    label: bool = False  # it came from the feed of labels

    @property
    def cause(self) -> str:
        return cause_of(self.field, self.reason)

    def as_json(self) -> dict[str, Any]:
        where = position(self.partition, self.offset) | {
            key: own for key, own in (("file", self.file), ("line", self.line)) if own
        }
        described = {"position": where, "field": self.field, "reason": self.reason}
        return described | ({"source": "labels"} if self.label else {})


@dataclass(frozen=True)
class Events:
    """Events in order. The table's columns are named by part, since users' names could clash."""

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
        """Arrow would pickle a slice with the whole of its parent, so it is copied first."""
        return Events, (self.fields, pa.concat_batches([self.table]))

    def __getitem__(self, rows: slice | Ints) -> "Events":
        table = self.table[rows] if isinstance(rows, slice) else self.table.take(rows)
        return Events(self.fields, table)

    def ranked(self) -> "Events":
        """Those without an id are then sampled as if the source had come in this order."""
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
        return self._optional("sent", np.int64(UNWITNESSED))

    @property
    def leaps(self) -> NDArray[np.int8]:
        """The merge's verdict on each event's time. In sorted events, every leap is confirmed."""
        return self._optional("leap", np.int8(1))

    @property
    def reused(self) -> Mask:
        """Which events have the id of an earlier, different one."""
        return self._optional("reused", np.False_)

    def column(self, field: str) -> pa.Array:
        return self.table[f".{field}"]

    def number(self, field: str) -> Floats:
        """A numeric field, NaN where it is missing."""
        values: Floats = self.column(field).to_numpy()
        return values

    @cached_property
    def sizes(self) -> Floats:
        """The amounts without their signs, or zeros."""
        return (
            np.abs(self.number(self.fields.amount)) if self.fields.amount else np.zeros(len(self))
        )

    def hashes(self, field: str | None) -> Hashes:
        """The keys of a text field, `ABSENT` where it is missing or there is no such field."""
        if field is None or not len(self):
            return np.full(len(self), ABSENT, dtype=np.uint64)
        if field not in self._hashes:
            texts = self.column(field)
            # Read-only wherever they came from, or Numba would compile the kernel twice.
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
        places = self._integers("rank") if "rank" in self.table.schema.names else self.offset
        by_position = hash_numbers(places + ((self.partition - FILE) << 44))
        return np.where(by_id == ABSENT, by_position, by_id)

    @cached_property
    def fingerprints(self) -> Hashes:
        """A hash of what each event says: its time, amount, numbers, entities and categories."""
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
        """What tells each event from all others, for the id of its alert."""
        identities: list[str] = self.ids().to_pylist()
        if timed:
            identities = [
                f"{at} {own}" for at, own in zip(self.time.tolist(), identities, strict=True)
            ]
        for row in np.flatnonzero(self.reused).tolist():
            identities[row] += f" {self.fingerprints[row]:x}"
        return identities

    def ids(self) -> pa.Array:
        """Each id as text. A missing one is made of the position, as "17" or "partition:17"."""
        given = self.column(self.fields.id) if self.fields.id else None
        if given is not None and pc.all(pc.not_equal(given, "")).as_py():
            return given
        made = self.table["offset"].cast(pa.string())
        if len(self) and self.partition[0] != FILE:
            made = pc.binary_join_element_wise(self.table["partition"].cast(pa.string()), made, ":")
        if given is None:
            return made
        # The mark keeps it apart from a real id with the same digits.
        return pc.if_else(pc.equal(given, ""), pc.binary_join_element_wise("@", made, ""), given)


@dataclass(frozen=True)
class Records:
    """What a stretch of the source held."""

    events: Events
    rejections: list[Rejection]
    labels: Labels | None = None
    rejected_rows: Sequence[int] = ()  # where the rejections were among the decoded records
