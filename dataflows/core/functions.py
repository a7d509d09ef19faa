"""The functions that an expression can call on whole columns."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.arrays import DAY, HOUR, SECOND, Floats
from detectors.entities.velocity import kilometres

# Times are in seconds since 1970: "time" in UTC, and "local" by the clock on the wall.
Kind = Literal["number", "text", "time", "local", "truth"]


class Function(NamedTuple):
    takes: tuple[Kind, ...]
    compute: Callable[..., Any]
    gives: Kind = "number"
    option: type | None = None  # of a last argument that must be written out


def to_numpy(value: Any) -> Any:
    return value.as_py() if isinstance(value, pa.Scalar) else value.to_numpy(False)


def distance_km(latitude: Floats, longitude: Floats, *other: Floats) -> Floats:
    """Return the great-circle distance between two places in degrees.

    >>> round(float(distance_km(52.52, 13.405, 48.857, 2.352)))  # from Berlin to Paris
    877
    """
    on_earth = (np.abs(latitude) <= 90) & (np.abs(other[0]) <= 90)
    return np.where(
        on_earth, kilometres.py_func(*map(np.radians, (latitude, longitude, *other))), np.nan
    )


def _domain(address: Any) -> Any:
    return pc.utf8_lower(pc.replace_substring_regex(address, "^.*@|^[^@]*$", ""))


def _length(text: Any) -> Any:
    length = to_numpy(pc.utf8_length(text))
    return np.where(length, length, np.nan)


def _test(compute: Callable[[Any, str], Any]) -> Function:
    return Function(("text",), lambda text, part: to_numpy(compute(text, part)), "truth", str)


FUNCTIONS = {
    "abs": Function(("number",), np.abs),
    "log": Function(("number",), np.log),
    "sqrt": Function(("number",), np.sqrt),
    "floor": Function(("number",), np.floor),
    "round": Function(("number",), np.round),
    "min": Function(("number", "number"), np.minimum),
    "max": Function(("number", "number"), np.maximum),
    "distance_km": Function(("number",) * 4, distance_km),
    "seconds": Function(("time",), np.positive),
    "hour": Function(("local",), lambda time: time // (HOUR / SECOND) % 24),
    "weekday": Function(("local",), lambda time: (time // (DAY / SECOND) + 3) % 7 + 1),
    "lower": Function(("text",), pc.utf8_lower, "text"),
    "upper": Function(("text",), pc.utf8_upper, "text"),
    "domain": Function(("text",), _domain, "text"),
    "length": Function(("text",), _length),
    "prefix": Function(("text",), lambda x, n: pc.utf8_slice_codeunits(x, 0, n), "text", int),
    "suffix": Function(("text",), lambda x, n: pc.utf8_slice_codeunits(x, -n), "text", int),
    "starts_with": _test(pc.starts_with),
    "ends_with": _test(pc.ends_with),
    "contains": _test(pc.match_substring),
}
