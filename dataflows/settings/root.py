"""Joins the sections, and checks them against each other."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from dataflows.core.expressions import Expression, Kind
from dataflows.core.fields import Fields, Name, RecordFields, compiled
from dataflows.core.schema import NOVELTY_SHARE, FeatureSchema
from dataflows.settings.detection import (
    AlertSettings,
    ClassifierSettings,
    CollectiveSettings,
    CostSettings,
    DetectorSettings,
    LabelSettings,
    ProfileSettings,
)
from dataflows.settings.operation import (
    ClusterSettings,
    FlowSettings,
    InputSettings,
    KafkaSettings,
    MetricsSettings,
    PostgresSettings,
    PrivacySettings,
    RegistrySettings,
    StateSettings,
    WebhookSettings,
    is_listed,
)
from detectors.classifiers.config import DecisionSettings
from detectors.classifiers.costs import Costs
from detectors.entities.habits import Signal
from detectors.entities.history import LabelFeature


class Settings(BaseSettings):
    """Every section of the configuration."""

    model_config = SettingsConfigDict(
        env_prefix="ODDWATCH_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    events: Fields = Fields()
    input: InputSettings = InputSettings()
    alerts: AlertSettings = AlertSettings()
    detector: DetectorSettings = DetectorSettings()
    collective: CollectiveSettings = CollectiveSettings()
    profiles: ProfileSettings = ProfileSettings()
    labels: LabelSettings = LabelSettings()
    costs: CostSettings = CostSettings()
    classifier: ClassifierSettings = ClassifierSettings()
    derived: dict[Name, str] = Field(default={}, max_length=250)
    rules: dict[Name, str] = Field(default={}, max_length=250)
    kafka: KafkaSettings = KafkaSettings()
    registry: RegistrySettings = RegistrySettings()
    postgres: PostgresSettings = PostgresSettings()
    webhook: WebhookSettings = WebhookSettings()
    privacy: PrivacySettings = PrivacySettings()
    flow: FlowSettings = FlowSettings()
    cluster: ClusterSettings = ClusterSettings()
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
        for conflict in self.conflicts():
            raise ValueError(conflict)
        return self

    def conflicts(self) -> list[str]:
        """List the settings that contradict each other. Fields yet to be inferred are skipped."""
        return [*self._section_conflicts(), *self._field_conflicts(), *self._misused_fields()]

    def _section_conflicts(self) -> Iterator[str]:
        events, labels, kafka = self.events, self.labels, self.kafka
        if labels.column in events.names:
            yield f"{labels.column!r} is the label, so [events] cannot use it"
        if labels.column and labels.loss_field in events.names:
            yield "labels.loss_field gives the label away, so [events] cannot use it"
        if labels.topic and labels.file:
            yield "set labels.topic or labels.file, not both"
        if labels.topic in (kafka.topic, kafka.alerts_topic, kafka.dead_letter_topic):
            yield "labels.topic must be a topic of its own"
        if self.costs.miss == "learned" and not labels.loss_field:
            yield 'costs.miss = "learned" needs labels.loss_field'
        if any(map(self.is_sensitive, filter(None, (events.time, events.amount)))):
            yield "privacy.sensitive cannot hash the time or the amount, or what they are part of"

    def _field_conflicts(self) -> Iterator[str]:
        events, segments = self.events, self.detector.segments
        if events.need_inference:
            return
        if self.labels.has_feed and not events.id:
            yield "labels.topic and labels.file name events by id, so events.id must be set"
        if self.costs.miss == "amount" and not events.amount:
            yield 'costs.miss = "amount" needs events.amount'
        if isinstance(segments, str) and segments not in events.categories:
            yield "detector.segments must be a number, or one of events.categories"
        if {self.collective.by, *(self.collective.links or ())} - {None, *events.textual}:
            yield "collective.by and collective.links must name entities or categories of [events]"

    def _misused_fields(self) -> Iterator[str]:
        """Report invalid expressions, and uses of barred, sensitive or label fields."""
        events, privacy, labels = self.events, self.privacy, self.labels
        uses = {"[events]": [*events.numeric, *events.textual]}
        for section, texts in (("derived", self.derived), ("rules", self.rules)):
            for name, text in texts.items():
                kind: Kind = "number" if name in events.numeric else "text"
                try:
                    expression = self._compiled(text, "truth" if section == "rules" else kind)
                    uses[f"{section}.{name}"] = expression.names
                except ValueError as error:
                    yield f"{section}.{name} {error}"
        for name in filter(self.is_sensitive, events.textual):
            if not is_listed(name, privacy.sensitive):
                yield f"derived.{name} must be sensitive, as a field that it uses is"
        label_fields = filter(None, (labels.column, labels.column and labels.loss_field))
        revealing = {name.casefold().strip() for name in label_fields}
        for user, names in uses.items():
            for name in names:
                if privacy.bars(name):
                    yield f"{user} cannot use {name!r}, which privacy.barred lists"
                if name.casefold().strip() in revealing:
                    yield f"{user} cannot use {name!r}, which gives the label away"
        for name in self.derived.keys() & {events.id, events.time}:
            yield f"derived.{name} cannot be the id or the time"

    def _compiled(self, text: str, kind: Kind) -> Expression:
        return compiled(text, kind, tuple(self.derived.items()))

    def is_sensitive(self, field: str | None) -> bool:
        """Return whether the field is listed as sensitive, or is inside or derived from one."""
        inputs = []
        if field in self.derived:
            with suppress(ValueError):  # `conflicts` reports an invalid expression
                inputs = self._compiled(self.derived[field], "text").names
        return any(is_listed(name, self.privacy.sensitive) for name in (field, *inputs))

    @property
    def record_fields(self) -> Fields:
        """Every field that is read from an event's record."""
        labels, events = self.labels, self.events
        converted = {events.time, *events.numeric, *self.feature_names}
        asked = {
            (name, kind): None
            for rule in self.compiled_rules.values()
            for name, kind in rule.inputs
            if name not in converted and not (kind == "text" and name in events.names)
        }
        more = {
            "label_column": labels.column,
            "loss_column": labels.column and labels.loss_field,
            "definitions": tuple(self.derived.items()),
            "asked": tuple(asked),
        }
        return RecordFields.model_validate(dict(self.events) | more)

    @property
    def compiled_rules(self) -> dict[str, Expression]:
        return {name: self._compiled(text, "truth") for name, text in self.rules.items()}

    @property
    def feature_names(self) -> set[str]:
        """The names of the built-in features that a rule can use."""
        signals = [signal.name.lower() for signal in (*Signal, *LabelFeature)]
        of_entities = {f"{entity}.{name}" for entity in self.events.entities for name in signals}
        return (of_entities | {"distance", "hour"}) - set(self.events.names)

    def feature_schema(self, *, timed: bool) -> FeatureSchema:
        """Build the schema of the features. Events from a topic are always `timed`."""
        sensitive = set(filter(self.is_sensitive, self.events.numbers))
        return FeatureSchema(self.events, self.alerts.rate, sensitive, timed=timed)

    @property
    def decisions(self) -> DecisionSettings:
        """The settings by which a classifier flags events and is rebuilt."""
        miss, investigation = self.costs.miss, self.costs.investigation
        costs = None
        if miss is not None and investigation is not None:
            costs = Costs(miss, investigation, self.costs.fixed)
        rate, classifier = self.alerts.rate * (1 - NOVELTY_SHARE), self.classifier
        return DecisionSettings(rate, costs, classifier.rebuild_below, classifier.threshold)

    def changed(self, section: str, **keys: Any) -> Self:
        """Return a copy with some keys of one section replaced."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})
