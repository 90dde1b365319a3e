"""A gemm of true f32 runs on the tensor cores, and is as accurate as one of plain multiply-adds."""

from functools import cache

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.sass import count, disassemble


@cache
def gemm(m, n, k, step, target, transposed=False, threads=128):
    a_shape, b_shape = ((step, m), (step, n)) if transposed else ((m, step), (n, step))

    @T.prim_func
    def full(
        A: T.Tensor((k, m) if transposed else (m, k), "float32"),
        B: T.Tensor((k, n) if transposed else (n, k), "float32"),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared(a_shape, "float32"), T.alloc_shared(b_shape, "float32")
            c = T.alloc_fragment((m, n), "float32")
            T.clear(c)
            for at in T.Pipelined(k // step, num_stages=2):
                T.copy(A[at * step, 0] if transposed else A[0, at * step], a)
                T.copy(B[at * step, 0] if transposed else B[0, at * step], b)
                T.gemm(a, b, c, transpose_A=transposed, transpose_B=not transposed)
            T.copy(c, C)

    return tilemlir.compile(full, target)


def multiply(a, b, target="sm_90a", transposed=False):
    kernel, c = gemm(len(a), len(b), a.shape[1], 64, target, transposed), np.zeros((len(a), len(b)), np.float32)
    kernel.simulate(*(np.ascontiguousarray(side.T if transposed else side) for side in (a, b)), c)
    return c


def plainly(a, b):
    """With one fused multiply-add after another."""
    c = np.zeros((len(a), len(b)), np.float32)
    with np.errstate(all="ignore"):
        for left, right in zip(a.T.astype(float), b.T.astype(float), strict=True):
            c = (c + np.outer(left, right)).astype(np.float32)
    return c


def errors(c, a, b):
    """Against f64, in units of 2^-24 of the sum of the products' magnitudes."""
    a, b = a.astype(float), b.astype(float)
    return np.abs(c - a @ b.T) / (np.abs(a) @ np.abs(b).T) * 2**24


@pytest.mark.parametrize(("target", "transposed"), [("sm_80", True), ("sm_90a", False), ("sm_100a", False)])
def test_the_error_is_no_larger_than_a_plain_gemm_s(target, transposed):
    rng = np.random.default_rng(0)
    for draw in (rng.standard_normal, rng.random):
        a, b = draw((64, 512), np.float32), draw((48, 512), np.float32)
        split, plain = errors(multiply(a, b, target, transposed), a, b), errors(plainly(a, b), a, b)
        assert split.max() <= plain.max() and split.mean() <= plain.mean()


def test_a_single_product_is_within_8_units():
    a, b = np.zeros((64, 512), np.float32), np.zeros((48, 512), np.float32)
    a[:, 7], b[:, 7] = (np.random.default_rng(size).uniform(1, 2, size) for size in (64, 48))
    assert 1 < errors(multiply(a, b), a, b).max() <= 8  # a plain product would be within 1


LARGEST, LEAST = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal


@pytest.mark.parametrize(("target", "transposed"), [("sm_80", True), ("sm_90a", False)])
@pytest.mark.parametrize(
    "unusual",
    [(np.inf, -np.inf), (np.nan,), (LARGEST, -LARGEST), (3e30, -7e29), (LEAST, 12345 * LEAST, 1.2345678e-37)],
)
def test_unusual_values_give_what_a_plain_product_gives(unusual, target, transposed):
    others = [0, 1, -1, 0.3, -0.7654321, 1.0001e20, -0.9999e20]
    a, b = np.zeros((64, 512), np.float32), np.zeros((48, 512), np.float32)
    a[:, 40], b[:, 40] = np.resize(unusual, 64), np.resize(others, 48)
    np.testing.assert_array_equal(multiply(a, b, target, transposed), plainly(a, b))
    a[:, 40], b[:, 40] = np.resize(others, 64), np.resize(unusual, 48)
    np.testing.assert_array_equal(multiply(a, b, target, transposed), plainly(a, b))


@pytest.mark.parametrize(("target", "threads"), [("sm_80", 128), ("sm_90a", 256)])
def test_a_large_tile_keeps_the_tensor_cores_busy_and_does_not_spill(target, threads):
    code = disassemble(gemm(128, 128, 512, 32, target, threads=threads).source, target)
    step = code.loop_with("HMMA")
    assert len(step) <= 6 * count(step, "HMMA") and code.spilled_bytes == 0
