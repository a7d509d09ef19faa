"""Scores events by the classifiers, and feeds those the labels as they arrive.

One step holds the waiting events, the label histories and the models, because each depends on the
others and Bytewax allows no cycle.
"""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dataflows.assessment import Assessor
from dataflows.batches import Judged, Learning
from dataflows.labels.inbox import Inbox, Moment
from dataflows.labels.ledger import Entries, Ledger, entry_type
from dataflows.layout import Layout
from dataflows.settings import Settings
from dataflows.state.directory import PENDING
from dataflows.state.folder import Folder
from detectors.arrays import DAY, HOUR, Floats, Ints, State
from detectors.entities.history import FRAUD, GENUINE, RETRACTED, Histories
from detectors.learning.classifier import Classifier
from detectors.learning.school import School

_SHORTEST_ROUND, _LONGEST_ROUND = 64, 4096  # events between two deliveries of labels
_ROUNDS_PER_DELAY = 20
_WILD_LEAP = 366 * DAY
_LIVE_STUDY, _IDLE_STUDY = 0.005, 0.03  # seconds of training after a batch, at the live edge


class Classify:
    """Works in rounds that the data sets. Labels are delivered, and models change, between them.

    On a backlog a lesson takes effect at once. At the live edge it is spread over many batches.
    """

    def __init__(
        self, settings: Settings, layout: Layout, borrowed: Classifier | None, *, durable: bool
    ) -> None:
        self._layout = layout
        entities, profiles = layout.fields.entities, settings.profiles
        entry = entry_type(len(layout.classifier_origins), len(entities))
        pending = Folder(settings.state.directory / PENDING, durable=durable)
        ledger = Ledger(pending, entry, settings.labels.megabytes * 10**6)
        self._inbox = Inbox(settings.labels, ledger)
        self._histories = [Histories(profiles.capacity, profiles.expiry) for _ in entities]
        recipes = settings.classifier.recipes[: None if settings.labels.has_source else 1]
        self._school = School(recipes, settings.aims, layout.categorical, borrowed)
        self._round_time = max(settings.labels.delay // _ROUNDS_PER_DELAY, HOUR)
        self._clock: int | None = None
        self._age = self._seen = 0
        self._round_ends = (_SHORTEST_ROUND, self._round_time)  # at this count, or this age
        self._delays: list[Ints] = []

    def __call__(self, judged: Judged) -> Judged:
        batch, inbox = judged.profiled.batch, self._inbox
        live, clock = batch.progress.live, judged.profiled.clock
        assessor = Assessor(self._layout, judged, inbox.ledger.entry, self._school.names)
        inbox.counts["rejected"] += assessor.unreadable_labels
        inbox.counts["rejected"] += sum(rejection.label for rejection in batch.rejections)
        if batch.labels is not None:
            inbox.receive(batch.labels)
            if live and len(batch.labels) and self._clock is not None:
                self._deliver(Moment(self._clock, self._age, live))
        # Rounds count the well-dated events. A misdated one joins the round of the one before it.
        dated = np.flatnonzero(~judged.profiled.misdated)
        edges, ages = np.append(dated, len(clock)), self._ages(clock[dated])
        if edges[0]:
            assessor.assess(slice(0, int(edges[0])), self._histories, self._school)
        for own in self._rounds(clock[dated], ages, live=live):
            rows = slice(int(edges[own.start]), int(edges[own.stop]))
            entries = assessor.assess(rows, self._histories, self._school)
            entries["age"] = ages[own]
            inbox.store(entries)
        if batch.last and self._clock is not None:
            self._deliver(Moment(self._clock, self._age, live))
            inbox.give_up()
        until = time.monotonic() + (_LIVE_STUDY if len(clock) else _IDLE_STUDY)
        while self._school.study() and time.monotonic() < until:
            pass
        status = replace(judged.status, learning=self._report())
        explanations = dict(assessor.explanations())
        return replace(
            judged,
            scores=assessor.scores(),
            status=status,
            explanations=explanations,
            features=assessor.features,
        )

    def _ages(self, clock: Ints) -> Ints:
        """The time that has passed since the first event. A wild leap counts as a day."""
        if not len(clock):
            return clock
        steps = np.diff(clock, prepend=clock[0] if self._clock is None else self._clock).clip(0)
        ages: Ints = self._age + np.where(steps > _WILD_LEAP, DAY, steps).cumsum()
        self._clock, self._age = int(clock[-1]), int(ages[-1])
        return ages

    def _rounds(self, clock: Ints, ages: Ints, *, live: bool) -> Iterator[slice]:
        start = 0
        while start < len(clock):
            count, age = self._round_ends
            stop = min(start + count - self._seen, int(ages.searchsorted(age)))
            if stop > start:
                yield slice(start, stop)
                start, self._seen = stop, self._seen + stop - start
            else:
                self._deliver(Moment(int(clock[start]), int(ages[start]), live))
                length = min(max(self._seen // 16, _SHORTEST_ROUND), _LONGEST_ROUND)
                self._round_ends = self._seen + length, int(ages[start]) + self._round_time

    def _deliver(self, now: Moment) -> None:
        entries, delays = self._inbox.deliver(now)
        self._delays.append(delays)
        if len(entries):
            self._tell_histories(entries, now.clock)
            self._school.offer(entries["example"])
        while not now.live and self._school.study():
            pass

    def _tell_histories(self, entries: Entries, now: int) -> None:
        examples, times = entries["example"], entries["time"].copy()
        sizes: Floats = examples["size"].astype(np.float64)
        genuine = np.where(examples["corrected"], RETRACTED, GENUINE)
        verdicts = np.where(examples["fraud"], FRAUD, genuine)
        for histories, entities in zip(self._histories, entries["entities"].T, strict=True):
            histories.learn(entities.copy(), times, sizes, verdicts, now)

    def _report(self) -> Learning:
        counts, delays = (
            dict(self._inbox.counts),
            np.concatenate([np.empty(0, np.int64), *self._delays]),
        )
        self._inbox.counts.clear()
        self._delays = []
        return Learning(
            counts,
            delays,
            self._inbox.ledger.size,
            self._school.standings(),
            self._school.classifiers,
        )

    def snapshot(self) -> State:
        return {
            "inbox": self._inbox.snapshot(),
            "histories": [histories.snapshot() for histories in self._histories],
            "school": self._school.snapshot(),
            "progress": (self._clock, self._age, self._seen, self._round_ends),
        }

    def restore(self, state: State) -> None:
        self._inbox.restore(state["inbox"])
        for histories, saved in zip(self._histories, state["histories"], strict=True):
            histories.restore(saved)
        self._school.restore(state["school"])
        self._clock, self._age, self._seen, self._round_ends = state["progress"]
