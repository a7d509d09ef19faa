"""Reads the file of allow-lists and snoozes, which says whose events raise no alert."""

import itertools
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.fields import Section
from dataflows.core.health import Health
from dataflows.core.values import InvalidValueError, text_of, time_of
from dataflows.privacy.redactor import Redactor
from dataflows.settings.loading import read_toml
from detectors.arrays import FOREVER

_MOST_COMBINATIONS = 1_000_000
_CHECK_EVERY = 1  # seconds
_log = logging.getLogger("oddwatch")

# Maps the fields that an entry names, and then their values, to the event time at which it ends.
_Index = dict[tuple[str, ...], dict[tuple[str, ...], int]]


def _texts(written: object) -> list[str]:
    return [text_of(value) for value in (written if isinstance(written, list) else [written])]


def _end_time(written: object) -> int:
    if str(written)[4:5] != "-":  # `time_of` would take 20260501 for an epoch number
        raise InvalidValueError("until must be a date or time, such as 2026-05-01T18:00:00Z")
    return time_of(written)


class _Mute(Section):
    match: dict[str, Annotated[list[str], BeforeValidator(_texts)]] = Field(min_length=1)
    until: Annotated[int, BeforeValidator(_end_time)] = FOREVER
    note: Any = None


class _MutesFile(Section):
    mute: list[_Mute] = Field(default=[])


class Mutes:
    """Follows the file of mutes. After an invalid edit, the earlier entries stay in force."""

    def __init__(
        self, path: Path | None, fields: tuple[str, ...], redactor: Redactor, health: Health
    ) -> None:
        self._path, self._fields, self._redactor, self._health = path, fields, redactor, health
        self._version, self._checked = self._file_version(), time.monotonic()
        self._index = self._read(self._path) if self._path else {}

    def cover(self, tokens: Mapping[str, str], now: int) -> bool:
        """Return whether an event with these entities and categories is muted."""
        return any(
            now < ends.get(tuple(tokens.get(name, "") for name in names), now)
            for names, ends in self._index.items()
        )

    def refresh(self) -> None:
        """Read the file again if it has changed."""
        if self._path is None or time.monotonic() - self._checked < _CHECK_EVERY:
            return
        before, self._version, self._checked = self._version, self._file_version(), time.monotonic()
        if self._version == before:
            return
        try:
            self._index = self._read(self._path)
        except (OddwatchError, OSError) as error:
            self._health.mutes_problem = str(error)
            _log.error("Keeping the earlier mutes: %s", error)
        else:
            self._health.mutes_problem = None
            _log.info("Read %s again", self._path)

    def _file_version(self) -> object:
        with suppress(OSError):  # an editor may have just removed it; `_read` reports the cause
            if self._path:
                status = self._path.stat()
                return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _read(self, path: Path) -> _Index:
        index: _Index = defaultdict(dict)
        room, tokens = _MOST_COMBINATIONS, self._redactor.matching_tokens
        for number, mute in enumerate(_validated(path), 1):
            names, where = tuple(sorted(mute.match)), f"{path}, mute {number}"
            if unknown := [name for name in names if name not in self._fields]:
                problem = "matches a field that is no entity or category"
                raise OddwatchError(f"{where}: {problem}{suggestion(unknown[0], self._fields)}")
            if (room := room - math.prod(map(len, mute.match.values()))) < 0:
                raise OddwatchError(
                    f"{where}: over {_MOST_COMBINATIONS:,} values are listed in all"
                )
            options = ([t for v in mute.match[name] for t in tokens(name, v)] for name in names)
            ends = index[names]
            for values in itertools.product(*options):
                ends[values] = max(mute.until, ends.get(values, mute.until))
        return index


def _validated(path: Path) -> list[_Mute]:
    """Read the entries. Errors are reworded, because pydantic's would quote entities' values."""
    try:
        return _MutesFile.model_validate(read_toml(path)).mute
    except ValidationError as error:
        problem = error.errors()[0]
    match problem:
        case {"loc": ("mute", int(row), str(key)), "type": "extra_forbidden"}:
            cause = f"unknown key {key!r}{suggestion(key, _Mute.model_fields)}"
        case {"loc": ("mute", int(row), *_), "type": "value_error"}:
            cause = str(problem["ctx"]["error"])
        case {"loc": ("mute", int(row), *_)}:
            cause = 'needs a match, such as match = { merchant = "m12" }'
        case _:
            raise OddwatchError(f"{path} may hold only tables that start with [[mute]]")
    raise OddwatchError(f"{path}, mute {row + 1}: {cause}")
