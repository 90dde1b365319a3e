"""Scalar expressions, through the interpreter."""

import math
import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import tilemlir
import tilemlir.language as T
from tests.language.support import refused


def elementwise(function, result, *arrays):
    """`function` of each element of one or two arrays."""
    a, b = (*arrays, *arrays)[:2]

    @T.prim_func
    def main(A: T.Tensor(a.shape, a.dtype), B: T.Tensor(b.shape, b.dtype), C: T.Tensor(a.shape, result)):
        with T.Kernel(1):
            for i in T.Parallel(len(a)):
                C[i] = function(*(A[i], B[i])[: len(arrays)])

    return tilemlir.interpret(main, a, b, out_idx=-1)


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_operators_are_numpys(kind):
    info, rng = np.iinfo(kind), np.random.default_rng(0)
    a = rng.integers(info.min + 1, info.max, 24, kind, endpoint=True)
    b = np.resize([1, 3, 7, 100, -2, -5], 24).astype(kind)
    for name in ["add", "sub", "mul", "floordiv", "mod", "and_", "xor", "lt", "ge"]:
        expected = getattr(operator, name)(a, b)
        np.testing.assert_array_equal(elementwise(getattr(operator, name), expected.dtype, a, b), expected, name)
    np.testing.assert_array_equal(elementwise(lambda x: ~x >> T.Cast(kind, 3), kind, a), ~a >> 3)


def test_arithmetic_on_indices_is_pythons():
    """Random trees, which are folded and given bounds as they are built."""
    rng = np.random.default_rng(1)
    operations = [
        *(operator.add, operator.sub, operator.mul, T.min, T.max),
        *(lambda a, b, f=f: f(a, abs(b) + 1) for f in (operator.floordiv, operator.mod, T.ceildiv)),
        *(lambda a, b, f=f: T.if_then_else(f(a, b), a + 1, b - a) for f in (operator.lt, operator.ge, operator.eq)),
    ]

    def tree(depth):
        if depth == 0:
            choice, number = rng.integers(3), int(rng.integers(-4, 9))
            return lambda i, j: (i, j, number)[choice]
        combine, left, right = operations[rng.integers(len(operations))], tree(depth - 1), tree(depth - 1)
        return lambda i, j: combine(left(i, j), right(i, j))

    trees = [tree(depth) for depth in (1, 2, 3) * 15]

    @T.prim_func
    def main(Out: T.Tensor((len(trees), 5, 7), T.int32)):
        with T.Kernel(5) as i:
            for j in T.serial(-3, 4):
                for at, function in enumerate(trees):
                    Out[at, i, j + 3] = function(i, j)

    expected = [[[function(i, j) for j in range(-3, 4)] for i in range(5)] for function in trees]
    assert tilemlir.interpret(main, out_idx=0).tolist() == expected


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: T.exp2(x) + T.log(x * x) - T.rsqrt(T.abs(x)), lambda x: 2**x + np.log(x * x) - abs(x) ** -0.5),
        (lambda x: T.sigmoid(x) * T.tanh(x), lambda x: np.tanh(x) / (1 + np.exp(-x))),
        (lambda x: T.clamp(x, -1, 2) + x**3 + T.pow(2, x) + T.exp10(x), lambda x: x.clip(-1, 2) + x**3 + 2**x + 10**x),
        (
            lambda x: T.round(x) + 10 * T.floor(x) + 100 * T.ceil(x),
            lambda x: x.round() + 10 * (x // 1) - 100 * (-x // 1),
        ),
        (lambda x: x % 2 + T.fmod(x, 2) * 8, lambda x: x % 2 + np.fmod(x, 2) * 8),
        (lambda x: T.Cast("int32", x), np.trunc),
        (lambda x: T.reinterpret(T.reinterpret(x, T.uint32) & 0x7FFFFFFF, T.float32), abs),
        (lambda x: T.isnan(T.sqrt(x)) + 2 * T.isinf(1 / (x - 0.5)), lambda x: (x < 0) + 2 * (x == 0.5)),
    ],
)
def test_maths(function, expected):
    x = np.array([-2.5, -1.5, -0.25, 0.5, 1.75, 3.0], np.float32)
    np.testing.assert_allclose(elementwise(function, "float32", x), expected(x.astype(np.float64)), rtol=2e-6)


def test_a_python_float_is_a_float32_and_an_integer_adapts():
    x = np.array([2048], np.float16)
    assert elementwise(lambda x: x + 1.0, "float32", x) == 2049
    assert elementwise(lambda x: x + 1, "float32", x) == 2048
    for other in (bfloat16, float8_e4m3fn):
        assert elementwise(operator.add, "float32", x, np.array([1], other)) == 2049


def test_conversions():
    x = np.array([1000, -np.inf, np.nan, 0.3], np.float32)
    np.testing.assert_array_equal(elementwise(lambda x: x, float8_e4m3fn, x).astype(float), [448, -448, np.nan, 0.3125])
    assert elementwise(lambda x: x, "bool", np.array([0, 256, -1], np.int32)).tolist() == [False, True, True]
    assert elementwise(lambda x: x, "float32", np.array([200], np.uint8)) == 200
    assert elementwise(lambda x: x / 3, "float64", np.array([1.0])) == 1 / 3


@pytest.mark.parametrize("loop", [T.Parallel, T.serial, T.unroll])
def test_a_value_wraps_wherever_it_stands(loop):
    @T.prim_func
    def main(X: T.Tensor(4, T.int32), Wide: T.Tensor(4, T.int64), n: T.int32, Y: T.Tensor((4, 4), T.int64)):
        with T.Kernel(1):
            for i in loop(4):
                Y[0, i] = X[i] * 1103515245 + 12345 >> 16
                Y[1, i] = (X[i] & 65535) * n % 10
                Y[2, i] = (Wide[i] & 0xFFFFFFFF) * 6364136223846793005 % 1000 + (Wide[i] + 1 < Wide[i])
                Y[3, i] = i * 2**31 + X[i - 1].astype(T.int64)

    x, wide, n = np.array([3, 0, -5, 7], np.int32), np.array([2, 3, 2**63 - 1, 12345]), np.int32(1103515245)
    expected = [
        x * n + 12345 >> 16,
        (x & 65535) * n % 10,
        (wide & 0xFFFFFFFF) * 6364136223846793005 % 1000 + [0, 0, 1, 0],
        np.arange(4) * 2**31 + [0, 3, 0, -5],
    ]
    np.testing.assert_array_equal(tilemlir.interpret(main, x, wide, int(n), out_idx=3), expected)


@pytest.mark.parametrize(
    ("function", "kind", "values", "expected"),
    [
        (abs, "uint32", [0, 3, 2**32 - 1], [0, 3, 2**32 - 1]),
        (T.abs, "uint8", [0, 3, 200], [0, 3, 200]),
        (lambda x: x + 300, "uint8", [0, 255], [300, 555]),
        (lambda x: x + 2**32, "int32", [-1, 1], [2**32 - 1, 2**32 + 1]),
        (lambda x: x > -1, "uint64", [0, 2**63], [1, 1]),
        (lambda x: x < T.Cast("int64", x), "uint64", [0, 2**63], [0, 0]),
        (lambda x: x == T.Cast("int32", x), "uint32", [1, 2**31], [1, 0]),
        (lambda x: 1 << x, "int32", [3, 32, 40], [8, 0, 0]),
        (lambda x: x / 100000, "float16", [1000, 60000], np.float32([0.01, 0.6])),
        (lambda x: x * 1e-50 * 1e50, "float32", [2], [2]),
        (lambda x: T.hypot(x, x), "float16", [300], [424.25]),
        (lambda x: max(x, 0) + 10 * T.max(x, 0), "float32", [-1, 2], [0, 22]),
        (lambda x: T.isnan(max(x, 0)) + 2 * T.isnan(max(0, x)), "float32", [np.nan], [1]),
        (lambda x: T.ldexp(1.0, x), "int64", [3, -(2**40), 2**40], [8, 0, np.inf]),
        (lambda x: T.int32(-1e30) + x, "int64", [0], [-(2**31)]),
        (lambda x: T.uint8(float("nan")) + T.uint8(300.0) + x, "int32", [0], [255]),
    ],
)
def test_the_whole_range_of_a_type(function, kind, values, expected):
    np.testing.assert_array_equal(elementwise(function, "float64", np.array(values, kind)), expected)


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
@pytest.mark.parametrize("function", [operator.mod, operator.floordiv])
def test_floats_divide_as_in_python(function, kind):
    values = [0.0, -0.0, 0.01, 0.3, 1, -1.5, 7, -7, 2047, 60000, 1e9, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        a, b = (side.ravel() for side in np.meshgrid(*[np.array(values).astype(kind)] * 2))
        expected = function(a, b)
    found = elementwise(function, kind, a, b)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("name", ["erfc", "cbrt", "lgamma", "remainder", "nextafter", "fmod", "hypot"])
def test_more_of_math_h(name):
    arrays = [np.array([0.5, 2.75, 27.0, 1e10]), np.array([3.0, -2.0, 1e300, 0.7])]
    arrays = arrays[: 1 if name in ("erfc", "cbrt", "lgamma") else 2]
    expected = list(map(getattr(math, name), *arrays))
    np.testing.assert_allclose(elementwise(getattr(T, name), "float64", *arrays), expected, rtol=1e-15)


def test_an_unsigned_scalar_argument():
    @T.prim_func
    def main(a: T.uint8, b: T.uint64, Y: T.Tensor(1, T.uint64)):
        with T.Kernel(1):
            Y[0] = b - a

    assert tilemlir.compile(main, "sm_80", out_idx=2).simulate(200, 2**64 - 1)[0] == 2**64 - 201
    with pytest.raises(ValueError, match="a: -1 is outside the range 0 to 255"):
        tilemlir.interpret(main, -1, 0, out_idx=2)


def test_approximations_are_asked_for():
    def program(function, configs):
        @T.prim_func
        def main(X: T.Tensor(1, T.float32)):
            T.annotate_pass_configs(configs)
            with T.Kernel(1):
                X[0] = function(X[0]) / 3

        return repr(main).count("afn")

    assert (program(T.exp, {}), program(T.__exp, {}), program(T.exp, {"tl.enable_fast_math": True})) == (0, 1, 2)


def test_types_have_many_spellings():
    assert T.float16 == "float16" == T.half == T.dtype(np.float16) == T.dtype(np.dtype("f2"))
    assert (T.dtype("float"), T.dtype(int), T.dtype("float8_e4m3")) == (T.float32, T.int32, T.float8_e4m3fn)
    assert (T.bfloat16.bits, T.float8_e5m2.bytes) == (16, 1)
    with refused("the type 'complex64' is not supported"):
        T.dtype(np.complex64)  # here


def test_helpers_on_python_integers_give_python_integers():
    found = [T.ceildiv(7, 2), T.min(3, 0), T.max(1, 2, 5), tilemlir.cdiv(2**40, 3), tilemlir.next_power_of_2(65)]
    assert found == [4, 0, 5, 366503875926, 128] and {type(value) for value in found} == {int}
