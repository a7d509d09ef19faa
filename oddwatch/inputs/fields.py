"""Decides which fields a command uses, and tells the user."""

import difflib
from collections import defaultdict

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.fields import Fields
from dataflows.decoding.json_records import field_names
from dataflows.settings import Settings
from dataflows.sources.files.spelling import spellings
from oddwatch.console.terminal import say
from oddwatch.inputs.inference import InferredFields, infer_fields
from oddwatch.inputs.location import Location

_MISSPELT_FROM = 0.8  # difflib's ratio; two swapped letters in six give 0.83


def infer_from_sample(location: Location) -> InferredFields:
    """Infer the fields from the first records."""
    records, settings = location.sample(), location.settings
    if not records:
        raise OddwatchError(
            f"{location} has no readable records to infer the fields from; "
            "JSON needs one object on each line or in each message, and CSV a header and rows"
        )
    given = Fields(id=settings.events.id, time=settings.events.time)
    named = filter(None, (*given.names, settings.labels.column, settings.labels.loss_field))
    taken = spellings(named, field_names(records)).values()
    records = [{key: record[key] for key in record if key not in taken} for record in records]
    return infer_fields(records, given, settings.labels.column, settings.privacy.bars)


def settle_fields(location: Location) -> Settings:
    """Return the location's settings, with the fields inferred if none are configured."""
    settings = location.settings
    labels = settings.labels
    wants_classifier = settings.costs.model_fields_set or settings.classifier.model_fields_set
    if wants_classifier and not labels.has_source:
        say("Note: no classifier runs without labels.topic or, in a replay, labels.column.")
    if labels.delay and location.file and not settings.events.time and settings.events.names:
        say("Note: without events.time, labels.delay counts one second for each row.")
    if settings.events.need_inference:
        settings = _with_inferred_fields(location)
    # A table's header is checked.
    elif location.file is None or location.file.files[0].form == "jsonl":
        _check_present(settings, location)
    for name in set(settings.privacy.sensitive) - set(settings.events.names):
        if hint := suggestion(name, set(settings.events.names) - set(settings.privacy.sensitive)):
            say(f"Warning: the sensitive field {name!r} is not under [events]{hint}", "yellow")
    return settings


def _with_inferred_fields(location: Location) -> Settings:
    inferred = infer_from_sample(location)
    say(f"Fields inferred from {location} (`oddwatch init` prints them to edit):")
    for part, names in inferred.fields:
        if names:
            say(f"  {part:<11} {names if isinstance(names, str) else ', '.join(names)}")
    by_reason = defaultdict(list)
    for name, reason in inferred.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        say(f"  {'left out':<11} {', '.join(names)} ({reason})", style="dim")
    settings = location.settings.model_copy(update={"events": inferred.fields})
    for conflict in settings.conflicts():
        raise OddwatchError(conflict)
    return settings


def _check_present(settings: Settings, location: Location) -> None:
    """Warn of absent fields, since a misspelt one would pass for one that is always missing."""
    fields, present = settings.record_fields, field_names(location.sample())
    found = spellings(fields.sources, present) if location.file else present
    absent = [name for name in fields.sources if name not in found]
    for name, rule in settings.compiled_rules.items():
        for field in sorted(set(rule.names).intersection(absent) - rule.quoted - {*fields.names}):
            _refuse_misspelt(name, field, settings, present)
    for name in absent if present else ():
        hint = suggestion(name, present - set(fields.sources))
        say(f"Warning: the first records have no field {name!r}{hint}", style="yellow")


def _refuse_misspelt(rule: str, field: str, settings: Settings, present: set[str]) -> None:
    """Refuse an absent field that looks like a known one: its rule would never fire."""
    known = {*settings.feature_names, *settings.events.names, *settings.derived, *present}
    # An entity is one value, so nothing lies inside it.
    of_entity = bool(present) and field.rpartition(".")[0] in settings.events.entities
    if of_entity or difflib.get_close_matches(field, known, 1, _MISSPELT_FROM):
        raise OddwatchError(
            f"rules.{rule} uses {field!r}, which is no feature and is not in the first records"
            f"{suggestion(field, known) or '.'} If it comes later, write field({field!r})"
        )
