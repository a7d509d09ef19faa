"""Decides which flagged events become alerts, and when those are sent."""

import math
from collections.abc import Callable, Iterator

from dataflows.alerts.budget import Budget
from dataflows.alerts.cases import case_alert, flag_of
from dataflows.alerts.cooldown import Cooldown
from dataflows.alerts.records import SEVERITIES, CandidateAlert
from dataflows.alerts.storm import Position, Storms
from dataflows.controls.mutes import RULE_KEY, Mutes
from dataflows.core.batches import Alert
from dataflows.core.schema import FeatureSchema
from dataflows.settings.detection import AlertSettings
from detectors.arrays import DAY, State
from detectors.collective.links import CaseLinker

_CASE_PREFIX = "case of "  # these subjects' quiet periods end with an update of their case
_MISDATED_PREFIX = "misdated "  # misdated events must not silence the others


class Policy:
    """Applies mutes, cases, the cooldown, storms and the budget, in that order.

    The budget comes last, so that a folded alert costs no review.
    """

    def __init__(
        self,
        settings: AlertSettings,
        schema: FeatureSchema,
        mutes: Callable[[], Mutes],
        horizon: int,
        cutoff: str,
    ) -> None:
        """`horizon` is the setting `collective.horizon`, and `cutoff` is `detector.cutoff`."""
        self._mutes, self._muted = mutes, 0
        self._linker, self._payer = CaseLinker(horizon), schema.fields.payer
        self._cooldown = Cooldown(settings.cooldown)
        self._storms, self._rate = Storms(settings.rate), settings.rate
        # The other cutoffs flag far more than the rate on ordinary traffic, which is no storm.
        self._calibrated = cutoff == "calibrated"
        self._budget = Budget(settings.budget, timed=schema.timed) if settings.budget else None

    @property
    def counts(self) -> dict[str, int]:
        """The alerts that were muted, folded and withheld since this process started."""
        withheld = self._budget.withheld if self._budget else 0
        folded = self._cooldown.folded + self._storms.folded
        return {"muted": self._muted, "folded": folded, "withheld": withheld}

    def announce(
        self, alert: Alert, context: dict[str, str], now: int, *, misdated: bool
    ) -> Iterator[Alert]:
        """Yield the alerts due by `now`, and then a pattern's or rule's, unless it is held."""
        yield from self.advance(now)
        if self._is_muted(alert["entities"] | context | {RULE_KEY: alert.get("rule", "")}, now):
            return
        if "rule" in alert:  # each rule has its own quiet periods, so that none hides another
            # This is the payer or, in an event without one, the next entity.
            entity = dict([*alert["entities"].items()][:1])
            prefix = f"{_MISDATED_PREFIX * misdated}rule {alert['rule']}"
            subjects = [(f"{prefix} {field}", value) for field, value in entity.items()]
            if self._cooldown.folds(alert, subjects):
                return
            self._cooldown.begin(alert, subjects, now, entity)
        yield alert

    def offer(self, candidate: CandidateAlert, position: Position) -> Iterator[Alert]:
        """Yield the alerts due by `position`, and then the candidate's, unless it is held."""
        yield from self.advance(now := position.clock)
        if self._is_muted(candidate.values, candidate.clock, allowed=candidate.allowed):
            return
        if candidate.misdated:
            yield from self._send(candidate, position)
            return
        flag = flag_of(candidate, self._payer, now)
        known = {case.name for case in filter(None, map(self._linker.cases.get, flag.ties))}
        case = self._linker.add(flag, candidate.shares or {})
        is_new = case is not None and case.name not in known
        if case and not is_new and self._fold_into_case(case.strongest[0][0], candidate.alert, now):
            return
        yield from self._send(candidate, position)
        if case and is_new:
            yield case_alert(case, candidate.alert)

    def _send(self, candidate: CandidateAlert, position: Position) -> Iterator[Alert]:
        alert, prefix = candidate.alert, _MISDATED_PREFIX * candidate.misdated
        subjects = [(prefix + field, value) for field, value in candidate.subjects]
        # With costs, a classifier may flag any share of traffic, so only outliers make a storm.
        is_outlier = alert["raised_by"] == "distance" or alert["p_value"] < self._rate
        if self._calibrated and is_outlier:
            # A storm counts all its events, but one payer's repeats cannot start it.
            in_storm = self._storms.covers(candidate.topic)
            if not in_storm and self._cooldown.folds(alert, subjects[:1]):
                return
            if self._storms.folds(alert, candidate.topic, position):
                yield from self._storms.report(position)
                return
        if self._cooldown.folds(alert, subjects):
            return
        admitted = self._budget is None or self._budget.admits(alert, candidate.value)
        entities = dict(candidate.subjects)
        self._cooldown.begin(alert, subjects, position.clock, entities, deferred=not admitted)
        if admitted:
            yield alert

    def review_storm(self, position: Position | None) -> Iterator[Alert]:
        """Yield any update on a storm. Call after each window, and with None at the end."""
        yield from self._storms.report(position)

    def _is_muted(self, values: dict[str, str], now: int, *, allowed: bool = False) -> bool:
        self._muted += (muted := allowed or self._mutes().cover(values, now))
        return muted

    def _fold_into_case(self, tie: tuple[str, str], alert: Alert, now: int) -> bool:
        subjects = [(_CASE_PREFIX + tie[0], tie[1])]
        if self._cooldown.folds(alert, subjects):
            return True
        self._cooldown.begin(alert | {"severity": SEVERITIES[-1]}, subjects, now)
        return self._cooldown.folds(alert, subjects)

    def advance(self, now: int | None) -> Iterator[Alert]:
        """Yield the alerts due by `now`, in time order. None means the end of the stream."""
        until = math.inf if now is None else now
        if self._budget:
            if self._budget.day is not None:
                yield from self._expire(min(until, (self._budget.day + 1) * DAY - 1))
            if released := list(self._budget.advance(now)):
                self._cooldown.settle_deferred({alert["alert_id"] for alert in released})
                yield from released
        yield from self._expire(until)

    def _expire(self, until: float) -> Iterator[Alert]:
        for repeats, deferred in self._cooldown.expire(until):
            field, value = next(iter(repeats["entities"].items()))
            if field.startswith(_CASE_PREFIX):
                tie = field.removeprefix(_CASE_PREFIX), value
                case = self._linker.cases.get(tie)
                yield case_alert(case, repeats) if case else repeats | {"entities": dict([tie])}
            elif deferred and self._budget:
                self._budget.follow_up(repeats)
            else:
                yield repeats

    def snapshot(self) -> State:
        return {
            "cooldown": self._cooldown.snapshot(),
            "budget": self._budget and self._budget.snapshot(),
            "linker": self._linker.snapshot(),
            "storms": self._storms.snapshot(),
        }

    def restore(self, state: State) -> None:
        self._cooldown.restore(state["cooldown"])
        if self._budget and state["budget"]:
            self._budget.restore(state["budget"])
        self._linker.restore(state["linker"])
        self._storms.restore(state["storms"])
