"""One fitted model: everything needed to score and explain an event."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from detectors.arrays import Floats, Ints, Mask, State, take_rows
from detectors.robust.calibration import Calibration
from detectors.robust.distance import Ellipsoid
from detectors.robust.relations import Relations
from detectors.robust.standardise import Standardiser
from detectors.robust.tails import TailScores
from detectors.stream.directed import Directed
from detectors.stream.features import Frequencies, with_rarity

# The parts of a model that hold only plain data, by their name in both the state and model.json.
PARTS: dict[str, Any] = {
    "standardiser": Standardiser,
    "ellipsoid": Ellipsoid,
    "calibration": Calibration,
    "relations": Relations,
    "tails": TailScores,
    "directed": Directed,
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
    """Turns features into a calibrated distance.

    The raw distance is a sum: the robust distance of the features that can be off either way, that
    of the directed ones, and the breach of any exact relations. Categories count by their rarity.
    """

    version: int
    sample_size: int
    missing: Floats  # each feature's share of NaN in the sample
    frequencies: dict[int, Frequencies]  # by feature
    rows: Ints  # the features of the next two parts, with -1 for one that this stream lacks
    standardiser: Standardiser
    ellipsoid: Ellipsoid
    directed: Directed | None = None
    relations: Relations | None = None
    calibration: Calibration | None = None
    group_row: int | None = None  # the feature whose codes are the keys of the next part
    group_calibrations: dict[float, Calibration] = field(default_factory=dict)
    segments: Segments | None = None

    def distances(self, features: Floats) -> Floats:
        """Return the squared distances of `features` (p, n), on the chi-square scale."""
        return self._by_segment(Model._distances, features)

    def shares(self, features: Floats) -> Floats:
        """Return the fraction (p, n) of each event's distance that each feature accounts for.

        A feature that makes the others less surprising has a negative share, taken as none.
        """
        return self._by_segment(Model._shares, features)

    def typical(self, features: Floats) -> Floats:
        """Return each feature's typical value: its median, or its category's share of events."""
        return self._by_segment(Model._typical, features)

    def breaches(self, features: Floats) -> Mask:
        """Mark the events whose distance comes mostly from breaking an exact relation."""
        if self.relations is None:
            return np.zeros(features.shape[1], bool)
        *others, breach = self.raw_parts(with_rarity(features, self.frequencies))
        return np.asarray(breach > sum(others))

    def standard(self, features: Floats) -> Floats:
        """Return the judged features in standard units."""
        rare = with_rarity(features, self.frequencies)
        standard = self.standardiser(take_rows(rare, self.rows))
        return np.vstack([standard, self.directed.scores(rare)]) if self.directed else standard

    def raw_parts(self, rare: Floats) -> Iterator[Floats]:
        """Yield the terms of the raw distance, for features with rarities in place of codes."""
        yield self.ellipsoid.distances(self.standardiser(take_rows(rare, self.rows)))
        yield from (part.distances(rare) for part in self._further_parts)

    @property
    def _further_parts(self) -> list[Directed | Relations]:
        return [part for part in (self.directed, self.relations) if part]

    def _by_segment(self, ask: Callable[["Model", Floats], Floats], features: Floats) -> Floats:
        answers = ask(self, features)
        if self.segments:
            routes = self.segments.route(self, features)
            for index, model in enumerate(self.segments.models):
                if len(rows := np.flatnonzero(routes == index)):
                    answers[..., rows] = ask(model, features.take(rows, axis=1))
        return answers

    def _distances(self, features: Floats) -> Floats:
        raw = np.asarray(sum(self.raw_parts(with_rarity(features, self.frequencies))))
        distances = self.calibration(raw) if self.calibration else raw
        for code, calibration in self.group_calibrations.items():
            own = features[self.group_row] == code
            distances[own] = calibration(raw[own])
        return distances

    def _shares(self, features: Floats) -> Floats:
        rare = with_rarity(features, self.frequencies)
        shares = np.zeros((len(features) + 1, features.shape[1]))  # the last is for row -1
        shares[self.rows] = self.ellipsoid.shares(self.standardiser(take_rows(rare, self.rows)))
        for part in self._further_parts:
            shares[part.rows] += part.shares(rare)
        shares = shares[:-1].clip(0)
        # Summed row by row, since NumPy would add in another order for a single event.
        fractions: Floats = shares / np.maximum(sum(shares), np.finfo(float).tiny)
        return fractions

    def _typical(self, features: Floats) -> Floats:
        medians = np.full(len(features) + 1, np.nan)
        medians[self.rows] = self.standardiser.centre
        if self.directed:
            medians[self.directed.rows] = self.directed.medians
        typical = np.repeat(medians[:-1, None], features.shape[1], axis=1)
        for row, table in self.frequencies.items():
            typical[row] = table.share(features[row])
        return typical

    def on_features(self, places: Ints, p: int, freedom: tuple[int, int]) -> "Model":
        """Return the model for a matrix of `p` features, which has its own at `places`, or -1.

        `freedom` has the degrees of freedom before and after.
        """
        moved, changes = np.append(places, -1), freedom[0] != freedom[1]
        missing = np.ones(p + 1)
        missing[places] = self.missing
        calibration = self.calibration or (Calibration.unchanged() if changes else None)
        group_row = -1 if self.group_row is None else int(moved[self.group_row])
        groups = self.group_calibrations.items() if group_row >= 0 else ()
        segments = self.segments
        if segments:
            row = None if segments.row is None else int(moved[segments.row])
            models = [model.on_features(places, p, freedom) for model in segments.models]
            segments = None if row == -1 else Segments(row, segments.places, models)
        return replace(
            self,
            missing=missing[:-1],
            frequencies={int(moved[r]): t for r, t in self.frequencies.items() if moved[r] >= 0},
            rows=moved[self.rows],
            directed=self.directed and replace(self.directed, rows=moved[self.directed.rows]),
            relations=self.relations and replace(self.relations, rows=moved[self.relations.rows]),
            calibration=calibration and calibration.in_dimensions(*freedom),
            group_row=group_row if groups else None,
            group_calibrations={code: own.in_dimensions(*freedom) for code, own in groups},
            segments=segments,
        )

    def snapshot(self) -> State:
        return asdict(self)

    @classmethod
    def restore(cls, state: State) -> "Model":
        parts = _restored(state)
        parts["frequencies"] = {row: Frequencies(**t) for row, t in state["frequencies"].items()}
        groups = state["group_calibrations"].items()
        parts["group_calibrations"] = {code: Calibration(**own) for code, own in groups}
        if segments := state["segments"]:
            models = [cls.restore(model) for model in segments["models"]]
            parts["segments"] = Segments(segments["row"], segments["places"], models)
        return cls(**parts)


def _restored(state: State) -> State:
    parts = (name for name in PARTS if state.get(name))
    return state | {name: PARTS[name](**_restored(state[name])) for name in parts}
