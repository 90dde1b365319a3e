"""Guards, gathers and scatters of tensors in a `T.Parallel` stay on Ascend's copy engines and vector unit."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.ascend_programs import element_loops

f16, f32, i32 = T.float16, T.float32, T.int32


def check(program, target, *args):
    assert not element_loops(program, target)
    expected = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    tilemlir.interpret(program, *expected)
    kernel = tilemlir.compile(program, target)
    kernel.simulate(*args)
    for got, wanted in zip(args, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    return kernel


def numbers(dtype, *shape, low=-4, high=5):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def test_guards_become_limits():
    @T.prim_func
    def guards(X: T.Tensor((12, 20), f32), Y: T.Tensor((7, 12, 20), f32), Z: T.Tensor((240,), f32), m: i32, n: i32):
        with T.Kernel(2) as block:
            for i, j in T.Parallel(6, 20):
                row = block * 6 + i
                x = X[row, j]
                if row < m and n >= j:
                    Y[0, row, j] = x
                if j <= row:
                    Y[1, row, j] = x
                if row % 3 == 1 or row > m:
                    Y[2, row, j] = x
                if j > n:
                    pass
                else:
                    Y[3, row, j] = x
                if x > 1:
                    Y[4, row, j] = x
                elif j > 3:
                    Y[4, row, j] = -x
                else:
                    Y[4, row, j] = 9
                if block == 1 and j < -n:
                    Y[5, row, j] = x
                if row * 20 + j < m * n:
                    Z[row * 20 + j] += x

    check(guards, "dav-2201", numbers("f4", 12, 20), np.full((7, 12, 20), 7, "f4"), numbers("f4", 240), 8, 13)


def test_gathers_read_a_copy_of_what_they_may_reach():
    N = T.dynamic("N")

    @T.prim_func
    def gathers(
        X: T.Tensor((N,), f32), Table: T.Tensor((3, 50), T.int8), At: T.Tensor((80,), i32), Y: T.Tensor((80,), f32)
    ):
        with T.Kernel(2) as block:
            for j in T.Parallel(40):
                at = block * 40 + j
                Y[at] = X[block * 40 + 2 * j] + X[30 * block - j // 4] * 8 + Table[block + 1, At[at]] * 64

    at = numbers("i4", 80, low=-5, high=60)
    check(gathers, "dav-2201", numbers("f4", 100), numbers("i1", 3, 50), at, np.zeros(80, "f4"))


@pytest.mark.parametrize(("target", "rows"), [("dav-2201", 16), ("dav-3510", 17)])
def test_rows_around_a_gemm_take_a_copy_each(target, rows):
    @T.prim_func
    def experts(
        X: T.Tensor((20, 27), f16), W: T.Tensor((32, 32), f16), At: T.Tensor((rows,), i32), Y: T.Tensor((20, 30), f32)
    ):
        with T.Kernel(1):
            a, w, c = T.alloc_shared((rows, 32), f16), T.alloc_shared((32, 32), f16), T.alloc_fragment((rows, 32), f32)
            at = T.alloc_shared((rows,), i32)
            for i in T.Parallel(rows):
                at[i] = At[i] - 2
            for i, j in T.Parallel(rows, 32):
                a[i, j] = X[at[i], j] if i != 3 else 1
            T.copy(W, w)
            T.gemm(a, w, c, clear_accum=True)
            for i, j in T.Parallel(rows, 32):
                if at[i] != 5 and j < 29:
                    T.atomic_add(Y[at[i], j], c[i, j])

    at = numbers("i4", rows, low=0, high=24)
    at[:3] = 0, 23, 7
    kernel = check(experts, target, numbers("f2", 20, 27), numbers("f2", 32, 32), at, numbers("f4", 20, 30))
    assert "PipeBarrier<PIPE_MTE" not in kernel.source


def test_rows_that_find_their_largest_one_by_one_run_together():
    rows = T.dynamic("rows")

    @T.prim_func
    def largest(X: T.Tensor((rows, 40), f32), At: T.Tensor((rows, 3), T.int64)):
        with T.Kernel(rows) as row:
            x, best, at = T.alloc_fragment((40,), f32), T.alloc_fragment((1,), f32), T.alloc_shared((3,), i32)
            places, first = T.alloc_fragment((40,), i32), T.alloc_fragment((1,), i32)
            T.copy(X[row, 0], x)
            for k in T.serial(3):
                T.reduce_max(x, best)
                for j in T.Parallel(40):
                    places[j] = j if x[j] == best[0] else 40
                T.reduce_min(places, first)
                at[k] = first[0]
                for j in T.Parallel(40):
                    if j == first[0]:
                        x[j] = -9
            T.copy(at, At[row, 0])

    x, at = numbers("f4", 70, 40), np.zeros((70, 3), "i8")
    kernel = tilemlir.compile(largest, "dav-2201")
    batched = next(part for part in kernel.source.split("__global__")[1:] if "_batched(" in part.split("\n")[0])
    assert "etValue" not in batched.split("\n}\n")[0]
    kernel.simulate(x, at, cores=1)
    np.testing.assert_array_equal(at, np.argsort(-x, stable=True)[:, :3])
