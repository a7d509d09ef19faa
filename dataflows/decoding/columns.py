"""Converts a whole column at once where it can, and value by value where it must."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.decoding import values
from dataflows.decoding.values import EARLIEST, LATEST, InvalidValueError
from dataflows.expressions import Kind
from detectors.arrays import SECOND, Floats, Ints
from detectors.stream.features import LARGEST_NUMBER

Column: TypeAlias = pa.Array | list[Any]
Problems = dict[int, str]  # by row
_Value = TypeVar("_Value")


def texts(column: Column) -> tuple[pa.Array, Problems]:
    """Ids, entities or categories; empty where missing."""
    column = _plain(column)
    if _is(column, pa.types.is_integer) or _is(column, pa.types.is_boolean):
        return _filled(pc.cast(column, pa.string())), {}
    if _is(column, pa.types.is_string):
        return _filled(pc.ascii_trim(column, " \t\r\n")), {}
    converted, problems = _each(column, values.text_of, "")
    return pa.array(converted, pa.string()), problems


def numbers(column: Column, *, is_amount: bool) -> tuple[Floats, Problems]:
    """Finite numbers; NaN where missing, which an amount may not be."""
    converted, problems = _as_floats(_plain(column)), Problems()
    if converted is None:
        each, problems = _each(column, partial(values.number_of, truth=not is_amount), np.nan)
        converted = np.array(each, dtype=np.float64)
    usable = np.abs(converted) <= LARGEST_NUMBER
    if not usable.all():
        missing = np.isnan(converted)
        for row in np.flatnonzero(~usable if is_amount else ~usable & ~missing).tolist():
            problems.setdefault(row, "missing" if missing[row] else "infinite or beyond ±1e30")
    return converted, problems


def times(column: Column) -> tuple[Ints, Problems]:
    """Microseconds since 1970."""
    converted = _as_microseconds(_plain(column))
    if converted is not None and ((converted >= EARLIEST) & (converted < LATEST)).all():
        return converted.astype(np.int64, copy=False), {}
    if _is(column, pa.types.is_timestamp):  # Python cannot hold the ones out of range
        ticks = pc.cast(pc.cast(column, pa.timestamp("us"), safe=False), pa.int64()).to_pylist()
        column = [
            values.iso_time(t) if t is not None and EARLIEST <= t < LATEST else t for t in ticks
        ]
    each, problems = _each(column, values.time_of, 0)
    return np.array(each, dtype=np.int64), problems


def leniently(column: Column, kind: Kind) -> Any:
    """For an expression, to which whatever cannot be read is missing. Times are in seconds."""
    if kind == "text":
        return texts(column)[0]
    converted, problems = times(column) if kind == "time" else numbers(column, is_amount=False)
    floats = converted / (SECOND if kind == "time" else 1)
    floats[list(problems)] = np.nan
    return floats


def _plain(column: Column) -> Column:
    """Bring the ways of storing text down to one."""
    kinds = pa.types.is_dictionary, pa.types.is_binary, pa.types.is_large_string, pa.types.is_null
    if any(_is(column, kind) for kind in kinds):
        with suppress(pa.ArrowException):
            return pc.cast(column, pa.string())
    return column


def _is(column: Column, kind: Callable[[pa.DataType], bool]) -> bool:
    return isinstance(column, pa.Array) and kind(column.type)


def _filled(column: pa.Array) -> pa.Array:
    return column.fill_null("") if column.null_count else column


def _as_floats(column: Column) -> Floats | None:
    if any(
        _is(column, kind)
        for kind in (pa.types.is_floating, pa.types.is_integer, pa.types.is_string)
    ):
        with suppress(pa.ArrowInvalid):
            floats: Floats = pc.cast(column, pa.float64(), safe=False).to_numpy(False)
            return floats
    return None


def _as_microseconds(column: Column) -> Ints | Floats | None:
    if isinstance(column, list) or column.null_count:
        return None
    if any(
        _is(column, kind) for kind in (pa.types.is_timestamp, pa.types.is_date, pa.types.is_string)
    ):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                # Failing is slow, so the first value goes ahead.
                pc.cast(column[:1], pa.timestamp("us", zone), safe=False)
                stamps = pc.cast(column, pa.timestamp("us", zone), safe=False)
                ticks: Ints = stamps.view(pa.int64()).to_numpy()
                return ticks
    floats = _as_floats(column)
    return None if floats is None else values.epoch_microseconds(floats)


def _each(
    column: Column, convert: Callable[[object], _Value], placeholder: _Value
) -> tuple[list[_Value], Problems]:
    converted, problems = [], {}
    plain: list[object] = column if isinstance(column, list) else column.to_pylist()
    for row, value in enumerate(plain):
        try:
            converted.append(convert(value))
        except InvalidValueError as error:
            converted.append(placeholder)
            problems[row] = str(error)
    return converted, problems
