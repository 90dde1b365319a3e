"""Compiles `tile.parallel`s and `tile.reduce`s to one nest of loops in a SIMD function, or says why it cannot.

Statements share a nest if each has all of its points, or one for each of its rows, and reduces only along rows. What
one point stores, only the same point or its row may load, which then takes it from the register.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple, NoReturn

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, root_of
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.ranges import Ranges
from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import LoadOp, ParallelOp, ReduceOp, buf_type, bytes_of, element_type_of, marks, shape_of
from tilemlir.ir.builder import Builder, is_float
from tilemlir.lowering.ascend.select.simd.loops import build_function
from tilemlir.lowering.ascend.select.simd.memory import RegisterMemory
from tilemlir.lowering.ascend.select.simd.unit import Node, RegisterUnit
from tilemlir.lowering.ascend.select.vector.arithmetic import compute, from_order_key, order_key, to_float, wrapped
from tilemlir.lowering.ascend.select.vector.arrays import Axis, Shape, union
from tilemlir.lowering.ascend.select.vector.body import TOO_WIDE, Body
from tilemlir.lowering.ascend.select.vector.indices import Index
from tilemlir.lowering.ascend.select.vector.reductions import is_reduced_by_keys
from tilemlir.lowering.ascend.select.vector.scalar_loops import ScalarLoops, Unvectorisable, Value
from tilemlir.lowering.ascend.select.vector.statements import axis_order
from tilemlir.lowering.ascend.select.vector.unit import Num
from tilemlir.targets.ascend import FP8
from tilemlir.targets.description import Target

_ON_FP8 = (arith.ExtFOp, arith.TruncFOp, arith.SelectOp)
_FOLDS = {"add": ("Add", "SUM"), "max": ("Max", "MAX"), "min": ("Min", "MIN")}
_NEUTRAL = {"add": (0, 0), "max": (-(2**31), -inf), "min": (2**31 - 1, inf)}


Statement = ParallelOp | ReduceOp


class Compiled(NamedTuple):
    function: ParallelOp | None
    """None if it stores nothing."""
    memory: RegisterMemory


@dataclass(frozen=True)
class Compiler:
    target: Target
    ranges: Ranges
    written: set[SSAValue]
    """The memrefs that the launch writes."""

    def compile(
        self, b: Builder, ops: Sequence[Statement], unread: Collection[SSAValue] = (), paired: bool = True
    ) -> Compiled:
        """Several statements store nothing to the `unread` tiles. `paired` lets two rows run side by side."""
        unit, axes = RegisterUnit(b), {op: _axes(op) for op in ops}
        shapes = {op: union(tuple(filter(None, axes[op]))) for op in ops}
        points = max(shapes.values(), key=len)
        folds = {axes[op][op.axis] for op in ops if isinstance(op, ReduceOp)} - {None}
        stored = {access.root for op in ops for access in accesses(op) if access.writes}
        if len(ops) > 1 and not (set(shapes.values()) <= {points, points[:-1]} and folds <= set(points[-1:])):
            raise Unvectorisable("they do not work on the same rows")
        shared = _SharedMemory(unit, self.ranges, points) if len(ops) > 1 else None
        memory = shared or RegisterMemory(unit, self.ranges, points, stored)
        for op in ops:
            b.origin = op
            point = [Index(unit, multiples={axis: 1} if axis else {}) for axis in axes[op]]
            if shared:
                shared.begin(op, shapes[op])
            if isinstance(op, ReduceOp):
                _reduce(op, unit, memory, point, shapes[op], axes[op][op.axis])
            else:
                values: list[Value] = [at if at.multiples else at.uniform.value for at in point]
                body = _RegisterBody(unit, self.ranges, self.target.scalar_engine, self.written, memory, stored)
                body.compile(op.body.block, dict(zip(op.indices, values, strict=True)))
        nodes = shared.finish(stored, unread) if shared else list(unit.nodes.values())
        if not any(node.function == "store" for node in nodes):
            return Compiled(None, memory)
        b.origin = ops[0]
        function = build_function(b, nodes, points, next(iter(folds), None), paired)
        marks.ENGINE.set(function, self.target.elementwise_engine)
        return Compiled(function, memory)


def _axes(op: Statement) -> list[Axis | None]:
    """One for each dimension of its points, or None where that has only one."""
    extents = op.extents if isinstance(op, ParallelOp) else shape_of(op.source)
    order = [dim for dim in axis_order(op) if extents[dim] > 1]
    return [Axis(order.index(dim), extent) if extent > 1 else None for dim, extent in enumerate(extents)]


class _SharedMemory(RegisterMemory):
    """For several statements. It takes no barrier, so a load never follows a store to its elements."""

    def __init__(self, unit: RegisterUnit, ranges: Ranges, points: Shape) -> None:
        super().__init__(unit, ranges, points, ())
        self._own_points = points
        self._statement: Operation | None = None
        self._seen: dict[SSAValue, list[tuple[Operation | None, Index]]] = {}

    def begin(self, statement: Operation, points: Shape) -> None:
        self._statement, self._own_points = statement, points

    def store(self, view: SSAValue, indices: Sequence[Index], value: Num, active: Num | None) -> bool:
        return buf_type(view).element_bytes < 8 and self.store_at(self._own_points, view, indices, value, active)

    def holds(self, value: Num) -> None:
        """The last store took one lane, and this has its value in all."""
        self._history[-1] = replace(self._history[-1], value=value)

    def finish(self, stored: Collection[SSAValue], unread: Collection[SSAValue]) -> list[Node]:
        """The nodes, without the stores to `unread` tiles."""
        nodes = list(self._registers.nodes.values())
        stores = {node: node.address for node in nodes if node.function == "store" and node.address}
        for tile, seen in self._seen.items():
            if tile in stored and len({statement for statement, _ in seen}) > 1:
                places = {(at.scalar, at.constant, *sorted(at.multiples.items()), at.rest) for _, at in seen}
                shapes = {node.result.shape for node, address in stores.items() if address.tile is tile}
                if len(places) > 1 or shapes != {seen[0][1].shape}:
                    raise Unvectorisable(f"a point may need what another stores to {name_of(tile)}")
        return [node for node in nodes if node not in stores or stores[node].tile not in unread]

    def _address(self, view: SSAValue, indices: Sequence[Index]) -> Index:
        address = super()._address(view, indices)
        self._seen.setdefault(root_of(view), []).append((self._statement, address))
        return address

    def _barrier(self) -> NoReturn:
        raise Unvectorisable("each trip would need a barrier")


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
    if any(bytes_of(element_type_of(tile)) == 8 for tile in op.operands):
        raise Unvectorisable(TOO_WIDE)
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

    def finished(total: Num) -> Num:
        total = from_order_key(total) if by_keys else total
        return to_float(total, element) if total.type == f32 else wrapped(total, element)

    place = [*point[: op.axis], *point[op.axis + 1 :]] or [Index(unit)]
    if not memory.store_at(kept, op.dest, place, finished(total), None):
        raise Unvectorisable(f"the rows of {name_of(op.dest)} may not start on 32 bytes")
    if isinstance(memory, _SharedMemory) and folded is not None:
        memory.holds(finished(unit.compute("Spread", total.type, total)))
