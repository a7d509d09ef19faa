"""Says where each field is in a JSON message, and how its values are decoded."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.fields import Fields
from dataflows.core.notation import Notation
from dataflows.decoding.columns import Column
from dataflows.decoding.envelopes import Envelope
from dataflows.decoding.logical_types import (
    Decode,
    decimal_of,
    decoder_of,
    with_own_scale,
    with_unknown_scale,
)
from dataflows.decoding.split_times import parts_of


@dataclass(frozen=True)
class Wanted:
    """A field to extract from messages."""

    key: str
    kinds: frozenset[str]  # all that it is read as: "number", "time" or "text"
    scale: int | None  # of base64 decimals that come without a schema
    may_be_base64: bool

    def decoder(self, envelope: Envelope) -> Decode | None:
        """Return the function that decodes this field's text or numbers, if they need one."""
        if envelope.schema:
            return decoder_of(envelope.declared(envelope.path(self.key)))
        if self.scale is not None:
            return partial(decimal_of, scale=self.scale)
        return with_unknown_scale if self.may_be_base64 and envelope.form != "plain" else None

    def decoded(self, column: Column, envelope: Envelope) -> Column:
        """Decode the values of messages that all have the form and schema of `envelope`."""
        decode = self.decoder(envelope)
        if not isinstance(column, list) and pa.types.is_struct(column.type):
            column = column.to_pylist()
        if isinstance(column, list):
            column = list(map(decode, column)) if decode else column
            return list(map(with_own_scale, column)) if dict in set(map(type, column)) else column
        if decode is None:
            return column
        distinct = pc.dictionary_encode(column, null_encoding="encode")
        values: list[Any] = list(map(decode, distinct.dictionary.to_pylist()))
        if set(map(type, values)) <= {str, type(None)}:
            return pa.array(values, pa.string()).take(distinct.indices)
        return list(map(values.__getitem__, distinct.indices.to_numpy().tolist()))


def wanted_fields(
    fields: Fields, spelling: Mapping[str, str], notation: Notation
) -> dict[str, Wanted]:
    """Describe each source of `fields`. `spelling` maps a field to its key in the messages."""
    uses: list[tuple[str | None, str]] = [(fields.time, "time")]
    uses += [(name, "time" if kind == "local" else kind) for name, kind in fields.expression_inputs]
    uses += [(name, "number") for name in (*fields.numeric, fields.loss, *(fields.location or ()))]
    uses += [(name, "text") for name in (fields.id, fields.label, *fields.textual)]
    wanted = {}
    for name in fields.sources:
        kinds = frozenset(kind for used, kind in uses if used == name) or frozenset(["text"])
        scale = notation.scale_of(name, is_amount=name == fields.amount)
        may_be_base64 = "number" in kinds and notation.mark is None
        wanted[name] = Wanted(spelling.get(name, name), kinds, scale, may_be_base64)
    if fields.time and len(parts := parts_of(fields.time, spelling)) > 1:
        del wanted[fields.time]
        for part in parts:
            wanted.setdefault(
                part, Wanted(spelling.get(part, part), frozenset(["text"]), None, False)
            )
    return wanted
