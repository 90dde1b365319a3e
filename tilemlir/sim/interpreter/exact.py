"""The meaning of the ops that name their rounding. `tile.math add_rz` and its like round a fraction, once."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from tilemlir.ir.numerics import DType, Numbers

_ROOT_BITS = 700
"""Places after the point, which is more than the root of the least f64 needs."""


def _root(x: Fraction) -> Fraction:
    """Half a unit in the last place stands for whatever follows."""
    scaled = x * 4**_ROOT_BITS
    whole = math.isqrt(math.floor(scaled))
    return Fraction(2 * whole + (whole * whole != scaled), 2 ** (_ROOT_BITS + 1))


_RATIONAL: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
    "div": lambda a, b: a / b,
}
_EXACT: dict[str, Callable[..., Any]] = {**_RATIONAL, "sqrt": _root, "rsqrt": lambda x: _root(1 / x)}
_IN_F64: dict[str, Callable[..., Any]] = {**_RATIONAL, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x)}
_TO_WHOLE: dict[str, Callable[[Fraction], int]] = {"rn": round, "rz": math.trunc, "ru": math.ceil, "rd": math.floor}


def _rounded(exact: Fraction, mode: str, dtype: DType) -> float:
    info, size, sign = np.finfo(dtype), abs(exact), 1.0 if exact > 0 else -1.0
    power = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(power - (size < Fraction(2) ** power), info.minexp) - info.nmant)
    if (found := abs(_TO_WHOLE[mode](exact / unit) * unit)) <= float(info.max):
        return sign * float(found)
    return sign * (math.inf if mode in ("rn", "ru" if exact > 0 else "rd") else float(info.max))


def rounded_function(name: str, mode: str, dtype: DType) -> Callable[..., Numbers]:
    def one(*numbers: float) -> Any:
        operands = np.array(numbers, np.float64)
        if name == "fma" and np.isfinite(operands[:2]).all() and not math.isfinite(operands[2]):
            return operands[2]
        is_special = (name == "div" and operands[1] == 0) or (name.endswith("sqrt") and operands[0] <= 0)
        if is_special or not np.isfinite(operands).all():
            return _IN_F64[name](*operands)
        if exact := _EXACT[name](*map(Fraction, operands.tolist())):
            return _rounded(exact, mode, dtype)
        if mode == "rd" and name in ("add", "fma"):  # terms that cancel give -0
            operands[[0, -1]] *= -1
            return -_IN_F64[name](*operands)
        return _IN_F64[name](*operands)

    return lambda *operands: np.vectorize(one, otypes=[np.float64])(*operands).astype(dtype)[()]


def _fp4_code(x: Numbers) -> Numbers:
    return np.where(np.isnan(x), 6, np.clip(x, -6, 6)).astype(ml_dtypes.float4_e2m1fn).view(np.uint8).astype(np.int32)


FP4_RULES: dict[str, Callable[..., Numbers]] = {
    "tile.pack_fp4": lambda low, high: _fp4_code(low) | _fp4_code(high) << 4,
    "tile.unpack_fp4": lambda code: np.uint8(code & 15).view(ml_dtypes.float4_e2m1fn).astype(np.float32),
}


def scaled_lines(operand: Numbers, is_fp4: bool, is_transposed: bool, scales: Numbers, is_unsigned: bool) -> Numbers:
    """The operand of a scaled gemm in f64, with K along its rows."""
    if is_fp4:
        codes = np.stack([operand.view(np.uint8) & 15, operand.view(np.uint8) >> 4], -1)
        operand = codes.reshape(len(operand), -1).view(ml_dtypes.float4_e2m1fn)
    lines = (operand.T if is_transposed else operand).astype(np.float64)
    factors = (scales.view(ml_dtypes.float8_e8m0fnu) if scales.dtype.kind in "iu" else scales).astype(np.float64)
    return lines * (abs(factors) if is_unsigned else factors).repeat(lines.shape[1] // factors.shape[1], 1)
