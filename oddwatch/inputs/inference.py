"""Infers the role of each field from its name and a sample of its values."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dataflows.alerts.wording import ID_WORDS, words_of
from dataflows.core.errors import OddwatchError
from dataflows.core.fields import MOST_FIELDS, Fields
from dataflows.core.notation import Mark, Order, are_compact_dates, mark_of, order_of
from dataflows.core.values import InvalidValueError, number_of, text_of, time_of
from dataflows.decoding.json_records import Record, flattened


def _words(text: str) -> set[str]:
    return set(text.split())


_EVENT = _words("transaction tx txn trans event payment message record row")
_LABEL = _words("label labels fraud fraudulent isfraud target anomaly outlier chargeback attack")
_TIME = _words("time timestamp date datetime ts at created epoch unix utc ms")
_PAYERS = _words("card cc pan customer cust account acct user client payer sender orig buyer")
_OTHERS = _words("merchant terminal vendor supplier payee receiver dest store shop device ip email")
_OF_ENTITIES = _PAYERS | _OTHERS | _EVENT | ID_WORDS | {"name", "address"}
_CODES = _words("code zip zipcode postcode mcc bin type category country currency")
_AMOUNT = (_words("amount amt"), _words("price total value sum cost"))
_ANSWERS = (_words("0 1"), _words("true false"), _words("yes no"), _words("y n"))
# The word lists and thresholds of this module are chosen by judgement.
_MOST_ENTITIES = 3
_MOST_CATEGORIES = 200
_MOSTLY, _TRIED = 0.8, 100


@dataclass(frozen=True)
class InferredFields:
    """The fields to use, and why each of the others is left out."""

    fields: Fields
    left_out: dict[str, str]
    label: str | None


@dataclass(frozen=True)
class _Column:
    name: str
    texts: list[str]  # the values that are present
    rows: int

    @cached_property
    def words(self) -> set[str]:
        words = set(words_of(self.name))
        # "cardid" and "txnid" are two words.
        glued = {word[:-2] for word in words if word.endswith("id")} & (_EVENT | _PAYERS | _OTHERS)
        return words - {f"{word}id" for word in glued} | glued | ({"id"} if glued else set())

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.texts)

    @cached_property
    def numbers(self) -> list[float]:
        """Its values as numbers, if most are."""
        with suppress(ValueError):
            return list(map(float, self.texts))
        mark: Mark = "," if "," in map(mark_of, self.texts[:200]) else "."
        return self._if_mostly(partial(number_of, mark=mark))

    @cached_property
    def times(self) -> list[int]:
        order: Order = "mdy" if "mdy" in map(order_of, self.distinct) else "dmy"
        return self._if_mostly(partial(time_of, order=order))

    def _if_mostly(self, convert: Callable[[str], Any]) -> list[Any]:
        converted: list[Any] = []
        for tried, text in enumerate(self.texts):
            if tried == _TRIED and not converted:
                break
            with suppress(InvalidValueError):
                converted.append(convert(text))
        return converted if len(converted) >= _MOSTLY * len(self.texts) else []

    @property
    def complete(self) -> bool:
        return len(self.texts) >= _MOSTLY * self.rows

    @property
    def unique_share(self) -> float:
        return len(self.distinct) / len(self.texts)

    @property
    def named_like_id(self) -> bool:
        return bool(self.words & (ID_WORDS | {"index", "unnamed"})) or not self.words

    @property
    def counts_rows(self) -> bool:
        """Whether it holds unique whole numbers that are dense, in order or of one length."""
        if len(self.texts) < 20 or self.unique_share < 0.99:
            return False
        if not all(re.fullmatch("[0-9]+", text) for text in self.texts):
            return False
        dense = max(self.numbers) - min(self.numbers) < 10 * len(self.texts)
        in_sequence = abs(np.mean(np.sign(np.diff(self.numbers)))) > 0.9
        one_length = len({len(text) for text in self.texts} - set(range(6))) == 1
        return dense or bool(in_sequence) or one_length


def _columns(records: list[Record]) -> list[_Column]:
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for record in records:
        for name, value in flattened(record):
            present = texts[name]
            with suppress(InvalidValueError):
                if text := text_of(value):
                    present.append(text)
    return [_Column(name, values, len(records)) for name, values in texts.items()]


def _role(column: _Column) -> str:
    """Return a key of [events], "label", or the reason for leaving the column out."""
    words, name = column.words, column.name
    if words & _LABEL or (words in ({"class"}, {"y"}) and len(column.distinct) <= 50):
        return "label"
    if not column.texts or not name:
        return "no name, or no single values"
    if words & {"id", "uuid"} and words <= _EVENT | ID_WORDS:
        # An id that is not the event's own would drop real events as duplicates.
        return "id" if column.unique_share >= 0.5 else "an id that repeats"
    if words & (_PAYERS | _OTHERS) and words <= _OF_ENTITIES:
        return "entities"
    if _is_time(column):
        return "time" if column.complete else "a time that is often missing"
    if column.named_like_id and not _is_quantity(column):
        return "entities" if 0.01 < column.unique_share < 0.5 else "looks like an id"
    if words and words <= _TIME | _EVENT and not column.numbers:
        return "named like a time, but neither a date nor an epoch number"
    return _role_by_values(column)


def _is_time(column: _Column) -> bool:
    if not column.numbers:
        return bool(column.times)
    # A numeric "time" could be a duration, unless it is in order or as large as an epoch.
    if column.words & _TIME and are_compact_dates(column.texts):
        return True
    steps = np.diff([column.numbers[0], *column.numbers])
    in_order = max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9
    named = column.words <= _TIME | _EVENT and bool(column.words)
    return named and bool(in_order or min(column.numbers) > 1e8)


def _is_quantity(column: _Column) -> bool:
    """Tell a count, such as `num_items`, from an id, such as `policy_number`."""
    words = words_of(column.name)
    return bool({"num", "number", "no"} & set(words[:-1])) and "id" not in words


def _role_by_values(column: _Column) -> str:
    lower = {text.lower() for text in column.distinct}
    # A rare label may not have come up in the sample at all.
    asks = bool(column.words & {"is", "has", "was", "flag"}) and lower == {"0"}
    if asks or any(lower <= pair and lower not in ({"0"}, {"1"}) for pair in _ANSWERS):
        return "two values, so it could be a label"
    if column.counts_rows and not column.words & {"amount", "amt"}:
        return "looks like an id"
    padded = any(re.match("0[0-9]", text) for text in column.distinct)
    if column.numbers and not padded and not column.words & _CODES:
        return "numbers"
    few = len(column.distinct) <= _MOST_CATEGORIES and column.unique_share <= 0.5
    return "categories" if few else "too many different values for a category"


def infer_fields(
    records: list[Record],
    given: Fields,
    label: str | None = None,
    barred: Callable[[str], bool] = lambda _: False,
) -> InferredFields:
    """Complete `given`, which may name an id and a time, from a sample of `records`."""
    columns = [c for c in _columns(records) if c.name not in (*given.names, label)]
    by_role: defaultdict[str, list[_Column]] = defaultdict(list)
    for column in columns:
        by_role["barred" if barred(column.name) else _role(column)].append(column)

    def choose(role: str, count: int, preferred: set[str]) -> list[str]:
        ranked = sorted(by_role.pop(role, []), key=lambda column: not column.words & preferred)
        by_role[f"a further candidate for {role}"] = ranked[count:]
        return [column.name for column in ranked[:count]]

    chosen: dict[str, Any] = {
        "id": given.id or next(iter(choose("id", 1, _EVENT)), None),
        "time": given.time or next(iter(choose("time", 1, _EVENT | {"timestamp"})), None),
        "entities": choose("entities", _MOST_ENTITIES, _PAYERS),
    }
    numbers = by_role.pop("numbers", [])
    amounts = (c.name for words in _AMOUNT for c in numbers if c.words & words and c.complete)
    chosen["amount"] = next(amounts, None)
    chosen["numbers"] = [column.name for column in numbers if column.name != chosen["amount"]]
    chosen["categories"] = [column.name for column in by_role.pop("categories", [])]
    if len(chosen["numbers"]) + len(chosen["categories"]) > MOST_FIELDS - _MOST_ENTITIES - 3:
        raise OddwatchError(f"there are too many fields; name at most {MOST_FIELDS} under [events]")

    by_role["looks like a label"] = labels = by_role.pop("label", [])
    reasons = {column.name: reason for reason, group in by_role.items() for column in group}
    left_out = {column.name: reasons[column.name] for column in columns if column.name in reasons}
    binary = (column.name for column in labels if len(column.distinct) <= 2)
    return InferredFields(Fields(**chosen), left_out, label or next(binary, None))
