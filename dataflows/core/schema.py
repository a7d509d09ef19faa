"""Which features the configured fields give, and how a batch's feature matrices are filled."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np

from dataflows.core.batches import ProfiledBatch
from dataflows.core.errors import OddwatchError
from dataflows.core.events import Events
from dataflows.core.fields import Fields
from detectors.arrays import DAY, Floats, Hashes, Singles
from detectors.entities.habits import DAY_PARTS, DEPARTURE, Readings, Signal
from detectors.entities.hashing import ABSENT
from detectors.entities.history import LabelFeature
from detectors.robust.cutoff import TAIL, fixed_cutoff
from detectors.stream.features import Feature

NOVELTY_SHARE = 0.1  # the distance's share of the alert rate once a classifier decides
# These only add to other evidence, so they get a coarser resolution and with it less weight.
_WEAK_SIGNALS = (Signal.SILENCE, Signal.TIME_OF_DAY)
_CODE_SHIFT = np.uint64(40)  # single precision holds 24 bits of a hash exactly


def category_codes(keys: Hashes) -> Floats:
    return np.where(keys == ABSENT, np.nan, keys >> _CODE_SHIFT)


@dataclass(frozen=True)
class FeatureSource:
    """Where a feature comes from. Only the classifier uses the last three kinds."""

    kind: Literal["amount", "number", "category", "entity", "distance", "hour", "history"]
    field: str
    signal: Signal | LabelFeature = Signal.AMOUNT  # of an entity, or of its history
    sensitive: bool = False  # a number that no output may show

    @cached_property
    def name(self) -> str:
        of_entity = self.kind in ("entity", "history")
        return f"{self.field}.{self.signal.name.lower()}" if of_entity else self.field

    @cached_property
    def topic(self) -> str:
        """What the feature is about. A message mentions only one feature for each topic."""
        if self.kind == "amount" or self.signal is LabelFeature.OVER_GENUINE:
            return Signal.AMOUNT.name
        if self.kind == "history" and "FRAUD" in self.signal.name:
            return f"frauds of {self.field}"
        return self.signal.name if self.kind == "entity" else self.name

    def in_field_units(self, value: float) -> float:
        """Convert a value of the feature back, undoing the cube root that an amount is given."""
        return value**3 if self.kind == "amount" else value

    @property
    def feature(self) -> Feature:
        match self.kind:
            case "amount":
                return Feature(self.name, relative_resolution=0.005)
            case "category":
                return Feature(self.name, categorical=True, resolution=1)
            case "entity":
                return Feature(self.name, resolution=1 if self.signal in _WEAK_SIGNALS else 0.5)
        return Feature(self.name)


class FeatureSchema:
    """The features of a flow, and the cutoffs that their number implies."""

    def __init__(self, fields: Fields, rate: float, sensitive: set[str], *, timed: bool) -> None:
        self.fields, self.timed = fields, timed
        available = {
            Signal.AMOUNT: fields.amount,
            Signal.BURST: timed,
            Signal.DAILY_COUNT: timed,
            Signal.DAILY_SPEND: timed and fields.amount,
            Signal.SILENCE: timed,
            Signal.NEW_COUNTERPARTS: len(fields.entities) > 1,
            Signal.TIME_OF_DAY: timed,
        }
        signals = [signal for signal in Signal if available[signal]]
        self.sources = [FeatureSource("amount", fields.amount)] if fields.amount else []
        for name in fields.numbers:
            self.sources.append(FeatureSource("number", name, sensitive=name in sensitive))
        self.sources += [FeatureSource("category", name) for name in fields.categories]
        for name in fields.entities:
            self.sources += [FeatureSource("entity", name, signal) for signal in signals]
        if not self.sources:
            raise OddwatchError(
                "there is nothing to measure: name an amount, numbers or categories under [events]"
            )
        self.features = [source.feature for source in self.sources]
        self.classifier_sources = [
            *self.sources,
            FeatureSource("distance", "distance"),
            *([FeatureSource("hour", "hour")] if timed else []),
            *(FeatureSource("history", *pair) for pair in product(fields.entities, LabelFeature)),
        ]
        kinds = [source.kind for source in self.classifier_sources]
        self.categorical = np.isin(kinds, ["category", "hour"])
        p = len(self.features)
        self.cutoff, self.tail_start = fixed_cutoff(rate, p), fixed_cutoff(TAIL, p)
        self.novelty_cutoff = fixed_cutoff(rate * NOVELTY_SHARE, p)

    def matrix(self, events: Events, readings: list[Readings]) -> Floats:
        """Return the detector's features (p, n), given the `readings` of each entity field."""
        matrix = np.empty((len(self.sources), len(events)))
        for row, source in zip(matrix, self.sources if len(events) else (), strict=False):
            match source.kind:
                case "amount":  # a refund is as ordinary as a payment of its size
                    # The cube root tames the skew of money but, unlike a logarithm, does not
                    # make outliers of tiny amounts. Zero has no size to judge.
                    np.cbrt(events.sizes, out=row)
                    row[row == 0] = np.nan
                case "number":
                    row[:] = events.number(source.field)
                case "category":
                    row[:] = category_codes(events.hashes(source.field))
                case "entity":
                    of_entity = readings[self.fields.entities.index(source.field)]
                    row[:] = of_entity[:, source.signal, DEPARTURE]
        return matrix

    def classifier_matrix(self, profiled: ProfiledBatch, distances: Floats) -> Singles:
        """Return the classifier's features. The label histories must fill the last rows."""
        p = len(self.sources)
        matrix = np.empty((len(self.classifier_sources), len(distances)), dtype=np.float32)
        # Distances below the tail are clipped, because their order changes from fit to fit.
        matrix[:p], matrix[p] = profiled.features, distances.clip(self.tail_start, 1e30)
        if self.timed:  # the hour at which its part of the day begins
            part_of_day = profiled.batch.events.time % DAY // (DAY // DAY_PARTS)
            matrix[p + 1] = part_of_day * (24 // DAY_PARTS)
        return matrix
