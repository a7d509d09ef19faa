"""Collects what the report of a replay shows, in bounded memory."""

import heapq
from collections import Counter

import numpy as np

from dataflows.alerts.records import SEVERITIES
from dataflows.core.batches import Alert, Outcome, Window
from dataflows.core.protocols import Writer
from dataflows.core.schema import FeatureSchema
from detectors.arrays import Floats
from detectors.collective.registry import WATCHERS
from oddwatch.report.episodes import Episodes

_TOP_CASES, _MOST_STORMS = 15, 10
_MOST_POINTS = 3000
_MOST_WINDOWS = 500


class Thinned:
    """Keeps every k-th (time, distance) point, and doubles k to stay within a limit."""

    def __init__(self) -> None:
        self.points: Floats = np.empty((0, 2))
        self.stride, self._seen = 1, 0

    def add(self, time: Floats, distances: Floats) -> None:
        chosen = slice(-self._seen % self.stride, None, self.stride)
        self._seen += len(time)
        self.points = np.concatenate([self.points, np.stack([time[chosen], distances[chosen]], 1)])
        while len(self.points) > _MOST_POINTS:
            self.points, self.stride = self.points[::2], 2 * self.stride


class ReportData(Writer):
    """Keeps a sample of distances, the windows with an excess, and the strongest alerts."""

    def __init__(self, schema: FeatureSchema) -> None:
        self.schema = schema
        self.ordinary, self.flagged = Thinned(), Thinned()
        self.windows: list[Window] = []  # those with an excess
        self.episodes = Episodes()
        self.notices: list[Alert] = []
        self.cases: list[Alert] = []  # the latest alert of each
        self.storms: dict[str, Alert] = {}  # likewise
        self.patterns: list[Alert] = []
        self.leading: Counter[str] = Counter()

    def write(self, outcome: Outcome) -> None:
        scored = slice(outcome.counts["warming_up"], None)
        clock, distances = outcome.clock[scored].astype(float), outcome.scores.distances[scored]
        self.ordinary.add(clock, distances)
        beyond = np.flatnonzero(outcome.scores.flagged[scored])
        self.flagged.add(clock[beyond], distances[beyond])

        self.windows += (window for window in outcome.windows if window["condition"] != "clean")
        self.windows = heapq.nlargest(_MOST_WINDOWS, self.windows, key=lambda w: w["excess"])
        events = [alert for alert in outcome.alerts if alert["kind"] == "event"]
        self.leading.update(alert["reasons"][0]["feature"] for alert in events if alert["reasons"])
        self.episodes.add(outcome.alerts)
        self.notices += (alert for alert in outcome.alerts if "window" in alert)
        self.patterns += (alert for alert in outcome.alerts if alert["kind"] in WATCHERS)
        for storm in (alert for alert in outcome.alerts if alert["kind"] == "storm"):
            if storm["storm_id"] in self.storms or len(self.storms) < _MOST_STORMS:
                self.storms[storm["storm_id"]] = storm
        self.patterns.sort(key=lambda alert: -SEVERITIES.index(alert["severity"]))
        del self.notices[_MOST_WINDOWS:], self.patterns[_MOST_WINDOWS:]
        cases = {a["case_id"]: a for a in self.cases + outcome.alerts if a["kind"] == "case"}
        self.cases = heapq.nlargest(_TOP_CASES, cases.values(), key=lambda a: a["surprise"])
