"""Scalar expressions, through the interpreter."""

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
    assert elementwise(operator.add, "float32", x, np.array([1], bfloat16)) == 2049


def test_conversions():
    x = np.array([1000, -np.inf, np.nan, 0.3], np.float32)
    np.testing.assert_array_equal(elementwise(lambda x: x, float8_e4m3fn, x).astype(float), [448, -448, np.nan, 0.3125])
    assert elementwise(lambda x: x, "bool", np.array([0, 256, -1], np.int32)).tolist() == [False, True, True]
    assert elementwise(lambda x: x, "float32", np.array([200], np.uint8)) == 200
    assert elementwise(lambda x: x / 3, "float64", np.array([1.0])) == 1 / 3


def test_types_have_many_spellings():
    assert T.float16 == "float16" == T.half == T.dtype(np.float16) == T.dtype(np.dtype("f2"))
    assert (T.dtype("float"), T.dtype(int), T.dtype("float8_e4m3")) == (T.float32, T.int32, T.float8_e4m3fn)
    assert (T.bfloat16.bits, T.float8_e5m2.bytes) == (16, 1)
    with refused("the type 'complex64' is not supported"):
        T.dtype(np.complex64)  # here


def test_helpers_on_python_integers_give_python_integers():
    found = [T.ceildiv(7, 2), T.min(3, 0), T.max(1, 2, 5), tilemlir.cdiv(2**40, 3), tilemlir.next_power_of_2(65)]
    assert found == [4, 0, 5, 366503875926, 128] and {type(value) for value in found} == {int}
