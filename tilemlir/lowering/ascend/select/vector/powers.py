"""Powers and logarithms on the vector unit that are exact where the result is, and that keep the whole range of f32.

The unit has no fused multiply-add. But the product of two numbers of 12 bits is exact, so a value that needs more than
24 bits is held as a head of 12 bits and a tail: 1/3 is 0.33325195 + 8.138e-05.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import factorial, inf, log, nan

from xdsl.dialects.builtin import f32, i32

from tilemlir.lowering.ascend.select.vector.unit import Num


def polynomial(x: Num, coefficients: Sequence[float]) -> Num:
    """The coefficients are listed from the constant term up."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def with_sign(magnitude: Num, sign: Num) -> Num:
    return (magnitude.bits_as(i32) | (sign.bits_as(i32) & -(2**31))).bits_as(f32)


def odd_part(whole: Num) -> Num:
    """0.5 for an odd whole number, 0 for an even one."""
    return whole * 0.5 - (whole * 0.5).rounded("FLOOR")


def head(x: Num) -> Num:
    """The first 12 bits."""
    return (x.bits_as(i32) & -4096).bits_as(f32)


def _split(number: float) -> tuple[float, float]:
    first = round(number * 4096) / 4096
    return first, number - first


def scaled(x: Num, n: Num, steps: int = 2) -> Num:
    """`x * 2^n` for a whole float `n`. Each step covers 126 of it, and only the last can round."""
    part = n.max(-126).min(126) if steps > 1 else n
    if steps > 1:
        x = scaled(x, n - part, steps - 1)
    return x * x.unit.cast(part * 2.0**23 + 127 * 2.0**23, i32, "RINT").bits_as(f32)


def ldexp(x: Num, n: Num) -> Num:
    return scaled(x, n.max(-300).min(300), 3)


def exp2(x: Num) -> Num:
    x = x.max(-160).min(160)
    n = x.rounded("RINT")
    return scaled(((x - n) * log(2)).exp(), n)


def near_one(x: Num) -> tuple[Num, Num]:
    """`m` and a whole `n` with `x = m * 2^n`. If `x` is positive and finite, `m` is between 0.707 and 1.415."""
    n = (x.ln() * (1 / log(2))).max(-160).min(160).rounded("RINT")
    return scaled(x, -n), n


def log2(x: Num) -> Num:
    m, n = near_one(x)
    return m.ln() * (1 / log(2)) + n


def log10(x: Num) -> Num:
    (m, n), (first, rest) = near_one(x), _split(log(2, 10))
    return n * first + (m.ln() * (1 / log(10)) + n * rest)


def hypot(x: Num, y: Num) -> Num:
    x, y = abs(x), abs(y)
    larger = x.max(y)
    scale = x.like(2.0**-70).where(larger > 2.0**50, x.like(2.0**100).where(larger < 2.0**-50, 1))
    a, b = x * scale, y * scale
    return x.like(inf).where(x.eq(inf) | y.eq(inf), (a * a + b * b).sqrt() / scale)


def _long_log2(x: Num) -> tuple[Num, Num]:
    """As a head and a tail, from ln(m) = 2 atanh(s), where s = (m - 1) / (m + 1)."""
    m, n = near_one(x)
    above, below = m - 1, m + 1
    s = above / below
    s_head, below_head = head(s), head(below)
    s_tail = (above - s_head * below_head - s_head * (m - (below_head - 1))) / below
    square = s * s
    rest = polynomial(square, [1 / odd for odd in (3, 5, 7, 9, 11)]) * square * s + s_tail
    first, second = (part * 4 for part in _split(0.5 / log(2)))
    large, small = s_head * first, s_head * second + rest * (2 / log(2))
    total = head(n + large + small)
    return total, n - total + large + small


def _long_exp2(large: Num, small: Num) -> Num:
    """Of their sum."""
    n = (large + small).rounded("RINT")
    large = large - n
    coarse = ((large + small) * 2048).rounded("RINT") * (1 / 2048)
    first, second = _split(log(2))
    t_head, t_tail = coarse * first, coarse * second + (large - coarse + small) * log(2)
    t = t_head + t_tail
    rest = polynomial(t, [1 / factorial(k) for k in range(2, 9)]) * t * t + t_tail
    return scaled(t_head + 1 + rest, n)  # the first sum is exact


def _positive_power(x: Num, y: Num, y_tail: Num | None, *, fast: bool) -> Num:
    """`y_tail` is what the exponent has beyond the head of `y`."""
    rough = y * x.ln()
    power = rough.exp()
    if not fast:
        (log_head, log_tail), y_head = _long_log2(x), head(y)
        small = (y - y_head if y_tail is None else y_tail) * log_head + y * log_tail
        power = _long_exp2(y_head * log_head, small).where(abs(rough) < 110, power)
    return x.like(1).where(y.eq(0) | x.eq(1), power)


def _by_products(x: Num, exponent: int) -> Num:
    if exponent < 2:
        return x if exponent == 1 else x.like(1) if exponent == 0 else 1 / _by_products(x, -exponent)
    root = _by_products(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _few_products(fast: bool) -> range:
    """The exponents for which products are accurate enough."""
    return range(-16, 17) if fast else range(-1, 5)


def power(x: Num, y: Num, *, fast: bool = False) -> Num:
    if y.known is not None and y.known in _few_products(fast):
        return _by_products(x, int(y.known))
    size = _positive_power(abs(x), y, None, fast=fast)
    if x.known is not None and x.known > 0:
        return size
    signed = with_sign(abs(size), x).where(odd_part(y).eq(0.5), size)
    return x.like(nan).where((x < 0) & (x > -inf) & ~y.rounded("FLOOR").eq(y), signed)


def whole_power(x: Num, n: Num, *, fast: bool = False) -> Num:
    """`n` is an i32, of which an f32 may not hold the last bits."""
    if n.known is not None and n.known in _few_products(fast):
        return _by_products(x, int(n.known))
    y = x.unit.cast(n, f32, "RINT")
    tail = x.unit.cast(n - x.unit.cast(head(y), i32, "RINT"), f32, "RINT")
    size = _positive_power(abs(x), y, tail, fast=fast)
    return with_sign(abs(size), x).where((n & 1).eq(1), size)
