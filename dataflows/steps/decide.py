"""Turns the findings of the detector and the classifier into alerts."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from dataflows.alerts.mutes import Mutes
from dataflows.alerts.policy import Policy
from dataflows.alerts.records import AlertWriter, Suspect
from dataflows.alerts.storm import Position
from dataflows.batches import Alert, Judged, Outcome, Window
from dataflows.layout import Layout
from dataflows.settings import Settings
from dataflows.vitals import Vitals
from detectors.arrays import HOUR, MINUTE, NEVER, Ints, State
from detectors.collective.watcher import Pattern
from detectors.stream.model import Model
from detectors.stream.monitor import Closed, Scored

_SAME_INCIDENT, _REMINDER = HOUR, 12 * HOUR  # between suspicious windows; between their alerts
_FAR_BEHIND = 10 * MINUTE  # too late to count in a burst


class Decide:
    """Alerts on arrival for flagged events, and at a window's end for those beyond its cutoff."""

    def __init__(self, settings: Settings, layout: Layout, vitals: Vitals) -> None:
        self._layout = layout
        self._writer = AlertWriter(layout, settings)
        self._mutes = Mutes(settings, vitals)
        self._policy = Policy(settings, self._mutes, timed=layout.timed)
        self._flagged = 0  # in the open window
        self._closed_at = self._windowed = 0  # the latter counts the events of all windows
        self._suspicious_at = self._alerted_at = NEVER  # the ends of the latest such windows
        # Events that the open window's cutoff may yet catch. Most never need an explanation,
        # so they stay in their batch until they do, or until a snapshot wants plain data.
        self._unexplained: list[tuple[Judged, Model, Ints]] = []
        self._suspects: list[Suspect] = []

    def __call__(self, judged: Judged) -> Outcome:
        batch, clock = judged.profiled.batch, judged.profiled.clock
        self._mutes.refresh()
        alerts: list[Alert] = []
        windows: list[Window] = []
        scored, before = 0, self._policy.counts
        flagged = np.count_nonzero(judged.scores.flagged)
        patterns, suspects = deque(judged.patterns), self._flagged_suspects(judged)
        for finding in judged.findings:
            if isinstance(finding, Scored):
                scored += len(finding.distances)
                alerts += self._on_arrival(judged, finding, patterns, suspects)
            else:
                on_arrival = self._flagged
                alerts += self._at_close(finding)
                windows.append(self._writer.window(finding, self._flagged))
                flagged, self._flagged = flagged + self._flagged - on_arrival, 0
        alerts += self._announce(judged, patterns, len(clock))
        if batch.last:
            alerts += [*self._policy.review_storm(None), *self._policy.advance(None)]
        elif len(clock):
            alerts += self._policy.advance(int(clock[-1]))
        lateness = clock - batch.events.time
        counts = {
            "scored": scored,
            "warming_up": len(batch.events) - scored,
            "rejected": sum(not rejection.label for rejection in batch.rejections),
            "duplicates": batch.duplicates,
            "reused_ids": int(np.count_nonzero(batch.events.reused)),
            "late": int(np.count_nonzero(lateness > 0)),
            "very_late": int(np.count_nonzero(lateness > _FAR_BEHIND)),
            "future": judged.profiled.future,
            "flagged": int(flagged),
            **{name: count - before[name] for name, count in self._policy.counts.items()},
        }
        misdated, scores, status = judged.profiled.misdated, judged.scores, judged.status
        return Outcome(
            batch, clock, misdated, scores, status, alerts, windows, counts, judged.features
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
        dated, before = ~judged.profiled.misdated[scored.rows], self._windowed
        in_tail = (scored.distances > self._layout.tail_start) & dated & ~flagged
        if len(tail := np.flatnonzero(in_tail)):
            self._unexplained.append((judged, scored.model, first + tail))
        self._windowed += int(np.count_nonzero(dated))
        rows = np.flatnonzero(flagged)
        counts = rows + 1 if dated.all() else dated.cumsum()[rows]
        for row, count, suspect in zip(rows.tolist(), counts.tolist(), suspects, strict=False):
            self._flagged += not suspect.misdated
            yield from self._announce(judged, patterns, first + row)
            yield from self._policy.offer(suspect, Position(suspect.clock, before + count))
        yield from self._announce(judged, patterns, scored.rows.stop - 1)

    def _announce(
        self, judged: Judged, patterns: deque[tuple[str, Pattern]], last_row: int
    ) -> Iterator[Alert]:
        """Each pattern takes its turn at its row, so that batches cannot change the order."""
        clock = judged.profiled.clock
        while patterns and patterns[0][1].row <= last_row:
            kind, pattern = patterns.popleft()
            in_batch = pattern.row < len(clock)
            now = int(clock[pattern.row]) if in_batch else self._closed_at
            misdated = in_batch and bool(judged.profiled.misdated[pattern.row])
            alert, context = self._writer.pattern(kind, pattern, now)
            yield from self._policy.announce(alert, context, now, misdated=misdated)

    def _at_close(self, closed: Closed) -> Iterator[Alert]:
        self._closed_at, position = closed.end, Position(closed.end, self._windowed)
        yield from self._policy.advance(closed.end)
        if closed.verdict.condition == "contaminated":
            for suspect in self._explained():
                if suspect.alert["distance"] > closed.verdict.cutoff:
                    self._flagged += 1
                    yield from self._policy.offer(suspect, position)
        if closed.verdict.condition != "clean" and self._opens_incident(closed):
            yield self._writer.window_alert(closed, self._flagged)
        yield from self._policy.review_storm(position)
        if closed.new_normal:
            self._suspicious_at = NEVER
            yield self._writer.drift_notice(closed)
        self._unexplained, self._suspects = [], []

    def _opens_incident(self, closed: Closed) -> bool:
        """Suspicious windows that follow each other closely raise one alert, and reminders."""
        goes_on = abs(closed.start - self._suspicious_at) <= _SAME_INCIDENT
        self._suspicious_at = closed.end
        if goes_on and abs(closed.end - self._alerted_at) < _REMINDER:
            return False
        self._alerted_at = closed.end
        return True

    def _explained(self) -> list[Suspect]:
        for waiting in self._unexplained:
            self._suspects += self._writer.suspects(*waiting)
        self._unexplained = []
        return self._suspects

    def snapshot(self) -> State:
        return {
            "flagged": self._flagged,
            "progress": (self._windowed, self._suspicious_at, self._alerted_at),
            "suspects": [tuple(suspect) for suspect in self._explained()],
            "policy": self._policy.snapshot(),
        }

    def restore(self, state: State) -> None:
        self._flagged = state["flagged"]
        self._windowed, self._suspicious_at, self._alerted_at = state["progress"]
        self._suspects = [Suspect(*suspect) for suspect in state["suspects"]]
        self._policy.restore(state["policy"])
