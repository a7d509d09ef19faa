"""Alerts and window summaries, as they are written out."""

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy.special import chdtrc

from dataflows.alerts.details import details_of, texts_of
from dataflows.alerts.reasons import message, reasons
from dataflows.core.batches import Alert, ScoredBatch, Scores, Window
from dataflows.core.events import Events, position
from dataflows.core.schema import FeatureSchema
from dataflows.core.sources import FeatureSource
from dataflows.core.values import iso_time
from dataflows.features.values import EventValues
from dataflows.privacy.redactor import Redactor
from dataflows.settings import Settings
from dataflows.settings.operation import Severity
from detectors.arrays import SECOND, Floats, Ints
from detectors.classifiers.costs import guessed_log_odds
from detectors.collective.registry import WATCHERS
from detectors.collective.watcher import Pattern
from detectors.entities.habits import Signal
from detectors.stream.model import Model
from detectors.stream.monitor import ClosedWindow

SEVERITIES: tuple[str, ...] = get_args(Severity)
KINDS = ("event", "repeats", "window", "storm", "drift", "budget", "case", "rule", *WATCHERS)

Subject = tuple[str, str]  # an entity field and its value


class CandidateAlert(NamedTuple):
    """An event's alert, before mutes, the cooldown and the budget are applied."""

    alert: Alert
    subjects: list[Subject]
    clock: int
    value: float  # its priority within a budget
    categories: dict[str, str] | None = None  # with the further fields that mutes name
    shares: dict[str, float] | None = None  # of all events, for its values of the linking fields
    topic: str = ""  # of its leading reason
    misdated: bool = False
    allowed: bool = False  # by a rule

    @property
    def values(self) -> dict[str, str]:
        """Its entities and categories."""
        return {**self.alert["entities"], **(self.categories or {})}


def new_alert(kind: str, identity: str, **content: Any) -> Alert:
    """Return an alert with the keys that all kinds share. Its id is a hash of kind and identity."""
    alert_id = hashlib.blake2b(f"{kind} {identity}".encode(), digest_size=12).hexdigest()
    return {
        "alert_id": alert_id,
        "kind": kind,
        "event_id": None,
        "time": None,
        "entities": {},
        "severity": "low",
        "message": "",
        "reasons": [],
        "model_version": None,
        "position": None,
    } | content


def severity(p_value: float, rate: float) -> str:
    """Grade a p-value: one step up for each tenfold by which it is below the alert rate.

    >>> [severity(p, 0.001) for p in (0.01, 0.0005, 0.00005, 0.000005)]
    ['low', 'medium', 'high', 'critical']
    """
    return SEVERITIES[(p_value < rate) + (p_value < rate / 10) + (p_value < rate / 100)]


def _storm_topic(source: FeatureSource) -> str:
    """All features of amounts rise in one attack, so they make one storm."""
    return Signal.AMOUNT.name if source.is_of_amounts else source.topic


def _by_probability(probability: float) -> str:
    return SEVERITIES[1 + (probability >= 0.5) + (probability >= 0.9)]


class AlertWriter:
    """Describes findings in the terms of the configured fields."""

    def __init__(
        self,
        schema: FeatureSchema,
        settings: Settings,
        redactor: Redactor,
        muted_fields: Callable[[], list[str]],
    ) -> None:
        self._schema, self._redactor, self._muted_fields = schema, redactor, muted_fields
        self._rate, self._costs = settings.alerts.rate, settings.decisions.costs

    def _time(self, time: int) -> str | None:
        return iso_time(time) if self._schema.timed else None

    def candidates(
        self, scored_batch: ScoredBatch, model: Model, rows: Ints
    ) -> Iterator[CandidateAlert]:
        """Explain the events at `rows`, whose distances came from `model`."""
        schema, events = self._schema, scored_batch.profiled.batch.events[rows]
        fetch, allowed = EventValues(events), scored_batch.allowed
        entities, details = texts_of(fetch, schema.fields.entities), details_of(fetch)
        categories = texts_of(fetch, [*schema.fields.categories, *self._muted_fields()])
        ids, times = events.ids().to_pylist(), events.time.tolist()
        identities = events.identities(timed=schema.timed)
        positions = list(map(position, events.partition.tolist(), events.offset.tolist()))
        figures = self._figures(scored_batch.scores, rows)
        values = self._values(scored_batch.scores, rows, events).tolist()
        breaches = model.breaches(scored_batch.judged.take(rows, axis=1))
        for i, found in enumerate(reasons(schema, scored_batch, model, rows, events)):
            row = rows[i]
            measured = {name: x[i] for name, x in figures.items() if not math.isnan(x[i])}
            level = severity(measured["p_value"], self._rate)
            if explanation := scored_batch.explanations.get(row):
                by_probability = _by_probability(measured["fraud_probability"])
                level = max(level, by_probability, key=SEVERITIES.index)
            alert = new_alert(
                "event",
                identities[i],
                event_id=ids[i],
                time=self._time(times[i]),
                entities=entities[i],
                severity=level,
                message=message(
                    schema,
                    found,
                    details[i].get("currency") or "",
                    breach=breaches[i] and not explanation,
                ),
                reasons=[reason.as_json() for reason in found],
                model_version=explanation.version if explanation else model.version,
                position=positions[i],
                raised_by="classifier" if explanation else "distance",
                **details[i],
                **measured,
            )
            alert = self._redactor.storable(alert)
            # An alert is about the payer, and about the one its leading reason concerns.
            concerned = {schema.fields.payer, *(r.source.field for r in found[:1])}
            yield CandidateAlert(
                alert,
                subjects=[pair for pair in alert["entities"].items() if pair[0] in concerned],
                clock=int(scored_batch.profiled.clock[row]),
                value=values[i],
                categories=self._redactor.tokens(categories[i]),
                shares={name: float(column[row]) for name, column in scored_batch.shares.items()},
                topic=_storm_topic(found[0].source) if found else "",
                misdated=bool(scored_batch.profiled.misdated[row]),
                allowed=allowed is not None and bool(allowed[row]),
            )

    def _figures(self, scores: Scores, rows: Ints) -> dict[str, list[float]]:
        columns = {
            "score": scores.ranking,
            "distance": scores.distances,
            "fraud_probability": scores.probabilities,
            "expected_saving": scores.savings,
        }
        figures = {name: x[rows].tolist() for name, x in columns.items() if x is not None}
        figures["p_value"] = chdtrc(self._schema.freedom, figures["distance"]).tolist()
        return figures

    def _values(self, scores: Scores, rows: Ints, events: Events) -> Floats:
        """Return each alert's priority in a budget: its expected saving, or else its log-odds."""
        log_odds = guessed_log_odds(scores.distances[rows], self._schema.freedom)
        if scores.probabilities is not None:
            log_odds = np.fmax(log_odds, scores.ranking[rows])
        if self._costs is None:
            return log_odds
        savings = self._costs.expected_saving(log_odds, self._costs.at_stake(events.sizes))
        if scores.savings is not None and self._costs.miss == "learned":
            return np.where(scores.savings[rows] > 0, scores.savings[rows], savings)
        return savings

    def pattern(self, kind: str, pattern: Pattern, now: int) -> tuple[Alert, dict[str, str]]:
        """Return a pattern's alert, and the further values that a mute may name."""
        alert = new_alert(kind, pattern.identity, time=self._time(now), entities=pattern.about)
        alert |= {"severity": pattern.severity, "message": pattern.message, **pattern.details}
        return self._redactor.storable(alert), self._redactor.tokens(pattern.context)

    def window(self, closed: ClosedWindow, flagged: int) -> Window:
        """Summarise a window. Without a time field, its start and end are row numbers."""
        verdict = closed.verdict
        return {
            "window": closed.number,
            "start": self._time(closed.start) or closed.start // SECOND,
            "end": self._time(closed.end) or closed.end // SECOND,
            "count": closed.count,
            "fixed_cutoff": self._schema.cutoff,
            "adaptive_cutoff": verdict.cutoff if math.isfinite(verdict.cutoff) else None,
            "excess": verdict.excess,
            "flagged": flagged,
            "condition": verdict.condition,
            "model_version": closed.model_version,
        }

    def window_alert(self, closed: ClosedWindow, flagged: int) -> Alert:
        text = (
            f"{closed.verdict.excess:.1%} of this window's {closed.count:,} events are more "
            f"unusual than chance explains; {flagged:,} flagged"
        )
        if closed.verdict.condition == "shifted":
            text = (
                f"traffic as a whole has shifted in this window of {closed.count:,} events; "
                f"{flagged:,} flagged"
            )
        return self._about_window("window", closed, text)

    def drift_notice(self, closed: ClosedWindow) -> Alert:
        if closed.on_request:
            text = "an operator has accepted the change; the model now takes it as normal"
        elif closed.verdict.condition == "shifted":
            text = "traffic as a whole has shifted; the model now takes it as normal"
        else:
            text = (
                f"an excess of unusual events ({closed.verdict.excess:.1%} in this window) has "
                "lasted so long that the model now takes it as normal"
            )
        return self._about_window("drift", closed, text)

    def _about_window(self, kind: str, closed: ClosedWindow, text: str) -> Alert:
        return new_alert(
            kind,
            f"{closed.number} {closed.start}",
            time=self._time(closed.end),
            severity="high",
            message=text,
            model_version=closed.model_version,
            window=closed.number,
        )
