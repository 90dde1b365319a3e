"""f64 between f32 arguments and results, on a chip without it. Plain f32 would lose most digits of these."""

import numpy as np
import pytest

import tilemlir
from tests.linalg.writing import Function
from tilemlir.driver.loading import load_module

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(4, 300))


def mean(f, x):
    return f.map("arith.divf", f.generic("ij->i", None, x, fold="arith.addf"), f.full((4,), "f64", 300))


def variance(f, x):
    centred = f.generic("ij,i->ij", "arith.subf", x, mean(f, x))
    return mean(f, f.map("arith.mulf", centred, centred))


def variance_in_one_pass(f, x):
    return f.map("arith.subf", mean(f, f.map("arith.mulf", x, x)), f.map("arith.mulf", *[mean(f, x)] * 2))


def difference_of_roots(f, x):
    return f.map(
        "arith.subf", f.map("math.sqrt", f.map("arith.addf", x, f.full(NOISE.shape, "f64", 0.1))), f.map("math.sqrt", x)
    )


def phase(f, x):
    return f.map("math.cos", f.map("arith.mulf", x, f.full(NOISE.shape, "f64", 0.7)))


def sine(f, x):
    return f.map("math.sin", f.map("arith.mulf", x, f.full(NOISE.shape, "f64", 0.7)))


def compound_interest(f, x):
    rate = f.map("arith.addf", x, f.full(NOISE.shape, "f64", 1))
    return f.map("math.powf", rate, f.full(NOISE.shape, "f64", 10000))


def with_infinity():
    x = NOISE.copy()
    x[0, 7], x[1, 9], x[2] = np.inf, np.nan, 0
    return x


CASES = {
    "variance": (variance, NOISE + 3e6),
    "variance_in_one_pass": (variance_in_one_pass, NOISE + 300),
    "terms_that_cancel": (mean, np.hstack([NOISE[:, :100] * 1e4, NOISE[:, 100:200], NOISE[:, :100] * -1e4])),
    "terms_that_are_no_numbers": (mean, with_infinity()),
    "difference_of_roots": (difference_of_roots, NOISE + 2e4),
    "phase": (phase, NOISE * 4000),
    "large_phase": (phase, NOISE * 1e6),
    "large_sine": (sine, NOISE * 1e6),
    "large_power": (compound_interest, NOISE * 1e-4),
}


def written(program, x, dynamic=False):
    f = Function(dynamic=dynamic)
    f.give(f.convert(program(f, f.convert(f.argument(x.shape, data=x), "f64")), "f32"))
    return f


def check(name, run, dynamic=False):
    f = written(*CASES[name], dynamic)
    got, wanted = np.empty_like(f.results[0].data), f.results[0].data
    run(f.text)(*f.passed, got)
    np.testing.assert_allclose(got, wanted, 0, 1e-6 * np.abs(wanted[np.isfinite(wanted)]).max())


@pytest.mark.parametrize("name", CASES)
def test_a_result_is_as_exact_as_f32_can_hold(name):
    check(name, lambda text: lambda *arrays: tilemlir.interpret(load_module(text, "dav-2201"), *arrays))


def test_a_kernel_keeps_the_order_of_the_sums():
    check("variance", lambda text: tilemlir.compile(text, "dav-2201").simulate, dynamic=True)


def test_large_integers_keep_the_digits_in_which_they_differ():
    text = """func.func @f(%a: i64, %b: i64) -> tensor<1xf32> {
      %x = arith.sitofp %a : i64 to f64
      %y = arith.sitofp %b : i64 to f64
      %wide = arith.subf %x, %y : f64
      %span = arith.truncf %wide : f64 to f32
      %all = tensor.splat %span : tensor<1xf32>
      return %all : tensor<1xf32>
    }"""
    module, got = load_module(text, "dav-2201"), np.empty(1, np.float32)
    for start, span in ((1_790_000_000_123_456, 10**9), (-5, 3)):
        tilemlir.interpret(module, start + span, start, got)
        np.testing.assert_allclose(got, span, 1e-6)


def test_a_function_whose_last_bits_would_matter_is_refused():
    f = written(lambda f, x: f.map("arith.subf", f.map("math.tanh", x), x), NOISE)
    with pytest.raises(tilemlir.CompileError, match=r"this math.tanh in f32 would not be exact enough"):
        load_module(f.text, "dav-2201")
