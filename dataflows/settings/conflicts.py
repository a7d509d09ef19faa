"""Finds the settings that contradict each other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from dataflows.core.errors import suggestion
from dataflows.core.expressions import MOST_AGGREGATES, Expression, Kind
from dataflows.core.fields import CONDITIONS, compiled
from dataflows.settings.operation import is_listed

if TYPE_CHECKING:
    from dataflows.settings.root import Settings

_Compilers = dict[str, Callable[[], Expression | list[Expression]]]  # by key


def conflicts_in(settings: "Settings") -> Iterator[str]:
    yield from _between_sections(settings)
    yield from _with_fields(settings)
    if settings.labels.column in settings.events.names:
        return
    # Each kind of expression builds on those before, so it is checked only if they are valid.
    for compilers in (_of_records, _of_features, _of_rules):
        if problems := list(_in_expressions(settings, compilers(settings))):
            yield from problems
            return
    yield from _in_privacy(settings)
    features = settings.vocabulary.features.values()
    if len({name for feature in features for name in feature.aggregates}) > MOST_AGGREGATES:
        yield f"[features] has over {MOST_AGGREGATES} aggregates"


def _between_sections(settings: "Settings") -> Iterator[str]:
    events, labels, kafka = settings.events, settings.labels, settings.kafka
    if labels.column in events.names:
        yield f"{labels.column!r} is the label, so [events] cannot use it"
    if labels.column and labels.loss_field in events.names:
        yield "labels.loss_field gives the label away, so [events] cannot use it"
    if labels.topic and labels.file:
        yield "set labels.topic or labels.file, not both"
    if labels.topic in (kafka.topic, kafka.alerts_topic, kafka.dead_letter_topic):
        yield "labels.topic must be a topic of its own"
    if settings.costs.miss == "learned" and not labels.loss_field:
        yield 'costs.miss = "learned" needs labels.loss_field'
    for name in settings.derived.keys() & {events.id, events.time}:
        yield f"derived.{name} cannot be the id or the time"
    conditions = (name for name in CONDITIONS[1:] if getattr(events, name))
    for name in settings.features.keys() & {*events.names, *settings.derived, *conditions}:
        yield f"features.{name} needs a name that no field has"


def _with_fields(settings: "Settings") -> Iterator[str]:
    events, segments, collective = settings.events, settings.detector.segments, settings.collective
    if events.need_inference:
        return
    if settings.labels.has_feed and not events.id:
        yield "labels.topic and labels.file name events by id, so events.id must be set"
    if settings.costs.miss == "amount" and not events.amount:
        yield 'costs.miss = "amount" needs events.amount'
    if (events.currency or events.minor_units) and not events.amount:
        yield "events.currency and events.minor_units need events.amount"
    if settings.currencies.rates and not events.currency:
        yield "currencies.rates needs events.currency"
    if isinstance(segments, str) and segments not in events.categories:
        yield "detector.segments must be a number, or one of events.categories"
    if {collective.by, *(collective.links or ())} - {None, *events.textual}:
        yield "collective.by and collective.links must name entities or categories of [events]"


def _of_records(settings: "Settings") -> _Compilers:
    events, named = settings.events, tuple(settings.derived.items())
    compilers: _Compilers = {}
    for name, text in named:
        kind: Kind = "number" if name in events.numeric + (events.location or ()) else "text"
        compilers[f"derived.{name}"] = partial(compiled, text, kind, named)
    for name in CONDITIONS:
        if text := getattr(events, name):
            compilers[f"events.{name}"] = partial(compiled, text, "truth", named)
    return compilers


def _of_features(settings: "Settings") -> _Compilers:
    compile_one, features = settings.vocabulary.expression, settings.features
    return {f"features.{name}": partial(compile_one, features[name].value) for name in features}


def _of_rules(settings: "Settings") -> _Compilers:
    terms = settings.vocabulary, settings.feature_names

    def compile_one(name: str) -> list[Expression]:
        return settings.rules[name].compiled(*terms).expressions

    return {f"rules.{name}": partial(compile_one, name) for name in settings.rules}


def _in_expressions(settings: "Settings", compilers: _Compilers) -> Iterator[str]:
    for key, compile_it in compilers.items():
        try:
            found = compile_it()
        except ValueError as error:
            yield f"{key} {error}"
            continue
        for expression in found if isinstance(found, list) else [found]:
            yield from _forbidden(settings, key, expression.names)
            for name in sorted(expression.lists):
                if key.startswith(("derived.", "events.")):
                    yield f"{key} cannot use a list; only rules and features can"
                elif name not in settings.lists:
                    hint = suggestion(name, settings.lists)
                    yield f"{key} uses {name!r}, which is not under [lists]{hint}"
            if key.startswith("features."):
                for name in sorted(settings.feature_names.intersection(expression.names)):
                    yield f"{key} cannot use {name}, which only rules can"


def _forbidden(settings: "Settings", user: str, names: list[str]) -> Iterator[str]:
    labels = settings.labels
    label_fields = filter(None, (labels.column, labels.column and labels.loss_field))
    revealing = {name.casefold().strip() for name in label_fields}
    for name in names:
        if settings.privacy.bars(name):
            yield f"{user} cannot use {name!r}, which privacy.barred lists"
        if name.casefold().strip() in revealing:
            yield f"{user} cannot use {name!r}, which gives the label away"


def _in_privacy(settings: "Settings") -> Iterator[str]:
    events = settings.events
    used = [
        *events.numeric,
        *events.textual,
        *(events.location or ()),
        *filter(None, [events.currency]),
    ]
    yield from _forbidden(settings, "[events]", used)
    if any(map(settings.is_sensitive, filter(None, (events.time, events.amount, events.currency)))):
        yield "privacy.sensitive cannot hash the time, amount or currency, or what they are part of"
    for name in filter(settings.is_sensitive, events.textual):
        if not is_listed(name, settings.privacy.sensitive):
            yield f"derived.{name} must be sensitive, as a field that it uses is"
