"""Scores events by distance, closes windows and keeps the robust model current."""

import numpy as np

from dataflows.batches import Judged, Profiled, Scores, Status
from dataflows.layout import Layout
from dataflows.settings import Settings
from detectors.stream.model import Model
from detectors.stream.monitor import Monitor, Observations, Options, Scored


class Score(Monitor):
    """The one population model."""

    def __init__(self, settings: Settings, layout: Layout, borrowed: Model | None) -> None:
        options = Options(
            method=settings.detector.cutoff,
            support_fraction=settings.detector.support_fraction,
            timed=layout.timed,
            window=settings.detector.window,
            hold=settings.detector.hold,
        )
        super().__init__(layout.features, options, borrowed)
        self._cutoff = layout.cutoff

    def __call__(self, profiled: Profiled) -> Judged:
        keys, clock = profiled.batch.events.keys, profiled.clock
        findings = list(self.observe(Observations(profiled.features, keys, profiled.payers, clock)))
        if profiled.batch.last:
            findings += self.close()
        distances = np.full(len(keys), np.nan)
        for finding in findings:
            if isinstance(finding, Scored):
                distances[finding.rows] = finding.distances
        scores = Scores(distances, distances, distances > self._cutoff)
        status = Status(self.warm_up_left, self.model, self.model_age, self.refit_after)
        return Judged(profiled, findings, scores, status)
