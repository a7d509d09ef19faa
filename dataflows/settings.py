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

MOST_FIELDS = 250
_UNITS = {"ms": SECOND // 1000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def _microseconds(text: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|[smhdw])|0", str(text).strip())
    if match is None:
        raise ValueError('must be a number with a unit, such as "30s", "10m", "1h" or "7d"')
    return round(float(match[1]) * _UNITS[match[2]]) if match[1] else 0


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
        return tuple(filter(None, (self.id, self.time))) + self.numeric + self.textual

    @model_validator(mode="after")
    def _one_part_each(self) -> Self:
        if len(self.names) > MOST_FIELDS:
            raise ValueError(f"names {len(self.names)} fields; the limit is {MOST_FIELDS}")
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f"names the field {name!r} twice")
        return self


class AlertSettings(_Section):
    rate: float = Field(default=0.001, ge=1e-9, le=0.5)
    cooldown: Duration = HOUR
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
    delay: Duration | None = None


class CostSettings(_Section):
    miss: Annotated[float, Field(ge=0)] | Literal["amount"] | None = None
    investigation: float | None = Field(default=None, ge=0)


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
    def _label_is_no_feature(self) -> Self:
        if self.labels.column in self.events.names:
            raise ValueError(f"{self.labels.column!r} is the label, so [events] cannot use it")
        return self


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
    folder = path.parent if path else Path()
    state = settings.state.model_copy(update={"directory": folder / settings.state.directory})
    file = settings.alerts.file
    alerts = settings.alerts.model_copy(update={"file": file and folder / file})
    return settings.model_copy(update={"state": state, "alerts": alerts})


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"][:2])
    if problem["type"] == "tuple_type":
        return f'{key}: must be a list, such as ["a", "b"]'
    if problem["type"] != "extra_forbidden":
        return f"{key or 'labels.column'}: {problem['msg'].removeprefix('Value error, ')}"
    sections: dict[str, Any] = {name: at.annotation for name, at in Settings.model_fields.items()}
    keys = [f"{name}.{key}" for name, section in sections.items() for key in section.model_fields]
    elsewhere = [known for known in keys if known.endswith(f".{problem['loc'][-1]}")]
    hint = suggestion(elsewhere[0], keys) if elsewhere else suggestion(key, [*sections, *keys])
    return f"{key}: unknown key{hint}"
