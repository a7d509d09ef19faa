"""Scores each event on arrival and judges each window as it closes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np

from detectors.arrays import DAY, HOUR, Floats, Hashes, Ints, Mask, State
from detectors.robust.cutoff import TAIL, fixed_cutoff, in_dimensions
from detectors.stream.features import Feature, degrees_of_freedom
from detectors.stream.learner import Learner, Sample
from detectors.stream.model import Model
from detectors.stream.quarantine import Hold, Quarantine
from detectors.stream.segments import Segmentation
from detectors.stream.verdict import Method, WindowTest, WindowVerdict
from detectors.stream.windows import Schedule, WindowCounts

_ESTABLISHED = 2000  # events, as in a usual window
_SETTLING = 3 * DAY
_OUTLYING = 0.005  # the share of events that can be part of an episode; set by judgement
_HORIZON_WINDOWS = 30  # that the model's sample should span; set by judgement


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of a monitor."""

    method: Method = "calibrated"
    support_fraction: float = 0.75
    timed: bool = True  # if not, windows are counted in events
    window: int | None = None
    hold: Hold = field(default_factory=Hold)
    segmentation: Segmentation | None = None


class Observations(NamedTuple):
    """Events as a detector sees them."""

    features: Floats  # (p, n)
    keys: Hashes  # of their ids
    entities: Hashes  # (fields, n)
    clock: Ints

    def part(self, rows: slice | Ints) -> "Observations":
        return Observations._make(column[..., rows] for column in self)


@dataclass(frozen=True)
class ScoredRows:
    """Consecutive events of one window, scored by one model."""

    rows: slice
    distances: Floats
    model: Model


@dataclass(frozen=True)
class ClosedWindow:
    """A finished window, with the result of its test."""

    number: int
    start: int
    end: int
    count: int
    verdict: WindowVerdict
    model_version: int
    new_normal: bool  # a lasting change was accepted
    on_request: bool  # it was closed early, to accept one


class Monitor:
    """The robust Mahalanobis detector over a stream.

    Every fit and every window's end falls on an event that the data alone selects, so the
    findings are the same however the stream is cut into batches.
    """

    def __init__(
        self, features: Sequence[Feature], options: Options, borrowed: Model | None = None
    ) -> None:
        self._options, self._p = options, degrees_of_freedom(features)
        self._calibrated = options.method == "calibrated"
        self._tail_start = fixed_cutoff(TAIL, self._p)
        self._outlying = fixed_cutoff(_OUTLYING, self._p) if self._calibrated else math.inf
        self._median = fixed_cutoff(0.5, self._p)
        self._learner = Learner(
            features,
            support_fraction=options.support_fraction,
            calibrate=self._calibrated,
            segmentation=options.segmentation,
        )
        self._learner.model = borrowed
        self.model_age = 0  # the events that it has scored
        self._quarantine = Quarantine()
        self._counts, self._drawn = WindowCounts(0), Sample()  # of the open window
        self._first_clocks = np.empty(0, dtype=np.int64)
        self._test = WindowTest(self._p, options.method)
        self._schedule: Schedule | None = None
        self._clock = self._windowed = 0

    @property
    def warm_up_left(self) -> int:
        """How many more events go unscored."""
        learner = self._learner
        return 0 if learner.model else learner.next_fit - learner.sample.events

    @property
    def model(self) -> Model | None:
        return self._learner.model

    @property
    def refit_after(self) -> int:
        """About how many events a model scores before it is refitted, if no window is held."""
        usual_window = self._windowed // max(self._counts.number, 1)
        return self._learner.next_fit - self._learner.fitted_on + usual_window

    def observe(self, events: Observations, misdated: Mask) -> Iterator[ScoredRows | ClosedWindow]:
        """Take the next events. Those that warm the model up yield nothing.

        A `misdated` event is scored by the model in use at that point, and joins no window.
        """
        if not misdated.any():
            yield from self._observe(events)
            return

        def scored(start: int, stop: int, model: Model | None) -> Iterator[ScoredRows]:
            if model and start < stop:
                distances = model.distances(events.features[:, start:stop])
                yield ScoredRows(slice(start, stop), distances, model)

        dated = np.flatnonzero(~misdated)
        edges, warming_up = [*dated.tolist(), len(misdated)], self.warm_up_left
        yield from scored(0, edges[0], self.model)
        if 0 < warming_up <= len(dated):
            yield from self._observe(events.part(dated[:warming_up]))
            yield from scored(edges[warming_up - 1] + 1, edges[warming_up], self.model)
            edges, dated = edges[warming_up:], dated[warming_up:]
        for finding in self._observe(events.part(dated)):
            if isinstance(finding, ClosedWindow):
                yield finding
                continue
            first, last = edges[finding.rows.start], edges[finding.rows.stop - 1]
            yield from scored(first, last + 1, finding.model)
            yield from scored(last + 1, edges[finding.rows.stop], self.model)

    def _observe(self, events: Observations) -> Iterator[ScoredRows | ClosedWindow]:
        start, size, learner = 0, len(events.keys), self._learner
        if size and (opening := learner.warm_up - len(self._first_clocks)) > 0:
            start = min(size, opening)
            yield from self._warm_up(events.part(slice(start)))
        if learner.model is None or start == size:
            return
        if self._schedule is None:
            first_clocks = self._first_clocks if self._options.timed else None
            self._schedule = Schedule.choose(self._options.window, first_clocks)
        schedule = self._schedule
        boundaries = start + schedule.boundaries(events.clock[start:], self._clock)
        while start < size:
            count = self._counts.count
            later = boundaries[boundaries.searchsorted(start + max(0, schedule.fewest - count)) :]
            end = min(start + max(0, schedule.most - count), later[0] if len(later) else math.inf)
            early_fit = start + self._events_before_early_fit()
            if end == start or (early_fit <= start and count):
                yield from self.close()
                continue
            early_fit = max(early_fit, start + 1)
            rows = slice(start, int(min(end, early_fit, size)))
            scored = self._score(rows, events.part(rows), learner.model)
            # A suspicious window must not be learned from. The fit stays due, which closes the
            # window on the next pass.
            if rows.stop == early_fit and not self._is_suspicious(scored.model):
                learner.fit(provisional=self._drawn)
                self.model_age = 0
            yield scored
            start = rows.stop

    def idle(self, now: int) -> Iterator[ClosedWindow]:
        """End the open window if its time is over by `now`, although no event has come."""
        if self._schedule and self._schedule.has_ended(self._counts.count, self._clock, now):
            yield from self.close()

    @property
    def held_for(self) -> int | None:
        """How long windows have been in quarantine, or None if the last window was not."""
        return self._quarantine.duration if self._quarantine.active else None

    def close(self, *, accept: bool = False) -> Iterator[ClosedWindow]:
        """End the open window, if it has events, and learn what may be learned from it.

        With `accept`, a change that is being held becomes normal at once.
        """
        counts, learner, quarantine = self._counts, self._learner, self._quarantine
        model = learner.model
        if model is None or counts.count == 0:
            return
        # While profiles fill up, distances grow only because more features are present.
        outgrown = self._drawn.knows_more_than(model)
        under_way, length = quarantine.active, self._clock - counts.start
        comparable = under_way or not (outgrown or self._is_settling(length))
        verdict = self._test(counts, model, length, comparable=comparable, under_way=under_way)
        self._windowed += counts.count
        usual_count = self._windowed // (counts.number + 1)
        # Raw distances show an excess in most real windows, so it says nothing about attacks.
        if not self._calibrated or quarantine.admit(self._drawn, verdict.condition, self._clock):
            learner.sample.add(self._drawn)
        # The few events of a window that is cut short may show no excess.
        accepted = accept and (under_way or quarantine.active) and bool(quarantine.held.chunks)
        hold = self._options.hold
        if not self._is_established and verdict.condition == "shifted":
            hold = Hold(time=0, events=0)  # or a first, poor model would be kept for hours
        new_normal = accepted or quarantine.has_lasted(hold, usual_count)
        due = learner.warm_up if outgrown and not quarantine.active else learner.next_fit
        if new_normal:
            learner.start_over(quarantine.held)
            self._quarantine = Quarantine()
        elif learner.sample.events >= due:
            learner.fit(horizon=_HORIZON_WINDOWS * usual_count)
        if learner.model is not model:
            self.model_age = 0
        self._counts, self._drawn = WindowCounts(counts.number + 1), Sample()
        yield ClosedWindow(
            counts.number,
            counts.start,
            self._clock,
            counts.count,
            verdict,
            model.version,
            new_normal,
            accept,
        )

    def _warm_up(self, events: Observations) -> Iterator[ScoredRows]:
        """Take the first events, which set the window length and train the first model."""
        features, keys, _, clock = events
        self._first_clocks, self._clock = np.append(self._first_clocks, clock), int(clock[-1])
        if self._learner.model:
            yield self._score(slice(0, len(keys)), events, self._learner.model)
            return
        self._learner.sample.add(self._learner.draw(features, keys))
        if self.warm_up_left == 0:
            self._learner.fit()

    def _score(self, rows: slice, events: Observations, model: Model) -> ScoredRows:
        features, keys, entities, clock = events
        distances, counts = model.distances(features), self._counts
        if counts.count == 0:
            counts.start = int(clock[0])
        counts.count += len(distances)
        self.model_age += len(distances)
        counts.central += int(np.count_nonzero(distances < self._median))
        if len(tail := distances[distances >= self._tail_start]):
            counts.tail.append(tail)
        episodes = self._learner.episodes.tag(entities, clock, distances > self._outlying)
        self._drawn.add(self._learner.draw(features, keys, episodes))
        self._clock = int(clock[-1])
        return ScoredRows(rows, distances, model)

    def _events_before_early_fit(self) -> float:
        """Count the events until a fit is due within the window, because the data has doubled."""
        learner = self._learner
        if self._quarantine.active:
            return math.inf
        known = learner.sample.events
        return max(2 * known, learner.next_fit) - known - self._drawn.events

    @property
    def _is_established(self) -> bool:
        """Whether enough has been learned to say what is normal. At first, profiles are filling."""
        return self._learner.sample.events >= _ESTABLISHED

    def _is_settling(self, window_length: int) -> bool:
        """Whether features that span a day are still filling, and faster than refits can follow."""
        young = self._clock - int(self._first_clocks[-1]) < _SETTLING
        unsettled = (young and window_length > HOUR) or not self._is_established
        return unsettled and any(f.surges for f in self._learner.features)

    def _is_suspicious(self, model: Model) -> bool:
        """Whether the open window would be kept from the model if it closed now."""
        if not (self._calibrated and self._is_established) or self._drawn.knows_more_than(model):
            return False
        counts, length = self._counts, self._clock - self._counts.start
        if self._is_settling(length):
            return False
        verdict = self._test(counts, model, length, comparable=True, under_way=False, final=False)
        return verdict.condition != "clean"

    def snapshot(self) -> State:
        return {
            "learner": self._learner.snapshot(),
            "quarantine": self._quarantine.snapshot(),
            "tally": asdict(self._counts),
            "drawn": asdict(self._drawn),
            "first_clocks": self._first_clocks,
            "judge": self._test.snapshot(),
            "clock": self._clock,
            "windowed": self._windowed,
            "model_age": self.model_age,
        }

    def restore(self, state: State) -> None:
        self._learner.restore(state["learner"])
        self._quarantine = Quarantine.restore(state["quarantine"])
        self._counts, self._drawn = WindowCounts(**state["tally"]), Sample(**state["drawn"])
        self._first_clocks, self._clock = state["first_clocks"], state["clock"]
        self._windowed, self.model_age = state["windowed"], state["model_age"]
        self._test.restore(state["judge"])

    def adapt(self, sources: Ints, before: int, freedom: int) -> None:
        """Go on after `restore` with other features or options.

        `sources` has each feature's place among the `before` earlier ones, or -1. Those had that
        many degrees of `freedom`.
        """
        learner, counts = self._learner, self._counts
        for sample in (learner.sample, self._drawn, self._quarantine.held):
            sample.move_features(sources, before)
        counts.tail = [in_dimensions(tail, freedom, self._p) for tail in counts.tail]
        if learner.model:
            places = np.full(before + 1, -1)
            places[sources] = np.arange(len(sources))
            learner.model = learner.model.on_features(places[:-1], len(sources), (freedom, self._p))
        if learner.model is None and self.warm_up_left <= 0:
            learner.fit()
        elif learner.fitted_on:
            learner.refit()
