"""Loads and stores in a `T.Parallel` move vectors where they can, and give the interpreter's results to the bit."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.end_to_end import assert_guards_intact, guarded
from tests.support.sass import count, disassemble
from tilemlir.runtime.simulation import simulate_cuda


def numbers(dtype, *shape, seed=0):
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def check(program, kernel, args, offset=0):
    """Returns the widths in bytes of the reads and of the writes."""
    got, expected = ([guarded(value, offset) for value in args] for _ in range(2))
    (stats,) = simulate_cuda(kernel.source, kernel.target, kernel._plan, got, 2)
    tilemlir.interpret(program, *expected)
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_array_equal(one, other)
    assert_guards_intact(got)
    return [{width for line in lines.values() for width in line} for lines in (stats.global_reads, stats.global_writes)]


@pytest.mark.parametrize(("dtype", "target"), [("int8", "sm_80"), ("float16", "sm_90a"), ("float32", "sm_100a")])
def test_a_masked_gather_at_the_edges_of_its_tensors(dtype, target):
    m, n = T.dynamic("m"), T.dynamic("n")

    @T.prim_func
    def gather(X: T.Tensor((m, n), dtype), Ids: T.Tensor((24,), "int32"), Y: T.Tensor((m, n), dtype), rows: T.int32):
        with T.Kernel(2, threads=64) as b:
            for i, j in T.Parallel(24, 64):
                column = b * 64 - 16 + j
                if i < rows and column < n:
                    Y[i, column] += X[Ids[i], column] * 2
                else:
                    Y[i, column] = 1

    kernel, ids, size = tilemlir.compile(gather, target), numbers(np.int32, 24) * 2 + 8, np.dtype(dtype).itemsize
    for columns, offset, width in ((80, 0, 16), (81, 0, size), (80, 4, size)):
        args = [numbers(dtype, 21, columns), ids, numbers(dtype, 21, columns, seed=1), 19]
        assert check(gather, kernel, args, offset) == [{4, width}, {width}]


def test_accesses_that_must_stay_single_beside_vectors():
    shape = (12, 96)

    @T.prim_func
    def mixed(X: T.Tensor(shape, "float16"), Y: T.Tensor(shape, "float32"), Z: T.Tensor(shape, "float16"), n: T.int32):
        with T.Kernel(1, threads=32):
            staged = T.alloc_shared(shape, "float16")
            for i, j in T.Parallel(12, 88):
                staged[i, j + 8] = X[i, j] + X[i, j + 1] + X[i, j + 2] + X[i, j // 8] + X[j // 16, j % 16]
            for i, j in T.Parallel(12, 88):
                Z[i, j] = staged[i, j + 8]
                if j < n:
                    Z[i, j] = X[i, j]
                if j <= 16:
                    Z[i, j] += X[i, 87 - j]
                Y[i, j] = Z[i, j] + T.if_then_else(j >= 20, X[i, j], 3)

    args = [numbers(np.float16, *shape), numbers(np.float32, *shape), numbers(np.float16, *shape, seed=1), 37]
    assert check(mixed, tilemlir.compile(mixed, "sm_90a"), args) == [{2, 4, 16}, {2, 8}]


def test_a_mask_that_changes_within_the_run_of_a_wider_access():
    rows = T.Tensor((8, 256), "float16")

    @T.prim_func
    def striped(X: rows, Y: rows, Z: rows, n: T.int32):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(8, 256):
                Z[i, j] = X[i, j]
                if j < n and j // 4 % 2 == 0:
                    Y[i, j] = X[i, j]

    args = [*(numbers(np.float16, 8, 256, seed=seed) for seed in range(3)), 75]
    assert check(striped, tilemlir.compile(striped, "sm_90a"), args)[1] == {2, 8, 16}


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_gemm_that_gathers_and_scatters_rows(target):
    m = T.dynamic("m")

    @T.prim_func
    def routed(
        X: T.Tensor((m, 256), "float16"),
        W: T.Tensor((64, 256), "float16"),
        Rows: T.Tensor((m,), "int32"),
        Y: T.Tensor((m, 64), "float16"),
    ):
        with T.Kernel(1, threads=128):
            a, w = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                for i, j in T.Parallel(64, 64):
                    a[i, j] = X[Rows[i], k * 64 + j]
                T.copy(W[0, k * 64], w)
                T.gemm(a, w, c, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                Y[Rows[i], j] = c[i, j]

    kernel, rows = tilemlir.compile(routed, target), np.random.default_rng(0).permutation(70).astype(np.int32) - 3
    args = [numbers(np.float16, 70, 256), numbers(np.float16, 64, 256), rows, numbers(np.float16, 70, 64)]
    reads, writes = check(routed, kernel, args)
    assert 16 in reads and 2 not in reads and writes == {4}
    assert disassemble(kernel.source, target).spilled_bytes == 0  # nor does ptxas serialise the gemms


def test_rows_share_the_vector_that_they_all_load():
    @T.prim_func
    def gemv(W: T.Tensor((8, 8192), "float16"), X: T.Tensor((8192,), "float16"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=128):
            sums, y = T.alloc_fragment((8, 1024), "float32"), T.alloc_fragment((8,), "float32")
            T.clear(sums)
            for k in T.serial(8):
                for i, j in T.Parallel(8, 1024):
                    sums[i, j] += T.cast(W[i, k * 1024 + j], "float32") * T.cast(X[k * 1024 + j], "float32")
            T.reduce_sum(sums, y, dim=1)
            T.copy(y, Y)

    kernel = tilemlir.compile(gemv, "sm_90a")
    args = [numbers(np.float16, 8, 8192), numbers(np.float16, 8192), numbers(np.float32, 8)]
    assert check(gemv, kernel, args)[0] == {16}
    step = disassemble(kernel.source, "sm_90a").loop_with("LDG")
    assert count(step, "LDG") == 9 and len(step) <= 157
