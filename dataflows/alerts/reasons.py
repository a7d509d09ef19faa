"""Finds the features behind an alert, with the values that a person would check."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dataflows.alerts.wording import Wording
from dataflows.core.batches import Explanation, ScoredBatch
from dataflows.core.events import Events
from dataflows.core.schema import FeatureSchema
from dataflows.core.sources import FeatureSource
from detectors.arrays import Floats, Ints
from detectors.entities.habits import VALUE, Readings, Signal
from detectors.entities.history import LONG_AGO, LabelFeature
from detectors.entities.velocity import Velocity
from detectors.stream.adjustments import unadjusted
from detectors.stream.model import Model

# Set by judgement, to keep alerts short.
_MOST_REASONS = 5
_LEAST_SHARE = 0.03
_MOST_PHRASES = 3
_LEAST_SPOKEN_SHARE = 0.1
_SEVERAL = 1.5  # large amounts, which fade with age
_LEAST_FRAUD_SHARE = 0.011  # a key without labels has 0.01


class Reason(NamedTuple):
    source: FeatureSource
    value: Any
    typical: float | None
    share: float

    def as_json(self) -> dict[str, Any]:
        return {
            "feature": self.source.name,
            "value": None if self.source.sensitive else self.value,
            "typical": None if self.source.sensitive else self.typical,
            "share": round(self.share, 3),
        }


def reasons(
    schema: FeatureSchema, scored_batch: ScoredBatch, model: Model, rows: Ints, events: Events
) -> Iterator[list[Reason]]:
    """Yield the main reasons, largest first, for each of `rows`, whose `events` are given."""
    features = scored_batch.judged.take(rows, axis=1)
    readings = [readings[rows] for readings in scored_batch.profiled.readings]
    plain = scored_batch.profiled.features.take(rows, axis=1)
    facts = _Facts(
        schema,
        events,
        readings,
        unadjusted(schema.features, model.typical(features), plain, features),
    )
    explained = [scored_batch.explanations.get(row) for row in rows.tolist()]
    # The distance is no reason in itself, so its share goes to the features behind it.
    p, shares = len(schema.sources), np.zeros((len(rows), len(schema.classifier_sources)))
    shares[:, p] = 1
    for event, explanation in enumerate(explained):
        if explanation:
            shares[event] = explanation.shares
    shares[:, :p] += shares[:, p, None] * model.shares(features).T
    shares[:, p] = 0
    _merge_single_large_amounts(schema, readings, shares)
    rankings = np.argsort(-shares, axis=1, kind="stable")[:, :_MOST_REASONS]
    leading = np.take_along_axis(shares, rankings, axis=1)
    for event, ranked in enumerate(zip(rankings.tolist(), leading.tolist(), strict=True)):
        found: list[Reason] = []
        for index, share in zip(*ranked, strict=True):
            if share <= 0 or (found and share < _LEAST_SHARE):
                break
            if compared := facts.compare(event, index, explained[event]):
                found.append(Reason(schema.classifier_sources[index], *compared, share))
        yield found


def _merge_single_large_amounts(
    schema: FeatureSchema, readings: list[Readings], shares: Floats
) -> None:
    """Give the share of a run of just one large amount to that amount."""
    places = {source.name: index for index, source in enumerate(schema.sources)}
    for entity, own in zip(schema.fields.entities, readings, strict=True):
        if (run := places.get(f"{entity}.large_run")) is not None:
            single = own[:, schema.sources[run].reading, VALUE] < _SEVERAL
            shares[single, places[f"{entity}.amount"]] += shares[single, run]
            shares[single, run] = 0


class _Facts:
    """The values behind the features of some events."""

    def __init__(
        self, schema: FeatureSchema, events: Events, readings: list[Readings], typical: Floats
    ) -> None:
        self._schema, self._fields, self._typical = schema, schema.fields, typical
        names = self._fields.numeric + self._fields.categories
        self._values = {name: events.column(name).to_pylist() for name in names}
        self._events, self._exchange = events, events.exchange.tolist()
        self._readings = dict(zip(self._fields.entities, readings, strict=True))

    def compare(
        self, event: int, index: int, explanation: Explanation | None
    ) -> tuple[Any, float | None] | None:
        """Return a feature's value and its typical value, or None if it has nothing to show."""
        source = self._schema.classifier_sources[index]
        if source.kind in ("entity", "reading"):
            departure, value, usual = self._readings[source.field][event, source.reading].tolist()
            # A departure of 0 has a share only because correlated features moved without it.
            if math.isnan(value) or (source.kind == "entity" and not abs(departure) > 0):
                return None
            if source.signal is Signal.AMOUNT:
                return self._amount(event), self._in_own_currency(event, usual)
            usual = 0 if math.isnan(usual) else usual
            if source.is_of_amounts and source.signal is not Velocity.LARGE_RUN:
                return self._in_own_currency(event, value), self._in_own_currency(event, usual)
            return _short(value), _short(usual)
        if source.kind == "category_amount":
            level = math.exp(self._events.computed(f"{source.field}.level")[event])
            return (
                None
                if math.isnan(level)
                else (self._amount(event), self._in_own_currency(event, level))
            )
        if source.kind == "feature":
            value, usual = (
                float(self._events.computed(source.name)[event]),
                float(self._typical[index, event]),
            )
            return (
                None if math.isnan(value) else (value, None if math.isnan(usual) else _short(usual))
            )
        if source.kind == "currency":
            return None
        if source.kind in ("amount", "number", "category"):
            value = self._values[source.field][event]
            usual = source.in_field_units(float(self._typical[index, event]))
            if value != value or value == "":
                return None
            if math.isnan(usual):
                return value, None
            if source.kind == "amount":
                return value, self._in_own_currency(event, usual)
            return value, usual if source.kind == "number" else _short(usual)
        assert explanation is not None
        value, usual = float(explanation.features[index]), float(explanation.typical[index])
        if source.kind == "fraud_share" and not value > max(usual, _LEAST_FRAUD_SHARE):
            return None
        if source.kind == "history" and not (value > 0 and value != LONG_AGO):
            return None
        if source.kind == "history" and source.signal is LabelFeature.OVER_GENUINE:
            return self._amount(event), _short(abs(self._amount(event)) / value)
        return None if math.isnan(value + usual) else (_short(value), _short(usual))

    def _in_own_currency(self, event: int, size: float) -> float:
        return _short(size / (self._exchange[event] or 1))

    def _amount(self, event: int) -> Any:
        return self._values[self._fields.numeric[0]][event]


def _short(number: float) -> float:
    """Round to six digits, because profiles are kept in single precision."""
    return float(f"{number:.6g}")


def message(schema: FeatureSchema, found: list[Reason], currency: str, *, breach: bool) -> str:
    """Word the leading reasons as one line, with one reason for each topic.

    Within a topic, an entity's reason is preferred to the overall amount, and the payer's to any
    other entity's. With `breach`, the reasons are the fields of a broken relation.
    """
    wording = Wording(schema.fields, currency)
    if breach:
        return wording.breach([(reason.source, reason.value) for reason in found])
    by_topic: dict[object, Reason] = {}
    for reason in [r for r in found if r.share >= _LEAST_SPOKEN_SHARE] or found[:1]:
        source, other = reason.source, by_topic.get(reason.source.topic)
        is_closer = other and source.field == schema.fields.payer != other.source.field
        if not other or other.source.kind.endswith("amount") or is_closer:
            by_topic[source.topic] = reason
    leading = list(by_topic.values())[:_MOST_PHRASES]
    phrases = [wording.phrase(r.source, r.value, r.typical) for r in leading]
    return "; ".join(phrases) or "an unusual combination of ordinary values"
