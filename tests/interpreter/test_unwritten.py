"""The value of an unwritten element is followed, and is a mistake only where it matters."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tilemlir import SimulationError

X = np.arange(16 * 32, dtype=np.float32).reshape(16, 32) % 7 - 3


def program(use):
    """Only the first `n` rows of the tile are written before `use` is traced."""

    @T.prim_func
    def main(X: T.Tensor((16, 32), T.float32), Y: T.Tensor((16, 32), T.float32), n: T.int32):
        with T.Kernel(1):
            x = T.alloc_shared((16, 32), T.float32)
            for i, j in T.Parallel(16, 32):
                if i < n:
                    x[i, j] = X[i, j]
            use(x, X, Y, n)

    return main


@T.macro
def keep_rows(y, Y, n):
    for i, j in T.Parallel(16, 32):
        Y[i, j] = T.if_then_else(i < n, y[i, j], 0)


def folding(axis):
    @T.macro
    def use(x, X, Y, n):
        y, top = T.alloc_fragment((16, 32), T.float32), T.alloc_fragment((16, 32)[1 - axis], T.float32)
        T.copy(x, y)
        T.reduce_max(y, top, dim=axis)
        for i, j in T.Parallel(16, 32):
            y[i, j] = T.if_then_else(y[i, j] > 0, y[i, j], 0) - top[(j, i)[axis]]
        keep_rows(y, Y, n)

    return use


def scanning(reverse):
    @T.macro
    def use(x, X, Y, n):
        T.cumsum(x, dim=0, reverse=reverse)
        keep_rows(x, Y, n)

    return use


@T.macro
def multiplying(x, X, Y, n):
    a, b = T.alloc_shared((16, 32), T.float16), T.alloc_shared((32, 32), T.float16)
    y = T.alloc_fragment((16, 32), T.float32)
    T.copy(x, a)
    T.fill(b, 1)
    T.gemm(a, b, y, clear_accum=True)
    keep_rows(y, Y, n)


@T.macro
def copying(x, X, Y, n):
    y = T.alloc_fragment((16, 32), T.float32)
    T.copy(x, y)
    T.copy(y, Y)


@T.macro
def branching(x, X, Y, n):
    for i, j in T.Parallel(16, 32):
        if x[i, j] > 0:
            Y[i, j] = 1


@T.macro
def indexing(x, X, Y, n):
    for i, j in T.Parallel(16, 32):
        Y[i, j] = X[i, T.cast(x[i, j], T.int32)]


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (folding(1), X.clip(0) - X.max(1, keepdims=True)),
        (scanning(False), X.cumsum(0)),
        (multiplying, X.sum(1, keepdims=True)),
    ],
    ids=["fold", "scan", "gemm"],
)
def test_masked_rows_are_no_mistake(use, expected):
    y = np.ones_like(X)
    tilemlir.compile(program(use), "sm_80").simulate(X, y, 5)
    assert (y == expected * (np.arange(16) < 5)[:, None]).all()


@pytest.mark.parametrize(
    ("use", "note"),
    [
        (folding(0), "is stored to Y"),
        (scanning(True), "is stored to Y"),
        (copying, "leaves the block's tiles"),
        (branching, "decides this branch"),
        (indexing, "is an operand of this read"),
    ],
)
def test_a_value_that_matters_is_reported_with_its_read(use, note):
    tilemlir.interpret(program(use), X, np.ones_like(X), 16)
    with pytest.raises(SimulationError, match=rf"(?s)reads x\[15, 0\], which nothing has written.*the value {note}"):
        tilemlir.interpret(program(use), X, np.ones_like(X), 15)
