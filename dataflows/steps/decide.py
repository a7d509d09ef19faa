"""Turns the findings of the detector and the classifier into alerts."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from dataflows.alerts.policy import Policy
from dataflows.alerts.records import AlertWriter, CandidateAlert
from dataflows.alerts.rule_matches import RuleMatch
from dataflows.alerts.storm import Position
from dataflows.controls.current import Controls
from dataflows.core.batches import Alert, Outcome, ScoredBatch, Window
from dataflows.core.schema import FeatureSchema
from dataflows.privacy.redactor import Redactor
from dataflows.settings import Settings
from detectors.arrays import HOUR, MINUTE, NEVER, Ints, State
from detectors.collective.watcher import Pattern
from detectors.robust.cutoff import in_dimensions
from detectors.stream.model import Model
from detectors.stream.monitor import ClosedWindow, ScoredRows

_SAME_INCIDENT = HOUR  # the longest gap between the suspicious windows of one incident
_REMINDER = 12 * HOUR  # between the alerts about one incident
_FAR_BEHIND = 10 * MINUTE  # too late to count in a burst


class Decide:
    """Alerts on arrival for flagged events, and at a window's end for those beyond its cutoff."""

    def __init__(
        self, settings: Settings, schema: FeatureSchema, controls: Controls, redactor: Redactor
    ) -> None:
        self._schema = schema
        self._writer = AlertWriter(schema, settings, redactor, lambda: controls.mutes.fields)
        horizon, cutoff = settings.collective.horizon, settings.detector.cutoff
        self._policy = Policy(settings.alerts, schema, lambda: controls.mutes, horizon, cutoff)
        self._flagged = 0  # in the open window
        self._closed_at = self._windowed = 0  # the latter counts the events of all windows
        self._suspicious_at = self._alerted_at = NEVER  # the ends of the latest such windows
        # Events that the open window's cutoff may yet catch. Most never need an explanation,
        # so they stay in their batch until they do, or until a snapshot wants plain data.
        self._unexplained: list[tuple[ScoredBatch, Model, Ints]] = []
        self._candidates: list[CandidateAlert] = []

    def __call__(self, scored: ScoredBatch) -> Outcome:
        batch, clock = scored.profiled.batch, scored.profiled.clock
        alerts: list[Alert] = []
        windows: list[Window] = []
        scored_count, before = 0, self._policy.counts
        flagged = np.count_nonzero(scored.scores.flagged)
        patterns, candidates = deque(scored.patterns), self._flagged_candidates(scored)
        for finding in scored.findings:
            if isinstance(finding, ScoredRows):
                scored_count += len(finding.distances)
                alerts += self._on_arrival(scored, finding, patterns, candidates)
            else:
                on_arrival = self._flagged
                alerts += self._at_close(finding)
                windows.append(self._writer.window(finding, self._flagged))
                flagged, self._flagged = flagged + self._flagged - on_arrival, 0
        alerts += self._announce(scored, patterns, len(clock))
        if batch.last:
            alerts += [*self._policy.review_storm(None), *self._policy.advance(None)]
        elif len(clock):
            alerts += self._policy.advance(int(clock[-1]))
        elif (idle := scored.profiled.idle_until) is not None:
            alerts += self._policy.advance(idle)
            alerts += self._policy.review_storm(Position(idle, self._windowed))
        lateness = clock - batch.events.time
        counts = {
            "scored": scored_count,
            "warming_up": len(batch.events) - scored_count,
            "rejected": sum(not rejection.label for rejection in batch.rejections),
            **dict.fromkeys(("duplicates", "filtered", "updates"), 0) | batch.counts,
            "reused_ids": int(np.count_nonzero(batch.events.reused)),
            "late": int(np.count_nonzero(lateness > 0)),
            "very_late": int(np.count_nonzero(lateness > _FAR_BEHIND)),
            "future": scored.profiled.future,
            "flagged": int(flagged),
            **{name: count - before[name] for name, count in self._policy.counts.items()},
        }
        assessed = scored.profiled.misdated, scored.scores, scored.status
        return Outcome(batch, clock, *assessed, alerts, windows, counts, scored.features)

    def _flagged_candidates(self, scored: ScoredBatch) -> Iterator[CandidateAlert]:
        """Explain the flagged events, with one call for each model because calls are costly."""
        flagged = np.flatnonzero(scored.scores.flagged)
        stretches = (found for found in scored.findings if isinstance(found, ScoredRows))
        for _, group in groupby(stretches, lambda stretch: id(stretch.model)):
            same_model = list(group)
            first, last = same_model[0], same_model[-1]
            rows = flagged[slice(*flagged.searchsorted([first.rows.start, last.rows.stop]))]
            if len(rows):
                yield from self._writer.candidates(scored, first.model, rows)

    def _on_arrival(
        self,
        scored: ScoredBatch,
        stretch: ScoredRows,
        patterns: deque[tuple[str, Pattern]],
        candidates: Iterator[CandidateAlert],
    ) -> Iterator[Alert]:
        flagged, first = scored.scores.flagged[stretch.rows], stretch.rows.start
        dated, before = ~scored.profiled.misdated[stretch.rows], self._windowed
        in_tail = (stretch.distances > self._schema.tail_start) & dated & ~flagged
        if len(tail := np.flatnonzero(in_tail)):
            self._unexplained.append((scored, stretch.model, first + tail))
        self._windowed += int(np.count_nonzero(dated))
        rows = np.flatnonzero(flagged)
        counts = rows + 1 if dated.all() else dated.cumsum()[rows]
        for row, count, candidate in zip(rows.tolist(), counts.tolist(), candidates, strict=False):
            self._flagged += not candidate.misdated
            yield from self._announce(scored, patterns, first + row)
            yield from self._policy.offer(candidate, Position(candidate.clock, before + count))
        yield from self._announce(scored, patterns, stretch.rows.stop - 1)

    def _announce(
        self, scored: ScoredBatch, patterns: deque[tuple[str, Pattern]], last_row: int
    ) -> Iterator[Alert]:
        """Yield the patterns up to `last_row`, so that batch sizes cannot change the order."""
        clock = scored.profiled.clock
        while patterns and patterns[0][1].row <= last_row:
            kind, pattern = patterns.popleft()
            in_batch = pattern.row < len(clock)
            now = (
                int(clock[pattern.row])
                if in_batch
                else scored.profiled.idle_until or self._closed_at
            )
            misdated = in_batch and bool(scored.profiled.misdated[pattern.row])
            if isinstance(pattern, RuleMatch):
                now, misdated = pattern.clock, pattern.misdated
            alert, context = self._writer.pattern(kind, pattern, now)
            yield from self._policy.announce(alert, context, now, misdated=misdated)

    def _at_close(self, closed: ClosedWindow) -> Iterator[Alert]:
        self._closed_at, position = closed.end, Position(closed.end, self._windowed)
        yield from self._policy.advance(closed.end)
        if closed.verdict.condition == "contaminated":
            for candidate in self._explained():
                if candidate.alert["distance"] > closed.verdict.cutoff:
                    self._flagged += 1
                    yield from self._policy.offer(candidate, position)
        if closed.verdict.condition != "clean" and self._opens_incident(closed):
            yield self._writer.window_alert(closed, self._flagged)
        yield from self._policy.review_storm(position)
        if closed.new_normal:
            self._suspicious_at = NEVER
            yield self._writer.drift_notice(closed)
        self._unexplained, self._candidates = [], []

    def _opens_incident(self, closed: ClosedWindow) -> bool:
        """Return whether a suspicious window alerts: it starts an incident, or reminds of one."""
        goes_on = abs(closed.start - self._suspicious_at) <= _SAME_INCIDENT
        self._suspicious_at = closed.end
        if goes_on and abs(closed.end - self._alerted_at) < _REMINDER:
            return False
        self._alerted_at = closed.end
        return True

    def _explained(self) -> list[CandidateAlert]:
        for waiting in self._unexplained:
            self._candidates += self._writer.candidates(*waiting)
        self._unexplained = []
        return self._candidates

    def snapshot(self) -> State:
        return {
            "flagged": self._flagged,
            "progress": (self._windowed, self._suspicious_at, self._alerted_at),
            "suspects": [tuple(candidate) for candidate in self._explained()],
            "policy": self._policy.snapshot(),
            "freedom": self._schema.freedom,
        }

    def restore(self, state: State) -> None:
        self._flagged = state["flagged"]
        self._windowed, self._suspicious_at, self._alerted_at = state["progress"]
        self._candidates = [CandidateAlert(*candidate) for candidate in state["suspects"]]
        freedom = state["freedom"], self._schema.freedom
        for candidate in self._candidates:  # it will be held against the open window's cutoff
            candidate.alert["distance"] = float(
                in_dimensions(candidate.alert["distance"], *freedom)
            )
        self._policy.restore(state["policy"])
