"""Sums and products of floats together with what their rounding drops, and from those an exact f64 multiply-add.

Only elements near overflow or underflow go through fractions. The arrays have one shape, of at least one axis.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]


def to_odd(nearest: Floats, error: Floats) -> Any:
    """The neighbour of `nearest + error` whose last bit is set. A later rounding of it is as good as the only one."""
    moves = (nearest.view(f"u{nearest.itemsize}") & 1 == 0) & np.isfinite(nearest) & ((error > 0) | (error < 0))
    return np.where(moves, np.nextafter(nearest, np.copysign(np.inf, error).astype(nearest.dtype)), nearest)


def exact_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded sum and its error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def exact_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded product of doubles and its error (Dekker), unless a step overflows or underflows."""
    product, a_scaled, b_scaled = a * b, a * (2.0**27 + 1), b * (2.0**27 + 1)
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _nearest_double(exact: Fraction) -> tuple[float, int]:
    """With the sign of what the rounding dropped."""
    try:
        nearest = float(exact)
    except OverflowError:
        return (np.inf, -1) if exact > 0 else (-np.inf, 1)
    return nearest, (exact > nearest) - (exact < nearest)


def fused_doubles(a: Floats, b: Floats, c: Floats) -> tuple[Floats, Floats]:
    """The nearest double to `a * b + c` (Boldo and Melquiond), and a number with the sign of the error."""
    product, low = exact_product(a, b)
    rough, error = exact_sum(product, c)
    correction = to_odd(*exact_sum(error, low))
    total, error = exact_sum(rough, correction)
    total = np.where(correction == 0, rough, total)
    finite_factors = np.isfinite(a) & np.isfinite(b)
    finite = finite_factors & np.isfinite(c)
    total, error = np.where(finite, total, np.where(finite_factors, c, rough)), np.where(finite, error, 0)
    for index in map(
        tuple, np.argwhere(finite & (~np.isfinite(error) | (np.abs(product) < 2.0**-900) & (a != 0) & (b != 0)))
    ):
        if exact := Fraction(a[index]) * Fraction(b[index]) + Fraction(c[index]):
            total[index], error[index] = _nearest_double(exact)
        else:
            total[index], error[index] = rough[index], 0
    return total, error
