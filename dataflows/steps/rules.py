"""Finds the events that match the rules in force."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from dataflows.alerts.rule_matches import RULE, RuleMatch, rule_matches
from dataflows.controls.current import Controls
from dataflows.core.batches import ScoredBatch
from dataflows.core.events import Events
from dataflows.core.schema import FeatureSchema
from dataflows.core.texts import hashes_of
from dataflows.features.values import EventValues
from dataflows.privacy.redactor import Redactor
from detectors.arrays import DAY, HOUR, Floats, Ints, Mask, State
from detectors.entities.duplicates import NEW, RecentEvents
from detectors.entities.hashing import mix_in
from detectors.stream.features import LARGEST_NUMBER

_REMEMBERED_MATCHES = 50_000


class Rules:
    """Evaluates the rules. It needs no model, so it works during the warm-up too.

    An update is held against the rules like an event, but does not repeat its event's alert.
    """

    def __init__(self, schema: FeatureSchema, controls: Controls, redactor: Redactor) -> None:
        self._schema, self._controls, self._redactor = schema, controls, redactor
        self._matched = RecentEvents(_REMEMBERED_MATCHES)

    def __call__(self, scored: ScoredBatch) -> ScoredBatch:
        book, profiled = self._controls.book, scored.profiled
        events, clock, misdated = profiled.batch.events, profiled.clock, profiled.misdated
        if not (book.rules and (len(events) or profiled.updates)):
            return scored
        rows = np.arange(len(events))  # of the batch, for each of `events`
        if updates := profiled.updates:
            order = np.insert(rows, updates.rows, len(rows) + np.arange(len(updates.rows)))
            events = Events.join([events, updates.events])[order]
            rows = np.append(rows, updates.rows)[order]
            clock = np.append(clock, updates.clock)[order]
            misdated = np.append(misdated, np.zeros(len(updates.rows), bool))[order]
        built_in = self._built_in(scored, events, rows)
        values = EventValues(events, book.lists, built_in)
        matching = {
            name: values.of(rule.condition) & values.were_read(rule.condition)
            for name, rule in book.rules.items()
        }
        allowing = [
            matching.pop(name)
            for name, rule in book.rules.items()
            if rule.settings.action == "allow"
        ]
        allowed = np.any([np.zeros(len(events), bool), *allowing], axis=0)

        fields, placed = self._controls.mutes.fields, list[tuple[int, RuleMatch]]()
        for name, found in self._unreported(events, {k: x & ~allowed for k, x in matching.items()}):
            own = EventValues(events[found], book.lists, _at(found, built_in))
            moments = rows[found], clock[found], misdated[found]
            matches = rule_matches(name, book.rules[name], own, moments, fields, self._redactor)
            placed += zip(found.tolist(), matches, strict=True)
        placed.sort(key=lambda pair: pair[0])
        patterns = [*scored.patterns, *((RULE, match) for _, match in placed)]
        patterns.sort(key=lambda pair: pair[1].row)
        scorable = ~events.updates
        decisions = {f"{RULE} {name}": (x & ~allowed)[scorable] for name, x in matching.items()}
        scores = replace(scored.scores, decisions=scored.scores.decisions | decisions)
        return replace(scored, patterns=patterns, scores=scores, allowed=allowed[scorable])

    def _built_in(self, scored: ScoredBatch, events: Events, rows: Ints) -> Callable[[str], Any]:
        """Return a function from a built-in feature's name to its values, which an update lacks."""
        available, scores = self._controls.book.built_in, scored.scores

        @cache
        def features() -> Any:
            if scored.features is not None:
                return scored.features
            return self._schema.classifier_matrix(scored.profiled, scores.distances)

        def feature(name: str) -> Floats | None:
            """Rules get the exact distance and hour, unlike the classifier."""
            if name not in available:
                return None
            if name == "hour":
                return (events.local_time % DAY // HOUR).astype(np.float64)
            if name == "distance":
                values = np.minimum(scores.distances, LARGEST_NUMBER)
            elif name == "fraud_probability":
                assert scores.probabilities is not None
                values = scores.probabilities
            else:
                values = features()[available[name]]
            return np.where(events.updates, np.nan, np.append(values, np.nan)[rows])

        return feature

    def _unreported(self, events: Events, matching: dict[str, Mask]) -> Iterator[tuple[str, Ints]]:
        """Yield each rule's matching rows, without the updates of events that it has matched."""
        rows, rules = np.nonzero(np.array([*matching.values()]).reshape(-1, len(events)).T)
        if events.fields.id and len(rows):
            keys = events.keys[rows]
            mix_in(keys, hashes_of(pa.array(list(matching)))[rules])
            anything = np.ones(len(rows), np.uint64), events.time[rows], np.zeros(len(rows), bool)
            wanted = (self._matched.check(keys, *anything) == NEW) | ~events.updates[rows]
            rows, rules = rows[wanted], rules[wanted]
        for number, name in enumerate(matching):
            if len(own := rows[rules == number]):
                yield name, own

    def snapshot(self) -> State:
        return self._matched.snapshot()

    def restore(self, state: State) -> None:
        self._matched.restore(state)


def _at(rows: Ints, built_in: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda name: None if (values := built_in(name)) is None else values[rows]
