"""Says which field of a record has which role."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dataflows.core.expressions import Expression, Kind

MOST_FIELDS = 250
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
        return ()

    @property
    def derived(self) -> dict[str, Expression]:
        return {}

    @property
    def sources(self) -> tuple[str, ...]:
        """The fields to read from a record, including the inputs of derived fields."""
        derived = self.derived
        inputs = (name for expression in derived.values() for name in expression.names)
        plain, extras = (n for n in self.names if n not in derived), dict(self.extras)
        return tuple(dict.fromkeys([*plain, *inputs, *extras]))

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if len(self.names) > MOST_FIELDS:
            raise ValueError(f"names {len(self.names)} fields; the limit is {MOST_FIELDS}")
        if name := first_repeated(self.names):
            raise ValueError(f"names the field {name!r} twice")
        return self


class RecordFields(Fields):
    """Adds to [events] the other fields to read: the label, the loss and rules' inputs."""

    label_column: str | None
    loss_column: str | None
    definitions: tuple[tuple[str, str], ...]  # of derived fields
    asked: tuple[tuple[str, Kind], ...]  # rules' inputs that are not otherwise read as that kind

    @property
    def label(self) -> str | None:
        return self.label_column

    @property
    def loss(self) -> str | None:
        return self.loss_column

    @property
    def extras(self) -> tuple[tuple[str, Kind], ...]:
        return self.asked

    @property
    def derived(self) -> dict[str, Expression]:
        kinds: dict[str, Kind] = dict.fromkeys(self.numeric, "number")
        return {
            name: compiled(text, kinds.get(name, "text"), self.definitions)
            for name, text in self.definitions
            if name in self.numeric + self.textual
        }


@lru_cache(maxsize=1024)
def compiled(text: str, kind: Kind, definitions: tuple[tuple[str, str], ...]) -> Expression:
    return Expression(text, kind, dict(definitions))
