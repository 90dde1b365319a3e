"""math.h's functions by the routes and in the types that tests/e2e/test_math_functions.py leaves out."""

import numpy as np
import pytest

from tests.support.function_bounds import POW, check_bounds_and_exact_results
from tests.support.functions import errors, fma_triples, pairs, run

FAST = {"tl.enable_fast_math": True}


@pytest.mark.parametrize("route", ["simd", "simt", "scalar"])
def test_functions_keep_their_bounds_and_their_exact_results(route):
    check_bounds_and_exact_results(route, 90)


@pytest.mark.parametrize("route", ["vector", "simd", "scalar"])
def test_fma_rounds_once(route):
    a, b, c = fma_triples(512)
    third = (
        "%half = arith.constant 512 : index\n%j = arith.addi %i, %half : index\n%k = arith.remui %j, %points : index"
    )
    body = f"{third}\n%c = tile.load %x[%k] : !x\n%r = math.fma %a, %b, %c : f32"
    ((got, expected),) = run(route, [body], np.concatenate([a, c]), np.concatenate([b, b])).values()
    with np.errstate(all="ignore"):
        assert errors(a * b + c, expected[:512]).any()
    assert not errors(got, expected).any()


@pytest.mark.parametrize(("route", "type"), [("sm_80", "f16"), ("sm_80", "f64"), ("vector", "bf16"), ("simt", "f16")])
def test_other_float_types(route, type):
    bodies = [f"tile.math {name} %a, %b : {type}" for name in ("fmod", "remainder", "nextafter")]
    bodies += [f"%m = arith.fptosi %b : {type} to i32\n%r = tile.math ldexp %a, %m : {type}"]
    bodies += [f"%m = arith.constant {2**60 + 1} : i64\n%r = math.fpowi %a, %m : {type}, i64"]
    rounded = [f"tile.math hypot %a, %b : {type}", f"tile.math erfc %a : {type}", f"tile.math tgamma %a : {type}"]
    spacing = {"f16": 2.0**13, "bf16": 2.0**16, "f64": 2.0**-25}[type]
    for body, (got, expected) in run(route, bodies + rounded, *pairs(32), type, type).items():
        assert errors(got, expected).max() <= spacing * (body in rounded), body


@pytest.mark.parametrize("route", ["sm_80", "vector"])
def test_approximations_are_close(route):
    names = ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "tan", "sqrt", "rsqrt", "tanh")
    bodies = [f"math.{name} %a : f32" for name in names] + ["arith.divf %a, %b : f32", POW, "math.fma %a, %b, %a : f32"]
    x, y = np.random.default_rng(0).uniform(0.01, 1.4, (2, 64))
    for body, (got, expected) in run(route, bodies, x, y, pass_configs=FAST).items():
        np.testing.assert_allclose(got, expected, 2.0**-10 if "tanh" in body else 1e-5, 2e-6, err_msg=body)


def test_the_950s_exact_calls_from_memory_to_memory():
    ops = ["arith.divf %t, %b", "math.sqrt %t", "math.exp %t"]
    loop = "%r = scf.for %trip = %c0 to %points step %points iter_args(%t = %a) -> (f32) {{ %u = {} : f32\n"
    bodies = [loop.format(op) + "scf.yield %u : f32 }" for op in ops]
    for body, (got, expected) in run("simd", bodies, *np.concatenate([[[-95], [1]], pairs(31)], axis=1)).items():
        assert not errors(got, expected).any(), body


@pytest.mark.parametrize("route", ["vector", "simd"])
def test_operands_that_are_the_same_for_all_points(route):
    same = ["%k = arith.constant 7.0 : f32", "%k = arith.constant -2.0 : f32", "%k = tile.load %Y[%c1] : !X"]
    ops = ["math.powf %a, %k", "math.powf %k, %a", "math.fma %a, %k, %b", "math.fma %k, %k, %a"]
    ops += ["tile.math hypot %k, %a", "tile.math ldexp %k, %n", "arith.minnumf %k, %a", "arith.divf %k, %a"]
    bodies = [f"{k}\n%r = {op} : f32" for k in same for op in ops]
    for count in ("%m = arith.constant -141 : i32", f"{same[2]}\n%m = arith.bitcast %k : f32 to i32"):
        bodies += [f"{count}\n%r = math.fpowi %a, %m : f32, i32", f"{count}\n%r = tile.math ldexp %a, %m : f32"]
    bodies += [f"{same[1]}\n%r = math.fpowi %k, %n : f32, i32"]
    for body, (got, expected) in run(route, bodies, *pairs(32)).items():
        assert errors(got, expected).max() <= 4 * ("pow" in body or "hypot" in body), body
