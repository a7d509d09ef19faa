"""Parses JSON objects into columns with Arrow, which must be told the type of each."""

import re
from collections.abc import Mapping, Set
from types import NoneType

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dataflows.core.values import InvalidValueError
from dataflows.decoding.json_records import Record, lookup

_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    NoneType: pa.null(),
}
_CACHED_BYTES = 1 << 19  # it parses a sixth faster in blocks that stay in the cache
_WRONG_TYPE = re.compile(r"Column\(/(.+)\) changed from \w+ to (string|number|boolean|object)")
_NAMED_TYPES = {"string": str, "number": float, "boolean": bool, "object": dict}


def read_columns(
    data: bytes | bytearray, uses: Mapping[str, Set[str]], probes: list[Record], *, one_line: bool
) -> dict[str, pa.Array]:
    """Read the fields at the paths in `uses`, which also says what each will be read as.

    Types come from the `probes`. A field that they lack is typed by its use, or else by Arrow's
    complaint on meeting it.
    """
    types: dict[str, type] = {}
    unseen = set()
    for path, kinds in uses.items():
        found = (type(value) for probe in probes if (value := lookup(probe, path)) is not None)
        measured = "number" in kinds or "time" in kinds
        if (kind := next(found, None)) is None:
            kind = dict if "object" in kinds else float if measured else str
            kind = kind if kinds else NoneType  # which costs Arrow the least
            unseen.add(path)
        types[path] = float if measured and kind is int else kind
    # Arrow cuts blocks at line ends. A cut inside a message fails, and forces the slow path.
    block = _CACHED_BYTES if one_line else len(data) + 1
    while True:
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=block),
                pyarrow.json.ParseOptions(_schema(types, uses), unexpected_field_behavior="ignore"),
            )
            return {path: _column(table, path, "text" in kinds) for path, kinds in uses.items()}
        except pa.ArrowInvalid as error:
            wrong = _WRONG_TYPE.search(str(error))
            if wrong is None or (path := wrong[1].replace("/", ".")) not in unseen:
                raise
            unseen.remove(path)
            types[path] = _NAMED_TYPES[wrong[2]]


def _schema(types: Mapping[str, type], uses: Mapping[str, Set[str]]) -> pa.Schema:
    tree: Record = {}
    for path in sorted(types, key=len):  # an object before the fields inside it
        *parents, leaf = path.split(".")
        branch = tree
        for parent in parents:
            if not isinstance(branch := branch.setdefault(parent, {}), dict):
                raise InvalidValueError("one field lies inside another")
        kind = _ARROW_TYPES.get(types[path], pa.string())
        if types[path] is dict:  # as a value, it can only be a decimal with its scale
            kind = {} if uses[path] == {"object"} else {"scale": pa.int64(), "value": pa.string()}
        tree[path] = branch[leaf] = kind
    return pa.schema(_struct(tree))


def _struct(tree: Record) -> pa.StructType:
    return pa.struct({k: _struct(v) if isinstance(v, dict) else v for k, v in tree.items()})


def _column(table: pa.Table, path: str, is_text: bool) -> pa.Array:
    """Return a field's values. "a.b" means that key, or else `b` inside `a`."""
    (first, *inner), chunks = path.split("."), table[path]
    if inner:
        nested = pc.struct_field(table[first], inner)
        chunks = nested if chunks.null_count == len(chunks) else pc.coalesce(chunks, nested)
    if chunks.null_count == len(chunks):
        return pa.nulls(len(chunks), chunks.type)
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    if is_text and column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53:
        raise InvalidValueError("a float would round a long id")
    return column
