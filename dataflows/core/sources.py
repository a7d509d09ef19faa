"""Lists the features that the configured fields give, and where each comes from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from dataflows.core.expressions import Expression, spelled_field
from dataflows.core.fields import Fields
from dataflows.core.vocabulary import Vocabulary
from detectors.entities.fraud_shares import Share
from detectors.entities.habits import Signal
from detectors.entities.history import LabelFeature
from detectors.entities.velocity import MOST_CATEGORIES, MOST_COUNTS, PLAIN, Velocity

DetectorKind = Literal[
    "amount", "number", "category", "entity", "category_amount", "feature", "currency"
]
ClassifierKind = Literal["distance", "hour", "reading", "history", "fraud_share"]
_OF_AMOUNTS = {
    "AMOUNT",
    "DAILY_SPEND",
    "LARGE_RUN",
    "OVER_GENUINE",
    "LARGE_AMOUNTS",
    "FRAUD_AMOUNT",
    "PREVIOUS_AMOUNT",
}
# The signals whose plain values a classifier and rules get, beside their departures.
_READ = {"BURST", "DAILY_COUNT", "DAILY_SPEND", "DISTINCT", "DECLINES", "KILOMETRES", "SPEED"}
_MOST_SHARED, _MOST_PAIRED = 6, 3  # fields whose shares of fraud are followed


@dataclass(frozen=True)
class FeatureSource:
    """Where a feature comes from."""

    kind: DetectorKind | ClassifierKind
    field: str
    signal: Signal | Velocity | LabelFeature | Share | None = (
        None  # of an entity, or of its history
    )
    other: str | None = None  # the field whose values the signal counts
    reading: int = 0  # the signal's place among its entity's readings
    expression: Expression | None = None  # of a configured feature, or of the signal's count
    sensitive: bool = False  # a number that no output may show

    @cached_property
    def name(self) -> str:
        if self.kind == "category_amount":
            return f"{self.field}.amount"
        value = "value" if self.kind == "reading" else None
        signal = None if self.signal is None else self.signal.name.lower()
        parts = self.field, signal, self.other, value
        return ".".join(filter(None, parts))

    @cached_property
    def topic(self) -> str:
        """What the feature is about. A message mentions only one feature for each topic."""
        if self.kind in ("amount", "category_amount") or self.signal is LabelFeature.OVER_GENUINE:
            return Signal.AMOUNT.name
        if self.signal is not None and "FRAUD" in self.signal.name:
            return f"frauds of {self.field}"
        if self.signal is Velocity.DISTINCT:
            return f"{self.other} on {self.field}"
        if self.kind in ("entity", "reading") and self.signal is not None:
            return self.signal.name
        return self.name

    def in_field_units(self, value: float) -> float:
        """Convert a value of the feature back, undoing the cube root that an amount is given."""
        return value**3 if self.kind == "amount" else value

    @property
    def is_of_amounts(self) -> bool:
        if self.kind in ("amount", "category_amount"):
            return True
        return self.signal is not None and self.signal.name in _OF_AMOUNTS

    def meaning(self, vocabulary: Vocabulary) -> str:
        """Return a text that changes whenever the feature's values would."""
        fields, of = vocabulary.fields, vocabulary.meaning
        parts = [self.kind, "" if self.kind == "feature" else of(self.field)]
        parts += [self.signal.name] if self.signal is not None else []
        parts += [of(fields.amount)] * self.is_of_amounts
        parts += [vocabulary.meaning_of(self.expression)] if self.expression else []
        if self.signal is Signal.NEW_COUNTERPARTS:
            parts.append(of(fields.counterpart_of(self.field)))
        elif self.other and not self.expression:
            parts.append(of(self.other))
        elif self.signal in (Velocity.KILOMETRES, Velocity.SPEED):
            parts += map(of, fields.location or ())
        return "; ".join(parts)


def habit_sources(fields: Fields, entity: str, *, timed: bool) -> Iterator[FeatureSource]:
    available = {
        Signal.AMOUNT: fields.amount,
        Signal.DAILY_SPEND: timed and fields.amount,
        Signal.NEW_COUNTERPARTS: len(fields.entities) > 1,
    }
    for signal in Signal:
        if available.get(signal, timed):
            yield FeatureSource("entity", entity, signal, reading=signal)


def velocity_sources(vocabulary: Vocabulary, entity: str, *, timed: bool) -> list[FeatureSource]:
    """List an entity's signals from `velocity.py`, whose readings follow those of its habits."""
    fields, by = vocabulary.fields, f"by={spelled_field(entity)}"
    is_payer = entity == fields.payer
    signals: list[tuple[Velocity, str | None, str | None]] = [(Velocity.LARGE_RUN, None, None)]
    if timed:
        for other in fields.entities[1:MOST_COUNTS] if is_payer else fields.entities[:1]:
            text = f'distinct({spelled_field(other)}, {by}, within="1d")'
            signals.append((Velocity.DISTINCT, other, text))
        if fields.declined:
            signals.append((Velocity.DECLINES, None, f'count({by}, within="1h", where=declined)'))
    if is_payer:
        signals += ((Velocity.NEW, name, None) for name in fields.categories[:MOST_CATEGORIES])
        if fields.location and timed:
            signals += (Velocity.KILOMETRES, None, None), (Velocity.SPEED, None, None)
    sources = [
        FeatureSource(
            "entity", entity, signal, other, reading, vocabulary.expression(text) if text else None
        )
        for reading, (signal, other, text) in enumerate(signals, len(Signal) + len(PLAIN))
    ]
    return sources if fields.amount and timed else sources[1:]


def reading_sources(
    sources: list[FeatureSource], entity: str, *, timed: bool
) -> Iterator[FeatureSource]:
    """List an entity's plain values, given the detector's `sources`."""
    for source in sources:
        if source.field == entity and source.signal is not None and source.signal.name in _READ:
            yield replace(source, kind="reading")
    available = {Velocity.GAP: timed, Velocity.PREVIOUS_AMOUNT: sources[0].kind == "amount"}
    for reading, signal in enumerate(PLAIN, len(Signal)):
        if available.get(signal, True):
            yield FeatureSource("reading", entity, signal, reading=reading)


def share_groups(fields: Fields) -> list[tuple[str, ...]]:
    """List the fields and pairs whose shares of fraud are followed, the entities first."""
    singles = fields.entities + fields.categories[:_MOST_SHARED] * bool(fields.entities)
    partners = singles[1:][:_MOST_PAIRED]
    return [*((name,) for name in singles), *((singles[0], name) for name in partners)]
