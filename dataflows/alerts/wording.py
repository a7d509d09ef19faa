"""Says in plain words why a feature stands out."""

import re
from functools import cache
from typing import Any

from dataflows.core.fields import Fields
from dataflows.core.schema import FeatureSource
from dataflows.privacy.control_characters import quoted
from detectors.entities.habits import DAY_PARTS, Signal
from detectors.entities.history import LabelFeature

ID_WORDS = {"id", "uuid", "key", "no", "num", "number", "hash", "token", "ref"}
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_RARE = 0.02


def words_of(name: str) -> list[str]:
    """The words in a field's name.

    >>> words_of("payer.cardID"), words_of("TX_AMOUNT")
    (['payer', 'card', 'id'], ['tx', 'amount'])
    """
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


@cache
def noun(field: str) -> str:
    """Return what to call the entity in a field: "CUSTOMER_ID" holds a customer."""
    return " ".join(word for word in words_of(field) if word not in ID_WORDS) or "entity"


def figure(value: float) -> str:
    """Format a number with four significant digits, or as a whole number if it is large.

    >>> figure(0.012344), figure(1234567.8)
    ('0.01234', '1,234,568')
    """
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def money(value: float) -> str:
    return f"{value:,.2f}" if 0.01 <= abs(value) < 1e15 else figure(value)


def duration(seconds: float) -> str:
    """Format a duration in the largest unit of which it holds at least two.

    >>> duration(90), duration(3600), duration(259200)
    ('90 seconds', '60 minutes', '3 days')
    """
    unit, length = next((u for u in _UNITS if seconds >= 2 * u[1]), _UNITS[-1])
    return f"{seconds / length:.0f} {unit}s" if seconds >= 2 else f"{seconds:.2g} seconds"


def _compared_amount(amount: float, baseline: str, typical: float) -> str:
    comparison = "above" if abs(amount) > typical else "below"
    if typical > 0 and abs(amount) >= 1.5 * typical:
        ratio = abs(amount) / typical
        comparison = f"{ratio:.1f}×" if ratio < 10 else f"{figure(round(ratio))}×"
    return f"amount {money(amount)} is {comparison} {baseline} {money(typical)}"


def phrase(source: FeatureSource, fields: Fields, value: Any, typical: float | None) -> str:
    """Word one reason as part of an alert's message."""
    if source.sensitive:
        return f"{source.field} is unusual"
    if source.kind == "category":
        if typical is None or typical >= _RARE:
            return f"{source.field} is {quoted(value)}"
        return f"{source.field} {quoted(value)} is rare ({typical:.2%} of recent events)"
    if typical is None:
        return f"{source.field} is {figure(value)}"
    match source.kind:
        case "amount":
            return _compared_amount(value, "the usual", typical)
        case "number":
            side = "above" if value > typical else "below"
            return f"{source.field} {figure(value)} is {side} the usual {figure(typical)}"
        case "hour":
            return f"between {value:02.0f}:00 and {value + 24 // DAY_PARTS:02.0f}:00 UTC"
        case "history":
            return _history(source, value, typical)
    return _habit(source, fields, value, typical)


def _history(source: FeatureSource, value: float, typical: float) -> str:
    this = f"this {noun(source.field)}"
    match source.signal:
        case LabelFeature.OVER_GENUINE:
            return _compared_amount(value, f"{this}'s genuine mean of", typical)
        case LabelFeature.LARGE_AMOUNTS:
            return f"other large amounts for {this} lately"
        case LabelFeature.FRAUD_RUN:
            last = f"{value:.0f} labelled events were" if value > 1 else "labelled event was"
            return f"{this}'s last {last} fraud"
        case LabelFeature.FRAUD_RUN_DAYS:
            return f"{this}'s run of frauds began {duration(value * 86400)} ago"
        case LabelFeature.DAYS_SINCE_FRAUD:
            return f"{this} had a fraud {duration(value * 86400)} ago"
    return f"{this} has had known frauds"


def _habit(source: FeatureSource, fields: Fields, value: float, typical: float) -> str:
    this, is_payer = f"this {noun(source.field)}", source.field == fields.payer
    events, whose = "payments" if fields.amount else "events", "" if is_payer else f" for {this}"
    match source.signal:
        case Signal.AMOUNT:
            return _compared_amount(value, f"{this}'s usual", typical)
        case Signal.BURST:
            return f"{value:.0f} {events} in 10 minutes{whose}"
        case Signal.DAILY_COUNT:
            return f"{value:.0f} {events} in a day against {this}'s usual {typical:.0f}"
        case Signal.DAILY_SPEND:
            return f"{money(value)} in a day against {this}'s usual {money(typical)}"
        case Signal.SILENCE:
            return f"first event of {this} in {duration(value)}"
        case Signal.NEW_COUNTERPARTS:
            other = noun(fields.entities[1 if is_payer else 0])
            run = f"{value:.0f} new {other}s in a row" if value > 1 else f"a new {other}"
            return f"{run} for {this}"
    return f"an unusual time of day for {this}"
