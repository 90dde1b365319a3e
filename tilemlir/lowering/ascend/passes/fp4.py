"""Writes the conversions of fp4 in arithmetic that the vector unit has."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.fp4 import PackFp4Op, UnpackFp4Op
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.transforms.cleanup import erase

_WHOLE = 2.0**23
"""Adding it rounds to a whole number, which is then in the lowest bits."""
_LINES = ((2.0, 0), (1.0, 2), (0.5, 4))
"""The code of a magnitude is the least of these slopes and offsets."""


def _code(b: Builder, x: SSAValue) -> Int:
    bits = b.wrap(b.pure(arith.BitcastOp(x, i32)))
    magnitude, six = bits & 0x7FFFFFFF, 0x40C00000
    size, code = b.pure(arith.BitcastOp(magnitude.min(six).value, f32)), b.int32(7)
    for slope, offset in _LINES:
        scaled = b.pure(arith.MulfOp(size, b.constant(slope, f32)))
        rounded = b.pure(arith.AddfOp(scaled, b.constant(_WHOLE + offset, f32)))
        code = code.min(b.wrap(b.pure(arith.BitcastOp(rounded, i32))) & 15)
    is_negative = (bits < 0) & (magnitude <= 0x7F800000)
    return b.wrap(b.select(is_negative, (code + 8).value, code.value))


def _value(b: Builder, code: Int) -> SSAValue:
    size = code & 7  # 0 and 0.5 are subnormal in fp4
    bits = b.wrap(b.select(size < 2, (size * (126 << 23)).value, ((size + 252) * (1 << 22)).value))
    return b.pure(arith.BitcastOp((bits | b.pure(arith.ShLIOp((code & 8).value, b.constant(28, i32)))).value, f32))


def expand_fp4(launch: LaunchOp) -> None:
    for op in ops_of(launch, PackFp4Op, UnpackFp4Op):
        b = Builder.before(op)
        if isinstance(op, PackFp4Op):
            op.result.replace_all_uses_with((_code(b, op.low) | _code(b, op.high) * 16).value)
        else:
            op.results[0].replace_all_uses_with(_value(b, b.wrap(op.operands[0])))
        erase(op)
