"""Finds the local time of events, from their timestamps' offsets or from a time zone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.texts import text_bytes
from dataflows.decoding import columns
from dataflows.decoding.columns import Column
from detectors.arrays import HOUR, MINUTE, Ints, Mask

_ENDING = len("+01:00")
_SHORTEST_WITH_OFFSET = len("2026-01-05T10+01")


def in_zone(column: Column, times: Ints, zone: str | None) -> tuple[Ints, Ints]:
    """Return the times in UTC and the local time's offsets. `times` were read from `column`.

    A date without an offset, which was read as UTC, is taken to be in the `zone` if there is one.

    >>> noon = np.full(3, 12 * HOUR)
    >>> written = ["1970-01-01T12:00:00", "1970-01-01T07:00:00-05:00", 43200]
    >>> [(part // HOUR).tolist() for part in in_zone(written, noon, None)]
    [[12, 12, 12], [0, -5, 0]]
    >>> [(part // HOUR).tolist() for part in in_zone(written, noon, "Europe/Berlin")]
    [[11, 12, 12], [1, 1, 1]]
    """
    own_zone = getattr(getattr(column, "type", None), "tz", None)
    if zone is None:
        return times, _offsets_in(own_zone, times) if own_zone else _written_offsets(column)[0]
    if not own_zone and (naive := _are_naive(column)).any():
        options = {"ambiguous": "earliest", "nonexistent": "latest"}
        placed = pc.assume_timezone(pa.array(times, pa.timestamp("us")), zone, **options)
        times = np.where(naive, placed.view(pa.int64()).to_numpy(), times)
    return times, _offsets_in(zone, times)


def _offsets_in(zone: str, times: Ints) -> Ints:
    local = pc.local_timestamp(pa.array(times, pa.timestamp("us", zone)))
    offsets: Ints = local.view(pa.int64()).to_numpy() - times
    return offsets


def _is_text(column: Column) -> bool:
    if isinstance(column, list):
        return str in set(map(type, column))
    return not (pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type))


def _are_naive(column: Column) -> Mask:
    """Mark the dates that do not say where they are. An epoch number is the same everywhere."""
    if not _is_text(column):
        is_date = not isinstance(column, list) and pa.types.is_temporal(column.type)
        return np.full(len(column), is_date)
    placed = pc.match_substring_regex(columns.texts(column)[0], r"(?i)(z|utc|gmt)$|^-?[0-9.e+]*$")
    naive: Mask = ~placed.to_numpy(False) & ~_written_offsets(column)[1]
    return naive


def _written_offsets(column: Column) -> tuple[Ints, Mask]:
    """Read the endings like +01:00, +0100 and +01, and say which values have one."""
    offsets, found = np.zeros(len(column), np.int64), np.zeros(len(column), bool)
    if not _is_text(column):
        return offsets, found
    texts = column if getattr(column, "type", None) == pa.string() else columns.texts(column)[0]
    data, bounds = text_bytes(texts)
    ends = bounds[1:]
    long_enough = np.diff(bounds) >= _SHORTEST_WITH_OFFSET
    for length in (_ENDING, _ENDING - 1, _ENDING - 3) if long_enough.any() else ():
        signs = data.take(ends - length, mode="clip")
        rows = np.flatnonzero(((signs == ord("+")) | (signs == ord("-"))) & long_enough & ~found)
        places = length - 1, length - 2, 2, 1
        digits = [data[ends[rows] - back].astype(np.int64) - ord("0") for back in places]
        hours, minutes = 10 * digits[0] + digits[1], (10 * digits[2] + digits[3]) * (length > 3)
        valid = (hours >= 0) & (hours < 24) & (minutes >= 0) & (minutes < 60)
        sizes = (hours * HOUR + minutes * MINUTE) * valid
        offsets[rows], found[rows] = np.where(signs[rows] == ord("+"), sizes, -sizes), valid
    return offsets, found
