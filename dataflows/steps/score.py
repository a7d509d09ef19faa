"""Scores events by distance, closes windows and keeps the robust model current."""

import logging
from pathlib import Path

import numpy as np

from dataflows.core.batches import ProfiledBatch, ScoredBatch, Scores, Status
from dataflows.core.schema import FeatureSchema
from dataflows.core.sources import FeatureSource
from dataflows.settings.detection import DetectorSettings
from dataflows.state.acceptance import AcceptanceRequests
from detectors.arrays import State, rows_from
from detectors.stream.adjustments import Adjustments
from detectors.stream.model import Model
from detectors.stream.monitor import Monitor, Observations, Options, ScoredRows
from detectors.stream.segments import Segmentation

_log = logging.getLogger("oddwatch")


def _segmentation(segments: str | int | None, schema: FeatureSchema) -> Segmentation | None:
    if isinstance(segments, str):
        return Segmentation(row=schema.sources.index(FeatureSource("category", segments)))
    return Segmentation(clusters=segments) if segments else None


class Score(Monitor):
    """Runs the robust model of the whole population as a step of the flow."""

    def __init__(
        self, settings: DetectorSettings, schema: FeatureSchema, loaded: Model | None, state: Path
    ) -> None:
        options = Options(
            method=settings.cutoff,
            support_fraction=settings.support_fraction,
            timed=schema.timed,
            window=settings.window,
            hold=settings.hold,
            segmentation=_segmentation(settings.segments, schema),
        )
        super().__init__(schema.features, options, loaded)
        self._cutoff, self._start_from = schema.cutoff, settings.start_from
        self._requests = AcceptanceRequests(state)
        self._accepting = False
        self._adjustments = Adjustments(schema.features if settings.cutoff == "calibrated" else ())
        self._meanings, self._method = schema.meanings[: len(schema.sources)], settings.cutoff

    def __call__(self, profiled: ProfiledBatch) -> ScoredBatch:
        keys, clock = profiled.batch.events.keys, profiled.clock
        judged = self._adjustments(profiled.features, profiled.misdated)
        events = Observations(judged, keys, profiled.entities, clock)
        findings = list(self.observe(events, profiled.misdated))
        if profiled.idle_until is not None:
            findings += self.idle(profiled.idle_until)
        self._accepting |= self._requests.is_pending()
        if profiled.batch.last or self._accepting:
            closed = list(self.close(accept=self._accepting))
            if self._accepting and closed and not closed[0].new_normal:
                _log.info("Asked to accept a change, but none is being held")
            findings += closed
            self._accepting &= not closed and self.held_for is not None
        distances = np.full(len(keys), np.nan)
        for finding in findings:
            if isinstance(finding, ScoredRows):
                distances[finding.rows] = finding.distances
        scores = Scores(distances, distances, distances > self._cutoff)
        ages = self.model_age, self.refit_after
        status = Status(self.warm_up_left, self.model, *ages, self.held_for)
        return ScoredBatch(profiled, judged, findings, scores, status)

    def snapshot(self) -> State:
        return super().snapshot() | {
            "accepted": (self._requests.handled, self._accepting),
            "meanings": self._meanings,
            "method": self._method,
            "freedom": self._p,
            "adjustments": self._adjustments.snapshot(),
        }

    def restore(self, state: State) -> None:
        loaded = self.model
        super().restore(state)
        self._requests.handled, self._accepting = state["accepted"]
        sources = rows_from(state["meanings"], self._meanings)
        self._adjustments.restore(state["adjustments"], sources)
        if (state["meanings"], state["method"]) != (self._meanings, self._method):
            self.adapt(sources, len(state["meanings"]), state["freedom"])
        if loaded:
            _log.warning(
                "The state has its own robust model, so the one in %s is not used. To start from "
                "that one, choose another state.directory",
                self._start_from,
            )
