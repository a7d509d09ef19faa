"""Which features the configured fields give, and how a batch's feature matrix is filled."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dataflows.errors import OddwatchError
from dataflows.events import Events
from dataflows.settings import Settings
from detectors.arrays import Floats
from detectors.entities.habits import DEPARTURE, Readings, Signal
from detectors.entities.hashing import ABSENT
from detectors.robust.cutoff import TAIL, fixed_cutoff
from detectors.stream.features import Feature

# These only add to other evidence, so they get a coarser resolution and with it less weight.
_WEAK_SIGNALS = (Signal.SILENCE, Signal.TIME_OF_DAY)
_CODE_SHIFT = np.uint64(11)  # a float holds 53 bits of a hash exactly


@dataclass(frozen=True)
class Origin:
    """Where a feature comes from."""

    kind: Literal["amount", "number", "category", "entity"]
    field: str
    signal: Signal = Signal.AMOUNT  # of an entity

    @property
    def feature(self) -> Feature:
        match self.kind:
            case "amount":
                return Feature(self.field, relative_resolution=0.005)
            case "number":
                return Feature(self.field)
            case "category":
                return Feature(self.field, categorical=True, resolution=1)
        return Feature(
            f"{self.field}.{self.signal.name.lower()}",
            resolution=1 if self.signal in _WEAK_SIGNALS else 0.5,
        )


class Layout:
    """The features of a flow, and the cutoffs that their number implies."""

    def __init__(self, settings: Settings, *, timed: bool) -> None:
        self.fields = fields = settings.events
        self.timed = timed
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
        self.origins = [
            *([Origin("amount", fields.amount)] if fields.amount else []),
            *(Origin("number", name) for name in fields.numbers),
            *(Origin("category", name) for name in fields.categories),
            *(Origin("entity", name, signal) for name in fields.entities for signal in signals),
        ]
        if not self.origins:
            raise OddwatchError(
                "there is nothing to measure: name an amount, numbers or categories under [events]"
            )
        self.features = [origin.feature for origin in self.origins]
        self.cutoff = fixed_cutoff(settings.alerts.rate, len(self.features))
        self.tail_start = fixed_cutoff(TAIL, len(self.features))

    def matrix(self, events: Events, readings: list[Readings]) -> Floats:
        """The features (p, n) of `events`, given their `readings` by entity field."""
        matrix = np.empty((len(self.origins), len(events)))
        for row, origin in zip(matrix, self.origins, strict=True):
            match origin.kind:
                case "amount":  # a refund is as ordinary as a payment of its size
                    # The cube root tames the skew of money but, unlike a logarithm, does not
                    # make outliers of tiny amounts. Zero has no size to judge.
                    np.cbrt(np.abs(events.number(origin.field)), out=row)
                    row[row == 0] = np.nan
                case "number":
                    row[:] = events.number(origin.field)
                case "category":
                    keys = events.hashes(origin.field)
                    row[:] = np.where(keys == ABSENT, np.nan, keys >> _CODE_SHIFT)
                case "entity":
                    own = readings[self.fields.entities.index(origin.field)]
                    row[:] = own[:, origin.signal, DEPARTURE]
        return matrix
