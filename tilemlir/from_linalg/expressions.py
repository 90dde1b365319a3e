"""One element of a result, as a formula of the function's arguments.

    Y = relu(A @ B)   is   Y[i, j] = max(Reduce(add, k, A[i, k] * B[k, j]), 0)

Writing each op's operands into its formula is all that fusion takes. A `Graph` makes equal formulas one object, so
they are compared by identity.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property, reduce
from typing import TypeVar

from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, f32, f64, i1, i8, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.dialects.tile.elements import ElementType
from tilemlir.ir.builder import is_float

index = IndexType()
_BEYOND_F32 = 2.0**128 - 2.0**103  # rounds to infinity
Settings = tuple[tuple[str, Attribute], ...]
_Node = TypeVar("_Node", bound="Expr")

# For each kind of reduction: its op and identity on floats, then on integers. Like tile.reduce, max and min skip NaN.
_REDUCTIONS: dict[str, tuple[tuple[type[Operation], float], tuple[type[Operation], float]]] = {
    "add": ((arith.AddfOp, 0.0), (arith.AddiOp, 0)),
    "mul": ((arith.MulfOp, 1.0), (arith.MuliOp, 1)),
    "max": ((arith.MaxnumfOp, math.nan), (arith.MaxSIOp, -math.inf)),
    "min": ((arith.MinnumfOp, math.nan), (arith.MinSIOp, math.inf)),
}


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    type: Attribute
    operands: tuple[Expr, ...]
    origin: Operation = field(kw_only=True)
    axes: frozenset[Axis] = field(init=False)
    """The axes that its value depends on."""
    on_host: bool = field(init=False)
    """It depends on scalar arguments and sizes alone."""

    def __post_init__(self) -> None:
        axes = frozenset[Axis]().union(*(operand.axes for operand in self.operands))
        if isinstance(self, Axis | Reduce):
            axes = frozenset({self}) if isinstance(self, Axis) else axes - {self.axis}
        on_host = not isinstance(self, Axis | Load | Reduce) and all(operand.on_host for operand in self.operands)
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "on_host", on_host)


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Expr):
    value: Attribute


@dataclass(frozen=True, eq=False, repr=False)
class Argument(Expr):
    value: SSAValue


@dataclass(frozen=True, eq=False, repr=False)
class Dim(Expr):
    array: SSAValue
    dim: int


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Expr):
    """An index that runs from 0 to `size`."""

    size: Expr
    number: int


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Expr):
    op: type[Operation]
    settings: Settings


@dataclass(frozen=True, eq=False, repr=False)
class Load(Expr):
    """An element of an array. The operands are its indices."""

    array: SSAValue
    original: bool
    """It wants what the caller passed, and not what an earlier kernel has stored there."""


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """Combines its one operand, of 32 or 64 bits, along `axis`. That may hide an axis of the formula around it."""

    kind: str
    axis: Axis

    @property
    def body(self) -> Expr:
        return self.operands[0]

    @cached_property
    def multiplied(self) -> tuple[Expr, Expr] | None:
        if self.kind != "add" or self.type not in (f32, i32) or not is_op(self.body, arith.MulfOp, arith.MuliOp):
            return None
        a, b = map(unwidened, self.body.operands)
        if a is b:
            return None
        if a.type == b.type and (is_float(a.type) or a.type == i8):
            return a, b
        return (self.body.operands[0], self.body.operands[1]) if self.type == f32 else None

    def gemm_operands(self, rows: Axis, columns: Axis) -> tuple[Expr, Expr] | None:
        """The left and the right operand, if this is a gemm over those two axes."""
        for a, b in (self.multiplied, self.multiplied[::-1]) if self.multiplied else ():
            if {rows, self.axis} <= a.axes - {columns} and {columns, self.axis} <= b.axes - {rows}:
                return None if columns in a.axes or rows in b.axes else (a, b)
        return None

    def is_gemm(self, rows: Axis, columns: Axis) -> bool:
        """Whether this is a gemm over those two axes, or a sum of several."""
        if isinstance(self.body, Reduce) and self.kind == "add":
            return self.body.is_gemm(rows, columns)
        return self.gemm_operands(rows, columns) is not None

    @cached_property
    def multiplies(self) -> bool:
        return any(self.is_gemm(rows, columns) for rows in self.axes for columns in self.axes - {rows})


@dataclass(frozen=True, eq=False, repr=False)
class Resumed(Reduce):
    """A sum that starts from its second operand, so that a gemm can go on in the accumulator of another."""


@dataclass(frozen=True, eq=False, repr=False)
class Unscaled(Reduce):
    """A gemm whose scale has moved behind it, although it may overflow where an operand holds a huge element."""


@dataclass(frozen=True, eq=False, repr=False)
class Stream(Reduce):
    """The mean along `axis` of the values, weighted by `exp(scale * score)`, which one pass over the scores gives.

    Its operands are the score, the value, and the edge of each of `bounds`.
    """

    rows: Axis
    columns: Axis
    scale: float
    weight: Attribute
    """The type in which the exponentials meet the values."""
    bounds: tuple[tuple[bool, bool], ...]
    """Only the terms from or up to an edge count. For each: whether it is the last term, and rises with the row."""

    def gemm_operands(self, rows: Axis, columns: Axis) -> tuple[Expr, Expr] | None:
        return (self.operands[0], self.operands[1]) if (rows, columns) == (self.rows, self.columns) else None

    def is_gemm(self, rows: Axis, columns: Axis) -> bool:
        return (rows, columns) == (self.rows, self.columns)


@dataclass(frozen=True, eq=False, repr=False)
class Statistic(Expr):
    """What a stream finds for each row: the `max` of its scores, or the `add` of `exp(scale * (score - max))`."""

    kind: str
    stream: Stream

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", self.stream.axes - {self.stream.columns})
        object.__setattr__(self, "on_host", False)


def number(value: Expr) -> float | None:
    """The value of a constant."""
    if isinstance(value, Constant) and isinstance(value.value, IntegerAttr | FloatAttr):
        return value.value.value.data
    return None


def known(size: Expr) -> int | None:
    return None if (found := number(size)) is None else int(found)


def is_op(value: Expr, *ops: type[Operation]) -> bool:
    return isinstance(value, Apply) and value.op in ops


def unwidened(value: Expr) -> Expr:
    """The same number in its narrowest type. An i1 is none: `extsi` takes true to -1, but tiles take it to 1."""
    while is_op(value, arith.ExtFOp, arith.ExtSIOp) and value.operands[0].type != i1:
        value = value.operands[0]
    return value


def is_window(value: Expr, varies: Callable[[Expr], object]) -> bool:
    """Whether it is a load that `tile.copy` can make."""
    if not isinstance(value, Load):
        return False
    varying = [axis_under(at, varies) for at in value.operands if varies(at)]
    return bool(varying) and None not in varying and len(set(varying)) == len(varying)


def is_size(value: Expr) -> bool:
    """Whether it is a product of positive numbers and of arrays' sizes."""
    if value.type in (index, i64) and is_op(value, arith.MuliOp, arith.IndexCastOp):
        return all(map(is_size, value.operands))
    return isinstance(value, Dim) or (value.type in (index, i64) and (known(value) or 0) > 0)


def _factors(size: Expr, find: Callable[[Expr], Expr]) -> tuple[int, Counter[Expr]]:
    """`size` as a number times sizes that are not known."""
    if is_op(size, arith.MuliOp):
        (a, left), (b, right) = (_factors(operand, find) for operand in size.operands)
        return a * b, left + right
    return (1, Counter([find(size)])) if (factor := known(find(size))) is None else (factor, Counter())


def axis_under(at: Expr, varies: Callable[[Expr], object]) -> Axis | None:
    """The axis that `at` is, but for adding or subtracting terms that do not vary."""
    while is_op(at, arith.AddiOp, arith.SubiOp):
        left, right = at.operands
        if varies(right) and (varies(left) or is_op(at, arith.SubiOp)):
            return None
        at = right if varies(right) else left
    return at if isinstance(at, Axis) else None


def walk(roots: Iterable[Expr], *, into_reductions: bool = True) -> Iterator[Expr]:
    """Each part of the formulas once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, expanded = stack.pop()
        if expanded:
            yield value
        elif value not in seen:
            seen.add(value)
            stack.append((value, True))
            if into_reductions or not isinstance(value, Reduce):
                stack += ((operand, False) for operand in reversed(value.operands))


def outer_reductions(roots: Iterable[Expr]) -> list[Reduce]:
    return [value for value in walk(roots, into_reductions=False) if isinstance(value, Reduce)]


def has_gemm(roots: Iterable[Expr]) -> bool:
    return any(isinstance(value, Reduce) and value.multiplies for value in walk(roots))


def identity_of(kind: str, type: Attribute) -> float:
    if is_float(type):
        return _REDUCTIONS[kind][0][1]
    least, greatest = ElementType.of(type).limits
    return min(max(_REDUCTIONS[kind][1][1], least), greatest)


def combiner_of(kind: str, type: Attribute) -> type[Operation]:
    return _REDUCTIONS[kind][not is_float(type)][0]


def _predicates(op: type[Operation]) -> Sequence[str]:
    return arith.CMPI_COMPARISON_OPERATIONS if op is arith.CmpiOp else arith.CMPF_COMPARISON_OPERATIONS


def _predicate(op: type[Operation], name: str) -> Settings:
    return (("predicate", IntegerAttr(_predicates(op).index(name), i64)),)


def predicate_name(op: type[Operation], settings: Settings) -> str | None:
    code = dict(settings).get("predicate")
    return _predicates(op)[code.value.data] if isinstance(code, IntegerAttr) else None


def predicate_of(value: Expr) -> str | None:
    return predicate_name(value.op, value.settings) if isinstance(value, Apply) else None


class Graph:
    """Makes formulas. A new one is blamed on `origin`."""

    def __init__(self, origin: Operation, *, splits_gemms: bool) -> None:
        self.origin = origin
        self.splits_gemms = splits_gemms
        """Two gemms of bf16 are faster than one of f32."""
        self.is_hopeful = False
        self.narrowed_at: Operation | None = None
        """The first f64 op that is computed without f64."""
        self._made: dict[object, Expr] = {}

    @contextmanager
    def hopeful(self) -> Iterator[None]:
        """Within this, gemms may be `Unscaled`. Whoever runs such a formula must give it a fallback."""
        self.is_hopeful = True
        yield
        self.is_hopeful = False

    def has(self, type: Attribute) -> bool:
        """Whether a kernel can compute values of this type."""
        return True

    def make(self, kind: type[_Node], type: Attribute, operands: Sequence[Expr], *own: object) -> _Node:
        key = (kind, type, tuple(operands), *own)
        if key not in self._made:
            self._made[key] = kind(type, tuple(operands), *own, origin=self.origin)
        return self._made[key]  # type: ignore[return-value]

    def constant(self, value: float, type: Attribute = index) -> Expr:
        if type == f32 and abs(value) >= _BEYOND_F32:
            value = math.copysign(math.inf, value)
        attribute = FloatAttr(value, type) if is_float(type) else IntegerAttr(int(value), type)  # type: ignore[call-overload]
        return self.make(Constant, type, (), attribute)

    def literal(self, value: Attribute) -> Expr:
        assert isinstance(value, IntegerAttr | FloatAttr)
        return self.make(Constant, value.type, (), value)

    def apply(self, op: type[Operation], *operands: Expr, to: Attribute | None = None, settings: Settings = ()) -> Expr:
        """The result has the last operand's type, unless `to` gives another."""
        type, value = to or operands[-1].type, number(operands[0]) if operands else None
        if op in (arith.ExtFOp, arith.TruncFOp) and operands[0].type == type:
            return operands[0]
        # Front ends spell constants in f64, which not every chip has.
        if op in (arith.ExtFOp, arith.TruncFOp) and value is not None and (type == f32 or value == 0):
            return self.constant(value, type)
        if op is math_ops.FPowIOp and (power := known(operands[1])) is not None and abs(power) < 2**31:
            if power == 2:
                return self.apply(arith.MulfOp, operands[0], operands[0])
            operands = operands[0], self.constant(power, i32)  # not every vector unit has i64
        if op is arith.SelectOp and value is not None:
            return operands[1 if value else 2]
        return self._of_sizes(op, type, operands, settings) or self.make(Apply, type, operands, op, settings)

    def _of_sizes(
        self, op: type[Operation], type: Attribute, operands: Sequence[Expr], settings: Settings
    ) -> Expr | None:
        """Undoes the arithmetic by which a front end finds the sizes of a reshape, so that they stay products."""
        if op is arith.IndexCastOp and type == index and operands[0].type == i64:
            (wide,) = operands
            if is_op(wide, arith.MuliOp) and is_size(wide):
                return self.times(*map(self.as_index, wide.operands))
            return wide.operands[0] if is_op(wide, op) else None if (n := known(wide)) is None else self.constant(n)
        if not operands or operands[0].type not in (index, i64) or not is_size(operands[0]):
            return None
        if op is arith.CmpiOp and settings == _predicate(op, "slt") and known(operands[1]) == 0:
            return self.constant(0, i1)
        if op is arith.DivSIOp and is_size(operands[1]):
            left = self.quotient(self.as_index(operands[0]), self.as_index(operands[1]))
            return left if left is None or type == index else self.apply(arith.IndexCastOp, left, to=type)
        return None

    def quotient(self, size: Expr, part: Expr, find: Callable[[Expr], Expr] = lambda size: size) -> Expr | None:
        """None unless `part` is sure to divide `size`. `find` gives equal sizes one formula."""
        (a, whole), (b, taken) = _factors(size, find), _factors(part, find)
        if b <= 0 or a % b or not taken <= whole:
            return None
        return reduce(self.times, [*(whole - taken).elements(), self.constant(a // b)])

    def remade(self, value: Expr, operands: Sequence[Expr]) -> Expr:
        """`value` with other operands."""
        if tuple(operands) == value.operands:
            return value
        outer, self.origin = self.origin, value.origin
        own = (getattr(value, part.name) for part in fields(value)[len(fields(Expr)) :])
        made, self.origin = self.make(type(value), value.type, operands, *own), outer
        return made

    def times(self, left: Expr, right: Expr) -> Expr:
        a, b = known(left), known(right)
        if a is not None and b is not None:
            return self.constant(a * b)
        return right if a == 1 else left if b == 1 else self.apply(arith.MuliOp, left, right)

    def plus(self, left: Expr, right: Expr) -> Expr:
        a, b = known(left), known(right)
        if a is not None and b is not None:
            return self.constant(a + b)
        if b is not None and is_op(left, arith.AddiOp) and known(left.operands[1]) is not None:
            return self.plus(left.operands[0], self.plus(left.operands[1], right))
        return right if a == 0 else left if b == 0 else self.apply(arith.AddiOp, left, right)

    def minus(self, left: Expr, right: Expr) -> Expr:
        return self.plus(left, self.times(right, self.constant(-1)))

    def at_least_one(self, size: Expr) -> Expr:
        found = known(size)
        return self.apply(arith.MaxSIOp, size, self.constant(1)) if found is None else self.constant(max(found, 1))

    def as_index(self, value: Expr) -> Expr:
        return value if value.type == index else self.apply(arith.IndexCastOp, value, to=index)

    def all_of(self, conditions: Iterable[Expr]) -> Expr:
        return reduce(lambda a, b: self.apply(arith.AndIOp, a, b), conditions)

    def compare(self, op: type[Operation], predicate: str, left: Expr, right: Expr) -> Expr:
        return self.apply(op, left, right, to=i1, settings=_predicate(op, predicate))

    def select(self, condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
        return self.apply(arith.SelectOp, condition, chosen, otherwise)

    def within(self, axis: Axis, value: Expr, beyond: float) -> Expr:
        """`value`, but `beyond` where a tile sticks out past the end of `axis`."""
        return self.select(self.compare(arith.CmpiOp, "slt", axis, axis.size), value, self.constant(beyond, value.type))

    def widened(self, value: Expr, *, unsigned: bool = False) -> Expr:
        """`value` in a type of at least 32 bits."""
        if value.type in (f32, f64, i32, i64):
            return value
        if is_float(value.type):
            return self.apply(arith.ExtFOp, value, to=f32)
        return self.apply(arith.ExtUIOp if unsigned else arith.ExtSIOp, value, to=i32)

    def narrowed(self, value: Expr, type: Attribute) -> Expr:
        if value.type == type:
            return value
        return self.apply(arith.TruncFOp if is_float(type) else arith.TruncIOp, value, to=type)

    def reduce(self, kind: str, axis: Expr, body: Expr) -> Expr:
        """`axis` is a constant where its size is 1."""
        return self.make(Reduce, body.type, (body,), kind, axis) if isinstance(axis, Axis) else body
