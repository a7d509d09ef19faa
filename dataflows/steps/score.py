"""Scores events by distance, closes windows and keeps the robust model current."""

import numpy as np

from dataflows.batches import Judged, Profiled, Scores, Status
from dataflows.layout import Layout, Origin
from dataflows.settings import Settings
from detectors.stream.model import Model
from detectors.stream.monitor import Monitor, Observations, Options, Scored
from detectors.stream.segments import Segmentation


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
        self._cutoff = layout.cutoff

    def __call__(self, profiled: Profiled) -> Judged:
        keys, clock = profiled.batch.events.keys, profiled.clock
        findings = list(self.observe(Observations(profiled.features, keys, profiled.payers, clock)))
        if profiled.batch.last:
            findings += self.close()
        distances, ranking = np.full((2, len(keys)), np.nan)
        for finding in findings:
            if isinstance(finding, Scored):
                distances[finding.rows], ranking[finding.rows] = finding.distances, finding.ranking
        scores = Scores(distances, ranking, distances > self._cutoff)
        status = Status(self.warm_up_left, self.model, self.model_age, self.refit_after)
        return Judged(profiled, findings, scores, status)
