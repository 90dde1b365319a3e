"""Runs the one operation that the vector unit cannot, for each point, between the vector steps around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import bf16, f16, f32, i1, i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilemlir.dialects.tile import LoadOp, ParallelOp, StoreOp
from tilemlir.ir.builder import Builder, index, is_float
from tilemlir.lowering.ascend.select.vector.arithmetic import signed, to_float
from tilemlir.lowering.ascend.select.vector.arrays import Array, Axis, Shape, union
from tilemlir.lowering.ascend.select.vector.indices import Index, fits_i32
from tilemlir.lowering.ascend.select.vector.unit import Num, VectorUnit
from tilemlir.lowering.c_scalars import bits_of
from tilemlir.targets.ascend import FP8

# With longer ones, computing them again in each scalar loop costs more than the vector steps between them save.
_DEEPEST_RECIPE = 64


class Unvectorisable(Exception):
    """Not even a part of the statement can use the vector unit. The message is the cause."""

    def __init__(self, cause: str, at: Operation | None = None) -> None:
        super().__init__(cause)
        self.at = at


@dataclass(frozen=True, eq=False)
class Recipe:
    """A value that lanes cannot hold, such as a 64-bit quotient. Each scalar loop that needs it computes it again."""

    op: Operation
    operands: tuple[Value, ...]
    cause: str
    low_bits: Index | None = None
    """The value modulo 2^32, where that is known."""

    def __post_init__(self) -> None:
        if self.depth > _DEEPEST_RECIPE or not FP8.isdisjoint(self.op.operand_types):
            raise Unvectorisable(self.cause, self.op)

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands if isinstance(operand, Recipe)), default=0)

    @cached_property
    def shape(self) -> Shape:
        return union(*map(shape_of_value, self.operands))


Value = SSAValue | Num | Index | Recipe
"""A plain `SSAValue` is the same for all points."""


def shape_of_value(value: Value) -> Shape:
    return () if isinstance(value, SSAValue) else value.shape


def _ingredients(values: Sequence[Value]) -> Iterator[Value]:
    """These values, with each recipe among them replaced, once, by what it is made from."""
    seen: set[Recipe] = set()
    stack = list(reversed(values))
    while stack:
        if not isinstance(value := stack.pop(), Recipe):
            yield value
        elif value not in seen:
            seen.add(value)
            stack += reversed(value.operands)


def convert_scalar(b: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """Between two floats, or two signed integers."""
    if value.type == type:
        return value
    if index in (value.type, type):
        return b.wrap(value).to(type).value
    widens = bits_of(type) > bits_of(value.type)
    op = (arith.TruncFOp, arith.ExtFOp)[widens] if is_float(type) else (arith.TruncIOp, arith.ExtSIOp)[widens]
    return b.pure(op(value, type))  # type: ignore[arg-type]


class ScalarLoops:
    def __init__(self, unit: VectorUnit, engine: str) -> None:
        self._unit, self._engine = unit, engine
        self.made: list[tuple[ParallelOp, Operation, str, Shape]] = []
        """Each loop, the op that needs it, why, and its points."""

    def run(
        self,
        cause: str,
        inputs: Sequence[tuple[Value, Attribute]],
        compute: Callable[[list[SSAValue]], Sequence[SSAValue]],
        results: Sequence[Attribute],
        active: Num | None,
        points: Shape = (),
    ) -> list[Num]:
        """Calls `compute` to write the body, which runs where `active` holds. Integer results must fit in an i32."""
        unit, b = self._unit, self._unit.b
        if FP8 & {*results, *(type for _, type in inputs)}:  # lanes hold only its bits
            raise Unvectorisable(cause, b.origin)
        inputs = [*inputs, (active, i1)] if active is not None else inputs
        shape = union(points, *(shape_of_value(value) for value, _ in inputs))
        spilled: dict[Value, Array] = {}
        for value in _ingredients([value for value, _ in inputs]):
            self._spill(value, spilled)
        outputs = [unit.variable(shape, f32 if is_float(type) else i32) for type in results]
        loop = b.add(ParallelOp([axis.extent for axis in shape] or [1]), self._engine)
        self.made.append((loop, b.origin, cause, shape))
        point = _Point(b, dict(zip(shape, loop.indices, strict=False)), spilled)
        body = loop.body.block
        with b.inside(body):
            if active is not None:
                body = Block([scf.YieldOp()])
                b.add(scf.IfOp(point.read(active, i1), [], Region(body)))
            with b.inside(body):
                operands = [point.read(value, type) for value, type in inputs[: len(inputs) - (active is not None)]]
                for result, output in zip(compute(operands), outputs, strict=True):
                    wide = convert_scalar(b, result, f32 if is_float(result.type) else i32)
                    b.add(StoreOp(wide, output.tile, [point.position(output)]))
        return [self._reload(output, type) for output, type in zip(outputs, results, strict=True)]

    def _spill(self, value: Value, spilled: dict[Value, Array]) -> None:
        """Puts the lanes that `value` needs where the scalar unit can load them, as f32 or i32."""
        if isinstance(value, Index) and value.rest is not None:
            assert fits_i32(value.rest_bounds)
            self._spill(value.rest, spilled)
        elif isinstance(value, Num) and not isinstance(value.term, SSAValue) and value not in spilled:
            wide = to_float(value, f32) if is_float(value.type) else signed(value)
            spilled[value] = self._unit.variable(wide.shape, wide.type)
            self._unit.store(spilled[value], wide)

    def _reload(self, output: Array, type: Attribute) -> Num:
        value = self._unit.load(output, f32 if is_float(type) else i32)
        return to_float(value, type) if type in (f16, bf16) else value.eq(-1) if type == i1 else value


@dataclass
class _Point:
    """One point of a scalar loop."""

    b: Builder
    counters: dict[Axis, SSAValue]
    spilled: dict[Value, Array]
    computed: dict[Recipe, SSAValue] = field(default_factory=dict)

    def position(self, array: Array) -> SSAValue:
        position = self.b.wrap(0)
        for axis in array.shape:
            position += self.b.wrap(self.counters[axis]) * (array.stride(axis) // array.size)
        return position.value

    def read(self, value: Value, type: Attribute) -> SSAValue:
        b = self.b
        if isinstance(value, Recipe):
            if value not in self.computed:
                copy = value.op.clone()
                pairs = zip(value.operands, copy.operands, strict=True)
                copy.operands = [self.read(new, old.type) for new, old in pairs]
                self.computed[value] = b.pure(copy)
            return self.computed[value]
        if isinstance(value, Index):
            total = value.uniform + (0 if value.rest is None else self.read(value.rest, index))
            for axis, multiple in value.multiples.items():
                total += b.wrap(self.counters[axis]) * multiple
            return total.to(type).value
        if isinstance(value, SSAValue):
            return value
        if isinstance(value.term, SSAValue):
            return convert_scalar(b, value.term, type)
        array = self.spilled[value]
        return convert_scalar(b, b.pure(LoadOp(array.tile, [self.position(array)])), type)
