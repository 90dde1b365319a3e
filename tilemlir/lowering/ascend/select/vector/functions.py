"""The `math` functions on f32, composed from Exp, Ln, Sqrt, Div and rounding. docs/ascend-vector.md has their errors.

The polynomials interpolate at Chebyshev points; their coefficients are listed from the constant term up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import factorial, inf, log, nan, pi

from xdsl.dialects.builtin import i32

from tilemlir.lowering.ascend.emit.scalar_math import SCALED_ERFC, TWO_OVER_PI
from tilemlir.lowering.ascend.select.vector import powers
from tilemlir.lowering.ascend.select.vector.fused import fma
from tilemlir.lowering.ascend.select.vector.powers import head, odd_part, polynomial, with_sign
from tilemlir.lowering.ascend.select.vector.unit import Num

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


def _odd_series(x: Num, coefficients: Sequence[float]) -> Num:
    square = x * x
    return x * (polynomial(square, coefficients) * square + 1)


def _is_negative(x: Num) -> Num:
    """True for -0 too."""
    return x.bits_as(i32) <= -1


def _expm1(x: Num) -> Num:
    series = x * polynomial(x, [1 / factorial(n) for n in range(1, 9)])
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
    return with_sign(better.where(better.eq(better), size), x)


def _tanh(x: Num) -> Num:
    grown = _expm1(abs(x).min(10) * 2)
    return with_sign(grown / (grown + 2), x)


def _half_exp(x: Num) -> Num:
    """exp(|x|) / 2, which is finite a little longer than exp(|x|)."""
    root = (abs(x) * 0.5).exp()
    return root * 0.5 * root


def _sinh(x: Num) -> Num:
    half, series = _half_exp(x), _odd_series(x, [1 / factorial(n) for n in (3, 5, 7, 9)])
    return series.where(abs(x) < 1, with_sign(half - 0.25 / half, x))


def _asinh(x: Num) -> Num:
    size, square = abs(x), x * x
    return with_sign(_log1p(size + square / ((square + 1).sqrt() + 1)).where(size < 1e9, size.ln() + log(2)), x)


def _acosh(x: Num) -> Num:
    above = (x - 1).where(x >= 1, nan)
    return _log1p(above + (above * (above + 2)).sqrt()).where(x < 1e9, x.ln() + log(2))


def _atanh(x: Num) -> Num:
    size = abs(x)
    return with_sign(abs(_log1p(size * 2 / (1 - size))) * 0.5, x)


def _digits_of_two_over_pi() -> list[float]:
    """Terms of 12 bits, each rounded to nearest, that add up to it."""
    rest, digits = TWO_OVER_PI, []
    for place in range(11, 192, 12):
        digit = (rest + (1 << 255 - place)) >> 256 - place
        rest -= digit << 256 - place
        digits.append(digit * 2.0**-place)
    return digits


def _quarter_turns(x: Num) -> tuple[Num, Num]:
    """An i32 `n`, modulo 4, and an angle below 1, with x = n pi/2 + angle. This is Payne and Hanek's reduction.

    Each half of `x` times each digit of 2/pi is exact, and so is the sum of two such products that end at one bit.
    Whole turns are dropped after every term, so a remainder that comes out small still has all its bits.
    """
    digits, high = _digits_of_two_over_pi(), head(x)
    low, turns, rest = x - high, x.unit.constant(0, i32), x.like(0)
    for place, (earlier, digit) in enumerate(zip([0.0, *digits], digits, strict=False)):
        scale = 2.0**-80 if place > 6 else 1  # the later digits are below the range of f32
        if place == 7:
            high, low = high * scale, low * scale
        term = high * (digit / scale) + low * (earlier / scale) if place else high * digit
        if place <= 10:  # the later terms are below 1/8
            whole = (term + rest).rounded("RINT")
            turns = turns + x.unit.cast(whole.min(2.0**30), i32, "RINT")  # any larger float is a multiple of 4 too
            term = term - whole
        rest = term + rest
    return turns, x.where(abs(x) < 0.75, rest * (pi / 2))


def _sine(x: Num, quarters: int) -> Num:
    """sin(x + quarters pi/2)"""
    turns, angle = _quarter_turns(x)
    turns = turns + quarters
    cosine = polynomial(angle * angle, [(-1) ** n / factorial(2 * n) for n in range(6)])
    size = cosine.where((turns & 1).eq(1), _odd_series(angle, _SINE))
    return size.where((turns & 2).eq(0), -size)


def _fast_sine(x: Num, shift: float) -> Num:
    """sin(x) for a shift of 0 and cos(x) for 0.5, up to 10^7: `x` is brought near 0 in two rounds of half turns."""
    many = (x * (1 / (2048 * pi))).rounded("RINT") * 2048
    first, second, third, fourth = _PI_PARTS
    x = x - many * first - many * second
    turns = ((x - many * third) * (1 / pi) - shift).rounded("RINT")
    few = turns + shift  # even a shift of 0 makes a zero positive, which keeps sin(-0) negative
    # The large terms go first, while every difference is exact.
    x = x - few * first - few * second - many * third - few * third - (many + few) * fourth
    sign = odd_part(turns) * 4 - 1 if shift else odd_part(turns) * -4 + 1
    return _odd_series(x.max(-1.62).min(1.62), _SINE) * sign


def _atan(x: Num) -> Num:
    size = abs(x)
    angle = _odd_series(size.min(1 / size), _ARCTANGENT)
    return with_sign(angle.where(size <= 1, pi / 2 - angle), x)


def _atan2(y: Num, x: Num) -> Num:
    rise, run = abs(y), abs(x)
    # Two zeros or two infinities have no quotient.
    ratio = (rise.min(1) * run.min(1)).rounded("FLOOR").where(rise.eq(run) & (rise.eq(0) | rise.eq(inf)), rise / run)
    angle = _atan(ratio)
    return with_sign((pi - angle).where(_is_negative(x), angle), y)


def _other_side(x: Num) -> Num:
    return ((1 - x) * (1 + x)).sqrt()


def _acos(x: Num) -> Num:
    return _atan(((1 - x) / (1 + x)).sqrt()) * 2


def _erf(x: Num) -> Num:
    size = abs(x)
    far = 1 - polynomial(size.min(4) - 1, _LOG_ERFC).exp()
    return (x * polynomial(x * x, _ERF)).where(size < 1, with_sign(abs(far), x))


def _erfc(x: Num) -> Num:
    size = abs(x).min(11)
    first = head(size)  # its square is exact
    root, rest = (first * first * -0.5).exp(), ((first - size) * (first + size)).exp()
    value = (polynomial((size - 2) / (size + 2), SCALED_ERFC) + 1) / (size * 2 + 1) * rest * root * root
    return value.where(x > 0, (2 - value).where(~x.eq(0), 1))


FUNCTIONS: dict[str, Callable[..., Num]] = {
    "math.exp": Num.exp,
    "math.exp2": powers.exp2,
    "math.expm1": _expm1,
    "math.log": Num.ln,
    "math.log2": powers.log2,
    "math.log10": powers.log10,
    "math.log1p": _log1p,
    "math.sqrt": Num.sqrt,
    "math.rsqrt": lambda x: 1 / x.sqrt(),  # the unit's Rsqrt has only about 8 bits
    "math.cbrt": _cbrt,
    "math.powf": powers.power,
    "math.fpowi": powers.whole_power,
    "math.ldexp": powers.ldexp,
    "math.fma": fma,
    "math.hypot": powers.hypot,
    "math.sin": lambda x: _sine(x, 0),
    "math.cos": lambda x: _sine(x, 1),
    "math.tan": lambda x: _sine(x, 0) / _sine(x, 1),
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
    "math.erfc": _erfc,
    "math.floor": lambda x: x.rounded("FLOOR"),
    "math.ceil": lambda x: x.rounded("CEIL"),
    "math.trunc": lambda x: x.rounded("TRUNC"),
    "math.round": lambda x: x.rounded("ROUND"),
    "math.roundeven": lambda x: x.rounded("RINT"),
    "math.copysign": lambda x, sign: with_sign(abs(x), sign),
}
APPROXIMATIONS: dict[str, Callable[..., Num]] = {
    "math.exp2": lambda x: (x * log(2)).exp(),
    "math.log2": lambda x: x.ln() * (1 / log(2)),
    "math.log10": lambda x: x.ln() * (1 / log(10)),
    "math.powf": partial(powers.power, fast=True),
    "math.fpowi": partial(powers.whole_power, fast=True),
    "math.sin": lambda x: _fast_sine(x, 0),
    "math.cos": lambda x: _fast_sine(x, 0.5),
    "math.tan": lambda x: _fast_sine(x, 0) / _fast_sine(x, 0.5),
    "math.fma": lambda a, b, c: a * b + c,
}
"""The shorter forms, for ops whose `fastmath` flags allow them."""
