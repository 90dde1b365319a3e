"""Triton's kernels must give NumPy's answer in the emulator with no report, and use the modes that they pin."""

import math
import re

import numpy as np
import pytest
import triton.language as tl
from ml_dtypes import bfloat16
from triton.experimental.gluon.language import NVMMASharedLayout, SharedLinearLayout

from tests.peers import triton_kernels as kernels
from tests.peers.triton_support import Descriptor, run
from tilemlir.sim.errors import SimulationError

M, N, K = 208, 144, 272
TYPE_NAMES = {np.float16: "f16", bfloat16: "bf16", np.float32: "tf32", np.int8: "s8"}


def operands(dtype, a_major, b_major):
    """A and B as they lie in memory, and their product."""
    random = np.random.default_rng(0)
    a, b = random.integers(-3, 4, (M, K)), random.integers(-3, 4, (K, N))
    stored = (a if a_major == "K" else a.T), (b.T if b_major == "K" else b)
    return *(np.ascontiguousarray(matrix, dtype) for matrix in stored), a @ b


def layout_constants(dtype, a_major, b_major):
    total = tl.int32 if dtype is np.int8 else tl.float32
    return {"A_TRANSPOSED": a_major == "MN", "B_TRANSPOSED": b_major == "K", "SUM": total}


def tma_gemm(tile, dtype=np.float16, a_major="K", b_major="K", result=np.float16, split=1, flip=False, **options):
    (bm, bn, bk), (a, b, expected) = tile, operands(dtype, a_major, b_major)
    c = np.full((N, M) if flip else (M, N), 5, result)
    arguments = [
        Descriptor(a, (bm, bk) if a_major == "K" else (bk, bm)),
        Descriptor(b, (bn, bk) if b_major == "K" else (bk, bn)),
        Descriptor(c, (bm, bn)),
        K,
    ]
    constants = {"BM": bm, "BN": bn, "BK": bk, "SPLIT": split, "C_TRANSPOSED": flip}
    constants |= layout_constants(dtype, a_major, b_major)
    stats, text = run(kernels.tma_gemm, (-(-M // bm), -(-N // bn), split), arguments, constants, **options)
    np.testing.assert_array_equal(c.T if flip else c, expected + 5 * (split > 1))
    return stats.modes, text


@pytest.mark.parametrize("a_major", ["K", "MN"])
@pytest.mark.parametrize("b_major", ["K", "MN"])
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_each_swizzle_and_operand_order(swizzle, a_major, b_major):
    width = swizzle // 2
    modes, _ = tma_gemm((64, width, width), a_major=a_major, b_major=b_major)
    # Triton takes the widest swizzle that fits, and A has at least 64 rows.
    assert f"wgmma A {a_major}-major swizzle {swizzle if a_major == 'K' else 128}" in modes
    assert {f"wgmma B {b_major}-major swizzle {swizzle}", f"TMA load swizzle {swizzle}"} <= modes
    assert f"TMA store swizzle {swizzle}" in modes


@pytest.mark.parametrize("major", ["K", "MN"])
def test_tiles_of_several_boxes_and_two_warpgroups(major):
    _, text = tma_gemm((128, 256, 128), a_major=major, b_major=major, num_warps=8, num_stages=2)
    assert "m64n256k16" in text


def laid_out_gemm(dtype, swizzle, transposed, in_registers=False):
    size, random = np.dtype(dtype).itemsize, np.random.default_rng(0)
    a, b = random.integers(-3, 4, (2, 64, 64))
    c = np.zeros((64, 64), np.int32 if dtype is np.int8 else np.float32)
    layout = NVMMASharedLayout(swizzle, 8 * size, 2, transposed)
    if not swizzle:
        # Blocks of 8x8 elements, one after another.
        steps = [[0, 1], [0, 2], [0, 4], [1, 0], [2, 0], [4, 0], [0, 8], [0, 16], [0, 32], [8, 0], [16, 0], [32, 0]]
        layout = SharedLinearLayout([step[::-1] if transposed else step for step in steps])
    constants = {"K": 64, "LAYOUT": layout}
    constants |= {"SUM": tl.int32 if dtype is np.int8 else tl.float32, "IN_REGISTERS": in_registers}
    stats, _ = run(kernels.laid_out_gemm, (1, 1, 1), [a.astype(dtype), b.astype(dtype), c], constants)
    np.testing.assert_array_equal(c, a @ b)
    return stats.modes


@pytest.mark.parametrize(("a_major", "b_major"), [("K", "MN"), ("MN", "K")])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_operands_wider_than_their_swizzle(swizzle, a_major, b_major):
    modes = laid_out_gemm(np.float16, swizzle, transposed=a_major == "MN")
    assert {f"wgmma A {a_major}-major swizzle {swizzle}", f"wgmma B {b_major}-major swizzle {swizzle}"} <= modes


@pytest.mark.parametrize("dtype", TYPE_NAMES)
def test_a_in_registers_for_each_type(dtype):
    modes = laid_out_gemm(dtype, 64, transposed=True, in_registers=True)
    assert {"wgmma A in registers", f"wgmma {TYPE_NAMES[dtype]}"} <= modes


def test_warp_specialised():
    (a, b, expected), c = operands(np.float16, "K", "MN"), np.zeros((M, N), np.float16)
    descriptors = [Descriptor(array, (64, 64), NVMMASharedLayout(128, 16)) for array in (a, b, c)]
    _, text = run(kernels.specialised_gemm, (4, 3, 1), [*descriptors, K], {}, maxnreg=128)
    np.testing.assert_array_equal(c, expected)
    assert "setmaxnreg" in text


@pytest.mark.parametrize(("dtype", "result"), [(bfloat16, np.float32), (np.float32, np.float32), (np.int8, np.int32)])
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_other_element_types(dtype, result, swizzle):
    modes, _ = tma_gemm((64, 64, swizzle // np.dtype(dtype).itemsize), dtype, result=result)
    assert {f"wgmma {TYPE_NAMES[dtype]}", f"wgmma B K-major swizzle {swizzle}"} <= modes


@pytest.mark.parametrize("result", [np.float32, np.float16])
def test_reduce_add(result):
    assert "TMA add swizzle 128" in tma_gemm((64, 64, 64), result=result, split=3)[0]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_attention_keeps_a_in_registers(dtype):
    q, k, v = np.random.default_rng(0).normal(0, 0.5, (3, 256, 64)).astype(dtype)
    out = np.zeros_like(q)
    arguments = [*(Descriptor(array, (64, 64)) for array in (q, k, v, out)), 256]
    stats, _ = run(kernels.attention, (4, 1, 1), arguments, {"BLOCK": 64, "DEPTH": 64})
    shares = np.exp(q.astype(float) @ k.astype(float).T)
    np.testing.assert_allclose(out.astype(float), shares / shares.sum(1, keepdims=True) @ v.astype(float), atol=5e-3)
    assert "wgmma A in registers" in stats.modes


@pytest.mark.parametrize("box", [(256,), (64, 4), (2, 8, 32), (2, 2, 8, 16), (2, 2, 2, 8, 8)])
def test_boxes_of_each_rank_over_the_edge(box):
    corner, size = (*[1] * (len(box) - 1), 4), math.prod(box)
    shape = (*box[:-1], max(box[-1], 8))
    tensor, flat = np.arange(math.prod(shape), dtype=np.float32).reshape(shape), -np.arange(size, dtype=np.float32)
    padded, window = (
        np.pad(tensor, (0, 4)),
        tuple(slice(at, at + length) for at, length in zip(corner, box, strict=True)),
    )
    loaded, padded[window] = padded[window].copy(), flat.reshape(box)
    constants = {"CORNER": corner, "BOX": box, "SIZE": size}
    stats, _ = run(kernels.tma_exchange, (1, 1, 1), [Descriptor(tensor, box), flat], constants)
    np.testing.assert_array_equal(flat, loaded.ravel())
    np.testing.assert_array_equal(tensor, padded[tuple(map(slice, shape))])
    assert len(box) > 2 or stats.modes >= {"TMA load swizzle 0", "TMA store swizzle 0"}


def test_a_transposed_result():
    assert "stmatrix.trans" in tma_gemm((64, 64, 64), flip=True)[0]


def pointer_gemm(arch, dtype, a_major, b_major, **options):
    a, b, expected = operands(dtype, a_major, b_major)
    c = np.full((M, N), -77, np.int32 if dtype is np.int8 else np.float32)
    constants = {"BLOCK": 64} | layout_constants(dtype, a_major, b_major)
    stats, _ = run(kernels.pointer_gemm, (4, 3, 1), [a, b, c, M, N, K], constants, arch, **options)
    np.testing.assert_array_equal(c, expected)
    return stats.modes


@pytest.mark.parametrize(("dtype", "depth"), [(np.float16, 16), (bfloat16, 16), (np.float32, 8), (np.int8, 32)])
@pytest.mark.parametrize("major", ["K", "MN"])
def test_sm_80(dtype, depth, major):
    modes = pointer_gemm(80, dtype, major, major)
    assert {"cp.async", f"mma.sync m16n8k{depth} {TYPE_NAMES[dtype]}"} <= modes
    assert major == "MN" or "ldmatrix" in modes
    assert major == "K" or depth != 16 or "ldmatrix.trans" in modes


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
def test_wgmma_fed_by_threads(dtype):
    assert f"wgmma {TYPE_NAMES[dtype]}" in pointer_gemm(90, dtype, "K", "MN")


def removing(opcode):
    def edit(text):
        edited, count = re.subn(rf"(@\S+ )?{re.escape(opcode)}[^;]*;", "", text)
        assert count
        return edited

    return edit


@pytest.mark.parametrize(
    "opcode",
    [
        "bar.sync",
        "fence.proxy.async",
        "mbarrier.arrive.expect_tx",
        "wgmma.fence",
        "wgmma.commit_group",
        "wgmma.wait_group",
        "cp.async.bulk.commit_group",
        "cp.async.bulk.wait_group",
    ],
)
def test_the_checks_are_awake_on_sm_90a(opcode):
    with pytest.raises(SimulationError, match=r"race|missing|deadlock|not ordered|unwritten"):
        tma_gemm((64, 64, 64), edit=removing(opcode))


@pytest.mark.parametrize("opcode", ["bar.sync", "cp.async.commit_group", "cp.async.wait_group"])
def test_the_checks_are_awake_on_sm_80(opcode):
    with pytest.raises(SimulationError, match="race"):
        pointer_gemm(80, np.float16, "K", "K", edit=removing(opcode))


def test_copies_that_arrive_on_an_mbarrier():
    x, y = np.arange(512, dtype=np.float32), np.zeros(512, np.float32)
    run(kernels.copy_that_arrives, (1, 1, 1), [x, y], {})
    np.testing.assert_array_equal(y, x)
    with pytest.raises(SimulationError, match="deadlock"):
        run(kernels.copy_that_arrives, (1, 1, 1), [x, y], {}, edit=lambda text: text.replace(".noinc", ""))
