"""IEEE rounding in each direction, on top of NumPy's round-to-nearest."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from tilemlir.sim.ptx.registers import Row

MODES = ("rn", "rz", "rm", "rp")


@cache
def limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def flush(values: Row) -> Row:
    """Subnormal numbers become zero, keeping their sign."""
    tiny = np.abs(values) < limits(values.dtype).smallest_normal
    return np.where(tiny, values * values.dtype.type(0), values) if tiny.any() else values


def saturate(values: Row) -> Any:
    """Clamp to [0, 1], with NaN as 0."""
    return np.where(values > 0, np.minimum(values, values.dtype.type(1)), values.dtype.type(0))


def narrow(values: Row, dtype: np.dtype[Any], mode: str, error: Row | None = None) -> Any:
    """Round `values + error` to `dtype`, where `error` is what an earlier rounding to nearest dropped."""
    nearest = values.astype(dtype)
    if mode == "rn":
        return nearest
    excess = values - nearest.astype(values.dtype)
    if error is not None:
        excess = np.where(excess == 0, error, excess)
    upward = np.full(values.shape, mode == "rp") if mode != "rz" else values < 0
    neighbour = np.nextafter(nearest, np.where(upward, np.inf, -np.inf).astype(dtype))
    return np.where(np.where(upward, excess > 0, excess < 0), neighbour, nearest)


def exact_sum(a: Row, b: Row) -> tuple[Row, Row]:
    """The rounded sum and its error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def exact_product(a: Row, b: Row) -> tuple[Row, Row]:
    """The rounded product of doubles and its error (Dekker), which is taken as 0 where splitting overflows."""
    product, a_scaled, b_scaled = a * b, a * (2.0**27 + 1), b * (2.0**27 + 1)
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low = a - a_high, b - b_high
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return product, np.where(np.isfinite(error), error, 0.0)


def fused_multiply_add(a: Row, b: Row, c: Row, mode: str) -> Any:
    if a.itemsize < 8:
        # A double holds the product exactly.
        product, addend = np.multiply(a.astype(np.float64), b.astype(np.float64)), c.astype(np.float64)
        if mode == "rn":
            return (product + addend).astype(a.dtype)
        total, error = exact_sum(product, addend)
    else:
        product, low = exact_product(a, b)
        rough, error = exact_sum(product, c)
        correction = np.where(np.isfinite(rough), error + low, 0.0)
        total, error = exact_sum(rough, correction)
        total = np.where(correction == 0, rough, total)
    return narrow(total, a.dtype, mode, error)
