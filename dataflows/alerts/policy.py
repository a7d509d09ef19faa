"""Which flagged events become alerts, and when."""

import math
from collections.abc import Iterator

from dataflows.alerts.budget import Budget
from dataflows.alerts.cooldown import Cooldown
from dataflows.alerts.mutes import Mutes
from dataflows.alerts.records import Suspect
from dataflows.batches import Alert
from dataflows.settings.detection import AlertSettings
from detectors.arrays import DAY, State


class Policy:
    """Mutes, then the cooldown and then the budget, so that a folded alert costs no review."""

    def __init__(self, settings: AlertSettings, mutes: Mutes, *, timed: bool) -> None:
        self._mutes, self._muted = mutes, 0
        self._cooldown = Cooldown(settings.cooldown)
        self._budget = Budget(settings.budget, timed=timed) if settings.budget else None

    @property
    def counts(self) -> dict[str, int]:
        """Since this process started."""
        withheld = self._budget.withheld if self._budget else 0
        return {"muted": self._muted, "folded": self._cooldown.folded, "withheld": withheld}

    def offer(self, suspect: Suspect, now: int) -> Iterator[Alert]:
        """Yield what is due by `now`, and then the suspect's alert if it may go."""
        yield from self.advance(now)
        if self._mutes.cover(suspect.alert["entities"] | (suspect.categories or {}), suspect.clock):
            self._muted += 1
            return
        if self._cooldown.folds(suspect.alert, suspect.subjects):
            return
        if self._budget is None or self._budget.admits(suspect.alert, suspect.value):
            self._cooldown.begin(suspect.alert, suspect.subjects, now)
            yield suspect.alert

    def advance(self, now: int | None) -> Iterator[Alert]:
        """Yield what is due by `now`, in order of time. None means the end of the stream."""
        until = math.inf if now is None else now
        if self._budget:
            if self._budget.day is not None:
                yield from self._cooldown.expire(min(until, (self._budget.day + 1) * DAY - 1))
            yield from self._budget.advance(now)
        yield from self._cooldown.expire(until)

    def snapshot(self) -> State:
        return {
            "cooldown": self._cooldown.snapshot(),
            "budget": self._budget and self._budget.snapshot(),
        }

    def restore(self, state: State) -> None:
        self._cooldown.restore(state["cooldown"])
        if self._budget and state["budget"]:
            self._budget.restore(state["budget"])
