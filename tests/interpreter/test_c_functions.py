"""`tile.math` in the interpreter, at the arguments where C and Python differ."""

import math

import pytest

from tests.support.scalars import evaluate

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("function", "kind", "cases"),
    [
        ("fmod", "f32", [(-7.5, 2, -1.5), (2.0**100, 3, 1), (-4, 2, -0.0), (1, 0, NAN), (INF, 2, NAN), (3, INF, 3)]),
        ("remainder", "f32", [(5, 2, 1), (7, 2, -1), (-4, 2, -0.0), (1, 0, NAN), (INF, 2, NAN), (3, INF, 3)]),
        ("hypot", "f32", [(3 * 2.0**100, 4 * 2.0**100, 5 * 2.0**100), (NAN, -INF, INF)]),
        ("ldexp", "f32", [(3, -150, 2.0**-148), (2.0**-149, 276, 2.0**127), (-1, 2**31 - 1, -INF), (1, -(2**31), 0)]),
        ("nextafter", "f32", [(1, 2, 1 + 2.0**-23), (0, -1, -(2.0**-149)), (-(2.0**-149), 1, -0.0), (0, -0.0, -0.0)]),
        ("nextafter", "f16", [(65504, INF, INF), (-INF, 0, -65504), (1, NAN, NAN)]),
        ("nextafter", "bf16", [(1, 0, 1 - 2.0**-8)]),
        ("erfc", "f64", [(0, 1), (-INF, 2), (30, 0)]),
        ("lgamma", "f64", [(1, 0), (0, INF), (-3, INF), (-INF, INF), (1e308, INF), (NAN, NAN)]),
        ("tgamma", "f64", [(5, 24), (-0.0, -INF), (-3, NAN), (-INF, NAN), (200, INF), (-1e-320, -INF)]),
    ],
)
def test_c_results(function, kind, cases):
    *operands, expected = zip(*cases, strict=True)
    kinds = [kind, "i32" if function == "ldexp" else kind][: len(operands)]
    op = f"tile.math {function} {', '.join(['%a', '%b'][: len(kinds)])} : {kind}"
    wanted = [repr(float(value)) for value in expected]
    assert [repr(float(value)) for value in evaluate(op, kinds, kind, *operands)] == wanted
    assert [repr(float(evaluate(op, kinds, kind, *case[:-1]))) for case in cases] == wanted
