"""Spends a day's reviews on its most valuable alerts."""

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
    """At most `size` alerts about events in each day of event time (UTC).

    An alert leaves at once if it would have been well within the budget on recent days. The
    others wait, and when the day ends the best of them get what is left.
    """

    def __init__(self, size: int, *, timed: bool) -> None:
        self._size, self._timed = size, timed
        self.day: int | None = None
        self._sent = self._offered = 0
        self._waiting: list[tuple[float, str, Alert]] = []  # a heap of the best
        self._repeats: dict[str, Alert] = {}  # by the id of the waiting alert that each follows
        self._values: list[float] = []  # a heap of today's best, sent or not
        self._bars: list[float] = []  # what it took on recent days
        self.withheld = 0  # since this process started

    def admits(self, alert: Alert, value: float) -> bool:
        """Whether `alert` may go now. Call `advance` first."""
        self._offered += 1
        self._keep(self._values, value)
        if self._bars:
            urgent = value >= sorted(self._bars)[len(self._bars) // 2]
        else:  # with no day to go by, the first come first, but get no more than half
            urgent = self._sent < self._size // 2
        if urgent and self._sent < self._size:
            self._sent += 1
            return True
        self._keep(self._waiting, (value, alert["alert_id"], alert))
        return False

    def follow_up(self, repeats: Alert) -> None:
        """Keep the report of a waiting alert's cooldown, to be sent if that alert is."""
        self._repeats[repeats["first_alert_id"]] = repeats
        if len(self._repeats) > 2 * self._size:
            waiting = {alert_id for _, alert_id, _ in self._waiting}
            self._repeats = {key: own for key, own in self._repeats.items() if key in waiting}

    def _keep(self, heap: list[Any], item: Any) -> None:
        (heapq.heappush if len(heap) < self._size else heapq.heappushpop)(heap, item)

    def advance(self, now: int | None) -> Iterator[Alert]:
        """End the day if `now` is in another one, or is None."""
        day = None if now is None else now // DAY
        if day == self.day:
            return
        if self._offered and self.day is not None:
            best = heapq.nlargest(self._size - self._sent, self._waiting)
            for _, alert_id, alert in best:
                yield from filter(None, (alert, self._repeats.get(alert_id)))
            withheld = self._offered - self._sent - len(best)
            if withheld:
                self.withheld += withheld
                yield self._notice(self.day, withheld)
            bar = sorted(self._values)[self._size // 4] if withheld else -math.inf
            self._bars = [*self._bars, bar][-_REMEMBERED_DAYS:]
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
            "heaps": (list(self._waiting), list(self._values), self._bars),
            "repeats": dict(self._repeats),
        }

    def restore(self, state: State) -> None:
        self.day, self._sent, self._offered = state["day"]
        self._waiting, self._values, self._bars = map(list, state["heaps"])
        self._repeats = dict(state["repeats"])
