"""The sections on currencies, features and rules."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from dataflows.core.currencies import currency_code
from dataflows.core.expressions import Expression
from dataflows.core.fields import Name, Section
from dataflows.core.templates import Piece, pieces
from dataflows.core.vocabulary import Vocabulary
from dataflows.settings.operation import Severity

Currency = Annotated[Name, AfterValidator(currency_code)]


class CurrencySettings(Section):
    base: Currency | None = None
    rates: Path | None = None
    exponents: dict[Currency, Annotated[int, Field(ge=0, le=18)]] = Field(default={})

    @model_validator(mode="after")
    def _rates_have_a_base(self) -> Self:
        if self.rates and not self.base:
            raise ValueError("needs the base currency in which the rates are given")
        return self


class FeatureSettings(Section):
    value: str
    models: bool = True  # if not, only rules use it

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, written: object) -> object:
        return {"value": written} if isinstance(written, str) else written


class Rule(NamedTuple):
    """A rule's settings, with its condition and the placeholders of its message compiled."""

    settings: "RuleSettings"
    condition: Expression
    message: list[Piece]
    placeholders: dict[str, Expression]

    @property
    def expressions(self) -> list[Expression]:
        return [self.condition, *self.placeholders.values()]


class RuleSettings(Section):
    when: str
    severity: Severity = "medium"
    message: str | None = Field(default=None, min_length=1, max_length=500)
    action: Literal["alert", "allow"] = "alert"

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, written: object) -> object:
        return {"when": written} if isinstance(written, str) else written

    def compiled(self, vocabulary: Vocabulary, built_in: set[str]) -> Rule:
        """Compile the rule, or raise `ValueError`. The `built_in` features are numbers."""
        message = pieces(self.message or "")
        placeholders = {
            name: vocabulary.placeholder(name, numeric=bool(form) or name in built_in)
            for _, name, form in sorted(message, key=lambda piece: piece.format)
            if name
        }
        return Rule(self, vocabulary.rule(self.when), message, placeholders)
