"""Folds an entity's repeated alerts into one, and counts them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from dataflows.alerts.records import SEVERITIES, Subject, new_alert
from dataflows.core.batches import Alert
from detectors.arrays import State

_MOST_QUIET_PERIODS = 100_000
_MOST_LISTED = 1000


@dataclass
class _QuietPeriod:
    """The period after an alert."""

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
    """After an alert, its entities raise no other for `length`, unless a more severe one.

    When the period ends, one "repeats" alert reports what was folded.
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self._periods: deque[_QuietPeriod] = deque()
        self._by_subject: dict[Subject, _QuietPeriod] = {}
        self.folded = 0  # since this process started

    def folds(self, alert: Alert, subjects: list[Subject]) -> bool:
        """Fold `alert` into an earlier one, if one of its `subjects` is quiet."""
        rank = SEVERITIES.index
        for quiet in filter(None, map(self._by_subject.get, subjects)):
            if rank(alert["severity"]) <= rank(quiet.severity):
                self.folded += 1
                quiet.folded, quiet.latest = quiet.folded + 1, alert
                if len(quiet.event_ids) < _MOST_LISTED:
                    quiet.event_ids.append(alert["event_id"])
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
        """End the periods that are over. Yield each report, and if its alert is deferred."""
        periods = self._periods
        # One that ends too far ahead began before the clock was put back.
        while periods and (
            not now < periods[0].until <= now + self._length or len(periods) > _MOST_QUIET_PERIODS
        ):
            self._release(quiet := periods.popleft())
            if quiet.latest is not None:
                yield _repeats(quiet, quiet.latest), quiet.deferred

    def settle_deferred(self, sent: set[str]) -> None:
        """End, without a word, the periods of deferred alerts that are not among the `sent`."""
        for quiet in self._periods:
            if quiet.deferred and quiet.alert_id not in sent:
                quiet.latest = None
                self._release(quiet)
                quiet.subjects = []
            quiet.deferred = False

    def _release(self, quiet: _QuietPeriod) -> None:
        for subject in quiet.subjects:
            if self._by_subject.get(subject) is quiet:
                del self._by_subject[subject]

    def _add(self, quiet: _QuietPeriod) -> None:
        self._periods.append(quiet)
        self._by_subject |= dict.fromkeys(quiet.subjects, quiet)

    def snapshot(self) -> State:
        return {"periods": [vars(q) | {"event_ids": list(q.event_ids)} for q in self._periods]}

    def restore(self, state: State) -> None:
        for quiet in state["periods"]:
            self._add(_QuietPeriod(**quiet))


def _repeats(quiet: _QuietPeriod, latest: Alert) -> Alert:
    more = "1 more flagged event" if quiet.folded == 1 else f"{quiet.folded:,} more flagged events"
    return new_alert(
        "repeats",
        quiet.alert_id,
        entities=quiet.entities,
        severity=quiet.severity,
        message=f"{more} since the alert; the latest: {latest['message']}",
        **{key: latest[key] for key in ("time", "reasons", "model_version", "position")},
        first_alert_id=quiet.alert_id,
        folded=quiet.folded,
        event_ids=quiet.event_ids,
    )
