"""A topic of records, and how to decode them."""

from collections.abc import Callable
from dataclasses import dataclass

from dataflows.core.fields import Fields
from dataflows.core.notation import Notation
from dataflows.settings import Settings
from dataflows.settings.operation import KafkaSettings, RegistrySettings
from dataflows.sources.workers import lead_share, reading_workers

_REGISTRY_COST = 4  # Avro takes about this many times as long to decode as JSON


@dataclass(frozen=True)
class Topic:
    kafka: KafkaSettings
    registry: RegistrySettings
    fields: Fields
    notation: Notation
    batch_size: int
    workers: int = 1
    edited_fields: Callable[[], Fields] | None = None  # on the lead of a live run

    @classmethod
    def of(cls, settings: Settings, workers: int = 1) -> "Topic":
        decoding = settings.registry, settings.record_fields, settings.input.notation
        return cls(settings.kafka, *decoding, settings.flow.batch_size, workers)

    def latest_fields(self) -> Fields:
        return self.edited_fields() if self.edited_fields else self.fields

    @property
    def name(self) -> str:
        return self.kafka.topic

    @property
    def _cost(self) -> int:
        return _REGISTRY_COST if self.registry.url else 1

    @property
    def readers(self) -> tuple[int, ...]:
        return reading_workers(self.workers, self._cost)

    def reader_of(self, partition: int, partitions: int) -> int:
        """Return the place in `readers` for one of the `partitions` that the topic had at first."""
        helpers, lead_reads = self.workers - 1, 0 in self.readers
        if not helpers or partition < round(lead_share(self.workers, self._cost) * partitions):
            return 0
        return lead_reads + partition % helpers
