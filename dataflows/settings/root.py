"""Every section together, and the rules between them."""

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
        """Those about fields that are yet to be inferred are left for later."""
        events, labels, kafka = self.events, self.labels, self.kafka
        segments = self.detector.segments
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
            "detector.segments must be a number, or one of events.categories": (
                isinstance(segments, str) and not (segments in events.categories or inferred)
            ),
            "collective.by and collective.links must name entities or categories of [events]": (
                not inferred
                and {self.collective.by, *(self.collective.links or ())} - {None, *events.textual}
            ),
            "privacy.sensitive cannot hash the time or the amount, or what they are part of": any(
                map(self.is_sensitive, filter(None, (events.time, events.amount)))
            ),
        }
        return [*(conflict for conflict, found in conflicts.items() if found), *self._misuses()]

    def _misuses(self) -> Iterator[str]:
        """Expressions that make no sense, and fields that reach a model which they may not."""
        events, privacy, definitions = self.events, self.privacy, tuple(self.derived.items())
        uses = {"[events]": [*events.numeric, *events.textual]}
        for section, texts in (("derived", self.derived), ("rules", self.rules)):
            for name, text in texts.items():
                kind: Kind = "number" if name in events.numeric else "text"
                try:
                    used = compiled(
                        text, "truth" if section == "rules" else kind, definitions
                    ).names
                except ValueError as error:
                    yield f"{section}.{name} {error}"
                    continue
                uses[f"{section}.{name}"] = used
                if (
                    name in events.textual
                    and any(map(privacy.hides, used))
                    and not privacy.hides(name)
                ):
                    yield f"{section}.{name} must be sensitive, as a field that it uses is"
        labelled = {self.labels.column, self.labels.column and self.labels.loss_field}
        for user, names in uses.items():
            for name in names:
                if privacy.bars(name):
                    yield f"{user} cannot use {name!r}, which privacy.barred lists"
                if name.casefold().strip() in {own.casefold().strip() for own in labelled if own}:
                    yield f"{user} cannot use {name!r}, which gives the label away"
        for name in self.derived.keys() & {events.id, events.time}:
            yield f"derived.{name} cannot be the id or the time"

    def is_sensitive(self, field: str) -> bool:
        """Whether it is listed as sensitive, lies inside such a field, or is derived from one."""
        inputs = []
        if field in self.derived:
            with suppress(ValueError):  # a broken expression is reported as such
                inputs = compiled(self.derived[field], "text", tuple(self.derived.items())).names
        return any(map(self.privacy.hides, [field, *inputs]))

    @property
    def record_fields(self) -> Fields:
        """All that is read from an event's record."""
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
        definitions = tuple(self.derived.items())
        return {name: compiled(text, "truth", definitions) for name, text in self.rules.items()}

    @property
    def feature_names(self) -> set[str]:
        """Those of the flow's own features that a rule can ask about."""
        signals = [*Signal, *LabelFeature]
        of_entities = {
            f"{name}.{own.name.lower()}" for name in self.events.entities for own in signals
        }
        return (of_entities | {"distance", "hour"}) - set(self.events.names)

    def feature_schema(self, *, timed: bool) -> FeatureSchema:
        """The features that these settings give. Events from a topic are always `timed`."""
        sensitive = set(filter(self.is_sensitive, self.events.numbers))
        return FeatureSchema(self.events, self.alerts.rate, sensitive, timed=timed)

    @property
    def aims(self) -> DecisionSettings:
        miss, investigation = self.costs.miss, self.costs.investigation
        costs = None if miss is None or investigation is None else Costs(miss, investigation)
        return DecisionSettings(
            self.alerts.rate * (1 - NOVELTY_SHARE),
            costs,
            self.classifier.rebuild_below,
            self.classifier.threshold,
        )

    def changed(self, section: str, **keys: Any) -> Self:
        """A copy with some keys of one section replaced."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})
