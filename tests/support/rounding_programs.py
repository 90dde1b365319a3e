"""References for directed rounding, which search among a type's values rather than compute as the compiler does."""

from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np

import tilemlir.language as T

MODES, COUNT = ("rn", "rz", "ru", "rd"), 64
IEEE = {
    T.ieee_add: (2, lambda r, a, b: a + b - r),
    T.ieee_sub: (2, lambda r, a, b: a - b - r),
    T.ieee_mul: (2, lambda r, a, b: a * b - r),
    T.ieee_fmaf: (3, lambda r, a, b, c: a * b + c - r),
    T.ieee_fdiv: (2, lambda r, a, b: a / b - r),
    T.ieee_frcp: (1, lambda r, a: 1 / a - r),
    T.ieee_fsqrt: (1, lambda r, a: a - r * abs(r)),
}
"""Each function's number of operands, and what is positive where its exact result is above r."""


def same(found, expected):
    with np.errstate(all="ignore"):
        found, expected = (np.asarray(each).astype(np.float64) for each in (found, expected))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@np.errstate(all="ignore")
def by_search(x, kind, mode, saturates):
    """As float64."""
    info, x = ml_dtypes.finfo(kind), x.astype(np.float64)
    sizes = np.arange(2 ** (info.bits - 1), dtype=f"u{np.dtype(kind).itemsize}").view(kind).astype(np.float64)
    sizes = sizes[np.isfinite(sizes)]
    if info.bits == 4:
        x, saturates = np.where(np.isnan(x), 6, x), True
    size = np.minimum(abs(x), sizes[-1]) if saturates else abs(x)
    grid = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    inner, outer = np.searchsorted(sizes, size, "right") - 1, np.searchsorted(sizes, size)
    middle = (grid[inner] + grid[outer]) / 2
    outward = {"rn": (size > middle) | (size == middle) & (inner % 2 == 1), "rz": False, "rp": x > 0, "rm": x < 0}[mode]
    found = np.append(sizes, np.float32(np.inf).astype(kind))[np.where(outward | np.isinf(size), outer, inner)]
    return np.where(np.isnan(x), np.nan, np.copysign(found, x))


@cache
def ieee_program(kind, modes):
    @T.prim_func
    def main(X: T.Tensor((3, COUNT), kind), Y: T.Tensor((len(IEEE), len(modes), COUNT), kind)):
        with T.Kernel():
            for i in T.Parallel(COUNT):
                for row, (function, (count, _)) in enumerate(IEEE.items()):
                    for column, mode in enumerate(modes):
                        Y[row, column, i] = function(*(X[0, i], X[1, i], X[2, i])[:count], mode)

    return main


@np.errstate(all="ignore")
def check_ieee(kind, modes, run):
    """Half the operands are ordinary, and the others have any bits, so that results overflow and underflow."""
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (3, COUNT * np.dtype(kind).itemsize), np.uint8).view(kind)
    x = np.where(np.isfinite(x) & (np.arange(COUNT) % 2 == 0), x, random.normal(size=x.shape).astype(kind))
    x[0] = abs(x[0])
    y, most = run(x), np.finfo(kind).max
    for (function, (count, excess)), results in zip(IEEE.items(), y, strict=True):
        for mode, found in zip(modes, results, strict=True):
            for operands, result in zip(x[:count].T.tolist(), found, strict=True):
                near = np.clip(result, -most, most)
                down, here, up = (np.nextafter(near, near.dtype.type(goal)) for goal in (-np.inf, near, np.inf))
                outward = {"rn": None, "ru": True, "rd": False, "rz": np.signbit(result)}[mode]
                error = excess(Fraction(float(here)), *map(Fraction, operands))
                where = function.__name__, mode, operands, result
                if np.isinf(result):
                    assert error * int(np.sign(result)) > 0 and outward in (None, result > 0), where
                    continue
                assert outward is None or error == 0 or (error < 0) == outward, where
                if np.isfinite(neighbour := up if error > 0 else down):
                    bound = (Fraction(float(neighbour)) + Fraction(float(neighbour if mode != "rn" else here))) / 2
                    beyond = excess(bound, *map(Fraction, operands)) * (1 if error > 0 else -1)
                    assert beyond < 0 or (mode == "rn" and beyond == 0), where
    return y
