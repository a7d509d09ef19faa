"""Folds an entity's repeated alerts into one, and counts them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from dataflows.alerts.records import SEVERITIES, Subject, new_alert
from dataflows.core.batches import Alert
from detectors.arrays import State

_MOST_PERIODS = 100_000  # bounds the memory; beyond it the oldest ends early
_MOST_LISTED = 1000  # event ids in one report


@dataclass
class _QuietPeriod:
    """The time after an alert in which its subjects' further alerts are folded into it."""

    until: int
    subjects: list[Subject]
    alert_id: str
    severity: str
    entities: dict[str, str]
    folded: int = 0
    event_ids: list[str] = field(default_factory=list)
    latest: Alert | None = None
    deferred: bool = False  # its alert waits for the budget


class Cooldown:
    """Folds an entity's further alerts for `length` after one, unless they are more severe.

    When the period ends, one "repeats" alert reports what was folded.
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self._periods: deque[_QuietPeriod] = deque()
        self._by_subject: dict[Subject, _QuietPeriod] = {}
        self.folded = 0  # since this process started

    def folds(self, alert: Alert, subjects: list[Subject]) -> bool:
        """Fold `alert` if one of its `subjects` is in a quiet period, and return whether it was."""
        rank = SEVERITIES.index
        for period in filter(None, map(self._by_subject.get, subjects)):
            if rank(alert["severity"]) <= rank(period.severity):
                self.folded += 1
                period.folded, period.latest = period.folded + 1, alert
                if len(period.event_ids) < _MOST_LISTED:
                    period.event_ids.append(alert["event_id"])
                return True
        return False

    def begin(
        self,
        alert: Alert,
        subjects: list[Subject],
        now: int,
        entities: dict[str, str] | None = None,
        *,
        deferred: bool = False,
    ) -> None:
        """Start the quiet period of an alert that was sent, or `deferred` by the budget."""
        if subjects and self._length:
            about = alert["alert_id"], alert["severity"], entities or dict(subjects)
            self._add(_QuietPeriod(now + self._length, subjects, *about, deferred=deferred))

    def expire(self, now: float) -> Iterator[tuple[Alert, bool]]:
        """End the periods that are over. Yield each report, and whether its alert is deferred."""
        periods = self._periods
        # A period that ends too far ahead began before the clock was put back.
        while periods and (
            not now < periods[0].until <= now + self._length or len(periods) > _MOST_PERIODS
        ):
            self._release(period := periods.popleft())
            if period.latest is not None:
                yield _repeats(period, period.latest), period.deferred

    def settle_deferred(self, sent: set[str]) -> None:
        """Drop the periods of deferred alerts that were not `sent`, with no report."""
        for period in self._periods:
            if period.deferred and period.alert_id not in sent:
                period.latest = None
                self._release(period)
                period.subjects = []
            period.deferred = False

    def _release(self, period: _QuietPeriod) -> None:
        for subject in period.subjects:
            if self._by_subject.get(subject) is period:
                del self._by_subject[subject]

    def _add(self, period: _QuietPeriod) -> None:
        self._periods.append(period)
        self._by_subject |= dict.fromkeys(period.subjects, period)

    def snapshot(self) -> State:
        return {"periods": [vars(q) | {"event_ids": list(q.event_ids)} for q in self._periods]}

    def restore(self, state: State) -> None:
        for period in state["periods"]:
            self._add(_QuietPeriod(**period))


def _repeats(period: _QuietPeriod, latest: Alert) -> Alert:
    more = f"{period.folded:,} more flagged event{'s' * (period.folded != 1)}"
    return new_alert(
        "repeats",
        period.alert_id,
        entities=period.entities,
        severity=period.severity,
        message=f"{more} since the alert; the latest: {latest['message']}",
        **{key: latest[key] for key in ("time", "reasons", "model_version", "position")},
        first_alert_id=period.alert_id,
        folded=period.folded,
        event_ids=period.event_ids,
    )
