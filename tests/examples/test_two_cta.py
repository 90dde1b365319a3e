"""Pairs of blocks that share their gemms are right for every order, type and number of blocks, fences included."""

from functools import partial

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.cluster_programs import integers
from tests.support.end_to_end import kernel_path
from tilemlir.driver.nvrtc import compile_source
from tilemlir.sim import ptx


@pytest.fixture(autouse=True)
def with_the_fences_of_tensor_memory(monkeypatch):
    monkeypatch.setattr(ptx, "launch", partial(ptx.launch, require_fences=True))


def adding_gemm(kind, rows, columns, transpose_a, transpose_b, two_cta=True):
    """It adds, so a spare block that stored would show."""
    M, N, K, depth = T.dynamic("M"), T.dynamic("N"), T.dynamic("K"), 64 // T.dtype(kind).bytes
    wide = T.int32 if kind == "int8" else T.float32

    def ordered(is_flipped, *sizes):
        return sizes[::-1] if is_flipped else sizes

    @T.prim_func
    def main(
        A: T.Tensor(ordered(transpose_a, M, K), kind),
        B: T.Tensor(ordered(transpose_b, K, N), kind),
        C: T.Tensor((M, N), wide),
    ):
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), two_cta=two_cta) as (x, y):
            a = T.alloc_shared(ordered(transpose_a, rows, depth), kind)
            b = T.alloc_shared(ordered(transpose_b, depth, columns), kind)
            c = T.alloc_fragment((rows, columns), wide)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, depth), num_stages=2):
                T.copy(A[ordered(transpose_a, y * rows, k * depth)], a)
                T.copy(B[ordered(transpose_b, k * depth, x * columns)], b)
                T.gemm(a, b, c, transpose_a, transpose_b)
            T.atomic_add(C[y * rows, x * columns], c)

    return main


@pytest.mark.parametrize(
    ("kind", "rows", "columns", "transpose_a", "transpose_b"),
    [
        ("float16", 128, 32, True, False),
        ("float8_e4m3fn", 256, 96, False, True),
        ("int8", 32, 128, False, True),  # with its operands swapped
    ],
)
def test_an_odd_number_of_blocks_along_each_side(kind, rows, columns, transpose_a, transpose_b):
    kernel = tilemlir.compile(adding_gemm(kind, rows, columns, transpose_a, transpose_b), target="sm_100a")
    assert f"tl::tcgen05_m256n{min(rows, columns)}_" in kernel.source
    m, n, k = 2 * rows + 16, 2 * columns + 16, 144
    a, b = integers(kind, m, k), integers(kind, k, n)
    c = np.ones((m, n), np.int32 if kind == "int8" else np.float32)
    kernel.simulate(a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b, c, cores=4)
    np.testing.assert_array_equal(c, 1 + a.astype(np.float32) @ b.astype(np.float32))


def test_one_long_row_of_blocks_runs_unjoined(monkeypatch):
    kernel = tilemlir.compile(adding_gemm("float16", 128, 32, False, False, two_cta=None), target="sm_100a")
    launched, launch = [], ptx.launch
    monkeypatch.setattr(ptx, "launch", lambda *args, **options: launched.append(args[1]) or launch(*args, **options))
    for blocks in (2, 75):
        a, b = integers(np.float16, 8, 64), integers(np.float16, 64, 32 * blocks)
        kernel.simulate(a, b, c := np.zeros((8, 32 * blocks), np.float32), cores=4)
        np.testing.assert_array_equal(c, a.astype(np.float32) @ b)
    assert launched == ["main_fast", "main_unjoined"]


@T.prim_func
def gated(
    X: T.Tensor((384, 96), T.float16),
    W: T.Tensor((2, 96, 128), T.float16),
    Bias: T.Tensor((384,), T.float32),
    Y: T.Tensor((384, 128), T.float32),
):
    """Two gemms into two sums, with a load and a store by the threads."""
    with T.Kernel(3, 2, two_cta=True) as (y, x):
        a, u, v = T.alloc_shared((128, 32), T.float16), *(T.alloc_shared((32, 64), T.float16) for _ in "uv")
        up, gate = T.alloc_fragment((128, 64), T.float32), T.alloc_fragment((128, 64), T.float32)
        for k in T.Pipelined(3):
            T.copy(X[y * 128, k * 32], a)
            T.copy(W[0, k * 32, x * 64], u)
            T.copy(W[1, k * 32, x * 64], v)
            T.gemm(a, u, up, clear_accum=k == 0)
            T.gemm(a, v, gate, clear_accum=k == 0)
        for i, j in T.Parallel(128, 64):
            Y[y * 128 + i, x * 64 + j] = up[i, j] * gate[i, j] + Bias[y * 128 + i]


def test_two_gemms_on_the_b300():
    kernel = tilemlir.compile(gated, target="sm_103a", out_idx=3)
    x, w, bias = integers(np.float16, 384, 96), integers(np.float16, 2, 96, 128), integers(np.float32, 384)
    up, gate = x.astype(np.float32) @ w
    np.testing.assert_array_equal(kernel.simulate(x, w, bias, cores=2), up * gate + bias[:, None])
    assert "tl::tcgen05_m256n64_" in kernel.source
    assert " 0 bytes spill stores" in compile_source(kernel.source, "sm_103a", only=0).log


def test_a_call_takes_pairs_unless_their_spares_cost_a_wave():
    text = kernel_path("gemm_relu").read_text()
    alone = tilemlir.compile(text.replace("  }\n  return", "  } {two_cta = false}\n  return"), target="sm_100a")
    joint = tilemlir.compile(text, target="sm_100a")
    assert "cta_group::2" in joint.source and "cta_group::2" not in alone.source

    def ratio(m, n):
        args = [np.empty(shape, np.float16) for shape in ((m, 1024), (1024, n), (m, n))]
        return joint.report(*args).seconds / alone.report(*args).seconds

    assert ratio(1024, 1024) < 0.95
    assert ratio(64, 256 * 112) == pytest.approx(1)  # 112 blocks fit 148 SMs, but not with a spare each
    # What ptxas says of a kernel must reach the launch that it came from, when the passes run again.
    kernels = joint._executable.whole.build.kernels
    assert [(each.name[10:], each.origin) for each in kernels] == [("fast", 0), ("unjoined", 0), ("general", 1)]
