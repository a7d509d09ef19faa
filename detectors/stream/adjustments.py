"""Adjusts features for what all traffic is doing at the moment, before the distance is taken."""

from collections.abc import Sequence

import numpy as np

from detectors.arrays import Floats, Ints, Mask, State
from detectors.stream.features import Feature
from detectors.stream.series import Series
from detectors.stream.surges import Surges


class Adjustments:
    def __init__(self, features: Sequence[Feature]) -> None:
        rows = np.flatnonzero([feature.surges or feature.is_total for feature in features])
        self._surges = Surges(
            rows, np.array([features[row].is_total for row in rows.tolist()], bool)
        )
        self._series = Series(np.flatnonzero([feature.may_wander for feature in features]))

    def __call__(self, features: Floats, misdated: Mask) -> Floats:
        adjusted = features.copy()
        self._surges.level(adjusted, misdated)
        self._series.steady(adjusted, misdated)
        return adjusted

    def snapshot(self) -> State:
        parts = self._surges, self._series
        return {"parts": [(part.rows, part.states.copy()) for part in parts]}

    def restore(self, state: State, sources: Ints) -> None:
        """`sources` has each feature's row at the time of the snapshot, or -1."""
        parts: list[Surges | Series] = [self._surges, self._series]
        for part, (rows, states) in zip(parts, state["parts"], strict=False):
            for place, earlier in np.argwhere(sources[part.rows, None] == rows):
                part.states[place] = states[earlier]


def unadjusted(
    features: Sequence[Feature], values: Floats, plain: Floats, adjusted: Floats
) -> Floats:
    """Undo for `values` (p, n) what turned some events' `plain` features into the `adjusted`."""
    are_totals = np.array([[feature.is_total] for feature in features])
    factors = np.divide(
        plain, adjusted, out=np.ones_like(plain), where=are_totals & (adjusted != 0)
    )
    return np.where(are_totals, values * factors, values + np.nan_to_num(plain - adjusted))
