"""Infers the role of each field from its name and a sample of its values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflows.core.errors import OddwatchError
from dataflows.core.expressions import spelled_field
from dataflows.core.fields import MOST_FIELDS, Fields
from dataflows.core.notation import Notation
from dataflows.core.values import UNKNOWN_SCALE
from dataflows.decoding.columns import UNKNOWN_NOTATION
from dataflows.decoding.json_records import Record, Row
from dataflows.decoding.logical_types import BASE64, decimal_of
from dataflows.settings.operation import column_name
from dataflows.sources.files.spelling import spellings
from detectors.arrays import Mask
from oddwatch.inputs import event_kinds, money, parties, roles, times
from oddwatch.inputs import vocabulary as v
from oddwatch.inputs.columns import Column, columns_of
from oddwatch.inputs.event_kinds import Condition

_UNSCALED = "a decimal in base64 that is not in input.decimal_scale"


@dataclass(frozen=True)
class InferredFields:
    """The fields to use, and why each of the others is left out."""

    fields: Fields
    left_out: dict[str, str]
    label: str | None
    notes: list[str]  # what was assumed, or not found
    doubts: list[str]  # what the user must settle before the results can be trusted


def infer_fields(
    records: list[Record],
    given: Fields,
    label: str | None = None,
    barred: Callable[[str], bool] = lambda _: False,
    notation: Notation = UNKNOWN_NOTATION,
    taken: Iterable[str] = (),
) -> InferredFields:
    """Complete `given` from a sample of `records`, whose `taken` fields already have a role."""
    inside = tuple(f"{name}." for name in (given.id, given.time, *taken, label) if name)
    columns = [c for c in columns_of(records) if not f"{c.name}.".startswith(inside)]
    choice = _Choice([column for column in columns if not barred(column.name)], given)
    choice.decode(records, notation)
    choice.kinds_of_event(np.array([isinstance(r, Row) and r.is_update for r in records]))
    choice.money()
    choice.time(is_change_feed=any(isinstance(r, Row) and r.is_change for r in records))
    choice.id()
    choice.parties()
    choice.the_rest(nested=any(isinstance(value, dict) for value in records[0].values()))

    left_out = {column.name: "barred" for column in columns if barred(column.name)}
    left_out |= {column.name: reason for column, reason in choice.roles.items()}
    labels = (column for column, reason in choice.roles.items() if reason == roles.LABEL)
    label = label or next((c.name for c in labels if 0 < len(c.distinct) <= 2), None)
    fields = Fields(**choice.chosen)
    return InferredFields(fields, left_out, label, choice.notes, choice.doubts)


class _Choice:
    """Chooses the fields step by step. What stays in `roles` is left out, with its reason."""

    def __init__(self, columns: list[Column], given: Fields) -> None:
        self.chosen: dict[str, Any] = given.model_dump(exclude_unset=True, exclude_none=True)
        self.chosen = {key: value for key, value in self.chosen.items() if value != ()}
        self.roles: dict[Column, str] = {}
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self._columns, self._unscaled = columns, set[str]()
        self._amount: Column | None = None
        self._refund: Condition | None = None

    def _with_role(self, *wanted: str) -> list[Column]:
        return [column for column, role in self.roles.items() if role in wanted]

    def _leave_out(self, columns: Iterable[Column], reason: str) -> None:
        self.roles |= dict.fromkeys(columns, reason)

    def _use(self, columns: Iterable[Column]) -> list[str]:
        used = list(columns)
        self.roles = {column: role for column, role in self.roles.items() if column not in used}
        return [column.name for column in used]

    def decode(self, records: list[Record], notation: Notation) -> None:
        """Decode the base64 decimals that come without a schema, where their scale is given."""
        rows = (record for record in records if isinstance(record, Row))
        schemaless = notation.mark is None and any(r.is_change and not r.has_schema for r in rows)
        amounts = money.amounts(self._columns)
        for index, column in enumerate(self._columns):
            is_amount = column in amounts[:1]
            if (scale := notation.scale_of(column.name, is_amount=is_amount)) is not None:
                cells = [str(decimal_of(cell, scale)) for cell in column.cells]
                self._columns[index] = Column(column.name, cells, column.ordered_words)
            elif column.all_match(BASE64.pattern):
                padded = any(text.endswith("=") and len(text) <= 12 for text in column.distinct)
                if padded or (is_amount and schemaless and not column.is_numeric):
                    self._unscaled.add(column.name)

    def kinds_of_event(self, updates: Mask) -> None:
        """Infer the conditions. The other steps see only the first report of each payment."""
        columns = self._columns
        if kind := event_kinds.event_type(columns):
            amounts = money.amounts([column for column in columns if column.is_numeric])
            amount = max(amounts, key=lambda column: len(column.texts), default=None)
            payment = next(iter(_ids(filter(roles.names_event, columns), amount)), None)
            if keep := event_kinds.keep(kind, payment, amount):
                # A comparison is false where its field is missing.
                always = len(kind.texts) == len(kind.cells)
                or_missing = "" if always else f" or missing({spelled_field(kind.name)})"
                self.chosen.setdefault("keep", f"{keep}{or_missing}")
                columns, updates = [c.only(keep.rows) for c in columns], updates[keep.rows]
        declined, refund = event_kinds.declined(columns), event_kinds.refund(columns)
        conditions = {"declined": declined, "refund": refund}
        for column in columns:
            first = column.only(~updates) if 0 < updates.sum() < 0.9 * len(updates) else column
            role = _UNSCALED if column.name in self._unscaled else roles.role_of(first)
            if kind and column.name == kind.name:
                role = "the type of event"
            elif declined and column is not declined.column and role == "categories":
                role = "says again what is declined" if column.words & v.OF_DECLINE else role
            for key, condition in conditions.items():
                if condition and role == "categories" and event_kinds.restates(column, condition):
                    role = f"says again what is {'declined' if key == 'declined' else 'a refund'}"
            if refund and column is refund.column:
                self._refund = refund._replace(column=first)
            only_refunds = refund and len(column.distinct) <= len(refund.values) + 1
            used = (declined and column is declined.column) or (
                refund and column is refund.column and (only_refunds or role != "categories")
            )
            if not used:
                self.roles[first] = role
        for key, condition in conditions.items():
            if condition:
                self.chosen.setdefault(key, str(condition))

    def money(self) -> None:
        numbers = self._with_role("numbers")
        if not (found := self._amounts(numbers)):
            return
        self._amount = amount = found[0]
        self.chosen.setdefault("amount", *self._use([amount]))
        if self._refund and (amount.values[~self._refund.rows] < 0).any():
            self.chosen["refund"] += f" or {spelled_field(amount.name)} < 0"
        usable = self._with_role(
            "categories", "numbers", "too many different values for a category"
        )
        codes = money.currencies(usable, amount)
        currency = codes[0] if codes and codes[0].complete else None
        if currency and "currency" not in self.chosen:
            self._leave_out(codes, "a further currency")
            (self.chosen["currency"],) = self._use([currency])
            self._units(amount, currency)
        copies = [c for c in numbers if c is not amount and money.is_copy(c, amount, currency)]
        self._leave_out(copies, "a copy of the amount")
        rivals = [c for c in found[1:] if c not in copies and c.parent == amount.parent]
        if rivals and (money.rank_as_amount(amount) or 0) <= money.WELL_NAMED:
            self._doubt("amount", [amount, *rivals])

    def _amounts(self, numbers: list[Column]) -> list[Column]:
        """Return the given amount, or else the candidates for it with the best first."""
        if given := self.chosen.get("amount"):
            spelled = spellings([given, column_name(given)], [c.name for c in self.roles])
            return [column for column in self.roles if column.name in spelled.values()][:1]
        found = money.amounts([column for column in numbers if column.complete])
        self._doubt_unreadable_amount(found)
        if not (found or self.doubts):
            self.notes.append("Found no amount. If there is one, name it as events.amount.")
        # A bare table of figures has no spending to follow, and an amount's logarithm would hide
        # a sum that stops adding up.
        is_bare = not (self._with_role("time", "entities") or "time" in self.chosen)
        return [] if found and is_bare and money.is_sum_of(found[0], numbers) else found

    def _doubt_unreadable_amount(self, readable: list[Column]) -> None:
        filled = [c for c in self.roles if c.complete and self.roles[c] != roles.LABEL]
        for column in money.amounts(filled)[:1]:
            if column.name in self._unscaled:
                self.doubts.append(f"{column.name!r} is {UNKNOWN_SCALE}")
            elif not (readable or column.is_numeric) and money.rank_as_amount(column) in (0, 1):
                self.doubts.append(
                    f"{column.name!r} is named like the amount, but its values cannot be read "
                    "as numbers; correct them, or set events.amount to another field"
                )

    def _doubt(self, key: str, candidates: list[Column]) -> None:
        listed = " or ".join(repr(column.name) for column in candidates[:4])
        self.doubts.append(f"the {key} could be {listed}; set events.{key}")

    def _units(self, amount: Column, currency: Column) -> None:
        if "minor_units" in self.chosen:
            return
        if sign := money.sign_of_minor_units(amount, currency, self._columns):
            self.chosen["minor_units"] = True
            self.notes.append(
                f"Took {amount.name!r} to be in minor units, such as cents, since {sign}. "
                "If it is not, set events.minor_units = false."
            )
        elif amount.is_whole:
            self.notes.append(
                f"Took {amount.name!r} to be in whole units, such as dollars. "
                "If it counts cents, set events.minor_units = true."
            )

    def time(self, *, is_change_feed: bool) -> None:
        self._leave_out(
            (c for c in self._with_role("time") if c.words & v.OTHER_TIME), "not the event's time"
        )
        if is_change_feed:  # without a schema, a date is a bare count of days
            small = (c for c in self._with_role("time") if c.is_numeric and c.numbers.max() < 1e6)
            self._leave_out(small, "perhaps a count of days")
        found = sorted(self._with_role("time"), key=times.rank_as_time)
        self._leave_out(found, "a further time")
        if "time" in self.chosen:
            return
        columns = list(self.roles)
        parts = times.with_clock(found[0], columns) if found else times.from_calendar_parts(columns)
        if parts and len((time := times.combined(parts)).times):
            self.chosen["time"] = time.name
            self._use(parts)
        elif found:
            (self.chosen["time"],) = self._use(found[:1])
        tied = [c for c in found if times.rank_as_time(c) == times.rank_as_time(found[0])]
        if len(tied) > 1 and not tied[0].in_time_order and not tied[0].words <= v.TIME | v.EVENT:
            self._doubt("time", tied)

    def id(self) -> None:
        """Prefer the payment's id, which disputes name, unless it repeats more than another."""
        found = self._with_role("id")
        self._leave_out(found, "a further id")
        spent = {c: c.only(~self._refund.rows) if self._refund else c for c in found}
        # An id that is not the event's own would drop real events as duplicates.
        self._leave_out((c for c in found if spent[c].unique_share < 0.5), "an id that repeats")
        most = max((len(column.distinct) for column in spent.values()), default=0)
        for column in _ids(self._with_role("a further id"), self._amount):
            if "id" not in self.chosen and len(spent[column].distinct) >= 0.98 * most:
                (self.chosen["id"],) = self._use([column])

    def parties(self) -> None:
        found = self._with_role("entities")
        self._leave_out(found, "a further entity")
        entities = parties.entities(found)
        self.chosen.setdefault("entities", self._use(entities))
        if not entities:
            self.notes.append(
                "Found no entity, such as a card or an account, so no habits are learned. "
                "If there is one, name it in events.entities."
            )
        coordinates = list(filter(parties.is_coordinate, self._with_role("numbers")))
        self._leave_out(coordinates, "a further coordinate")
        pair = parties.location(coordinates, entities[0] if entities else None)
        if pair and "location" not in self.chosen:
            self.chosen["location"] = self._use(pair)

    def the_rest(self, *, nested: bool) -> None:
        if nested:  # a processor's events have many such fields
            constant = (c for c in self._with_role("categories") if len(c.distinct) == 1)
            self._leave_out(constant, "always the same")
        for role in ("numbers", "categories"):
            self.chosen[role] = self._use(self._with_role(role))
        room = MOST_FIELDS - parties.MOST_ENTITIES - 3
        if len(self.chosen["numbers"]) + len(self.chosen["categories"]) > room:
            raise OddwatchError(
                f"there are too many fields; name at most {MOST_FIELDS} under [events]"
            )


def _ids(columns: Iterable[Column], amount: Column | None) -> list[Column]:
    """Sort ids, with that of the payment before that of the message about it."""

    def rank(column: Column) -> tuple[bool, bool, int, bool]:
        beside = amount is not None and f"{amount.parent}.".startswith(f"{column.parent}.")
        of_message = bool(column.words & (v.EVENT - v.PAYMENT))
        depth = -len(column.parent) if beside else 0
        return not column.complete, of_message, depth, not column.words & v.PAYMENT

    return sorted(columns, key=rank)
