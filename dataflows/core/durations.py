"""Reads durations, and words them."""

import re

from detectors.arrays import DAY, HOUR, MINUTE, SECOND

_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_WORDS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "millisecond": 1000}
LONGEST = 36_500 * DAY


def microseconds(text: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|[smhdw])|0", str(text).strip())
    if match is None:
        raise ValueError('must be a number with a unit, such as "30s", "10m", "1h" or "7d"')
    return round(float(match[1]) * _UNITS[match[2]]) if match[1] else 0


def in_words(length: int) -> str:
    """Word a configured duration in the largest unit that divides it.

    >>> in_words(DAY), in_words(HOUR), in_words(90 * MINUTE)
    ('a day', 'an hour', '90 minutes')
    """
    unit = next((unit for unit in _WORDS if length % _WORDS[unit] == 0), "millisecond")
    if length == _WORDS[unit]:
        return f"{'an' if unit == 'hour' else 'a'} {unit}"
    return f"{length / _WORDS[unit]:g} {unit}s"
