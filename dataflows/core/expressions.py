"""Evaluates the expressions of rules, features and derived fields over whole columns.

Python's parser reads the text, and only the forms below become array operations. The text itself is
never executed.
"""

import ast
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.errors import suggestion
from dataflows.core.functions import FUNCTIONS, Function, to_numpy
from dataflows.core.functions import Kind as Kind
from dataflows.core.syntax import WINDOWED, AggregateCall, aggregate_call, literal, name_of, parse

# Gives a field or an aggregate as floats (times in seconds) or Arrow text. For a list, it gives a
# function that tells which texts are in it.
Fetch = Callable[[str, Any], Any]
LIST = "list"
_Evaluator = Callable[[Fetch], Any]

_MOST_PARTS, _DEEPEST, MOST_AGGREGATES = 20_000, 100, 100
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


class Aggregate(NamedTuple):
    """A function of the events that share the values of `by`."""

    function: str
    value: "Expression | None"
    by: tuple["Expression", ...]
    where: "Expression | None"
    within: int  # 0 unless it has a window

    @property
    def parts(self) -> list["Expression"]:
        return [part for part in (self.value, *self.by, self.where) if part]

    @property
    def name(self) -> str:
        """The name under which its results are fetched."""
        parts = (
            part and (part.definition, part.kind) for part in (self.value, self.where, *self.by)
        )
        return repr((self.function, self.within, *parts))


class Expression:
    """A compiled expression. It reads each field as a number, time or text, by its use.

    >>> rule = Expression('amount > 1000 and country != "DE"', "truth")
    >>> rule.inputs
    {('amount', 'number'): None, ('country', 'text'): None}
    >>> columns = {"amount": np.array([5.0, 2000, 2000]), "country": pa.array(["FR", "FR", "DE"])}
    >>> rule(lambda name, _: columns[name], 3)
    array([False,  True, False])
    """

    def __init__(
        self,
        text: str,
        kind: Kind | None,
        named: Mapping[str, str] | None = None,
        kinds: Mapping[str, Kind] | None = None,
        *,
        may_aggregate: bool = False,
    ) -> None:
        """Compile `text`, or raise `ValueError`. Without a `kind`, it has its natural one.

        It may refer to the `named` expressions. `kinds` has the inputs that are of one kind only.
        """
        self.inputs: dict[tuple[str, Kind], None] = {}  # those of its aggregates too
        self.revealed: dict[str, None] = {}  # the inputs that its result can give away
        self.aggregates: dict[str, Aggregate] = {}
        self.lists: set[str] = set()
        self.definitions_used: dict[str, None] = {}  # those of `named`, however indirectly
        self.quoted: set[str] = set()  # the fields that are written as field("name")
        self._named, self._kinds, self._may_aggregate = named or {}, kinds or {}, may_aggregate
        self._parts = self._depth = self._reads = 0
        try:
            root = parse(text)
            self.kind: Kind = kind or self._kind_of(root) or "text"
            self._evaluate = self._compile(root, self.kind)
            self.text = ast.unparse(root)
        except RecursionError:
            raise ValueError("is nested too deeply") from None
        self.field = name_of(root)  # if it is nothing but a name
        self.is_aggregate = aggregate_call(root) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        """Have another process compile it again, since its closures cannot be pickled."""
        make = partial(Expression, may_aggregate=self._may_aggregate)
        return make, (self.text, self.kind, self._named, self._kinds)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.inputs))

    @property
    def definition(self) -> str:
        """Its text with the definitions that it uses, whatever their spacing and quotes."""
        used = (
            f"{name} = {ast.unparse(parse(self._named[name]))}" for name in self.definitions_used
        )
        return "; ".join([self.text, *used])

    def __call__(self, fetch: Fetch, rows: int) -> Any:
        """Evaluate the expression for each row. A number that cannot be computed is NaN."""
        with np.errstate(all="ignore"):
            result = self._evaluate(fetch)
        if self.kind == "text":
            return pa.repeat(result, rows) if isinstance(result, pa.Scalar) else result
        result = np.broadcast_to(result, rows)
        return result if self.kind == "truth" else np.where(np.isinf(result), np.nan, result)

    def _compile(self, node: ast.expr, kind: Kind) -> _Evaluator:
        self._parts, self._depth = self._parts + 1, self._depth + 1
        if self._parts > _MOST_PARTS or self._depth > _DEEPEST:
            raise ValueError("is too long or deep, or uses itself")
        try:
            if (name := name_of(node)) is not None and name in self._named:
                self.definitions_used[name] = None
                return self._compile(parse(self._named[name]), kind)
            if name is not None and isinstance(node, ast.Call):
                self.quoted.add(name)
            if name is not None and kind != "truth":
                self.inputs[name, kind] = self.revealed[name] = None
                self._reads += 1
                return lambda fetch: fetch(name, kind)
            natural = self._kind_of(node) or ("number" if kind == "truth" else kind)
            compile_as = self._compile if name else self._compile_form
            return _convert(compile_as(node, natural), natural, kind)
        finally:
            self._depth -= 1

    def _kind_of(self, node: ast.expr, seen: tuple[str, ...] = ()) -> Kind | None:
        """Return the kind of a node's value, or None for a field, which can be of any kind."""
        if (name := name_of(node)) is not None:
            self._parts += 1
            if name not in self._named or self._parts > _MOST_PARTS or name in seen:
                return self._kinds.get(name)
            return self._kind_of(parse(self._named[name]), (*seen, name))
        match node:
            case ast.Call(ast.Name("previous"), [value]):
                kind = self._kind_of(value, seen)
                return "number" if kind == "truth" else kind
            case ast.Call(ast.Name(function)) if function in FUNCTIONS:
                return FUNCTIONS[function].gives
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
        if call := aggregate_call(node):
            return self._aggregate(call, kind)
        match node:
            case ast.Constant(str() | int() | float()):
                value = pa.scalar(node.value) if kind == "text" else literal(node)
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
                return self._apply(lambda text: to_numpy(pc.equal(text, "")), [operand], ["text"])
            case ast.Call(ast.Name("lookup"), [operand, ast.Dict(keys, values)], []) if keys:
                return self._lookup(operand, list(map(literal, keys)), list(map(literal, values)))
            case ast.Call(ast.Name(name), operands, []) if name in FUNCTIONS:
                return self._call(name, FUNCTIONS[name], operands)
            case ast.Call(ast.Name(name)) if name not in ("missing", "lookup", "field"):
                raise ValueError(
                    f"has no function {name!r}{suggestion(name, [*FUNCTIONS, *WINDOWED])}"
                )
        raise ValueError(f"cannot use {ast.unparse(node)[:60]!r}")

    def _call(self, name: str, function: Function, operands: list[ast.expr]) -> _Evaluator:
        takes, compute, _, option = function
        if len(operands) != (count := len(takes) + bool(option)):
            raise ValueError(f"gives {name} {len(operands)} values, not {count}")
        if option is None:
            return self._apply(compute, operands, list(takes))
        given = getattr(operands[-1], "value", None)
        if type(given) is not option or not given or (isinstance(given, int) and given > 10**6):
            needed = "a whole number above 0" if option is int else "some text in quotes"
            raise ValueError(f"must give {name} {needed} as its last value")
        return self._apply(lambda value: compute(value, given), operands[:-1], list(takes))

    def _aggregate(self, call: AggregateCall, kind: Kind) -> _Evaluator:
        if not self._may_aggregate:
            raise ValueError(
                f"cannot use {call.function} here: define it under [features], outside any other "
                "aggregate, and use its name"
            )
        if len(self.aggregates) >= MOST_AGGREGATES:
            raise ValueError(f"has over {MOST_AGGREGATES} aggregates")

        def part(node: ast.expr, kind: Kind) -> Expression:
            return Expression(ast.unparse(node), kind, self._named, self._kinds)

        value_kind: Kind = "text" if call.function == "distinct" else kind
        value = part(call.value, value_kind) if call.value else None
        by = tuple(part(key, "text") for key in call.by)
        where = part(call.where, "truth") if call.where else None
        aggregate = Aggregate(call.function, value, by, where, call.within)
        for inner in aggregate.parts:
            self.inputs |= inner.inputs
            self.definitions_used |= inner.definitions_used
            self.lists |= inner.lists
            self.quoted |= inner.quoted
            self._parts += inner._parts
        if value and call.function != "distinct":
            self.revealed |= value.revealed
        self.aggregates[name := aggregate.name], self._reads = aggregate, self._reads + 1
        return lambda fetch: fetch(name, kind)

    def _apply(
        self, function: Callable[..., Any], operands: list[ast.expr], kinds: list[Kind]
    ) -> _Evaluator:
        parts = list(map(self._compile, operands, kinds))
        return lambda fetch: function(*(part(fetch) for part in parts))

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> _Evaluator:
        if isinstance(operator, ast.In | ast.NotIn):
            if isinstance(right, ast.Name):
                return self._in_list(left, right.id, isinstance(operator, ast.In))
            if not (isinstance(right, ast.List | ast.Tuple | ast.Set) and right.elts):
                raise ValueError('needs a list after "in", such as ["DE", "FR"], or a list\'s name')
            options, listed = list(map(literal, right.elts)), float(isinstance(operator, ast.In))
            found = self._lookup(left, options, [listed] * len(options), 1 - listed)
            return lambda fetch: found(fetch) == 1
        if type(operator) not in _ORDER:
            raise ValueError('compares with "is"; use ==')
        sides = {self._kind_of(left), self._kind_of(right)}
        equality = isinstance(operator, ast.Eq | ast.NotEq)
        if equality and sides <= {"text", None}:
            compare = pc.equal if isinstance(operator, ast.Eq) else pc.not_equal

            def of_texts(a: Any, b: Any) -> Any:
                known = pc.and_(pc.not_equal(a, ""), pc.not_equal(b, ""))
                return to_numpy(pc.and_(known, compare(a, b)))

            return self._apply(of_texts, [left, right], ["text"] * 2)
        return self._apply(_ORDER[type(operator)], [left, right], ["number"] * 2)

    def _in_list(self, operand: ast.expr, name: str, wanted: bool) -> _Evaluator:
        self.lists.add(name)
        part = self._compile(operand, "text")

        def test(fetch: Fetch) -> Any:
            texts = part(fetch)
            texts = pa.repeat(texts, 1) if isinstance(texts, pa.Scalar) else texts
            return (fetch(name, LIST)(texts) == wanted) & to_numpy(pc.not_equal(texts, ""))

        return test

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
            absent = to_numpy(pc.equal(value, "") if textual else pc.is_nan(value))
            return np.where(absent, np.nan, found.cast(pa.float64()).fill_null(otherwise))

        before = self._reads
        part = self._apply(find, [operand], ["text" if textual else "number"])
        if self._reads == before:
            raise ValueError("needs a field to look up")
        return part


def _convert(part: _Evaluator, given: Kind, wanted: Kind) -> _Evaluator:
    if given == wanted or (given == "number" and wanted in ("time", "local")):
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
        return name if name_of(parse(name)) == name else f"field({name!r})"
    except ValueError:
        return f"field({name!r})"
