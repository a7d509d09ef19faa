"""Evaluates the expressions of rules and derived fields over whole columns.

Python's parser reads the text, and only the forms below become array operations. The text itself is
never executed.
"""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.errors import suggestion
from detectors.arrays import DAY, HOUR, SECOND

Kind = Literal["number", "text", "time", "truth"]
Fetch = Callable[[str, Kind], Any]  # gives a field as floats (times in seconds) or Arrow text
_Evaluator = Callable[[Fetch], Any]

_LONGEST, _MOST_PARTS, _DEEPEST = 100_000, 20_000, 100
_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_ORDER: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: lambda a, b: np.less(a, b) | np.greater(a, b),  # false if either is missing
}
_FUNCTIONS: dict[str, tuple[tuple[Kind, ...], Callable[..., Any]]] = {
    "abs": (("number",), np.abs),
    "log": (("number",), np.log),
    "sqrt": (("number",), np.sqrt),
    "floor": (("number",), np.floor),
    "round": (("number",), np.round),
    "min": (("number", "number"), np.minimum),
    "max": (("number", "number"), np.maximum),
    "seconds": (("time",), np.positive),
    "hour": (("time",), lambda time: time // (HOUR / SECOND) % 24),
    "weekday": (("time",), lambda time: (time // (DAY / SECOND) + 3) % 7 + 1),
}


class Expression:
    """A compiled expression. It reads each field as a number, time or text, by its use.

    >>> rule = Expression('amount > 1000 and country != "DE"', "truth")
    >>> rule.inputs
    {('amount', 'number'): None, ('country', 'text'): None}
    >>> columns = {"amount": np.array([5.0, 2000, 2000]), "country": pa.array(["FR", "FR", "DE"])}
    >>> rule(lambda name, _: columns[name], 3)
    array([False,  True, False])
    """

    def __init__(self, text: str, kind: Kind, named: Mapping[str, str] | None = None) -> None:
        """Compile `text`, or raise `ValueError`. It may refer to the `named` expressions."""
        self.inputs: dict[tuple[str, Kind], None] = {}
        self.definitions_used: dict[str, None] = {}  # those of `named`, however indirectly
        self.quoted: set[str] = set()  # the fields that are written as field("name")
        self._kind, self._named = kind, named or {}
        self._parts = self._depth = self._reads = 0
        try:
            self._evaluate = self._compile(_parse(text), kind)
        except RecursionError:
            raise ValueError("is nested too deeply") from None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.inputs))

    def __call__(self, fetch: Fetch, rows: int) -> Any:
        """Evaluate the expression for each row. A number that cannot be computed is NaN."""
        with np.errstate(all="ignore"):
            result = self._evaluate(fetch)
        if self._kind == "text":
            return pa.repeat(result, rows) if isinstance(result, pa.Scalar) else result
        result = np.broadcast_to(result, rows)
        return result if self._kind == "truth" else np.where(np.isinf(result), np.nan, result)

    def _compile(self, node: ast.expr, kind: Kind) -> _Evaluator:
        self._parts, self._depth = self._parts + 1, self._depth + 1
        if self._parts > _MOST_PARTS or self._depth > _DEEPEST:
            raise ValueError("is too long or deep, or uses itself")
        try:
            if (name := _name(node)) is not None and name in self._named:
                self.definitions_used[name] = None
                return self._compile(_parse(self._named[name]), kind)
            if name is not None and isinstance(node, ast.Call):
                self.quoted.add(name)
            if name is not None and kind != "truth":
                self.inputs[name, kind], self._reads = None, self._reads + 1
                return lambda fetch: fetch(name, kind)
            natural = self._kind_of(node) or ("number" if kind == "truth" else kind)
            compile_as = self._compile if name else self._compile_form
            return _convert(compile_as(node, natural), natural, kind)
        finally:
            self._depth -= 1

    def _kind_of(self, node: ast.expr, seen: tuple[str, ...] = ()) -> Kind | None:
        """Return the kind of a node's value, or None for a field, which can be of any kind."""
        if (name := _name(node)) is not None:
            self._parts += 1
            if name not in self._named or self._parts > _MOST_PARTS or name in seen:
                return None
            return self._kind_of(_parse(self._named[name]), (*seen, name))
        match node:
            case ast.Constant(str()):
                return "text"
            case ast.Constant(bool()) | ast.BoolOp() | ast.Compare() | ast.UnaryOp(ast.Not()):
                return "truth"
            case ast.Call(ast.Name("missing")):
                return "truth"
            case ast.IfExp(_, one, other):
                return self._kind_of(one, seen) or self._kind_of(other, seen)
            case ast.Call(ast.Name("lookup"), [_, ast.Dict(_, [first, *_])]):
                return self._kind_of(first)
        return "number"

    def _compile_form(self, node: ast.expr, kind: Kind) -> _Evaluator:
        match node:
            case ast.Constant(str() | int() | float()):
                value = pa.scalar(node.value) if kind == "text" else _literal(node)
                return lambda _: value
            case ast.BoolOp(operator, operands):
                join = np.logical_and if isinstance(operator, ast.And) else np.logical_or
                kinds: list[Kind] = ["truth"] * len(operands)
                return self._apply(lambda *truths: reduce(join, truths), operands, kinds)
            case ast.UnaryOp(ast.Not(), operand):
                return self._apply(np.logical_not, [operand], ["truth"])
            case ast.UnaryOp(ast.USub(), operand):
                return self._apply(np.negative, [operand], ["number"])
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return self._apply(_ARITHMETIC[type(operator)], [left, right], ["number"] * 2)
            case ast.Compare(left, operators, rest):
                pairs = zip([left, *rest], operators, rest, strict=False)
                parts = [self._comparison(*pair) for pair in pairs]
                return lambda fetch: reduce(np.logical_and, (part(fetch) for part in parts))
            case ast.IfExp(test, one, other):
                choose = pc.if_else if kind == "text" else np.where
                return self._apply(choose, [test, one, other], ["truth", kind, kind])
            case ast.Call(ast.Name("missing"), [operand], []):
                if self._kind_of(operand) == "number":
                    return self._apply(np.isnan, [operand], ["number"])
                return self._apply(lambda text: _booleans(pc.equal(text, "")), [operand], ["text"])
            case ast.Call(ast.Name("lookup"), [operand, ast.Dict(keys, values)], []) if keys:
                return self._lookup(operand, list(map(_literal, keys)), list(map(_literal, values)))
            case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
                takes, function = _FUNCTIONS[name]
                if len(operands) != len(takes):
                    raise ValueError(f"gives {name} {len(operands)} values, not {len(takes)}")
                return self._apply(function, operands, list(takes))
            case ast.Call(ast.Name(name)) if name not in ("missing", "lookup", "field"):
                raise ValueError(f"has no function {name!r}{suggestion(name, _FUNCTIONS)}")
        raise ValueError(f"cannot use {ast.unparse(node)[:60]!r}")

    def _apply(
        self, function: Callable[..., Any], operands: list[ast.expr], kinds: list[Kind]
    ) -> _Evaluator:
        parts = list(map(self._compile, operands, kinds))
        return lambda fetch: function(*(part(fetch) for part in parts))

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> _Evaluator:
        if isinstance(operator, ast.In | ast.NotIn):
            if not (isinstance(right, ast.List | ast.Tuple | ast.Set) and right.elts):
                raise ValueError('needs a list after "in", such as ["DE", "FR"]')
            options, listed = list(map(_literal, right.elts)), float(isinstance(operator, ast.In))
            found = self._lookup(left, options, [listed] * len(options), 1 - listed)
            return lambda fetch: found(fetch) == 1
        if type(operator) not in _ORDER:
            raise ValueError('compares with "is"; use ==')
        kinds = {self._kind_of(left), self._kind_of(right)}
        equality = isinstance(operator, ast.Eq | ast.NotEq)
        if equality and kinds <= {"text", None}:
            compare = pc.equal if isinstance(operator, ast.Eq) else pc.not_equal

            def of_texts(a: Any, b: Any) -> Any:
                known = pc.and_(pc.not_equal(a, ""), pc.not_equal(b, ""))
                return _booleans(pc.and_(known, compare(a, b)))

            return self._apply(of_texts, [left, right], ["text"] * 2)
        return self._apply(_ORDER[type(operator)], [left, right], ["number"] * 2)

    def _lookup(
        self, operand: ast.expr, keys: list[Any], values: list[Any], otherwise: float = np.nan
    ) -> _Evaluator:
        """Compile a mapping from `keys` to `values`. A missing input gives a missing result."""
        try:
            known, results = pa.array(keys), pa.array(values)
        except pa.ArrowException:
            raise ValueError("mixes numbers and text in one list") from None
        textual, gives_text = known.type == pa.string(), results.type == pa.string()

        def find(value: Any) -> Any:
            value = value if textual else pa.array(np.atleast_1d(value), pa.float64())
            found = results.take(pc.index_in(value, known if textual else known.cast(pa.float64())))
            if gives_text:
                return found.fill_null("")
            absent = _booleans(pc.equal(value, "") if textual else pc.is_nan(value))
            return np.where(absent, np.nan, found.cast(pa.float64()).fill_null(otherwise))

        before = self._reads
        part = self._apply(find, [operand], ["text" if textual else "number"])
        if self._reads == before:
            raise ValueError("needs a field to look up")
        return part


def _parse(text: str) -> ast.expr:
    if len(text) > _LONGEST:
        raise ValueError(f"is over {_LONGEST:,} characters long")
    try:
        return ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise ValueError(f"is no expression: {cause}") from None


def _name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))], []):
            return name
        case ast.Attribute(ast.Name() | ast.Attribute() as parent, name):
            return (start := _name(parent)) and f"{start}.{name}"
    return None


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Constant(bool(truth)):
            return truth
        case ast.Constant(int(number) | float(number)) if abs(number) < 1e300:
            return float(number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as size):
            return -_literal(size)
    raise ValueError("may list only plain numbers or text")


def _booleans(value: Any) -> Any:
    return value.as_py() if isinstance(value, pa.Scalar) else value.to_numpy(False)


def _convert(part: _Evaluator, given: Kind, wanted: Kind) -> _Evaluator:
    if given == wanted or (given, wanted) == ("number", "time"):
        return part
    if given == "text":
        raise ValueError("uses text where a number or a condition is needed")
    if wanted == "truth":
        return lambda fetch: np.abs(part(fetch)) > 0
    if wanted == "text":
        return lambda fetch: _to_text(np.asarray(part(fetch)))
    return lambda fetch: np.asarray(part(fetch), np.float64)


def _to_text(values: np.ndarray) -> Any:
    arrow = pa.array(values, from_pandas=True) if values.ndim else pa.scalar(values.item())
    return pc.fill_null(arrow.cast(pa.string()), "")


def spelled_field(name: str) -> str:
    """Return the text by which an expression refers to a field.

    >>> spelled_field("card.amount"), spelled_field("Net amount")
    ('card.amount', "field('Net amount')")
    """
    try:
        return name if _name(_parse(name)) == name else f"field({name!r})"
    except ValueError:
        return f"field({name!r})"
