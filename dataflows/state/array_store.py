"""Keeps the large arrays of a step's state in files.

Bytewax stalls the flow for about 10 ms for each megabyte that it stores, so it gets only references
to the files.
"""

import io
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from dataflows.core.errors import DamagedStateError
from dataflows.core.protocols import In, Out, Step
from dataflows.state.folder import Folder
from detectors.arrays import Mask, State

_LARGE = 1 << 16  # bytes
_MOST_ENTRIES_PER_ROW, _MOST_BLOCKS = 3, 360  # beyond either, the journal is rewritten

KeyPath = tuple[Any, ...]  # the keys that lead to a part of a state


class ArrayStore:
    """Writes a large array once, and of an `EntityTable` only the rows that changed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._stored: dict[int, tuple[Any, State]] = {}  # holding the array keeps its id unique
        self._journals: dict[KeyPath, _Journal] = {}

    def put(self, state: State) -> State:
        """Return `state` with references in place of large arrays, which must not change later."""
        before, self._stored = self._stored, {}

        def store(part: Any, keys: KeyPath) -> Any:
            if isinstance(part, dict) and "changed" in part:
                table = dict(part)
                journal = self._journals.setdefault(keys, _Journal(self._folder))
                table["rows"] = journal.save(table["rows"], table.pop("changed"))
                return table
            if not isinstance(part, np.ndarray) or part.nbytes < _LARGE:
                return part
            if id(part) not in before:
                before[id(part)] = part, self._write(part)
            self._stored[id(part)] = before[id(part)]
            return before[id(part)][1]

        small: State = _transformed(state, store)
        for key in before.keys() - self._stored.keys():
            self._folder.retire(self._folder.path / before[key][1]["shelved"])
        return small

    def _write(self, array: NDArray[Any]) -> State:
        np.save(content := io.BytesIO(), array)
        (path := self._folder.new(f"{uuid.uuid4().hex}.npy")).write_bytes(content.getbuffer())
        self._folder.sync(path)
        return {"shelved": path.name, "crc32": zlib.crc32(content.getbuffer())}

    def _read(self, reference: State) -> NDArray[Any]:
        content, checksum = self._folder.claim(reference["shelved"], None, reference.get("crc32"))
        try:
            array: NDArray[Any] = np.load(io.BytesIO(content))
        except (ValueError, EOFError):
            raise DamagedStateError(self._folder.path / reference["shelved"]) from None
        self._stored[id(array)] = array, reference | {"crc32": checksum}
        return array

    def take(self, state: State) -> State:
        """Return `state` with the arrays in place of their references."""

        def fetch(part: Any, keys: KeyPath) -> Any:
            if isinstance(part, dict) and "journal" in part:
                journal = self._journals[keys[:-1]] = _Journal(self._folder)
                return journal.load(part)
            if isinstance(part, dict) and "shelved" in part:
                return self._read(part)
            return part

        whole: State = _transformed(state, fetch)
        return whole


def files_of(state: Any) -> set[str]:
    """Return the names of the files that `state` refers to."""
    names: set[str] = set()

    def collect(part: Any, _: KeyPath) -> Any:
        if isinstance(part, dict):
            names.update(str(part[kind]) for kind in ("shelved", "journal") if kind in part)
        return part

    _transformed(state, collect)
    return names


def _transformed(state: Any, change: Callable[[Any, KeyPath], Any], keys: KeyPath = ()) -> Any:
    state = change(state, keys)
    if isinstance(state, dict):
        return {key: _transformed(part, change, (*keys, key)) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(_transformed(part, change, (*keys, i)) for i, part in enumerate(state))
    return state


class _Journal:
    """An append-only file of blocks, each with some row numbers and then those rows."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path: Path | None = None
        self._blocks: list[int] = []  # their lengths in rows
        self._checksum = 0

    def save(self, rows: NDArray[Any], changed: Mask) -> Any:
        """Append the changed rows and return a reference, or return a copy of a small table."""
        indexes = np.flatnonzero(changed)
        outgrown = (
            sum(self._blocks) + len(indexes) > _MOST_ENTRIES_PER_ROW * len(rows)
            or len(self._blocks) >= _MOST_BLOCKS
        )
        if self._path and (outgrown or len(indexes) == len(rows) or rows.nbytes < _LARGE):
            self._folder.retire(self._path)
            self._path = None
        if rows.nbytes < _LARGE:
            return rows.copy()
        if self._path is None:
            self._path, self._blocks = self._folder.new(f"{uuid.uuid4().hex}.rows"), []
            indexes, self._checksum = np.arange(len(rows)), 0
        if len(indexes):
            block = rows if len(indexes) == len(rows) else rows.take(indexes)
            with self._path.open("ab") as file:
                for content in (indexes.data, block.view("u1").data):
                    file.write(content)
                    self._checksum = zlib.crc32(content, self._checksum)
            self._folder.sync(self._path)
            self._blocks.append(len(indexes))
        table = {"rows": len(rows), "row": dtype_to_descr(rows.dtype), "blocks": list(self._blocks)}
        return {"journal": self._path.name, **table, "crc32": self._checksum}

    def load(self, reference: State) -> NDArray[Any]:
        rows = np.zeros(reference["rows"], descr_to_dtype(reference["row"]))
        name, self._blocks = reference["journal"], list(reference["blocks"])
        size = sum(self._blocks) * (8 + rows.itemsize)
        content, self._checksum = self._folder.claim(name, size, reference.get("crc32"))
        self._path, start = self._folder.path / name, 0
        plain = rows.view((np.void, rows.itemsize))  # or NumPy would copy field by field
        for count in self._blocks:
            indexes = np.frombuffer(content, np.int64, count, start)
            if indexes.min() < 0 or indexes.max() >= len(rows):
                raise DamagedStateError(self._path)
            plain[indexes] = np.frombuffer(content, plain.dtype, count, start + indexes.nbytes)
            start += count * (8 + rows.itemsize)
        return rows


@dataclass(frozen=True)
class StepWithArrayStore(Generic[In, Out]):
    """A step whose large arrays go to files, because Bytewax stalls on large snapshots."""

    step: Step[In, Out]
    store: ArrayStore

    def __call__(self, item: In) -> Out:
        return self.step(item)

    def snapshot(self) -> State:
        return self.store.put(self.step.snapshot())

    def restore(self, state: State) -> None:
        self.step.restore(self.store.take(state))
