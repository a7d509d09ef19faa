"""Infers the conditions that tell declines, refunds and repeats from other payments."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dataflows.core.expressions import spelled_field
from detectors.arrays import Mask
from oddwatch.inputs import vocabulary as v
from oddwatch.inputs.columns import Column

_DECLINE = re.compile("fail|declin|refus|denied|deny|reject|blocked|insufficient|unsuccess", re.I)
_REFUND = re.compile("refund|revers|^returns?$", re.I)
_SUCCESS = re.compile("succe|authori[sz]|approved|completed|paid", re.I)
_NO_PAYMENT = re.compile("updated?$|dispute|chargeback|fraud|report", re.I)
_CAPTURE = re.compile("capture|settle|cancel", re.I)
_YES, _NO = {"true", "1", "yes", "y"}, {"false", "0", "no", "n"}
_APPROVALS = {"00", "000", "0", "08", "10", "11", "85"}  # among ISO 8583's response codes
_OF_EVENT = v.EVENT | {"code", "name", "auth", "is", "network", "issuer", "gateway", "processor"}
_MOST_KINDS = 60


class Condition(NamedTuple):
    """Holds where a field has one of some values or, if `negated`, any other."""

    column: Column
    values: list[str]
    negated: bool = False

    @property
    def rows(self) -> Mask:
        rows = self.column.among(self.values)
        return ~rows if self.negated else rows

    def __str__(self) -> str:
        field = spelled_field(self.column.name)
        single = len(self.values) == 1
        listed = json.dumps(self.values[0] if single else sorted(self.values), ensure_ascii=False)
        operators = ("==", "!=") if single else ("in", "not in")
        return f"{field} {operators[self.negated]} {listed}"


def _named(columns: list[Column], words: frozenset[str]) -> list[Column]:
    """Return the columns with few values that have one of `words` and describe the event."""
    found = [c for c in columns if c.words & words and c.words <= words | _OF_EVENT]
    found = [column for column in found if 0 < len(column.distinct) <= _MOST_KINDS]
    return sorted(found, key=lambda column: column.name.count("."))


def _matching(column: Column, pattern: re.Pattern[str]) -> list[str]:
    return list(filter(pattern.search, column.distinct))


def event_type(columns: list[Column]) -> Column | None:
    """Return the field that says what a notification reports, such as "charge.succeeded"."""
    for column in _named(columns, v.KIND | {"event", "mti"}):
        if column.words == {"mti"} or any(
            text.endswith(("update", "updated")) for text in column.lower
        ):
            return column
        dotted = column.all_match(r"[A-Za-z_]+([.:/][A-Za-z_]+)+")
        if dotted or ("event" in column.words and not column.words & v.IDENTIFIER):
            return column
    return None


def keep(kind: Column, payment: Column | None, amount: Column | None) -> Condition | None:
    """Leave out the types of event that report no payment, or one that another type reports."""
    rows = {value: np.flatnonzero(kind.among([value])) for value in sorted(kind.distinct)}
    dropped = _matching(kind, _NO_PAYMENT)
    # ISO 8583 repeats a request, such as 0100, in its response, 0110.
    dropped += [
        value
        for value in rows
        if re.sub("^([0-2][1-4])0(.)$", r"\g<1>1\2", value) in rows.keys() - {value}
    ]
    if amount:
        dropped += [value for value in rows if np.isnan(amount.values[rows[value]]).all()]
    if any(re.search("authori[sz]", value, re.I) for value in rows):
        dropped += [value for value in _matching(kind, _CAPTURE) if not _REFUND.search(value)]
    reported: set[str] = set()

    def rank(value: str) -> tuple[bool, bool, int]:
        return not _DECLINE.search(value), not _SUCCESS.search(value), -len(rows[value])

    for value in sorted(rows, key=rank) if payment else ():
        if payment and value not in dropped and not _REFUND.search(value):
            ids = [payment.cells[row] for row in rows[value]]
            if not _DECLINE.search(value) and sum(map(reported.__contains__, ids)) > len(ids) / 2:
                dropped.append(value)
            else:
                reported.update(filter(None, ids))
    dropped = sorted(set(dropped))
    return Condition(kind, dropped, negated=True) if 0 < len(dropped) < len(rows) else None


def declined(columns: list[Column]) -> Condition | None:
    return next((found for found in _declines(columns) if found.values), None)


def _declines(columns: list[Column]) -> Iterator[Condition]:
    statuses = _named(columns, v.STATUS)
    yield from (Condition(column, _matching(column, _DECLINE)) for column in statuses)
    for column in statuses:
        approvals = sorted(column.distinct & _APPROVALS)
        is_code = column.words & {"response", "resp", "code"} and column.all_match("[0-9A-Z]{1,3}")
        if is_code and column.among(approvals).sum() > len(column.texts) / 2:
            yield Condition(column, approvals, negated=True)
    yield from _flags(columns, v.DECLINED, _YES)
    yield from _flags(columns, v.APPROVED, _NO)
    for column in _named(columns, v.KIND | {"event"}):
        yield Condition(column, _matching(column, _DECLINE))


def _flags(columns: list[Column], words: frozenset[str], answers: set[str]) -> Iterator[Condition]:
    for column in _named(columns, words):
        if column.lower <= _YES | _NO:
            yield Condition(column, [text for text in column.distinct if text.lower() in answers])


def refund(columns: list[Column]) -> Condition | None:
    """Look at kinds of event only: a status of "refunded" is the later fate of a payment."""
    found = [Condition(c, _matching(c, _REFUND)) for c in _named(columns, v.KIND | {"event"})]
    found += _flags(columns, frozenset(["refund"]), _YES)
    for column in columns:
        if column.words == {"processing", "code"}:  # of ISO 8583
            found.append(Condition(column, _matching(column, re.compile("^20[0-9]{4}$"))))
    return max((c for c in found if c.values), key=lambda c: c.rows.sum(), default=None)


def restates(column: Column, condition: Condition) -> bool:
    """Return whether a column says no more than where the condition holds."""
    rows = condition.rows
    inside, outside = set(column.only(rows).cells), set(column.only(~rows).cells)
    return rows.sum() >= 3 and len(outside) == 1 and inside.isdisjoint(outside)
