"""Parses amounts and dates in local notations, and infers a column's notation from its values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

from iso4217 import Currency

Mark = Literal[".", ","]
Order = Literal["dmy", "mdy", "ymd", "spreadsheet", "epoch"]
LARGEST_SCALE = 100  # digits after the point
EITHER = "?"  # the notation of a value that can be read both ways

CURRENCY_CODES = frozenset(currency.code.lower() for currency in Currency)
CURRENCY_NUMBERS = frozenset(f"{currency.number:03}" for currency in Currency)
# Any three letters pass here, and are then looked up. A bare R is a sign only before a fraction.
_CURRENCY = (
    r"(?:[a-z]{0,3}[$¢-¥֏؋৳฿៛₠-⃀﷼＄￠￡￥￦元円원]|(?:kr|rs|fr|rp|rm|ft)\.?|zł|kč|лв\.?|руб\.?|s/\.?"
    r"|[a-z]{3}|r(?= |[0-9 ]*[.,]))"
)
_NAMES = CURRENCY_CODES | {"rmb", "lei", "ksh"}
_SIDE = re.compile(r"(?P<before>[dc]r\b\.?)?(?P<rest>.*?)(?P<after>(?<![a-z])[dc]r\.?)?", re.S)
_AMOUNT = re.compile(
    rf"(?P<open>\()? *(?P<a>[-+])? *(?P<before>{_CURRENCY})? *(?P<b>[-+(])? *"
    rf"(?P<digits>[0-9.,](?:[0-9., ']*[0-9])?) *(?P<c>-)? *(?P<after>{_CURRENCY})? *"
    rf"(?P<close>[-)])? *(?P<last>{_CURRENCY})?"
)
_TO_ASCII = str.maketrans("\xa0\u202f\u2009−–’", "   --'")
_FIGURES = {  # by decimal mark; groups are of three, or of two as in India
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[ '{other}][0-9]{{2,3}})*[ '{other}][0-9]{{3}})"
        rf"(?:[{mark}]([0-9]+))?"
    )
    for mark, other in (".,", ",.")
}
_GROUPED = re.compile(r"[$£¥₹₩][-+( ]*[0-9]{1,3},[0-9]{3}")
_LONGEST_DATE = 100  # characters
_MONTHS = "january february march april may june july august september october november december"
_CLOCK = (
    r"(?:[ t,]+(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    r" *(?P<half>[ap]m)?)? *(?P<zone>z|utc|gmt|(?<=[0-9 ])[-+][0-9]{2}:?[0-9]{2})?"
)
_DATE = re.compile(
    rf"(?P<a>[0-9]{{1,4}}|[a-z]{{3,9}})[-/. ]+(?P<b>[0-9]{{1,2}}|[a-z]{{3,9}})[-/., ]+"
    rf"(?P<c>[0-9]{{1,4}}){_CLOCK}"
)
_WEEKDAY = "(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_RESPELLINGS = [  # each turns another usual spelling into one that `_DATE` knows
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (
            rf"^{_WEEKDAY}[.,]* +|,? +\(?{_WEEKDAY}\)?$",
            "",
        ),
        (r"(?<=[0-9])(st|nd|rd|th)\b( of\b)?| at(?= )| \([a-z ]+\)$|(gmt|utc)(?=[-+][0-9]{2})", ""),
        (r"^([0-9]{4}) ?[年년] ?([0-9]+) ?[月월] ?([0-9]+) ?[日일] ?", r"\1-\2-\3 "),
        (r"^([0-9]{1,2})/?([a-z]{3})/?([0-9]{4}|[0-9]{2})(:|\b)", r"\1 \2 \3 "),  # SAS, web logs
        (r"^([a-z]{3} +[0-9]{1,2}) ([0-9]+:.*) ([0-9]{4})$", r"\1 \3 \2"),  # C's ctime
        (r"(?<=[-/.]..)( [0-9]{2})\.([0-9]{2})\.([0-9]{2})", r"\1:\2:\3"),  # Oracle
    )
]
_COMPACT = re.compile(
    r"((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])((?:[0-2][0-9][0-5][0-9])(?:[0-5][0-9])?)?"
)


class AmbiguousError(ValueError):
    """The value can be read in two ways."""


@dataclass(frozen=True)
class Notation:
    """How a column's numbers and dates are written. With None, ambiguous values are rejected."""

    mark: Mark | None = None
    order: Order | None = None
    scales: int | Mapping[str, int] | None = None  # of base64 decimals: the amount's, or by field
    change_feed: bool = False  # an empty message is then a deletion's tombstone
    lenient: bool = False  # a bad value of `numbers`, `entities` or `categories` counts as missing

    def scale_of(self, name: str, *, is_amount: bool) -> int | None:
        if isinstance(self.scales, Mapping):
            return self.scales.get(name)
        return self.scales if is_amount else None


def _readings(text: str) -> dict[str, float]:
    """Return an amount's value under each decimal mark with which it is valid."""
    text, side = text.lower().translate(_TO_ASCII).strip(), ""
    if "r" in text and (sides := _SIDE.fullmatch(text)):
        text, side = sides["rest"].strip(), (sides["before"] or "") + (sides["after"] or "")
    parts = _AMOUNT.fullmatch(text)
    if parts is None or not _NAMES.issuperset(re.findall(r"[a-z]{3}(?![$£¥])", text)):
        return {}
    signs = "".join(parts[name] or "" for name in ("open", "a", "b", "c", "close"))
    # As in bookkeeping, a debit is positive and a credit negative.
    signs += {"": "", "dr": "+", "cr": "-"}.get(side.rstrip("."), side)
    if signs not in ("", "+", "-", "()"):
        return {}
    readings = {}
    for mark, figures in _FIGURES.items():
        if found := figures.fullmatch(parts["digits"]):
            size = float(f"0{re.sub('[^0-9]', '', found[1])}.{found[2] or 0}")
            readings[mark] = size if signs in ("", "+") else -size
    return readings


def _likely_readings(text: str) -> dict[str, float]:
    """Like `_readings`, but take $1,234 as a thousand. $3.499 may be fuel, or pesos."""
    readings = _readings(text)
    return {".": readings["."]} if len(readings) == 2 and _GROUPED.search(text) else readings


def read_amount(text: str, mark: Mark | None) -> float:
    """Parse an amount. Without a decimal `mark`, an ambiguous one raises `AmbiguousError`.

    >>> [read_amount(text, None) for text in ("£32,013.53", "1.234,56 €", "(248.33)", "248.33-")]
    [32013.53, 1234.56, -248.33, -248.33]
    """
    readings = _readings(text) if mark else _likely_readings(text)
    found = {value for candidate, value in readings.items() if mark in (None, candidate)}
    if len(found) == 2:
        raise AmbiguousError
    (value,) = found
    return value


def mark_of(text: str) -> str | None:
    """Return the decimal mark that a value implies, `EITHER`, or None if it does not matter.

    >>> mark_of("12,5"), mark_of("1,234"), mark_of("12")
    (',', '?', None)
    """
    return _evidence(_likely_readings(text))


def _evidence(readings: Mapping[str, object]) -> str | None:
    if len(readings) == 1:
        return next(iter(readings))
    return EITHER if len({*readings.values()}) == 2 else None


def _date_parts(text: str) -> re.Match[str] | None:
    text = text.lower().translate(_TO_ASCII)
    if (parts := _DATE.fullmatch(text)) or len(text) > _LONGEST_DATE:
        return parts
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return _DATE.fullmatch(text.strip())


def _days(parts: re.Match[str]) -> dict[str, date]:
    """Return the date under each valid order. The key is empty if the order is evident."""
    a, b, c = parts["a"], parts["b"], parts["c"]
    options = {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}
    if len(a) == 4 and a.isdecimal():
        options = {"": (a, b, c)}
    elif a.isalpha() or b.isalpha():
        options = {"": options["mdy" if a.isalpha() else "dmy"]}
    days = {}
    for order, (year, month, day) in options.items():
        names = (n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(month))
        try:
            century = {2: 2000 if int(year) < 69 else 1900, 4: 0}[len(year)]
            days[order] = date(century + int(year), next(names, None) or int(month), int(day))
        except (KeyError, ValueError):
            continue
    return days


def as_iso(text: str, order: Order | None) -> str:
    """Rewrite a date in ISO 8601. Without an `order`, an ambiguous one is an error.

    >>> as_iso("16-Feb-11", None), as_iso("03/04/2017 1:05 PM", "mdy"), as_iso("20130331", "ymd")
    ('2011-02-16T00:00:00', '2017-03-04T13:05:00', '20130331T0000')
    """
    if order == "ymd" and _COMPACT.fullmatch(text):
        return f"{text[:8]}T{text[8:] or '0000'}"
    if (parts := _date_parts(text)) is None:
        raise ValueError
    wanted = ("", order) if order else ("", "dmy", "mdy")
    found = {day for candidate, day in _days(parts).items() if candidate in wanted}
    if len(found) > 1:
        raise AmbiguousError
    (day,) = found
    hour = int(parts["hour"] or 0)
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    zone = (parts["zone"] or "").strip("zutcgm")
    return f"{day}T{hour:02}:{parts['minute'] or '00'}:{parts['second'] or '00'}{zone}"


def order_of(text: str) -> str | None:
    """Return the date order that a value implies, `EITHER`, or None if it does not matter.

    >>> [order_of(text) for text in ("30/03/2017", "03/30/12", "01/02/2024", "2024-01-02")]
    ['dmy', 'mdy', '?', None]
    """
    parts = _date_parts(text)
    days = _days(parts) if parts else {}
    return _evidence({order: day for order, day in days.items() if order in ("dmy", "mdy")})


def are_compact_dates(texts: list[str]) -> bool:
    """Return whether most look like 20130331, as only a few epoch seconds in a hundred do."""
    matches = filter(None, map(_COMPACT.fullmatch, texts))
    valid = sum("01" <= parts[2] <= "12" and "01" <= parts[3] <= "31" for parts in matches)
    return valid > 0.9 * len(texts)


def may_count_days(texts: list[str]) -> bool:
    """Return whether most could be a spreadsheet's serial numbers for days of 1990 to 2049.

    >>> may_count_days(["45352", "45352.5"]), may_count_days(["0", "45352"])
    (True, False)
    """
    numbers = [float(text) for text in texts if re.fullmatch(r"[0-9]{5}(\.[0-9]+)?", text)]
    return sum(32_874 <= number < 54_789 for number in numbers) > 0.9 * len(texts)
