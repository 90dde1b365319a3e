"""`math.fma` on the vector unit, rounded once, by Boldo and Melquiond's use of rounding to odd."""

from __future__ import annotations

from math import inf

from xdsl.dialects.builtin import f32, i32

from tilemlir.lowering.ascend.select.vector.powers import head, ldexp, near_one, with_sign
from tilemlir.lowering.ascend.select.vector.unit import Num

# A product near 1 has no bits below 2^-48, so a term that is this much smaller can only decide a tie.
_NEGLIGIBLE = 2.0**-50


def _exact_sum(a: Num, b: Num) -> tuple[Num, Num]:
    """The rounded sum, and what it lost."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def _exact_product(a: Num, b: Num) -> tuple[Num, Num]:
    product, a_head, b_head = a * b, head(a), head(b)
    a_tail, b_tail = a - a_head, b - b_head
    return product, a_head * b_head - product + a_head * b_tail + a_tail * b_head + a_tail * b_tail


def _odd_sum(a: Num, b: Num) -> Num:
    """Rounded towards zero, with the last bit set if that lost anything."""
    total, lost = _exact_sum(a, b)
    bits = total.bits_as(i32)
    odd = (bits - 1).where((lost < 0) ^ (total < 0), bits) | 1
    return total.where(lost.eq(0), odd.bits_as(f32))


def fma(a: Num, b: Num, c: Num) -> Num:
    (left, left_exponent), (right, right_exponent) = near_one(abs(a)), near_one(abs(b))
    exponent = left_exponent + right_exponent
    addend = ldexp(c, -exponent)
    addend = with_sign(c.like(_NEGLIGIBLE), c).where((abs(addend) < _NEGLIGIBLE) & ~c.eq(0), addend)
    product, product_lost = _exact_product(with_sign(left, a), with_sign(right, b))
    large, sum_lost = _exact_sum(addend, product)
    total, lost = _exact_sum(large, _odd_sum(sum_lost, product_lost))
    # Scaling rounds a subnormal result again. If that meets a tie, what was lost before decides it.
    moved = total - ldexp(ldexp(total, exponent), -exponent)
    is_tie = ldexp(abs(moved), exponent + 126).eq(2.0**-24) & (moved * lost > 0)
    result = c.where(abs(addend) > 1 / _NEGLIGIBLE, ldexp((total + moved).where(is_tie, total), exponent))
    size = left * right
    return result.where((size > 0) & (size < inf), a * b + c)
