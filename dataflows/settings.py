"""The configuration: one TOML file, any key of which the environment can override."""

import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from dataflows.errors import OddwatchError, suggestion
from detectors.arrays import DAY, HOUR, MINUTE, SECOND
from detectors.learning.costs import Costs
from detectors.learning.recipe import Aims, Recipe

MOST_FIELDS = 250
NOVELTY_SHARE = 0.1  # of the alert rate, which the distance keeps once a classifier decides
_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def _microseconds(text: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|[smhdw])|0", str(text).strip())
    if match is None:
        raise ValueError('must be a number with a unit, such as "30s", "10m", "1h" or "7d"')
    return round(float(match[1]) * _UNITS[match[2]]) if match[1] else 0


def _unless_never(text: object) -> object:
    return None if text == "never" else text


def _by_name(model: object) -> object:
    return {"name": model} if isinstance(model, str) else model


NamedRecipe = Annotated[Recipe, BeforeValidator(_by_name)]
Duration = Annotated[int, BeforeValidator(_microseconds), Field(le=36_500 * DAY)]
Name = Annotated[str, Field(min_length=1)]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Fields(_Section):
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


class _LabelledFields(Fields):
    """The fields of records that carry their own labels."""

    label_column: str
    loss_column: str | None

    @property
    def label(self) -> str | None:
        return self.label_column

    @property
    def loss(self) -> str | None:
        return self.loss_column


class AlertSettings(_Section):
    rate: float = Field(default=0.001, ge=1e-9, le=0.5)
    cooldown: Duration = HOUR
    budget: int | None = Field(default=None, ge=1, le=1_000_000)
    file: Path | None = None


class DetectorSettings(_Section):
    cutoff: Literal["calibrated", "adaptive", "fixed"] = "calibrated"
    support_fraction: float = Field(default=0.75, ge=0.5, le=1)
    window: Annotated[Duration, Field(gt=0)] | None = None
    hold: int = Field(default=50_000, ge=0)


class ProfileSettings(_Section):
    expiry: Duration = Field(default=90 * DAY, gt=0)
    capacity: int = Field(default=1_500_000, ge=1000, le=10**9)


class LabelSettings(_Section):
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
    def has_source(self) -> bool:
        return bool(self.column) or self.has_feed


class CostSettings(_Section):
    miss: Annotated[float, Field(ge=0, le=1e30)] | Literal["amount", "learned"] | None = None
    investigation: float | None = Field(default=None, ge=0, le=1e30)

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.miss is None) != (self.investigation is None):
            raise ValueError("needs both miss and investigation")
        return self


class ClassifierSettings(_Section):
    model: NamedRecipe = Recipe()
    shadows: tuple[NamedRecipe, ...] = Field(default=(), max_length=16)
    rebuild_below: float = Field(default=0.2, ge=0, le=1)

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        return self.model, *self.shadows

    @model_validator(mode="after")
    def _told_apart(self) -> Self:
        for name, count in Counter(recipe.shown_as for recipe in self.recipes).items():
            if count > 1:
                raise ValueError(f"has two models called {name!r}; give one a title")
        return self


class KafkaSettings(_Section):
    brokers: Name = "localhost:9092"
    topic: TopicName = "transactions"
    alerts_topic: TopicName = "oddwatch-alerts"
    dead_letter_topic: TopicName = "oddwatch-dead-letters"
    start: Literal["earliest", "latest"] = "earliest"
    options: dict[str, str | bool | int | float] = Field(default={}, repr=False)

    @model_validator(mode="after")
    def _no_loop(self) -> Self:
        if self.topic in (self.alerts_topic, self.dead_letter_topic):
            raise ValueError("would write to the topic it reads; give the outputs their own")
        return self


class FlowSettings(_Section):
    batch_size: int = Field(default=65_536, ge=1, le=1_000_000)
    duplicate_horizon: int = Field(default=300_000, ge=1000, le=10**9)


class StateSettings(_Section):
    directory: Path = Path("oddwatch-state")
    snapshot_interval: Duration = Field(default=10 * SECOND, gt=0)


class MetricsSettings(_Section):
    host: Name = "127.0.0.1"
    port: int = Field(default=9464, ge=0, le=65535)


class Settings(BaseSettings):
    """Every section of the configuration."""

    model_config = SettingsConfigDict(
        env_prefix="ODDWATCH_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    events: Fields = Fields()
    alerts: AlertSettings = AlertSettings()
    detector: DetectorSettings = DetectorSettings()
    profiles: ProfileSettings = ProfileSettings()
    labels: LabelSettings = LabelSettings()
    costs: CostSettings = CostSettings()
    classifier: ClassifierSettings = ClassifierSettings()
    kafka: KafkaSettings = KafkaSettings()
    flow: FlowSettings = FlowSettings()
    state: StateSettings = StateSettings()
    metrics: MetricsSettings = MetricsSettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        events, labels, kafka = self.events, self.labels, self.kafka
        inferred = not (events.numeric or events.textual)
        conflicts = {
            f"{labels.column!r} is the label, so [events] cannot use it": labels.column
            in events.names,
            "labels.loss_field gives the label away, so [events] cannot use it": (
                labels.column and labels.loss_field in events.names
            ),
            "labels.topic and labels.file name events by id, so events.id must be set": (
                labels.has_feed and not (events.id or inferred)
            ),
            "set labels.topic or labels.file, not both": labels.topic and labels.file,
            "labels.topic must be a topic of its own": (
                labels.topic in (kafka.topic, kafka.alerts_topic, kafka.dead_letter_topic)
            ),
            'costs.miss = "amount" needs events.amount': (
                self.costs.miss == "amount" and not (events.amount or inferred)
            ),
            'costs.miss = "learned" needs labels.loss_field': (
                self.costs.miss == "learned" and not labels.loss_field
            ),
        }
        for conflict in filter(conflicts.get, conflicts):
            raise ValueError(conflict)
        return self

    @property
    def record_fields(self) -> Fields:
        """All that is read from an event's record."""
        if self.labels.column is None:
            return self.events
        columns = {"label_column": self.labels.column, "loss_column": self.labels.loss_field}
        return _LabelledFields.model_validate(dict(self.events) | columns)

    @property
    def aims(self) -> Aims:
        miss, investigation = self.costs.miss, self.costs.investigation
        costs = None if miss is None or investigation is None else Costs(miss, investigation)
        return Aims(self.alerts.rate * (1 - NOVELTY_SHARE), costs, self.classifier.rebuild_below)

    def changed(self, section: str, **keys: Any) -> Self:
        """A copy with some keys of one section replaced."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})


def load_settings(path: Path | None) -> Settings:
    """Read the file, if any, and the environment. Relative paths start at the file's folder."""
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        if options := [key for key in written if key.startswith("_")]:  # pydantic would obey them
            raise OddwatchError(f"the configuration is not valid:\n  {options[0]}: unknown key")
        settings = Settings(**written)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise OddwatchError(f"{path} is not valid TOML in UTF-8: {error}") from None
    except SettingsError as error:
        raise OddwatchError(f'{error}; write a list as JSON, like ["card"]') from None
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise OddwatchError(f"the configuration is not valid:\n{problems}") from None
    for section, key in (("state", "directory"), ("alerts", "file"), ("labels", "file")):
        if path and (relative := getattr(getattr(settings, section), key)):
            settings = settings.changed(section, **{key: path.parent / relative})
    return settings


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"][:2])
    if problem["type"] == "tuple_type":
        return f'{key}: must be a list, such as ["a", "b"]'
    if problem["type"] == "unexpected_keyword_argument":
        option = str(problem["loc"][-1])
        return f"{key}: unknown option {option!r}{suggestion(option, Recipe.__annotations__)}"
    if problem["type"] != "extra_forbidden":
        return f"{key}{': ' * bool(key)}{problem['msg'].removeprefix('Value error, ')}"
    sections: dict[str, Any] = {name: at.annotation for name, at in Settings.model_fields.items()}
    keys = [f"{name}.{key}" for name, section in sections.items() for key in section.model_fields]
    elsewhere = [known for known in keys if known.endswith(f".{problem['loc'][-1]}")]
    hint = suggestion(elsewhere[0], keys) if elsewhere else suggestion(key, [*sections, *keys])
    return f"{key}: unknown key{hint}"
