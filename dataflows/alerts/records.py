"""Alerts and window summaries, as they are written out."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from scipy.special import chdtrc

from dataflows.alerts.reasons import message, reasons
from dataflows.batches import Alert, Profiled, Window
from dataflows.decoding.values import iso_time
from dataflows.events import position
from dataflows.layout import Layout
from detectors.arrays import SECOND, Ints
from detectors.stream.monitor import Closed, Scored

SEVERITIES = ("low", "medium", "high", "critical")
KINDS = ("event", "repeats", "window", "drift")

Subject = tuple[str, str]  # an entity field and its value


class Suspect(NamedTuple):
    """An event's alert, before the policy has had its say."""

    alert: Alert
    subjects: list[Subject]
    clock: int


def new_alert(kind: str, identity: str, **content: Any) -> Alert:
    """An alert with every key that all kinds share. Its id depends on `identity` alone."""
    alert_id = hashlib.blake2b(f"{kind} {identity}".encode(), digest_size=12).hexdigest()
    shared: Alert = {
        "event_id": None,
        "time": None,
        "entities": {},
        "severity": "low",
        "message": "",
    }
    shared |= {"reasons": [], "model_version": None, "position": None}
    return {"alert_id": alert_id, "kind": kind, **shared, **content}


def severity(p_value: float, rate: float) -> str:
    """One step up for each tenfold that an event is rarer than the alert rate.

    >>> [severity(p, 0.001) for p in (0.01, 0.0005, 0.00005, 0.000005)]
    ['low', 'medium', 'high', 'critical']
    """
    return SEVERITIES[(p_value < rate) + (p_value < rate / 10) + (p_value < rate / 100)]


class AlertWriter:
    """Describes findings in the terms of the configured fields."""

    def __init__(self, layout: Layout, rate: float) -> None:
        self._layout, self._rate = layout, rate

    def _time(self, time: int) -> str | None:
        return iso_time(time) if self._layout.timed else None

    def suspects(self, profiled: Profiled, scored: Scored, places: Ints) -> Iterator[Suspect]:
        """Explain the events at `places` within `scored`."""
        layout, rows = self._layout, scored.rows.start + places
        events, distances = profiled.batch.events[rows], scored.distances[places]
        entities = {name: events.column(name).to_pylist() for name in layout.fields.entities}
        ids, times, clock = events.ids().to_pylist(), events.time.tolist(), profiled.clock[rows]
        positions = list(map(position, events.partition.tolist(), events.offset.tolist()))
        p_values = chdtrc(len(layout.features), distances).tolist()
        for i, found in enumerate(reasons(layout, profiled, scored.model, rows, events)):
            own = {name: values[i] for name, values in entities.items() if values[i]}
            alert = new_alert(
                "event",
                f"{times[i]} {ids[i]}" if layout.timed else ids[i],
                event_id=ids[i],
                time=self._time(times[i]),
                entities=own,
                severity=severity(p_values[i], self._rate),
                message=message(layout, found),
                reasons=[reason.as_json() for reason in found],
                model_version=scored.model.version,
                position=positions[i],
                distance=float(distances[i]),
                p_value=p_values[i],
            )
            # An alert is about the first entity, and about the one its leading reason concerns.
            concerned = {*layout.fields.entities[:1], *(r.origin.field for r in found[:1])}
            yield Suspect(
                alert, [pair for pair in own.items() if pair[0] in concerned], int(clock[i])
            )

    def window(self, closed: Closed, flagged: int) -> Window:
        """A window's summary. Without a time field, it starts and ends at a row."""
        verdict = closed.verdict
        return {
            "window": closed.number,
            "start": self._time(closed.start) or closed.start // SECOND,
            "end": self._time(closed.end) or closed.end // SECOND,
            "count": closed.count,
            "fixed_cutoff": self._layout.cutoff,
            "adaptive_cutoff": verdict.cutoff if math.isfinite(verdict.cutoff) else None,
            "excess": verdict.excess,
            "flagged": flagged,
            "condition": verdict.condition,
            "model_version": closed.model_version,
        }

    def window_alert(self, closed: Closed, flagged: int) -> Alert:
        text = (
            f"{closed.verdict.excess:.1%} of this window's {closed.count:,} events are more "
            f"unusual than chance explains; {flagged:,} flagged"
        )
        return self._about_window("window", closed, severity="high", message=text)

    def drift_notice(self, closed: Closed) -> Alert:
        if closed.verdict.condition == "shifted":
            text = "traffic as a whole has shifted; the model now takes it as normal"
        else:
            text = (
                f"an excess of unusual events ({closed.verdict.excess:.1%} in this window) has "
                "lasted so long that the model now takes it as normal"
            )
        return self._about_window("drift", closed, severity="high", message=text)

    def _about_window(self, kind: str, closed: Closed, **content: Any) -> Alert:
        return new_alert(
            kind,
            f"{closed.number} {closed.start}",
            time=self._time(closed.end),
            model_version=closed.model_version,
            window=closed.number,
            **content,
        )
