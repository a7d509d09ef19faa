"""Keeps the bulk of a step's state in files.

Bytewax stalls the flow for about 10 ms for each megabyte that it stores, so it gets only notes
that say where the bulk is.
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

_BULKY = 1 << 16  # bytes
_MOST_ENTRIES_PER_ROW, _MOST_BLOCKS = 3, 360  # beyond either, a journal starts anew

Route = tuple[Any, ...]  # the keys that lead to a part of a state


class ArrayStore:
    """Writes a large array once, and of an `EntityTable` only the rows that changed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._shelved: dict[int, tuple[Any, State]] = {}  # holding the array keeps its id unique
        self._journals: dict[Route, _Journal] = {}

    def put(self, state: State) -> State:
        """`state`, with a note in place of each large array. None of those may change later."""
        before, self._shelved = self._shelved, {}

        def shelve(part: Any, route: Route) -> Any:
            if isinstance(part, dict) and "changed" in part:
                table = dict(part)
                journal = self._journals.setdefault(route, _Journal(self._folder))
                table["rows"] = journal.save(table["rows"], table.pop("changed"))
                return table
            if not isinstance(part, np.ndarray) or part.nbytes < _BULKY:
                return part
            if id(part) not in before:
                before[id(part)] = part, self._write(part)
            self._shelved[id(part)] = before[id(part)]
            return before[id(part)][1]

        light: State = _transformed(state, shelve)
        for key in before.keys() - self._shelved.keys():
            self._folder.retire(self._folder.path / before[key][1]["shelved"])
        return light

    def _write(self, array: NDArray[Any]) -> State:
        np.save(content := io.BytesIO(), array)
        (path := self._folder.new(f"{uuid.uuid4().hex}.npy")).write_bytes(content.getbuffer())
        self._folder.sync(path)
        return {"shelved": path.name, "crc32": zlib.crc32(content.getbuffer())}

    def _read(self, note: State) -> NDArray[Any]:
        content, checksum = self._folder.claim(note["shelved"], None, note.get("crc32"))
        try:
            array: NDArray[Any] = np.load(io.BytesIO(content))
        except (ValueError, EOFError):
            raise DamagedStateError(self._folder.path / note["shelved"]) from None
        self._shelved[id(array)] = array, note | {"crc32": checksum}
        return array

    def take(self, state: State) -> State:
        """The reverse of `put`."""

        def fetch(part: Any, route: Route) -> Any:
            if isinstance(part, dict) and "journal" in part:
                journal = self._journals[route[:-1]] = _Journal(self._folder)
                return journal.load(part)
            if isinstance(part, dict) and "shelved" in part:
                return self._read(part)
            return part

        whole: State = _transformed(state, fetch)
        return whole


def files_of(state: Any) -> set[str]:
    """The names of the files that the notes in `state` point to."""
    names: set[str] = set()

    def collect(part: Any, _: Route) -> Any:
        if isinstance(part, dict):
            names.update(str(part[kind]) for kind in ("shelved", "journal") if kind in part)
        return part

    _transformed(state, collect)
    return names


def _transformed(state: Any, change: Callable[[Any, Route], Any], route: Route = ()) -> Any:
    state = change(state, route)
    if isinstance(state, dict):
        return {key: _transformed(part, change, (*route, key)) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(_transformed(part, change, (*route, i)) for i, part in enumerate(state))
    return state


class _Journal:
    """An append-only file of blocks: some places in a table, and then the rows at them."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path: Path | None = None
        self._blocks: list[int] = []  # their lengths in rows
        self._checksum = 0

    def save(self, rows: NDArray[Any], changed: Mask) -> Any:
        """A note, or a copy of a small table."""
        places = np.flatnonzero(changed)
        outgrown = (
            sum(self._blocks) + len(places) > _MOST_ENTRIES_PER_ROW * len(rows)
            or len(self._blocks) >= _MOST_BLOCKS
        )
        if self._path and (outgrown or len(places) == len(rows) or rows.nbytes < _BULKY):
            self._folder.retire(self._path)
            self._path = None
        if rows.nbytes < _BULKY:
            return rows.copy()
        if self._path is None:
            self._path, self._blocks = self._folder.new(f"{uuid.uuid4().hex}.rows"), []
            places, self._checksum = np.arange(len(rows)), 0
        if len(places):
            block = rows if len(places) == len(rows) else rows.take(places)
            with self._path.open("ab") as file:
                for content in (places.data, block.view("u1").data):
                    file.write(content)
                    self._checksum = zlib.crc32(content, self._checksum)
            self._folder.sync(self._path)
            self._blocks.append(len(places))
        note = {"journal": self._path.name, "rows": len(rows), "row": dtype_to_descr(rows.dtype)}
        return note | {"blocks": list(self._blocks), "crc32": self._checksum}

    def load(self, note: State) -> NDArray[Any]:
        rows = np.zeros(note["rows"], descr_to_dtype(note["row"]))
        self._blocks = list(note["blocks"])
        size = sum(self._blocks) * (8 + rows.itemsize)
        content, self._checksum = self._folder.claim(note["journal"], size, note.get("crc32"))
        self._path, start = self._folder.path / note["journal"], 0
        plain = rows.view((np.void, rows.itemsize))  # or NumPy would copy field by field
        for count in self._blocks:
            places = np.frombuffer(content, np.int64, count, start)
            if places.min() < 0 or places.max() >= len(rows):
                raise DamagedStateError(self._path)
            plain[places] = np.frombuffer(content, plain.dtype, count, start + places.nbytes)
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
