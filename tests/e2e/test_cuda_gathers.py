"""Loads that TMA cannot make still run trips ahead, and give the interpreter's results to the bit."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.e2e.test_cuda_vectors import check, numbers

TARGETS = ["sm_80", "sm_90a", "sm_100a"]
m = T.dynamic("m")


def gemm_of(load):
    """`load` fills the left operand of each of five trips."""

    @T.prim_func
    def product(
        X: T.Tensor((m, 320), "float16"),
        W: T.Tensor((64, 320), "float16"),
        Ids: T.Tensor((64,), "int32"),
        Y: T.Tensor((128, 64), "float32"),
        rows: T.int32,
    ):
        with T.Kernel(2, threads=128) as b:
            a, w = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            ids, c = T.alloc_shared((64,), "int32"), T.alloc_fragment((64, 64), "float32")
            if load is through_a_tile:
                for i in T.Parallel(64):
                    ids[i] = Ids[i] + b
            T.clear(c)
            for k in T.Pipelined(5, num_stages=3):
                load(X, ids if load is through_a_tile else Ids, a, k * 64, rows - b)
                T.copy(W[0, k * 64], w)
                T.gemm(a, w, c, transpose_B=True)
            T.copy(c, Y[b * 64, 0])

    return product


@T.macro
def masked(X, Ids, a, at, rows):
    for i, j in T.Parallel(64, 64):
        if i >= rows:
            a[i, j] = 0
        else:
            a[i, j] = T.if_then_else(Ids[i] != 3, X[Ids[i], at + j], 0)


@T.macro
def through_a_tile(X, ids, a, at, rows):
    for i, j in T.Parallel(64, 64):
        a[i, j] = X[ids[i], at + j]


@T.macro
def scaled(X, Ids, a, at, rows):
    for i, j in T.Parallel(64, 64):
        a[i, j] = X[Ids[i], at + j] * 2


@T.macro
def limited(X, Ids, a, at, rows):
    for i, j in T.Parallel(64, 64):
        a[i, j] = T.if_then_else(i < rows and j < rows * 2 - 40, X[i, at + j], 0)


@T.macro
def pages(X, Ids, a, at, rows):
    for page in T.serial(4):
        T.copy(X[Ids[page], at], a[page * 16 : (page + 1) * 16, :])


@T.macro
def columns(X, Ids, a, at, rows):
    T.copy(X[0, at], a[:, :24])
    T.copy(X[rows, at + 8], a[:, 24:])


@pytest.mark.parametrize(
    ("load", "target"),
    [(masked, target) for target in TARGETS]
    + [(through_a_tile, "sm_90a"), (scaled, "sm_90a"), (limited, "sm_90a"), (pages, "sm_90a"), (pages, "sm_80")]
    + [(columns, "sm_100a")],
)
def test_a_gemm_prefetches_its_operand(load, target):
    program = gemm_of(load)
    kernel, ids = tilemlir.compile(program, target), numbers(np.int32, 64) * 4 + 20
    assert not [remark for remark in kernel.remarks if "stage" in str(remark) or "prefetch" in str(remark)]
    args = [numbers(np.float16, 45, 320), numbers(np.float16, 64, 320, seed=1), ids, numbers(np.float32, 128, 64), 37]
    assert 2 not in check(program, kernel, args)[0]


@pytest.mark.parametrize(("target", "stages"), [("sm_80", 2), ("sm_90a", 3)])
def test_loads_into_registers_run_ahead(target, stages):
    @T.prim_func
    def sums(X: T.Tensor((m, 1000), "float16"), V: T.Tensor((1000,), "float16"), Y: T.Tensor((8, 128), "float32")):
        with T.Kernel(1, threads=64):
            x, total = T.alloc_fragment((8, 128), "float32"), T.alloc_fragment((8, 128), "float32")
            T.clear(total)
            for k in T.Pipelined(8, num_stages=stages):
                T.copy(X[0, k * 128], x)
                for i, j in T.Parallel(8, 128):
                    total[i, j] += x[i, j] * V[k * 128 + j]
            T.copy(total, Y)

    kernel = tilemlir.compile(sums, target)
    assert not kernel.remarks
    check(sums, kernel, [numbers(np.float16, 7, 1000), numbers(np.float16, 1000), numbers(np.float32, 8, 128)])


@pytest.mark.parametrize(("dtype", "transposed"), [("float16", True), ("int8", False)])
def test_an_accumulator_is_stored_in_whole_vectors(dtype, transposed):
    @T.prim_func
    def product(A: T.Tensor((64, 16), "float16"), Y: T.Tensor((m, 48), dtype), rows: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                row, column = (j, i) if transposed else (i, j)
                if row < rows:
                    Y[row, column] += T.cast(T.min(T.abs(c[i, j]) + i, 100), dtype)

    args = [numbers(np.float16, 64, 16), numbers(dtype, 50, 48), 41]
    reads, writes = check(product, tilemlir.compile(product, "sm_90a"), args)
    assert writes == {16} and min(reads) >= 16


def test_a_few_narrow_elements_are_stored_together():
    @T.prim_func
    def first(X: T.Tensor((256,), "float16"), Y: T.Tensor((8,), "float16")):
        with T.Kernel(2, threads=32) as b:
            x, y = T.alloc_fragment((4, 256), "float32"), T.alloc_fragment((4,), "float32")
            for i, j in T.Parallel(4, 256):
                x[i, j] = X[j] + i + b
            T.reduce_max(x, y, dim=1)
            T.copy(y, Y[b * 4])

    assert check(first, tilemlir.compile(first, "sm_80"), [numbers(np.float16, 256), numbers(np.float16, 8)])[1] == {8}


def test_only_the_runs_that_a_mask_cuts_move_single_elements():
    @T.prim_func
    def window(X: T.Tensor((8, 128), "float16"), Y: T.Tensor((8, 128), "float16"), low: T.int32, high: T.int32):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(8, 128):
                if low <= j and j < high - i * 8:
                    Y[i, j] += X[i, j] * 2

    kernel = tilemlir.compile(window, "sm_90a")
    assert not kernel.remarks
    for low, high, widths in ((8, 96, {16}), (10, 77, {2, 16}), (10, 13, {2})):
        args = [numbers(np.float16, 8, 128), numbers(np.float16, 8, 128, seed=1), low, high]
        assert check(window, kernel, args) == [widths, widths]


def test_an_accumulator_is_stored_in_vectors_up_to_its_limits():
    @T.prim_func
    def product(A: T.Tensor((64, 16), "float16"), Y: T.Tensor((64, 64), "float32"), rows: T.int32, columns: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                if i < rows and j < columns:
                    Y[i, j] = c[i, j]

    kernel = tilemlir.compile(product, "sm_90a")
    for columns, widths in ((44, {16}), (45, {4, 16}), (-3, set())):
        assert (
            check(product, kernel, [numbers(np.float16, 64, 16), numbers(np.float32, 64, 64), 41, columns])[1] == widths
        )
