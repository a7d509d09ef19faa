"""Manages the files that belong to the state, beside Bytewax's snapshots."""

import os
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from dataflows.core.errors import DamagedStateError

_SNAPSHOTS_TO_OUTLIVE = 2  # a file goes only when no snapshot that could be resumed needs it
_SYNCERS = ThreadPoolExecutor(8)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """Replace a private file, so that a crash leaves the old content or the new."""
    (draft := path.with_suffix(".new")).touch(0o600)
    draft.write_bytes(content)
    _sync(draft)
    draft.replace(path)


class Folder:
    """Syncs files before a snapshot refers to them, and deletes them once none can."""

    def __init__(self, path: Path, *, durable: bool = True, shared: bool = False) -> None:
        """A folder that is `shared` by workers is created and cleared by `open_state`."""
        if not shared:
            path.mkdir(mode=0o700, exist_ok=True)
        self.path, self._durable = path, durable
        self._syncs: list[Future[None]] = []
        # A file that the resumed snapshot does not claim was left by a crash.
        self._retired = dict.fromkeys(() if shared else path.iterdir(), _SNAPSHOTS_TO_OUTLIVE)

    def claim(self, name: str, size: int | None, checksum: int | None) -> tuple[bytes, int]:
        """Read a file that the resumed snapshot needs, and cut off what follows `size` bytes.

        Return its content and its CRC-32. State of format 2 has no `checksum` to compare.
        """
        path = self.path / name
        if not path.exists():
            raise DamagedStateError(path, "is missing")
        with path.open("rb") as file:
            content = file.read(size)
        if len(content) < (size or 1):
            raise DamagedStateError(path, "is cut short")
        if checksum not in (None, found := zlib.crc32(content)):
            raise DamagedStateError(path)
        os.truncate(path, len(content))
        self._retired.pop(path, None)
        return content, found

    def new(self, name: str) -> Path:
        """Create an empty, private file."""
        self._retired.pop(path := self.path / name, None)
        os.close(os.open(path, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
        return path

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
        """Wait for the syncs, and delete the files no longer needed. Call once a snapshot."""
        if self._syncs:
            self.sync(self.path)
        while self._syncs:
            self._syncs.pop().result()
        for path in [path for path, left in self._retired.items() if left == 0]:
            path.unlink()
        self._retired = {path: left - 1 for path, left in self._retired.items() if left}
