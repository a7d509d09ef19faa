"""Holds many messages in one buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detectors.arrays import Ints, Mask


@dataclass(frozen=True)
class Messages:
    """Holds messages as `data[start:end]`, with nothing but white space between them."""

    data: bytes | bytearray
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, payloads: Sequence[bytes | bytearray]) -> "Messages":
        lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
        ends = (lengths + 1).cumsum() - 1
        return cls(b"\n".join(payloads), ends - lengths, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.data[self.starts[index] : self.ends[index]])

    def __iter__(self) -> Iterator[bytes]:
        spans = map(slice, self.starts.tolist(), self.ends.tolist())
        return map(bytes(self.data).__getitem__, spans)

    def only(self, chosen: Mask) -> "Messages":
        if chosen.all():
            return self
        spans = map(slice, self.starts[chosen].tolist(), self.ends[chosen].tolist())
        return Messages.of(list(map(bytes(self.data).__getitem__, spans)))
