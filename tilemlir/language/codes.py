"""The types that the IR has no scalars for: `float4_e2m1fn`, `int4`, `uint4` and `float8_e8m0fnu`.

A value of one is held as its bits, its *code*, in the low end of a byte. Conversions are written out in arithmetic that
every target has, so they give the same bits on all of them.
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
        size = code & 7  # 0 and 0.5 are subnormal
        return as_type(select(size < 2, size * (126 << 23), (size + 252) << 22) | (code & 8) << 28, float32)
    return as_type(code << 23 | select((code == 0) | (code == NAN_SCALE), int32(1 << 22), int32(0)), float32)


def widened(value: Expr) -> Any:
    """A float32, or a float64 if it may take more to tell how the value rounds."""
    is_long = value.dtype == float64 or (not is_float(value.dtype) and max(-value.low, value.high) > 2**24)
    return convert(value, float64 if is_long else float32)


def _to_e2m1(value: Expr) -> Any:
    """The codes 0 to 7 lie on three lines. Adding 2 ** 23 rounds each line to a whole number, in the lowest bits."""
    x = convert(value, float64 if value.dtype == float64 else float32)
    x = binary("max", binary("min", x, 6), -6)  # NaN gives 6, as NVIDIA's instruction does
    size, whole = abs(x), 2.0 ** dtypes.float_info(x.dtype).nmant
    rounded = binary("min", binary("min", size * 2 + whole, size + (whole + 2)), size * 0.5 + (whole + 4))
    return convert(bits_of(rounded), int32) & 7 | convert(bits_of(x) >> x.dtype.bits - 4, int32) & 8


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
        return from_code(_to_e2m1(value) if kind == float4_e2m1fn else to_scale(value), kind)
    whole, (least, most) = convert(value, int32), dtypes.limits(kind)
    return from_code((binary("min", binary("max", whole, least), most) if is_float(value.dtype) else whole) & 15, kind)


dtype.recode = _recode
