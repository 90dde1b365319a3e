"""A fragment whose parts are picked by constants or by a short loop's counter stays in registers."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.sass import count, disassemble

ROWS = 128


def outer_loop(x, y, n):
    for k in T.serial(16):
        for i in T.Parallel(ROWS):
            y[i, k] = x[i, 15 - k] * 2 + x[i, 0]


def inner_loops(x, y, n):
    for i in T.Parallel(ROWS):
        for row in T.serial(4):
            total = 0.0
            for column in T.serial(4):
                total += x[i, row * 4 + column]
            for column in T.serial(4):
                y[i, column * 4 + row] = total - x[i, row * 4 + column]


def halves(x, y, n):
    for i, j in T.Parallel(ROWS, 8):
        y[i, j] = x[i, j] - x[i, j + 8]
        y[i, j + 8] = x[i, j + 8] + x[i, j]


def columns_then_rows(x, y, n):
    top = T.alloc_fragment((ROWS,), "float32")
    for k in T.serial(1, 4):
        for i, j in T.Parallel(ROWS, 4):
            x[i, k * 4 + j] += x[i, k * 4 - 4 + j]
    T.reduce_max(x, top, dim=1)
    for i, j in T.Parallel(ROWS, 16):
        y[i, j] = x[i, j] - top[i]


def unknown_trips(x, y, n):
    T.clear(y)
    for k in T.serial(n):
        for i, j in T.Parallel(ROWS, 16):
            y[i, j] += x[i, k]


def across_and_down(x, y, n):
    top = T.alloc_fragment((ROWS,), "float32")
    T.reduce_max(x, top, dim=1)
    for i, j in T.Parallel(ROWS, 16):
        y[i, j] = top[i]
    for i, j in T.Parallel(64, 16):
        y[i, j] += x[i + 64, j]
    for i, j in T.Parallel(ROWS, 8):
        y[i, j] += x[i, j + 8]


@pytest.mark.parametrize("body", [outer_loop, inner_loops, halves, columns_then_rows, unknown_trips, across_and_down])
def test_parts(body):
    @T.prim_func
    def parts(X: T.Tensor((ROWS, 16), "float32"), Y: T.Tensor((ROWS, 16), "float32"), n: T.int32):
        with T.Kernel(1, threads=64):
            x, y = T.alloc_fragment((ROWS, 16), "float32"), T.alloc_fragment((ROWS, 16), "float32")
            T.copy(X, x)
            T.macro(body)(x, y, n)
            T.copy(y, Y)

    kernel, x = tilemlir.compile(parts, "sm_90a"), np.random.default_rng(0).integers(-9, 9, (ROWS, 16)).astype("f")
    got, expected = np.zeros_like(x), np.zeros_like(x)
    kernel.simulate(x, got, 5)
    tilemlir.interpret(parts, x, expected, 5)
    np.testing.assert_array_equal(got, expected)
    remarks = "".join(map(str, kernel.remarks))
    if body in (unknown_trips, across_and_down):
        assert "x lies in shared memory instead of registers" in remarks
    else:
        code = disassemble(kernel.source, "sm_90a")
        assert not remarks and code.spilled_bytes == 0 == count([text for _, text in code.code], "(LDS|STS)")


def test_the_halves_of_an_accumulator():
    @T.prim_func
    def gated(A: T.Tensor((64, 32), "float16"), Y: T.Tensor((64, 32), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 32):
                Y[i, j] = c[i, j] * c[i, j + 32]

    kernel, a = tilemlir.compile(gated, "sm_90a"), np.random.default_rng(0).integers(-3, 4, (64, 32)).astype("e")
    kernel.simulate(a, y := np.zeros((64, 32), "f"))
    c = a.astype("f") @ a.astype("f").T
    np.testing.assert_array_equal(y, c[:, :32] * c[:, 32:])
    assert "shared memory" not in "".join(map(str, kernel.remarks))
