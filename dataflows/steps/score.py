"""Scores events by distance, closes windows and keeps the robust model current."""

import logging

import numpy as np

from dataflows.batches import Judged, Profiled, Scores, Status
from dataflows.layout import Layout, Origin
from dataflows.settings import Settings
from dataflows.state.acceptance import AcceptanceRequests
from detectors.arrays import State
from detectors.stream.model import Model
from detectors.stream.monitor import Monitor, Observations, Options, Scored
from detectors.stream.segments import Segmentation

_log = logging.getLogger("oddwatch")


def _segmentation(segments: str | int | None, layout: Layout) -> Segmentation | None:
    if isinstance(segments, str):
        return Segmentation(row=layout.origins.index(Origin("category", segments)))
    return Segmentation(clusters=segments) if segments else None


class Score(Monitor):
    """The one population model."""

    def __init__(self, settings: Settings, layout: Layout, borrowed: Model | None) -> None:
        options = Options(
            method=settings.detector.cutoff,
            support_fraction=settings.detector.support_fraction,
            timed=layout.timed,
            window=settings.detector.window,
            hold=settings.detector.hold,
            segmentation=_segmentation(settings.detector.segments, layout),
        )
        super().__init__(layout.features, options, borrowed)
        self._cutoff, self._start_from = layout.cutoff, settings.detector.start_from
        self._requests = AcceptanceRequests(settings.state.directory)
        self._accepting = False

    def __call__(self, profiled: Profiled) -> Judged:
        keys, clock = profiled.batch.events.keys, profiled.clock
        events = Observations(profiled.features, keys, profiled.payers, clock)
        findings = list(self.observe(events, profiled.misdated))
        self._accepting |= self._requests.is_pending()
        if profiled.batch.last or self._accepting:
            closed = list(self.close(accept=self._accepting))
            if self._accepting and closed and not closed[0].new_normal:
                _log.info("Asked to accept a change, but none is being held")
            findings += closed
            self._accepting &= not closed and self.held_for is not None
        distances, ranking = np.full((2, len(keys)), np.nan)
        for finding in findings:
            if isinstance(finding, Scored):
                distances[finding.rows], ranking[finding.rows] = finding.distances, finding.ranking
        scores = Scores(distances, ranking, distances > self._cutoff)
        status = Status(
            self.warm_up_left, self.model, self.model_age, self.refit_after, self.held_for
        )
        return Judged(profiled, findings, scores, status)

    def snapshot(self) -> State:
        return super().snapshot() | {"accepted": (self._requests.handled, self._accepting)}

    def restore(self, state: State) -> None:
        borrowed = self.model
        super().restore(state)
        self._requests.handled, self._accepting = state["accepted"]
        if borrowed:
            _log.warning(
                "The state has its own robust model, so the one in %s is not used. To start from "
                "that one, choose another state.directory",
                self._start_from,
            )
