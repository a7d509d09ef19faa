"""Writes every accepted event's score to Parquet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from scipy.special import chdtrc

from dataflows.batches import Outcome
from dataflows.layout import Layout
from dataflows.privacy import Veil
from dataflows.sinks.writer import Writer
from detectors.arrays import Floats

_ROW_GROUP = 131_072


class ScoresWriter(Writer):
    """Holds rows back until their window has closed, since its cutoff may flag them too."""

    def __init__(self, path: Path, layout: Layout, shadows: Sequence[str], veil: Veil) -> None:
        self._hash = veil.hashed if veil.hides(layout.fields.id) else None
        figures = ("score", "distance", "p_value", "fraud_probability")
        self._schema = pa.schema(
            {"id": pa.string()}
            | dict.fromkeys(figures, pa.float64())
            | {"flagged": pa.bool_()}
            | {f"shadows.{name}": pa.float64() for name in shadows}
        )
        self._p = len(layout.features)
        self._file = pyarrow.parquet.ParquetWriter(path, self._schema, use_dictionary=False)
        self._waiting: list[pa.RecordBatch] = []
        self._cutoffs: list[Floats] = []  # of as many of the waiting rows as are settled
        self._settled = 0

    def write(self, outcome: Outcome) -> None:
        scores = outcome.scores
        probabilities = (
            np.full(len(scores.flagged), np.nan)
            if scores.probabilities is None
            else scores.probabilities
        )
        figures = scores.ranking, scores.distances, chdtrc(self._p, scores.distances), probabilities
        columns = (*figures, scores.flagged, *scores.shadows.values())
        arrays = [pa.array(column, mask=np.isnan(column)) for column in columns]
        ids = outcome.batch.events.ids()
        if self._hash:
            ids = pa.array(map(self._hash, ids.to_pylist()), pa.string())
        self._waiting.append(pa.record_batch([ids, *arrays], schema=self._schema))
        self._settle(outcome.counts["warming_up"], None)
        for window in outcome.windows:
            self._settle(window["count"], window["adaptive_cutoff"])
        if self._settled >= _ROW_GROUP:
            self._flush()

    def _settle(self, count: int, adaptive_cutoff: float | None) -> None:
        if count:
            self._cutoffs.append(np.full(count, adaptive_cutoff or np.inf))
            self._settled += count

    def _flush(self) -> None:
        waiting = pa.concat_batches(self._waiting)
        settled = waiting[: self._settled]
        at_close = settled["distance"].to_numpy(False) > np.concatenate(self._cutoffs)
        flagged = pa.array(settled["flagged"].to_numpy(False) | at_close)
        self._file.write(
            settled.set_column(self._schema.get_field_index("flagged"), "flagged", flagged)
        )
        self._waiting, self._cutoffs, self._settled = [waiting[self._settled :]], [], 0

    def close(self) -> None:
        self._settle(sum(map(len, self._waiting)) - self._settled, None)  # if interrupted
        if self._settled:
            self._flush()
        self._file.close()
