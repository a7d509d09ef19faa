"""Says in plain words why a feature stands out."""

from typing import Any

from dataflows.core.currencies import exponent
from dataflows.core.directions import only_function
from dataflows.core.durations import in_words
from dataflows.core.expressions import Aggregate, Expression
from dataflows.core.fields import Fields
from dataflows.core.names import noun, plural, short_name
from dataflows.core.sources import FeatureSource
from dataflows.privacy.control_characters import quoted, spelled_out
from detectors.entities.habits import DAY_PARTS, Signal
from detectors.entities.history import LabelFeature
from detectors.entities.velocity import Velocity

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_RARE = 0.02
_LONGEST_CODE = 12


def figure(value: float) -> str:
    """Format a number with four significant digits, or as a whole number if it is large.

    >>> figure(0.012344), figure(1234567.8)
    ('0.01234', '1,234,568')
    """
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def money(value: float, currency: str = "") -> str:
    """Format an amount with its currency's decimal places.

    >>> money(1234.5), money(1234.5, "JPY")
    ('1,234.50', '1,234 JPY')
    """
    places = exponent(currency) if currency else 2
    digits = f"{value:,.{places}f}" if 10**-places <= abs(value) < 1e15 else figure(value)
    return f"{digits} {spelled_out(currency[:_LONGEST_CODE])}".rstrip()


def duration(seconds: float) -> str:
    """Format a duration in the largest unit of which it holds at least two.

    >>> duration(90), duration(3600), duration(259200)
    ('90 seconds', '60 minutes', '3 days')
    """
    unit, length = next((u for u in _UNITS if seconds >= 2 * u[1]), _UNITS[-1])
    return f"{seconds / length:.0f} {unit}s" if seconds >= 2 else f"{seconds:.2g} seconds"


class Wording:
    """Words the reasons of one event, whose amounts are in its own `currency`."""

    def __init__(self, fields: Fields, currency: str) -> None:
        self._fields, self._currency = fields, currency
        self._events = "payments" if fields.amount else "events"

    def _name(self, field: str) -> str:
        return short_name(field, self._fields.names)

    def _amount(self, amount: float, baseline: str, typical: float) -> str:
        comparison = "above" if abs(amount) > typical else "below"
        if typical > 0 and abs(amount) >= 1.5 * typical:
            ratio = abs(amount) / typical
            comparison = f"{ratio:.1f}×" if ratio < 10 else f"{figure(round(ratio))}×"
        shown, usual = money(amount, self._currency), money(typical, self._currency)
        return f"amount {shown} is {comparison} {baseline} {usual}"

    def breach(self, values: list[tuple[FeatureSource, Any]]) -> str:
        shown = (
            self._name(s.field) + ("" if s.sensitive else f" {value:.10g}")
            for s, value in values
            if s.kind in ("amount", "number")
        )
        return f"{', '.join(shown)}: these do not add up as they do in other events"

    def phrase(self, source: FeatureSource, value: Any, typical: float | None) -> str:
        """Word one reason as part of an alert's message."""
        name = self._name(source.field)
        if source.sensitive:
            return f"{name} is unusual"
        if source.kind == "feature" and source.expression:
            return self._feature(source.field, source.expression, value, typical)
        if source.kind == "category":
            if typical is None or typical >= _RARE:
                return f"{name} is {quoted(value)}"
            return f"{name} {quoted(value)} is rare ({typical:.2%} of recent events)"
        if typical is None:
            return f"{name} is {figure(value)}"
        match source.kind:
            case "amount":
                return self._amount(value, "the usual", typical)
            case "category_amount":
                return self._amount(value, f"this {noun(source.field)}'s usual", typical)
            case "number":
                return _against_usual(name, value, typical)
            case "hour":
                zone = "local time" if self._fields.zone or self._fields.time else "UTC"
                return f"between {value:02.0f}:00 and {value + 24 // DAY_PARTS:02.0f}:00 {zone}"
            case "history":
                return self._history(source, value, typical)
            case "fraud_share":
                whose = " and ".join(noun(part) for part in (source.field, source.other) if part)
                return f"over {value:.0%} of the labelled {self._events} of this {whose} were fraud"
        if isinstance(source.signal, Velocity):
            return self._velocity(source, value)
        return self._habit(source, value, typical)

    def _feature(
        self, name: str, expression: Expression, value: float, typical: float | None
    ) -> str:
        if only_function(expression) not in (None, "previous"):
            (aggregate,) = expression.aggregates.values()
            if all(part.field for part in (*aggregate.by, aggregate.value) if part):
                text = self._aggregate(aggregate, value)
                return text if _where(aggregate) in (None, "declined") else f"{name}: {text}"
        if expression.kind == "truth":
            return name if value else f"not {name}"
        return (
            f"{name} is {figure(value)}"
            if typical is None
            else _against_usual(name, value, typical)
        )

    def _aggregate(self, aggregate: Aggregate, value: float) -> str:
        *owners, last = (noun(str(part.field)) for part in aggregate.by)
        this = f"this {' and '.join([*owners, last])}"
        field = str(aggregate.value and aggregate.value.field)
        period = f"in {in_words(aggregate.within)}"
        match aggregate.function:
            case "is_new":
                whose = f" for this {' and '.join(owners)}" if owners else ""
                return f"a {'new' if value else 'known'} {last}{whose}"
            case "age":
                return f"{this} was first seen {duration(value)} ago" if value else f"{this} is new"
            case "count":
                counted = "declines" if _where(aggregate) == "declined" else self._events
                return f"{value:,.0f} {counted if value != 1 else counted[:-1]} for {this} {period}"
            case "distinct":
                counted = noun(field) if value == 1 else plural(noun(field))
                return f"{value:,.0f} {counted} on {this} {period}"
        size = money(value) if field == self._fields.amount else figure(value)
        kind = {"sum": "total", "mean": "mean", "min": "smallest", "max": "largest"}[
            aggregate.function
        ]
        return f"{kind} {self._name(field)} {size} for {this} {period}"

    def _velocity(self, source: FeatureSource, value: float) -> str:
        this = f"this {noun(source.field)}"
        if source.expression:
            (aggregate,) = source.expression.aggregates.values()
            return self._aggregate(aggregate, value)
        match source.signal:
            case Velocity.EVENTS:
                return f"{this} has had {value:.0f} earlier {self._events}"
            case Velocity.GAP:
                return f"{duration(value)} since {this}'s last event"
            case Velocity.PREVIOUS_AMOUNT:
                return f"{this}'s previous amount was {money(value, self._currency)}"
            case Velocity.LARGE_RUN:
                return f"about {value:.0f} large amounts for {this} lately"
            case Velocity.NEW:
                return f"a new {self._name(str(source.other))} for {this}"
            case Velocity.KILOMETRES:
                return f"{value:,.0f} km from {this}'s last place"
        return f"{this} would have travelled at {value:,.0f} km/h"

    def _history(self, source: FeatureSource, value: float, typical: float) -> str:
        this = f"this {noun(source.field)}"
        match source.signal:
            case LabelFeature.OVER_GENUINE:
                return self._amount(value, f"{this}'s genuine mean of", typical)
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

    def _habit(self, source: FeatureSource, value: float, typical: float) -> str:
        this, events = f"this {noun(source.field)}", self._events
        match source.signal:
            case Signal.AMOUNT:
                return self._amount(value, f"{this}'s usual", typical)
            case Signal.BURST:
                whose = "" if source.field == self._fields.payer else f" for {this}"
                return f"{value:.0f} {events} in 10 minutes{whose}"
            case Signal.DAILY_COUNT:
                return f"{value:.0f} {events} in a day against {this}'s usual {typical:.0f}"
            case Signal.DAILY_SPEND:
                spent, usual = money(value, self._currency), money(typical, self._currency)
                return f"{spent} in a day against {this}'s usual {usual}"
            case Signal.SILENCE:
                return f"first event of {this} in {duration(value)}"
            case Signal.NEW_COUNTERPARTS:
                other = noun(str(self._fields.counterpart_of(source.field)))
                run = f"{value:.0f} new {plural(other)} in a row" if value > 1 else f"a new {other}"
                return f"{run} for {this}"
        return f"an unusual time of day for {this}"


def _where(aggregate: Aggregate) -> str | None:
    return aggregate.where.text if aggregate.where else None


def _against_usual(name: str, value: float, typical: float) -> str:
    side = "above" if value > typical else "below"
    return f"{name} {figure(value)} is {side} the usual {figure(typical)}"
