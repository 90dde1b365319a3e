"""Compiles the scalar body of a `tile.parallel` into steps for all points of one strip.

What is the same for all points stays scalar code, loops and branches included. A branch that differs between points
runs both sides under a mask. An op that the vector unit lacks gets a scalar loop of its own, over only the axes that
its operands vary along.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith, math, scf
from xdsl.dialects.builtin import MemRefType, f32, f64, i1, i8, i32, i64
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue

from tilemlir.analysis.accesses import accesses, root_of, statement_of
from tilemlir.analysis.loops import Loop, alternatives, condition_of, normal_while, yielded
from tilemlir.analysis.ranges import Range, Ranges
from tilemlir.analysis.scalars import dependencies, steering
from tilemlir.analysis.structure import blocks_of
from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import LoadOp, StoreOp, constant_int, marks
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, predicate_of, terminator
from tilemlir.ir.builder import index, is_float, named
from tilemlir.lowering.ascend.select.vector import arithmetic, fp8
from tilemlir.lowering.ascend.select.vector.arithmetic import LANE_TYPES, held_type
from tilemlir.lowering.ascend.select.vector.arrays import Array, Shape, union
from tilemlir.lowering.ascend.select.vector.indices import Index, fits_i32
from tilemlir.lowering.ascend.select.vector.memory import TileMemory
from tilemlir.lowering.ascend.select.vector.scalar_loops import (
    Recipe,
    ScalarLoops,
    Unvectorisable,
    Value,
    convert_scalar,
    shape_of_value,
)
from tilemlir.lowering.ascend.select.vector.unit import Num, VectorUnit
from tilemlir.targets.ascend import FP8

TOO_WIDE = "a lane of the vector unit has at most 32 bits"
_WIDE = (index, i64)
_QUOTIENTS = (arith.DivSIOp, arith.DivUIOp, arith.FloorDivSIOp)
_REMAINDERS = (arith.RemSIOp, arith.RemUIOp)
_SHIFTS = (arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp)
_INTEGER_CASTS = (arith.IndexCastOp, arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp)
# The low bits of their results depend only on the low bits of their operands.
_MODULAR = (arith.MuliOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp, arith.SelectOp)
_SIGNED = (arith.MinSIOp, arith.MaxSIOp, arith.ShRSIOp, arith.SIToFPOp, arith.CmpiOp, math.AbsIOp)
_UNSIGNED = (arith.MinUIOp, arith.MaxUIOp, arith.ShRUIOp, arith.UIToFPOp)


def _behind(value: SSAValue, op: Operation) -> set[SSAValue]:
    """What `value` depends on within `op`, and what that takes from outside."""
    return dependencies([value], stops_at=lambda needed: not op.is_ancestor(needed.owner))


def _is_far_from_wrapping(bounds: Range) -> bool:
    """An i64 wraps and an `Index` does not, so only such a one can be taken apart and compared by subtracting."""
    return max(-bounds.low, bounds.high) < 2**61


class Body:
    def __init__(self, unit: VectorUnit, ranges: Ranges, scalar_engine: str, written: set[SSAValue]) -> None:
        """`written` are the memrefs that the launch writes."""
        self.unit, self.memory, self.loops = unit, TileMemory(unit, ranges), ScalarLoops(unit, scalar_engine)
        self.computes_floats = False
        self._ranges, self._scalar_engine, self._written = ranges, scalar_engine, written
        self._values: dict[SSAValue, Value] = {}
        self._known_bounds: dict[SSAValue, Range] = {}
        self.points: Shape = ()
        self._active: Num | None = None
        self._nested = False

    def compile(self, block: Block, point: Mapping[SSAValue, Value]) -> None:
        self._values.update(point)
        self.points = union(*map(shape_of_value, point.values()))
        self._block(block)

    def _block(self, block: Block) -> None:
        outer = self.unit.b.origin
        for op in list(block.ops)[:-1]:
            self.unit.b.origin = op
            self.unit.name = op.results[0].name_hint if op.results else None
            self._values.update(zip(op.results, self._op(op), strict=True))
        self.unit.b.origin = outer

    def _op(self, op: Operation) -> Sequence[Value]:
        match op:
            case LoadOp():
                return [self._load(op)]
            case StoreOp():
                return self._store(op)
            case scf.IfOp():
                return self._uniform_control(op) if self._is_uniform(op.cond) else self._masked_branch(op)
            case scf.ForOp() | scf.WhileOp():
                cause = self._why_points_part(op)
                return self._uniform_control(op) if cause is None else self._in_scalar_loop(op, cause)
        if all(map(self._is_uniform, op.operands)) and not self._may_trap(op):
            return self._copy(op).results
        operands = tuple(map(self._get, op.operands))
        found = self._compute(op) if len(op.results) == 1 else None
        if isinstance(found, Index) and not fits_i32(found.rest_bounds):
            return [Recipe(op, operands, f"{name_of(op.results[0])} may need more than 32 bits", found)]
        if found is not None:
            return [found]
        cause = next((value.cause for value in operands if isinstance(value, Recipe)), None) or self._lack(op)
        if len(op.results) == 1 and not self._is_storable(op.results[0]):
            return [Recipe(op, operands, cause)]
        return self._in_scalar_loop(op, cause)

    def _lack(self, op: Operation) -> str:
        if isinstance(op, INTEGER_DIVISIONS):
            return "the vector unit has no integer division"
        if any(value.type in _WIDE for value in op.operands):
            return f"the operands of this {op.name} may need more than the 32 bits of a lane"
        odd = next((value.type for value in (*op.operands, *op.results) if value.type not in LANE_TYPES), None)
        return f"the vector unit has no {op.name}" + ("" if odd is None else f" for {odd}")

    # Values

    def _get(self, value: SSAValue) -> Value:
        return self._values.get(value, value)

    def _is_uniform(self, value: SSAValue) -> bool:
        return isinstance(self._get(value), SSAValue)

    def _may_trap(self, op: Operation) -> bool:
        """Whether it would be wrong to run `op` just once, when perhaps no point is active."""
        if self._active is None:
            return False
        if isinstance(op, LoadOp):
            return op.source in self._written or not isinstance(op.source.type, MemRefType)
        return isinstance(op, INTEGER_DIVISIONS) and self._ranges[op.operands[1]].low <= 0

    def _bounds(self, value: SSAValue) -> Range:
        seen, stack, leaves = {value}, [value], []
        while stack:
            if (top := stack.pop()) in self._known_bounds or (choices := alternatives(top)) is None:
                leaves.append(self._known_bounds.get(top) or self._ranges[top])
            else:
                stack += [other for other in choices if other not in seen]
                seen.update(choices)
        self._known_bounds[value] = Range(min(leaf.low for leaf in leaves), max(leaf.high for leaf in leaves))
        return self._known_bounds[value]

    def _is_storable(self, value: SSAValue) -> bool:
        return fits_i32(self._bounds(value)) if value.type in _WIDE else value.type in LANE_TYPES

    def _num(self, value: SSAValue) -> Num | None:
        """As lanes hold it; of a 64-bit integer, the low 32 bits."""
        found = self._get(value)
        if isinstance(found, Num):
            return found
        if value.type in _WIDE:
            wide = self._index(value)
            return None if wide is None else wide.low_bits()
        if not isinstance(found, SSAValue) or value.type not in LANE_TYPES:
            return None
        if value.type in FP8:
            return self._uniform_fp8(found)
        type, known = held_type(value.type), constant_int(found)
        if known is not None:
            return self.unit.constant(known, type)
        return Num(self.unit, convert_scalar(self.unit.b, found, type), type)

    def _uniform_fp8(self, scalar: SSAValue) -> Num:
        return Num(self.unit, convert_scalar(self.unit.b, self.unit.b.pure(arith.BitcastOp(scalar, i8)), i32), i32)

    def _index(self, value: SSAValue) -> Index | None:
        found = self._get(value)
        if isinstance(found, SSAValue):
            return Index.of(self.unit, found)
        if isinstance(found, Num):
            return Index(self.unit, rest=arithmetic.signed(found), rest_bounds=self._ranges[value])
        return found.low_bits if isinstance(found, Recipe) else found

    def _held(self, value: SSAValue) -> Num:
        """A value that `_is_storable`."""
        if (found := self._num(value)) is not None:
            return found
        recipe = self._get(value)
        assert isinstance(recipe, Recipe)
        return self.loops.run(recipe.cause, [(recipe, value.type)], lambda same: same, [value.type], self._active)[0]

    def _as_value(self, held: Num, value: SSAValue) -> Value:
        return Index(self.unit, rest=held, rest_bounds=self._bounds(value)) if value.type in _WIDE else held

    def _copy(self, op: Operation) -> Operation:
        """`op` once for all points, which agree on its operands."""
        operands = [self._get(operand) for operand in op.operands]
        mapping = {old: new for old, new in zip(op.operands, operands, strict=True) if isinstance(new, SSAValue)}
        return self.unit.b.add(op.clone(mapping))

    # Arithmetic

    def _compute(self, op: Operation) -> Value | None:
        result = op.results[0]
        if isinstance(op, (*_QUOTIENTS, *_REMAINDERS)):
            return self._divide(op)
        if any(value.type in _WIDE for value in (*op.operands, result)):
            return self._compute_wide(op)
        operands = [found for operand in op.operands if (found := self._num(operand)) is not None]
        if len(operands) != len(op.operands) or result.type not in LANE_TYPES:
            return None
        source, first = op.operands[0].type, op.operands[0].owner
        self.computes_floats |= is_float(source) or is_float(result.type)
        if FP8 & {*op.operand_types, result.type}:
            return self._compute_fp8(op, operands)
        if isinstance(op, arith.SIToFPOp) and (half := self.memory.half_of(operands[0])) is not None:
            return arithmetic.to_float(half, result.type)
        if isinstance(op, arith.FPToSIOp):
            is_rounded = isinstance(first, math.RoundEvenOp)
            x, mode = (self._held(first.operands[0]), "RINT") if is_rounded else (operands[0], "TRUNC")  # type: ignore[union-attr]
            whole = arithmetic.to_integer(x, result.type, mode)
            if result.type == i8 and x.shape:
                self.memory.rounded[whole] = x, mode
            return whole
        return arithmetic.compute(op, operands, source, result.type, self._ranges[op.operands[-1]])

    def _compute_fp8(self, op: Operation, operands: Sequence[Num]) -> Num | None:
        return fp8.compute(op, operands)

    def _divide(self, op: Operation) -> Value | None:
        dividend, divisor = self._index(op.operands[0]), constant_int(op.operands[1])
        if dividend is None or divisor is None or (parts := dividend.divided(divisor, self._ranges)) is None:
            return None
        part = parts[isinstance(op, _REMAINDERS)]
        return part if op.results[0].type in _WIDE else part.low_bits()

    def _compute_wide(self, op: Operation) -> Value | None:
        result, source = op.results[0], op.operands[0]
        if isinstance(op, _INTEGER_CASTS):
            return self._cast_wide(op, source, result)
        if any(
            value.type == i64 and not _is_far_from_wrapping(self._bounds(value)) for value in (*op.operands, result)
        ):
            return None
        sides = [found for value in op.operands if value.type in _WIDE and (found := self._index(value)) is not None]
        if len(sides) != sum(value.type in _WIDE for value in op.operands):
            return None
        match op, [side.known for side in sides]:
            case arith.AddiOp(), _:
                return sides[0] + sides[1]
            case arith.SubiOp(), _:
                return sides[0] - sides[1]
            case arith.MuliOp(), [int(factor), _]:
                return sides[1] * factor
            case arith.MuliOp(), [_, int(factor)]:
                return sides[0] * factor
            case arith.ShLIOp(), [_, int(bits)] if 0 <= bits < 32:
                return sides[0] * (1 << bits)
        bounds = [self._bounds(value) for value in op.operands if value.type in _WIDE]
        narrow, natural = all(map(fits_i32, bounds)), all(found.low >= 0 for found in bounds)
        if isinstance(op, arith.CmpiOp) and not (narrow and any(side.rest is not None for side in sides)):
            return self._compare_wide(op, sides[0], sides[1], natural)
        if isinstance(op, arith.MinSIOp | arith.MaxSIOp) and not narrow:
            if (shortfall := (sides[0] - sides[1]).below_zero()) is None:
                return None
            return sides[1] + shortfall if isinstance(op, arith.MinSIOp) else sides[0] - shortfall
        shifts_little = not isinstance(op, _SHIFTS) or bounds[1].low >= 0
        exact = narrow and shifts_little and (isinstance(op, _SIGNED) or (natural and isinstance(op, _UNSIGNED)))
        operands = [low for operand in op.operands if (low := self._num(operand)) is not None]
        if not (exact or isinstance(op, _MODULAR)) or len(operands) != len(op.operands):
            return None
        if result.type not in (*_WIDE, *LANE_TYPES) or result.type in FP8:
            return None
        held = arithmetic.compute(op, operands, i32, i32 if result.type in _WIDE else result.type, bounds[-1])
        return None if held is None else self._as_value(held, result)

    def _cast_wide(self, op: Operation, source: SSAValue, result: SSAValue) -> Value | None:
        if source.type in _WIDE and result.type in _WIDE:
            return self._index(source)
        if (low := self._num(source)) is None:
            return None
        if source.type in _WIDE:
            return arithmetic.wrapped(low, result.type)
        if not isinstance(op, arith.ExtUIOp):
            return Index(self.unit, rest=arithmetic.signed(low), rest_bounds=self._ranges[source])
        most = 2**32 - 1 if source.type == i32 else 2**16
        return Index(self.unit, rest=arithmetic.unsigned(low, source.type), rest_bounds=Range(0, most))

    @staticmethod
    def _compare_wide(op: arith.CmpiOp, left: Index, right: Index, natural: bool) -> Num | None:
        predicate = predicate_of(op)
        holds = (left - right).compare_with_zero(predicate[-2:])
        if predicate[0] != "u" or natural:
            return holds
        for side in (left, right):  # unsigned order is signed order, reversed where the signs differ
            negative = side.compare_with_zero("lt")
            holds = None if holds is None or negative is None else holds ^ negative
        return holds

    def _in_scalar_loop(self, op: Operation, cause: str) -> list[Value]:
        self._require_storable(op.results)
        inner = list(op.walk())
        used = dict.fromkeys(operand for user in inner for operand in user.operands)
        outside = [value for value in used if value in self._values and not op.is_ancestor(value.owner)]

        def compute(scalars: list[SSAValue]) -> Sequence[SSAValue]:
            return self.unit.b.add(op.clone(dict(zip(outside, scalars, strict=True)))).results

        inputs = [(self._get(value), value.type) for value in outside]
        points = self.points if any(isinstance(user, StoreOp) for user in inner) else ()
        results = self.loops.run(cause, inputs, compute, op.result_types, self._active, points)
        return [self._as_value(held, result) for held, result in zip(results, op.results, strict=True)]

    def _require_storable(self, values: Sequence[SSAValue]) -> None:
        for value in values:
            if not self._is_storable(value):
                raise Unvectorisable(f"{name_of(value)} is an {value.type} that may not fit in the 32 bits of a lane")

    # Memory

    def _indices(self, op: LoadOp | StoreOp) -> list[Index]:
        """An index into a tile is small, whatever the range analysis knows."""
        found = [self._index(value) for value in op.indices]
        small = Range(0, 2**24)
        return [
            Index(self.unit, rest=self._held(value), rest_bounds=small) if position is None else position
            for value, position in zip(op.indices, found, strict=True)
        ]

    def _load(self, op: LoadOp) -> Value:
        in_memref = isinstance(op.source.type, MemRefType)
        if all(map(self._is_uniform, op.indices)) and not self._may_trap(op):
            # A float stays on the vector unit if it can, as the scalar unit would have to wait for it.
            stays = not in_memref and not self._nested and is_float(op.result.type) and op.result.type != f64
            if not (stays and self.memory.starts_on_block(op.source, self._indices(op))):
                load = self._copy(op)
                if not in_memref or op.source in self._written:
                    marks.ENGINE.set(load, self._scalar_engine)
                return load.results[0]
        if op.result.type in (i64, f64):
            # The scalar loops that need it load it again, which they can only while nothing overwrites it.
            if any(access.writes and access.root is root_of(op.source) for access in accesses(statement_of(op))):
                raise Unvectorisable(TOO_WIDE, op)
            return Recipe(op, tuple(map(self._get, op.operands)), TOO_WIDE)
        if in_memref:
            return self._in_scalar_loop(op, f"only the scalar unit can gather from the memref {name_of(op.source)}")[0]
        return self.memory.load(op.source, self._indices(op), self._active)

    def _store(self, op: StoreOp) -> list[Value]:
        if isinstance(op.dest.type, MemRefType):
            raise Unvectorisable(f"it stores to the memref {name_of(op.dest)}")
        is_wide = op.value.type in (i64, f64)
        if is_wide and (self._active is not None or not self._is_storable(op.value) or self._num(op.value) is None):
            return self._in_scalar_loop(op, TOO_WIDE)
        strided = all(self._index(value) is not None for value in op.indices)
        if strided and self.memory.store(op.dest, self._indices(op), self._held(op.value), self._active):
            return []
        cause = f"the vector unit writes only rows that start on 32 bytes, which these of {name_of(op.dest)} may not"
        return self._in_scalar_loop(op, TOO_WIDE if is_wide else cause)

    # Control flow

    @contextmanager
    def _region(self, active: Num | None) -> Iterator[None]:
        outer = self._active, self._nested
        self._active, self._nested = active, True
        yield
        self._active, self._nested = outer

    def _masked_branch(self, op: scf.IfOp) -> list[Value]:
        self._require_storable(op.results)
        condition, sides = self._held(op.cond), []
        for block, taken in zip(blocks_of(op), (condition, ~condition), strict=False):
            with self._region(taken if self._active is None else self._active & taken):
                self._block(block)
                sides.append([self._held(value) for value in yielded(block)])
        chosen = [sides[0][position].where(condition, sides[1][position]) for position in range(len(op.results))]
        return [self._as_value(held, result) for held, result in zip(chosen, op.results, strict=True)]

    def _why_points_part(self, loop: Loop) -> str | None:
        """None if all points can go through the loop together."""
        if isinstance(loop, scf.ForOp):
            if not all(map(self._is_uniform, steering(loop))):
                return "the bounds of this loop differ between points"
        elif not all(map(self._is_uniform, _behind(condition_of(loop), loop))):
            return "the condition of this loop differs between points"
        is_sure_to_end = isinstance(loop, scf.ForOp) and self._ranges[loop.step].low > 0
        return None if is_sure_to_end or self._active is None else "this loop may end only for the points that reach it"

    def _variable_for(self, op: Operation, result: SSAValue) -> Array | None:
        """Scratch for a result of a loop or a branch, unless it is the same for all points."""
        needed = _behind(result, op)
        varying = [self._values[value] for value in needed if not self._is_uniform(value)]
        if any(
            self._may_trap(value.op) for value in needed if isinstance(value, OpResult) and op.is_ancestor(value.op)
        ):
            varying += [] if self._active is None else [self._active]
        if not varying:
            return None
        self._require_storable([result])
        self.unit.name = result.name_hint
        shape = union(*map(shape_of_value, varying), () if self._active is None else self._active.shape)
        return self.unit.variable(shape, self._variable_type(result))

    @staticmethod
    def _variable_type(value: SSAValue) -> Attribute:
        return value.type if is_float(value.type) and value.type not in FP8 else f32 if value.type == i1 else i32

    def _assign(self, variables: Sequence[Array | None], values: Sequence[SSAValue]) -> list[SSAValue]:
        """Returns the values that have no variable, which are scalars."""
        pairs = list(zip(variables, values, strict=True))
        for variable, held in [(variable, self._held(value)) for variable, value in pairs if variable is not None]:
            self.unit.store(variable, self.unit.constant(1, f32).where(held, 0) if held.type == i1 else held)
        scalars = [self._get(value) for variable, value in pairs if variable is None]
        return [scalar for scalar in scalars if isinstance(scalar, SSAValue)]

    def _fetch(
        self, variables: Sequence[Array | None], values: Sequence[SSAValue], scalars: Sequence[SSAValue]
    ) -> list[Value]:
        fetched: list[Value] = []
        remaining = iter(scalars)
        for variable, value in zip(variables, values, strict=True):
            if variable is None:
                fetched.append(named(next(remaining), value.name_hint))
            else:
                held = self.unit.load(variable, self._variable_type(value))
                fetched.append(self._as_value(held > 0 if value.type == i1 else held, value))
        return fetched

    def _uniform_control(self, op: scf.IfOp | Loop) -> list[Value]:
        """The loop or branch stays one; results that differ between points pass through scratch."""
        variables = [self._variable_for(op, result) for result in op.results]
        types = [result.type for result, variable in zip(op.results, variables, strict=True) if variable is None]
        controls = [value for value in map(self._get, steering(op)) if isinstance(value, SSAValue)]
        new: scf.IfOp | Loop
        if isinstance(op, scf.IfOp):
            then, otherwise = (Region([Block([scf.YieldOp()]) for _ in region.blocks]) for region in op.regions)
            new = scf.IfOp(controls[0], types, then, otherwise)
        elif isinstance(op, scf.ForOp):
            body = Block([scf.YieldOp()], arg_types=[op.lb.type, *types])
            new = scf.ForOp(controls[0], controls[1], controls[2], self._assign(variables, op.iter_args), body)
        else:
            new = normal_while(self._assign(variables, op.arguments), Block([scf.YieldOp()], arg_types=types))
        self.unit.b.add(new)
        for block, copy in list(zip(blocks_of(op), blocks_of(new), strict=True))[isinstance(op, scf.WhileOp) :]:
            with self.unit.inside(copy, new if block.args else None), self._region(self._active):
                counters = int(isinstance(op, scf.ForOp))
                if counters:
                    self._values[block.args[0]] = named(copy.args[0], block.args[0].name_hint)
                if carried := block.args[counters:]:
                    self._values.update(
                        zip(carried, self._fetch(variables, carried, copy.args[counters:]), strict=True)
                    )
                self._block(block)
                terminator(copy).operands = self._assign(variables, yielded(block))
        return self._fetch(variables, op.results, new.results)
