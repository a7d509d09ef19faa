"""Runs the collective detectors, and measures how busy each event's entities are."""

from dataclasses import replace

import numpy as np

from dataflows.core.batches import ScoredBatch
from dataflows.core.events import Events
from dataflows.core.schema import FeatureSchema
from dataflows.privacy.redactor import Redactor
from dataflows.settings.detection import CollectiveSettings
from detectors.arrays import Floats, State
from detectors.collective.registry import WATCHERS
from detectors.collective.traffic import Traffic
from detectors.collective.watcher import Pattern, Rows, Scope, Texts
from detectors.stream.monitor import ScoredRows


class DetectPatterns:
    """Adds patterns to each batch. A detector or field added later starts with no history."""

    def __init__(
        self, settings: CollectiveSettings, schema: FeatureSchema, redactor: Redactor
    ) -> None:
        fields, self._redactor = schema.fields, redactor
        by = settings.grouping_field(fields)
        measured = fields.amount, fields.numbers, fields.textual
        scope = Scope(*measured, by, schema.timed, settings.period)
        self._watchers = {
            kind: make(scope) for kind, make in WATCHERS.items() if kind in settings.detectors
        }
        linking = settings.linking_fields(fields)
        self._traffic = {name: Traffic(settings.horizon) for name in linking}

    def __call__(self, scored: ScoredBatch) -> ScoredBatch:
        events, clock = scored.profiled.batch.events, scored.profiled.clock
        idle_until = scored.profiled.idle_until
        if not len(events) and not scored.findings and idle_until is None:
            return scored
        ends, dated = np.array(_window_ends(scored), np.int64), None
        if scored.profiled.misdated.any():
            dated = np.flatnonzero(~scored.profiled.misdated)
            events, clock, ends = events[dated], clock[dated], dated.searchsorted(ends)
        numbers = {name: events.number(name) for name in events.fields.numeric}
        if amount := events.fields.amount:
            numbers[amount] = _money_moved(events, numbers[amount])
        texts = {name: self._texts(events, name) for name in events.fields.textual}
        rows = Rows(clock, ends, numbers, texts)
        patterns: list[tuple[str, Pattern]] = []
        for kind, watcher in self._watchers.items():
            patterns += ((kind, pattern) for pattern in watcher.observe(rows))
            if idle_until is not None:
                patterns += ((kind, pattern) for pattern in watcher.idle(idle_until))
        patterns.sort(key=lambda pair: pair[1].row)
        shares = {name: t.shares(texts[name].keys, clock) for name, t in self._traffic.items()}
        if dated is not None:  # renumber for the whole batch, which has the misdated events too
            in_batch = np.append(dated, size := len(scored.profiled.clock))
            patterns = [(kind, replace(p, row=int(in_batch[p.row]))) for kind, p in patterns]
            for name, of_dated in shares.items():
                shares[name] = np.zeros(size)
                shares[name][dated] = of_dated
        return replace(scored, patterns=patterns, shares=shares)

    def _texts(self, events: Events, name: str) -> Texts:
        """Give detectors tokens in place of the texts, because they store some."""
        column, token = events.column(name), self._redactor.token
        return Texts(events.hashes(name), lambda row: token(name, column[row].as_py()))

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


def _window_ends(scored: ScoredBatch) -> list[int]:
    ends, row = [], 0
    for finding in scored.findings:
        if isinstance(finding, ScoredRows):
            row = finding.rows.stop
        else:
            ends.append(row)
    return ends


def _money_moved(events: Events, amounts: Floats) -> Floats:
    """Return the amounts on one scale, with zero for a decline and a minus sign for a refund."""
    fields = events.fields
    if not (fields.currency or fields.refund or fields.declined):
        return amounts
    signed = np.where(events.refunds, -np.abs(amounts), amounts) * events.exchange
    return np.where(events.declines, 0, signed)
