"""Conversions between number types, in each of the vendor's rounding modes."""

from typing import Any

import numpy as np

from tilemlir.sim.ascend.calls import Array

ROUND_MODES = ("NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD", "UNKNOWN")


def to_whole(values: Array, mode: str) -> Array:
    """Floats rounded to whole numbers, in double precision."""
    wide = values.astype(np.float64)
    if mode == "ROUND":
        return np.asarray(np.copysign(np.floor(np.abs(wide) + 0.5), wide))
    return np.asarray({"FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}.get(mode, np.rint)(wide))


def saturate(whole: Array, dtype: np.dtype[Any]) -> Array:
    """Whole numbers as integers: the nearest that `dtype` has, and 0 for NaN."""
    info = np.iinfo(dtype)
    inside = np.where((whole > info.min) & (whole < info.max), whole, 0).astype(dtype)
    return np.where(whole >= info.max, dtype.type(info.max), np.where(whole <= info.min, dtype.type(info.min), inside))


def convert(values: Array, dtype: np.dtype[Any], mode: str) -> Array:
    if dtype.kind in "iu":
        return saturate(values.astype(np.int64) if values.dtype.kind in "iu" else to_whole(values, mode), dtype)
    if values.dtype.kind == "V":  # The types of ml_dtypes have no direct casts to most others.
        values = values.astype(np.float32)
    nearest = values.astype(dtype)
    if mode in ("NONE", "RINT"):
        return nearest
    wide: Any = np.longdouble if values.dtype == np.int64 else np.float64
    exact, rounded = values.astype(wide), nearest.astype(wide)
    below = np.where(rounded > exact, np.nextafter(nearest, dtype.type(-np.inf)), nearest)
    above = np.where(rounded < exact, np.nextafter(nearest, dtype.type(np.inf)), nearest)
    match mode:
        case "FLOOR":
            return below
        case "CEIL":
            return above
        case "TRUNC":
            return np.where(exact < 0, above, below)
        case "ODD":
            return np.where(below.view(f"u{dtype.itemsize}") & 1, below, above)
    tie = exact - below.astype(wide) == above.astype(wide) - exact
    return np.where(tie, np.where(exact < 0, below, above), nearest)


def keep_fraction_bits(values: Array, bits: int, ties_to_even: bool = True) -> Array:
    """Single-precision values rounded to the nearest with `bits` bits of fraction; other ties go towards zero."""
    words, dropped = values.astype(np.float32).view(np.uint32), 23 - bits
    odd = words >> dropped & 1 if ties_to_even else 0
    rounded = (words + ((1 << dropped - 1) - 1) + odd) >> dropped << dropped
    return np.where(np.isnan(values), np.float32(np.nan), rounded.view(np.float32))
