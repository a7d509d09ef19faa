"""Converts stored examples and entries from the features of an earlier configuration."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflows.labels.pending import Entries, entry_type
from detectors.arrays import rows_from, take_rows
from detectors.robust.cutoff import TAIL, fixed_cutoff, in_dimensions
from detectors.training.examples import Examples, example_type


@dataclass(frozen=True)
class Layout:
    """The meanings of the columns of a stored event."""

    features: list[str]
    distance_row: int
    freedom: int  # the distance's degrees of freedom
    keys: list[str]

    @property
    def entry(self) -> np.dtype[Any]:
        return entry_type(len(self.features), len(self.keys))

    def examples(self, earlier: "Layout", stored: Examples) -> Examples:
        """Convert examples. A feature that is new is missing in them."""
        if earlier == self:
            return stored
        examples = _with_common_fields(stored, example_type(len(self.features)), "features")
        features = take_rows(stored["features"].T, rows_from(earlier.features, self.features))
        if earlier.freedom != self.freedom:
            for distances in (features[self.distance_row], examples["distance"]):
                # Each conversion is slow, and most distances are nearly equal.
                distinct, places = np.unique(distances.round(1), return_inverse=True)
                converted = in_dimensions(distinct.astype(float), earlier.freedom, self.freedom)
                distances[:] = converted[places]
            # Distances below the tail are clipped to exactly its start.
            start, clipped = fixed_cutoff(TAIL, self.freedom), features[self.distance_row]
            clipped[clipped < start + 0.2] = start
        examples["features"] = features.T
        return examples

    def entries(self, earlier: "Layout", stored: Entries) -> Entries:
        entries = _with_common_fields(stored, self.entry, "example", "keys")
        entries["example"] = self.examples(earlier, stored["example"])
        for column, source in enumerate(rows_from(earlier.keys, self.keys)):
            entries["keys"][:, column] = stored["keys"][:, source] if source >= 0 else 0
        return entries


def _with_common_fields(stored: Entries, row: np.dtype[Any], *others: str) -> Entries:
    converted = np.zeros(len(stored), row)
    for name in set(row.names or ()).difference(others):
        converted[name] = stored[name]
    return converted
