"""Which flagged events become alerts, and when."""

import math
from collections.abc import Iterator

from dataflows.alerts.budget import Budget
from dataflows.alerts.cases import case_alert, flag_of
from dataflows.alerts.cooldown import Cooldown
from dataflows.alerts.mutes import Mutes
from dataflows.alerts.records import SEVERITIES, Suspect
from dataflows.batches import Alert
from dataflows.settings import Settings
from detectors.arrays import DAY, State
from detectors.collective.links import Linker

_OF_A_CASE = "case of "  # marks the subjects whose quiet periods end in an update of their case


class Policy:
    """Mutes, cases, the cooldown and last the budget, so that a folded alert costs no review."""

    def __init__(self, settings: Settings, mutes: Mutes, *, timed: bool) -> None:
        self._mutes, self._muted = mutes, 0
        self._linker = Linker(settings.collective.horizon)
        self._payer = next(iter(settings.events.entities), None)
        self._cooldown = Cooldown(settings.alerts.cooldown)
        budget = settings.alerts.budget
        self._budget = Budget(budget, timed=timed) if budget else None

    @property
    def counts(self) -> dict[str, int]:
        """Since this process started."""
        withheld = self._budget.withheld if self._budget else 0
        return {"muted": self._muted, "folded": self._cooldown.folded, "withheld": withheld}

    def announce(self, alert: Alert, context: dict[str, str], now: int) -> Iterator[Alert]:
        """Yield what is due by `now`, and then a pattern's or a rule's alert if it may go."""
        yield from self.advance(now)
        if self._is_muted(alert["entities"] | context, now):
            return
        if "rule" in alert:  # each has its own quiet periods, so that none hides another's finding
            payer = [*alert["entities"].items()][:1]
            subjects = [(f"rule {alert['rule']} {field}", value) for field, value in payer]
            if self._cooldown.folds(alert, subjects):
                return
            self._cooldown.begin(alert, subjects, now, dict(payer))
        yield alert

    def offer(self, suspect: Suspect, now: int) -> Iterator[Alert]:
        """Yield what is due by `now`, and then the suspect's alert if it may go."""
        yield from self.advance(now)
        if self._is_muted(suspect.values, suspect.clock):
            return
        flag = flag_of(suspect, self._payer, now)
        known = {case.name for case in filter(None, map(self._linker.cases.get, flag.ties))}
        case = self._linker.add(flag, suspect.shares or {})
        if (
            case
            and case.name in known
            and self._fold_into(case.strongest[0][0], suspect.alert, now)
        ):
            return
        if not self._cooldown.folds(suspect.alert, suspect.subjects) and (
            self._budget is None or self._budget.admits(suspect.alert, suspect.value)
        ):
            self._cooldown.begin(suspect.alert, suspect.subjects, now)
            yield suspect.alert
        if case and case.name not in known:
            yield case_alert(case, suspect.alert)

    def _is_muted(self, values: dict[str, str], now: int) -> bool:
        self._muted += (muted := self._mutes.cover(values, now))
        return muted

    def _fold_into(self, tie: tuple[str, str], alert: Alert, now: int) -> bool:
        subjects = [(_OF_A_CASE + tie[0], tie[1])]
        if self._cooldown.folds(alert, subjects):
            return True
        self._cooldown.begin(alert | {"severity": SEVERITIES[-1]}, subjects, now)
        return self._cooldown.folds(alert, subjects)

    def advance(self, now: int | None) -> Iterator[Alert]:
        """Yield what is due by `now`, in order of time. None means the end of the stream."""
        until = math.inf if now is None else now
        if self._budget:
            if self._budget.day is not None:
                yield from self._expire(min(until, (self._budget.day + 1) * DAY - 1))
            yield from self._budget.advance(now)
        yield from self._expire(until)

    def _expire(self, until: float) -> Iterator[Alert]:
        for repeats in self._cooldown.expire(until):
            field, value = next(iter(repeats["entities"].items()))
            if field.startswith(_OF_A_CASE):
                tie = field.removeprefix(_OF_A_CASE), value
                case = self._linker.cases.get(tie)
                yield case_alert(case, repeats) if case else repeats | {"entities": dict([tie])}
            else:
                yield repeats

    def snapshot(self) -> State:
        return {
            "cooldown": self._cooldown.snapshot(),
            "budget": self._budget and self._budget.snapshot(),
            "linker": self._linker.snapshot(),
        }

    def restore(self, state: State) -> None:
        self._cooldown.restore(state["cooldown"])
        if self._budget and state["budget"]:
            self._budget.restore(state["budget"])
        if "linker" in state:
            self._linker.restore(state["linker"])
