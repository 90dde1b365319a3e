"""Gemms whose warps split columns, or whose operands are swapped, give exactly what NumPy does."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES
from tests.support.sass import disassemble
from tilemlir.driver.nvrtc import compile_source

TRIPS = 3


def chain(m, n, k, width, threads, *, dtype="float16", ta=False, tb=True, axis=1):
    """A gemm, a reduction of its result, and a second gemm into an accumulator that each trip also changes."""
    a_shape, b_shape = (k, m) if ta else (m, k), (n, k) if tb else (k, n)

    @T.prim_func
    def chain(
        A: T.Tensor(a_shape, dtype),
        B: T.Tensor((TRIPS, *b_shape), dtype),
        V: T.Tensor((TRIPS, n, width), "float16"),
        Out: T.Tensor((m, width), "float32"),
        Last: T.Tensor((m, n), "float16"),
    ):
        with T.Kernel(1, threads=threads):
            a, b, v = (
                T.alloc_shared(a_shape, dtype),
                T.alloc_shared(b_shape, dtype),
                T.alloc_shared((n, width), "float16"),
            )
            s = T.alloc_fragment((m, n), "int32" if dtype == "int8" else "float32")
            p, out = T.alloc_fragment((m, n), "float16"), T.alloc_fragment((m, width), "float32")
            top, total = T.alloc_fragment(((n, m)[axis],), s.dtype), T.alloc_fragment((m,), s.dtype)
            T.copy(A, a)
            T.clear(out)
            for t in T.Pipelined(TRIPS, num_stages=2):
                T.copy(B[t, :, :], b)
                T.copy(V[t, :, :], v)
                T.gemm(a, b, s, transpose_A=ta, transpose_B=tb, clear_accum=True)
                T.reduce_max(s, top, dim=axis)
                T.reduce_sum(s, total, dim=1)
                for i, j in T.Parallel(m, n):
                    p[i, j] = s[i, j] - top[i if axis else j]
                for i, j in T.Parallel(m, width):
                    out[i, j] += total[i]
                T.gemm(p, v, out)
                if t == TRIPS - 1:
                    T.copy(s, Last)
            T.copy(out, Out)

    def check(kernel):
        random = np.random.default_rng(0)
        a, b, v = (random.integers(-2, 3, shape) for shape in (a_shape, (TRIPS, *b_shape), (TRIPS, n, width)))
        s = (a.T if ta else a) @ (b.mT if tb else b)
        wanted = ((s - s.max(axis + 1, keepdims=True)) @ v + s.sum(2, keepdims=True)).sum(0)
        out, last = np.zeros((m, width), "f4"), np.zeros((m, n), "f2")
        kernel.simulate(a.astype(dtype), b.astype(dtype), v.astype("f2"), out, last)
        np.testing.assert_array_equal(out, wanted)
        np.testing.assert_array_equal(last, s[-1])

    return chain, check


@pytest.mark.parametrize(
    ("target", "sizes", "options"),
    [
        ("sm_90a", (64, 64, 32, 32, 256), {"tb": False, "axis": 0}),  # warpgroups split a panel's columns
        ("sm_90a", (128, 32, 32, 128, 512), {"ta": True}),  # and rows too
        ("sm_90a", (16, 128, 32, 128, 256), {"dtype": "int8"}),  # swapped
        ("sm_90a", (32, 64, 32, 64, 256), {"ta": True, "tb": False}),  # swapped and split
        ("sm_100a", (16, 64, 32, 128, 128), {"tb": False}),
        ("sm_100a", (64, 64, 32, 512, 256), {}),  # fits tensor memory only if swapped, and is added in pieces
        ("sm_80", (8, 64, 32, 64, 128), {}),
        ("sm_80", (32, 32, 32, 64, 256), {"axis": 0}),
    ],
)
def test_no_slower_route_is_needed(target, sizes, options):
    program, check = chain(*sizes, **options)
    kernel = tilemlir.compile(program, target=target)
    assert not [remark.message for remark in kernel.remarks]
    check(kernel)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_converted_copy_of_a_swapped_accumulator_leaves_in_whole_rows(target):
    @T.prim_func
    def skinny(A: T.Tensor((16, 32), "float16"), B: T.Tensor((64, 32), "float16"), C: T.Tensor((16, 64), "float16")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((16, 32), "float16"), T.alloc_shared((64, 32), "float16")
            c, narrow = T.alloc_fragment((16, 64), "float32"), T.alloc_fragment((16, 64), "float16")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, narrow)
            T.copy(narrow, C)

    kernel = tilemlir.compile(skinny, target=target, out_idx=-1)
    assert "tl::stmatrix_x4_trans(" in kernel.source and "tl::tma_store_2d(" in kernel.source
    a, b = (np.random.default_rng(rows).integers(-2, 3, (rows, 32)).astype("f2") for rows in (16, 64))
    np.testing.assert_array_equal(kernel.simulate(a, b), a @ b.T)


@pytest.mark.parametrize("name", ["attn_bwd", "mla", "paged64"])
def test_attention_meets_its_mark_with_wgmma(name):
    kernel = tilemlir.compile(CASES[name].program(T), target="sm_90a", pass_configs={"tl.enable_fast_math": True})
    sass = disassemble(kernel.source, "sm_90a")
    assert len(sass.loop_with("HGMMA")) <= CASES[name].mark and not sass.spilled_bytes
    assert "mma.sync" not in compile_source(kernel.source, "sm_90a", 0).ptx
