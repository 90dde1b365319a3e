"""Compiles a `tile.parallel` or a `tile.reduce` to a SIMD vector function, or says why it has none."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import NoReturn

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, root_of
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.ranges import Ranges
from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import LoadOp, ParallelOp, ReduceOp, element_type_of, marks, shape_of
from tilemlir.ir.builder import Builder, is_float
from tilemlir.lowering.ascend.select.simd.loops import build_function
from tilemlir.lowering.ascend.select.simd.memory import RegisterMemory
from tilemlir.lowering.ascend.select.simd.unit import RegisterUnit
from tilemlir.lowering.ascend.select.vector.arithmetic import compute, from_order_key, order_key, to_float, wrapped
from tilemlir.lowering.ascend.select.vector.arrays import Axis, Shape, union
from tilemlir.lowering.ascend.select.vector.body import Body
from tilemlir.lowering.ascend.select.vector.indices import Index
from tilemlir.lowering.ascend.select.vector.reductions import is_reduced_by_keys
from tilemlir.lowering.ascend.select.vector.scalar_loops import ScalarLoops, Unvectorisable, Value
from tilemlir.lowering.ascend.select.vector.unit import Num
from tilemlir.targets.ascend import FP8
from tilemlir.targets.description import Target

_ON_FP8 = (arith.ExtFOp, arith.TruncFOp, arith.SelectOp)
_FOLDS = {"add": ("Add", "SUM"), "max": ("Max", "MAX"), "min": ("Min", "MIN")}
_NEUTRAL = {"add": (0, 0), "max": (-(2**31), -inf), "min": (2**31 - 1, inf)}


def compile_function(
    op: ParallelOp | ReduceOp, order: Sequence[int], target: Target, ranges: Ranges, written: set[SSAValue]
) -> Body:
    """Puts the function before `op`. `order` has the dimensions of its points, outermost first."""
    extents = op.extents if isinstance(op, ParallelOp) else shape_of(op.source)
    unit = RegisterUnit(Builder.before(op))
    axes = [Axis(order.index(dim), extent) for dim, extent in enumerate(extents)]
    point = [Index(unit, multiples={axis: 1} if axis.extent > 1 else {}) for axis in axes]
    points = union(*(at.shape for at in point))
    stored = {access.root for access in accesses(op) if access.writes}
    memory = RegisterMemory(unit, ranges, points, stored)
    body, folded = _RegisterBody(unit, ranges, target.scalar_engine, written, memory, stored), None
    if isinstance(op, ReduceOp):
        folded = axes[op.axis] if axes[op.axis] in points else None
        _reduce(op, unit, memory, point, points, folded)
    else:
        values: list[Value] = [at if at.multiples else at.uniform.value for at in point]
        body.compile(op.body.block, dict(zip(op.indices, values, strict=True)))
    if any(node.function == "store" for node in unit.nodes.values()):
        function = build_function(list(unit.nodes.values()), points, folded, op)
        marks.ENGINE.set(function, target.elementwise_engine)
    return body


class _NoLoops(ScalarLoops):
    def run(self, cause: str, *args: object, **options: object) -> NoReturn:
        raise Unvectorisable(cause)


class _RegisterBody(Body):
    def __init__(
        self,
        unit: RegisterUnit,
        ranges: Ranges,
        scalar_engine: str,
        written: set[SSAValue],
        memory: RegisterMemory,
        stored: set[SSAValue],
    ) -> None:
        super().__init__(unit, ranges, scalar_engine, written)
        self.memory, self.loops, self._stored = memory, _NoLoops(unit, scalar_engine), stored

    def _may_trap(self, op: Operation) -> bool:
        """A scalar load would come before the whole function, and so before its stores."""
        return super()._may_trap(op) or (isinstance(op, LoadOp) and root_of(op.source) in self._stored)

    def _uniform_fp8(self, scalar: SSAValue) -> Num:
        return Num(self.unit, scalar, scalar.type)

    def _compute_fp8(self, op: Operation, operands: Sequence[Num]) -> Num | None:
        if not isinstance(op, _ON_FP8):
            raise Unvectorisable(f"registers only move and convert fp8, and have no {op.name} for it")
        return compute(op, operands, op.operand_types[0], op.result_types[0])

    def _uniform_control(self, op: scf.IfOp | Loop) -> NoReturn:
        raise Unvectorisable(f"its body has a {'branch' if isinstance(op, scf.IfOp) else 'loop'}")


def _reduce(
    op: ReduceOp, unit: RegisterUnit, memory: RegisterMemory, point: list[Index], points: Shape, folded: Axis | None
) -> None:
    if root_of(op.source) is root_of(op.dest):
        raise Unvectorisable(f"it reduces {name_of(root_of(op.dest))} into itself")
    if element_type_of(op.dest) in FP8:
        raise Unvectorisable("its result is fp8")
    floats, element = is_float(element_type_of(op.source)), element_type_of(op.dest)
    kept = tuple(axis for axis in points if axis != folded)
    unit.name = "term"
    total = memory.load(op.source, point, None)
    total = to_float(total, f32) if floats else total
    if by_keys := is_reduced_by_keys(op):
        total, floats = order_key(total, op.kind), False
    if folded is not None:
        neutral = unit.constant(_NEUTRAL[op.kind][floats], f32 if floats else i32)
        if floats and op.kind != "add":  # Max and Min would spread NaN
            total = total.where(total.eq(total), neutral)
        unit.name, (step, last_step) = "total", _FOLDS[op.kind]
        total = unit.add("fold", total.type, total, neutral, shape=kept, mode=step)
        if folded == points[-1]:
            total = unit.compute("Reduce", total.type, total, mode=last_step)
    total = from_order_key(total) if by_keys else total
    total = to_float(total, element) if total.type == f32 else wrapped(total, element)
    if not memory.store_at(kept, op.dest, [*point[: op.axis], *point[op.axis + 1 :]] or [Index(unit)], total, None):
        raise Unvectorisable(f"the rows of {name_of(op.dest)} may not start on 32 bytes")
