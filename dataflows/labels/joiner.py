"""Decides when each label may be used, and which stored event it is about."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dataflows.core.events import Labels
from dataflows.labels.pending import NOWHERE, Conversion, Entries, PendingEvents
from dataflows.labels.verdicts import LABEL, UNKNOWN, WITH_ITS_EVENT
from dataflows.settings.detection import LabelSettings
from detectors.arrays import DAY, FOREVER, Ints, State
from detectors.entities.history import FRAUD, GENUINE
from detectors.training.examples import draws, joined

# These limits bound the memory, and are set by judgement.
_EARLY_WAIT, _MOST_EARLY = DAY, 100_000  # for labels that come before their event
_MOST_DEFERRED, _LONGEST_DEFERRAL = 10_000, 366 * DAY  # for events dated ahead of the clock


@dataclass(frozen=True)
class StreamTime:
    clock: int
    age: int  # event time since the start, which unlike the clock never goes back
    live: bool  # every label that was read has arrived, whatever time it states


class LabelJoiner:
    """Stores scored events, and returns each once it has a label.

    A label from the events' own column, or one that comes before its event, stays hidden for
    `delay`. With a feed, an event that has no label by `maturity` counts as genuine.
    """

    def __init__(self, settings: LabelSettings, pending: PendingEvents) -> None:
        self._settings, self.pending = settings, pending
        self._maturity = settings.maturity if settings.has_feed else None
        retention = settings.retention if settings.has_feed else 0
        self._horizon = max(settings.delay, self._maturity or 0, retention)
        self.counts: Counter[str] = Counter()  # since they were last taken
        self._queue = np.empty(0, LABEL)  # not yet arrived
        self._early = np.empty(0, LABEL)  # sorted by key; "arrival" is when to stop waiting
        self._deferred = np.empty(0, np.int64)  # entries dated ahead of the clock
        self._revealed = self._matured = self._offered = 0
        self._kept_share = 1.0

    def receive(self, labels: Labels) -> None:
        """Take labels from the feed."""
        timeless = labels["arrival"] == WITH_ITS_EVENT
        self._queue = np.concatenate([self._queue, labels[~timeless]])
        self._await_events(labels[timeless], FOREVER)

    def store(self, entries: Entries) -> None:
        """Store scored events. When space is short, keep the flagged and a weighted sample."""
        examples = entries["example"]
        self._offered += len(entries)
        if len(self._early):
            keys = self._early["key"]
            nearest = keys.searchsorted(examples["key"]).clip(max=len(keys) - 1)
            found = np.flatnonzero(keys[nearest] == examples["key"])
            labels = self._early[nearest[found]]
            entries["hidden"][found], examples["loss"][found] = labels["verdict"], labels["loss"]
            self._early["verdict"][nearest[found]] = UNKNOWN
        examples["weight"] = np.where(examples["flagged"], 1, 1 / self._kept_share)
        if self._kept_share < 1:
            sampled = draws(examples, 0) < self._kept_share
            entries = entries.compress(examples["flagged"] | sampled)
        self.pending.append(entries)

    def deliver(self, now: StreamTime) -> tuple[Entries, Ints]:
        """Return the entries whose label is new or changed, and the delays of arrived labels."""
        arrived = joined([self._reveal_hidden(now), self._from_feed(now)])
        delays = now.clock - arrived["time"]
        if self._maturity is not None:
            numbers, self._matured = self._up_to_age(self._matured, now.age - self._maturity)
            numbers = numbers[self.pending.verdicts(numbers) == UNKNOWN]
            entries = self.pending.read(numbers)
            silent = entries["hidden"] == UNKNOWN
            genuine = np.full(silent.sum(), GENUINE, np.int8)
            matured = self._apply(numbers[silent], entries[silent], genuine, "matured")
            arrived = joined([arrived, matured])
        self._expire(now)
        return arrived, delays

    def give_up(self) -> None:
        """At the end of a replay, count the labels whose event never came."""
        self.counts["too_late"] += int(np.count_nonzero(self._early["verdict"] != UNKNOWN))

    def _up_to_age(self, cursor: int, age: int) -> tuple[Ints, int]:
        """Return the entries from `cursor` that were stored by `age`, and the next cursor."""
        stop = max(cursor, self.pending.first_after(age))
        return np.arange(max(cursor, self.pending.start), stop), stop

    def _reveal_hidden(self, now: StreamTime) -> Entries:
        numbers, self._revealed = self._up_to_age(self._revealed, now.age - self._settings.delay)
        numbers = np.append(self._deferred[self._deferred >= self.pending.start], numbers)
        entries = self.pending.read(numbers)
        labelled = (entries["hidden"] != UNKNOWN) & (self.pending.verdicts(numbers) == UNKNOWN)
        due = labelled & (entries["time"] + self._settings.delay <= now.clock)
        believable = entries["time"] < now.clock + _LONGEST_DEFERRAL
        self._deferred = numbers[labelled & ~due & believable][-_MOST_DEFERRED:]
        if not due.all():
            numbers, entries = numbers[due], entries[due]
        return self._apply(numbers, entries, entries["hidden"], "joined")

    def _from_feed(self, now: StreamTime) -> Entries:
        due = (self._queue["arrival"] <= now.clock) | now.live
        if not due.any():
            return np.empty(0, self.pending.entry)
        labels, self._queue = self._last_of_each(self._queue[due]), self._queue[~due]
        numbers = self.pending.find(labels["key"])
        self._await_events(labels[numbers == NOWHERE], now.age + _EARLY_WAIT)
        order = numbers.argsort()[np.count_nonzero(numbers == NOWHERE) :]
        labels, numbers = labels[order], numbers[order]
        entries = self.pending.read(numbers)
        entries["example"]["loss"] = labels["loss"]
        return self._apply(numbers, entries, labels["verdict"], "joined")

    def _apply(
        self, numbers: Ints, entries: Entries, verdicts: NDArray[np.int8], outcome: str
    ) -> Entries:
        """Record `verdicts`. Return the entries that they change, labelled."""
        before = self.pending.verdicts(numbers)
        self.pending.record(numbers, verdicts)
        first, same = before == UNKNOWN, before == verdicts
        self.counts.update({outcome: int(first.sum()), "repeated": int(same.sum())})
        self.counts["corrected"] += int((~first & ~same).sum())
        entries["example"]["fraud"], entries["example"]["corrected"] = verdicts == FRAUD, ~first
        return entries[~same] if same.any() else entries

    def _last_of_each(self, labels: Labels) -> Labels:
        """Keep the latest label of each event, sorted by key."""
        labels = labels[labels["key"].argsort(kind="stable")]
        replaced = np.flatnonzero(labels["key"][1:] == labels["key"][:-1])
        same = int((labels["verdict"][replaced] == labels["verdict"][replaced + 1]).sum())
        self.counts.update(repeated=same, corrected=len(replaced) - same)
        return np.delete(labels, replaced)

    def _await_events(self, labels: Labels, until: int) -> None:
        if len(labels):
            labels["arrival"] = until
            waiting = self._early[self._early["verdict"] != UNKNOWN]
            self._early = self._last_of_each(np.concatenate([waiting, labels]))

    def _expire(self, now: StreamTime) -> None:
        """Drop early labels and entries that have waited too long, and adjust the sampling."""
        pending, until = self.pending, self._early["arrival"]
        if len(until) and (soonest := until.min()) < FOREVER:
            timed = np.flatnonzero(until < FOREVER)
            surplus = timed[until[timed].argsort(kind="stable")[:-_MOST_EARLY]]
            if soonest <= now.age or len(surplus):
                over = np.union1d(surplus, np.flatnonzero(until <= now.age))
                self.counts["too_late"] += int((self._early["verdict"][over] != UNKNOWN).sum())
                self._early = np.delete(self._early, over)
        first_needed = pending.first_after(now.age - self._horizon)
        pending.forget(int(self._deferred.min(initial=first_needed)))
        expected = self._offered * max(self._horizon, 1) / max(now.age, 1)
        stored = pending.end - pending.start
        crowded = expected > 0.9 * pending.capacity and stored > pending.capacity / 3
        if crowded or self._kept_share < 1:
            self._kept_share = min(1.0, max(0.4 * pending.capacity / expected, 2**-20))

    def snapshot(self) -> State:
        return {
            "ledger": self.pending.snapshot(),
            "labels": (self._queue, self._early.copy(), self._deferred),
            "progress": (self._revealed, self._matured, self._offered, self._kept_share),
        }

    def restore(self, state: State, conversion: Conversion | None = None) -> None:
        self.pending.restore(state["ledger"], conversion)
        self._queue, self._early, self._deferred = state["labels"]
        self._revealed, self._matured, self._offered, self._kept_share = state["progress"]
