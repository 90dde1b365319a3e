"""Runs many scalar ops in one kernel, by each route that a target has, beside the interpreter."""

import numpy as np

import tilemlir
from tests.support.scalars import DTYPE_OF

ROUTES = {
    "sm_80": ("sm_80", ""),
    "vector": ("dav-2201", ""),
    "simd": ("dav-3510", '{vector = "simd"}'),
    "simt": ("dav-3510", '{vector = "simt"}'),
    "scalar": ("dav-2201", None),
}
"""The target, and the hint on each `tile.parallel`. None stands for a serial loop."""
_SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.0, 3.0, -2.5, 1e-45, -1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan]


def program(bodies, points, hint, source, result):
    """Row k of the output is `bodies[k]`, which computes %r from %a, %b, and %n, the i32 with the bits of %b."""
    loop = "scf.for %i = %c0 to %points step %c1" if hint is None else f"tile.parallel (%i) in ({points})"
    bits = "%n = arith.bitcast %b : f32 to i32" if source == "f32" else ""
    statements = "".join(
        f"""
        %row{k} = arith.constant {k} : index
        {loop} {{
          %a = tile.load %x[%i] : !x
          %b = tile.load %y[%i] : !x
          {bits}
          {body if "%r =" in body else f"%r = {body}"}
          tile.store %r, %z[%row{k}, %i] : !z
        }} {hint or ""}"""
        for k, body in enumerate(bodies)
    )
    return f"""
    !X = memref<{points}x{source}>
    !x = !tile.buf<{points}x{source}, shared>
    !Z = memref<{len(bodies)}x{points}x{result}>
    !z = !tile.buf<{len(bodies)}x{points}x{result}, shared>
    func.func @ops(%X: !X, %Y: !X, %Z: !Z) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %points = arith.constant {points} : index
      tile.launch (%block) in (%c1) {{
        %x = tile.alloc : !x
        %y = tile.alloc : !x
        %z = tile.alloc : !z
        tile.copy %X[%c0] to %x : !X, !x
        tile.copy %Y[%c0] to %y : !X, !x
        {statements}
        tile.copy %z to %Z[%c0, %c0] : !z, !Z
      }} {{threads = {min(points, 1024)}}}
      return
    }}"""


def run(route, bodies, x, y, source="f32", result="f32", **options):
    """For each body: what the simulator gave, and what the interpreter did."""
    target, hint = ROUTES[route]
    points = -(-len(x) // 64) * 64
    with np.errstate(all="ignore"):
        inputs = [np.resize(np.asarray(values).astype(DTYPE_OF[source]), points) for values in (x, y)]
    text = program(bodies, points, hint, source, result)
    got, expected = np.zeros((2, len(bodies), points), DTYPE_OF[result])
    tilemlir.interpret(text, *inputs, expected)
    tilemlir.compile(text, target, **options).simulate(*inputs, got)
    return {body: (got[k, : len(x)], expected[k, : len(x)]) for k, body in enumerate(bodies)}


def pairs(count, seed=0):
    """Every pair of special values, `count` of any size and `count` of everyday ones."""
    rng = np.random.default_rng(seed)
    special = np.float32([np.repeat(_SPECIAL, len(_SPECIAL)), np.tile(_SPECIAL, len(_SPECIAL))])
    anything = rng.integers(0, 2**32, (2, count), np.uint32).view(np.float32)
    everyday = rng.standard_normal((2, count)) * 10 ** rng.uniform(-1, 1.7, (2, count))
    return np.concatenate([special, np.nan_to_num(anything), everyday.astype(np.float32)], axis=1)


def errors(got, expected):
    """Relative, in units of 2^-23; below the normal range, in units of the smallest float.

    NaN must meet NaN, and a zero one of the same sign.
    """
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.abs(got - expected) / np.maximum(np.abs(expected), 2.0**-126) * 2**23
    same = ((got == expected) & (np.signbit(got) == np.signbit(expected))) | (np.isnan(got) & np.isnan(expected))
    return np.where(same, 0, np.where(error > 0, error, np.inf))


def fma_triples(count, seed=0):
    """Sums that cancel or end near a tie, of every size. Factors with few bits make ties likely."""
    rng = np.random.default_rng(seed)
    digits = rng.integers(2**23, 2**24, (3, count)) >> rng.integers(0, 24, (3, count)) | 1
    a, b, c = np.frexp(digits * rng.choice([-1, 1], (3, count)))[0]
    size, share = rng.choice([-150, -140, -127, -126, -125, 0, 127, 128, 129], count), rng.integers(-20, 20, count)
    c = np.where(rng.random(count) < 0.3, -a * b, np.ldexp(c, rng.integers(-80, 30, count)))
    with np.errstate(over="ignore"):
        return np.ldexp([a, b, c], [size // 2 + share, size - size // 2 - share, size]).astype(np.float32)
