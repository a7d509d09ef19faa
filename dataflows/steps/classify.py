"""Scores events with the classifiers, and trains those on the labels as they arrive.

One step holds the waiting events, the label histories and the models, because each depends on the
others and Bytewax allows no cycle.
"""

import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from dataflows.core.batches import Learning, ScoredBatch
from dataflows.core.schema import FeatureSchema
from dataflows.labels.assessment import BatchScorer
from dataflows.labels.joiner import LabelJoiner, StreamTime
from dataflows.labels.known_fraud import KnownFraud
from dataflows.labels.layout import Layout
from dataflows.labels.pending import Conversion, PendingEvents
from dataflows.settings import Settings
from dataflows.state.directory import PENDING
from dataflows.state.folder import Folder
from detectors.arrays import DAY, HOUR, Ints, State
from detectors.classifiers.classifier import Classifier
from detectors.training.model_set import ModelSet

# Set by judgement.
_SHORTEST_ROUND, _LONGEST_ROUND = 64, 4096  # events between two deliveries of labels
_ROUNDS_PER_DELAY = 20
_WILD_LEAP = 366 * DAY
_LIVE_TRAINING, _IDLE_TRAINING = 0.005, 0.03  # seconds of training after a batch, at the live edge


class Classify:
    """Scores events in rounds, whose ends depend only on the data.

    Labels are delivered and models change between rounds. On a backlog, training finishes at once,
    so results are repeatable. At the live edge it is spread over many batches.
    """

    def __init__(
        self,
        settings: Settings,
        schema: FeatureSchema,
        borrowed: Classifier | None,
        *,
        durable: bool,
    ) -> None:
        self._schema = schema
        self._known = KnownFraud(schema, settings.profiles)
        self._layout = Layout(
            schema.meanings, len(schema.features), schema.freedom, self._known.meanings
        )
        folder = Folder(settings.state.directory / PENDING, durable=durable)
        pending = PendingEvents(folder, self._layout.entry, settings.labels.megabytes * 10**6)
        self._joiner = LabelJoiner(settings.labels, pending)
        configs = settings.classifier.models[: None if settings.labels.has_source else 1]
        self._models = ModelSet(configs, settings.decisions, schema.categorical, borrowed)
        self._round_time = max(settings.labels.delay // _ROUNDS_PER_DELAY, HOUR)
        self._clock: int | None = None
        self._age = self._seen = 0
        self._round_ends = (_SHORTEST_ROUND, self._round_time)  # at this count, or this age
        self._delays: list[Ints] = []

    def __call__(self, scored_batch: ScoredBatch) -> ScoredBatch:
        batch, joiner = scored_batch.profiled.batch, self._joiner
        live, clock = batch.progress.live, scored_batch.profiled.clock
        scorer = BatchScorer(
            self._schema, scored_batch, joiner.pending.entry, self._known, self._models
        )
        joiner.counts["rejected"] += scorer.unreadable_labels
        joiner.counts["rejected"] += sum(rejection.label for rejection in batch.rejections)
        if batch.labels is not None:
            joiner.receive(batch.labels)
            if live and len(batch.labels) and self._clock is not None:
                self._deliver(StreamTime(self._clock, self._age, live))
        # Rounds count the well-dated events. A misdated one joins the round of the one before it.
        dated = np.flatnonzero(~scored_batch.profiled.misdated)
        edges, ages = np.append(dated, len(clock)), self._ages(clock[dated])
        if edges[0]:
            scorer.score_rows(slice(0, int(edges[0])))
        for span in self._rounds(clock[dated], ages, live=live):
            rows = slice(int(edges[span.start]), int(edges[span.stop]))
            entries = scorer.score_rows(rows)
            entries["age"] = ages[span]
            joiner.store(entries)
        if batch.last and self._clock is not None:
            self._deliver(StreamTime(self._clock, self._age, live))
            joiner.give_up()
        until = time.monotonic() + (_LIVE_TRAINING if len(clock) else _IDLE_TRAINING)
        while self._models.train_step() and time.monotonic() < until:
            pass
        status = replace(scored_batch.status, learning=self._report())
        explanations = dict(scorer.explanations())
        return replace(
            scored_batch,
            scores=scorer.scores(),
            status=status,
            explanations=explanations,
            features=scorer.features,
        )

    def _ages(self, clock: Ints) -> Ints:
        """Return the time since the first event. A leap of over a year counts as one day."""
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
                self._deliver(StreamTime(int(clock[start]), int(ages[start]), live))
                length = min(max(self._seen // 16, _SHORTEST_ROUND), _LONGEST_ROUND)
                self._round_ends = self._seen + length, int(ages[start]) + self._round_time

    def _deliver(self, now: StreamTime) -> None:
        entries, delays = self._joiner.deliver(now)
        self._delays.append(delays)
        if len(entries):
            self._known.learn(entries, now.clock)
            self._models.offer(entries["example"])
        while not now.live and self._models.train_step():
            pass

    def _report(self) -> Learning:
        joiner, models = self._joiner, self._models
        counts, delays = dict(joiner.counts), np.concatenate([np.empty(0, np.int64), *self._delays])
        joiner.counts.clear()
        self._delays = []
        return Learning(counts, delays, joiner.pending.size, models.statuses(), models.classifiers)

    def snapshot(self) -> State:
        return self._known.snapshot() | {
            "layout": asdict(self._layout),
            "inbox": self._joiner.snapshot(),
            "school": self._models.snapshot(),
            "progress": (self._clock, self._age, self._seen, self._round_ends),
        }

    def restore(self, state: State) -> None:
        layout, earlier = self._layout, Layout(**state["layout"])
        conversion = Conversion(earlier.entry, partial(layout.entries, earlier))
        self._joiner.restore(state["inbox"], None if earlier == layout else conversion)
        self._known.restore(state)
        self._models.restore(state["school"], partial(layout.examples, earlier))
        self._clock, self._age, self._seen, self._round_ends = state["progress"]
