"""Reads the file of allow-lists and snoozes, which says whose events raise no alert."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.fields import Name, Section
from dataflows.core.values import InvalidValueError, text_of, time_of
from dataflows.privacy.redactor import Redactor
from dataflows.settings.loading import read_toml
from detectors.arrays import FOREVER

_MOST_COMBINATIONS = 1_000_000
_NEEDS_A_MATCH = 'needs a match, such as match = { merchant = "m12" }, or a rule'
RULE_KEY = ""  # stands for the name of the rule that matched, since no field can be called so

# Maps the fields that an entry names, and then their values, to the event time at which it ends.
_Index = dict[tuple[str, ...], dict[tuple[str, ...], int]]


def _texts(written: object) -> list[str]:
    return [text_of(value) for value in (written if isinstance(written, list) else [written])]


def _end_time(written: object) -> int:
    if str(written)[4:5] != "-":  # `time_of` would take 20260501 for an epoch number
        raise InvalidValueError("until must be a date or time, such as 2026-05-01T18:00:00Z")
    return time_of(written)


_Texts = Annotated[list[str], BeforeValidator(_texts)]


class _Mute(Section):
    match: dict[Name, _Texts] = Field(default={})
    rule: _Texts | None = None
    until: Annotated[int, BeforeValidator(_end_time)] = FOREVER
    note: Any = None


class _MutesFile(Section):
    mute: list[_Mute] = Field(default=[])


class Mutes:
    """The entries of a file of mutes. `check` raises for a field that a mute cannot name."""

    def __init__(self, path: Path | None, redactor: Redactor, check: Callable[[str], None]) -> None:
        self._index: _Index = defaultdict(dict)
        room = _MOST_COMBINATIONS
        for number, mute in enumerate(_validated(path) if path else (), 1):
            try:
                for name in mute.match:
                    check(name)
                options = {
                    name: [
                        token for value in values for token in redactor.matching_tokens(name, value)
                    ]
                    for name, values in sorted(mute.match.items())
                } | ({} if mute.rule is None else {RULE_KEY: mute.rule})
                if not options:
                    raise OddwatchError(_NEEDS_A_MATCH)
                if (room := room - math.prod(map(len, options.values()))) < 0:
                    raise OddwatchError(f"over {_MOST_COMBINATIONS:,} values are listed in all")
            except OddwatchError as error:
                raise OddwatchError(f"{path}, mute {number}: {error}") from None
            ends = self._index[tuple(options)]
            for values in itertools.product(*options.values()):
                ends[values] = max(mute.until, ends.get(values, mute.until))
        self.fields = sorted({name for names in self._index for name in names} - {RULE_KEY})

    def cover(self, tokens: Mapping[str, str], now: int) -> bool:
        """Return whether an event with these values is muted."""
        return any(
            now < ends.get(tuple(tokens.get(name, "") for name in names), now)
            for names, ends in self._index.items()
        )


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
            cause = _NEEDS_A_MATCH
        case _:
            raise OddwatchError(f"{path} may hold only tables that start with [[mute]]")
    raise OddwatchError(f"{path}, mute {row + 1}: {cause}")
