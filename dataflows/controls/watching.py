"""Reads files again when they change, and keeps the earlier content after a broken edit."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health

Content = TypeVar("Content")
_CHECK_EVERY, _RETRY_EVERY = 0.5, 10  # seconds
_log = logging.getLogger("oddwatch")


def version_of(path: Path) -> object:
    with suppress(OSError):  # an editor may have just removed it; reading it reports the cause
        status = path.stat()
        return path, status.st_ino, status.st_mtime_ns, status.st_size
    return None


class Watched(Generic[Content]):
    """Holds what `read` last made of the files that `paths` lists. The first read may raise."""

    def __init__(
        self,
        name: str,
        paths: Callable[[], Iterable[Path]],
        read: Callable[[], Content],
        health: Health,
        first: Callable[[], Content] | None = None,
    ) -> None:
        """Any `first` takes the place of the first read."""
        self._name, self._paths, self._read, self._health = name, paths, read, health
        self._read_version = self._seen_version = self._version()
        self._checked = self._read_at = time.monotonic()
        self.content = (first or read)()

    def _version(self) -> object:
        return list(map(version_of, self._paths()))

    def refresh(self) -> None:
        if (now := time.monotonic()) - self._checked < _CHECK_EVERY:
            return
        before, self._seen_version, self._checked = self._seen_version, self._version(), now
        if self._seen_version != before:  # it may still be being written
            return
        problems = self._health.file_problems
        # What was missing may be a file that only the broken edit names.
        is_retry = self._name in problems and now - self._read_at >= _RETRY_EVERY
        if self._seen_version == self._read_version and not is_retry:
            return
        self._read_version, self._read_at = self._seen_version, now
        try:
            self.content = self._read()
        except (OddwatchError, OSError) as error:
            if problems.get(self._name) != (problem := " ".join(str(error).split())):
                _log.error("Keeping the earlier %s: %s", self._name, problem)
            problems[self._name] = problem
        else:
            problems.pop(self._name, None)
            _log.info("Read the %s again", self._name)
