"""The robust Mahalanobis detector as a River estimator."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame
from river.base import AnomalyDetector

from detectors.arrays import Floats
from detectors.entities.hashing import hash_numbers
from detectors.robust.cutoff import fixed_cutoff
from detectors.stream.features import LARGEST_NUMBER, Feature
from detectors.stream.learner import Learner

_FALL = 1e-12  # the share by which the warm-up score falls with each event


class RobustMahalanobis(AnomalyDetector):
    """Squared distance from a rolling minimum covariance determinant estimate.

    Features need no scaling. One that is absent, None or NaN is left out of that event's score,
    and a new one counts from the next fit. Scores are calibrated to follow a chi-square
    distribution whatever the shape of the data, so `cutoff` holds a chosen alert rate.

    Until `is_warm` (200 events, or 12 a feature) every event gets that distribution's median:
    the score of an event about which nothing is known.

    Parameters
    ----------
    support_fraction
        The share of events that the estimate rests on, from 0.5 to 1.
    calibrate
        If false, the score is the textbook robust distance, chi-square on Gaussian data alone.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> detector = RobustMahalanobis()
    >>> for amount in random.lognormal(3, 0.5, 1000):
    ...     detector.learn_one({"amount": amount, "tip": amount * random.uniform(0.05, 0.15)})
    >>> detector.score_one({"amount": 40, "tip": 4}) > detector.cutoff(0.001)
    False
    >>> detector.score_one({"amount": 8, "tip": 6}) > detector.cutoff(0.001)
    True

    References
    ----------
    Rousseeuw and Van Driessen (1999), "A fast algorithm for the minimum covariance determinant
    estimator", Technometrics 41(3).
    """

    def __init__(self, support_fraction: float = 0.75, calibrate: bool = True) -> None:
        if not 0.5 <= support_fraction <= 1:
            raise ValueError(f"support_fraction must be from 0.5 to 1, not {support_fraction}")
        self.support_fraction, self.calibrate = support_fraction, calibrate
        self._learner = Learner([], support_fraction=support_fraction, calibrate=calibrate)
        self._names: dict[Hashable, None] = {}  # in the order of the learner's features
        self._fitted_names: list[Hashable] = []
        self._waiting: list[list[float]] = []  # single events, which are learned in a batch
        self._first_width = 0  # the features of the first event
        self._seen, self._due = 0, self._learner.next_fit

    @property
    def is_warm(self) -> bool:
        """Whether there is a model to score by."""
        return self._learner.model is not None

    def cutoff(self, rate: float) -> float:
        """The score that a share `rate` of normal events exceeds."""
        return fixed_cutoff(rate, len(self._fitted_names or self._names) or 1)

    def learn_one(self, x: dict[Hashable, Any]) -> None:
        if not x.keys() <= self._names.keys():
            _values(x, x)  # a refused event must leave no new feature behind
            self._add_features(x)
        self._waiting.append(_values(x, self._names))
        if len(self._waiting) >= min(self._due, 1024):
            self._learn_waiting()

    def score_one(self, x: dict[Hashable, Any]) -> float:
        if self._learner.model is None:
            return self._warm_up_score(len(x))
        features = np.array(_values(x, self._fitted_names))[:, None]
        return float(self._learner.model.distances(features)[0])

    def learn_many(self, X: IntoDataFrame) -> None:
        """Learn from the rows of a data frame, exactly as `learn_one` would in turn."""
        frame = nw.from_native(X, eager_only=True)
        _matrix(frame, frame.columns)
        self._add_features(frame.columns)
        self._learn(_matrix(frame, self._names))

    def score_many(self, X: IntoDataFrame) -> Any:
        """The scores of a data frame's rows, as a series of the same library."""
        frame, model = nw.from_native(X, eager_only=True), self._learner.model
        if model is None:
            scores = np.full(len(frame), self._warm_up_score(len(frame.columns)))
        else:
            scores = model.distances(_matrix(frame, self._fitted_names))
        series = nw.new_series("score", scores, backend=frame.implementation).to_native()
        if (index := nw.maybe_get_index(frame)) is not None:
            series.index = index
        return series

    def _warm_up_score(self, features: int) -> float:
        """Return the chi-square median, lowered very slightly for each event learned.

        A constant would never end the warm-up, because River's filters do not let a detector learn
        from a score that ties with their quantile.
        """
        learned = self._seen + len(self._waiting)
        return fixed_cutoff(0.5, self._first_width or features or 1) * (1 - _FALL * learned)

    def _add_features(self, names: Iterable[Hashable]) -> None:
        self._learn_waiting()
        new = sorted(set(names) - self._names.keys(), key=repr)
        if new:
            self._first_width = self._first_width or len(new)
            self._names |= dict.fromkeys(new)
            self._learner.add_features([Feature(str(name)) for name in new])
            self._due = self._learner.next_fit - self._learner.sample.events

    def _learn_waiting(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, []
            self._learn(np.array(waiting).T)

    def _learn(self, features: Floats) -> None:
        learner = self._learner
        while features.size:
            due, features = features[:, : self._due], features[:, self._due :]
            keys = hash_numbers(np.arange(self._seen, self._seen + due.shape[1]))
            learner.sample.add(learner.draw(due, keys))
            self._seen += len(keys)
            if learner.sample.events >= learner.next_fit:
                learner.fit()
                self._fitted_names = list(self._names)
            self._due = learner.next_fit - learner.sample.events


def _refusal(name: Hashable) -> ValueError:
    return ValueError(f"feature {name!r} must be a number within ±1e30, None or NaN")


def _values(x: Mapping[Hashable, Any], names: Iterable[Hashable]) -> list[float]:
    values = []
    for name in names:
        value = x.get(name)
        try:
            value = math.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            raise _refusal(name) from None
        if abs(value) > LARGEST_NUMBER:
            raise _refusal(name)
        values.append(value)
    return values


def _matrix(frame: nw.DataFrame[Any], names: Iterable[Any]) -> Floats:
    rows = []
    for name in names:
        try:
            column = frame.get_column(name).cast(nw.Float64) if name in frame.columns else None
        except Exception:  # each data frame library raises different errors
            raise _refusal(name) from None
        rows.append(np.full(len(frame), np.nan) if column is None else column.to_numpy())
        if (np.abs(rows[-1]) > LARGEST_NUMBER).any():
            raise _refusal(name)
    return np.array(rows, dtype=np.float64).reshape(len(rows), len(frame))
