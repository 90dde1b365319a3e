"""What TileLang's Ascend dialect adds."""

import numpy as np
import pytest
import tilemlir.ascend.language as T

import tilemlir
from tests.language.support import integers, refused


@tilemlir.jit(target="ascend")
def shifted_product(A, B, by_rows, style=T.SimtVF):
    """Takes from each element its row's maximum, or its column's index within a half."""
    M, N, K = T.const("M N K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((N, K), T.float16)
    C = T.empty((M, N), T.float32)
    half = (16, 64) if by_rows else (32, 32)
    with T.Kernel(2) as worker:
        a, b = T.alloc_l1((32, K), T.float16), T.alloc_l1((64, K), T.float16)
        product, x = T.alloc_l0c((32, 64), T.float32), T.alloc_shared(half, T.float32)
        y, largest = T.alloc_shared(half, T.float32), T.alloc_shared(16, T.float32)
        for m, n in T.Persistent([M // 32, N // 64], 2, worker):
            T.copy(A[m * 32, 0], a)
            T.copy(B[n * 64, 0], b, l2_cache_ctrl="NOTALLOC_KEEP")
            T.gemm(a, b, product, transpose_B=True, clear_accum=True)
            T.dual_copy(product, x)
            if by_rows:
                T.reduce_max(x, largest, dim=1)
            with style():
                for i, j in T.Parallel(*half):
                    y[i, j] = x[i, j] - (largest[i] if by_rows else j)
            T.dual_copy(y, C[m * 32 : m * 32 + 32, n * 64 : n * 64 + 64])
    return C


A, B = integers(np.float16, 96, 32), integers(np.float16, 64, 32)
PRODUCT = A.astype(float) @ B.astype(float).T


def test_halves_by_rows_on_the_950():
    kernel = shifted_product.compile(A, B, True)
    assert kernel.target == "dav-3510" and 'vector = "simt"' in kernel.ir and 'cache = "stream"' in kernel.ir
    np.testing.assert_array_equal(kernel.simulate(A, B), PRODUCT - PRODUCT.max(1, keepdims=True))


def test_halves_by_columns():
    program = shifted_product.get_tir(A, B, False, T.SimdVF)
    assert 'vector = "simd"' in repr(program)
    np.testing.assert_array_equal(tilemlir.interpret(program, A, B), PRODUCT - np.arange(64) % 32)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda half, Out: T.copy(half, Out[0, 0]),
        lambda half, Out: T.reduce_sum(half, T.alloc_shared(8, T.float32), dim=0),
        lambda half, Out: Out.__setitem__((0, 0), half[1, 1]),
    ],
)
def test_a_half_cannot_be_used_alone(misuse):
    with pytest.raises(tilemlir.CompileError, match=r"(?s)half takes part in a T\.dual_copy.*lambda half"):

        @T.prim_func
        def main(X: T.Tensor((8, 8), T.float32), Out: T.Tensor((8, 8), T.float32)):
            with T.Kernel(1):
                half = T.alloc_shared((4, 8), T.float32)
                T.dual_copy(X, half)
                misuse(half, Out)


def test_dual_copy_needs_a_half():
    with refused(r"one side to be half of the other, by rows or by columns, not \(8, 8\) and \(4, 4\)"):

        @T.prim_func
        def main(X: T.Tensor((8, 8), T.float32)):
            with T.Kernel(1):
                T.dual_copy(X, T.alloc_shared((4, 4), T.float32))  # here
