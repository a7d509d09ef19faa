"""Converts a whole column at once where it can, and value by value only where it must."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataflows.core import values
from dataflows.core.expressions import Kind
from dataflows.core.notation import Notation
from dataflows.core.values import EARLIEST, LATEST, LONGEST_TEXT, InvalidValueError
from detectors.arrays import SECOND, Floats, Ints
from detectors.stream.features import LARGEST_NUMBER

Column: TypeAlias = pa.Array | list[Any]
Problems = dict[int, str]  # by row
UNKNOWN_NOTATION = Notation()

_PLAIN_NUMBER = r"^-?[0-9]{1,20}(\.[0-9]{1,20})?$"
_PLAIN_TIME = (
    r"^2[0-9]{3}-(0[1-9]|1[0-2])-([0-2][0-9]|3[01])"
    r"([T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?)?"
)
# The commonest local forms, which are worth converting a column at a time.
_LOCAL_NUMBER = {
    mark: rf"^-?[$£€]?([0-9]{{1,15}}|[1-9][0-9]{{0,2}}([{other}][0-9]{{3}}){{1,4}})"
    rf"([{mark}][0-9]{{1,2}})?( €)?$"
    for mark, other in (".,", ",.")
}
_LOCAL_TIME = r"^([0-9]{2})[-/.]([0-9]{2})[-/.](2[0-9]{3})((?: [0-9]{2}:[0-9]{2}(?::[0-9]{2})?)?)$"
_AS_ISO: dict[str | None, str] = {"dmy": r"\3-\2-\1\4", "mdy": r"\3-\1-\2\4"}
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}


def texts(column: Column) -> tuple[pa.Array, Problems]:
    """Convert ids, entities or categories to text, which is empty where they are missing."""
    regular, others = _split(_normalise_text(column), (str, int))
    if pa.types.is_integer(regular.type) or pa.types.is_boolean(regular.type):
        regular = regular.cast(pa.string())
        if not regular.null_count:
            return regular, {}
    elif not pa.types.is_string(regular.type):
        regular, others = pa.nulls(len(regular), pa.string()), dict(enumerate(_to_list(column)))
    converted = pc.ascii_trim(regular.fill_null("") if regular.null_count else regular, " \t\r\n")
    spelled, problems = _convert_each(others, values.text_of, "")
    if others:
        chosen = np.zeros(len(converted), dtype=bool)
        chosen[list(others)] = True
        converted = pc.replace_with_mask(converted, chosen, pa.array(spelled, pa.string()))
    lengths = pc.binary_length(converted).to_numpy()
    if len(long := np.flatnonzero(lengths > LONGEST_TEXT)):
        problems |= dict.fromkeys(long.tolist(), f"over {LONGEST_TEXT:,} bytes long")
        converted = pc.if_else(lengths > LONGEST_TEXT, "", converted)
    return converted, problems


def numbers(
    column: Column, *, is_amount: bool, notation: Notation = UNKNOWN_NOTATION
) -> tuple[Floats, Problems]:
    """Convert to finite numbers, with NaN where missing. A missing amount is a problem."""

    def vectorised(array: pa.Array) -> Floats | None:
        if mark is None or not pa.types.is_string(array.type):
            return _as_floats(array)
        if mark == "." and _as_floats(array[:9]) is not None:
            return _as_floats(array)
        if not pc.all(pc.match_substring_regex(array, _LOCAL_NUMBER[mark])).as_py():
            return None
        figures = pc.replace_substring_regex(array, f"[^-0-9{mark}]", "")
        return _as_floats(pc.replace_substring(figures, ",", "."))

    mark = notation.mark
    scalar = partial(values.number_of, truth=not is_amount, mark=mark)
    patterns = [_PLAIN_NUMBER, *([_LOCAL_NUMBER[mark]] if mark else [])]
    converted, problems = _convert(column, vectorised, patterns, scalar, np.nan)
    usable = np.abs(converted) <= LARGEST_NUMBER
    if not usable.all():
        missing = np.isnan(converted)
        for row in np.flatnonzero(~usable if is_amount else ~usable & ~missing).tolist():
            problems.setdefault(row, "missing" if missing[row] else "infinite or beyond ±1e30")
    return converted, problems


def times(column: Column, notation: Notation = UNKNOWN_NOTATION) -> tuple[Ints, Problems]:
    """Convert to microseconds since 1970."""

    def vectorised(array: pa.Array) -> Ints | None:
        if notation.order in _AS_ISO and pa.types.is_string(array.type):
            array = pc.replace_substring_regex(array, _LOCAL_TIME, _AS_ISO[notation.order])
        ticks = None if notation.order in ("ymd", "spreadsheet") else _as_microseconds(array)
        valid = ticks is not None and ((ticks >= EARLIEST) & (ticks < LATEST)).all()
        return ticks.astype(np.int64, copy=False) if ticks is not None and valid else None

    patterns = [f"{_PLAIN_TIME}$", f"{_PLAIN_TIME}(Z|[-+][01][0-9]:[0-5][0-9])$", r"^[0-9]{9,16}$"]
    patterns += [_LOCAL_TIME] * (notation.order in _AS_ISO)
    return _convert(column, vectorised, patterns, partial(values.time_of, order=notation.order), 0)


def leniently(column: Column, kind: Kind, notation: Notation = UNKNOWN_NOTATION) -> Any:
    """Convert an expression's input, with invalid values as missing. Times are in seconds."""
    if kind == "text":
        return texts(column)[0]
    if kind == "time":
        ticks, problems = times(column, notation)
        floats = ticks / SECOND
    else:
        floats, problems = numbers(column, is_amount=False, notation=notation)
        floats = floats.copy()
    floats[list(problems)] = np.nan
    return floats


def _convert(
    column: Column,
    vectorised: Callable[[pa.Array], NDArray[Any] | None],
    patterns: list[str],
    scalar: Callable[[object], Any],
    placeholder: float,
) -> tuple[NDArray[Any], Problems]:
    """Try `vectorised` on all rows, then on those of each pattern. `scalar` does the rest."""
    column = _normalise_text(column)
    regular, others = _split(column, (str, float, int))
    if not others and (whole := vectorised(regular)) is not None:
        return whole, {}
    converted, left = np.full(len(regular), placeholder), np.ones(len(regular), dtype=bool)
    is_text = pa.types.is_string(regular.type)
    for pattern in patterns if is_text else [""]:
        if np.count_nonzero(left) > len(left) // 16:
            fits = pc.match_substring_regex(regular, pattern) if is_text else regular.is_valid()
            rows = np.flatnonzero(fits.fill_null(False).to_numpy(False) & left)
            if len(rows) and (part := vectorised(regular.take(rows))) is not None:
                converted[rows], left[rows] = part, False
    rows = np.flatnonzero(left)
    converted[rows], problems = _convert_each(_by_row(column, rows), scalar, placeholder)
    return converted, problems


def _by_row(column: Column, rows: Ints) -> dict[int, Any]:
    if isinstance(column, list):
        return {row: column[row] for row in rows.tolist()}
    return dict(zip(rows.tolist(), _to_list(column.take(rows)), strict=True))


def _normalise_text(column: Column) -> Column:
    """Cast Arrow's other types of text to plain strings."""
    kinds = pa.types.is_dictionary, pa.types.is_binary, pa.types.is_large_string, pa.types.is_null
    if isinstance(column, pa.Array) and any(kind(column.type) for kind in kinds):
        try:
            return pc.cast(column, pa.string())
        except pa.ArrowException:
            return [_text_if_valid(value) for value in column.to_pylist()]
    return column


def _text_if_valid(value: object) -> object:
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def _split(column: Column, kinds: tuple[type, ...]) -> tuple[pa.Array, dict[int, Any]]:
    """Split a list into an array of its commonest type, and the other values by row."""
    if not isinstance(column, list):
        return column, {}
    found = list(map(type, column))
    kind = max(kinds, key=found[:: len(found) // 64 + 1].count)
    others, regular = {}, column
    if found.count(kind) < len(found):
        others = {row: column[row] for row, actual in enumerate(found) if actual is not kind}
        regular = column.copy()
        for row in others:
            regular[row] = None
    try:
        return pa.array(regular, _ARROW_TYPES[kind]), others
    except (OverflowError, UnicodeError, pa.ArrowException):
        return pa.nulls(len(column), pa.string()), dict(enumerate(column))


def _to_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    if not pa.types.is_timestamp(column.type):
        return list(column.to_pylist())
    # Python's datetime cannot hold those that are out of range, so they stay numbers.
    ticks = pc.cast(pc.cast(column, pa.timestamp("us"), safe=False), pa.int64()).to_pylist()
    return [values.iso_time(t) if t is not None and EARLIEST <= t < LATEST else t for t in ticks]


def _as_floats(column: pa.Array) -> Floats | None:
    kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_string
    if any(kind(column.type) for kind in kinds):
        with suppress(pa.ArrowInvalid):
            floats: Floats = pc.cast(column, pa.float64(), safe=False).to_numpy(False)
            return floats
    return None


def _as_microseconds(column: pa.Array) -> Ints | Floats | None:
    if column.null_count:
        return None
    kinds = pa.types.is_timestamp, pa.types.is_date, pa.types.is_string
    if any(kind(column.type) for kind in kinds):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                # A failing cast is slow, so the first value is tried alone.
                pc.cast(column[:1], pa.timestamp("us", zone), safe=False)
                stamps = pc.cast(column, pa.timestamp("us", zone), safe=False)
                ticks: Ints = stamps.view(pa.int64()).to_numpy()
                return ticks
    floats = _as_floats(column[:1])
    floats = floats if floats is None else _as_floats(column)
    return None if floats is None else values.epoch_microseconds(floats)


def _convert_each(
    plain: dict[int, Any], convert: Callable[[object], Any], placeholder: object
) -> tuple[list[Any], Problems]:
    converted, problems, known = [], {}, dict[str, Any]()  # a cache, since dates and prices repeat
    for row, value in plain.items():
        try:
            if type(value) is not str:
                converted.append(convert(value))
            elif value in known:
                converted.append(known[value])
            else:
                converted.append(known.setdefault(value, convert(value)))
        except InvalidValueError as error:
            converted.append(placeholder)
            problems[row] = str(error)
    return converted, problems
