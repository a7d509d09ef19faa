"""Decodes the decimals and dates that Kafka Connect writes as base64 and as counts of days."""

import binascii
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from dataflows.core.notation import LARGEST_SCALE
from dataflows.decoding.json_records import Record

Decode = Callable[[Any], Any]
BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/][A-Za-z0-9+/=]|==)")
DATES = "io.debezium.time.Date", "org.apache.kafka.connect.data.Date"
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_LONGEST = 64  # bytes of a decimal
_OUT_OF_RANGE = "out of range"


def unscaled(data: bytes, scale: int) -> int | str:
    """Read a big-endian two's complement number, and move its point `scale` digits left."""
    if len(data) > _LONGEST or abs(scale) > LARGEST_SCALE:
        return _OUT_OF_RANGE
    whole = int.from_bytes(data, signed=True)
    return whole * 10**-scale if scale <= 0 else f"{Decimal(f'{whole}e{-scale}'):f}"


def decimal_of(value: Any, scale: int) -> Any:
    """Decode base64 to an exact number, as text if it has a fraction. Other values stay.

    >>> decimal_of("BOI=", 2), decimal_of("1234", 2), decimal_of("BOI=", 0), decimal_of(12.5, 2)
    ('12.50', '-26588.24', 1250, 12.5)
    """
    if type(value) is str and BASE64.fullmatch(value):
        return unscaled(binascii.a2b_base64(value), scale)
    return value


def has_own_scale(value: Any) -> bool:
    """Return whether a value has the shape of Debezium's VariableScaleDecimal."""
    return type(value) is dict and (type(value.get("scale")), type(value.get("value"))) == (
        int,
        str,
    )


def with_own_scale(value: Any) -> Any:
    return decimal_of(value["value"], value["scale"]) if has_own_scale(value) else value


def with_unknown_scale(value: Any) -> Any:
    """Pad base64 that could pass for a number, such as "1234", so that `number_of` refuses it."""
    return f"{value}=" if type(value) is str and BASE64.fullmatch(value) else value


def _date_of(value: Any) -> Any:
    try:
        return str(date(1970, 1, 1) + timedelta(value)) if type(value) in (int, float) else value
    except (OverflowError, ValueError):
        return _OUT_OF_RANGE


def decoder_of(declared: Record) -> Decode | None:
    """Return the function that decodes a field of this schema, if it needs one."""
    if declared.get("name") == _DECIMAL:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            return partial(decimal_of, scale=int(declared["parameters"]["scale"]))
        return with_unknown_scale
    return _date_of if declared.get("name") in DATES else None
