"""Scores events, closes windows and keeps the model current."""

from dataflows.batches import Judged, Profiled
from dataflows.layout import Layout
from dataflows.settings import Settings
from detectors.stream.monitor import Monitor, Observations, Options


class Score(Monitor):
    """The one population model."""

    def __init__(self, settings: Settings, layout: Layout) -> None:
        options = Options(
            method=settings.detector.cutoff,
            support_fraction=settings.detector.support_fraction,
            timed=layout.timed,
            window=settings.detector.window,
            hold=settings.detector.hold,
        )
        super().__init__(layout.features, options)

    def __call__(self, profiled: Profiled) -> Judged:
        events = Observations(
            profiled.features, profiled.batch.events.keys, profiled.payers, profiled.clock
        )
        findings = list(self.observe(events))
        if profiled.batch.last:
            findings += self.close()
        return Judged(profiled, findings, self.warm_up_left, self.model_version)
