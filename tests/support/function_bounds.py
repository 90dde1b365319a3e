"""The errors that the docs allow math.h's functions, and the results that must be exact."""

import math

import numpy as np

from tests.support.functions import errors, pairs, run

WHOLE = "%m = arith.fptosi %b : f32 to i32\n%r = "
# In units of 2^-23.
BOUNDS = {
    **{f"arith.{name} %a, %b : f32": 0 for name in ("divf", "maxnumf", "minnumf", "maximumf", "minimumf")},
    **{f"tile.math {name} %a, %b : f32": 0 for name in ("fmod", "remainder", "nextafter")},
    **{
        f"%k = arith.constant {zero} : f32\n%r = arith.{name} %a, %k : f32": 0
        for name in ("maxnumf", "minnumf")
        for zero in ("0.0", "-0.0")
    },
    "math.sqrt %a : f32": 0,
    "tile.math ldexp %a, %n : f32": 0,
    f"{WHOLE}tile.math ldexp %a, %m : f32": 0,
    **{f"math.{name} %a : f32": 2 for name in ("exp", "exp2", "log2", "log10", "rsqrt")},
    "tile.math hypot %a, %b : f32": 2,
    "math.sin %a : f32": 3,
    "math.tan %a : f32": 4,
    "math.powf %a, %b : f32": 4,
    "math.fpowi %a, %n : f32, i32": 4,
    "tile.math erfc %a : f32": 4,
    "tile.math tgamma %a : f32": 5,
    "tile.math lgamma %a : f32": 6,
}
EXP2, LOG2, LOG10, POW = "math.exp2 %a : f32", "math.log2 %a : f32", "math.log10 %a : f32", "math.powf %a, %b : f32"
# Each op, its operands, and the result that it must give to the last bit.
EXACT = [
    *((EXP2, n, 0, 2.0**n) for n in range(-126, 128, 9)),
    *((LOG2, 2.0**n, 0, n) for n in (-149, -127, -15, -13, 0, 1, 13, 15, 26, 127)),
    *((LOG10, 10.0**n, 0, n) for n in range(11)),
    *((POW, x, y, x**y) for x, y in [(7, 2), (10, 3), (-5, 3), (3, 15), (4095, 2), (2, 127), (10, 10), (49, 1.5)]),
    ("math.fpowi %a, %n : f32, i32", -1, np.int32(2**24 + 1).view(np.float32), -1),
    ("tile.math fmod %a, %b : f32", 2.0**127, 3, 2),
    ("tile.math remainder %a, %b : f32", 7, 2, -1),
    ("tile.math hypot %a, %b : f32", 3 * 2.0**120, 4 * 2.0**120, 5 * 2.0**120),
    ("tile.math hypot %a, %b : f32", 3 * 2.0**-149, 4 * 2.0**-149, 5 * 2.0**-149),
    ("arith.divf %a, %b : f32", 3, 448, 3 / 448),
]
# The last is as near to a multiple of pi as any float.
ANGLES = [math.pi, 2e7, 1e9, 1e20, 16367173 * 2.0**73]


def check_bounds_and_exact_results(route, count):
    known = np.float32([[a for _, a, _, _ in EXACT] + ANGLES, [b for _, _, b, _ in EXACT] + ANGLES])
    x, y = np.concatenate([known, pairs(count)], axis=1)
    results = run(route, list(BOUNDS), x, y)
    for at, (body, a, b, expected) in enumerate(EXACT):
        if (route, body) != ("sm_80", LOG10):  # CUDA's library is one unit off at 10^9
            assert results[body][0][at] == np.float32(expected), (body, a, b)
    for body, (got, expected) in results.items():
        error = errors(got, expected)
        if route == "sm_80" and body == EXP2:
            error[(got == 0) & (expected < 2.0**-126)] = 0
        if route == "sm_80" and "lgamma" in body:  # NVIDIA's bound is absolute among the zeros
            error[(x > -10.001) & (x < -2.264) & np.isclose(got, expected, atol=2e-6)] = 0
        worst = error.argmax()
        assert error[worst] <= BOUNDS[body], (body, x[worst], y[worst], got[worst], expected[worst])
