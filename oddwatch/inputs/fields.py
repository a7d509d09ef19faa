"""Decides which fields a command uses, and tells the user."""

from collections import defaultdict

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.fields import Fields
from dataflows.decoding.json_records import Row, field_names
from dataflows.decoding.samples import settings_shown
from dataflows.decoding.split_times import parts_of
from dataflows.settings import Settings
from dataflows.settings.operation import InputSettings, column_name
from dataflows.sources.files.spelling import spellings
from oddwatch.console.terminal import say
from oddwatch.console.toml import as_toml
from oddwatch.inputs.inference import InferredFields, infer_fields
from oddwatch.inputs.location import Location


def infer_from_sample(location: Location) -> InferredFields:
    """Infer the fields from the first records."""
    records, settings = location.sample(), location.settings
    if not records:
        raise OddwatchError(
            f"{location} has no readable records to infer the fields from; "
            "JSON needs one object on each line or in each message, and CSV a header and rows"
        )
    events, labels = settings.events, settings.labels
    lists = {"entities", "numbers", "categories"}
    given = Fields(**events.model_dump(exclude=lists, exclude_unset=True))
    named = [given.id, given.time, given.currency, *(given.location or ())]
    named += [labels.column, labels.loss_field]
    parts = [part for name in filter(None, named) for part in (name, *parts_of(name))]
    if any(isinstance(record, Row) for record in records):
        parts += map(column_name, list(parts))
    taken = spellings(parts, field_names(records)).values()
    notation, barred = settings.input.notation, settings.privacy.bars
    return infer_fields(records, given, labels.column, barred, notation, taken)


def input_for(inferred: Fields, location: Location) -> InputSettings:
    """Return the [input] that goes with inferred fields."""
    given = location.settings.input
    # No payment is lost over a field that the user did not ask for.
    if "bad_values" not in given.model_fields_set:
        given = given.model_copy(update={"bad_values": "skip"})
    return settings_shown(location.sample(), inferred, given)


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
        if location.file is None:
            _suggest_input(settings, location)
    for name in set(settings.privacy.sensitive) - set(settings.events.names):
        if hint := suggestion(name, set(settings.events.names) - set(settings.privacy.sensitive)):
            say(f"Warning: the sensitive field {name!r} is not under [events]{hint}", "yellow")
    return settings


def _with_inferred_fields(location: Location) -> Settings:
    inferred = infer_from_sample(location)
    say(f"Fields inferred from {location} (`oddwatch init` prints them to edit):")
    for part, value in inferred.fields:
        if value:
            shown = ", ".join(value) if isinstance(value, tuple) else value
            say(f"  {part:<11} {'true' if shown is True else shown}")
    by_reason = defaultdict(list)
    for name, reason in inferred.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        say(f"  {'left out':<11} {', '.join(names)} ({reason})", style="dim")
    for doubt in inferred.doubts:
        raise OddwatchError(f"{doubt}. `oddwatch init` prints a configuration to edit")
    for note in inferred.notes:
        say(f"Note: {note}", style="yellow")
    reading = input_for(inferred.fields, location)
    if location.file:
        location.file.settings = reading
    settings = location.settings.model_copy(update={"events": inferred.fields, "input": reading})
    for conflict in settings.conflicts():
        raise OddwatchError(conflict)
    return settings


def _suggest_input(settings: Settings, location: Location) -> None:
    """Only suggest: a topic's first records change, and how it is read must not."""
    shown = settings_shown(location.sample(), settings.events, settings.input)
    for key, value in shown:
        if value != getattr(settings.input, key):
            say(
                f"Warning: {location} is a change feed; set input.{key} = {as_toml(value)}",
                "yellow",
            )


def _check_present(settings: Settings, location: Location) -> None:
    """Warn of absent fields, since a misspelt one would pass for one that is always missing."""
    fields, present = settings.record_fields, location.field_names
    found = spellings(fields.sources, present) if location.file else present
    absent = [name for name in fields.sources if name not in found]
    absent = [name for name in absent if not present.issuperset(parts_of(name))]
    for name in absent if present else ():
        hint = suggestion(name, present - set(fields.sources))
        say(f"Warning: the first records have no field {name!r}{hint}", style="yellow")
