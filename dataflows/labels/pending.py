"""Stores the scored events that wait for their labels, in append-only files."""

import bisect
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataflows.labels.verdicts import UNKNOWN
from dataflows.state.folder import Folder
from detectors.arrays import Hashes, Ints, State
from detectors.training.examples import example_type, joined

Entries = NDArray[Any]
NOWHERE = -1
_LARGEST_PAGE = 32_768
_FEWEST_PAGES = 32


def entry_type(features: int, keys: int) -> np.dtype[Any]:
    return np.dtype(
        [
            ("example", example_type(features)),
            ("time", "i8"),
            ("age", "i8"),  # of the stream, which unlike its clock never goes back
            ("keys", "u8", (keys,)),  # of its entities, categories and their pairs
            ("hidden", "i1"),  # a label that came with the event, and is not due yet
        ]
    )


class Conversion(NamedTuple):
    """How to read entries that were stored under another configuration."""

    entry: np.dtype[Any]
    convert: Callable[[Entries], Entries]


class _Page:
    """One file of entries. Their keys, ages and verdicts are also kept in memory."""

    def __init__(self, path: Path, entry: np.dtype[Any], room: int) -> None:
        self.path, self._entry, self.count = path, entry, 0
        self.checksum = 0
        self.keys, self.ages = np.zeros(room, np.uint64), np.zeros(room, np.int64)
        self.verdicts = np.full(room, UNKNOWN, np.int8)
        self._index: tuple[Hashes, Ints] | None = None

    def index_entries(self, entries: Entries) -> None:
        rows = slice(self.count, self.count + len(entries))
        self.keys[rows], self.ages[rows] = entries["example"]["key"], entries["age"]
        self.count, self._index = rows.stop, None

    def read(self, rows: Ints) -> Entries:
        """Read `rows`, which must be sorted."""
        first, count = int(rows[0]), int(rows[-1] - rows[0]) + 1
        offset = first * self._entry.itemsize
        if count == len(rows):
            return np.fromfile(self.path, self._entry, count, offset=offset)
        return np.asarray(np.memmap(self.path, self._entry, "r", offset, count)).take(rows - first)

    def find(self, keys: Hashes) -> Ints:
        if self._index is None:
            order = self.keys[: self.count].argsort(kind="stable")
            self._index = self.keys[order], order
        ordered, order = self._index
        found = ordered.searchsorted(keys, side="right") - 1  # the newest, if an id was used again
        return np.where(ordered[found] == keys, order[found], NOWHERE)


class PendingEvents:
    """Numbers entries in the order of storing, and drops the oldest when space runs out.

    Every argument called `numbers` must be sorted.
    """

    def __init__(self, folder: Folder, entry: np.dtype[Any], most_bytes: int) -> None:
        self._folder, self.entry = folder, entry
        self.capacity = most_bytes // entry.itemsize
        self._page_rows = max(1, min(_LARGEST_PAGE, self.capacity // _FEWEST_PAGES))
        self._pages: deque[_Page] = deque()
        self.start = self.end = 0
        self._generation = 0  # how often the files have been converted

    @property
    def size(self) -> int:
        """The bytes that the stored entries take."""
        return (self.end - self.start) * self.entry.itemsize

    def _page_name(self, generation: int) -> str:
        return f"{self.end:015}{f'-{generation}' if generation else ''}.rows"

    def append(self, entries: Entries) -> None:
        while len(entries):
            if self.end % self._page_rows == 0 or not self._pages:
                path = self._folder.new(self._page_name(self._generation))
                self._pages.append(_Page(path, self.entry, self._page_rows))
            page = self._pages[-1]
            part, entries = np.split(entries, [self._page_rows - page.count])
            with page.path.open("ab") as file:
                file.write(content := part.view(np.uint8).data)
            page.checksum = zlib.crc32(content, page.checksum)
            page.index_entries(part)
            if page.count == self._page_rows:
                self._folder.sync(page.path)
            self.end += len(part)

    def find(self, keys: Hashes) -> Ints:
        """Return the number of each key's newest entry, or `NOWHERE`."""
        numbers = np.full(len(keys), NOWHERE)
        for index, page in enumerate(self._pages if len(keys) else ()):
            rows, first = page.find(keys), self.start + index * self._page_rows
            numbers = np.where(rows == NOWHERE, numbers, first + rows)
        return numbers

    def first_after(self, age: int) -> int:
        """Return the number of the first entry stored after the stream had this age."""
        index = bisect.bisect_right(self._pages, age, key=lambda page: page.ages[page.count - 1])
        if index == len(self._pages):
            return self.end
        page = self._pages[index]
        row = page.ages[: page.count].searchsorted(age, side="right")
        return self.start + index * self._page_rows + int(row)

    def read(self, numbers: Ints) -> Entries:
        parts = [page.read(rows) for page, rows, _ in self._locate(numbers)]
        return joined(parts) if len(parts) > 1 else parts[0] if parts else np.empty(0, self.entry)

    def verdicts(self, numbers: Ints) -> NDArray[np.int8]:
        verdicts = np.empty(len(numbers), np.int8)
        for page, rows, part in self._locate(numbers):
            verdicts[part] = page.verdicts[rows]
        return verdicts

    def record(self, numbers: Ints, verdicts: NDArray[np.int8]) -> None:
        for page, rows, part in self._locate(numbers):
            page.verdicts[rows] = verdicts[part]

    def forget(self, before: int) -> None:
        """Drop the pages that end by entry `before`, and any that exceed the space."""
        before = max(before, self.end - self.capacity + 3 * self._page_rows)
        while self.start + self._page_rows <= min(before, self.end):
            self._folder.retire(self._pages.popleft().path)
            self.start += self._page_rows

    def _locate(self, numbers: Ints) -> Iterator[tuple[_Page, Ints, slice]]:
        done = 0
        while done < len(numbers):
            index = (int(numbers[done]) - self.start) // self._page_rows
            first = self.start + index * self._page_rows
            part = slice(done, int(numbers.searchsorted(first + self._page_rows)))
            yield self._pages[index], numbers[part] - first, part
            done = part.stop

    def snapshot(self) -> State:
        if self.end % self._page_rows:
            self._folder.sync(self._pages[-1].path)
        self._folder.settle()
        verdicts = [page.verdicts[: page.count].copy() for page in self._pages]
        return {
            "start": self.start,
            "page_rows": self._page_rows,
            "generation": self._generation,
            "verdicts": verdicts,
            "checksums": [page.checksum for page in self._pages],
        }

    def restore(self, state: State, conversion: Conversion | None = None) -> None:
        """Converted entries go to new files, since the snapshot needs the old ones for a while."""
        self.start = self.end = state["start"]
        self._page_rows = state["page_rows"]
        self._generation = state["generation"] + bool(conversion)
        entry = conversion.entry if conversion else self.entry
        for verdicts, checksum in zip(state["verdicts"], state["checksums"], strict=True):
            name = self._page_name(state["generation"])
            content, checksum = self._folder.claim(name, len(verdicts) * entry.itemsize, checksum)
            if conversion:
                self._folder.retire(self._folder.path / name)
                self.append(conversion.convert(np.frombuffer(content, entry)))
            else:
                self._pages.append(_Page(self._folder.path / name, entry, self._page_rows))
                self._pages[-1].index_entries(np.frombuffer(content, entry))
                self._pages[-1].checksum, self.end = checksum, self.end + len(verdicts)
            self._pages[-1].verdicts[: len(verdicts)] = verdicts
        if conversion:  # wider entries must not push the oldest out before their labels come
            self.capacity = max(self.capacity, self.end - self.start + 4 * self._page_rows)
