"""Writes every accepted event's score to Parquet."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from scipy.special import chdtrc

from dataflows.core.batches import Outcome
from dataflows.core.protocols import Writer
from dataflows.core.schema import FeatureSchema
from dataflows.privacy.redactor import Redactor
from detectors.arrays import Floats, Mask

_ROW_GROUP = 131_072


class ScoresWriter(Writer):
    """Writes each row once its window has closed, since the window's cutoff may flag it."""

    def __init__(
        self, path: Path, schema: FeatureSchema, shadows: Sequence[str], redactor: Redactor
    ) -> None:
        self._shown = partial(redactor.texts, schema.fields.id)
        figures = ("score", "distance", "p_value", "fraud_probability")
        self._schema = pa.schema(
            {"id": pa.string()}
            | dict.fromkeys(figures, pa.float64())
            | {"flagged": pa.bool_()}
            | {f"shadows.{name}": pa.float64() for name in shadows}
        )
        self._dimensions = schema.freedom
        self._file = pyarrow.parquet.ParquetWriter(path, self._schema, use_dictionary=False)
        self._waiting: list[pa.RecordBatch] = []
        self._in_windows: list[Mask] = []  # for each waiting row, whether a window counts it
        self._cutoffs: list[Floats] = []  # for those of them whose window has closed

    def write(self, outcome: Outcome) -> None:
        scores = outcome.scores
        probabilities = scores.probabilities
        if probabilities is None:
            probabilities = np.full(len(scores.flagged), np.nan)
        p_values = chdtrc(self._dimensions, scores.distances)
        figures = scores.ranking, scores.distances, p_values, probabilities
        columns = (*figures, scores.flagged, *scores.shadows.values())
        arrays = [pa.array(column, mask=np.isnan(column)) for column in columns]
        ids = self._shown(outcome.batch.events.ids())
        self._waiting.append(pa.record_batch([ids, *arrays], schema=self._schema))
        self._in_windows.append(~outcome.misdated & ~np.isnan(scores.distances))
        for window in outcome.windows:
            self._cutoffs.append(np.full(window["count"], window["adaptive_cutoff"] or np.inf))
        if outcome.windows and sum(map(len, self._waiting)) >= _ROW_GROUP:
            self._flush(everything=False)

    def _flush(self, *, everything: bool) -> None:
        waiting, in_windows = pa.concat_batches(self._waiting), np.concatenate(self._in_windows)
        known = np.concatenate([np.empty(0), *self._cutoffs])
        settled, unsettled = np.split(np.flatnonzero(in_windows), [len(known)])
        cutoffs = np.full(len(waiting), np.inf)
        cutoffs[settled] = known
        at_close = waiting["distance"].to_numpy(False) > cutoffs
        flagged = pa.array(waiting["flagged"].to_numpy(False) | at_close)
        done = len(waiting) if everything or not len(unsettled) else int(unsettled[0])
        index = self._schema.get_field_index("flagged")
        self._file.write(waiting.set_column(index, "flagged", flagged)[:done])
        self._waiting, self._in_windows, self._cutoffs = [waiting[done:]], [in_windows[done:]], []

    def close(self) -> None:
        if sum(map(len, self._waiting)):
            self._flush(everything=True)
        self._file.close()
