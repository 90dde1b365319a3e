"""The f64 multiply-add that the interpreter and the PTX emulator share, against fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from tilemlir.sim.error_free import fused_doubles

LARGEST, COUNT = np.finfo(np.float64).max, 600


def reference(a, b, c):
    """The nearest double, and the sign of what it lacks."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c, 0
    if not math.isfinite(c):
        return c, 0
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        nearest = float(exact) if exact else a * b + c
    except OverflowError:
        return (math.inf, -1) if exact > 0 else (-math.inf, 1)
    return nearest, (exact > nearest) - (exact < nearest)


def check(a, b, c):
    total, error = fused_doubles(a, b, c)
    expected, signs = np.array([reference(*row) for row in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)]).T
    assert list(map(float.hex, total)) == list(map(float.hex, expected))
    np.testing.assert_array_equal(np.sign(error), signs)


@pytest.mark.parametrize("exponent", [-1080, -1022, -970, -900, 0, 995, 1022])
@pytest.mark.parametrize("bits", [3, 27, 53])
@np.errstate(all="ignore")
def test_ties_and_cancellation_for_products_of_each_size(exponent, bits):
    random = np.random.default_rng([exponent + 2000, bits])

    def near(exponents):
        digits = random.integers(2 ** (bits - 1), 2**bits, COUNT) * random.choice([-1.0, 1.0], COUNT)
        return np.ldexp(digits, exponents - bits + 1)

    first = random.integers(max(-1074, exponent - 1023), min(1023, exponent + 1074), COUNT)
    a, b = near(first), near(exponent - first + random.integers(-2, 3, COUNT))
    shifts = random.choice([-900, -107, -106, -54, -53, -52, -1, 0, 1, 52, 53, 54, 55, 106, 900], COUNT)
    check(
        a, b, np.choose(random.integers(0, 4, COUNT), [-a * b, np.nextafter(-a * b, 0), *[near(exponent + shifts)] * 2])
    )


@np.errstate(all="ignore")
def test_special_values():
    sizes = [0.0, 5e-324, 2.0**-1022, 0.5, 1.0, 2.0, 2.0**970, LARGEST, math.inf]
    check(*np.array(list(itertools.product([*sizes, *(-size for size in sizes), math.nan], repeat=3))).T)
