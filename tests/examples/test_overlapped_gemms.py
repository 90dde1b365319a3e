"""Making an operand and scaling a result run beside a wgmma, and change no result."""

import re

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.llm import gemms
from tests.support.sass import disassemble


def beside_a_wgmma(kernel, opcode):
    """How many such instructions of the main loop stand where a wgmma is in flight, and how many there are."""
    code = disassemble(kernel.source, kernel.target)
    assert code.spilled_bytes == 0
    in_flight, found = False, []
    for text in code.loop_with("[HQ]GMMA"):
        in_flight = "GMMA" in text or (in_flight and not re.search(r"WARPGROUP\.DEPBAR.*0x0", text))
        found += [in_flight] * bool(re.search(opcode, text))
    return sum(found), len(found)


@pytest.mark.parametrize("depth", [256, 768])
def test_scaling_by_blocks(depth):
    kernel = tilemlir.compile(gemms.fp8_block_gemm(T, N=384, K=depth), "sm_90a")
    arguments, expected = gemms.fp8_block_gemm_data(np.random.default_rng(0), 384, depth, M=136)
    kernel.simulate(*arguments, cores=2)  # so that a block takes several tiles
    np.testing.assert_allclose(arguments[4].astype(float), expected[4], rtol=2**-8, atol=1e-4)
    if depth > 256:
        assert beside_a_wgmma(kernel, "FFMA") == (128, 128)


def test_dequantising():
    beside, products = beside_a_wgmma(tilemlir.compile(gemms.w4a16_gemm(T), "sm_90a"), "HMUL2")
    assert products == 64 and beside >= 32


@pytest.mark.parametrize(("stored", "dtype"), [("int8", "bfloat16"), ("float8_e4m3fn", "float16")])
def test_bytes_as_weights_are_read_two_at_a_time(stored, dtype):
    @T.prim_func
    def weights(A: T.Tensor((16, 256), dtype), W: T.Tensor((64, 256), stored), C: T.Tensor((64, 16), "float32")):
        with T.Kernel(1, threads=128):
            a, bytes = T.alloc_shared((16, 128), dtype), T.alloc_shared((64, 128), stored)
            w, c = T.alloc_fragment((64, 128), dtype), T.alloc_fragment((64, 16), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 128], a)
                T.copy(W[0, k * 128], bytes)
                for i, j in T.Parallel(64, 128):
                    w[i, j] = T.cast(bytes[i, j], dtype)
                T.gemm(w, a, c, transpose_B=True)
            T.copy(c, C)

    kernel, rng = tilemlir.compile(weights, "sm_90a"), np.random.default_rng(0)
    a, w = rng.integers(-3, 4, (16, 256)).astype(dtype), rng.integers(-128, 128, (64, 256)).astype(stored)
    kernel.simulate(a, w, c := np.zeros((64, 16), np.float32))
    np.testing.assert_array_equal(c, w.astype(float) @ a.astype(float).T)
    assert not any("LDS.U8" in text or "LDS.S8" in text for _, text in disassemble(kernel.source, "sm_90a").code)


@pytest.mark.parametrize(
    ("rows", "columns", "threads", "left"), [(48, 128, 256, False), (256, 128, 256, False), (128, 64, None, True)]
)
def test_an_operand_that_is_made_in_shared_memory_moves_to_registers(rows, columns, threads, left):
    @T.prim_func
    def weights(
        A: T.Tensor((rows, 192), "int8" if left else "float16"),
        B: T.Tensor((columns, 192), "float16" if left else "int8"),
        C: T.Tensor((rows, columns), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((rows, 64), A.dtype), T.alloc_shared((columns, 64), B.dtype)
            stored, c = a if left else b, T.alloc_fragment((rows, columns), "float32")
            w = T.alloc_shared(stored.shape, "float16")
            T.fill(c, 1)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 64], b)
                for i, j in T.Parallel(*stored.shape):
                    w[i, j] = stored[i, j]
                T.gemm(*((w, b) if left else (a, w)), c, transpose_B=True)
            for i, j in T.Parallel(rows, columns):
                C[i, j] = c[i, j] + j

    kernel, rng = tilemlir.compile(weights, "sm_90a"), np.random.default_rng(0)
    a, b = (
        rng.integers(-9, 9, (n, 192)).astype("i1" if is_made else "f2")
        for n, is_made in ((rows, left), (columns, not left))
    )
    kernel.simulate(a, b, c := np.zeros((rows, columns), np.float32))
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float).T + 1 + np.arange(columns))
    wgmmas = [text for _, text in disassemble(kernel.source, "sm_90a").code if "HGMMA" in text]
    assert wgmmas and all(re.match(r"\S+ R\d+, R\d+, gdesc", text) for text in wgmmas)
    assert not kernel.remarks
