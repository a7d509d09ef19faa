"""Converts single values. The conversions of whole columns must agree with these."""

import math
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np

from dataflows.core.notation import AmbiguousError, Mark, Order, as_iso, read_amount
from detectors.arrays import DAY, SECOND, Floats

EARLIEST, LATEST = -719_162 * DAY, 2_932_897 * DAY  # the years 1 to 9999
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = 25_569  # its number for the first day of 1970
_MISSING = {"", "null", "none", "na", "n/a"}
LONGEST_TEXT = 1000  # bytes; an alert must fit a message
AMBIGUOUS_NUMBER = 'a number that reads two ways; set input.decimal to "." or ","'
AMBIGUOUS_DATE = 'a date that reads two ways; set input.dates to "dmy" or "mdy"'
UNKNOWN_SCALE = (
    "perhaps a decimal in base64; set input.decimal_scale to its digits after the point, "
    'or input.decimal to "." if numbers are written as text'
)
_TRUTH = {"true": 1.0, "false": 0.0}


class InvalidValueError(ValueError):
    """A value cannot be used. The message says why, and never quotes the value."""


def _decoded(value: object) -> object:
    try:
        if isinstance(value, str):
            value.encode()  # JSON can spell half a surrogate pair
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        raise InvalidValueError("not valid UTF-8") from None


def text_of(value: object) -> str:
    """Convert an id, entity or category to text, which is empty if the value is missing.

    >>> text_of(42), text_of(42.0), text_of(" 42"), text_of("042"), text_of(None)
    ('42', '42', '42', '042', '')
    """
    match _decoded(value):
        case str(text):
            return text.strip(" \t\r\n")
        case None:
            return ""
        case bool(truth):
            return str(truth).lower()
        case float(number) if math.isnan(number):
            return ""
        case float(number) if number.is_integer():
            return str(int(number))
        case list() | dict():
            raise InvalidValueError("a list or object, not one value")
    return str(value)


def number_of(value: object, *, truth: bool = False, mark: Mark | None = None) -> float:
    """Convert to a number, or NaN if missing. With `truth`, true and false are 1 and 0.

    >>> number_of("12.50"), number_of(""), number_of(True, truth=True)
    (12.5, nan, 1.0)
    """
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    text = text_of(value).lower()
    if text in _MISSING:
        return math.nan
    if truth and text in _TRUTH:
        return _TRUTH[text]
    try:
        with suppress(ValueError):
            if not (mark == "," and "." in text):
                return float(text)
        return read_amount(text, mark)
    except AmbiguousError:
        raise InvalidValueError(AMBIGUOUS_NUMBER) from None
    except ValueError:
        raise InvalidValueError(UNKNOWN_SCALE if text.endswith("=") else "not a number") from None


def epoch_microseconds(numbers: Floats) -> Floats:
    """Read each as seconds, milli-, micro- or nanoseconds: the first to fall before year 5138."""
    unit = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), side="right")
    times: Floats = np.rint(numbers * np.array([SECOND, 1e3, 1, 1e-3])[unit])
    return times


def time_of(value: object, order: Order | None = None) -> int:
    """Convert a date or an epoch number to microseconds since 1970. No zone means UTC.

    >>> time_of("1970-01-01T01:00:02+01:00"), time_of(2), time_of("1700000000000")
    (2000000, 2000000, 1700000000000000)
    """
    text = text_of(value.isoformat() if isinstance(value, date) else value)
    if not text:
        raise InvalidValueError("missing")
    try:
        time = _microseconds(text, order)
    except AmbiguousError:
        raise InvalidValueError(AMBIGUOUS_DATE) from None
    except ValueError:
        raise InvalidValueError("not a date or an epoch number") from None
    if not EARLIEST <= time < LATEST:
        raise InvalidValueError("outside the years 1 to 9999")
    return int(time)


def _microseconds(text: str, order: Order | None) -> float:
    moment = None
    with suppress(ValueError):
        # Digits alone are an epoch number, unless the column is known to hold 20130331.
        if "-" in text[4:5] or "T" in text:
            moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2013-01") else text)
        elif order == "spreadsheet":
            days = float(text.replace(",", ".")) - _SPREADSHEET_EPOCH
            return float(np.rint(days * DAY / SECOND)) * SECOND
        elif order != "ymd":
            return float(epoch_microseconds(np.array(float(text))))
    moment = moment or datetime.fromisoformat(as_iso(text, order))
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def iso_time(time: int) -> str:
    """Format microseconds since 1970 as an ISO 8601 time in UTC."""
    return (EPOCH + timedelta(microseconds=time)).isoformat().replace("+00:00", "Z")
