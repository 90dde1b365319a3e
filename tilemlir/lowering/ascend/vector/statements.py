"""Fills, copies and reductions written out as `tile.parallel`, so that one compiler serves them all."""

from __future__ import annotations

from math import nan

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, Operation, SSAValue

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

_LARGEST: dict[Attribute, float] = {f8E4M3FN: 448.0, f8E5M2: 57344.0}
_COMBINERS = {
    "add": (arith.AddiOp, arith.AddfOp),
    "max": (arith.MaxSIOp, arith.MaxnumfOp),
    "min": (arith.MinSIOp, arith.MinnumfOp),
}


def _converted(b: Builder, value: SSAValue, type: Attribute) -> SSAValue:
    """As a copy converts, given that `arith.fptosi` saturates."""
    if is_float(value.type) and not is_float(type):
        return b.pure(arith.FPToSIOp(b.pure(math.RoundEvenOp(value)), type))  # type: ignore[arg-type]
    if is_float(type) and not is_float(value.type):
        if type not in FP8:
            return b.pure(arith.SIToFPOp(value, type))  # type: ignore[arg-type]
        value = b.pure(arith.SIToFPOp(value, f32))
    if is_float(type) and value.type != type:
        value = convert_scalar(b, value, f32)
        if largest := _LARGEST.get(type):  # these keep NaN
            value = b.pure(arith.MinimumfOp(value, b.constant(largest, f32)))
            value = b.pure(arith.MaximumfOp(value, b.constant(-largest, f32)))
    return convert_scalar(b, value, type)


def _reduced(b: Builder, op: ReduceOp, point: list[SSAValue]) -> SSAValue:
    floats, kept = is_float(element_type_of(op.source)), point[: len(shape_of(op.source)) - 1]
    type = f32 if floats else i32

    def step(position: Int, total: SSAValue) -> SSAValue:
        term = b.result(LoadOp(op.source, [*kept[: op.axis], position.value, *kept[op.axis :]]))
        return b.result(_COMBINERS[op.kind][floats](total, convert_scalar(b, term, type)))

    start = 0 if op.kind == "add" else nan if floats else -(2**31) if op.kind == "max" else 2**31 - 1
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
        parallel = b.add(StoreOp(_converted(b, value, element_type_of(op.dest)), op.dest, point)).parent_op()
    erase(op)
    assert isinstance(parallel, ParallelOp)
    return parallel


def saturate_conversions(parallel: ParallelOp) -> None:
    """Makes `arith.fptosi` do on the scalar unit what Cast does: clamp, and give 0 for NaN."""
    for op in [op for op in parallel.walk() if isinstance(op, arith.FPToSIOp) and bits_of(op.result.type) in (8, 32)]:
        b, type = Builder.before(op), op.result.type
        x, limit = convert_scalar(b, op.input, f32), 2 ** (bits_of(type) - 1)
        result = b.constant(0, type)
        for predicate, bound, value in (
            ("olt", limit, b.pure(arith.FPToSIOp(x, type))),
            ("oge", limit, b.constant(limit - 1, type)),
            ("ole", -limit, b.constant(-limit, type)),
        ):
            result = b.select(b.wrap(b.pure(arith.CmpfOp(x, b.constant(float(bound), f32), predicate))), value, result)
        op.result.replace_all_uses_with(result)
        erase(op)
