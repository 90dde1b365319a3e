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
