"""Fetches the values that rules and features read from a batch of events."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from dataflows.core.events import Events
from dataflows.core.expressions import LIST, Expression, Kind
from dataflows.core.texts import hashes_of
from dataflows.decoding.columns import leniently
from detectors.arrays import SECOND, Hashes, Mask


class EventValues:
    """A `Fetch` over `events`. `more` gives the values of further names, or None."""

    def __init__(
        self,
        events: Events,
        lists: Mapping[str, Callable[[pa.Array], Mask]] | None = None,
        more: Callable[[str], Any] = lambda _: None,
    ) -> None:
        self.events, self._lists, self._more = events, lists or {}, more
        self._fetched: dict[tuple[str, str], Any] = {}
        self._unread: dict[tuple[str, Kind], Mask] = {}

    def __call__(self, name: str, kind: Any) -> Any:
        if kind == LIST:
            return self._lists[name]
        if (name, kind) not in self._fetched:
            self._fetched[name, kind] = self._fetch(name, kind)
        return self._fetched[name, kind]

    def of(self, expression: Expression) -> Any:
        return expression(self, len(self.events))

    def hashes(self, expression: Expression) -> Hashes:
        if expression.field in self.events.fields.textual:
            return self.events.hashes(expression.field)
        return hashes_of(self.of(expression))

    def were_read(self, expression: Expression) -> Mask:
        """Mark the events that have all the inputs of an expression that has been evaluated.

        The others were decoded before an edit asked for one of them.
        """
        unread = [self._unread[pair] for pair in expression.inputs if pair in self._unread]
        return reduce(np.logical_and, map(np.logical_not, unread), np.ones(len(self.events), bool))

    def _fetch(self, name: str, kind: Kind) -> Any:
        events, fields = self.events, self.events.fields
        if (values := self._more(name)) is not None:
            return _converted(values, kind)
        if events.has_computed(name):
            return _converted(events.computed(name), kind)
        if name == "declined" and fields.declined:
            return _converted(events.declines, kind)
        if name == "refund" and fields.refund:
            return _converted(events.refunds, kind)
        if name == fields.time and kind == "text":
            return leniently(pa.array(events.time.view("datetime64[us]")), kind)
        if name == fields.time:
            return (events.local_time if kind == "local" else events.time) / SECOND
        if name == fields.amount and kind == "number":
            return events.amounts
        if not events.has_extra(name, kind) and name in fields.names:
            return _converted(events.column(name), kind)
        if not (read := events.was_read(name, kind)).all():
            self._unread[name, kind] = ~read
        if events.has_extra(name, kind):
            return events.extra(name, kind)
        return _converted(pa.nulls(len(events)), kind)


def _converted(values: Any, kind: Kind) -> Any:
    if isinstance(values, np.ndarray) and kind == "number":
        return values.astype(np.float64, copy=False)
    values = values if isinstance(values, pa.Array) else pa.array(values)
    if kind == "text" and values.type == pa.string():
        return values
    return leniently(values, "time" if kind == "local" else kind)
