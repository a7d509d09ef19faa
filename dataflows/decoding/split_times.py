"""Joins a time that is spread over several fields, which are named as in "Date + Time"."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dataflows.decoding import columns
from dataflows.decoding.columns import Column

JOINER = " + "


def parts_of(name: str, present: Collection[str] = ()) -> list[str]:
    """Return the fields that a name stands for. One that is `present` stands for itself."""
    return [name] if name in present else name.split(JOINER)


def joined_time(parts: Sequence[Column]) -> pa.Array:
    """Join a date and a clock, or a year, a month, a day and any of a clock.

    >>> joined_time([[2024], [3], [1], [9]]).to_pylist(), joined_time([["1 May 24"], ["9:30"]])[0]
    (['2024-03-01 09:00'], <pyarrow.StringScalar: '1 May 24 9:30'>)
    """
    texts = [columns.texts(part)[0] for part in parts]
    if len(texts) == 2:  # a date that was stored as a timestamp ends in midnight
        date = pc.replace_substring_regex(texts[0], r"[ T]0?0:00(:00(\.0+)?)?Z?$", "")
        clock = texts[1]
    else:
        padded = [pc.if_else(pc.equal(text, ""), "", pc.utf8_lpad(text, 2, "0")) for text in texts]
        date = pc.binary_join_element_wise(*padded[:3], "-")
        clock = pc.binary_join_element_wise(*padded[3:], ":") if padded[3:] else ""
        clock = pc.replace_substring_regex(clock, "^([0-9]{2})$", r"\1:00")
    return pc.ascii_trim(pc.binary_join_element_wise(date, clock, " "), " ")


def with_joined(found: Mapping[str, Column], names: Sequence[str]) -> dict[str, Column]:
    """Return the columns for `names`, joining those that were `found` in parts."""
    return {
        name: found[name] if name in found else joined_time([found[p] for p in parts_of(name)])
        for name in names
    }
