"""Fills, copies and reductions written out as `tile.parallel`, so that one compiler serves them all."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.scalars import dependencies
from tilemlir.dialects.tile import (
    CopyOp,
    FillOp,
    LoadOp,
    ParallelOp,
    ReduceOp,
    StoreOp,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.elements import accumulator_type
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.ascend.select.vector.scalar_loops import convert_scalar
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.combiners import combine, identity
from tilemlir.transforms.conversions import convert_as_copy


def _reduced(b: Builder, op: ReduceOp, point: list[SSAValue]) -> SSAValue:
    type, kept = accumulator_type(*map(element_type_of, op.operands)), point[: len(shape_of(op.source)) - 1]

    def step(position: Int, total: SSAValue) -> SSAValue:
        term = b.result(LoadOp(op.source, [*kept[: op.axis], position.value, *kept[op.axis :]]))
        return combine(b, op.kind, type, total, convert_scalar(b, term, type))

    return b.fold(shape_of(op.source)[op.axis], "k", identity(b, op.kind, type), step)


def as_parallel(op: Operation) -> ParallelOp:
    """Replaces a statement by a `tile.parallel` with the same meaning."""
    if isinstance(op, ParallelOp):
        return op
    assert isinstance(op, FillOp | CopyOp | ReduceOp)
    b = Builder.before(op)
    with b.parallel(shape_of(op.dest)) as point:
        if isinstance(op, FillOp):
            value = op.value
        else:
            value = _reduced(b, op, point) if isinstance(op, ReduceOp) else b.result(LoadOp(op.source, point))
        value = convert_as_copy(b, value, value.type, element_type_of(op.dest))
        parallel = b.add(StoreOp(value, op.dest, point)).parent_op()
    erase(op)
    assert isinstance(parallel, ParallelOp)
    return parallel


def axis_order(op: ParallelOp | ReduceOp) -> list[int]:
    """The dimensions of the points, outermost first. The lanes run along the rows of the first tile that is stored."""
    if isinstance(op, ReduceOp):
        return list(range(len(shape_of(op.source))))
    order = list(range(len(op.extents)))
    for store in (inner for inner in op.walk() if isinstance(inner, StoreOp) and inner.indices):
        along = [at.index for at in op.indices if at in dependencies(store.indices[-1:]) and op.extents[at.index] > 1]
        if len(along) == 1:
            return sorted(order, key=lambda dim: dim == along[0])
    return order
