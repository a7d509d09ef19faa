"""Says how a configuration differs from the one that a state was built with, and adapts the state.

The steps adapt their own states, which name the meaning of each part. What is done here is what no
step can do: dropping the states of fields and tables that are gone.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dataflows.core.fields import CONDITIONS, Fields
from dataflows.features.plan import tables_for
from dataflows.privacy.redactor import Redactor
from dataflows.runtime.snapshots import States
from dataflows.settings import Settings
from dataflows.settings.operation import KafkaSettings
from dataflows.settings.payments import CurrencySettings, FeatureSettings
from detectors.arrays import HOUR, NEVER

Basis = dict[str, Any]  # by key, as in the manifest


def basis_of(settings: Settings) -> Basis:
    """Return the settings on which the stored state depends."""
    currencies = settings.currencies
    sections: dict[str, dict[str, Any]] = {
        "events": settings.events.model_dump(mode="json", exclude={"show"}),
        "currencies": {
            "base": currencies.rates and currencies.base,
            "exponents": currencies.exponents,
        },
        "derived": settings.derived,
        "features": {name: feature.model_dump() for name, feature in settings.features.items()},
    }
    keys = {
        f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()
    }
    return {"kafka.topic": settings.kafka.topic, "detector.cutoff": settings.detector.cutoff} | keys


def settings_of(basis: Basis, current: Settings) -> Settings:
    """Return the `current` settings as they would be with an earlier `basis`."""

    def section(name: str) -> dict[str, Any]:
        own = (key for key in basis if key.startswith(f"{name}."))
        # Earlier formats have the derived fields as one table.
        return {key.partition(".")[2]: basis[key] for key in own} | dict(basis.get(name, {}))

    currencies = section("currencies")
    earlier = {
        "events": Fields(**section("events")),
        "currencies": CurrencySettings(
            **currencies, rates=Path() if currencies.get("base") else None
        ),
        "derived": section("derived"),
        "features": {name: FeatureSettings(**keys) for name, keys in section("features").items()},
        "detector": current.detector.model_copy(update=section("detector")),
        "kafka": KafkaSettings.model_construct(**section("kafka")),
    }
    return current.model_copy(update=earlier | {"rules": {}})


def described(before: Settings, after: Settings, known: set[str]) -> list[str]:
    """List the changed keys, and the features that start afresh. The state has those `known`."""
    old, new = basis_of(before), basis_of(after)
    lines = list(_changed_keys(old, new))
    earlier, schema = (settings.feature_schema(timed=True) for settings in (before, after))
    features = dict(zip(schema.meanings, schema.classifier_sources, strict=True))
    shown = len(features) if after.labels.has_source else len(schema.sources)
    fresh = [features[meaning].name for meaning in schema.meanings[:shown] if meaning not in known]
    names = {source.name for source in schema.classifier_sources}
    gone = [source.name for source in earlier.sources if source.name not in names]
    lines += [f"These features start afresh: {', '.join(fresh)}"] * bool(fresh)
    lines += [f"These features are dropped: {', '.join(gone)}"] * bool(gone)
    if before.events.id != after.events.id:
        lines.append(
            "Earlier ids are forgotten, so a label for an earlier event needs its earlier id"
        )
    kept = len(schema.meanings[:shown]) - len(fresh)
    return [*lines, f"The other {kept} features and the stored labels are kept"] if lines else []


def _changed_keys(old: Basis, new: Basis) -> Iterator[str]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if before == after:
            continue
        if not (before and after):
            yield f"{key} is {'added' if after else 'removed'}"
        elif key.startswith(("derived.", "features.")) or key.removeprefix("events.") in CONDITIONS:
            yield f"{key} is redefined"  # an expression may quote an entity
        else:
            yield f"{key} changes from {json.dumps(before)} to {json.dumps(after)}"


def adapt(before: Settings, after: Settings, states: States) -> None:
    """Drop, or mark, in place, what the changed settings make invalid."""
    old, new = before.vocabulary, after.vocabulary

    def has_changed(*roles: str) -> bool:
        meanings = (
            [terms.meaning(name) for role in roles for name in _names(terms.fields, role)]
            for terms in (old, new)
        )
        return next(meanings) != next(meanings)

    kept = {name for name in after.events.textual if name in before.events.textual}
    kept = {name for name in kept if old.meaning(name) == new.meaning(name)}
    tables = tables_for(after, after.feature_schema(timed=True), Redactor(after))
    now = states.get(("oddwatch.clock", "all"), {}).get("now", NEVER)
    for (step, key), state in [*states.items()]:
        valid = True
        match step.removeprefix("oddwatch."):
            case "profile":
                valid = state["query"] in kept.intersection(after.events.entities)
            case "aggregate":
                valid = state["query"] in tables
            case "rules":
                valid = not has_changed("id")
            case "deduplicate":
                valid = not has_changed("id")
                if has_changed("time", "numeric", "textual"):
                    state |= {
                        "other_content": True,
                        "unknown_until": latest_time(after.events, now),
                    }
            case "survey":
                watchers, by = state["watchers"], after.collective.grouping_field(after.events)
                if has_changed("amount"):
                    watchers.clear()
                if by and by not in kept:
                    watchers.pop("totals", None)
                if has_changed("numeric") or (by and by not in kept):
                    watchers.pop("extremes", None)
                if digits := watchers.get("digits"):
                    digits["tallies"] = [
                        pair for pair in digits["tallies"] if pair[0] in {"", *kept}
                    ]
                state["traffic"] = [pair for pair in state["traffic"] if pair[0] in kept]
        if not valid:
            del states[step, key]


def latest_time(fields: Fields, clock: int) -> int:
    """Return the latest time that an event can have if it is sent again."""
    return clock if fields.time else time.time_ns() // 1000 + HOUR  # the broker gives it a new one


def _names(fields: Fields, role: str) -> tuple[str | None, ...]:
    names = getattr(fields, role)
    return names if isinstance(names, tuple) else (names,)
