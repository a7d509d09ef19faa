"""The sections on what a run connects to, keeps and reveals."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dataflows.core.fields import Name, Section, first_repeated
from dataflows.core.notation import LARGEST_SCALE, Mark, Notation, Order
from dataflows.settings.value_types import Duration, Secret, TopicName
from detectors.arrays import DAY, SECOND

Severity = Literal["low", "medium", "high", "critical"]
Scale = Annotated[int, Field(ge=-LARGEST_SCALE, le=LARGEST_SCALE)]
_ENVELOPE = re.compile(r"^(payload\.)?((after|before)\.)?", re.I)


def column_name(field: str) -> str:
    """Return a field's name without the envelope of a change feed."""
    return _ENVELOPE.sub("", field)


def is_listed(field: str | None, names: tuple[str, ...]) -> bool:
    """Return whether `names` has the field, in any letter case, or a field that contains it."""
    return any(
        f"{spell(str(field))}.".lower().startswith(f"{spell(name)}.".lower())
        for name in names
        for spell in (str, column_name)
    )


class KafkaSettings(Section):
    brokers: Name = "localhost:9092"
    topic: TopicName = "transactions"
    alerts_topic: TopicName = "oddwatch-alerts"
    dead_letter_topic: TopicName = "oddwatch-dead-letters"
    start: Literal["earliest", "latest"] = "earliest"
    group: Name = "oddwatch"
    options: dict[str, Secret] = Field(default={})

    @model_validator(mode="after")
    def _no_loop(self) -> Self:
        if self.topic in (self.alerts_topic, self.dead_letter_topic):
            raise ValueError("would write to the topic it reads; give the outputs their own")
        return self


class InputSettings(Section):
    decimal: Mark | None = None
    decimal_scale: Scale | dict[Name, Scale] | None = None
    change_feed: bool = False
    dates: Order | None = None
    delimiter: str | None = Field(default=None, pattern=r"^[\t -~]$")
    encoding: Name | None = None
    header_row: int | None = Field(default=None, ge=0, le=1000)
    sheet: Name | None = None
    order: Literal["auto", "time", "file"] = "auto"
    allowed_lateness: Duration = 3 * DAY
    bad_values: Literal["reject", "skip"] = "reject"
    most_rejected: float = Field(default=0.5, ge=0, le=1)

    @property
    def notation(self) -> Notation:
        lenient = self.bad_values == "skip"
        return Notation(self.decimal, self.dates, self.decimal_scale, self.change_feed, lenient)

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            b"\0\0\0\0".decode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError('names an unknown encoding; try "utf-8" or "windows-1252"') from None
        return self


class RegistrySettings(Section):
    url: Secret | None = None
    options: dict[str, Secret] = Field(default={})


class PrivacySettings(Section):
    sensitive: tuple[Name, ...] = ()
    key: Secret | None = None
    not_cards: tuple[Name, ...] = ()
    barred: tuple[Name, ...] = ()

    def bars(self, field: str) -> bool:
        return is_listed(field, self.barred)

    @model_validator(mode="after")
    def _has_key(self) -> Self:
        if self.sensitive and self.key is None:
            raise ValueError('needs a key to hash the sensitive fields, as key = { env = "NAME" }')
        return self


class PostgresSettings(Section):
    url: Secret | None = None
    password: Secret | None = None
    table: str = Field(default="oddwatch_alerts", pattern=r"^(\w{1,63}\.)?\w{1,50}$")


class WebhookSettings(Section):
    url: Secret | None = None
    headers: dict[str, Secret] = Field(default={})
    least_severity: Severity = "low"
    timeout: Duration = Field(default=10 * SECOND, gt=0)


class FlowSettings(Section):
    batch_size: int = Field(default=65_536, ge=1, le=1_000_000)
    duplicate_horizon: int = Field(default=300_000, ge=1000, le=10**9)


class ClusterSettings(Section):
    workers: tuple[str, ...] = Field(default=(), max_length=256)

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return [(host, int(port)) for host, port in (worker.split(":") for worker in self.workers)]

    @model_validator(mode="after")
    def _distinct_addresses(self) -> Self:
        for worker in self.workers:
            match = re.fullmatch(r"[\w.-]+:([1-9][0-9]{0,4})", worker)
            if not match or int(match[1]) > 65535:
                raise ValueError('workers must each be a host and a port, such as "10.0.0.1:2101"')
        if first_repeated(self.workers):
            raise ValueError("workers of one host need a port each")
        return self


class StateSettings(Section):
    directory: Path = Path("oddwatch-state")
    snapshot_interval: Duration = Field(default=10 * SECOND, gt=0)
    outbox_megabytes: int = Field(default=500, ge=1, le=10**6)


class MetricsSettings(Section):
    host: Name = "127.0.0.1"
    port: int = Field(default=9464, ge=0, le=65535)
