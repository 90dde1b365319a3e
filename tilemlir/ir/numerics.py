"""The NumPy type of each scalar type, and conversions between them that round once."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

if TYPE_CHECKING:
    from xdsl.ir import Attribute

Numbers = Any
"""A NumPy scalar or array."""
DType = np.dtype[Any]


@cache
def dtype_of(type: Attribute) -> DType:
    """Of an element type or a scalar type."""
    from tilemlir.dialects.tile.elements import ElementType  # a kernel from a library is called without xDSL

    return np.dtype(ElementType.of(type).numpy_name)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "biu"


def round_to_odd(nearest: Numbers, error: Numbers) -> Numbers:
    """Given a rounded value and what rounding lost, the neighbour of the exact value whose last bit is set.

    Rounding that to a type at least two bits narrower gives the same as rounding the exact value.
    """
    is_even = nearest.view(f"i{nearest.dtype.itemsize}") & 1 == 0
    inexact = np.isfinite(nearest) & np.isfinite(error) & (error != 0)
    neighbour = np.nextafter(nearest, np.copysign(np.inf, error).astype(nearest.dtype))
    return np.where(is_even & inexact, neighbour, nearest)


def round_to_float(values: Numbers, dtype: DType) -> Numbers:
    """Rounds integers or floats to nearest even. Overflow gives infinity, or NaN in a type that has none."""
    if dtype.itemsize >= 4:
        return values.astype(dtype)
    if is_integer(values.dtype):
        if values.dtype.itemsize == 8:  # fold the bits that f64 would round away into one sticky bit
            low = values & values.dtype.type(0x7FF)
            sticky = (values - low) | (low != 0).astype(values.dtype) * values.dtype.type(0x800)
            values = np.where(np.abs(values.astype(np.float64)) >= 2.0**53, sticky, values)
        values = values.astype(np.float64)
    if values.dtype == np.float64:  # ml_dtypes would round twice, by way of f32
        nearest = values.astype(np.float32)
        values = round_to_odd(nearest, values - nearest)
    return values.astype(np.float32).astype(dtype)[()]


def saturate_to_integer(whole: Numbers, dtype: DType) -> Numbers:
    """Converts whole f64 numbers, clamping to the type's range. NaN gives 0."""
    limits = np.iinfo(dtype)
    too_high = whole >= float(limits.max)
    inside = np.where(too_high | np.isnan(whole), 0.0, np.maximum(whole, float(limits.min)))
    return np.where(too_high, dtype.type(limits.max), inside.astype(dtype))[()]


def convert_as_copy(values: Numbers, dtype: DType) -> Numbers:
    """The conversion that `tile.copy` makes."""
    if values.dtype == dtype:
        return values
    if dtype == np.bool_:
        return values != 0
    if is_integer(dtype):
        if is_integer(values.dtype):
            return values.astype(dtype)
        return saturate_to_integer(np.rint(values.astype(np.float64)), dtype)
    if dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        values = np.clip(values.astype(np.float32 if values.itemsize <= 4 else np.float64), -largest, largest)
    return round_to_float(values, dtype)
