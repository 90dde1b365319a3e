"""The `math` functions on f32, composed from Exp, Ln, Sqrt, Div and rounding. docs/ascend-vector.md has their errors.

The polynomials interpolate at Chebyshev points; their coefficients are listed from the constant term up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import factorial, inf, log, nan, pi

from xdsl.dialects.builtin import f32, i32

from tilemlir.lowering.ascend.vector.unit import Num

_SINE = (-0.16666667, 0.008333333, -0.0001984105, 2.7533763e-06, -2.4019597e-08)  # (sin(x)/x - 1)/x², in x²
_ARCTANGENT = (
    -0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688, 0.06250169, -0.03587154, 0.013507771, -0.0023869972,
)  # fmt: skip
_ERF = (1.1283791, -0.37612626, 0.11283594, -0.026854211, 0.0051890872, -0.00080168643, 7.875875e-05)  # erf(x)/x, in x²
_LOG_ERFC = (
    -1.8496056, -2.6389678, -0.8431047, -0.04157574, 0.010077808, -0.0020543009, 0.00032023957, -3.296083e-05,
    1.6371514e-06,
)  # fmt: skip
# All but the last have 11 bits, so their products with a multiplier of 12 bits are exact without a fused add.
_PI_PARTS = (3.140625, 0.0009675025939941406, 1.5099067240953445e-07, 5.126565838509123e-12)


def _polynomial(x: Num, coefficients: Sequence[float]) -> Num:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _odd_series(x: Num, coefficients: Sequence[float]) -> Num:
    square = x * x
    return x * (_polynomial(square, coefficients) * square + 1)


def _with_sign(magnitude: Num, sign: Num) -> Num:
    return (magnitude.bits_as(i32) | (sign.bits_as(i32) & -(2**31))).bits_as(f32)


def _is_negative(x: Num) -> Num:
    """True for -0 too."""
    return x.bits_as(i32) <= -1


def _odd_part(whole: Num) -> Num:
    """0.5 for an odd whole number, 0 for an even one."""
    return whole * 0.5 - (whole * 0.5).rounded("FLOOR")


def _expm1(x: Num) -> Num:
    series = x * _polynomial(x, [1 / factorial(n) for n in range(1, 9)])
    return series.where(abs(x) < 0.5, x.exp() - 1)


def _log1p(x: Num) -> Num:
    # The quotient makes up for what rounding 1 + x lost.
    rounded = x + 1
    kept = rounded - 1
    return x.where(kept.eq(0) | x.eq(inf), rounded.ln() * (x / kept))


def _cbrt(x: Num) -> Num:
    size = abs(x)
    guess = (size.ln() * (1 / 3)).exp()
    better = guess + (size / (guess * guess) - guess) * (1 / 3)
    return _with_sign(better.where(better.eq(better), size), x)


def _tanh(x: Num) -> Num:
    grown = _expm1(abs(x).min(10) * 2)
    return _with_sign(grown / (grown + 2), x)


def _half_exp(x: Num) -> Num:
    """exp(|x|) / 2, which is finite a little longer than exp(|x|)."""
    root = (abs(x) * 0.5).exp()
    return root * 0.5 * root


def _sinh(x: Num) -> Num:
    half, series = _half_exp(x), _odd_series(x, [1 / factorial(n) for n in (3, 5, 7, 9)])
    return series.where(abs(x) < 1, _with_sign(half - 0.25 / half, x))


def _asinh(x: Num) -> Num:
    size, square = abs(x), x * x
    return _with_sign(_log1p(size + square / ((square + 1).sqrt() + 1)).where(size < 1e9, size.ln() + log(2)), x)


def _acosh(x: Num) -> Num:
    above = (x - 1).where(x >= 1, nan)
    return _log1p(above + (above * (above + 2)).sqrt()).where(x < 1e9, x.ln() + log(2))


def _atanh(x: Num) -> Num:
    size = abs(x)
    return _with_sign(abs(_log1p(size * 2 / (1 - size))) * 0.5, x)


def _sine(x: Num, shift: float) -> Num:
    """sin(x) for a shift of 0 and cos(x) for 0.5: `x` is brought near 0 in two rounds of half turns."""
    many = (x * (1 / (2048 * pi))).rounded("RINT") * 2048
    first, second, third, fourth = _PI_PARTS
    x = x - many * first - many * second
    turns = ((x - many * third) * (1 / pi) - shift).rounded("RINT")
    few = turns + shift  # even a shift of 0 makes a zero positive, which keeps sin(-0) negative
    # The large terms go first, while every difference is exact.
    x = x - few * first - few * second - many * third - few * third - (many + few) * fourth
    sign = _odd_part(turns) * 4 - 1 if shift else _odd_part(turns) * -4 + 1
    return _odd_series(x.max(-1.62).min(1.62), _SINE) * sign


def _atan(x: Num) -> Num:
    size = abs(x)
    angle = _odd_series(size.min(1 / size), _ARCTANGENT)
    return _with_sign(angle.where(size <= 1, pi / 2 - angle), x)


def _atan2(y: Num, x: Num) -> Num:
    rise, run = abs(y), abs(x)
    # Two zeros or two infinities have no quotient.
    ratio = (rise.min(1) * run.min(1)).rounded("FLOOR").where(rise.eq(run) & (rise.eq(0) | rise.eq(inf)), rise / run)
    angle = _atan(ratio)
    return _with_sign((pi - angle).where(_is_negative(x), angle), y)


def _other_side(x: Num) -> Num:
    return ((1 - x) * (1 + x)).sqrt()


def _acos(x: Num) -> Num:
    return _atan(((1 - x) / (1 + x)).sqrt()) * 2


def _erf(x: Num) -> Num:
    size = abs(x)
    far = 1 - _polynomial(size.min(4) - 1, _LOG_ERFC).exp()
    return (x * _polynomial(x * x, _ERF)).where(size < 1, _with_sign(abs(far), x))


def _whole_power(x: Num, exponent: int) -> Num:
    if exponent < 2:
        return x if exponent == 1 else x.like(1) if exponent == 0 else 1 / _whole_power(x, -exponent)
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _pow(x: Num, y: Num) -> Num:
    if y.known is not None and abs(y.known) <= 16 and y.known == int(y.known):
        return _whole_power(x, int(y.known))
    size = abs(x)
    power = x.like(1).where(y.eq(0) | size.eq(1), (y * size.ln()).exp())
    if x.known is not None and x.known > 0:
        return power
    power = _with_sign(abs(power), x).where(_odd_part(y).eq(0.5), power)
    return x.like(nan).where((x < 0) & (x > -inf) & ~y.rounded("FLOOR").eq(y), power)


FUNCTIONS: dict[str, Callable[..., Num]] = {
    "math.exp": Num.exp,
    "math.exp2": lambda x: (x * log(2)).exp(),
    "math.expm1": _expm1,
    "math.log": Num.ln,
    "math.log2": lambda x: x.ln() * (1 / log(2)),
    "math.log10": lambda x: x.ln() * (1 / log(10)),
    "math.log1p": _log1p,
    "math.sqrt": Num.sqrt,
    "math.rsqrt": lambda x: 1 / x.sqrt(),  # the unit's Rsqrt has only about 8 bits
    "math.cbrt": _cbrt,
    "math.powf": _pow,
    "math.sin": lambda x: _sine(x, 0),
    "math.cos": lambda x: _sine(x, 0.5),
    "math.tan": lambda x: _sine(x, 0) / _sine(x, 0.5),
    "math.asin": lambda x: _atan(x / _other_side(x)),
    "math.acos": _acos,
    "math.atan": _atan,
    "math.atan2": _atan2,
    "math.sinh": _sinh,
    "math.cosh": lambda x: _half_exp(x) + 0.25 / _half_exp(x),
    "math.tanh": _tanh,
    "math.asinh": _asinh,
    "math.acosh": _acosh,
    "math.atanh": _atanh,
    "math.erf": _erf,
    "math.floor": lambda x: x.rounded("FLOOR"),
    "math.ceil": lambda x: x.rounded("CEIL"),
    "math.trunc": lambda x: x.rounded("TRUNC"),
    "math.round": lambda x: x.rounded("ROUND"),
    "math.roundeven": lambda x: x.rounded("RINT"),
    "math.copysign": lambda x, sign: _with_sign(abs(x), sign),
    "math.fma": lambda a, b, c: a * b + c,
}
