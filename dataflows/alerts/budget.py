"""Limits the alerts of a day, and sends the most valuable ones."""

import heapq
import math
from collections.abc import Iterator
from typing import Any

from dataflows.alerts.records import new_alert
from dataflows.core.batches import Alert
from dataflows.core.values import iso_time
from detectors.arrays import DAY, State

_REMEMBERED_DAYS = 7


class Budget:
    """Admits at most `size` alerts about events in each day of event time (UTC).

    An alert is sent at once if it would have been well within the budget on recent days. The others
    wait, and when the day ends the most valuable of them fill the rest of the budget.
    """

    def __init__(self, size: int, *, timed: bool) -> None:
        self._size, self._timed = size, timed
        self.day: int | None = None
        self._sent = self._offered = 0
        self._waiting: list[tuple[float, str, Alert]] = []  # a heap of the most valuable
        self._repeats: dict[str, Alert] = {}  # by the id of the waiting alert that each follows
        self._values: list[float] = []  # a heap of today's highest values, sent or not
        self._thresholds: list[float] = []  # the value that was well within each recent budget
        self.withheld = 0  # since this process started

    def admits(self, alert: Alert, value: float) -> bool:
        """Return whether `alert` may be sent now; if not, it waits. Call `advance` first."""
        self._offered += 1
        self._keep_best(self._values, value)
        if self._thresholds:
            urgent = value >= sorted(self._thresholds)[len(self._thresholds) // 2]
        else:  # on the first day, alerts go in order of arrival until half is spent
            urgent = self._sent < self._size // 2
        if urgent and self._sent < self._size:
            self._sent += 1
            return True
        self._keep_best(self._waiting, (value, alert["alert_id"], alert))
        return False

    def follow_up(self, repeats: Alert) -> None:
        """Keep the "repeats" report of a waiting alert, to be sent if that alert is."""
        self._repeats[repeats["first_alert_id"]] = repeats
        if len(self._repeats) > 2 * self._size:
            waiting = {alert_id for _, alert_id, _ in self._waiting}
            self._repeats = {key: report for key, report in self._repeats.items() if key in waiting}

    def _keep_best(self, heap: list[Any], item: Any) -> None:
        (heapq.heappush if len(heap) < self._size else heapq.heappushpop)(heap, item)

    def advance(self, now: int | None) -> Iterator[Alert]:
        """Close the day if `now` is None or in another day, and yield the alerts that fit."""
        day = None if now is None else now // DAY
        # A silence may have ended a day whose last events were only delayed.
        if day == self.day or (day is not None and day + 1 == self.day):
            return
        if self._offered and self.day is not None:
            best = heapq.nlargest(self._size - self._sent, self._waiting)
            for _, alert_id, alert in best:
                yield from filter(None, (alert, self._repeats.get(alert_id)))
            withheld = self._offered - self._sent - len(best)
            if withheld:
                self.withheld += withheld
                yield self._notice(self.day, withheld)
            threshold = sorted(self._values)[self._size // 4] if withheld else -math.inf
            self._thresholds = [*self._thresholds, threshold][-_REMEMBERED_DAYS:]
        self.day, self._sent, self._offered, self._waiting, self._values = day, 0, 0, [], []
        self._repeats = {}

    def _notice(self, day: int, withheld: int) -> Alert:
        return new_alert(
            "budget",
            str(day),
            time=iso_time((day + 1) * DAY - 1) if self._timed else None,
            message=f"the day's budget of {self._size:,} alerts left no room for {withheld:,} more",
            withheld=withheld,
        )

    def snapshot(self) -> State:
        return {
            "day": (self.day, self._sent, self._offered),
            "heaps": (list(self._waiting), list(self._values), self._thresholds),
            "repeats": dict(self._repeats),
        }

    def restore(self, state: State) -> None:
        self.day, self._sent, self._offered = state["day"]
        self._waiting, self._values, self._thresholds = map(list, state["heaps"])
        self._repeats = dict(state["repeats"])
