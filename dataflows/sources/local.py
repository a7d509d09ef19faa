"""Reads a source in this thread, outside any flow."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from dataflows.core.events import Records
from dataflows.core.protocols import Input, Merge, Reader
from detectors.arrays import State


@dataclass(frozen=True)
class LocalSource:
    """The one reader of a source, with its merge."""

    reader: Reader
    merge: Merge

    @classmethod
    def open(cls, source: Input, state: State | None = None) -> "LocalSource":
        assert source.open_merge is not None
        return cls(source.open_reader(0), source.open_merge(state))

    def read(self) -> Records:
        """Return whatever is ready, without waiting."""
        self.merge.add(0, self.reader.read(self.merge.plan))
        return self.merge.release()

    def __iter__(self) -> Iterator[Records]:
        """Read to the end, and close."""
        with closing(self):
            while not self.merge.finished:
                yield self.read()

    def close(self) -> None:
        self.reader.close()
        self.merge.close()
