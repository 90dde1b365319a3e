"""Records a statement as operations on registers, each with the axes that it varies along. `loops.py` nests them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xdsl.dialects import math
from xdsl.dialects.builtin import f32, i1, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.dialects.ascend.registers import WITH_FAST_FORM
from tilemlir.ir.builder import Builder, is_float
from tilemlir.ir.fast_math import may_approximate
from tilemlir.lowering.ascend.select.vector.arrays import Axis, DenseLayout, Lanes, Shape, union
from tilemlir.lowering.ascend.select.vector.unit import MIRRORED, Num, VectorUnit

_WITH_SCALAR = ("Add", "Mul", "Max", "Min")


@dataclass(frozen=True)
class Address:
    """In elements of `tile`: `start`, plus a multiple of each axis."""

    tile: SSAValue
    start: SSAValue
    multiples: Mapping[Axis, int] = field(default_factory=dict)
    room: float = 0
    """At least so many elements of the tile lie behind that of the last point."""


@dataclass(eq=False)
class Node:
    """A call of `ascend.reg`, or one of: load, gather, store, barrier, ramp, fold. Its shape says where it stands."""

    function: str
    result: Lanes
    type: Attribute
    inputs: tuple[Lanes | SSAValue, ...]
    origin: Operation
    mode: str = ""
    address: Address | None = None


class RegisterUnit(VectorUnit):
    """What is the same for all points is still left to the scalar unit, which computes it before the function."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder, DenseLayout(1))
        self.nodes: dict[Lanes, Node] = {}
        """By their results, in program order."""
        self._known: dict[object, Num] = {}

    def add(
        self, function: str, type: Attribute, *inputs: Num, shape: Shape, mode: str = "", address: Address | None = None
    ) -> Num:
        terms = tuple(self._as_typed(value).term for value in inputs)
        result = self.lanes(shape, type)
        self.nodes[result] = Node(function, result, type, terms, self.b.origin, mode, address)
        return Num(self, result, type)

    def compute(self, function: str, type: Attribute, *inputs: Num, mode: str = "", along: Shape = ()) -> Num:
        mode = self.accuracy(function).get("mode", mode)
        if function in WITH_FAST_FORM and type == f32 and not mode and may_approximate(self.b.origin):
            mode = "FAST"
        key = (function, type, mode, along, *((value.term, value.type) for value in inputs))
        if key not in self._known:
            shape = union(along, *(value.shape for value in inputs))
            self._known[key] = self.add(function, type, *inputs, shape=shape, mode=mode)
        return self._known[key]

    def _as_typed(self, x: Num) -> Num:
        if isinstance(x.term, SSAValue) or (held := self.nodes[x.term].type) == x.type:
            return x
        return self.compute("Bits", x.type, Num(self, x.term, held))

    def sources(self, x: Num) -> Iterator[Lanes]:
        """The registers from which `x` is computed, itself included."""
        stack, seen = [x.term], set()
        while stack:
            if isinstance(term := stack.pop(), Lanes) and term not in seen:
                seen.add(term)
                stack += self.nodes[term].inputs
                yield term

    def register(self, x: Num) -> Num:
        if isinstance(x.term, Lanes):
            return x
        if x.type == i1:
            return self.register(self.constant(1, i32).where(x, 0)).eq(1)
        return self.compute("Duplicate", x.type, x)

    def ramp(self, axis: Axis, type: Attribute) -> Num:
        whole = self.compute("ramp", i32, along=(axis,))
        return whole if type == i32 else self.cast(whole, type, "RINT")

    def unary(self, function: str, x: Num) -> Num:
        if isinstance(x.term, SSAValue):
            return super().unary(function, x)
        made, origin = self.nodes[x.term], self.b.origin
        # The manual gives it the accuracy of Sub and then Exp, but other results where an operand is -inf.
        if (function, made.function, made.type) == ("Exp", "Sub", f32) and _is_fast_exp(origin):
            return self.compute("ExpSub", f32, *(Num(self, term, f32) for term in made.inputs))
        return self.compute(function, x.type, x)

    def invert(self, x: Num) -> Num:
        return super().invert(x) if _are_scalars(x) else self.compute("Not", x.type, x)

    def binary(self, function: str, x: Num, y: Num) -> Num:
        if _are_scalars(x, y):
            return super().binary(function, x, y)
        if function in _WITH_SCALAR and (_are_scalars(x) or _are_scalars(y)):
            x, y = (y, x) if _are_scalars(x) else (x, y)
            neutral = x.type == i32 and (function, y.known) in (("Add", 0), ("Mul", 1))
            return x if neutral else self.compute(f"{function}s", x.type, x, y)
        return self.compute(function, x.type, self.register(x), self.register(y))

    def shift(self, x: Num, count: SSAValue | int, direction: str, *, signed: bool = False) -> Num:
        bits = Num(self, self.shift_count(count), i32)
        mode = "" if signed else "UNSIGNED"
        return self.compute(f"Shift{direction}s", i32, self.register(x), bits, mode=mode)

    def cast(self, x: Num, type: Attribute, mode: str = "NONE") -> Num:
        if _are_scalars(x) and (x.type == type or is_float(type)):
            return super().cast(x, type, mode)
        function = "Truncate" if x.type == type == f32 else "Cast"
        return self.compute(function, type, self.register(x), mode="" if mode == "NONE" else mode)

    def compare(self, mode: str, x: Num, y: Num) -> Num:
        if _are_scalars(x, y):
            return super().compare(mode, x, y)
        if _are_scalars(x):
            mode, x, y = MIRRORED[mode], y, x
        return self.compute("Compares" if _are_scalars(y) else "Compare", i1, x, y, mode=mode)

    def select(self, condition: Num, chosen: Num, otherwise: Num) -> Num:
        if condition.known is not None or chosen.type == i1 or _are_scalars(condition, chosen, otherwise):
            return super().select(condition, chosen, otherwise)
        return self.compute("Select", chosen.type, *map(self.register, (chosen, otherwise, condition)))


def _is_fast_exp(op: Operation) -> bool:
    return isinstance(op, math.ExpOp) and may_approximate(op)


def _are_scalars(*values: Num) -> bool:
    return all(isinstance(value.term, SSAValue) for value in values)
