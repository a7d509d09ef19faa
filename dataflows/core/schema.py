"""Which features the configured fields give, and how a batch's feature matrices are filled."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from dataflows.core.batches import ProfiledBatch
from dataflows.core.directions import feature_of
from dataflows.core.errors import OddwatchError
from dataflows.core.events import Events
from dataflows.core.sources import (
    FeatureSource,
    habit_sources,
    reading_sources,
    share_groups,
    velocity_sources,
)
from dataflows.core.texts import hashes_of
from dataflows.core.vocabulary import Vocabulary
from detectors.arrays import DAY, Floats, Hashes, Singles
from detectors.entities.fraud_shares import Share
from detectors.entities.habits import DAY_PARTS, DEPARTURE, VALUE, Readings, Signal
from detectors.entities.hashing import ABSENT
from detectors.entities.history import LabelFeature
from detectors.robust.cutoff import TAIL, fixed_cutoff
from detectors.stream.features import LARGEST_NUMBER, degrees_of_freedom

NOVELTY_SHARE = 0.1  # the distance's share of the alert rate once a classifier decides
_MOST_PRICED = 4  # categories within which amounts are compared
_CODE_SHIFT = np.uint64(40)  # single precision holds 24 bits of a hash exactly


def category_codes(keys: Hashes) -> Floats:
    return np.where(keys == ABSENT, np.nan, keys >> _CODE_SHIFT)


class FeatureSchema:
    """The features of a flow, and the cutoffs that their number implies."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        configured: Sequence[str],
        rate: float,
        sensitive: set[str],
        *,
        timed: bool,
    ) -> None:
        """`configured` names those under [features] that the models may use."""
        self.vocabulary, self.timed = vocabulary, timed
        self.fields = fields = vocabulary.fields
        self.sources = [FeatureSource("amount", fields.amount)] if fields.amount else []
        for name in fields.numbers:
            self.sources.append(FeatureSource("number", name, sensitive=name in sensitive))
        self.sources += [FeatureSource("category", name) for name in fields.categories]
        for name in fields.entities:
            self.sources += habit_sources(fields, name, timed=timed)
        self.velocities = {e: velocity_sources(vocabulary, e, timed=timed) for e in fields.entities}
        self.sources += (source for sources in self.velocities.values() for source in sources)
        self.priced = fields.categories[:_MOST_PRICED] if fields.amount else ()
        self.sources += [FeatureSource("category_amount", name) for name in self.priced]
        for name in configured:
            expression, hidden = vocabulary.features[name], name in sensitive
            # A time only ever grows, so a model would find each event beyond all before it.
            is_time = expression.is_aggregate and fields.time in expression.revealed
            if expression.kind != "text" and not is_time:
                source = FeatureSource("feature", name, expression=expression, sensitive=hidden)
                self.sources.append(source)
        self.sources += [FeatureSource("currency", fields.currency)] if fields.currency else []
        if not self.sources:
            raise OddwatchError(
                "there is nothing to measure: name an amount, numbers or categories under [events]"
            )
        self.features = [feature_of(source, fields.payer) for source in self.sources]
        self.share_groups = share_groups(fields)
        self.classifier_sources = [
            *self.sources,
            FeatureSource("distance", "distance"),
            *([FeatureSource("hour", "hour")] if timed else []),
            *(
                reading
                for name in fields.entities
                for reading in reading_sources(self.sources, name, timed=timed)
            ),
            *(FeatureSource("history", *pair) for pair in product(fields.entities, LabelFeature)),
            *(
                FeatureSource("fraud_share", group[0], share, next(iter(group[1:]), None))
                for group in self.share_groups
                for share in Share
            ),
        ]
        kinds = [source.kind for source in self.classifier_sources]
        self.categorical = np.isin(kinds, ["category", "currency", "hour"])
        self.meanings = [source.meaning(vocabulary) for source in self.classifier_sources]
        self.freedom = p = degrees_of_freedom(self.features)
        self.cutoff, self.tail_start = fixed_cutoff(rate, p), fixed_cutoff(TAIL, p)
        self.novelty_cutoff = fixed_cutoff(rate * NOVELTY_SHARE, p)

    @property
    def first_release(self) -> list[int]:
        """The rows of the classifier's features that state format 3 and model format 1 had."""
        kinds = "amount", "number", "category", "distance", "hour", "history"
        sources = enumerate(self.classifier_sources)
        return [
            row
            for row, s in sources
            if s.kind in kinds or (s.kind == "entity" and isinstance(s.signal, Signal))
        ]

    def matrix(self, events: Events, readings: list[Readings]) -> Floats:
        """Return the detector's features (p, n), given the `readings` of each entity field."""
        matrix = np.empty((len(self.sources), len(events)))
        for row, source in zip(matrix, self.sources if len(events) else (), strict=False):
            match source.kind:
                case "amount":
                    # The cube root tames the skew of money but, unlike a logarithm, does not
                    # make outliers of tiny amounts. Zero and refunds have no size to judge.
                    np.cbrt(events.spending, out=row)
                    row[row == 0] = np.nan
                case "number":
                    row[:] = events.number(source.field)
                case "category":
                    row[:] = category_codes(events.hashes(source.field))
                case "entity":
                    of_entity = readings[self.fields.entities.index(source.field)]
                    row[:] = of_entity[:, source.reading, DEPARTURE]
                case "category_amount":
                    row[:] = events.computed(source.name)
                case "currency":
                    row[:] = category_codes(hashes_of(events.currencies))
                case "feature":
                    row[:] = events.computed(source.name).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
        return matrix

    def classifier_matrix(self, profiled: ProfiledBatch, distances: Floats) -> Singles:
        """Return the classifier's features. The features from labels must fill the last rows."""
        p = len(self.sources)
        matrix = np.empty((len(self.classifier_sources), len(distances)), dtype=np.float32)
        # Distances below the tail are clipped, because their order changes from fit to fit.
        matrix[:p], matrix[p] = profiled.features, distances.clip(self.tail_start, 1e30)
        if self.fields.currency:  # it is there for the calibration alone
            matrix[p - 1] = np.nan
        if self.timed:  # the hour at which its part of the day begins
            part_of_day = profiled.batch.events.local_time % DAY // (DAY // DAY_PARTS)
            matrix[p + 1] = part_of_day * (24 // DAY_PARTS)
        readings = dict(zip(self.fields.entities, profiled.readings, strict=False))
        for row, source in enumerate(self.classifier_sources):
            if source.kind == "reading" and readings:
                matrix[row] = readings[source.field][:, source.reading, VALUE]
        return matrix
