"""Says which field of a record has which role."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from dataflows.core.errors import suggestion
from dataflows.core.expressions import Expression, Kind

MOST_FIELDS = 250
CONDITIONS = "keep", "refund", "declined"
Definitions = tuple[tuple[str, str], ...]  # names and the expressions that they stand for
Name = Annotated[str, Field(min_length=1)]


def first_repeated(names: Iterable[str | None]) -> str | None:
    """Return the first name that occurs more than once, if any does."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


class Section(BaseModel):
    """A table of the configuration."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Fields(Section):
    """The section [events], which gives each field of a record its role."""

    id: Name | None = None
    time: Name | None = None
    amount: Name | None = None
    entities: tuple[Name, ...] = Field(default=(), max_length=8)
    numbers: tuple[Name, ...] = ()
    categories: tuple[Name, ...] = ()
    currency: Name | None = None
    minor_units: bool = False
    keep: Name | None = None  # this and the next two are conditions
    refund: Name | None = None
    declined: Name | None = None
    location: tuple[Name, Name] | None = None  # latitude and longitude
    zone: Name | None = None
    show: tuple[Name, ...] = Field(default=(), max_length=32)

    @property
    def payer(self) -> str | None:
        """The first entity field, which is taken to be the one that pays."""
        return self.entities[0] if self.entities else None

    def counterpart_of(self, entity: str) -> str | None:
        """The payer's counterpart is the second entity field, and that of the others the payer."""
        return next(iter(self.entities[1:]), None) if entity == self.payer else self.payer

    @property
    def numeric(self) -> tuple[str, ...]:
        return (self.amount, *self.numbers) if self.amount else self.numbers

    @property
    def textual(self) -> tuple[str, ...]:
        return self.entities + self.categories

    @property
    def need_inference(self) -> bool:
        """Whether nothing to measure is named, so that the fields must be inferred."""
        return not (self.numeric or self.textual)

    @property
    def names(self) -> tuple[str, ...]:
        singles = tuple(filter(None, (self.id, self.time, self.label, self.loss)))
        return singles + self.numeric + self.textual

    @property
    def label(self) -> str | None:
        return None

    @property
    def loss(self) -> str | None:
        return None

    @property
    def extras(self) -> tuple[tuple[str, Kind], ...]:
        """The fields that are read leniently, so that a bad value counts as missing."""
        texts = (name for name in (self.currency, *self.show) if name and name not in self.textual)
        numbers = (name for name in self.location or () if name not in self.numeric)
        pairs: list[tuple[str, Kind]] = [(name, "text") for name in texts]
        pairs += ((name, "number") for name in numbers)
        return tuple(dict.fromkeys(pairs))

    @property
    def definitions(self) -> Definitions:
        """The texts of the derived fields."""
        return ()

    @property
    def exponents(self) -> dict[str, int]:
        """The currencies whose minor units differ from the standard's."""
        return {}

    @property
    def derived(self) -> dict[str, Expression]:
        """The derived fields that have a role, or are read as extras."""
        kinds: dict[str, Kind] = dict(self.extras)
        kinds |= dict.fromkeys(self.textual, "text")
        kinds |= dict.fromkeys(self.numeric + (self.location or ()), "number")
        return {
            name: compiled(text, kinds[name], self.definitions)
            for name, text in self.definitions
            if name in kinds
        }

    @property
    def conditions(self) -> dict[str, Expression]:
        """Those of `CONDITIONS` that are set."""
        texts = {name: getattr(self, name) for name in CONDITIONS}
        return {k: compiled(text, "truth", self.definitions) for k, text in texts.items() if text}

    @property
    def expression_inputs(self) -> list[tuple[str, Kind]]:
        """The fields that are read by derived fields and conditions, or as extras."""
        derived = self.derived
        expressions = *derived.values(), *self.conditions.values()
        used = (pair for expression in expressions for pair in expression.inputs)
        return [*used, *(pair for pair in self.extras if pair[0] not in derived)]

    @property
    def sources(self) -> tuple[str, ...]:
        """The fields to read from a record, including the inputs of expressions."""
        derived = self.derived
        plain = (name for name in self.names if name not in derived)
        return tuple(dict.fromkeys([*plain, *(name for name, _ in self.expression_inputs)]))

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        try:
            return zone and ZoneInfo(zone).key
        except (LookupError, ValueError, OSError):
            hint = suggestion(str(zone), available_timezones())
            raise ValueError(f'must be a time zone, such as "Europe/Berlin"{hint}') from None

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if len(self.names) > MOST_FIELDS:
            raise ValueError(f"names {len(self.names)} fields; the limit is {MOST_FIELDS}")
        if name := first_repeated(self.names):
            raise ValueError(f"names the field {name!r} twice")
        return self


class RecordFields(Fields):
    """Adds to [events] all else that reading a record needs."""

    label_column: str | None = None
    loss_column: str | None = None
    derived_texts: Definitions = ()
    own_exponents: tuple[tuple[str, int], ...] = ()
    asked: tuple[tuple[str, Kind], ...] = ()  # by rules, features and mutes

    @property
    def label(self) -> str | None:
        return self.label_column

    @property
    def loss(self) -> str | None:
        return self.loss_column

    @property
    def definitions(self) -> Definitions:
        return self.derived_texts

    @property
    def exponents(self) -> dict[str, int]:
        return dict(self.own_exponents)

    @property
    def extras(self) -> tuple[tuple[str, Kind], ...]:
        return tuple(dict.fromkeys(super().extras + self.asked))

    def asking_for(self, inputs: Iterable[tuple[str, Kind]]) -> Self:
        """Return these fields with those `inputs` that are not yet read as that kind."""
        converted, names = {self.time, *self.numeric}, self.names
        more = (
            (name, kind)
            for name, kind in inputs
            if name not in converted and not (kind == "text" and name in names)
        )
        return self.model_copy(update={"asked": tuple(dict.fromkeys([*self.asked, *more]))})


@lru_cache(maxsize=4096)
def compiled(
    text: str,
    kind: Kind | None,
    definitions: Definitions,
    kinds: tuple[tuple[str, Kind], ...] = (),
    *,
    may_aggregate: bool = False,
) -> Expression:
    return Expression(text, kind, dict(definitions), dict(kinds), may_aggregate=may_aggregate)
