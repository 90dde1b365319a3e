"""Which type an operation is made in, and which integers its result can be.

An operand is a Python number, or a value with a `dtype` and, for an integer, the bounds `low` and `high`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.dtypes import boolean, dtype, float32, float64, index, int32, int64, is_float, limits, uint64
from tilemlir.language.places import refusal

Bounds = tuple[float, float]
_LEAST_FLOAT32, _OVERFLOWS_FLOAT32 = 2.0**-150, 2.0**128 - 2.0**103
_HASH_FACTOR = 2**24


def bounds_of(value: Any) -> Bounds:
    return (value, value) if isinstance(value, int) else (value.low, value.high)


def fits(value: Any, kind: dtype) -> bool:
    """Whether `kind` is sure to hold the integer exactly."""
    low, high = bounds_of(value)
    if is_float(kind) and isinstance(value, int):
        digits = (abs(value) // (value & -value or 1)).bit_length()
        return digits <= dtypes.float_info(kind).nmant + 1 and abs(value) <= dtypes.largest_float(kind)
    if is_float(kind):
        return bool(max(-low, high) <= 2 ** (dtypes.float_info(kind).nmant + 1))
    if not isinstance(value, int):
        low, high = max(low, limits(value.dtype)[0]), min(high, limits(value.dtype)[1])
    return limits(kind)[0] <= low and high <= limits(kind)[1]


def own_type(value: Any) -> dtype:
    if isinstance(value, bool):
        return boolean
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise refusal(f"an integer has at most 64 bits, and this one needs {value.bit_length()}")
        return index if fits(value, index) else uint64
    if isinstance(value, float):
        is_lost = 0 < abs(value) <= _LEAST_FLOAT32 or _OVERFLOWS_FLOAT32 <= abs(value) < math.inf
        return float64 if is_lost else float32
    kind: dtype = value.dtype
    return kind


def is_integer(value: Any) -> bool:
    return isinstance(value, int) or not is_float(own_type(value))


def _beside(value: Any, other: Any) -> dtype:
    """Python's integers, and those that stand for them, adapt to a typed operand."""
    if type(value) is int and not is_integer(other):
        kinds = (computed_in(own_type(other)), float32)
        return next((kind for kind in kinds if abs(value) <= dtypes.largest_float(kind)), float64)
    own = own_type(value)
    if own != index or not is_integer(other) or isinstance(other, bool) or (theirs := own_type(other)) == index:
        return computed_in(own)
    kind = theirs if theirs in (dtypes.uint32, int64, uint64) else int32
    return int64 if isinstance(value, int) and not fits(value, kind) else kind


def computed_in(kind: dtype) -> dtype:
    if kind.is_coded:
        return float32 if is_float(kind) else int32
    return float32 if kind == dtypes.tfloat32 or (is_float(kind) and kind.bits == 8) else kind


def arithmetic_type(a: Any, b: Any) -> dtype:
    return computed_in(dtypes.common_type(_beside(a, b), _beside(b, a)))


def holding_type(a: Any, b: Any) -> dtype:
    """For a value that may be either. Where a type holds both, neither changes."""
    kind = arithmetic_type(a, b)
    if not is_float(kind):
        kinds = (kind, index) if any(getattr(side, "dtype", None) == index for side in (a, b)) else (kind, int32, int64)
        return next((each for each in kinds if fits(a, each) and fits(b, each)), kind)
    if not (is_integer(a) or is_integer(b)):
        return own_type(a) if own_type(a) == own_type(b) else kind
    return kind if kind.bits > 16 or fits(a if is_integer(a) else b, kind) else float32


def result_bounds(op: str, kind: dtype, operands: Sequence[Any]) -> Bounds:
    """A result that may wrap can be anything. An `index` is taken not to wrap, unless it is hashed."""
    low, high = _unwrapped_bounds(op, operands) if operands and is_integer(operands[-1]) else (-math.inf, math.inf)
    least, most = limits(kind)
    if kind != index:
        return (low, high) if least <= low and high <= most else (least, most)
    factors = [abs(each.low) for each in operands if op == "mul" and each.low == each.high]
    is_hash = math.isinf(high - low) and max(factors, default=0) >= _HASH_FACTOR
    wraps = is_hash or any(math.isfinite(bound) and not least <= bound <= most for bound in (low, high))
    return (-math.inf, math.inf) if wraps else (low, high)


def _unwrapped_bounds(op: str, operands: Sequence[Any]) -> Bounds:
    a, b = operands[-2:] if len(operands) > 1 else (*operands, *operands)
    match op:
        case "cast":
            return a.low, a.high
        case "add":
            return a.low + b.low, a.high + b.high
        case "sub":
            return a.low - b.high, a.high - b.low
        case "mul":
            corners = [0 if 0 in (x, y) else x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "min":
            return min(a.low, b.low), min(a.high, b.high)
        case "max":
            return max(a.low, b.low), max(a.high, b.high)
        case "select":
            return min(a.low, b.low), max(a.high, b.high)
        case "mod" if b.low >= 0:
            return 0, max(b.high - 1, 0)
        case "and" if max(a.low, b.low) >= 0:
            return 0, min(side.high for side in (a, b) if side.low >= 0)
        case "floordiv" | "ceildiv" | "truncdiv" if a.low >= 0 and b.low >= 0:
            return 0, (a.high + (op == "ceildiv") * max(b.low - 1, 0)) // max(b.low, 1) if a.high < math.inf else a.high
        case "rshift" | "truncmod" if a.low >= 0:
            return 0, a.high
    return -math.inf, math.inf
