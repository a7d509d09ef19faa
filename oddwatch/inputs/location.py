"""A file or topic named on the command line."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from dataflows.core.errors import OddwatchError
from dataflows.decoding.json_records import Record, field_names
from dataflows.settings import Settings, load_settings
from dataflows.settings.operation import KafkaSettings
from dataflows.sources.files.opening import Source
from dataflows.sources.files.sample import first_records
from dataflows.sources.kafka import sample
from oddwatch.console.terminal import say

_SCHEME = "kafka://"
_SAMPLE = 5000


@dataclass(frozen=True)
class Location:
    """Where a command reads or writes: a file or, without one, the topic in the settings."""

    settings: Settings
    file: Source | None

    @classmethod
    def named(cls, name: str, config: Path | None) -> "Location":
        settings = load_settings(config)
        if not name.startswith(_SCHEME):
            return cls(settings, Source(Path(name), settings.input))
        brokers, _, topic_name = name.removeprefix(_SCHEME).rpartition("/")
        try:
            given = {"brokers": brokers or settings.kafka.brokers, "topic": topic_name}
            if "@" in brokers:
                raise OddwatchError("credentials belong under [kafka.options], not in an address")
            kafka = KafkaSettings.model_validate(dict(settings.kafka) | given)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise OddwatchError(f"name a topic as kafka://HOST:PORT/TOPIC ({problem})") from None
        return cls(settings.model_copy(update={"kafka": kafka}), None)

    def __str__(self) -> str:
        return str(self.file) if self.file else f"the topic {self.settings.kafka.topic}"

    def print_notes(self) -> None:
        """Print what was assumed or left out in reading."""
        for note in self.file.notes if self.file else ():
            say(f"Note: {note}", style="yellow")

    @cached_property
    def field_names(self) -> set[str]:
        """The fields of the first records."""
        return field_names(self.sample())

    def sample(self) -> list[Record]:
        """Return the first records."""
        return self._sample

    @cached_property
    def _sample(self) -> list[Record]:
        if self.file:
            return first_records(self.file, _SAMPLE)
        return sample.first_records(self.settings.kafka, self.settings.registry, _SAMPLE)
