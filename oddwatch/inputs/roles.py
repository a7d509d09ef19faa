"""Judges by its name and its values what one field could be."""

import numpy as np

from dataflows.core.notation import are_compact_dates
from oddwatch.inputs import vocabulary as v
from oddwatch.inputs.columns import Column

LABEL, AN_ID = "looks like a label", "looks like an id"
_LATER = "an outcome that is known only later"
_ANSWERS = {"0", "1"}, {"true", "false"}, {"yes", "no"}, {"y", "n"}
_MOST_CATEGORIES, _FEW = 200, 12
_EPOCHS = [(1e9 * unit, 2.3e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]  # 2001 to 2042
_WITHOUT_YEAR = "(0[1-9]|1[0-2])[0-3][0-9][0-2][0-9]([0-5][0-9]){2}"  # as in ISO 8583


def role_of(column: Column) -> str:
    """Return a key of [events], or the reason for leaving the column out."""
    words = column.words
    if is_label(column):
        return LABEL
    if not column.texts or not column.name:
        return "no name, or no single values"
    if column.path_words & v.OUTCOME and not words & v.PAST:
        return _LATER
    if words & v.STATUS and column.lower & v.OUTCOME:
        return _LATER
    if words & v.TECHNICAL or column.name.startswith("__") or "version" in words:
        return "says nothing of the payment"
    if names_event(column):
        return "id"
    if _is_entity(column):
        return "entities"
    if _is_time(column):
        return "time" if column.complete else "a time that is often missing"
    if _named_like_id(column):
        repeats = 0.01 < column.unique_share < 0.5 and not column.follows_rows
        return "entities" if repeats and not words & v.REFERENCE else AN_ID
    if words & v.TIME and words <= v.TIME | v.EVENT and not column.is_numeric:
        return "named like a time, but neither a date nor an epoch number"
    return _role_by_values(column)


def is_label(column: Column) -> bool:
    if column.words & v.ENTITY and column.path_words & v.LABEL == {"target"}:
        return False  # the account that a transfer goes to
    if column.path_words & v.LABEL:
        return True
    few = len(column.distinct) <= 50
    if few and column.words in ({"class"}, {"y"}):
        return True
    return len(column.distinct) <= _FEW and any(map(v.LABEL_VALUE.search, column.lower))


def names_event(column: Column) -> bool:
    """Return whether the column is named like the id of the event or of its payment."""
    words = column.words
    is_id = words & {"id", "uuid", "rrn"} or ("reference" in words and words & v.PAYMENT)
    return bool(is_id) and words <= v.EVENT | v.IDENTIFIER | {"rrn"}


def _is_entity(column: Column) -> bool:
    words = column.words
    if "fingerprint" in words or words == {"alias"}:
        return True
    if "reference" in words and column.unique_share > 0.9:
        return False  # the merchant's reference for this payment
    nouns = [word for word in column.ordered_words if word not in v.OF_ENTITY | v.EVENT]
    if not nouns or nouns[-1] not in v.ENTITY or _is_two_valued(column):
        return False
    if words & (v.CODE - {"code"}) or words == {"account", "code"}:  # as in a ledger
        return False
    # "mobile" and "desktop" are kinds of device, not devices.
    kinds = len(column.distinct) <= _FEW and len(column.texts) >= 100
    if kinds and nouns[-1] in {"device", "card"} and column.all_match("[A-Za-z _-]+"):
        return False
    if column.is_numeric and not column.is_whole:
        return False
    if v.ENTITY.issuperset(nouns) or not column.is_numeric:
        return True
    # `items_in_store` ends like an entity too.
    marked = bool(words & (v.IDENTIFIER | {"from", "to", "source", "target"}))
    marked &= not words & (v.MEASURE - {"num"}) and column.ordered_words[0] != "num"
    return marked or column.all_match("[0-9]{6,}")


def _is_time(column: Column) -> bool:
    if not column.is_numeric:
        return len(column.times) > 0
    named = column.words & (v.TIME | v.CHANGED | v.OTHER_TIME)
    if not named or column.all_match(_WITHOUT_YEAR):
        return False
    if are_compact_dates(column.texts) or _holds_epochs(column):
        return True
    # A numeric "time" could be a duration, unless it is in order or as large as an epoch.
    only_so = column.words <= v.TIME | v.EVENT
    return only_so and bool(column.in_time_order or column.numbers.min() > 1e8)


def _holds_epochs(column: Column) -> bool:
    low, high = np.quantile(column.numbers, [0.05, 0.95])
    return any(first <= low and high < min(last, 1.3 * low) for first, last in _EPOCHS)


def _named_like_id(column: Column) -> bool:
    words = column.ordered_words
    if {"num", "number", "no"} & set(words[:-1]) and "id" not in words:
        return False  # a count, such as `num_items`
    if column.words & (v.AMOUNT | v.TOTAL | v.PRICE) and column.is_numeric:
        return False
    if words and words[-1] in v.REFERENCE and (column.is_whole or not column.is_numeric):
        return True
    return bool(column.words & (v.IDENTIFIER - {"reference"} | {"index", "unnamed"})) or not words


def _is_two_valued(column: Column) -> bool:
    lower = column.lower
    # A rare label may not have come up in the sample at all.
    asks = bool(column.words & {"is", "has", "was", "flag"}) and lower == {"0"}
    return asks or any(lower <= pair and lower not in ({"0"}, {"1"}) for pair in _ANSWERS)


def _role_by_values(column: Column) -> str:
    words = column.words
    if _is_two_valued(column):
        return "two values, so it could be a label"
    if column.is_numeric and words & (v.AMOUNT | v.TOTAL) and not words & v.CODE:
        return "numbers"
    if column.counts_rows or column.ordered_words[-2:] in (["last", "4"], ["last", "four"]):
        return AN_ID
    if column.follows_rows and (column.is_whole or words & v.RUNNING):
        return "rises or falls with the rows, like a counter"
    if column.is_whole and _holds_epochs(column):
        return "looks like a time"
    if column.is_whole and words & v.CALENDAR and not words & v.MEASURE and _fits_calendar(column):
        return "categories" if words & v.CYCLE else "a part of a date"
    if column.is_numeric and not _is_code(column):
        return "numbers"
    few = len(column.distinct) <= _MOST_CATEGORIES and column.unique_share <= 0.5
    return "categories" if few else "too many different values for a category"


def _fits_calendar(column: Column) -> bool:
    numbers = column.numbers
    return bool(numbers.min() >= 0 and (numbers.max() <= 366 or numbers.min() >= 1900))


def _is_code(column: Column) -> bool:
    """Tell numbers that name something from those that measure it."""
    if any(text[0] == "0" and text[1:2].isdecimal() for text in column.distinct):
        return True
    if not column.is_whole or column.words & (v.MEASURE | v.PRICE):
        return False
    if column.words & v.CODE:
        return True
    # Few values of one length, far apart, and not round as limits and prices are.
    found = np.unique(column.numbers)
    one_length = found[0] >= 1000 and len(f"{found[0]:.0f}") == len(f"{found[-1]:.0f}")
    sparse = 2 < len(found) <= min(len(column.numbers) / 20, np.ptp(found) / 20)
    return bool(one_length and sparse and (found % 50).any())
