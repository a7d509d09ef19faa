"""Writes every accepted event's score to Parquet."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from scipy.special import chdtrc

from dataflows.batches import Outcome
from dataflows.layout import Layout
from dataflows.sinks.writer import Writer
from detectors.arrays import Floats

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "score": pa.float64(),
        "distance": pa.float64(),
        "p_value": pa.float64(),
        "fraud_probability": pa.float64(),
        "flagged": pa.bool_(),
    }
)
_ROW_GROUP = 131_072


class ScoresWriter(Writer):
    """Holds rows back until their window has closed, since its cutoff may flag them too."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._layout = layout
        self._file = pyarrow.parquet.ParquetWriter(path, _SCHEMA, use_dictionary=False)
        self._ids: list[pa.Array] = []
        self._distances: list[Floats] = []
        self._cutoffs: list[Floats] = []  # of as many of the waiting rows as are settled
        self._settled = 0

    def write(self, outcome: Outcome) -> None:
        self._ids.append(outcome.batch.events.ids())
        self._distances.append(outcome.distances)
        self._settle(outcome.counts["warming_up"], None)
        for window in outcome.windows:
            self._settle(window["count"], window["adaptive_cutoff"])
        if self._settled >= _ROW_GROUP:
            self._flush()

    def _settle(self, count: int, adaptive_cutoff: float | None) -> None:
        if count:
            self._cutoffs.append(
                np.full(count, min(self._layout.cutoff, adaptive_cutoff or np.inf))
            )
            self._settled += count

    def _flush(self) -> None:
        ids, waiting = pa.concat_arrays(self._ids), np.concatenate(self._distances)
        count, distances = self._settled, waiting[: self._settled]
        unscored = np.isnan(distances)
        scores = pa.array(distances, mask=unscored)
        p_values = pa.array(chdtrc(len(self._layout.features), distances), mask=unscored)
        flagged = distances > np.concatenate(self._cutoffs)
        columns = [ids[:count], scores, scores, p_values, pa.nulls(count, pa.float64()), flagged]
        self._file.write_table(pa.table(columns, schema=_SCHEMA))
        self._ids, self._distances = [ids[count:]], [waiting[count:]]
        self._cutoffs, self._settled = [], 0

    def close(self) -> None:
        self._settle(sum(map(len, self._distances)) - self._settled, None)  # if interrupted
        if self._settled:
            self._flush()
        self._file.close()
