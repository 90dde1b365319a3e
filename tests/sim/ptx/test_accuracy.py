"""Rounded instructions are exact, approximate ones err within the ISA's bounds, and CUDA's library meets its own."""

import ctypes
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ptx.support import kernel, run

COUNT = 4096
INF, NAN = math.inf, math.nan
C_TYPES = {"f4": ("float", "f"), "f8": ("double", "d"), "u2": ("unsigned short", "h"), "i8": ("long long", "l")}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def tabulate(statements, inputs, result=None):
    """One kernel runs every statement, each on its own rows `a`, `b` and `c` of `inputs`, and gives the rows `d`."""
    inputs = np.ascontiguousarray(inputs)
    _, arity, count = inputs.shape
    out = np.zeros((len(statements), count), result or inputs.dtype)
    given, made = (C_TYPES[array.dtype.str[1:]][0] for array in (inputs, out))
    body = f"int i = blockIdx.x * blockDim.x + t; {made} d;"
    for row, statement in enumerate(statements):
        body += "{" + "".join(f"auto {'abc'[n]} = in[{(row * arity + n) * count} + i];" for n in range(arity))
        body += f"{statement}; out[{row * count} + i] = d; }}\n"
    threads = min(count, 1024)
    run(kernel(f"{given}* in, {made}* out", body), inputs, out, threads=threads, blocks=count // threads)
    return out


def assembled(instructions, *operands, result=None):
    """Each instruction's results for the same operands."""
    given, made = (C_TYPES[np.dtype(dtype).str[1:]][1] for dtype in (operands[0].dtype, result or operands[0].dtype))
    places = ", ".join(f"%{index}" for index in range(len(operands) + 1))
    bound = ", ".join(f'"{given}"({name})' for name in "abc"[: len(operands)])
    statements = [f'asm("{instruction} {places};" : "={made}"(d) : {bound})' for instruction in instructions]
    return tabulate(statements, [operands] * len(instructions), result)


def ulps(got, exact):
    """How many floats lie between `got` and the nearest one to `exact`."""
    nearest = np.asarray(exact).astype(got.dtype)
    sizes = [np.abs(values).view(f"i{got.itemsize}").astype(object) for values in (got, nearest)]
    apart = np.where(np.signbit(got) == np.signbit(nearest), abs(sizes[0] - sizes[1]), sizes[0] + sizes[1])
    return np.where(np.isnan(got) | np.isnan(nearest), np.where(np.isnan(got) & np.isnan(nearest), 0, INF), apart)


def anything(seed, dtype=np.float32, count=COUNT):
    """Floats of every size."""
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def between(low, high, seed=0, dtype=np.float32, count=COUNT):
    return np.random.default_rng(seed).uniform(low, high, count).astype(dtype)


def relative(got, exact):
    return np.abs(got / exact - 1)


def absolute(got, exact):
    return np.abs(got - exact)


POSITIVE = np.abs(np.nan_to_num(anything(0), nan=1))
ISA_BOUNDS = [
    ("rcp", anything(0), np.reciprocal, ulps, 1),
    ("sqrt", POSITIVE, np.sqrt, relative, 2**-23),
    ("rsqrt", POSITIVE, lambda a: a**-0.5, relative, 2**-22.9),
    ("ex2", between(-152, 130), np.exp2, ulps, 2),
    ("lg2", between(0.5, 2), np.log2, absolute, 2**-22),
    ("lg2", np.where((POSITIVE > 0.5) & (POSITIVE < 2), 3, POSITIVE), np.log2, relative, 2**-22),
    ("sin", between(-2 * np.pi, 2 * np.pi), np.sin, absolute, 2**-20.5),
    ("cos", between(-2 * np.pi, 2 * np.pi), np.cos, absolute, 2**-20.5),
    ("sin", between(-100 * np.pi, 100 * np.pi), np.sin, absolute, 2**-14.7),
    ("cos", between(-100 * np.pi, 100 * np.pi), np.cos, absolute, 2**-14.7),
    ("tanh", between(-4, 4), np.tanh, relative, 2**-11),
]


def test_approximations_err_within_their_bounds_and_repeat():
    statements = [f'asm("{case[0]}.approx.f32 %0, %1;" : "=f"(d) : "f"(a))' for case in ISA_BOUNDS]
    inputs = np.array([[case[1]] for case in ISA_BOUNDS])
    out = tabulate(statements, inputs)
    for got, (name, a, function, measure, bound) in zip(out, ISA_BOUNDS, strict=True):
        exact = function(a.astype(float))
        assert measure(got, exact).max() <= bound, name
        assert (ulps(got, exact) > 0).mean() > 0.02, name
    np.testing.assert_array_equal(tabulate(statements, inputs[..., ::-1])[:, ::-1], out)


@pytest.mark.parametrize(
    ("name", "dtype", "ex2", "tanh"),
    [("f16", np.float16, 2**-9.9, 2**-10.987), ("bf16", ml_dtypes.bfloat16, 2**-7, 2**-8)],
)
def test_approximations_of_halves(name, dtype, ex2, tanh):
    a = between(-12, 12, dtype=dtype)
    instructions = [f"ex2.approx{'.ftz' * (name == 'bf16')}.{name}", f"tanh.approx.{name}"]
    powers, tangents = assembled(instructions, a.view(np.uint16)).view(dtype).astype(float)
    assert float(ml_dtypes.finfo(dtype).eps) / 2 < relative(powers, np.exp2(a.astype(float))).max() <= ex2
    assert absolute(tangents, np.tanh(a.astype(float))).max() <= tanh


def test_special_values_and_powers_of_two_are_exact():
    special = np.array([-INF, -0.0, 0.0, INF, NAN], np.float32)
    functions = {case[0]: case[2] for case in ISA_BOUNDS} | {"rsqrt": lambda a: 1 / np.sqrt(a)}
    for got, (name, function) in zip(
        assembled([f"{name}.approx.f32" for name in functions], special), functions.items(), strict=True
    ):
        assert list(map(str, got)) == list(map(str, function(special))), name
    exponents = np.arange(-126, 127, dtype=np.float32)
    powers = np.ldexp(np.float32(1), exponents.astype(int))
    assert (assembled(["ex2.approx.ftz.f32"], exponents) == powers).all()
    logarithms, reciprocals, roots, inverse_roots = assembled(
        [f"{name}.approx.f32" for name in ("lg2", "rcp", "sqrt", "rsqrt")], powers
    )
    assert (logarithms == exponents).all() and (reciprocals == powers[::-1]).all()
    assert (roots[::2] == np.sqrt(powers[::2])).all() and (inverse_roots[::2] == 1 / roots[::2]).all()


def test_approximate_division_multiplies_by_a_reciprocal():
    a, b = anything(1), anything(2)
    b[:1024], a[-1], b[-1] = 448, INF, 2.0**127
    full, fast, rounded = assembled(["div.full.f32", "div.approx.f32", "div.rn.f32"], a, b)
    exact, huge = a.astype(float) / b, np.isfinite(a) & (np.abs(b) > 2.0**126)
    assert not ulps(rounded, exact).any()
    assert ulps(full, exact).max() <= 2 and (ulps(full, exact)[:1024] > 0).mean() > 0.1
    assert ulps(fast, exact)[np.abs(b) <= 2.0**126].max() <= 2
    assert huge.any() and (fast[huge] == 0).all() and np.isnan(fast[-1])


def test_gross_approximations_of_doubles_use_the_upper_word():
    a = between(0.1, 1000, dtype=np.float64)
    out = assembled(["rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64"], a)
    assert not (out.view(np.uint64) % 2**32).any()
    assert relative(out, np.array([1 / a, a**-0.5])).max() < 2**-19


def rounded(exact, mode, dtype):
    """The float that `mode` makes of a fraction."""
    limits = ml_dtypes.finfo(dtype)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    step = Fraction(2) ** (max(exponent - (size < Fraction(2) ** exponent), limits.minexp) - limits.nmant)
    away = mode == ("rp" if exact > 0 else "rm")
    size = (round if mode == "rn" else math.ceil if away else math.floor)(size / step) * step
    if size > Fraction(float(limits.max)):
        size = INF if away or mode == "rn" else limits.max
    return float(size) if exact > 0 else -float(size)


MODES = ("rn", "rz", "rm", "rp")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_exact_over_the_whole_range(dtype):
    a, b, c = (np.nan_to_num(anything(seed, dtype, 256), nan=3) for seed in range(3))
    limits, name = np.finfo(dtype), f"f{8 * a.itemsize}"
    c[:64] = np.nan_to_num(-(a * b))[:64]
    a[64:96], b[64:96], c[64:96] = between(1, 2, 3, dtype, 32), limits.max, -limits.max
    a[96:128], b[96:128], c[96:128] = between(0, 9, 4, dtype, 32), limits.smallest_subnormal, limits.smallest_normal
    x, y, z = ([Fraction(value) for value in array.tolist()] for array in (a, b, c))
    models = {
        "fma": ((a, b, c), [p * q + r for p, q, r in zip(x, y, z, strict=True)]),
        "div": ((a, b), [p / q for p, q in zip(x, y, strict=True)]),
        "sqrt": ((abs(a),), [Fraction(math.isqrt(int(abs(p) * 4**1200)), 2**1200) for p in x]),
    }
    for operation, (operands, exact) in models.items():
        for mode, got in zip(MODES, assembled([f"{operation}.{m}.{name}" for m in MODES], *operands), strict=True):
            assert got.tolist() == [rounded(value, mode, dtype) for value in exact], (operation, mode)


def test_terms_that_cancel_give_minus_zero_only_when_rounding_down():
    out = assembled([f"add.{mode}.f64" for mode in MODES], np.array([1.5]), np.array([-1.5]))
    assert np.signbit(out[:, 0]).tolist() == [False, False, True, False]


def test_wide_numbers_round_once_to_bf16():
    just_over_a_tie = np.array([2**62 + 2**54 + 1, -(2**40) - 2**32 - 1])
    expected = [2**62 + 2**55, -(2**40) - 2**33]
    got = assembled(["cvt.rn.bf16.s64"], just_over_a_tie, result=np.uint16).view(ml_dtypes.bfloat16)
    assert got[0].astype(float).tolist() == expected
    got = assembled(["cvt.rn.bf16.f64"], just_over_a_tie[1:].astype(float), result=np.uint16).view(ml_dtypes.bfloat16)
    assert got[0].astype(float).tolist() == expected[1:]


def from_c(name, arity=1):
    """The C library's function of long doubles. Python's own `lgamma` errs by more than CUDA's."""
    function = ctypes.CDLL(None)[name + "l"]
    function.restype, function.argtypes = ctypes.c_longdouble, [ctypes.c_longdouble] * arity
    return np.vectorize(lambda *values: function(*map(float, values)), otypes=[float])


# The function, its range (None for every float), NumPy's or C's, and the CUDA Programming Guide's bounds in ulps
# for floats and for doubles.
LIBRARY = [
    ("exp(a)", (-104, 89), np.exp, 2, 1),
    ("exp2(a)", (-150, 128), np.exp2, 2, 1),
    ("expm1(a)", (-20, 20), np.expm1, 1, 1),
    ("log(a)", None, np.log, 1, 1),
    ("log2(a)", None, np.log2, 1, 1),
    ("log1p(a)", (-1, 9), np.log1p, 1, 1),
    ("pow(a, b)", (0, 25), np.power, 4, 2),
    ("rsqrt(a)", None, lambda a: 1 / np.sqrt(a), 2, 1),
    ("cbrt(a)", None, np.cbrt, 1, 1),
    ("hypot(a, b)", None, np.hypot, 3, 2),
    ("sin(a)", None, np.sin, 2, 2),
    ("cos(a)", None, np.cos, 2, 2),
    ("tan(a)", (-100, 100), np.tan, 4, 2),
    ("asin(a)", (-1, 1), np.arcsin, 2, 2),
    ("atan2(a, b)", (-9, 9), np.arctan2, 3, 2),
    ("sinh(a)", (-9, 9), np.sinh, 3, 2),
    ("cosh(a)", (-9, 9), np.cosh, 2, 1),
    ("tanh(a)", (-4, 4), np.tanh, 2, 1),
    ("erf(a)", (-4, 4), from_c("erf"), 2, 2),
    ("erfc(a)", (-4, 10), from_c("erfc"), 4, 5),
    ("lgamma(a)", (3, 99), from_c("lgamma"), 6, 4),
    ("tgamma(a)", (-20, 35), from_c("tgamma"), 5, 10),
    ("fmod(a, b)", None, np.fmod, 0, 0),
    ("remainder(a, b)", None, from_c("remainder", 2), 0, 0),
    ("ldexp(a, (int)b)", (-160, 160), lambda a, b: np.ldexp(a, b.astype(int)), 0, 0),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_library_functions_meet_their_documented_bounds(dtype, count=1024):
    inputs = [
        [between(*span, seed, dtype, count) if span else anything(seed, dtype, count) for seed in (1, 2)]
        for _, span, *_ in LIBRARY
    ]
    out = tabulate([f"d = {call.replace('(', 'f(', dtype == np.float32)}" for call, *_ in LIBRARY], inputs)
    too_far = {}
    for got, operands, (call, _, model, single, double) in zip(out, inputs, LIBRARY, strict=True):
        exact = model(*[operand.astype(np.longdouble) for operand in operands][: 1 + ("b)" in call)])
        if (error := ulps(got, exact).max()) > (single if dtype == np.float32 else double):
            too_far[call] = error
    assert not too_far, too_far


def test_library_functions_keep_their_exact_cases():
    n = np.arange(-64, 64, dtype=np.float32)
    cases = [
        ("exp2f(a)", n, 2.0**n),
        ("log2f(a)", 2.0**n, n),
        ("powf(2, a)", n, 2.0**n),
        ("cbrtf(a)", n**3, n),
        ("fmodf(a, 7)", 7 * n + 3 * np.sign(n), 3 * np.sign(n)),
        ("expf(a) + coshf(a) + erfcf(a)", 0 * n, 3),
        ("tanhf(a) + erff(a)", 20 + abs(n), 2),
        ("nextafterf(a, 99)", n, np.nextafter(n, np.float32(99))),
    ]
    out = tabulate([f"d = {call}" for call, _, _ in cases], [[a] for _, a, _ in cases])
    for got, (call, _, expected) in zip(out, cases, strict=True):
        assert (got == expected).all(), call
