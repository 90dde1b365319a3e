"""Triton's gemms in pairs of blocks and with block scaling give NumPy's answer with no report."""

import ml_dtypes
import numpy as np
import pytest
from triton.experimental.gluon.language import NVMMASharedLayout

from tests.peers import tensor_core_kernels as kernels
from tests.peers.test_triton import removing
from tests.peers.test_triton_blackwell import TYPES, total_of
from tests.peers.triton_support import Descriptor, run
from tests.sim.ptx.support import aligned, interleaved_scales, packed
from tilemlir.sim.errors import SimulationError

TYPES = TYPES | {"e2m1": ml_dtypes.float4_e2m1fn}


def paired_gemm(m=256, name="f16", k_major_b=False, swizzle=128, **options):
    dtype, random = np.dtype(TYPES[name]), np.random.default_rng(0)
    k = swizzle // dtype.itemsize
    a, b, c = (
        random.integers(-3, 4, (m, 3 * k)),
        random.integers(-3, 4, (3 * k, 128)),
        np.zeros((m, 128), total_of(name)),
    )
    by_rows, by_columns = (NVMMASharedLayout(swizzle, 8 * dtype.itemsize, cga_layout=[x]) for x in ([1, 0], [0, 1]))
    right = (b.T.astype(dtype, "C"), (128, k), by_rows) if k_major_b else (b.astype(dtype), (k, 128), by_columns)
    arguments = [Descriptor(a.astype(dtype), (m, k), by_rows), Descriptor(*right), c, 3]
    stats, _ = run(kernels.paired_gemm, (1, 1, 1), arguments, {"K_MAJOR_B": k_major_b}, 100, num_ctas=2, **options)
    np.testing.assert_array_equal(c, a @ b)
    return stats.modes


@pytest.mark.parametrize(
    ("m", "name", "k_major_b", "swizzle"),
    [
        (256, "f16", False, 128),
        (128, "bf16", False, 32),
        (256, "tf32", True, 128),
        (256, "e4m3", False, 64),
        (128, "s8", True, 64),
    ],
)
def test_a_pair(m, name, k_major_b, swizzle):
    assert {f"tcgen05.mma M {m} in a pair", f"tcgen05.mma {name}"} <= paired_gemm(m, name, k_major_b, swizzle)


@pytest.mark.parametrize("opcode", ["barrier.cluster", "tcgen05.commit", "tcgen05.wait::ld"])
def test_the_checks_of_a_pair_are_awake(opcode):
    with pytest.raises(SimulationError, match=r"have started|deadlock|race on tensor memory"):
        paired_gemm(edit=removing(opcode))


@pytest.mark.parametrize("swizzle", [32, 128])
def test_a_copy_to_tensor_memory(swizzle):
    x = np.arange(128 * 64, dtype=np.int32).reshape(128, 64)
    y = np.zeros_like(x)
    arguments = [Descriptor(x, x.shape, NVMMASharedLayout(swizzle, 32)), y]
    stats, _ = run(kernels.through_tensor_memory, (1, 1, 1), arguments, {}, 100)
    np.testing.assert_array_equal(y, x)
    assert f"tcgen05.cp 128x256b swizzle {swizzle}" in stats.modes


@pytest.mark.parametrize(
    ("names", "n", "mode"),
    [
        (("e4m3", "e5m2"), 128, "mxf8f6f4 1X ue8m0"),
        (("e4m3", "e2m1"), 128, "mxf8f6f4 1X ue8m0"),
        (("e2m1", "e2m1"), 256, "mxf4 2X ue8m0"),
        (("e2m1", "e2m1"), 128, "mxf4nvf4 4X ue4m3"),
    ],
)
def test_block_scaling(names, n, mode):
    random, k, run_length = np.random.default_rng(0), 256, 16 if "4X" in mode else 32
    operands, scales, exact = [], [], []
    for name, rows in zip(names, (128, n), strict=True):
        values = random.integers(-4, 5, (rows, 2 * k)).astype(TYPES[name])
        factors = 2.0 ** random.integers(-2, 3, (rows, 2 * k // run_length))
        exact.append(values.astype(float) * factors.repeat(run_length, 1))
        stored = aligned(packed(values, 4)) if name == "e2m1" else values
        operands.append(Descriptor(stored, (rows, stored.shape[1] // 2)))
        codes = factors.astype(TYPES["e4m3"]) if "4X" in mode else (np.log2(factors) + 127).astype(np.uint8)
        pieces = interleaved_scales(codes).reshape(1, rows // 128, -1, 2, 256)
        scales.append(Descriptor(pieces, (1, rows // 128, k // run_length // 4, 2, 256)))
    c, constants = np.zeros((128, n), np.float32), {"N": n, "COUNT": k // run_length, "A": names[0], "B": names[1]}
    stats, _ = run(kernels.scaled_gemm, (1, 1, 1), [*operands, *scales, c, 2], constants, 100)
    np.testing.assert_array_equal(c, exact[0] @ exact[1].T)
    assert {f"tcgen05.mma {mode}", "tcgen05.cp 32x128b.warpx4 swizzle 0"} <= stats.modes
    assert ("TMA load 16u4_align16b" in stats.modes) == (names == ("e4m3", "e2m1"))
