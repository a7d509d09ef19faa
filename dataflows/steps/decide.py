"""Turns the detector's findings into alerts."""

import math
from collections.abc import Iterator

import numpy as np

from dataflows.alerts.cooldown import Cooldown
from dataflows.alerts.records import AlertWriter, Suspect
from dataflows.batches import Alert, Judged, Outcome, Profiled, Window
from dataflows.layout import Layout
from dataflows.settings import Settings
from detectors.arrays import Ints, State
from detectors.stream.monitor import Closed, Scored


class Decide:
    """Alerts on arrival beyond the fixed cutoff, and at a window's end beyond its own."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        self._layout = layout
        self._writer = AlertWriter(layout, settings.alerts.rate)
        self._cooldown = Cooldown(settings.alerts.cooldown)
        self._flagged = 0  # in the open window
        # Events that the open window's cutoff may yet catch. Most never need an explanation,
        # so they stay in their batch until they do, or until a snapshot wants plain data.
        self._unexplained: list[tuple[Profiled, Scored, Ints]] = []
        self._suspects: list[Suspect] = []

    def __call__(self, judged: Judged) -> Outcome:
        profiled, batch = judged.profiled, judged.profiled.batch
        distances = np.full(len(batch.events), np.nan)
        alerts: list[Alert] = []
        windows: list[Window] = []
        scored, folded_before, flagged = 0, self._cooldown.folded, -self._flagged
        for finding in judged.findings:
            match finding:
                case Scored():
                    distances[finding.rows] = finding.distances
                    scored += len(finding.distances)
                    alerts += self._on_arrival(profiled, finding)
                case Closed():
                    alerts += self._at_close(finding)
                    windows.append(self._writer.window(finding, self._flagged))
                    flagged, self._flagged = flagged + self._flagged, 0
        if batch.last or len(profiled.clock):
            alerts += self._cooldown.expire(math.inf if batch.last else int(profiled.clock[-1]))
        counts = {
            "scored": scored,
            "warming_up": len(batch.events) - scored,
            "rejected": len(batch.rejections),
            "duplicates": batch.duplicates,
            "late": int(np.count_nonzero(batch.events.time < profiled.clock)),
            "flagged": flagged + self._flagged,
            "folded": self._cooldown.folded - folded_before,
        }
        return Outcome(
            batch,
            profiled.clock,
            distances,
            alerts,
            windows,
            counts,
            judged.warm_up_left,
            judged.model_version,
        )

    def _on_arrival(self, profiled: Profiled, scored: Scored) -> Iterator[Alert]:
        layout = self._layout
        tail = np.flatnonzero(scored.distances > min(layout.tail_start, layout.cutoff))
        beyond = scored.distances[tail] > layout.cutoff
        if not beyond.all():
            self._unexplained.append((profiled, scored, tail[~beyond]))
        if beyond.any():
            for suspect in self._writer.suspects(profiled, scored, tail[beyond]):
                self._flagged += 1
                yield from self._cooldown.offer(suspect.alert, suspect.subjects, suspect.clock)

    def _at_close(self, closed: Closed) -> Iterator[Alert]:
        cutoff = closed.verdict.cutoff
        yield from self._cooldown.expire(closed.end)
        if closed.verdict.condition == "contaminated":
            caught = [s for s in self._explained() if s.alert["distance"] > cutoff]
            self._flagged += len(caught)
            for suspect in caught:
                yield from self._cooldown.offer(suspect.alert, suspect.subjects, closed.end)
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
            "cooldown": self._cooldown.snapshot(),
        }

    def restore(self, state: State) -> None:
        self._flagged = state["flagged"]
        self._suspects = [Suspect(*suspect) for suspect in state["suspects"]]
        self._cooldown.restore(state["cooldown"])
