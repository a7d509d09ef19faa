"""Finds the features behind a distance, with the values a person would check."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dataflows.alerts.wording import phrase
from dataflows.batches import Profiled
from dataflows.events import Events
from dataflows.layout import Layout, Origin
from detectors.arrays import Ints
from detectors.entities.habits import Signal
from detectors.stream.model import Model

_MOST_REASONS = 5
_LEAST_SHARE = 0.03
_MOST_PHRASES = 3
_LEAST_SPOKEN_SHARE = 0.1


class Reason(NamedTuple):
    origin: Origin
    feature: str
    value: Any
    typical: float
    share: float

    def as_json(self) -> dict[str, Any]:
        share = round(self.share, 3)
        return {
            "feature": self.feature,
            "value": self.value,
            "typical": self.typical,
            "share": share,
        }


def reasons(
    layout: Layout, profiled: Profiled, model: Model, rows: Ints, events: Events
) -> Iterator[list[Reason]]:
    """For each of `rows`, whose `events` are given, the main reasons, largest first."""
    fields = layout.fields
    features = profiled.features.take(rows, axis=1)
    shares = model.shares(features).T
    typical = model.typical(features).T.tolist()
    values = {name: events.column(name).to_pylist() for name in fields.numeric + fields.categories}
    readings = dict(
        zip(fields.entities, (r[rows].tolist() for r in profiled.readings), strict=True)
    )
    rankings = np.argsort(-shares, axis=1, kind="stable")[:, :_MOST_REASONS].tolist()
    for event, (ranking, own) in enumerate(zip(rankings, shares.tolist(), strict=True)):
        found: list[Reason] = []
        for index in ranking:
            if own[index] <= 0 or (found and own[index] < _LEAST_SHARE):
                break
            origin = layout.origins[index]
            if origin.kind == "entity":
                departure, value, usual = readings[origin.field][event][origin.signal]
                if departure == 0:  # it counts only for not having moved with the others
                    continue
                if origin.signal == Signal.AMOUNT and fields.amount:
                    value = values[fields.amount][event]
                else:
                    value = _short(value)
            else:
                value, usual = values[origin.field][event], typical[event][index]
                usual = usual**3 if origin.kind == "amount" else usual  # as the layout took a root
            usual = usual if origin.kind == "number" else _short(usual)
            found.append(Reason(origin, layout.features[index].name, value, usual, own[index]))
        yield found


def _short(number: float) -> float:
    """Profiles are kept in single precision; more digits would be noise."""
    return float(f"{number:.7g}")


def message(layout: Layout, found: list[Reason]) -> str:
    """The leading reasons in one line. Of several about one thing, the most personal speaks."""
    spoken = [r for r in found if r.share >= _LEAST_SPOKEN_SHARE] or found[:1]
    by_topic: dict[object, Reason] = {}
    for reason in spoken:
        kind = reason.origin.kind
        topic = reason.origin.signal if kind in ("amount", "entity") else reason.feature
        payers = reason.origin.field in layout.fields.entities[:1]
        if topic not in by_topic or by_topic[topic].origin.kind == "amount" or payers:
            by_topic[topic] = reason
    leading = list(by_topic.values())[:_MOST_PHRASES]
    phrases = [phrase(r.origin, layout.fields, r.value, r.typical) for r in leading]
    return "; ".join(phrases) or "an unusual combination of ordinary values"
