"""Each copy takes the best route that its own tensor allows."""

from functools import cache

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES
from tests.support.end_to_end import kernel_path
from tilemlir.runtime import fitting

GUARD = 77
MOVE = """
!m = memref<?x?xELEMENT, strided<[?, 1]>>
!t = !tile.buf<16x64xELEMENT, SCOPE>
func.func @move(%X: !m, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %back = arith.constant -16 : index
  tile.launch (%block) in (%c2) {
    %start = arith.muli %block, %c64 : index
    %column = arith.addi %start, %back : index
    %t = tile.alloc : !t
    tile.copy %X[%c0, %column] to %t : !m, !t
    tile.copy %t to %Y[%c0, %column] : !t, !m
  }
  return
}
"""


@pytest.fixture
def small_tensors_count(monkeypatch):
    monkeypatch.setattr(fitting, "LEAST_FITTED_BYTES", 1)


def padded(rows, columns, pitch, dtype, skew=0):
    """An array whose first element lies `skew` bytes after a multiple of 16, and all the memory around it."""
    size = np.dtype(dtype).itemsize
    memory = np.full(rows * pitch + 32, GUARD, dtype)
    start = (skew - memory.ctypes.data) % 16 // size
    return memory[start : start + rows * pitch].reshape(rows, pitch)[:, :columns], memory


def messages(kernel):
    return "\n".join(remark.message for remark in kernel.remarks)


@pytest.mark.parametrize(
    ("target", "scope", "element", "pitch", "skew", "loads", "stores"),
    [
        ("sm_90a", "shared", "f16", 104, 0, "tma_load", "store_global_16"),
        ("sm_80", "shared", "i8", 112, 0, "cp_async_16", "store_global_8"),
        ("sm_80", "shared", "f16", 100, 0, "cp_async_8", "store_global_8"),
        ("sm_100a", "shared", "i8", 112, 4, "cp_async_4", "store_global_4"),
        ("sm_80", "fragment", "f16", 104, 0, "load_global_16", "store_global_16"),
        ("sm_90a", "fragment", "f32", 102, 8, "load_global_8", "store_global_8"),
    ],
)
def test_rows_that_end_anywhere(small_tensors_count, target, scope, element, pitch, skew, loads, stores):
    kernel = tilemlir.compile(MOVE.replace("ELEMENT", element).replace("SCOPE", scope), target)
    dtype = {"f16": "f2", "f32": "f4", "i8": "i1"}[element]
    for read, written in ((97, 99), (99, 93), (1, 7), (65, 99)):
        (x, _), (y, memory) = padded(13, read, pitch, dtype, skew), padded(15, written, pitch, dtype, skew)
        x[...] = np.random.default_rng(read).integers(1, 70, x.shape)
        kernel.simulate(x, y)
        np.testing.assert_array_equal(y, np.pad(x, ((0, 2), (0, 99)))[:, :written])
        assert (memory == GUARD).sum() == memory.size - y.size
    source = kernel.variant_for(x, y).source
    assert f"tl::{loads}" in source and f"tl::{stores}" in source and "tl::tma_store" not in source


@pytest.mark.parametrize(
    ("target", "pitch", "load"),
    [("sm_80", 136, "cp_async_16"), ("sm_100a", 136, "tma_load"), ("sm_90a", 134, "cp_async_4")],
)
def test_a_gemm_with_odd_sizes_and_padded_strides(small_tensors_count, target, pitch, load):
    text = kernel_path("gemm_relu").read_text().replace("memref<?x?xf16>", "memref<?x?xf16, strided<[?, 1]>>")
    kernel, random = tilemlir.compile(text, target), np.random.default_rng(0)
    (a, _), (b, _), (c, memory) = padded(35, 131, pitch, "f2"), padded(131, 67, 72, "f2"), padded(35, 67, 72, "f2")
    a[...], b[...] = random.integers(-2, 3, a.shape), random.integers(-2, 3, b.shape)
    kernel.simulate(a, b, c)
    np.testing.assert_array_equal(c, np.maximum(a.astype(float) @ b, 0))
    c[...] = GUARD
    assert (memory == GUARD).all()
    fitted = kernel.variant_for(a, b, c)
    assert f"tl::{load}" in fitted.source
    assert "element by element" not in messages(fitted)


@cache
def fp8_gemm():
    return tilemlir.compile(CASES["fp8_block"].program(T, small=True), "sm_90a")


@pytest.mark.parametrize("rows", [1, 131])
def test_an_odd_scale_slows_only_its_own_copy(rows):
    case = CASES["fp8_block"]
    arguments, expected = case.data(np.random.default_rng(0), **case.small, M=rows)
    fp8_gemm().simulate(*arguments)
    np.testing.assert_allclose(arguments[4].astype(float), expected[4], atol=case.tolerance * abs(expected[4]).max())
    fitted = fp8_gemm().variant_for(*arguments)
    assert len({remark.line for remark in fitted.remarks}) <= 2 and "only 4 of 16 bytes" in messages(fitted)
    assert fitted.source.count("tl::tma_load_2d(") >= 2 and "tl::cp_async_4(" in fitted.source
    assert fp8_gemm().report(*arguments).kernels[0].name.endswith("_fast")


def test_aligned_small_and_edited_calls_build_nothing_more():
    kernel = tilemlir.compile(MOVE.replace("ELEMENT", "f32").replace("SCOPE", "shared"), "sm_80")
    assert kernel.variant_for((512, 512), (512, 512)).source == kernel.source
    assert kernel.variant_for((5, 5), (5, 5)).source == kernel.source
    assert kernel.variant_for((512, 511), (512, 512)).source != kernel.source
    edited = kernel.with_source(kernel.source + "// edited\n")
    assert edited.variant_for((512, 511), (512, 512)).source == edited.source


def test_an_odd_operand_that_is_read_often_is_repacked(monkeypatch):
    monkeypatch.setattr(fitting, "_LEAST_READ_BYTES", 1)
    monkeypatch.setattr(fitting, "_LEAST_READS", 2)
    kernel, random = tilemlir.compile(kernel_path("gemm_relu"), "sm_90a"), np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype("f2") for shape in ((131, 67), (67, 259)))
    kernel.simulate(a, b, c := np.empty((131, 259), "f2"))
    np.testing.assert_array_equal(c, np.maximum(a.astype(float) @ b, 0))
    assert messages(kernel.variant_for(a, b, c)).count("first copied to a scratch array") == 2
    assert len(kernel.report(a, b, c).kernels) == 3
    assert len(kernel.report((1, 67), (67, 19), (1, 19)).kernels) == 1
