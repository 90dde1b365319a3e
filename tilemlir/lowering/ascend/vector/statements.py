"""Fills, copies and reductions written out as `tile.parallel`, so that one compiler serves them all."""

from __future__ import annotations

from math import nan

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.transforms.conversions import convert_as_copy
from tilemlir.dialects.tile.elements import ElementType, accumulator_type
from tilemlir.builder import Builder, Int, is_float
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
from tilemlir.dialects.tile.types import f8E4M3FN, f8E5M2
from tilemlir.lowering.ascend.vector.scalar_loops import convert_scalar
from tilemlir.lowering.c_scalars import bits_of
from tilemlir.targets.ascend import FP8
from tilemlir.transforms.cleanup import erase

_COMBINERS = {
    "add": (arith.AddiOp, arith.AddfOp),
    "max": (arith.MaxSIOp, arith.MaxnumfOp),
    "min": (arith.MinSIOp, arith.MinnumfOp),
}


def _reduced(b: Builder, op: ReduceOp, point: list[SSAValue]) -> SSAValue:
    type, kept = accumulator_type(*map(element_type_of, op.operands)), point[: len(shape_of(op.source)) - 1]
    floats = is_float(type)

    def step(position: Int, total: SSAValue) -> SSAValue:
        term = b.result(LoadOp(op.source, [*kept[: op.axis], position.value, *kept[op.axis :]]))
        return b.result(_COMBINERS[op.kind][floats](total, convert_scalar(b, term, type)))

    start = 0 if op.kind == "add" else nan if floats else ElementType.of(type).limits[op.kind == "min"]
    return b.fold(shape_of(op.source)[op.axis], "k", b.constant(start, type), step)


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
