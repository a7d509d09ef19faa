"""Notices when the events that arrive can no longer be scored as they should be."""

import logging
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow.compute as pc

from dataflows.core.batches import OUTCOMES, Outcome
from dataflows.core.events import Events
from dataflows.core.health import INPUT_PROBLEMS, Health
from dataflows.core.protocols import Writer
from detectors.arrays import Mask, State
from detectors.entities.hashing import ABSENT

_AVERAGED, _FEWEST = 1000, 20  # records that a share averages over, and the fewest it needs
_ONSET, _RECOVERY = 0.5, 0.25  # shares, by judgement; the gap keeps a problem from flickering
_EXPECTED_VALUES = 500  # a field has vanished once so many expected values are missing
_log = logging.getLogger("oddwatch")


@dataclass
class _Presence:
    """Counts how often a field had a value, and the events since its latest one."""

    values: int = 0
    events: int = 0
    absent_run: int = 0

    def add(self, present: Mask) -> None:
        if len(rows := np.flatnonzero(present)):
            self.values += len(rows)
            self.events += self.absent_run + int(rows[-1]) + 1
            self.absent_run = len(present) - int(rows[-1]) - 1
        else:
            self.absent_run += len(present)

    def has_vanished(self, *, expected: bool) -> bool:
        """Return whether it is long overdue. One never seen counts only if `expected`."""
        usual_share = self.values / self.events if self.values else expected
        return self.absent_run * usual_share >= _EXPECTED_VALUES


class InputHealth(Writer):
    """Reports vanished fields, and input that is mostly rejected, repeated or misdated."""

    def __init__(self, health: Health, state: State | None) -> None:
        self._health = health
        self._recent = dict.fromkeys(["read", *INPUT_PROBLEMS], 0.0)
        self._fields = {name: _Presence(**saved) for name, saved in (state or {}).items()}

    def write(self, outcome: Outcome) -> None:
        if read := sum(outcome.counts[name] for name in OUTCOMES if name != "filtered"):
            self._check_shares(outcome.counts | {"read": read})
        if len(events := outcome.batch.events):
            self._check_fields(events)

    def _check_shares(self, counts: dict[str, int]) -> None:
        recent, found = self._recent, self._health.input_problems
        for name in recent:
            recent[name] = recent[name] * math.exp(-counts["read"] / _AVERAGED) + counts[name]
        for name, description in INPUT_PROBLEMS.items():
            was = found[name]
            threshold = _RECOVERY if was else _ONSET
            found[name] = recent[name] > threshold * max(recent["read"], _FEWEST)
            if found[name] and not was:
                _log.warning("A problem with the input: %s", description)
            elif was and not found[name]:
                _log.info("No longer a problem: %s", description)

    def _check_fields(self, events: Events) -> None:
        missing = self._health.missing_fields
        for name, present in dict(_presence(events)).items():
            presence = self._fields.setdefault(name, _Presence())
            presence.add(present)
            was = missing.get(name)
            missing[name] = presence.has_vanished(expected=name in events.fields.names)
            if missing[name] and not was:
                _log.warning("The last %d events have no field %r", presence.absent_run, name)
            elif was and not missing[name]:
                _log.info("The field %r is back", name)

    def snapshot(self) -> State:
        return {name: asdict(presence) for name, presence in self._fields.items()}


def _presence(events: Events) -> Iterator[tuple[str, Mask]]:
    """Yield, for each optional field, which events have it."""
    fields = events.fields
    for name, kind in fields.extras:
        if not events.has_extra(name, kind):
            continue
        values = events.extra(name, kind)
        present = pc.not_equal(values, "").to_numpy(False) if kind == "text" else ~np.isnan(values)
        yield name, present
    for name in fields.numbers:
        yield name, ~np.isnan(events.number(name))
    for name in filter(None, (fields.id, *fields.textual)):
        yield name, events.hashes(name) != ABSENT
