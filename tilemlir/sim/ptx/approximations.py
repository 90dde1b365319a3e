"""The results of `.approx` and `.full` instructions.

The ISA gives only a bound on their error. The nearest value would let a kernel pass here that fails on a card, so each
result is the exact one, moved by a hash of the operand's bits, and then rounded. The two steps together stay within the
ISA's bound. These are not the hardware's own bits.

    rcp           ISA: 1 ulp                            here: under 1 ulp; exact for powers of two
    div           2 ulp                                 that of a * rcp(b), which is what ptxas builds
    sqrt, rsqrt   2^-23 and 2^-22.9, relative           under 2^-23; exact for powers of four
    ex2           2 ulp                                 under 2^-23, relative; exact for whole numbers
    lg2           2^-22, absolute from 0.5 to 2         under 2^-23 absolute, and one rounding; exact for powers of two
    sin, cos      2^-20.5 to 2 pi, 2^-14.7 to 100 pi    the operand is first cut to an f32 number of turns, as by ptxas
    tanh          2^-11, relative                       under 2^-12

The ISA does not promise those exact results, and no card has confirmed them. With these errors, 25 functions of CUDA's
library keep their documented bounds. With errors twice as large, `coshf` would not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.rounding import flush, limits, narrow

_SCATTER = np.random.RandomState(0).uniform(-0.9, 0.9, 1 << 12)
_SCATTER[0] = 0
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FRACTION = np.uint64(2**52 - 1)
_UPPER_WORD = np.uint64(2**64 - 2**32)
_TURNS_IN_A_RADIAN = float(np.float32(0.5 / np.pi))


def _noise(key: Row) -> Any:
    """Between -0.9 and 0.9, and 0 where `key` is 0. Of a double, or its bits, it ignores what an f32 lacks."""
    return _SCATTER.take(((key.view(np.uint64) >> np.uint64(29)) * _GOLDEN >> np.uint64(52)).view(np.int64))


def _significand(a: Row) -> Any:
    """A key that is 0 for powers of two, zeros and infinities."""
    return a.view(np.uint64) & _FRACTION


def _root_key(a: Row) -> Any:
    """A key that is 0 for powers of four: the significand, and whether the exponent is odd."""
    return a.view(np.uint64) - np.uint64(1023 << 52) & np.uint64(2**53 - 1)


def _fraction(a: Row) -> Any:
    return a - np.trunc(a)


def _moved(exact: Row, key: Row, error: float) -> Any:
    return exact * (1 + error * _noise(key))


# Each takes doubles, and the most relative error of rounding to the result's type.
def _reciprocal(a: Row, rounding: float) -> Any:
    return _moved(1 / a, _significand(a), rounding / 2)


def _root(a: Row, rounding: float) -> Any:
    return _moved(np.sqrt(a), _root_key(a), rounding)


def _reciprocal_root(a: Row, rounding: float) -> Any:
    return _moved(1 / np.sqrt(a), _root_key(a), rounding)


def _exponential(a: Row, rounding: float) -> Any:
    # A subnormal operand gives 1, like any other that is too small to move the result.
    fraction = _fraction(a + 2.0**28 - 2.0**28)
    return _moved(np.exp2(a), fraction, rounding)


def _logarithm(a: Row, rounding: float) -> Any:
    return np.log2(a) + 2 * rounding * _noise(_significand(a))


def _circular(function: Callable[[Row], Any]) -> Callable[[Row, float], Any]:
    def circular(a: Row, rounding: float) -> Any:
        # ptxas turns radians into turns with one `mul.rz.f32`, so the error grows with the operand.
        turns = narrow(a * _TURNS_IN_A_RADIAN, np.dtype(np.float32), "rz").astype(np.float64)
        exact = function(2 * np.pi * np.copysign(_fraction(turns), turns))
        return np.where(turns == 0, exact, (exact + rounding * _noise(turns)).clip(-1, 1))

    return circular


def _hyperbolic_tangent(a: Row, rounding: float) -> Any:
    exact = np.tanh(a)
    error = max(2.0**-12, rounding / 2) * (1 - exact * exact) * (np.abs(a) >= 2.0**-126)
    return exact * (1 + error * _noise(np.abs(a)))


_UNARY: dict[str, Callable[[Row, float], Any]] = {
    "rcp": _reciprocal,
    "sqrt": _root,
    "rsqrt": _reciprocal_root,
    "ex2": _exponential,
    "lg2": _logarithm,
    "sin": _circular(np.sin),
    "cos": _circular(np.cos),
    "tanh": _hyperbolic_tangent,
}


def approximate(name: str, dtype: np.dtype[Any]) -> Callable[[Row], Any]:
    """The instruction `name.approx` for floats of at most 32 bits."""
    function, rounding = _UNARY[name], float(limits(dtype).eps) / 2
    return lambda a: narrow(function(a.astype(np.float64), rounding), dtype, "rn")


def approximate_upper_word(name: str) -> Callable[[Row], Any]:
    """`rcp.approx.ftz.f64` or `rsqrt.approx.ftz.f64`, which read and write only the upper 32 bits."""

    def gross(a: Row) -> Any:
        result = _UNARY[name]((a.view(np.uint64) & _UPPER_WORD).view(np.float64), 2.0**-21)
        rounded = result.view(np.uint64) + np.uint64(2**31) & _UPPER_WORD
        return np.where(np.isnan(result), np.uint64(0x7FFFFFFF00000000), rounded).view(np.float64)

    return gross


def approximate_quotient(full_range: bool) -> Callable[[Row, Row], Any]:
    """`a * (1 / b)`, as ptxas builds it. Only `div.full` scales a divisor whose reciprocal would be subnormal."""
    reciprocal = approximate("rcp", np.dtype(np.float32))

    def quotient(a: Row, b: Row) -> Any:
        size = np.abs(b)
        scale = np.where(size < 2.0**-126, 2.0**24, np.where(full_range & (size > 2.0**126), 0.25, 1)).astype(a.dtype)
        return a * scale * flush(reciprocal(b * scale))

    return quotient
