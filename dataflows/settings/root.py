"""Joins the sections, and checks them against each other."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from dataflows.core.fields import Fields, Name, RecordFields, compiled
from dataflows.core.schema import NOVELTY_SHARE, FeatureSchema
from dataflows.core.vocabulary import Vocabulary
from dataflows.settings.conflicts import conflicts_in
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
from dataflows.settings.payments import CurrencySettings, FeatureSettings, Rule, RuleSettings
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
    currencies: CurrencySettings = CurrencySettings()
    features: dict[Name, FeatureSettings] = Field(default={}, max_length=100)
    rules: dict[Name, RuleSettings] = Field(default={}, max_length=250)
    lists: dict[Name, Path] = Field(default={}, max_length=100)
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
        return list(conflicts_in(self))

    def is_sensitive(self, field: str | None) -> bool:
        """Return whether the field is listed as sensitive, or is inside or derived from one."""
        inputs: list[str] = []
        with suppress(ValueError):  # `conflicts` reports an invalid expression
            if field in self.derived:
                inputs = compiled(self.derived[field], "text", tuple(self.derived.items())).names
            elif field in self.features:
                revealed = self.vocabulary.features[field].revealed
                if any(map(self.is_sensitive, revealed)):
                    return True
        return any(is_listed(name, self.privacy.sensitive) for name in (field, *inputs))

    @property
    def role_fields(self) -> RecordFields:
        """The fields of a record that have a role."""
        labels = self.labels
        return RecordFields(
            **dict(self.events),
            label_column=labels.column,
            loss_column=labels.column and labels.loss_field,
            derived_texts=tuple(self.derived.items()),
            own_exponents=tuple(self.currencies.exponents.items()),
        )

    @property
    def record_fields(self) -> RecordFields:
        """Every field that is read from an event's record, but for those that mutes name."""
        vocabulary = self.vocabulary
        parts = (part for rule in self.compiled_rules.values() for part in rule.expressions)
        computed = {*self.feature_names, *vocabulary.kinds}
        inputs = (pair for part in (*vocabulary.features.values(), *parts) for pair in part.inputs)
        return self.role_fields.asking_for(pair for pair in inputs if pair[0] not in computed)

    @property
    def vocabulary(self) -> Vocabulary:
        features = {name: feature.value for name, feature in self.features.items()}
        base = self.currencies.base if self.currencies.rates else None
        return Vocabulary(self.role_fields, features, base)

    @property
    def compiled_rules(self) -> dict[str, Rule]:
        vocabulary, built_in = self.vocabulary, self.feature_names
        return {name: rule.compiled(vocabulary, built_in) for name, rule in self.rules.items()}

    @property
    def feature_names(self) -> set[str]:
        """The names of the built-in features that a rule can use."""
        signals = [signal.name.lower() for signal in (*Signal, *LabelFeature)]
        of_entities = {f"{entity}.{name}" for entity in self.events.entities for name in signals}
        if self.events.textual:
            sources = FeatureSchema(
                self.vocabulary, (), self.alerts.rate, set(), timed=True
            ).classifier_sources
            of_entities |= {source.name for source in sources if source.name != source.field}
        own = {*self.events.names, *self.features}
        return (of_entities | {"distance", "hour", "fraud_probability"}) - own

    def feature_schema(self, *, timed: bool) -> FeatureSchema:
        """Build the schema of the features. Events from a topic are always `timed`."""
        for_models = [name for name, feature in self.features.items() if feature.models]
        sensitive = set(filter(self.is_sensitive, (*self.events.numbers, *for_models)))
        return FeatureSchema(self.vocabulary, for_models, self.alerts.rate, sensitive, timed=timed)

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
