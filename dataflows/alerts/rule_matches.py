"""Describes the events that match a rule."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dataflows.alerts.details import details_of, texts_of
from dataflows.alerts.wording import figure, money
from dataflows.core.events import position
from dataflows.features.values import EventValues
from dataflows.privacy.control_characters import spelled_out
from dataflows.privacy.redactor import Redactor
from dataflows.settings.payments import Rule
from detectors.arrays import Ints, Mask
from detectors.collective.watcher import Pattern

RULE = "rule"
_LONGEST_VALUE = 100  # characters in a message


@dataclass(frozen=True)
class RuleMatch(Pattern):
    clock: int = 0
    misdated: bool = False


def rule_matches(
    name: str,
    rule: Rule,
    values: EventValues,
    moments: tuple[Ints, Ints, Mask],
    muted_fields: list[str],
    redactor: Redactor,
) -> Iterator[RuleMatch]:
    """Describe each event of `values`. `moments` has their rows, clocks, and which are misdated."""
    events, shown = values.events, dict[str, list[Any]]()
    for field, kind in rule.condition.inputs:
        # A sensitive field may be shown only as text, which is hashed later.
        if field not in shown if kind == "text" else not redactor.is_sensitive(field):
            shown[field] = values(field, "time" if kind == "local" else kind).tolist()
    contexts = texts_of(values, [*events.fields.textual, *muted_fields])
    identities, details = events.identities(timed=True), details_of(values)
    messages = _messages(rule, values, redactor) if rule.message else None
    places = map(position, events.partition.tolist(), events.offset.tolist())
    for i, (event_id, place) in enumerate(zip(events.ids().to_pylist(), places, strict=True)):
        reasons = [_reason(field, column[i], len(shown)) for field, column in shown.items()]
        yield RuleMatch(
            row=int(moments[0][i]),
            identity=f"{name} {identities[i]}",
            message=messages[i] if messages else f"matches the rule {name}",
            about={
                field: contexts[i][field]
                for field in events.fields.entities
                if field in contexts[i]
            },
            severity=rule.settings.severity,
            details={"event_id": event_id, "position": place, "reasons": reasons, RULE: name}
            | details[i],
            context=contexts[i],
            clock=int(moments[1][i]),
            misdated=bool(moments[2][i]),
        )


def _reason(field: str, value: Any, count: int) -> dict[str, Any]:
    known = value if value == value else None  # NaN is missing
    return {"feature": field, "value": known, "typical": None, "share": round(1 / count, 3)}


def _messages(rule: Rule, values: EventValues, redactor: Redactor) -> list[str]:
    messages = [""] * len(values.events)
    for text, name, form in rule.message:
        column = values.of(rule.placeholders[name]).tolist() if name else [None] * len(messages)
        filled = (_filled(name, form, value, values, redactor) if name else "" for value in column)
        messages = [start + text + end for start, end in zip(messages, filled, strict=True)]
    return messages


def _filled(name: str, form: str, value: Any, values: EventValues, redactor: Redactor) -> str:
    if value != value or value == "":
        return "unknown"
    if isinstance(value, str):
        return spelled_out(" ".join(redactor.shown(name, value)[:_LONGEST_VALUE].split()))
    if redactor.is_sensitive(name) or isinstance(redactor.shown(name, value), str):
        return "hidden"
    if form:
        return format(int(value) if form == "," and value.is_integer() else value, form)
    return money(value) if name == values.events.fields.amount else figure(value)
