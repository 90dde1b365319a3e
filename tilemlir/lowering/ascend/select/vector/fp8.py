"""fp8 for calls from memory to memory, which have no such type. Lanes hold its bits, as they would an i8."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, Operation

from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.lowering.ascend.select.vector import arithmetic
from tilemlir.lowering.ascend.select.vector.unit import Num

_FRACTION, _BIAS, _EXPONENT, _NAN = 23, 127, 0x7F800000, 0x7F


class _Format(NamedTuple):
    fraction: int
    bias: int
    overflow: int
    """The first code that is not finite. Unless it is NaN, it is infinity."""

    @property
    def dropped(self) -> int:
        return _FRACTION - self.fraction

    def as_f32(self, code: int) -> int:
        """The bits of a normal number."""
        return (code << self.dropped) + (_BIAS - self.bias << _FRACTION)

    @property
    def limit(self) -> float:
        """What `overflow` would stand for if it were finite."""
        exponent, fraction = divmod(self.overflow, 1 << self.fraction)
        return math.ldexp(1 + fraction / 2**self.fraction, exponent - self.bias)


_FORMATS: dict[Attribute, _Format] = {f8E4M3FN: _Format(3, 7, 0x7F), f8E5M2: _Format(2, 15, 0x7C)}


def decoded(held: Num, type: Attribute) -> Num:
    """An fp8 as f32; any other type as it is. With the fields in f32's places, only the bias is wrong."""
    if (form := _FORMATS.get(type)) is None:
        return held
    fields = held.unit.shift(held, form.dropped, "Left") & (_NAN << form.dropped) - 2**31
    value = fields.bits_as(f32) * 2.0 ** (_BIAS - form.bias)
    size = abs(value)
    if form.overflow == _NAN:
        return value.where(size < form.limit, math.nan)
    return value.where(size < form.limit, value * math.inf).where(size <= form.limit, math.nan)


def encoded(x: Num, type: Attribute) -> Num:
    """An f32 rounded to nearest even. Adding a power of two whose last place is fp8's leaves the steps in its bits."""
    form, unit, bits = _FORMATS[type], x.unit, x.bits_as(i32)
    size, least = (bits & 2**31 - 1).min(form.as_f32(form.overflow)), form.as_f32(1 << form.fraction)
    power = (size & _EXPONENT).max(least)
    rounder = power + (form.dropped << _FRACTION)
    steps = (size.bits_as(f32) + rounder.bits_as(f32)).bits_as(i32) - rounder
    code = unit.shift(power - least, form.dropped, "Right") + steps
    if form.overflow != _NAN:
        code = code.where(x.eq(x), _NAN)
    return unit.shift(bits, 31, "Right") * -128 + code


def compute(op: Operation, operands: Sequence[Num]) -> Num | None:
    """An op with an operand or a result of fp8."""
    if isinstance(op, arith.BitcastOp):
        return operands[0]
    if isinstance(op, arith.SelectOp):
        return operands[1].where(operands[0], operands[2])
    source, type = (f32 if each in _FORMATS else each for each in (op.operand_types[0], op.result_types[0]))
    result = arithmetic.compute(op, list(map(decoded, operands, op.operand_types)), source, type)
    return result if result is None or type == op.result_types[0] else encoded(result, op.result_types[0])
