"""Finds the events that match the configured rules."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from dataflows.core.batches import ScoredBatch
from dataflows.core.errors import OddwatchError
from dataflows.core.events import Events, position
from dataflows.core.expressions import Kind
from dataflows.core.schema import FeatureSchema
from dataflows.decoding.columns import leniently
from dataflows.settings import Settings
from detectors.arrays import DAY, HOUR
from detectors.collective.watcher import Pattern
from detectors.stream.features import LARGEST_NUMBER

RULE = "rule"


class Rules:
    """Evaluates the rules. It needs no state or model, so it works during the warm-up too."""

    def __init__(self, settings: Settings, schema: FeatureSchema) -> None:
        self._schema, self._rules = schema, settings.compiled_rules
        self._is_sensitive = settings.is_sensitive
        sources = enumerate(schema.classifier_sources)
        known = settings.feature_names
        self._features = {
            source.name: row
            for row, source in sources
            if source.name in known and (source.kind != "history" or settings.labels.has_source)
        }
        for name, rule in self._rules.items():
            for feature in known.intersection(rule.names) - self._features.keys():
                raise OddwatchError(
                    f"rules.{name} uses {feature}, which needs labels or fields that this run lacks"
                )

    def __call__(self, scored: ScoredBatch) -> ScoredBatch:
        events = scored.profiled.batch.events
        if not len(events):
            return scored

        @cache
        def features() -> Any:
            if scored.features is not None:
                return scored.features
            return self._schema.classifier_matrix(scored.profiled, scored.scores.distances)

        def feature(name: str) -> Any:
            """Return a feature. Rules get the exact distance and hour, unlike the classifier."""
            if name == "distance":
                return np.minimum(scored.scores.distances, LARGEST_NUMBER)
            if name == "hour":
                return events.time % DAY // HOUR
            return features()[self._features[name]]

        @cache
        def fetch(name: str, kind: Kind) -> Any:
            if (name, kind) in events.fields.extras:
                return events.extra(name, kind)
            if name in self._features:
                return leniently(pa.array(feature(name)), kind)
            if name == events.fields.time:
                times = pa.array(events.time.view("datetime64[us]"))
                return leniently(times, "time" if kind == "number" else kind)
            return leniently(events.column(name), kind)

        patterns, decisions = list(scored.patterns), dict(scored.scores.decisions)
        for name, rule in self._rules.items():
            decisions[f"{RULE} {name}"] = matches = rule(fetch, len(events))
            if len(rows := np.flatnonzero(matches)):
                shown: dict[str, list[Any]] = {}
                for field, kind in rule.inputs:
                    # A sensitive field may be shown only as text, which is hashed later.
                    if field not in shown if kind == "text" else not self._is_sensitive(field):
                        shown[field] = fetch(field, kind).take(rows).tolist()
                patterns += ((RULE, p) for p in _patterns(name, rows.tolist(), events[rows], shown))
        patterns.sort(key=lambda pair: pair[1].row)
        scores = replace(scored.scores, decisions=decisions)
        return replace(scored, patterns=patterns, scores=scores)


def _reason(field: str, value: Any, count: int) -> dict[str, Any]:
    known = value if value == value else None  # NaN is missing
    return {"feature": field, "value": known, "typical": None, "share": round(1 / count, 3)}


def _patterns(
    rule: str, rows: list[int], events: Events, shown: dict[str, list[Any]]
) -> list[Pattern]:
    texts = {name: events.column(name).to_pylist() for name in events.fields.textual}
    positions = map(position, events.partition.tolist(), events.offset.tolist())
    patterns, identities = [], events.identities(timed=True)
    for i, (event_id, where) in enumerate(zip(events.ids().to_pylist(), positions, strict=True)):
        context = {name: values[i] for name, values in texts.items() if values[i]}
        reasons = [_reason(name, values[i], len(shown)) for name, values in shown.items()]
        details = {"event_id": event_id, "position": where, "reasons": reasons, RULE: rule}
        about = {name: context[name] for name in events.fields.entities if name in context}
        identity, message = f"{rule} {identities[i]}", f"matches the rule {rule}"
        pattern = Pattern(rows[i], identity, message, about, details=details, context=context)
        patterns.append(pattern)
    return patterns
