"""Every section together, and the rules between them."""

from typing import Any, Self

from pydantic import model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from dataflows.settings.detection import (
    NOVELTY_SHARE,
    AlertSettings,
    ClassifierSettings,
    CollectiveSettings,
    CostSettings,
    DetectorSettings,
    LabelSettings,
    ProfileSettings,
)
from dataflows.settings.fields import Fields, LabelledFields
from dataflows.settings.operation import (
    FlowSettings,
    KafkaSettings,
    MetricsSettings,
    PostgresSettings,
    PrivacySettings,
    RegistrySettings,
    StateSettings,
    WebhookSettings,
)
from detectors.learning.costs import Costs
from detectors.learning.recipe import Aims


class Settings(BaseSettings):
    """Every section of the configuration."""

    model_config = SettingsConfigDict(
        env_prefix="ODDWATCH_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    events: Fields = Fields()
    alerts: AlertSettings = AlertSettings()
    detector: DetectorSettings = DetectorSettings()
    collective: CollectiveSettings = CollectiveSettings()
    profiles: ProfileSettings = ProfileSettings()
    labels: LabelSettings = LabelSettings()
    costs: CostSettings = CostSettings()
    classifier: ClassifierSettings = ClassifierSettings()
    kafka: KafkaSettings = KafkaSettings()
    registry: RegistrySettings = RegistrySettings()
    postgres: PostgresSettings = PostgresSettings()
    webhook: WebhookSettings = WebhookSettings()
    privacy: PrivacySettings = PrivacySettings()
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
            "privacy.sensitive cannot hash the time, the amount or numbers": (
                {events.time, *events.numeric} & set(self.privacy.sensitive)
            ),
        }
        return [conflict for conflict, found in conflicts.items() if found]

    @property
    def record_fields(self) -> Fields:
        """All that is read from an event's record."""
        if self.labels.column is None:
            return self.events
        columns = {"label_column": self.labels.column, "loss_column": self.labels.loss_field}
        return LabelledFields.model_validate(dict(self.events) | columns)

    @property
    def linking_fields(self) -> tuple[str, ...]:
        """Those by which alerts form cases, if any do."""
        if "cases" not in self.collective.detectors:
            return ()
        return self.events.entities if self.collective.links is None else self.collective.links

    @property
    def aims(self) -> Aims:
        miss, investigation = self.costs.miss, self.costs.investigation
        costs = None if miss is None or investigation is None else Costs(miss, investigation)
        return Aims(self.alerts.rate * (1 - NOVELTY_SHARE), costs, self.classifier.rebuild_below)

    def changed(self, section: str, **keys: Any) -> Self:
        """A copy with some keys of one section replaced."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})
