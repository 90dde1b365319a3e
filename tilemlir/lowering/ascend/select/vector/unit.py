"""The vector unit as Python operators: `(x * 2.0).exp()` records the steps, and `scratch.py` finds their memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, bf16, f16, f32, i1, i8, i32
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilemlir.dialects.ascend import vector
from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.tile import BufType, bytes_of, constant_int
from tilemlir.dialects.tile.layout import Layout, LayoutAttr
from tilemlir.ir.builder import Builder, is_float
from tilemlir.lowering.ascend.select.vector.arrays import Array, Axis, DenseLayout, Lanes, Shape, Step, union

_ScalarOp = Callable[..., Operation]
# The same operations for operands that are one scalar for all points: on floats, and on integers.
_ON_SCALARS: dict[str, tuple[_ScalarOp, _ScalarOp]] = {
    "Add": (arith.AddfOp, arith.AddiOp), "Sub": (arith.SubfOp, arith.SubiOp), "Mul": (arith.MulfOp, arith.MuliOp),
    "Div": (arith.DivfOp, arith.DivSIOp), "Max": (arith.MaximumfOp, arith.MaxSIOp),
    "Min": (arith.MinimumfOp, arith.MinSIOp), "And": (arith.AndIOp,) * 2, "Or": (arith.OrIOp,) * 2,
}  # fmt: skip
_UNARY_ON_SCALARS: dict[str, _ScalarOp] = {
    "Exp": math.ExpOp, "Ln": math.LogOp, "Sqrt": math.SqrtOp, "Abs": math.AbsFOp, "RINT": math.RoundEvenOp,
    "FLOOR": math.FloorOp, "CEIL": math.CeilOp, "ROUND": math.RoundOp, "TRUNC": math.TruncOp,
}  # fmt: skip
MIRRORED = {"LT": "GT", "LE": "GE", "EQ": "EQ"}


class Num:
    """An f16, bf16, f32, i32 or i1 for each point: lanes in UB, or one scalar for all of them."""

    def __init__(self, unit: VectorUnit, term: Lanes | SSAValue, type: Attribute) -> None:
        self.unit, self.term, self.type = unit, term, type

    @property
    def shape(self) -> Shape:
        return self.term.shape if isinstance(self.term, Lanes) else ()

    @property
    def known(self) -> float | None:
        owner = self.term.owner if isinstance(self.term, SSAValue) else None
        if isinstance(owner, arith.ConstantOp) and isinstance(owner.value, FloatAttr | IntegerAttr):
            return owner.value.value.data
        return None

    def like(self, other: Operand) -> Num:
        return other if isinstance(other, Num) else self.unit.constant(other, self.type)

    def __add__(self, other: Operand) -> Num:
        return self.unit.binary("Add", self, self.like(other))

    def __sub__(self, other: Operand) -> Num:
        return self.unit.binary("Sub", self, self.like(other))

    def __mul__(self, other: Operand) -> Num:
        return self.unit.binary("Mul", self, self.like(other))

    def __truediv__(self, other: Operand) -> Num:
        return self.unit.binary("Div", self, self.like(other))

    def __and__(self, other: Operand) -> Num:
        return self.unit.binary("And", self, self.like(other))

    def __or__(self, other: Operand) -> Num:
        return self.unit.binary("Or", self, self.like(other))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Num:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Num:
        return self.like(other) / self

    def __xor__(self, other: Operand) -> Num:
        if self.type != i1:
            return (self | other) - (self & other)
        return ~self if self.like(other).known else (self | other) & ~(self & other)

    def __invert__(self) -> Num:
        return self.unit.invert(self)

    def __neg__(self) -> Num:
        return self * -1 if self.known is None else self.like(-self.known)

    def __lt__(self, other: Operand) -> Num:
        return self.unit.compare("LT", self, self.like(other))

    def __le__(self, other: Operand) -> Num:
        return self.unit.compare("LE", self, self.like(other))

    def __gt__(self, other: Operand) -> Num:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Num:
        return self.like(other) <= self

    def eq(self, other: Operand) -> Num:
        return self.unit.compare("EQ", self, self.like(other))

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth while compiling; use `where`")

    def max(self, other: Operand) -> Num:
        return self.unit.binary("Max", self, self.like(other))

    def min(self, other: Operand) -> Num:
        return self.unit.binary("Min", self, self.like(other))

    def __abs__(self) -> Num:
        return self.unit.unary("Abs", self) if is_float(self.type) else self.max(-self)

    def exp(self) -> Num:
        return self.unit.unary("Exp", self)

    def ln(self) -> Num:
        return self.unit.unary("Ln", self)

    def sqrt(self) -> Num:
        return self.unit.unary("Sqrt", self)

    def rounded(self, mode: str) -> Num:
        return self.unit.cast(self, f32, mode)

    def where(self, condition: Num, otherwise: Operand) -> Num:
        return self.unit.select(condition, self, self.like(otherwise))

    def bits_as(self, type: Attribute) -> Num:
        if isinstance(self.term, Lanes) or type == self.type:
            return Num(self.unit, self.term, type)
        return self.unit.scalar(arith.BitcastOp(self.term, type))


Operand = Num | float


class VectorUnit:
    """Records the steps of one strip of a statement. Each is marked in the IR by an anchor, among the scalar ops."""

    def __init__(self, builder: Builder, layout: DenseLayout) -> None:
        self.b, self.layout = builder, layout
        self.steps: dict[Operation, Step] = {}
        self.scratch: list[SSAValue] = []
        self.name: str | None = None
        """What to call the scratch that is needed next."""
        self._is_exact = False
        self._made: dict[object, Lanes] = {}
        self._first = builder.add(arith.ConstantOp(IntegerAttr(0, i32)))
        self._loop: tuple[Operation, dict[object, Lanes]] | None = None

    @contextmanager
    def exactly(self) -> Iterator[None]:
        """In here, Exp, Sqrt and Div take their most accurate forms."""
        self._is_exact = True
        yield
        self._is_exact = False

    def accuracy(self, function: str) -> dict[str, str]:
        return {"mode": "EXACT"} if self._is_exact and function in vector.WITH_EXACT_FORM else {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is made in here is not reused afterwards."""
        made, self._made = self._made, dict(self._made)
        yield
        self._made = made

    @contextmanager
    def inside(self, block: Block, loop: Operation | None = None) -> Iterator[None]:
        outermost = self._loop
        if loop is not None and outermost is None:
            self._loop = loop, self._made
        with self.b.inside(block), self.scope():
            yield
        self._loop = outermost

    @contextmanager
    def before_loops(self) -> Iterator[None]:
        """For steps that depend on nothing but constants."""
        builder, made = self.b, self._made
        if self._loop is not None:
            self.b, self._made = Builder.before(self._loop[0]), self._loop[1]
        yield
        self.b, self._made = builder, made

    def new_tile(self, lanes: Lanes) -> SSAValue:
        count = self.layout.bytes(lanes) // bytes_of(lanes.element)
        tile_type = BufType([count], lanes.element, "ub", LayoutAttr(Layout.panels([count], count)))
        self.scratch.append(Builder.before(self._first).alloc(tile_type, lanes.name or "scratch"))
        return self.scratch[-1]

    def variable(self, shape: Shape, type: Attribute) -> Array:
        """Scratch that can be written more than once."""
        lanes = self.lanes(shape, type)
        return self.layout.array(lanes, self.new_tile(lanes))

    def lanes(self, shape: Shape, type: Attribute, *, blocked: bool = False) -> Lanes:
        element = i8 if type == i1 else type
        return Lanes(shape, 0 if type == i1 else bytes_of(type), element, self.name, blocked)

    def fixed(self, array: Array, type: Attribute) -> Lanes:
        return Lanes(array.shape, array.size, type, fixed=True, array=array)

    def step(
        self,
        op_type: type[vector.VectorOp],
        result: Lanes,
        inputs: tuple[Lanes, ...] = (),
        scalar: SSAValue | None = None,
        **settings: str,
    ) -> Lanes:
        """Gives `result`, or the result of an earlier step that did the same."""
        settings = {"function": next(iter(op_type.FUNCTIONS)), **settings}
        settings |= self.accuracy(settings["function"])
        key = (op_type, result.shape, result.blocked, inputs, scalar, *settings.items())
        if key in self._made and not result.fixed:
            return self._made[key]
        anchor = self.b.add(arith.ConstantOp(IntegerAttr(0, i32)))
        self.steps[anchor] = Step(op_type, settings, result, inputs, scalar, anchor)
        if not result.fixed:
            self._made[key] = result
        return result

    def constant(self, number: float, type: Attribute) -> Num:
        return Num(self, self.b.constant(float(number) if is_float(type) else number, type), type)

    def scalar(self, op: Operation) -> Num:
        value = self.b.pure(op)
        return Num(self, value, value.type)

    def ramp(self, axis: Axis, type: Attribute) -> Num:
        return Num(self, self.step(vector.RampOp, self.lanes((axis,), type), type=str(type)), type)

    def load(self, array: Array, type: Attribute) -> Num:
        """The present contents of an array whose rows start on blocks. An i8 comes as f16, since Copy has no i8."""
        source = self.fixed(array, type)
        if type == i8:
            return self.cast(Num(self, source, i8), f16)
        return Num(self, self.step(vector.CopyLanesOp, self.lanes(array.shape, type), (source,), type=str(type)), type)

    def store(self, array: Array, value: Num) -> None:
        """An i8 is given as f16, and an i64 as i32."""
        dest = self.fixed(array, value.type)
        if array.size == 1:
            source = self._operand(value, array.shape)
            self.step(vector.CastOp, dest, (source,), type="i8", source_type="f16", mode="NONE")
        elif array.size == 8:
            self.step(
                vector.CastOp, dest, (self.dense(value, array.shape),), type="i64", source_type="i32", mode="NONE"
            )
        else:
            self._move(dest, value)

    def _move(self, dest: Lanes, value: Num) -> Lanes:
        if isinstance(value.term, SSAValue):
            return self.step(vector.DuplicateOp, dest, (), value.term, type=str(value.type))
        return self.step(vector.CopyLanesOp, dest, (self._operand(value, dest.shape),), type=str(value.type))

    def _operand(self, value: Num, shape: Shape) -> Lanes:
        """`value` as an instruction with strides can read it."""
        if isinstance(value.term, SSAValue):
            return self._move(self.lanes((), value.type, blocked=True), value)
        if value.shape[-1:] == shape[-1:]:
            return value.term
        value.term.dense = True
        spread = self.lanes(value.shape, value.type, blocked=True)
        spread.name = value.term.name and f"{value.term.name}_blocks"
        return self.step(vector.BroadcastBlocksOp, spread, (value.term,), type=str(value.type))

    def dense(self, value: Num, shape: Shape) -> Lanes:
        """`value` with all of `shape`, as an instruction without strides can read it."""
        lanes = value.term
        if isinstance(lanes, SSAValue) or lanes.shape != shape:
            if value.type == i1:
                ones = self.constant(1, f32).where(value, 0)
                return self.dense(Num(self, self.dense(ones, shape), f32) > 0, shape)
            lanes = self._move(self.lanes(shape, value.type), value)
        lanes.dense = True
        return lanes

    def unary(self, function: str, x: Num) -> Num:
        if isinstance(x.term, SSAValue):
            return self.scalar(_UNARY_ON_SCALARS[function](x.term))
        result = self.lanes(x.shape, x.type)
        return Num(self, self.step(vector.UnaryOp, result, (x.term,), function=function, type=str(x.type)), x.type)

    def invert(self, x: Num) -> Num:
        if isinstance(x.term, SSAValue):
            return self.scalar(arith.XOrIOp(x.term, self.b.constant(-1, x.type)))
        result = self.lanes(x.shape, x.type)
        return Num(self, self.step(vector.UnaryOp, result, (x.term,), function="Not", type="u16"), x.type)

    def binary(self, function: str, x: Num, y: Num) -> Num:
        if isinstance(x.term, SSAValue):
            if isinstance(y.term, SSAValue):
                return self.scalar(_ON_SCALARS[function][not is_float(x.type)](x.term, y.term))
            if function != "Div":
                return -y + x if function == "Sub" else self.binary(function, y, x)
        shape, type = union(x.shape, y.shape), x.type
        if isinstance(y.term, SSAValue) and function == "Sub":
            return x + (-y if y.known != -(2**31) or is_float(type) else y)
        if isinstance(y.term, SSAValue) and f"{function}s" in vector.BinaryScalarOp.FUNCTIONS:
            neutral = type == i32 and (function, y.known) in (("Add", 0), ("Mul", 1))
            return x if neutral else self._with_scalar(f"{function}s", x, y.term, str(type))
        inputs = tuple((self.dense if type == i1 else self._operand)(value, shape) for value in (x, y))
        seen_as = "u16" if function in ("And", "Or") else str(type)
        result = self.step(vector.BinaryOp, self.lanes(shape, type), inputs, function=function, type=seen_as)
        return Num(self, result, type)

    def _with_scalar(self, function: str, x: Num, scalar: SSAValue, seen_as: str) -> Num:
        assert isinstance(x.term, Lanes)
        result = self.lanes(x.shape, x.type)
        result = self.step(vector.BinaryScalarOp, result, (x.term,), scalar, function=function, type=seen_as)
        return Num(self, result, x.type)

    def shift_count(self, count: SSAValue | int) -> SSAValue:
        known = count if isinstance(count, int) else constant_int(count)
        if known is not None:
            return self.b.constant(min(known % 2**32, 32), i32)
        assert isinstance(count, SSAValue)
        return self.b.pure(arith.MinUIOp(count, self.b.constant(32, i32)))

    def shift(self, x: Num, count: SSAValue | int, direction: str, *, signed: bool = False) -> Num:
        """An i32, "Left" or "Right". A count above 31 shifts everything out."""
        bits = self.shift_count(count)
        lanes = x if isinstance(x.term, Lanes) else Num(self, self.dense(x, ()), i32)
        return self._with_scalar(f"Shift{direction}", lanes, bits, "i32" if signed else "u32")

    def cast(self, x: Num, type: Attribute, mode: str = "NONE") -> Num:
        """One Cast, between types that the unit joins directly."""
        if isinstance(x.term, SSAValue) and x.type == type:
            return self.scalar(_UNARY_ON_SCALARS[mode](x.term))
        if isinstance(x.term, SSAValue) and is_float(type):
            widens = arith.ExtFOp if type == f32 else arith.TruncFOp
            return self.scalar((widens if is_float(x.type) else arith.SIToFPOp)(x.term, type))  # type: ignore[arg-type]
        source = x.term if isinstance(x.term, Lanes) else self.dense(x, ())
        result = self.lanes(x.shape, type)
        result = self.step(vector.CastOp, result, (source,), type=str(type), source_type=str(x.type), mode=mode)
        return Num(self, result, type)

    def compare(self, mode: str, x: Num, y: Num) -> Num:
        """LT, LE or EQ; false for NaN."""
        if isinstance(x.term, SSAValue) and isinstance(y.term, SSAValue):
            if is_float(x.type):
                return self.scalar(arith.CmpfOp(x.term, y.term, f"o{mode.lower()}"))
            return self.scalar(arith.CmpiOp(x.term, y.term, "eq" if mode == "EQ" else f"s{mode.lower()}"))
        if x.type == i32 and mode != "EQ":  # the unit only tells whether integers are equal
            return x.min(y).eq(x) if mode == "LE" else ~(y <= x)
        if isinstance(x.term, SSAValue):
            mode, x, y = MIRRORED[mode], y, x
        shape = union(x.shape, y.shape)
        result, settings = self.lanes(shape, i1), {"type": str(x.type), "mode": mode}
        inputs = tuple(self.dense(side, shape) for side in (x, y) if isinstance(side.term, Lanes))
        for side in inputs:
            side.compared = True
        if isinstance(y.term, SSAValue):
            return Num(self, self.step(vector.CompareScalarOp, result, inputs, y.term, **settings), i1)
        return Num(self, self.step(vector.CompareOp, result, inputs, None, **settings), i1)

    def select(self, condition: Num, chosen: Num, otherwise: Num) -> Num:
        type, terms = chosen.type, [value.term for value in (condition, chosen, otherwise)]
        if condition.known is not None:
            return chosen if condition.known else otherwise
        if len(scalars := [term for term in terms if isinstance(term, SSAValue)]) == 3:
            return self.scalar(arith.SelectOp(*scalars))
        if type == i1:
            return (condition & chosen) | (~condition & otherwise)
        if isinstance(chosen.term, SSAValue) and isinstance(otherwise.term, Lanes):
            condition, chosen, otherwise = ~condition, otherwise, chosen
        shape = union(condition.shape, chosen.shape, otherwise.shape)
        result, seen_as = self.lanes(shape, type), f16 if type in (f16, bf16) else f32
        inputs = self.dense(condition, shape), self.dense(chosen, shape)
        result.dense = True
        if isinstance(otherwise.term, SSAValue) and (type == seen_as or (type == i32 and otherwise.known == 0)):
            scalar = otherwise.term if type == seen_as else self.b.constant(0.0, seen_as)
            return Num(self, self.step(vector.SelectScalarOp, result, inputs, scalar, type=str(seen_as)), type)
        result = self.step(vector.SelectOp, result, (*inputs, self.dense(otherwise, shape)), type=str(seen_as))
        return Num(self, result, type)

    def gather(self, tile: SSAValue, type: Attribute, addresses: Num, base: SSAValue) -> Num:
        """The elements that lie `base + addresses` bytes into a tile."""
        inputs = self.fixed(Array.whole(tile), type), self.dense(addresses, addresses.shape)
        return Num(
            self, self.step(vector.GatherOp, self.lanes(addresses.shape, type), inputs, base, type=str(type)), type
        )

    def reduce_lanes(self, mode: str, x: Num) -> Num:
        """Reduces the last axis, which has at most a repeat of f32."""
        assert isinstance(x.term, Lanes)
        result = self.lanes(x.shape[:-1], f32)
        return Num(self, self.step(vector.ReduceRepeatOp, result, (x.term,), type="f32", mode=mode), f32)

    def reduce_blocks(self, mode: str, x: Num) -> Num:
        """Reduces each block of f32. The last axis is either one block, and then goes, or whole repeats."""
        assert isinstance(x.term, Lanes)
        *rows, lanes = x.shape
        blocks = lanes.extent * 4 // BLOCK_BYTES
        result = self.lanes((*rows, *[Axis(lanes.number, blocks)] * (blocks > 1)), f32)
        return Num(self, self.step(vector.ReduceBlocksOp, result, (x.term,), type="f32", mode=mode), f32)
