"""Folds the alerts about one entity into episodes, and keeps the worst in bounded memory."""

import heapq
from collections import OrderedDict
from dataclasses import dataclass

from dataflows.alerts.records import SEVERITIES
from dataflows.core.batches import Alert
from dataflows.core.values import time_of
from detectors.arrays import DAY

_SHOWN, _MOST_OPEN = 25, 10_000
_LONGEST_PAUSE = DAY


@dataclass
class Episode:
    worst: Alert
    began: str | None
    latest: int
    size: int = 0  # its alerts, and those that a cooldown folded into them


def _rank(alert: Alert) -> tuple[int, float]:
    """Order by severity and then by score. A rule has no score, and comes after those that do."""
    score = alert.get("score")
    return SEVERITIES.index(alert["severity"]), float("-inf") if score is None else score


class Episodes:
    """Groups event and rule alerts by their first entity, until a day passes without one."""

    def __init__(self) -> None:
        self._open: OrderedDict[object, Episode] = OrderedDict()  # the least recent first
        self._ended: list[Episode] = []

    def add(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            if alert["kind"] in ("event", "rule"):
                self._extend(alert)
            elif alert["kind"] == "repeats" and (episode := self._open.get(_subject(alert))):
                episode.size += alert["folded"]

    def _extend(self, alert: Alert) -> None:
        subject, time = _subject(alert), time_of(alert["time"]) if alert["time"] else 0
        episode = self._open.pop(subject, None)
        if episode and time - episode.latest > _LONGEST_PAUSE:
            self._end(episode)
            episode = None
        self._open[subject] = episode = episode or Episode(alert, alert["time"], time)
        episode.worst = max(episode.worst, alert, key=_rank)
        episode.latest, episode.size = max(episode.latest, time), episode.size + 1
        if len(self._open) > _MOST_OPEN:
            self._end(self._open.popitem(last=False)[1])

    def _end(self, episode: Episode) -> None:
        self._ended.append(episode)
        if len(self._ended) > 4 * _SHOWN:
            self._ended = _worst(self._ended)

    def worst(self) -> list[Episode]:
        return _worst([*self._ended, *self._open.values()])


def _subject(alert: Alert) -> object:
    return next(iter(alert["entities"].items()), alert["alert_id"])


def _worst(episodes: list[Episode]) -> list[Episode]:
    return heapq.nlargest(_SHOWN, episodes, key=lambda episode: _rank(episode.worst))
