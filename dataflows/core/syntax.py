"""Parses an expression's text, and recognises its names, literals and aggregates."""

import ast
from typing import Any, NamedTuple

from dataflows.core.durations import LONGEST, microseconds
from dataflows.core.errors import suggestion

_LONGEST_TEXT = 100_000
WINDOWED = ("count", "sum", "mean", "min", "max", "distinct")
_WINDOW = 'by=card, within="1h"'
_EXAMPLES = {  # of the arguments
    **dict.fromkeys(WINDOWED, f"amount, {_WINDOW}"),
    "count": _WINDOW,
    "distinct": 'card, by=device, within="1d"',
    "previous": "country, by=card",
    "is_new": "country, by=card",
    "age": "device",
}


class AggregateCall(NamedTuple):
    function: str
    value: ast.expr | None
    by: list[ast.expr]
    where: ast.expr | None
    within: int


def parse(text: str) -> ast.expr:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"is over {_LONGEST_TEXT:,} characters long")
    try:
        return ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise ValueError(f"is no expression: {cause}") from None


def name_of(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))], []):
            return name
        case ast.Attribute(ast.Name() | ast.Attribute() as parent, name):
            return (start := name_of(parent)) and f"{start}.{name}"
    return None


def literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Constant(bool(truth)):
            return truth
        case ast.Constant(int(number) | float(number)) if abs(number) < 1e300:
            return float(number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as size):
            return -literal(size)
    raise ValueError("may list only plain numbers or text")


def aggregate_call(node: ast.expr) -> AggregateCall | None:
    """Take apart a call of an aggregate. `is_new` and `age` have their value among `by`."""
    match node:
        case ast.Call(ast.Name("min" | "max"), _, []):
            return None
        case ast.Call(ast.Name(function), operands, keywords) if function in _EXAMPLES:
            options = {str(keyword.arg): keyword.value for keyword in keywords}
        case _:
            return None
    usage = f"as in {function}({_EXAMPLES[function]})"
    allowed = {"by", "where", *(["within"] if function in WINDOWED else [])}
    for option in options.keys() - allowed:
        raise ValueError(
            f"gives {function} the unknown option {option!r}{suggestion(option, allowed)}"
        )
    needed = {"by", "within"} & allowed if function not in ("is_new", "age") else set()
    if len(operands) != (function != "count") or needed - options.keys():
        raise ValueError(f"must call {function} {usage}")
    by = _elements(options["by"]) if "by" in options else []
    if function in ("is_new", "age"):
        by, operands = [*by, *_elements(operands[0])], []
    if not by or any(isinstance(part, ast.Constant) for part in by):
        raise ValueError(f"needs fields without quotes, {usage}")
    within = _length(options["within"]) if "within" in options else 0
    return AggregateCall(function, next(iter(operands), None), by, options.get("where"), within)


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.List | ast.Tuple) else [node]


def _length(node: ast.expr) -> int:
    try:
        length = microseconds(getattr(node, "value", None))
    except ValueError as error:
        raise ValueError(f"has a window that {error}") from None
    if not 0 < length <= LONGEST:
        raise ValueError("has a window of no length, or of over a hundred years")
    return length
