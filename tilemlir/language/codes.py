"""The types that the IR has no scalars for: `float4_e2m1fn`, `int4`, `uint4` and `float8_e8m0fnu`.

A value of one is held as its bits, its *code*, in the low end of a byte. Conversions give the same bits on every
target. Those of fp4 are ops of the IR, and the others are written out in integer arithmetic.
"""

from __future__ import annotations

import math
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.dtypes import dtype, float4_e2m1fn, float32, float64, int32, is_float, uint8
from tilemlir.language.expressions import Apply, Constant, Expr, binary, convert, expression, select

LARGEST_SCALE, NAN_SCALE = 254, 255
"""Codes of `float8_e8m0fnu`, in which n stands for 2 ** (n - 127)."""


def as_type(value: Any, kind: dtype) -> Any:
    """The same bits."""
    source = expression(value)
    if source.op == "bitcast" and source.operands[0].dtype == kind:
        return source.operands[0]
    return Apply("bitcast", kind, source)


def code_of(value: Expr) -> Any:
    """As an int32."""
    if isinstance(value, Constant):
        return Constant(dtypes.code_of(value.value, value.dtype), int32)
    return convert(as_type(value, uint8), int32)


def from_code(code: Any, kind: dtype) -> Any:
    return as_type(convert(code, uint8), kind)


def bits_of(value: Expr) -> Any:
    return as_type(value, dtype(f"int{value.dtype.bits}"))


def decoded(value: Expr) -> Any:
    """Exactly, as a float32 or an int32."""
    code = code_of(value)
    if not is_float(value.dtype):
        return code if value.dtype == dtypes.uint4 else ((code & 15) ^ 8) - 8
    if value.dtype == float4_e2m1fn:
        return Apply("unpack_fp4", float32, code)
    return as_type(code << 23 | select((code == 0) | (code == NAN_SCALE), int32(1 << 22), int32(0)), float32)


def widened(value: Expr) -> Any:
    """A float32, or a float64 if it may take more to tell how the value rounds."""
    is_long = value.dtype == float64 or (not is_float(value.dtype) and max(-value.low, value.high) > 2**24)
    return convert(value, float64 if is_long else float32)


def _to_fp4(value: Expr) -> Any:
    x = convert(value, float32)
    if value.dtype == float64:  # rounded to odd, so that rounding again is as good as rounding once
        near = convert(x, float64)
        x = as_type(bits_of(x) - (abs(near) > abs(value)) | (near != value), float32)
    code = Apply("pack_fp4", int32, x, float32(0))
    code.low, code.high = 0, 15
    return code


def byte_of(low: Expr, high: Expr) -> Any:
    """From two 4-bit codes. Two floats that are being rounded take one conversion."""
    if low.op == high.op == "pack_fp4":
        return Apply("pack_fp4", int32, low.operands[0], high.operands[0])
    return low | high << 4


def to_scale(value: Expr, rounding: str = "rp", saturates: bool = True) -> Any:
    """The code of a power of two beside the value's magnitude. A tie goes up, and what is too small gives the least."""
    size = abs(widened(value))
    info = dtypes.float_info(size.dtype)
    carry = {"rp": 2**info.nmant - 1, "rn": 2 ** (info.nmant - 1)}.get(rounding, 0)
    bits = bits_of(binary("min", size, float(info.max)) if carry else size)
    code = convert(((bits - 2**info.nmant + carry) >> info.nmant) + 1 + 128 - info.maxexp, int32)
    if size.dtype == float32 and carry:  # 2 ** -127 is subnormal
        code = select(bits < (2**22 + 1 if rounding == "rp" else 3 * 2**21), int32(0), binary("max", code, 1))
    code = binary("min", binary("max", code, 0), NAN_SCALE if carry and not saturates else LARGEST_SCALE)
    return select(size != size if saturates else ~(size < math.inf), int32(NAN_SCALE), code)


def _recode(value: Expr, kind: dtype) -> Any:
    if value.dtype.is_coded:
        return convert(decoded(value), kind)
    if is_float(kind):
        return from_code(_to_fp4(value) if kind == float4_e2m1fn else to_scale(value), kind)
    whole, (least, most) = convert(value, int32), dtypes.limits(kind)
    return from_code((binary("min", binary("max", whole, least), most) if is_float(value.dtype) else whole) & 15, kind)


dtype.recode = _recode
