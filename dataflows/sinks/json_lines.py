"""Writes alerts, windows and rejections as JSON Lines."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from dataflows.core.batches import Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.protocols import Writer
from detectors.arrays import State

_ALERT_START = b'{"alert_id":'


def json_lines(records: Iterable[Any]) -> bytes:
    return b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records)


class LinesWriter(Writer):
    """Writes what `select` picks from each outcome to a new file."""

    def __init__(self, path: Path, select: Callable[[Outcome], Iterable[Any]]) -> None:
        self._file, self._select = path.open("xb"), select

    def write(self, outcome: Outcome) -> None:
        self._file.write(json_lines(self._select(outcome)))

    def close(self) -> None:
        self._file.close()


class AlertLog(Writer):
    """Appends each alert to a file exactly once, across restarts, and never removes one."""

    def __init__(self, path: Path, state: State | None) -> None:
        self._path, self._file = path, _open_private(path)
        status = os.fstat(self._file.fileno())
        # A file that was rotated or emptied meanwhile is read from its start.
        same = state and state.get("inode", status.st_ino) == status.st_ino
        self._file.seek(state["size"] if state and same and state["size"] <= status.st_size else 0)
        # Alerts written since the last snapshot will be raised again, and must then be skipped.
        self._ahead = set(state["ahead"] if state else ())
        line = b"\n"
        for line in self._file:
            with suppress(orjson.JSONDecodeError, LookupError, TypeError):
                if line.endswith(b"\n"):
                    self._ahead.add(orjson.loads(line)["alert_id"])
        if line.endswith(b"\n"):
            return
        if _ALERT_START.startswith(
            line[: len(_ALERT_START)]
        ):  # a crash or a full disk cut it short
            self._file.truncate(self._file.tell() - len(line))
        else:
            self._file.write(b"\n")

    def write(self, outcome: Outcome) -> None:
        try:
            if outcome.alerts and self._was_rotated():
                self.snapshot()
                self._file.close()
                self._file = _open_private(self._path)
            new = (alert for alert in outcome.alerts if alert["alert_id"] not in self._ahead)
            self._file.write(json_lines(new))
            self._file.flush()
        except OSError as error:
            raise OddwatchError(
                f"cannot write to {self._path}: {error.strerror}. Mend that and start again; "
                "nothing is lost"
            ) from None
        self._ahead.difference_update(alert["alert_id"] for alert in outcome.alerts)

    def _was_rotated(self) -> bool:
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        except FileNotFoundError:
            return True

    def snapshot(self) -> State:
        size = self._file.seek(0, os.SEEK_END)
        os.fsync(self._file.fileno())
        inode = os.fstat(self._file.fileno()).st_ino
        return {"size": size, "inode": inode, "ahead": sorted(self._ahead)}

    def close(self) -> None:
        self._file.close()


def _open_private(path: Path) -> BinaryIO:
    """Open for appending. A new file is private; an existing one keeps its group's rights."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "a+b")
    if stat.S_ISREG(mode := os.fstat(file.fileno()).st_mode):
        with suppress(PermissionError):  # it is someone else's
            os.fchmod(file.fileno(), mode & 0o770)
    return file
