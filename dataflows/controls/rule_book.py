"""The rules in force, with the lists that they use."""

import difflib
from collections.abc import Collection

from dataflows.controls.lists import ValueList
from dataflows.controls.watching import version_of
from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.schema import FeatureSchema
from dataflows.settings import Settings

_MISSPELT_FROM = 0.8  # difflib's ratio; two swapped letters in six give 0.83


class RuleBook:
    """Compiles and checks the rules. `present` has the fields of the source's first records."""

    def __init__(
        self,
        settings: Settings,
        schema: FeatureSchema,
        present: Collection[str] | None,
        earlier: "RuleBook | None" = None,
    ) -> None:
        self.rules, self.fields = settings.compiled_rules, settings.record_fields
        self.paths = list(settings.lists.values())
        self.built_in = _available(settings, schema)
        for name, rule in self.rules.items():
            used = {field for part in rule.expressions for field in part.names}
            for feature in settings.feature_names.intersection(used) - self.built_in.keys():
                raise OddwatchError(
                    f"rules.{name} uses {feature}, which needs labels or fields that this run lacks"
                )
        if present is not None:
            _refuse_misspelt(settings, present)
        kept = earlier._by_version if earlier else {}
        versions = {name: version_of(path) for name, path in settings.lists.items()}
        self.lists: dict[str, ValueList] = {
            name: kept[version] if version in kept else ValueList(settings.lists[name])
            for name, version in versions.items()
        }
        self._by_version: dict[object, ValueList] = {
            versions[name]: self.lists[name] for name in versions
        }


def _available(settings: Settings, schema: FeatureSchema) -> dict[str, int]:
    """Return the built-in features that this run has, with their rows among the classifier's."""
    names, labelled = settings.feature_names, settings.labels.has_source
    rows = {
        source.name: row
        for row, source in enumerate(schema.classifier_sources)
        if source.name in names and (source.kind not in ("history", "fraud_share") or labelled)
    }
    has_classifier = labelled or settings.detector.start_from
    return rows | dict.fromkeys(names & {"fraud_probability"} if has_classifier else (), -1)


def _refuse_misspelt(settings: Settings, present: Collection[str]) -> None:
    """Refuse an absent field that looks like a known one: its rule would never fire."""
    events, vocabulary = settings.events, settings.vocabulary
    known = {*settings.feature_names, *events.names, *settings.derived, *vocabulary.kinds, *present}
    users = [(f"features.{name}", feature) for name, feature in vocabulary.features.items()]
    for name, rule in settings.compiled_rules.items():
        users += ((f"rules.{name}", part) for part in rule.expressions)
    loosely = {" ".join(name.casefold().split()) for name in present}
    for user, expression in users:
        for field in sorted(set(expression.names) - known - expression.quoted):
            if field.casefold() in loosely:
                continue
            # An entity is one value, so nothing lies inside it.
            of_entity = bool(present) and field.rpartition(".")[0] in events.entities
            nested = [name for name in sorted(present) if name.endswith(f".{field}")]
            if of_entity or nested or difflib.get_close_matches(field, known, 1, _MISSPELT_FROM):
                hint = suggestion(next(iter(nested), field), known) or "."
                raise OddwatchError(
                    f"{user} uses {field!r}, which is no feature and is not in the first records"
                    f"{hint} If it comes later, write field({field!r})"
                )
