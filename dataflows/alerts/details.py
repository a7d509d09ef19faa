"""Collects the values of events that their alerts carry, and that mutes match."""

from collections.abc import Iterable
from typing import Any

from dataflows.features.values import EventValues


def texts_of(values: EventValues, names: Iterable[str]) -> list[dict[str, str]]:
    """Return each event's values of some fields, as text, without the missing ones."""
    columns = {name: values(name, "text").to_pylist() for name in names}
    rows = range(len(values.events))
    return [{name: texts[row] for name, texts in columns.items() if texts[row]} for row in rows]


def details_of(values: EventValues) -> list[dict[str, Any]]:
    """Return the keys `amount`, `currency` and `context` of each event's alert, as configured."""
    events, columns = values.events, dict[str, list[Any]]()
    if amount := events.fields.amount:
        columns["amount"] = events.number(amount).tolist()
    if events.fields.currency:
        columns["currency"] = [code or None for code in events.currencies.to_pylist()]
    if events.fields.show:
        columns["context"] = texts_of(values, events.fields.show)
    return [{key: column[row] for key, column in columns.items()} for row in range(len(events))]
