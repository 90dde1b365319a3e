"""IEEE rounding in each direction, on top of NumPy's round-to-nearest."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from tilemlir.sim.error_free import exact_sum, fused_doubles, to_odd
from tilemlir.sim.ptx.registers import Row

MODES = ("rn", "rz", "rm", "rp")


@cache
def limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def flush(values: Row) -> Row:
    """Subnormal numbers become zero, keeping their sign."""
    tiny = np.abs(values) < limits(values.dtype).smallest_normal
    return np.where(tiny, values * values.dtype.type(0), values) if tiny.any() else values


def widen_halves(halves: Row) -> Row:
    """To f32, several times quicker than NumPy does it."""
    bits = halves.view(np.int16)
    if halves.size < 2048 or (bits & 0x7C00).max() == 0x7C00:
        return halves.astype(np.float32)
    words = bits.astype(np.int32)
    words <<= 13
    words &= ~0x70000000
    singles = words.view(np.float32)
    singles *= np.float32(2.0**112)
    return singles


def saturate(values: Row) -> Any:
    """Clamp to [0, 1], with NaN as 0."""
    return np.where(values > 0, np.minimum(values, values.dtype.type(1)), values.dtype.type(0))


def _to_odd_single(values: Row) -> Any:
    """ml_dtypes rounds by way of f32, which would be twice."""
    nearest = values.astype(np.float32)
    return to_odd(nearest, values - nearest)


def narrow(values: Row, dtype: np.dtype[Any], mode: str, error: Row | None = None) -> Any:
    """Round `values + error` to `dtype`, where `error` is what an earlier rounding to nearest dropped."""
    nearest = (_to_odd_single(values) if values.itemsize > 4 and dtype.char not in "efd" else values).astype(dtype)
    if mode == "rn":
        return nearest
    excess = values - nearest.astype(values.dtype)
    if error is not None:
        excess = np.where((excess == 0) | np.isinf(values), error, excess)
    upward = np.full(values.shape, mode == "rp") if mode != "rz" else np.signbit(values)
    neighbour = np.nextafter(nearest, np.where(upward, np.inf, -np.inf).astype(dtype))
    return np.where(np.where(upward, excess > 0, excess < 0), neighbour, nearest)


def fused_multiply_add(a: Row, b: Row, c: Row, mode: str) -> Any:
    if mode == "rm":
        # By way of the mirror image, since only this mode gives -0 for terms that cancel.
        return -fused_multiply_add(-a, b, -c, "rp")
    if a.itemsize == 8:
        total, error = fused_doubles(a, b, c)
        return narrow(total, a.dtype, mode, error)
    # A double holds the product exactly.
    product, addend = np.multiply(a.astype(np.float64), b.astype(np.float64)), c.astype(np.float64)
    if mode == "rn" and a.itemsize == 4:
        return (product + addend).astype(a.dtype)
    return narrow(to_odd(*exact_sum(product, addend)), a.dtype, mode)


def _shortfall(a: Row, b: Row, target: Row) -> Any:
    """The sign of `target - a * b`, or NaN."""
    total, error = fused_doubles(*(value.astype(np.float64) for value in (-a, b, target)))
    return np.sign(np.where(total == 0, error, total))


def quotient(a: Row, b: Row, mode: str) -> Any:
    nearest = a / b
    return nearest if mode == "rn" else narrow(nearest, a.dtype, mode, _shortfall(nearest, b, a) * np.sign(b))


def square_root(a: Row, mode: str) -> Any:
    nearest = np.sqrt(a)
    return nearest if mode == "rn" else narrow(nearest, a.dtype, mode, _shortfall(nearest, nearest, a))
