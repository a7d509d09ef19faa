"""The sections on what is detected, and what becomes an alert."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator
from pydantic_settings import NoDecode

from dataflows.core.durations import microseconds
from dataflows.core.fields import Fields, Name, Section, first_repeated
from dataflows.settings.value_types import Duration, TopicName
from detectors.arrays import DAY, HOUR
from detectors.classifiers.config import ModelConfig
from detectors.collective.registry import WATCHERS
from detectors.stream.quarantine import Hold
from detectors.stream.segments import MOST_SEGMENTS


def _unless_never(text: object) -> object:
    return None if text == "never" else text


def _by_name(model: object) -> object:
    return {"name": model} if isinstance(model, str) else model


def _hold(written: object) -> Hold:
    """Parse `detector.hold`, which is a duration or a number of events."""
    if isinstance(written, Hold):
        return written
    if str(written).isdecimal():
        return Hold(time=0, events=int(str(written)))
    return Hold(time=microseconds(written))


NamedModelConfig = Annotated[ModelConfig, BeforeValidator(_by_name)]


class AlertSettings(Section):
    rate: float = Field(default=0.001, ge=1e-9, le=0.5)
    cooldown: Duration = HOUR
    budget: int | None = Field(default=None, ge=1, le=1_000_000)
    file: Path | None = None
    mutes: Path | None = None


class DetectorSettings(Section):
    cutoff: Literal["calibrated", "adaptive", "fixed"] = "calibrated"
    support_fraction: float = Field(default=0.75, ge=0.5, le=1)
    window: Annotated[Duration, Field(gt=0)] | None = None
    hold: Annotated[Hold, NoDecode, PlainValidator(_hold)] = Hold()
    segments: Name | Annotated[int, Field(ge=2, le=MOST_SEGMENTS)] | None = None
    start_from: Path | None = None


class CollectiveSettings(Section):
    detectors: tuple[str, ...] = ("digits", "totals", "cases")
    by: Name | None = None
    period: Literal["hour", "day", "week", "month"] | None = None
    links: tuple[Name, ...] | None = None
    horizon: Duration = Field(default=DAY, gt=0)

    @model_validator(mode="after")
    def _known_detectors(self) -> Self:
        for name in set(self.detectors) - {*WATCHERS, "cases"}:
            raise ValueError(f"has no detector {name!r}; there are {', '.join(WATCHERS)} and cases")
        return self

    def grouping_field(self, fields: Fields) -> str | None:
        """Return the field by whose values totals are grouped."""
        return self.by or next(iter(fields.categories or fields.entities[1:]), None)

    def linking_fields(self, fields: Fields) -> tuple[str, ...]:
        """Return the fields that link alerts into cases."""
        if "cases" not in self.detectors:
            return ()
        return fields.entities if self.links is None else self.links


class ProfileSettings(Section):
    expiry: Duration = Field(default=90 * DAY, gt=0)
    capacity: int = Field(default=1_500_000, ge=1000, le=10**9)
    window_events: int = Field(default=8_000_000, ge=1000, le=10**9)
    window_events_per_key: int = Field(default=50_000, ge=2, le=10**7)


class LabelSettings(Section):
    column: Name | None = None
    topic: TopicName | None = None
    file: Path | None = None
    delay: Duration = 0
    id_field: Name = "id"
    label_field: Name = "label"
    time_field: Name | None = None
    loss_field: Name | None = None
    maturity: Annotated[Duration | None, BeforeValidator(_unless_never)] = 60 * DAY
    retention: Duration = 120 * DAY
    megabytes: int = Field(default=500, ge=1, le=10**6)

    @property
    def has_feed(self) -> bool:
        return bool(self.topic or self.file)

    @property
    def timed(self) -> bool:
        """Whether the feed says when each label arrived."""
        return bool(self.topic or self.time_field)

    @property
    def has_source(self) -> bool:
        return bool(self.column) or self.has_feed


class CostSettings(Section):
    miss: Annotated[float, Field(ge=0, le=1e30)] | Literal["amount", "learned"] | None = None
    investigation: float | None = Field(default=None, ge=0, le=1e30)
    fixed: float = Field(default=0, ge=0, le=1e30)  # added to `miss` for each fraud

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        given = self.miss is not None, self.investigation is not None
        if (any(given) or self.fixed) and not all(given):
            raise ValueError("needs both miss and investigation")
        return self


class ClassifierSettings(Section):
    model: NamedModelConfig = ModelConfig()
    shadows: tuple[NamedModelConfig, ...] = Field(default=(), max_length=16)
    threshold: float | None = Field(default=None, gt=0, lt=1)
    rebuild_below: float = Field(default=0.2, ge=0, le=1)

    @property
    def models(self) -> tuple[ModelConfig, ...]:
        return self.model, *self.shadows

    @model_validator(mode="after")
    def _distinct_titles(self) -> Self:
        if name := first_repeated(model.shown_as for model in self.models):
            raise ValueError(f"has two models called {name!r}; give one a title")
        return self
