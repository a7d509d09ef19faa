"""Files that belong to the state, beside Bytewax's snapshots.

Bytewax stalls the flow for about 10 ms for each megabyte that it stores, so bulk stays out of it.
"""

import os
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from dataflows.errors import OddwatchError

_SNAPSHOTS_TO_OUTLIVE = 3  # a file goes only when no snapshot that could be resumed needs it
_BULKY = 1 << 16  # bytes
_SYNCERS = ThreadPoolExecutor(4)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    """Makes files safe before a snapshot names them, and deletes them well after the last has."""

    def __init__(self, path: Path, *, durable: bool = True) -> None:
        path.mkdir(mode=0o700, exist_ok=True)
        self.path, self._durable = path, durable
        self._strays = set(path.iterdir())
        self._syncs: list[Future[None]] = []
        self._retired: dict[Path, int] = {}

    def claim(self, name: str, least_bytes: int = 1) -> Path:
        """A file that the resumed snapshot needs."""
        path = self.path / name
        if not path.exists() or path.stat().st_size < least_bytes:
            raise OddwatchError(f"{path} is missing or cut short; restore it with the state")
        self._strays.discard(path)
        return path

    def new(self, name: str) -> Path:
        """Where to write. What no snapshot has claimed by now is left from a crash, and goes."""
        while self._strays:
            self._strays.pop().unlink()
        return self.path / name

    def sync(self, path: Path) -> None:
        """Start sending `path` to the disk, so that the next snapshot has less to wait for."""
        if self._durable:
            self._syncs.append(_SYNCERS.submit(_sync, path))

    def retire(self, path: Path) -> None:
        if self._durable:
            self._retired[path] = _SNAPSHOTS_TO_OUTLIVE
        else:
            path.unlink()

    def settle(self) -> None:
        """Call at each snapshot."""
        self.sync(self.path)
        while self._syncs:
            self._syncs.pop().result()
        for path in [path for path, left in self._retired.items() if left == 0]:
            path.unlink()
        self._retired = {path: left - 1 for path, left in self._retired.items() if left}


class Shelf:
    """Keeps the large arrays of a state in files, and writes each of them only once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._shelved: dict[int, tuple[Any, Path]] = {}  # holding the array keeps its id unique

    def put(self, state: Any) -> Any:
        """`state`, with a note in place of each large array. None of those may change later."""
        before, self._shelved = self._shelved, {}

        def shelve(part: Any) -> Any:
            if not isinstance(part, np.ndarray) or part.nbytes < _BULKY:
                return part
            if id(part) not in before:
                np.save(path := self._folder.new(f"{uuid.uuid4().hex}.npy"), part)
                self._folder.sync(path)
                before[id(part)] = part, path
            self._shelved[id(part)] = before[id(part)]
            return {"shelved": before[id(part)][1].name}

        light = _transformed(state, shelve)
        for key in before.keys() - self._shelved.keys():
            self._folder.retire(before[key][1])
        self._folder.settle()
        return light

    def take(self, state: Any) -> Any:
        """The reverse of `put`."""

        def fetch(part: Any) -> Any:
            if not (isinstance(part, dict) and "shelved" in part):
                return part
            array = np.load(path := self._folder.claim(part["shelved"]))
            self._shelved[id(array)] = array, path
            return array

        return _transformed(state, fetch)


def _transformed(state: Any, change: Callable[[Any], Any]) -> Any:
    state = change(state)
    if isinstance(state, dict):
        return {key: _transformed(part, change) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(_transformed(part, change) for part in state)
    return state
