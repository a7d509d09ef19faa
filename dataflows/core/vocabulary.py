"""Compiles features and rules in the terms of one configuration, and says what they depend on."""

from collections.abc import Mapping
from functools import cached_property

from dataflows.core.expressions import Aggregate, Expression, Kind, spelled_field
from dataflows.core.fields import Fields, compiled


class Vocabulary:
    """The names that features and rules can use, beside those of a record's other fields.

    A *meaning* is a text that changes whenever the values that it stands for would. State is kept
    under meanings, so that a changed configuration restarts only what it has to.
    """

    def __init__(self, fields: Fields, features: Mapping[str, str], base: str | None) -> None:
        """`base` is the currency to which amounts are converted, if there are rates."""
        self.fields, self.base, self._texts = fields, base, dict(features)
        # A derived field with a role is read from its column, where an amount is converted.
        self._derived = tuple(pair for pair in fields.definitions if pair[0] not in fields.names)
        self.conditions = fields.conditions.keys() - {"keep"}

    def expression(self, text: str, kind: Kind | None = None) -> Expression:
        """Compile a feature. Without a `kind`, a field that is not known to be a number is text."""
        fields, named = self.fields, self._derived + tuple(self._texts.items())
        if kind is None:
            numbers = fields.time, *fields.numeric, *(fields.location or ())
            kinds = _numbers(*filter(None, numbers), *self.conditions)
            kind = compiled(text, None, named, kinds, may_aggregate=True).kind
        return compiled(text, kind, named, _numbers(*self.conditions), may_aggregate=True)

    @cached_property
    def features(self) -> dict[str, Expression]:
        return {name: self.expression(text) for name, text in self._texts.items()}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Whether each feature and condition is read as text or as a number."""
        kinds = dict(_numbers(*self.conditions, *self.features))
        return kinds | {name: "text" for name, x in self.features.items() if x.kind == "text"}

    def rule(self, text: str, kind: Kind = "truth") -> Expression:
        return compiled(text, kind, self._derived, tuple(sorted(self.kinds.items())))

    def placeholder(self, name: str, *, numeric: bool) -> Expression:
        """Compile a name in a rule's message. A field is shown as text, unless it is `numeric`."""
        is_number = numeric or name in self.fields.numeric or self.kinds.get(name) == "number"
        return self.rule(spelled_field(name), "number" if is_number else "text")

    def meaning(self, field: str | None) -> str:
        fields = self.fields
        if field in self.conditions:
            return f"{field} = {fields.conditions[field].definition}"
        parts = [str(field)]
        if field in (derived := fields.derived):
            parts.append(derived[field].definition)
        if field and field == fields.amount and fields.minor_units:
            parts.append(f"in minor units {sorted(fields.exponents.items())}")
        if field and field == fields.amount and fields.currency:
            parts.append(f"in {self.base or 'each'} of {self.meaning(fields.currency)}")
        return " ".join(parts)

    def meaning_of(self, expression: Expression | None) -> str:
        if expression is None:
            return ""
        inputs = (self.meaning(name) for name in expression.names)
        is_local = any(kind == "local" for _, kind in expression.inputs)
        zone = [f"in {self.fields.zone}"] * is_local
        refunds = [self.meaning("refund")] * any(
            map(self.skips_refunds, expression.aggregates.values())
        )
        return " | ".join([expression.definition, *inputs, *zone, *refunds])

    def reads_amount(self, aggregate: Aggregate) -> bool:
        return aggregate.value is not None and self.fields.amount in aggregate.value.names

    def is_by_currency(self, aggregate: Aggregate) -> bool:
        """Return whether it is kept for each currency apart, because amounts have no rates."""
        return bool(self.reads_amount(aggregate) and self.fields.currency and not self.base)

    def skips_refunds(self, aggregate: Aggregate) -> bool:
        """Return whether it is about spending: of the amount, with no filter on refunds."""
        if not (self.reads_amount(aggregate) and self.fields.refund):
            return False
        telling = {"refund", *self.fields.conditions["refund"].names} - {self.fields.amount}
        return aggregate.where is None or telling.isdisjoint(aggregate.where.names)


def _numbers(*names: str) -> tuple[tuple[str, Kind], ...]:
    return tuple((name, "number") for name in sorted(names))
