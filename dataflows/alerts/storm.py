"""Folds a flood of alerts into one incident, with a count and its worst events."""

import heapq
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from dataflows.alerts.records import new_alert
from dataflows.core.batches import Alert
from detectors.arrays import HOUR, State

# These thresholds are set by judgement.
_ONSET, _JOINING = 200, 20  # surplus alerts of one topic that start a storm, and that join one
_USUAL_RATES, _USUAL_IN_AN_HOUR = 3, 100  # alerts are no surplus up to 3 × the rate, or 100/h
_UPDATE_AFTER, _UPDATE_GROWTH = HOUR, 10  # a storm is reported hourly, or when tenfold
_MOST_LISTED, _MOST_SHOWN = 100, 10  # of the worst events: by id, and in full


class Position(NamedTuple):
    """The stream's clock and its count of events at one moment."""

    clock: int
    events: int


@dataclass
class _Incident:
    storm_id: str
    topics: list[str]  # those that are folded
    latest: Alert
    folded: int = 0
    worst: list[tuple[float, int, Alert]] = field(default_factory=list)  # a heap
    reported: int = 0  # how many were folded at the last report, and when that was
    reported_at: int = 0


class Storms:
    """Keeps a leaky bucket for each topic of leading reasons, such as the amount.

    Alerts fill it, and events and time drain it. From its overflow until it is empty, that topic's
    alerts are folded. Alerts for other reasons still go out, so a storm does not hide them.
    """

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._buckets: dict[str, tuple[float, Position]] = {}  # each level as of a position
        self._incident: _Incident | None = None
        self.folded = 0  # since this process started

    def covers(self, topic: str) -> bool:
        """Return whether alerts of this topic are being folded."""
        return self._incident is not None and topic in self._incident.topics

    def folds(self, alert: Alert, topic: str, now: Position) -> bool:
        """Count `alert`, and fold it if its topic is in a storm. Call `report` afterwards."""
        level, incident = self._level(topic, now) + 1, self._incident
        self._buckets[topic] = min(level, _ONSET), now
        if incident is None:
            if level <= _ONSET:
                return False
            storm_id = new_alert("storm", alert["alert_id"])["alert_id"]
            self._incident = incident = _Incident(storm_id, [], alert)
        if topic not in incident.topics:
            if level <= _JOINING:
                return False
            incident.topics.append(topic)
        self.folded += 1
        incident.folded, incident.latest = incident.folded + 1, alert
        keep = heapq.heappush if len(incident.worst) < _MOST_LISTED else heapq.heappushpop
        keep(incident.worst, (alert["distance"], -incident.folded, alert))
        return True

    def report(self, now: Position | None) -> Iterator[Alert]:
        """Yield an alert if a storm has begun, grown or ended. None means the end of input."""
        if (incident := self._incident) is None:
            return
        incident.topics = [topic for topic in incident.topics if now and self._level(topic, now)]
        if now is None or not incident.topics:
            self._incident = None
            yield _storm_alert(incident, ended=True)
        elif incident.folded > incident.reported and (
            incident.folded >= _UPDATE_GROWTH * incident.reported
            or abs(now.clock - incident.reported_at) >= _UPDATE_AFTER
        ):
            incident.reported, incident.reported_at = incident.folded, now.clock
            yield _storm_alert(incident, ended=False)

    def _level(self, topic: str, now: Position) -> float:
        level, then = self._buckets.get(topic, (0, now))
        by_events = _USUAL_RATES * self._rate * (now.events - then.events)
        by_time = _USUAL_IN_AN_HOUR * abs(now.clock - then.clock) / HOUR
        return max(level - max(by_events, by_time), 0)

    def snapshot(self) -> State:
        buckets = [(topic, level, *then) for topic, (level, then) in self._buckets.items()]
        return {"buckets": buckets, "incident": self._incident and asdict(self._incident)}

    def restore(self, state: State) -> None:
        self._buckets = {topic: (level, Position(*at)) for topic, level, *at in state["buckets"]}
        self._incident = state["incident"] and _Incident(**state["incident"])


def _storm_alert(incident: _Incident, *, ended: bool) -> Alert:
    worst = [alert for _, _, alert in sorted(incident.worst, reverse=True)]
    events = f"{incident.folded:,} flagged event{'s' * (incident.folded != 1)}"
    opening = f"a storm of alerts, with {events} so far"
    if ended:
        opening = f"the storm of alerts is over, with {events}"
    shown = ("event_id", "time", "entities", "message", "reasons", "distance", "position")
    return new_alert(
        "storm",
        f"{incident.storm_id} {incident.folded} {ended}",
        severity="high" if ended else "critical",
        message=f"{opening}; the worst: {worst[0]['message']}",
        reasons=worst[0]["reasons"],
        **{key: incident.latest[key] for key in ("time", "model_version", "position")},
        storm_id=incident.storm_id,
        ended=ended,
        flagged=incident.folded,
        event_ids=[alert["event_id"] for alert in worst],
        worst=[{key: alert[key] for key in shown} for alert in worst[:_MOST_SHOWN]],
    )
