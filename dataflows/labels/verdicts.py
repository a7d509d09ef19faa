"""Reads labels from a column of the events, or from a feed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataflows.core.events import Events, Labels, Rejection
from dataflows.settings.detection import LabelSettings
from detectors.arrays import NEVER
from detectors.entities.history import FRAUD, GENUINE

UNKNOWN, UNREADABLE = -1, -2  # beside GENUINE and FRAUD
_SPELLINGS = {
    **dict.fromkeys(("0", "0.0", "false", "no", "n", "genuine"), GENUINE),
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "fraud"), FRAUD),
    **dict.fromkeys(("", "null", "none", "nan", "na", "n/a", "unknown"), UNKNOWN),
}
LABEL_OUTCOMES = ("joined", "matured", "corrected", "repeated", "too_late", "rejected")
UNREADABLE_REASON = "not 0 or 1, true or false, yes or no"

LABEL = np.dtype([("key", "u8"), ("arrival", "i8"), ("loss", "f4"), ("verdict", "i1")])
WITH_ITS_EVENT = NEVER  # the arrival of a label that has no time of its own


def verdicts(texts: pa.Array) -> NDArray[np.int8]:
    """Convert texts to `GENUINE`, `FRAUD`, `UNKNOWN` or `UNREADABLE`.

    >>> verdicts(pa.array(["1", "No", "", "maybe"]))
    array([ 1,  0, -1, -2], dtype=int8)
    """
    encoded = pc.dictionary_encode(texts)
    spellings = encoded.dictionary.to_pylist()
    meanings = np.array([_SPELLINGS.get(text.lower(), UNREADABLE) for text in spellings], np.int8)
    return np.asarray(meanings[encoded.indices.to_numpy()], np.int8)


def labels_in(feed: Events, settings: LabelSettings) -> tuple[Labels, list[Rejection]]:
    """Split a feed's records into labels and rejections. Unknown verdicts are skipped."""
    labels = np.zeros(len(feed), dtype=LABEL)
    labels["key"] = feed.hashes(settings.id_field)
    labels["arrival"] = feed.time if settings.timed else WITH_ITS_EVENT
    labels["loss"] = feed.number(settings.loss_field) if settings.loss_field else np.nan
    labels["verdict"] = verdicts(feed.column(settings.label_field))
    no_id = labels["key"] == 0
    rejections = []
    for row in np.flatnonzero(no_id | (labels["verdict"] == UNREADABLE)):
        field = settings.id_field if no_id[row] else settings.label_field
        reason = "missing" if no_id[row] else UNREADABLE_REASON
        rejections.append(Rejection(int(feed.partition[row]), int(feed.offset[row]), field, reason))
    return labels.compress(~no_id & (labels["verdict"] >= GENUINE)), rejections
