"""Allow-lists and snoozes: a file that says whose events raise no alert, and until when."""

import itertools
import logging
import math
import re
import time
import tomllib
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.health import Health
from dataflows.core.values import InvalidValueError, text_of, time_of
from dataflows.privacy.redactor import Redactor
from detectors.arrays import FOREVER

_KEYS = ("match", "until", "note")
_MOST_COMBINATIONS = 1_000_000
_CHECK_EVERY = 1  # seconds
_log = logging.getLogger("oddwatch")

# From the fields that an entry names, and their values, to the event time at which it ends.
_Index = dict[tuple[str, ...], dict[tuple[str, ...], int]]


class Mutes:
    """The entries of the file as it last was when it made sense."""

    def __init__(
        self, path: Path | None, fields: tuple[str, ...], redactor: Redactor, health: Health
    ) -> None:
        self._path, self._fields, self._redactor, self._health = path, fields, redactor, health
        self._version, self._checked = self._stamp(), time.monotonic()
        self._index = _read(self._path, self._fields, self._tokens) if self._path else {}

    def cover(self, tokens: Mapping[str, str], now: int) -> bool:
        """Whether an event with these entities and categories is muted."""
        return any(
            now < ends.get(tuple(tokens.get(name, "") for name in names), now)
            for names, ends in self._index.items()
        )

    def _tokens(self, field: str, value: str) -> list[str]:
        """An analyst knows a sensitive value only by its hash."""
        is_hash = self._redactor.hides(field) and re.fullmatch("[0-9a-f]{32}", value)
        return [
            self._redactor.token(field, value),
            *([self._redactor.token_of_hash(value)] if is_hash else []),
        ]

    def refresh(self) -> None:
        """Read the file again if it has changed."""
        if self._path is None or time.monotonic() - self._checked < _CHECK_EVERY:
            return
        before, self._version, self._checked = self._version, self._stamp(), time.monotonic()
        if self._version == before:
            return
        try:
            self._index = _read(self._path, self._fields, self._tokens)
        except (OddwatchError, OSError) as error:
            self._health.mutes_problem = str(error)
            _log.error("Keeping the earlier mutes: %s", error)
        else:
            self._health.mutes_problem = None
            _log.info("Read %s again", self._path)

    def _stamp(self) -> object:
        if self._path is None or not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size


def _read(path: Path, fields: tuple[str, ...], tokens: Callable[[str, str], list[str]]) -> _Index:
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise OddwatchError(f"{path} is not valid TOML in UTF-8: {error}") from None
    entries = written.pop("mute", [])
    if written or not isinstance(entries, list):
        raise OddwatchError(f"{path} may hold only tables that start with [[mute]]")
    index: _Index = defaultdict(dict)
    room = _MOST_COMBINATIONS
    for number, entry in enumerate(entries, 1):
        try:
            match, until = _understood(entry, fields)
            if (room := room - math.prod(map(len, match.values()))) < 0:
                raise InvalidValueError(f"over {_MOST_COMBINATIONS:,} values are listed in all")
        except InvalidValueError as error:
            raise OddwatchError(f"{path}, mute {number}: {error}") from None
        ends = index[tuple(match)]
        spellings = [
            [t for value in own for t in tokens(name, value)] for name, own in match.items()
        ]
        for values in itertools.product(*spellings):
            ends[values] = max(until, ends.get(values, until))
    return index


def _understood(entry: Any, fields: tuple[str, ...]) -> tuple[dict[str, list[str]], int]:
    if not (isinstance(entry, dict) and isinstance(entry.get("match"), dict) and entry["match"]):
        raise InvalidValueError('needs a match, such as match = { merchant = "m12" }')
    for key in entry.keys() - _KEYS:
        raise InvalidValueError(f"unknown key {key!r}{suggestion(key, _KEYS)}")
    match = {}
    for name, values in sorted(entry["match"].items()):
        if name not in fields:
            hint = suggestion(name, fields)
            raise InvalidValueError(f"matches a field that is no entity or category{hint}")
        match[name] = [text_of(v) for v in (values if isinstance(values, list) else [values])]
    if "until" not in entry:
        return match, FOREVER
    if str(entry["until"])[4:5] != "-":
        raise InvalidValueError("until must be a date or time, such as 2026-05-01T18:00:00Z")
    return match, time_of(entry["until"])
