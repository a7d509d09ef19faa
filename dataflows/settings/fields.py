"""Which field of a record plays which part."""

from collections import Counter
from typing import Self

from pydantic import Field, model_validator

from dataflows.settings.kinds import Name, Section

MOST_FIELDS = 250


class Fields(Section):
    """[events]: which field of a record plays which part."""

    id: Name | None = None
    time: Name | None = None
    amount: Name | None = None
    entities: tuple[Name, ...] = Field(default=(), max_length=8)
    numbers: tuple[Name, ...] = ()
    categories: tuple[Name, ...] = ()

    @property
    def numeric(self) -> tuple[str, ...]:
        return (self.amount, *self.numbers) if self.amount else self.numbers

    @property
    def textual(self) -> tuple[str, ...]:
        return self.entities + self.categories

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

    @model_validator(mode="after")
    def _one_part_each(self) -> Self:
        if len(self.names) > MOST_FIELDS:
            raise ValueError(f"names {len(self.names)} fields; the limit is {MOST_FIELDS}")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f"names the field {name!r} twice")
        return self


class LabelledFields(Fields):
    """The fields of records that carry their own labels."""

    label_column: str
    loss_column: str | None

    @property
    def label(self) -> str | None:
        return self.label_column

    @property
    def loss(self) -> str | None:
        return self.loss_column
