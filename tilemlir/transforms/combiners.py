"""The scalar step of a reduction or a scan: one of the fixed kinds, or the body of a `tile.multi_reduce`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xdsl.dialects import arith
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilemlir.dialects.tile.elements import ElementType, TypeClass
from tilemlir.ir.builder import Builder

_STEPS: dict[TypeClass, dict[str, Callable[[SSAValue, SSAValue], Operation]]] = {
    TypeClass.FLOAT: {"add": arith.AddfOp, "max": arith.MaxnumfOp, "min": arith.MinnumfOp},
    TypeClass.SIGNED: {"add": arith.AddiOp, "max": arith.MaxSIOp, "min": arith.MinSIOp},
    TypeClass.UNSIGNED: {"add": arith.AddiOp, "max": arith.MaxUIOp, "min": arith.MinUIOp},
}


def combine(b: Builder, kind: str, accumulator: Attribute, one: SSAValue, other: SSAValue) -> SSAValue:
    return b.result(_STEPS[ElementType.of(accumulator).type_class][kind](one, other))


def identity(b: Builder, kind: str, accumulator: Attribute) -> SSAValue:
    """It changes no operand, not even -0 or NaN, so a step that takes it folds away."""
    record = ElementType.of(accumulator)
    if record.is_float:
        return b.constant(-0.0 if kind == "add" else math.nan, accumulator)
    least, greatest = (0, -1) if record.is_unsigned else record.limits
    return b.constant({"add": 0, "max": least, "min": greatest}[kind], record.scalar)


def inline_combiner(b: Builder, combiner: Block, one: Sequence[SSAValue], other: Sequence[SSAValue]) -> list[SSAValue]:
    """Applies a copy of `combiner` to two tuples of elements. Its ops keep their own source locations."""
    values: dict[SSAValue, SSAValue] = dict(zip(combiner.args, (*one, *other), strict=True))
    *body, end = combiner.ops
    for op in body:
        b.add(op.clone(values)).location = op.location
    return [values.get(result, result) for result in end.operands]
