"""Runs the collective detectors, and measures how busy each event's entities are."""

from dataclasses import replace

import numpy as np

from dataflows.batches import Judged
from dataflows.events import Events
from dataflows.layout import Layout
from dataflows.privacy import Veil
from dataflows.settings import Settings
from detectors.arrays import State
from detectors.collective.registry import WATCHERS
from detectors.collective.traffic import Traffic
from detectors.collective.watcher import Rows, Scope, Texts
from detectors.stream.monitor import Scored


class Survey:
    """A detector or field that is new to a running state starts with no history."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        fields, own = settings.events, settings.collective
        by = own.by or next(iter(fields.categories), None)
        scope = Scope(fields.amount, fields.numbers, fields.textual, by, layout.timed, own.period)
        self._watchers = {
            kind: make(scope) for kind, make in WATCHERS.items() if kind in own.detectors
        }
        self._veil = Veil(settings)
        self._traffic = {name: Traffic(own.horizon) for name in settings.linking_fields}

    def __call__(self, judged: Judged) -> Judged:
        events, clock = judged.profiled.batch.events, judged.profiled.clock
        if not len(events) and not judged.findings:
            return judged
        ends, dated = np.array(_window_ends(judged), np.int64), None
        if judged.profiled.misdated.any():
            dated = np.flatnonzero(~judged.profiled.misdated)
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
            places = np.append(dated, size := len(judged.profiled.clock))
            patterns = [(kind, replace(own, row=int(places[own.row]))) for kind, own in patterns]
            for name, own in shares.items():
                shares[name] = np.zeros(size)
                shares[name][dated] = own
        return replace(judged, patterns=patterns, shares=shares)

    def _texts(self, events: Events, name: str) -> Texts:
        """Detectors store some of the texts, so they get tokens."""
        column = events.column(name)
        return Texts(events.hashes(name), lambda row: self._veil.token(name, column[row].as_py()))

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


def _window_ends(judged: Judged) -> list[int]:
    ends, row = [], 0
    for finding in judged.findings:
        if isinstance(finding, Scored):
            row = finding.rows.stop
        else:
            ends.append(row)
    return ends
