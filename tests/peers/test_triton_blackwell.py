"""Triton's kernels for sm_100a, and its fp8 kernels for earlier chips, give NumPy's answer with no report."""

from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from triton.experimental.gluon.language import NVMMASharedLayout, SharedLinearLayout

from tests.peers import blackwell_kernels, triton_kernels
from tests.peers.test_triton import K, M, N, layout_constants, operands, removing, tma_gemm
from tests.peers.triton_support import Descriptor, run
from tests.support.pinned_modes import PINNED_BLACKWELL, PINNED_FP8, SWIZZLES
from tilemlir.sim.errors import SimulationError

TYPES = {"f16": np.float16, "bf16": bfloat16, "tf32": np.float32, "s8": np.int8}
TYPES |= {"e4m3": float8_e4m3fn, "e5m2": float8_e5m2}
ORDERS = [(a_major, b_major) for a_major in ("K", "MN") for b_major in ("K", "MN")]


def total_of(name):
    return np.int32 if name == "s8" else np.float32


@cache
def gemm(tile, name="f16", a_major="K", b_major="K"):
    return tma_gemm(tile, TYPES[name], a_major, b_major, total_of(name), arch=100)[0]


@pytest.mark.parametrize(("a_major", "b_major"), ORDERS)
@pytest.mark.parametrize("swizzle", SWIZZLES)
def test_each_swizzle_and_operand_order(swizzle, a_major, b_major):
    modes = gemm((128, swizzle // 2, swizzle // 2), "f16", a_major, b_major)
    assert f"tcgen05.mma A {a_major}-major swizzle {swizzle if a_major == 'K' else 128}" in modes
    assert {f"tcgen05.mma B {b_major}-major swizzle {swizzle}", "tcgen05.mma M 128"} <= modes


@pytest.mark.parametrize("name", TYPES)
def test_each_type_with_64_rows(name):
    assert {f"tcgen05.mma {name}", "tcgen05.mma M 64"} <= gemm((64, 64, 64), name)


def test_the_widest_tile():
    modes, _ = tma_gemm((256, 256, 64), b_major="MN", arch=100, num_warps=8, num_stages=2)
    assert "tcgen05.mma M 128" in modes


@cache
def laid_out_gemm(name, swizzle, transposed, rows=128, shape=""):
    """The operands are wider than the swizzle, so that both of a descriptor's offsets count."""
    dtype, random = np.dtype(TYPES[name]), np.random.default_rng(0)
    size = 128 if dtype.itemsize == 1 else 64
    a, b, c = (random.integers(-3, 4, (count, size)) for count in (rows, size, rows))
    layout = NVMMASharedLayout(swizzle, 8 * dtype.itemsize, 2, transposed)
    if not swizzle:
        # Blocks of 8x8 elements, one after another.
        steps = [[0, 1], [0, 2], [0, 4], [1, 0], [2, 0], [4, 0], [0, 8], [0, 16], [0, 32], [8, 0], [16, 0], [32, 0]]
        layout = SharedLinearLayout([step[::-1] if transposed else step for step in steps])
    # Asked for 32x32b with 64 rows, Triton takes 16x32bx2.
    constants = {"M": rows, "SIZE": size, "LAYOUT": layout, "SHAPE": shape.replace("16x32bx2", "32x32b")}
    total = c.astype(total_of(name))
    arguments = [a.astype(dtype), b.astype(dtype), total]
    stats, _ = run(blackwell_kernels.laid_out_gemm, (1, 1, 1), arguments, constants, 100)
    np.testing.assert_array_equal(total, c + a @ b)
    return stats.modes


LAID_OUT = [
    *(("f16", swizzle, transposed, 128 if swizzle else 64) for swizzle in (0, *SWIZZLES) for transposed in (0, 1)),
    *(("e4m3", swizzle, transposed, 128) for swizzle in SWIZZLES for transposed in (0, 1)),
]
FROM_TENSOR_MEMORY = [
    *((name, 128, "32x32b") for name in ("bf16", "tf32", "s8", "e4m3")),
    *(("f16", 128, shape) for shape in ("16x64b", "16x128b", "16x256b")),
    *(("f16", 64, shape) for shape in ("16x256b", "16x32bx2")),
]


@pytest.mark.parametrize(("name", "swizzle", "transposed", "rows"), LAID_OUT)
def test_operands_wider_than_their_swizzle(name, swizzle, transposed, rows):
    majors = ["K", "MN" if name == "f16" else "8-bit MN"]
    a_major, b_major = majors[::-1] if transposed else majors
    modes = laid_out_gemm(name, swizzle, bool(transposed), rows)
    assert {f"tcgen05.mma {side}-major swizzle {swizzle}" for side in (f"A {a_major}", f"B {b_major}")} <= modes


@pytest.mark.parametrize(("name", "rows", "shape"), FROM_TENSOR_MEMORY)
def test_a_in_tensor_memory_and_each_shape_of_move(name, rows, shape):
    modes = laid_out_gemm(name, 64, True, rows, shape)
    assert {"tcgen05.mma A in tensor memory", f"tcgen05.ld {shape}", f"tcgen05.st {shape}"} <= modes


def test_attention():
    q, k, v = np.random.default_rng(0).normal(0, 0.5, (3, 384, 64)).astype(np.float16)
    out = np.zeros_like(q)
    arguments = [*(Descriptor(array, (128, 64)) for array in (q, k, v, out)), 384]
    stats, _ = run(triton_kernels.attention, (3, 1, 1), arguments, {"BLOCK": 128, "DEPTH": 64}, 100)
    shares = np.exp(q.astype(float) @ k.astype(float).T)
    np.testing.assert_allclose(out.astype(float), shares / shares.sum(1, keepdims=True) @ v.astype(float), atol=5e-3)
    assert "tcgen05.mma A in tensor memory" in stats.modes


def specialised_gemm(**options):
    (a, b, expected), c = operands(np.float16, "K", "MN"), np.zeros((M, N), np.float16)
    layout = NVMMASharedLayout(128, 16)
    descriptors = [Descriptor(array, (rows, 64), layout) for array, rows in ((a, 128), (b, 64), (c, 128))]
    _, text = run(blackwell_kernels.specialised_gemm, (2, 1, 1), [*descriptors, 3, 5], {}, 100, maxnreg=128, **options)
    np.testing.assert_array_equal(c, expected)
    return text


def test_warp_specialised():
    assert "setmaxnreg" in specialised_gemm()


@pytest.mark.parametrize("opcode", ["tcgen05.commit", "tcgen05.wait::ld", "tcgen05.dealloc", "mbarrier.arrive.shared"])
def test_the_checks_are_awake(opcode):
    with pytest.raises(SimulationError, match=r"race|missing|deadlock"):
        specialised_gemm(edit=removing(opcode))


def test_a_store_must_be_waited_for():
    with pytest.raises(SimulationError, match=r"race on tensor memory"):
        tma_gemm((128, 64, 64), arch=100, edit=removing("tcgen05.wait::st"))


@cache
def fp8_gemm(arch, a_name, b_name):
    (a, b, expected), c = operands(np.float32, "K", "K"), np.zeros((M, N), np.float32)
    arguments = [a.astype(TYPES[a_name]), b.astype(TYPES[b_name]), c, M, N, K]
    constants = {"BLOCK": 64} | layout_constants(np.float32, "K", "K")
    stats, _ = run(triton_kernels.pointer_gemm, (4, 3, 1), arguments, constants, arch)
    np.testing.assert_array_equal(c, expected)
    return stats.modes


FP8_INSTRUCTIONS = {89: "mma.sync m16n8k32", 90: "wgmma", 100: "tcgen05.mma"}


@pytest.mark.parametrize("names", [("e4m3", "e4m3"), ("e4m3", "e5m2"), ("e5m2", "e4m3")], ids="-".join)
@pytest.mark.parametrize("arch", FP8_INSTRUCTIONS)
def test_fp8(arch, names):
    assert {f"{FP8_INSTRUCTIONS[arch]} {name}" for name in names} <= fp8_gemm(arch, *names)


def test_the_tables_of_modes():
    assert fp8_gemm(89, "e4m3", "e5m2") | fp8_gemm(90, "e4m3", "e5m2") >= PINNED_FP8
    runs = [gemm((64, 64, 64), name) for name in TYPES]
    runs += [laid_out_gemm(name, swizzle, bool(transposed), rows) for name, swizzle, transposed, rows in LAID_OUT]
    runs += [laid_out_gemm(name, 64, True, rows, shape) for name, rows, shape in FROM_TENSOR_MEMORY]
    assert PINNED_BLACKWELL - set().union(*runs) == set()
