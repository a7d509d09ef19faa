"""Turns the findings of the detector and the classifier into alerts."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from dataflows.alerts.mutes import Mutes
from dataflows.alerts.policy import Policy
from dataflows.alerts.records import AlertWriter, Suspect
from dataflows.batches import Alert, Judged, Outcome, Window
from dataflows.layout import Layout
from dataflows.settings import Settings
from dataflows.vitals import Vitals
from detectors.arrays import Ints, State
from detectors.collective.watcher import Pattern
from detectors.stream.model import Model
from detectors.stream.monitor import Closed, Scored


class Decide:
    """Alerts on arrival for flagged events, and at a window's end for those beyond its cutoff."""

    def __init__(self, settings: Settings, layout: Layout, vitals: Vitals) -> None:
        self._layout = layout
        self._writer = AlertWriter(layout, settings)
        self._mutes = Mutes(settings, vitals)
        self._policy = Policy(settings, self._mutes, timed=layout.timed)
        self._flagged = 0  # in the open window
        self._closed_at = 0
        # Events that the open window's cutoff may yet catch. Most never need an explanation,
        # so they stay in their batch until they do, or until a snapshot wants plain data.
        self._unexplained: list[tuple[Judged, Model, Ints]] = []
        self._suspects: list[Suspect] = []

    def __call__(self, judged: Judged) -> Outcome:
        batch, clock = judged.profiled.batch, judged.profiled.clock
        self._mutes.refresh()
        alerts: list[Alert] = []
        windows: list[Window] = []
        scored, flagged, before = 0, -self._flagged, self._policy.counts
        patterns, suspects = deque(judged.patterns), self._flagged_suspects(judged)
        for finding in judged.findings:
            if isinstance(finding, Scored):
                scored += len(finding.distances)
                alerts += self._on_arrival(judged, finding, patterns, suspects)
            else:
                alerts += self._at_close(finding)
                windows.append(self._writer.window(finding, self._flagged))
                flagged, self._flagged = flagged + self._flagged, 0
        alerts += self._announce(judged, patterns, len(clock))
        if batch.last or len(clock):
            alerts += self._policy.advance(None if batch.last else int(clock[-1]))
        counts = {
            "scored": scored,
            "warming_up": len(batch.events) - scored,
            "rejected": sum(not rejection.label for rejection in batch.rejections),
            "duplicates": batch.duplicates,
            "late": int(np.count_nonzero(batch.events.time < clock)),
            "flagged": flagged + self._flagged,
            **{name: count - before[name] for name, count in self._policy.counts.items()},
        }
        return Outcome(
            batch, clock, judged.scores, judged.status, alerts, windows, counts, judged.features
        )

    def _flagged_suspects(self, judged: Judged) -> Iterator[Suspect]:
        """Many windows share a model, and explaining costs more for each call than each event."""
        flagged = np.flatnonzero(judged.scores.flagged)
        stretches = (finding for finding in judged.findings if isinstance(finding, Scored))
        for _, group in groupby(stretches, lambda scored: id(scored.model)):
            own = list(group)
            rows = flagged[slice(*flagged.searchsorted([own[0].rows.start, own[-1].rows.stop]))]
            if len(rows):
                yield from self._writer.suspects(judged, own[0].model, rows)

    def _on_arrival(
        self,
        judged: Judged,
        scored: Scored,
        patterns: deque[tuple[str, Pattern]],
        suspects: Iterator[Suspect],
    ) -> Iterator[Alert]:
        flagged, first = judged.scores.flagged[scored.rows], scored.rows.start
        if len(tail := np.flatnonzero((scored.distances > self._layout.tail_start) & ~flagged)):
            self._unexplained.append((judged, scored.model, first + tail))
        for row, suspect in zip((first + np.flatnonzero(flagged)).tolist(), suspects, strict=False):
            self._flagged += 1
            yield from self._announce(judged, patterns, row)
            yield from self._policy.offer(suspect, suspect.clock)
        yield from self._announce(judged, patterns, scored.rows.stop - 1)

    def _announce(
        self, judged: Judged, patterns: deque[tuple[str, Pattern]], last_row: int
    ) -> Iterator[Alert]:
        """Each pattern takes its turn at its row, so that batches cannot change the order."""
        clock = judged.profiled.clock
        while patterns and patterns[0][1].row <= last_row:
            kind, pattern = patterns.popleft()
            now = int(clock[pattern.row]) if pattern.row < len(clock) else self._closed_at
            yield from self._policy.announce(
                self._writer.pattern(kind, pattern, now), pattern.context, now
            )

    def _at_close(self, closed: Closed) -> Iterator[Alert]:
        self._closed_at = closed.end
        yield from self._policy.advance(closed.end)
        if closed.verdict.condition == "contaminated":
            for suspect in self._explained():
                if suspect.alert["distance"] > closed.verdict.cutoff:
                    self._flagged += 1
                    yield from self._policy.offer(suspect, closed.end)
            yield self._writer.window_alert(closed, self._flagged)
        if closed.new_normal:
            yield self._writer.drift_notice(closed)
        self._unexplained, self._suspects = [], []

    def _explained(self) -> list[Suspect]:
        for waiting in self._unexplained:
            self._suspects += self._writer.suspects(*waiting)
        self._unexplained = []
        return self._suspects

    def snapshot(self) -> State:
        return {
            "flagged": self._flagged,
            "suspects": [tuple(suspect) for suspect in self._explained()],
            "policy": self._policy.snapshot(),
        }

    def restore(self, state: State) -> None:
        self._flagged = state["flagged"]
        self._suspects = [Suspect(*suspect) for suspect in state["suspects"]]
        self._policy.restore(state["policy"])
