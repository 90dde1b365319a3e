"""The conversions of `tile.copy`, written out in `arith`."""

from __future__ import annotations

from typing import cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, IntegerType, f32, f64, i1
from xdsl.ir import Attribute, SSAValue

from tilemlir.dialects.tile.elements import ElementType, f8E4M3FN, f8E5M2
from tilemlir.ir.builder import Builder

SATURATED_TO: dict[Attribute, float] = {f8E4M3FN: 448.0, f8E5M2: 57344.0}


def convert_as_copy(b: Builder, value: SSAValue, source: Attribute, dest: Attribute) -> SSAValue:
    """From the scalar of one element type to that of another."""
    before, after = ElementType.of(source), ElementType.of(dest)
    if source == dest:
        return value
    if dest == i1:
        zero = b.constant(0, value.type)
        return b.pure(arith.CmpfOp(value, zero, "une") if before.is_float else arith.CmpiOp(value, zero, "ne"))
    if after.is_float:
        return _to_float(b, value, before, after)
    integer = cast(IntegerType, after.scalar)
    if before.is_float:
        from xdsl.dialects.math import RoundEvenOp  # slow to import

        return b.pure((arith.FPToUIOp if after.is_unsigned else arith.FPToSIOp)(b.pure(RoundEvenOp(value)), integer))
    if value.type == integer:
        return value
    if after.bits < before.bits:
        return b.pure(arith.TruncIOp(value, integer))
    return b.pure((arith.ExtUIOp if before.is_unsigned else arith.ExtSIOp)(value, integer))


def _to_float(b: Builder, value: SSAValue, before: ElementType, after: ElementType) -> SSAValue:
    largest = SATURATED_TO.get(after.type)
    if not before.is_float:  # an integer that f32 rounds is far beyond fp8
        direct = cast(AnyFloat, f32 if largest else after.type)
        value = b.pure((arith.UIToFPOp if before.is_unsigned else arith.SIToFPOp)(value, direct))
    elif before.bits < 32:
        value = b.pure(arith.ExtFOp(value, f32))
    if largest:  # these keep NaN
        value = b.pure(arith.MinimumfOp(value, b.constant(largest, value.type)))
        value = b.pure(arith.MaximumfOp(value, b.constant(-largest, value.type)))
    if value.type == after.type:
        return value
    return b.pure((arith.ExtFOp if after.type == f64 else arith.TruncFOp)(value, cast(AnyFloat, after.type)))
