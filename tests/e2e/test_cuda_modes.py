"""Gemms of every type, order and width are right, and use only instruction modes that a peer's kernel pins."""

from functools import cache

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import compiled, kernel_path
from tests.support.pinned_modes import EVERY_PINNED, PINNED, PINNED_FP8, simulate_in_pinned_modes
from tests.support.scalars import DTYPE_OF
from tilemlir.runtime.simulation import simulate_cuda


def modes_of(kernel, target, args):
    return {mode for stats in simulate_cuda(kernel.source, target, kernel._plan, args, 2) for mode in stats.modes}


def gemm(type, m, n, k, transpose_a, transpose_b, result, add):
    a, b = f"{k}x{m}" if transpose_a else f"{m}x{k}", f"{n}x{k}" if transpose_b else f"{k}x{n}"
    flags = ["transpose_a"] * transpose_a + ["transpose_b"] * transpose_b + ["tf32"] * (type == "f32")
    return f"""
    !a = !tile.buf<{a}x{type}, shared>
    !b = !tile.buf<{b}x{type}, shared>
    !c = !tile.buf<{m}x{n}x{"i32" if type == "i8" else "f32"}, fragment>
    func.func @gemm(%A: memref<{a}x{type}>, %B: memref<{b}x{type}>, %C: memref<{m}x{n}x{result}>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %true = arith.constant true
      tile.launch (%block) in (%c1) {{
        %a = tile.alloc : !a
        %b = tile.alloc : !b
        %c = tile.alloc : !c
        tile.copy %A[%c0, %c0] to %a : memref<{a}x{type}>, !a
        tile.copy %B[%c0, %c0] to %b : memref<{b}x{type}>, !b
        tile.gemm %a, %b, %c clear %true {{{", ".join(flags)}}} : !a, !b, !c
        tile.copy %c to %C[%c0, %c0] {{{"add" * add}}} : !c, memref<{m}x{n}x{result}>
      }}
      return
    }}"""


ORDERS = [(False, False), (False, True), (True, False), (True, True)]
# The target, the type, M, N, K, the two transposes, the result's type, and whether it is added to C.
GEMMS = [
    *(("sm_90a", "f16", 64, width, width, *order, "f16", order[0]) for width in (16, 32, 64) for order in ORDERS),
    *(("sm_90a", "bf16", 128, 96, 48, *order, "f32", False) for order in ORDERS[::3]),
    *(("sm_90a", "f32", 64, 24, width, False, True, "f32", True) for width in (8, 16, 32)),
    *(("sm_90a", "i8", 64, 48, width, False, True, "i32", True) for width in (32, 64, 128)),
    ("sm_90a", "f16", 64, 24, 16, False, True, "f16", True),
    ("sm_90a", "f16", 64, 24, 16, False, True, "f16", False),
    ("sm_90a", "f16", 320, 32, 272, False, False, "f16", False),  # several boxes down each tile
    ("sm_90a", "f16", 192, 224, 32, False, False, "f16", False),
    ("sm_90a", "f32", 64, 32, 32, True, False, "f32", False),
    *(("sm_100a", "f16", 128, width, width, *order, "f16", False) for width in (16, 32, 64) for order in ORDERS),
    *(("sm_100a", type, m, n, 64, False, True, result, True) for m, n in ((64, 48), (256, 32), (128, 288))
      for type, result in (("bf16", "f32"), ("f32", "f32"), ("i8", "i32"))),
    *((target, type, 64, 32, 64, False, True, "f32", False)
      for target in ("sm_89", "sm_90a", "sm_100a") for type in ("f8E4M3FN", "f8E5M2")),
    *(("sm_80", type, 32, 48, 64, *order, result, False) for order in ORDERS[1:3]
      for type, result in (("f16", "f16"), ("bf16", "f32"), ("f32", "f32"), ("i8", "i32"))),
]  # fmt: skip


@cache
def run_gemm(target, type, m, n, k, transpose_a, transpose_b, result, add):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-3, 4, (m, k)), rng.integers(-3, 4, (k, n)), np.full((m, n), 5, DTYPE_OF[result])
    stored = [
        np.ascontiguousarray(x.T if flip else x, DTYPE_OF[type]) for x, flip in ((a, transpose_a), (b, transpose_b))
    ]
    kernel = tilemlir.compile(gemm(type, m, n, k, transpose_a, transpose_b, result, add), target)
    modes = modes_of(kernel, target, [*stored, c])
    np.testing.assert_array_equal(c, a @ b + 5 * add)
    return modes


@pytest.mark.parametrize("case", GEMMS, ids=lambda case: "-".join(map(str, case)))
def test_a_gemm(case):
    modes = run_gemm(*case)
    assert modes <= EVERY_PINNED and any("mma" in mode for mode in modes)


@pytest.mark.parametrize("target", ["sm_89", "sm_90a", "sm_100a"])
def test_each_fp8_operand_keeps_its_own_type(target):
    text = gemm("f8E4M3FN", 64, 32, 64, False, True, "f32", False).replace("32x64xf8E4M3FN", "32x64xf8E5M2")
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-3, 4, (64, 64)), rng.integers(-3, 4, (32, 64)), np.zeros((64, 32), np.float32)
    tilemlir.compile(text, target).simulate(a.astype(DTYPE_OF["f8E4M3FN"]), b.astype(DTYPE_OF["f8E5M2"]), c)
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize(("m", "n"), [(192, 224), (192, 256), (256, 160)])
def test_a_wide_gemm_fits_the_registers_that_more_warpgroups_start_with(m, n):
    text = gemm("f16", m, n, 32, False, True, "f16", False).replace(
        "}\n      return", "} {threads = 512}\n      return"
    )
    kernel = tilemlir.compile(text, "sm_90a")
    assert f"__launch_bounds__({2 * m + 128}" in kernel.source and "wgmma" in kernel.source and kernel.cubin


def test_the_gemms_reach_most_modes():
    # The others take several gemms, or more rows than a warpgroup has, or a tile that no gemm uses.
    others = {
        "wgmma A in registers",
        "wgmma A MN-major swizzle 32",
        "wgmma A MN-major swizzle 64",
        "TMA load swizzle 0",
    }
    assert set().union(*(run_gemm(*case) for case in GEMMS)) >= PINNED - others | PINNED_FP8


@pytest.mark.parametrize(
    ("name", "target", "mode"),
    [
        ("gemm_relu", "sm_80", "ldmatrix.trans"),
        ("attention", "sm_90a", "wgmma A in registers"),
        ("gemm_relu", "sm_100a", "stmatrix"),
    ],
)
def test_the_modes_of_a_sample_are_seen(name, target, mode):
    """test_kernels.py and test_programs.py check every call of every sample in this way."""
    args = list(KERNELS[name]())[1].args
    assert mode in simulate_in_pinned_modes(compiled(kernel_path(name), target), args)
