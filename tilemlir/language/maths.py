"""Functions of scalars. On Python integers, those that stay whole give Python integers."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.branches import Thunk, both, choose, either
from tilemlir.language.dtypes import dtype as DType
from tilemlir.language.expressions import (
    DIVISIONS,
    ON_INTEGERS,
    Apply,
    Constant,
    Expr,
    binary,
    convert,
    expression,
    function,
    negation,
    operand,
    select,
    truth,
)
from tilemlir.language.places import refusal
from tilemlir.language.promotion import computed_in, is_integer
from tilemlir.language.tracing import active

_MOST_EXPONENT = 2**20


def _of_floats(name: str, count: int = 1, approximate: bool = False) -> Callable[..., Expr]:
    def apply(*arguments: Any) -> Expr:
        """The function of that name in C's or CUDA's `math.h`. A name with `__` allows the chip's approximation."""
        if len(arguments) != count:
            raise refusal(f"T.{name} takes {count} argument{'s' * (count > 1)}, not {len(arguments)}")
        return function(name, *arguments, approximate=approximate)

    return apply


def _of_two(name: str) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        """The operation of that name. `floor`, `ceil` and `trunc` say which way a division rounds."""
        if type(a) is int and type(b) is int and (b or name not in DIVISIONS) and name in ON_INTEGERS:
            return ON_INTEGERS[name](a, b)
        return binary(name, a, b)

    return apply


def _rounding(name: str) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        """Rounds to a whole number of the same type, as C's function of that name does."""
        return function(name, x) if dtypes.is_float(expression(x).dtype) else x

    return apply


exp, exp2, expm1, log, log2, log10, log1p = map(_of_floats, ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"))
sqrt, rsqrt, erf, sin, cos, tan = map(_of_floats, ("sqrt", "rsqrt", "erf", "sin", "cos", "tan"))
asin, acos, atan, sinh, cosh, tanh = map(_of_floats, ("asin", "acos", "atan", "sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_of_floats, ("asinh", "acosh", "atanh"))
atan2, copysign, fma = _of_floats("atan2", 2), _of_floats("copysign", 2), _of_floats("fma", 3)
erfc, cbrt, lgamma, tgamma = map(_of_floats, ("erfc", "cbrt", "lgamma", "tgamma"))
hypot, remainder, nextafter = (_of_floats(name, 2) for name in ("hypot", "remainder", "nextafter"))
fast_exp, fast_log, fast_log2, fast_log10, fast_sin, fast_cos, fast_tan = (
    _of_floats(name, approximate=True) for name in ("exp", "log", "log2", "log10", "sin", "cos", "tan")
)
floor, ceil, trunc, nearbyint = map(_rounding, ("floor", "ceil", "trunc", "roundeven"))
ceildiv, floordiv, floormod, truncdiv, truncmod = map(_of_two, ("ceildiv", "floordiv", "mod", "truncdiv", "truncmod"))
bitwise_and, bitwise_or, bitwise_xor, shift_left, shift_right = map(_of_two, ("and", "or", "xor", "lshift", "rshift"))
pow = _of_two("pow")


def round(x: Any, rounding_mode: str = "ties-to-even") -> Any:
    """The nearest whole number. The other mode is "ties-away-from-zero"."""
    modes = {"ties-to-even": "roundeven", "ties-away-from-zero": "round"}
    if rounding_mode not in modes:
        raise refusal(f"the rounding modes are {' and '.join(modes)}, not {rounding_mode!r}")
    return _rounding(modes[rounding_mode])(x)


def max(a: Any, b: Any, *more: Any) -> Any:
    """The largest of the scalars. Of floats, it skips NaN."""
    return functools.reduce(_of_two("max"), (b, *more), a)


def min(a: Any, b: Any, *more: Any) -> Any:
    """The smallest of the scalars. Of floats, it skips NaN."""
    return functools.reduce(_of_two("min"), (b, *more), a)


def clamp(dst: Any, min_val: Any, max_val: Any) -> Any:
    """`dst`, limited to the range from `min_val` to `max_val`."""
    return min(max(dst, min_val), max_val)


def align_up(x: Any, multiple: Any) -> Any:
    """The least multiple of `multiple` that is no less than `x`."""
    return ceildiv(x, multiple) * multiple


def abs(x: Any) -> Any:
    """The absolute value."""
    return builtins.abs(x if isinstance(x, int | float) else expression(x))


def _float(x: Any) -> Expr:
    return convert(x, dtypes.float32 if is_integer(operand(x)) else computed_in(expression(x).dtype))


def exp10(x: Any) -> Expr:
    """`10 ** x`."""
    return function("powf", 10, _float(x))


def fast_exp10(x: Any) -> Expr:
    """`10 ** x`, by the chip's approximation."""
    return function("exp2", _float(x) * math.log2(10), approximate=True).astype(_float(x).dtype)


def fast_rcp(x: Any) -> Any:
    """`1 / x`, by the chip's approximation."""
    return function("div", 1, _float(x), approximate=True)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    value = _float(x)
    return convert(1 / (1 + exp(-convert(value, dtypes.common_type(value.dtype, dtypes.float32)))), value.dtype)


def ldexp(x: Any, exponent: Any) -> Expr:
    """`x * 2 ** exponent`, for an integer exponent."""
    if not is_integer(operand(exponent)):
        raise refusal(f"the exponent of T.ldexp must be an integer, not {expression(exponent).dtype}")
    value, power = _float(x), expression(exponent)
    bounded = select(power > _MOST_EXPONENT, _MOST_EXPONENT, convert(power, dtypes.int32))
    return Apply("ldexp", value.dtype, value, select(power < -_MOST_EXPONENT, -_MOST_EXPONENT, bounded))


def bitwise_not(x: Any) -> Any:
    """`~x`."""
    return ~expression(x)


def popcount(x: Any) -> Expr:
    """The number of bits that are set in an integer."""
    value = expression(x)
    if dtypes.is_float(value.dtype):
        raise refusal(f"T.popcount takes an integer, not {value.dtype}")
    kind = {dtypes.index: dtypes.int64, dtypes.boolean: dtypes.int32}.get(value.dtype, value.dtype)
    return Apply("ctpop", kind, convert(value, kind))


def isnan(x: Any) -> Any:
    """Whether `x` is a NaN."""
    value = expression(x)
    return value != value


def isinf(x: Any) -> Any:
    """Whether `x` is an infinity."""
    return abs(_float(x)) == math.inf


def isfinite(x: Any) -> Any:
    """Whether `x` is neither an infinity nor a NaN."""
    return abs(_float(x)) < math.inf


def infinity(dtype: Any) -> Expr:
    """Positive infinity, in a float type that has it."""
    kind = DType(dtype)
    if not dtypes.is_float(kind) or kind == dtypes.float8_e4m3fn or kind.is_coded:
        raise refusal(f"{kind} has no infinity; use T.max_value")
    return Constant(math.inf, kind)


def max_value(dtype: Any) -> Expr:
    """The largest finite value."""
    kind = DType(dtype)
    return Constant(dtypes.largest_float(kind) if dtypes.is_float(kind) else dtypes.limits(kind)[1], kind)


def min_value(dtype: Any) -> Any:
    """The lowest finite value."""
    kind = DType(dtype)
    return Constant(float(dtypes.float_info(kind).min) if dtypes.is_float(kind) else dtypes.limits(kind)[0], kind)


def Cast(dtype: Any, value: Any) -> Any:
    """Converts a scalar. A float becomes an integer by rounding toward zero, and an fp8 by saturating."""
    return convert(value, DType(dtype))


def reinterpret(value: Any, dtype: Any) -> Expr:
    """The same bits, as another type. The arguments may come in either order."""
    if isinstance(value, str):
        value, dtype = dtype, value
    source, kind = expression(value), DType(dtype)
    if source.dtype == dtypes.index:
        source = convert(source, dtypes.int64 if kind.bits == 64 else dtypes.int32)
    if source.dtype.bits != kind.bits or dtypes.boolean in (source.dtype, kind):
        raise refusal(f"T.reinterpret needs two types of one width, not {source.dtype} and {kind}")
    return Apply("bitcast", kind, source)


def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t` where `cond` holds and otherwise `f`. Only the chosen one is evaluated."""
    return _if_then_else(lambda: cond, lambda: t, lambda: f)


def _if_then_else(cond: Thunk, t: Thunk, f: Thunk) -> Any:
    test = truth(cond())
    return choose(test, t, f) if isinstance(test, bool) or active.get() else select(test, t(), f())


def And(*conditions: Any) -> Any:
    """`and`, as a call."""
    return truth(functools.reduce(operator.and_, map(truth, conditions), True))


def Or(*conditions: Any) -> Any:
    """`or`, as a call."""
    return truth(functools.reduce(operator.or_, map(truth, conditions), False))


def _truths(conditions: tuple[Thunk, ...]) -> list[Thunk]:
    return [functools.partial(lambda each: truth(each()), each) for each in conditions]


DEFERRING: dict[int, Callable[..., Any]] = {
    id(if_then_else): _if_then_else,
    id(And): lambda *conditions: both(True, *_truths(conditions), lambda: True),
    id(Or): lambda *conditions: either(False, *_truths(conditions), lambda: False),
}
"""The same functions, for arguments that have not been evaluated."""
Not = negation


def next_power_of_2(x: int) -> int:
    return 1 << builtins.max(x - 1, 0).bit_length()
