"""Holds the rules, mutes and rates that are in force, and follows their files."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dataflows.controls.mutes import Mutes
from dataflows.controls.rates import Rates
from dataflows.controls.rule_book import RuleBook
from dataflows.controls.watching import Watched
from dataflows.core.batches import Batch
from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.fields import RecordFields
from dataflows.core.health import Health
from dataflows.core.schema import FeatureSchema
from dataflows.privacy.redactor import Redactor
from dataflows.settings import Settings

_RELOADED = {"rules", "lists"}
_log = logging.getLogger("oddwatch")


@dataclass(frozen=True)
class ConfigurationFile:
    path: Path
    load: Callable[[], Settings]


class Controls:
    """Reads the files at once, and again between batches if they have changed.

    `present` has the fields of the source's first records, if names are to be checked.
    """

    def __init__(
        self,
        settings: Settings,
        schema: FeatureSchema,
        present: Collection[str] | None = None,
        health: Health | None = None,
        configuration: ConfigurationFile | None = None,
    ) -> None:
        self._settings, self._schema, self._present = settings, schema, present
        self._configuration, health = configuration, health or Health()
        self._rule_paths = list(settings.lists.values())
        first = partial(RuleBook, settings, schema, present)
        self._book = Watched("rules", self._paths_of_rules, self._edited_rules, health, first)
        mutes, rates = settings.alerts.mutes, settings.currencies.rates
        read_mutes = partial(Mutes, mutes, Redactor(settings), self._check_mutable)
        self._mutes = Watched("mutes", lambda: filter(None, [mutes]), read_mutes, health)
        self._rates: Watched[Rates] | None = None
        if rates and (base := settings.currencies.base):
            read_rates = partial(Rates, rates, base, settings.input)
            self._rates = Watched("rates", lambda: [rates], read_rates, health)
        self._fields: tuple[RuleBook, Mutes, RecordFields] | None = None

    def refreshed(self, batch: Batch) -> Batch:
        """Read what has changed, and pass the batch on."""
        self._book.refresh()
        self._mutes.refresh()
        if self._rates:
            self._rates.refresh()
        return batch

    @property
    def book(self) -> RuleBook:
        return self._book.content

    @property
    def mutes(self) -> Mutes:
        return self._mutes.content

    @property
    def rates(self) -> Rates | None:
        return self._rates.content if self._rates else None

    def fields(self) -> RecordFields:
        """Return every field to read from a record."""
        book, mutes = self.book, self.mutes
        if self._fields is None or self._fields[:2] != (book, mutes):
            asked = (name for name in mutes.fields if name not in self._schema.vocabulary.kinds)
            self._fields = book, mutes, book.fields.asking_for((name, "text") for name in asked)
        return self._fields[2]

    def _paths_of_rules(self) -> list[Path]:
        return [self._configuration.path, *self._rule_paths] if self._configuration else []

    def _edited_rules(self) -> RuleBook:
        assert self._configuration is not None
        edited, running = dict(self._configuration.load()), dict(self._settings)
        others = [
            f"[{key}]" for key in edited if key not in _RELOADED and edited[key] != running[key]
        ]
        if others:
            _log.warning("The changes under %s take effect at the next start", ", ".join(others))
        settings = self._settings.model_copy(update={key: edited[key] for key in _RELOADED})
        for conflict in settings.conflicts():
            raise OddwatchError(conflict)
        # Without this, a rule on a feature that is yet to start would silently never match.
        waiting = edited["features"].keys() - running["features"].keys()
        for name in waiting.intersection(settings.record_fields.sources):
            raise OddwatchError(f"a rule uses features.{name}, which needs a restart")
        self._rule_paths = list(settings.lists.values())
        return RuleBook(settings, self._schema, self._present, self.book)

    def _check_mutable(self, field: str) -> None:
        settings = self._settings
        known = {
            *self.book.fields.sources,
            *settings.events.names,
            *settings.features,
            *settings.derived,
        }
        if settings.privacy.bars(field) or field == settings.labels.column:
            raise OddwatchError("matches a field that is barred")
        if self._present and field not in known and field not in self._present:
            hint = suggestion(field, {*known, *self._present}) or "."
            raise OddwatchError(
                f"matches a field that is not in the first records{hint} If it comes later, add it "
                "to events.show"
            )
