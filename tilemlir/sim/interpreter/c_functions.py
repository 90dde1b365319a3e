"""The meaning of `tile.math`: math.h's functions on Python floats, with C's results where Python's raise."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tilemlir.dialects.tile.scalars import ROUNDED
from tilemlir.ir.numerics import DType, Numbers, round_to_float
from tilemlir.sim.interpreter.exact import rounded_function


def _remainder(x: float, y: float) -> float:
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


def _is_pole(x: float) -> bool:
    return x <= 0 and x == np.floor(x)


def _lgamma(x: float) -> float:
    try:
        return math.inf if _is_pole(x) else math.lgamma(x)
    except OverflowError:
        return math.inf


def _tgamma(x: float) -> float:
    if _is_pole(x):
        return math.nan if x else math.copysign(math.inf, x)
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)


_IN_F64: dict[str, Callable[..., Numbers]] = {
    "fmod": np.fmod,
    "hypot": np.hypot,
    "remainder": np.vectorize(_remainder, otypes=[np.float64]),
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "lgamma": np.vectorize(_lgamma, otypes=[np.float64]),
    "tgamma": np.vectorize(_tgamma, otypes=[np.float64]),
}


def _next_after(x: Numbers, y: Numbers) -> Numbers:
    """The neighbour in the operands' own type."""
    dtype, bits = x.dtype, f"u{x.dtype.itemsize}"
    here, goal = x.astype(np.float64), y.astype(np.float64)
    pattern = np.asarray(x).view(bits)
    stepped = np.where((here < goal) == (here > 0), pattern + 1, pattern - 1).astype(bits).view(dtype)
    smallest = np.ones((), bits).view(dtype).astype(np.float64)
    moved = np.where(here == 0, np.copysign(smallest, goal), stepped.astype(np.float64))
    return np.where(np.isnan(here) | np.isnan(goal), np.nan, np.where(here == goal, goal, moved)).astype(dtype)[()]


def c_function(name: str, dtype: DType) -> Callable[..., Numbers]:
    """Evaluated in f64 and rounded once."""
    if name in ROUNDED:
        return rounded_function(*ROUNDED[name], dtype)
    if name == "nextafter":
        return _next_after
    if name == "ldexp":
        return lambda x, n: round_to_float(np.ldexp(x.astype(np.float64), n), dtype)
    return lambda *operands: round_to_float(_IN_F64[name](*(x.astype(np.float64) for x in operands))[()], dtype)
