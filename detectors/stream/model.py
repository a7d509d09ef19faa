"""One fitted model: everything needed to score and explain an event."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from detectors.arrays import Floats, Ints, State
from detectors.robust.breadth import Breadth
from detectors.robust.calibration import Calibration
from detectors.robust.distance import Ellipsoid
from detectors.robust.standardise import Standardiser
from detectors.stream.features import Frequencies, with_rarity

# The parts of a model that hold only plain data, by their name in both the state and model.json.
PARTS: dict[str, Any] = {
    "standardiser": Standardiser,
    "ellipsoid": Ellipsoid,
    "calibration": Calibration,
    "breadth": Breadth,
}


@dataclass(frozen=True)
class Segments:
    """Models for parts of the traffic: by the code of the feature at `row`, or else by cluster."""

    row: int | None
    places: Floats  # each segment's code, or its centre (p,) in the overall standard units
    models: list["Model"]

    def route(self, overall: "Model", features: Floats) -> Ints:
        """Return the index of each event's segment, or -1 if it uses the overall model."""
        if self.row is not None:
            matches = features[self.row] == self.places[:, None]
            return np.where(matches.any(axis=0), matches.argmax(axis=0), -1)
        standard = overall.standard(features)
        gaps = [np.nansum((standard - centre[:, None]) ** 2, axis=0) for centre in self.places]
        nearest: Ints = np.argmin(gaps, axis=0)
        return nearest


@dataclass(frozen=True)
class Model:
    """Categories → rarity → standard units → robust distance → calibrated distance."""

    version: int
    sample_size: int
    missing: Floats  # each feature's share of NaN in the sample
    frequencies: dict[int, Frequencies]  # by feature
    standardiser: Standardiser
    ellipsoid: Ellipsoid
    calibration: Calibration | None
    breadth: Breadth | None = None
    segments: Segments | None = None

    def distances(self, features: Floats) -> Floats:
        """Return the squared distances of `features` (p, n), on the chi-square scale."""
        if self.segments:
            return self.measures(features)[0]  # type: ignore[no-any-return]
        return self._calibrated(self.ellipsoid.distances(self.standard(features)))

    def measures(self, features: Floats) -> Floats:
        """Return two rows: the distances, and the scores to rank by."""
        return self._by_segment(Model._measures, features)

    def shares(self, features: Floats) -> Floats:
        """Return the fraction (p, n) of each event's distance that each feature accounts for.

        A feature that makes the others less surprising has a negative share, taken as none.
        """
        return self._by_segment(Model._shares, features)

    def typical(self, features: Floats) -> Floats:
        """Return each feature's typical value: its median, or its category's share of events."""
        return self._by_segment(Model._typical, features)

    def standard(self, features: Floats) -> Floats:
        return self.standardiser(with_rarity(features, self.frequencies))

    def _by_segment(self, ask: Callable[["Model", Floats], Floats], features: Floats) -> Floats:
        answers = ask(self, features)
        if self.segments:
            routes = self.segments.route(self, features)
            for index, model in enumerate(self.segments.models):
                if len(rows := np.flatnonzero(routes == index)):
                    answers[:, rows] = ask(model, features.take(rows, axis=1))
        return answers

    def _calibrated(self, raw: Floats) -> Floats:
        return self.calibration(raw) if self.calibration else raw

    def _measures(self, features: Floats) -> Floats:
        raw = self.ellipsoid.distances(standard := self.standard(features))
        distances = self._calibrated(raw)
        return np.stack([distances, self.breadth(standard, raw) if self.breadth else distances])

    def _shares(self, features: Floats) -> Floats:
        shares = self.ellipsoid.shares(self.standard(features)).clip(0)
        fractions: Floats = shares / np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
        return fractions

    def _typical(self, features: Floats) -> Floats:
        typical = np.repeat(self.standardiser.centre[:, None], features.shape[1], axis=1)
        for row, table in self.frequencies.items():
            typical[row] = table.share(features[row])
        return typical

    def snapshot(self) -> State:
        return asdict(self)

    @classmethod
    def restore(cls, state: State) -> "Model":
        parts = {name: kind(**state[name]) for name, kind in PARTS.items() if state.get(name)}
        parts["frequencies"] = {row: Frequencies(**t) for row, t in state["frequencies"].items()}
        if segments := state.get("segments"):
            models = [cls.restore(model) for model in segments["models"]]
            parts["segments"] = Segments(segments["row"], segments["places"], models)
        return cls(**state | parts)
