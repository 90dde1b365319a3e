"""Conversions and arithmetic that say how they round."""

from __future__ import annotations

import math
from typing import Any

from tilemlir.language import codes, dtypes
from tilemlir.language.dtypes import dtype as DType
from tilemlir.language.dtypes import float32, float64, int32, is_float
from tilemlir.language.expressions import Apply, Expr, convert, expression, function, operand, select
from tilemlir.language.places import refusal
from tilemlir.language.promotion import arithmetic_type, computed_in, is_integer

_TO_WHOLE = {"rn": "roundeven", "rz": "trunc", "rp": "ceil", "rm": "floor"}
_IEEE_MODES = {"rn": "rn", "rz": "rz", "ru": "rp", "rd": "rm"}
"""CUDA's names, with those of a cast."""


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None) -> Any:
    """Converts a scalar: to nearest ("rn"), toward zero ("rz"), up ("rp"), down ("rm") or at random ("rs").

    With `sat`, a rounded float stays finite. `rbits` are the random bits of "rs".
    """
    kind = DType(dtype)
    if round not in ("", *_TO_WHOLE, "rs"):
        raise refusal(f"a cast rounds by 'rn', 'rz', 'rp', 'rm' or 'rs', not by {round!r}")
    if not isinstance(sat, bool):
        raise refusal(f"sat is True or False, not {sat!r}")
    if (round == "rs") != (rbits is not None):
        raise refusal("round='rs' takes its random bits as rbits, and no other rounding takes any")
    if round == "rs" and not (sat and is_float(kind) and kind.bits <= 16 and kind != dtypes.float8_e8m0fnu):
        raise refusal("round='rs' gives float16, bfloat16, fp8 or fp4, and always saturates")
    if not is_float(kind) or not (round or (kind.bits == 8 and not sat)):
        rounds = round and kind != dtypes.boolean and not is_integer(operand(value))
        return convert(function(_TO_WHOLE[round], value) if rounds else value, kind)
    x = expression(convert(value, float64) if isinstance(value, float) and _is_lost(value) else value)
    if kind == dtypes.float8_e8m0fnu:
        return codes.from_code(codes.to_scale(x, round or "rp", sat), kind)
    if is_integer(x) and kind.bits >= 16 and round != "rs":
        return _from_integer(x, kind, round, sat)
    x = convert(x, float64 if float64 in (x.dtype, kind) else float32)
    if sat or kind.bits == 4:
        most = dtypes.largest_float(kind)
        x = select(x > most, convert(most, x.dtype), select(x < -most, convert(-most, x.dtype), x))
    return _stochastic(x, kind, rbits) if round == "rs" else _directed(x, kind, round or "rn")


def _is_lost(number: float) -> bool:
    return math.isfinite(number) and float(convert(number, float32)) != number


def _stepped(near: Expr, steps: Any) -> Any:
    """The float whose magnitude is that many steps larger."""
    if near.dtype.is_coded:
        return codes.from_code(codes.code_of(near) + steps, near.dtype)
    bits = codes.bits_of(near)
    return codes.as_type(convert(bits + steps, bits.dtype), near.dtype)


def _corrected(near: Expr, is_short: Any, is_beyond: Any, is_positive: Any, mode: str) -> Any:
    """The nearest float is the one that is wanted, or its neighbour."""
    outward = {"rz": expression(False), "rp": is_positive, "rm": ~is_positive}[mode]
    return _stepped(near, convert(outward & is_short, int32) - convert(~outward & is_beyond, int32))


def _directed(x: Expr, kind: DType, mode: str) -> Any:
    overflowing = Apply("truncf", kind, x) if kind.bits == 8 else convert(x, kind)
    if mode == "rn":
        return overflowing
    size = abs(convert(near := convert(x, kind), x.dtype))
    found = _corrected(near, size < abs(x), size > abs(x), x > 0, mode)
    return select(abs(x) == math.inf, overflowing, found) if kind.bits == 8 else found


def _from_integer(x: Expr, kind: DType, mode: str, saturates: bool) -> Any:
    """No float need hold the integer, so the two are compared as integers."""
    if saturates and kind == dtypes.float16:
        return cast(convert(x, float32), kind, mode)
    near, whole = convert(x, kind), computed_in(x.dtype)
    if mode == "rn":
        return near
    back, wide = convert(near, whole), convert(near, dtypes.common_type(kind, float32))
    is_above = (back > x) | (wide >= float(dtypes.limits(whole)[1] + 1))
    is_below = ((back < x) | (wide == -math.inf)) & ~is_above
    return _corrected(near, select(x > 0, is_below, is_above), select(x > 0, is_above, is_below), x > 0, mode)


def _stochastic(x: Expr, kind: DType, random: Any) -> Any:
    """Rounds outward if adding the random bits to those that are cut off would carry."""
    if not is_integer(operand(random)):
        raise refusal(f"rbits must be an integer, not {expression(random).dtype}")
    count = 2**13 if kind == dtypes.float16 else 2**16
    inner = _directed(x, kind, "rz")
    low, high = (abs(convert(each, x.dtype)) for each in (inner, _stepped(inner, 1)))
    needed = (high - low) * (convert(count - (convert(random, int32) & count - 1), x.dtype) * (1 / count))
    return _stepped(inner, convert((abs(x) > low) & (abs(x) - low >= needed), int32))


def _exactly(name: str, mode: str, *arguments: Any) -> Any:
    """A narrower type is computed in float32, which has bits enough that rounding again changes nothing."""
    if mode not in _IEEE_MODES:
        raise refusal(f"the rounding modes are 'rn', 'rz', 'ru' and 'rd', not {mode!r}")
    values = [operand(each) for each in arguments]
    typed: list[Any] = [each for each in values if isinstance(each, Expr) and is_float(each.dtype)] or [0.0]
    kind = arithmetic_type(typed[0], typed[0])
    for each in typed:
        kind = dtypes.common_type(kind, computed_in(expression(each).dtype))
    if (name, mode) == ("fma", "rn"):
        return function(name, *(convert(each, kind) for each in values))
    wide = dtypes.common_type(kind, float32)
    found = Apply(f"{name}_{mode}", wide, *(convert(convert(each, kind), wide) for each in values))
    return found if kind == wide else cast(found, kind, _IEEE_MODES[mode], sat=False)


def ieee_add(x: Any, y: Any, rounding_mode: str = "rn") -> Any:
    """`x + y`, correctly rounded in that mode."""
    return _exactly("add", rounding_mode, x, y)


def ieee_sub(x: Any, y: Any, rounding_mode: str = "rn") -> Any:
    """`x - y`, correctly rounded in that mode."""
    return _exactly("add", rounding_mode, x, y * -1.0 if is_integer(operand(y)) else -y)


def ieee_mul(x: Any, y: Any, rounding_mode: str = "rn") -> Any:
    """`x * y`, correctly rounded in that mode."""
    return _exactly("mul", rounding_mode, x, y)


def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> Any:
    """`x * y + z`, rounded once in that mode."""
    return _exactly("fma", rounding_mode, x, y, z)


def ieee_fdiv(x: Any, y: Any, rounding_mode: str = "rn") -> Any:
    """`x / y`, correctly rounded in that mode."""
    return _exactly("div", rounding_mode, x, y)


def ieee_frcp(x: Any, rounding_mode: str = "rn") -> Any:
    """`1 / x`, correctly rounded in that mode."""
    return _exactly("div", rounding_mode, 1, x)


def ieee_fsqrt(x: Any, rounding_mode: str = "rn") -> Any:
    """The square root, correctly rounded in that mode."""
    return _exactly("sqrt", rounding_mode, x)


def ieee_frsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`, rounded to the nearest."""
    if expression(x).dtype == float64:
        raise refusal("T.ieee_frsqrt is not supported for float64; use T.rsqrt")
    return _exactly("rsqrt", "rn", x)
