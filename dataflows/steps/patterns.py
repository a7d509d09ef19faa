"""Runs the collective detectors, and measures how busy each event's entities are."""

from dataclasses import replace

import numpy as np

from dataflows.core.batches import ScoredBatch
from dataflows.core.events import Events
from dataflows.core.schema import FeatureSchema
from dataflows.privacy.redactor import Redactor
from dataflows.settings.detection import CollectiveSettings
from detectors.arrays import State
from detectors.collective.registry import WATCHERS
from detectors.collective.traffic import Traffic
from detectors.collective.watcher import Rows, Scope, Texts
from detectors.stream.monitor import ScoredRows


class DetectPatterns:
    """A detector or field that is new to a running state starts with no history."""

    def __init__(
        self, settings: CollectiveSettings, schema: FeatureSchema, redactor: Redactor
    ) -> None:
        fields, self._redactor = schema.fields, redactor
        by = settings.grouping_field(fields)
        scope = Scope(
            fields.amount, fields.numbers, fields.textual, by, schema.timed, settings.period
        )
        self._watchers = {
            kind: make(scope) for kind, make in WATCHERS.items() if kind in settings.detectors
        }
        linking = settings.linking_fields(fields)
        self._traffic = {name: Traffic(settings.horizon) for name in linking}

    def __call__(self, scored_batch: ScoredBatch) -> ScoredBatch:
        events, clock = scored_batch.profiled.batch.events, scored_batch.profiled.clock
        if not len(events) and not scored_batch.findings:
            return scored_batch
        ends, dated = np.array(_window_ends(scored_batch), np.int64), None
        if scored_batch.profiled.misdated.any():
            dated = np.flatnonzero(~scored_batch.profiled.misdated)
            events, clock, ends = events[dated], clock[dated], dated.searchsorted(ends)
        numbers = {name: events.number(name) for name in events.fields.numeric}
        texts = {name: self._texts(events, name) for name in events.fields.textual}
        rows = Rows(clock, ends, numbers, texts)
        patterns = [
            (kind, found) for kind, own in self._watchers.items() for found in own.observe(rows)
        ]
        patterns.sort(key=lambda pair: pair[1].row)
        shares = {name: own.shares(texts[name].keys, clock) for name, own in self._traffic.items()}
        if dated is not None:  # back to the rows of the whole batch
            places = np.append(dated, size := len(scored_batch.profiled.clock))
            patterns = [(kind, replace(own, row=int(places[own.row]))) for kind, own in patterns]
            for name, own in shares.items():
                shares[name] = np.zeros(size)
                shares[name][dated] = own
        return replace(scored_batch, patterns=patterns, shares=shares)

    def _texts(self, events: Events, name: str) -> Texts:
        """Detectors store some of the texts, so they get tokens."""
        column = events.column(name)
        return Texts(
            events.hashes(name), lambda row: self._redactor.token(name, column[row].as_py())
        )

    def snapshot(self) -> State:
        return {
            "watchers": {kind: watcher.snapshot() for kind, watcher in self._watchers.items()},
            "traffic": [(name, traffic.snapshot()) for name, traffic in self._traffic.items()],
        }

    def restore(self, state: State) -> None:
        for kind in self._watchers.keys() & state["watchers"].keys():
            self._watchers[kind].restore(state["watchers"][kind])
        for name, saved in state["traffic"]:
            if name in self._traffic:
                self._traffic[name].restore(saved)


def _window_ends(scored_batch: ScoredBatch) -> list[int]:
    ends, row = [], 0
    for finding in scored_batch.findings:
        if isinstance(finding, ScoredRows):
            row = finding.rows.stop
        else:
            ends.append(row)
    return ends
