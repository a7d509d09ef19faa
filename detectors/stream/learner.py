"""A rolling sample of the stream, and the model last fitted to it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np

from detectors.arrays import Floats, Hashes, Ints, State, take_rows
from detectors.stream.episodes import Episodes
from detectors.stream.features import Feature, degrees_of_freedom
from detectors.stream.fitting import AMPLE_ROWS_PER_FEATURE, fit_model
from detectors.stream.model import Model
from detectors.stream.segments import Segmentation

# Set by judgement. All but the last are counts of events.
_CAPACITY = 20_000  # twenty rows beyond a 0.1% cutoff
_LEAST_KEPT = 2000
_LEAST_HORIZON = 50_000
_MOST_CHUNKS = 256
_OTHER_FEATURES = -1  # in place of an episode, for an event from before the features changed


def warm_up_events(p: int) -> int:
    """Return how many events the first model needs.

    >>> warm_up_events(3), warm_up_events(30), warm_up_events(166)
    (200, 360, 480)
    """
    return max(200, min(AMPLE_ROWS_PER_FEATURE * p, 480), 2 * p)


@dataclass
class Sample:
    """Rows drawn from some stretch of the stream, oldest first."""

    chunks: list[Floats] = field(default_factory=list)  # each (p + 1, some), with the episodes last
    events: int = 0  # how many events they were drawn from

    def add(self, other: "Sample") -> None:
        self.chunks += other.chunks
        self.events += other.events
        if len(self.chunks) > _MOST_CHUNKS:
            self.keep_newest(_CAPACITY)

    def knows_more_than(self, model: Model) -> bool:
        """Return whether some feature is present clearly more often here than for `model`."""
        missing = np.isnan(np.concatenate(self.chunks, axis=1)[:-1])
        rows = missing.shape[1]
        return rows > 0 and bool((model.missing - missing.mean(axis=1)).max() > 0.1 + rows**-0.5)

    def move_features(self, sources: Ints, before: int) -> None:
        """Give each feature the values of the one at its place in `sources`, or none for -1."""
        # State format 3 has no row of episodes.
        self.chunks = [
            take_rows(c, np.append(sources, before if len(c) > before else -1)) for c in self.chunks
        ]
        for chunk in self.chunks if (sources < 0).any() else ():
            chunk[-1] = np.fmax(chunk[-1], _OTHER_FEATURES)

    def keep_newest(self, count: int) -> list[Floats]:
        """Forget all but the newest `count` rows, and return those as at most one chunk."""
        if self.chunks:
            self.chunks = [np.concatenate(self.chunks, axis=1)[:, -count:]]
        return self.chunks


class Learner:
    """Refits the model to a sample of the recent past, often at first and then more rarely."""

    def __init__(
        self,
        features: Sequence[Feature],
        *,
        support_fraction: float = 0.75,
        calibrate: bool = True,
        segmentation: Segmentation | None = None,
    ) -> None:
        self.features = tuple(features)
        self.model: Model | None = None
        self.sample = Sample()
        self.episodes = Episodes()
        self.fitted_on = 0  # events
        self._span = 0  # events that the sample is drawn from
        self._support_fraction, self._calibrate = support_fraction, calibrate
        self._segmentation = segmentation

    @property
    def warm_up(self) -> int:
        return warm_up_events(degrees_of_freedom(self.features))

    @property
    def next_fit(self) -> int:
        """The count of learned events at which a new fit is worth its cost."""
        if self.model is None:
            return self.warm_up
        if self.fitted_on == 0:  # it is borrowed, and fewer events would give a worse one
            return min(max(self.model.sample_size, self.warm_up), _CAPACITY)
        return self.fitted_on + min(self.fitted_on // 4, max(self._span // 3, _LEAST_HORIZON // 2))

    def draw(self, features: Floats, keys: Hashes, episodes: Floats | None = None) -> Sample:
        """Sample events by the hash of their id, so that batching cannot change the choice."""
        drawn = keys.astype(np.uint32) < 2**32 * _CAPACITY / max(self._span, _CAPACITY)
        tags = np.full(np.count_nonzero(drawn), np.nan) if episodes is None else episodes[drawn]
        return Sample([np.vstack([features.compress(drawn, axis=1), tags])], len(keys))

    def fit(
        self, *, horizon: int = 0, provisional: Sample | None = None, afresh: bool = False
    ) -> None:
        """Fit to the sample, and draw in future so that it spans about `horizon` events.

        `provisional` rows take part in this fit alone.
        """
        extra = provisional or Sample()
        self.fitted_on = self.sample.events + extra.events
        # Early on, the first half of the stream is dropped, because every entity was new in it.
        self._span = min(max(self.fitted_on // 2, _LEAST_KEPT), max(horizon, _LEAST_HORIZON))
        self._fit(extra, afresh=afresh)

    def refit(self) -> None:
        """Fit again to the same sample, because the features or the options have changed."""
        self._fit(Sample(), afresh=True)

    def _usable(self, rows: Floats) -> Floats:
        """Leave out the episodes, and new features until enough events have them."""
        features, tags = rows[:-1], rows[-1]
        kept = ~self.episodes.are_confirmed(tags)
        if (earlier := tags == _OTHER_FEATURES).any():
            if np.count_nonzero(~earlier) >= _LEAST_KEPT:
                kept &= ~earlier
            else:
                features[np.isnan(features[:, earlier]).all(axis=1)] = np.nan
        return (
            features.compress(kept, axis=1)
            if kept.sum() >= min(len(kept) / 2, _LEAST_KEPT)
            else features
        )

    def _fit(self, extra: Sample, *, afresh: bool) -> None:
        size = max(min(self._span, _CAPACITY), self.warm_up)
        rows = np.concatenate([*self.sample.keep_newest(size), *extra.chunks], axis=1)[:, -size:]
        fit = partial(
            fit_model,
            features=self.features,
            support_fraction=self._support_fraction,
            calibrate=self._calibrate,
        )
        self.model = fit(rows := self._usable(rows), previous=self.model, afresh=afresh)
        if self._segmentation:
            fewest = 2 * self.warm_up
            fit_segment = partial(fit, previous=None)
            self.model = self._segmentation.apply(self.model, rows, fewest, fit_segment)

    def start_over(self, recent: Sample) -> None:
        """Take `recent` as the new normal. Some of the old stays, in case it comes back."""
        count = sum(chunk.shape[1] for chunk in recent.keep_newest(_CAPACITY))
        self.sample.keep_newest(max(count // 2, self.warm_up))
        self.sample = Sample(self.sample.chunks + recent.chunks, recent.events)
        self.episodes.forget()
        self.fit(afresh=True)

    def add_features(self, features: Sequence[Feature]) -> None:
        """Add features that earlier events lacked. Call `fit` before scoring again."""
        known, self.features = len(self.features), self.features + tuple(features)
        places = [known] * len(features)
        self.sample.chunks = [np.insert(c, places, np.nan, axis=0) for c in self.sample.chunks]

    def snapshot(self) -> State:
        return {
            "model": self.model and self.model.snapshot(),
            "sample": asdict(self.sample),
            "episodes": self.episodes.snapshot(),
            "fitted_on": self.fitted_on,
            "span": self._span,
        }

    def restore(self, state: State) -> None:
        self.model = state["model"] and Model.restore(state["model"])
        self.sample = Sample(**state["sample"])
        self.episodes.restore(state["episodes"])
        self.fitted_on, self._span = state["fitted_on"], state["span"]
