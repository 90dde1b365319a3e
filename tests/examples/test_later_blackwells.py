"""sm_103a and sm_120a: a case of each sample kernel, and where these chips differ from their nearest relatives."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import check_case, compiled, kernel_path
from tests.support.pinned_modes import simulate_in_pinned_modes
from tests.support.targets import LATER_BLACKWELLS
from tilemlir.driver.nvrtc import compile_source


@pytest.mark.parametrize("target", LATER_BLACKWELLS)
@pytest.mark.parametrize("name", KERNELS)
def test_sample(name, target):
    check_case(name, target, next(iter(KERNELS[name]())), simulate_in_pinned_modes)
    built = compile_source(compiled(kernel_path(name), target).source, target, only=0)
    assert b"syscall" not in built.cubin, "the driver would stand in for an instruction"
    assert "warning" not in built.log


def test_the_geforce_gemm_has_tma_without_multicast():
    source = compiled(kernel_path("gemm_relu"), "sm_120a").source
    assert [word in source for word in ("tma_load", "mma.sync", "multicast", "wgmma")] == [True, True, False, False]


def test_the_b300_multiplies_integers_with_mma_sync():
    @T.prim_func
    def gemm(A: T.Tensor((64, 64), "int8"), B: T.Tensor((64, 64), "int8"), C: T.Tensor((64, 64), "int32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 64), "int8"), T.alloc_shared((64, 64), "int8")
            c = T.alloc_fragment((64, 64), "int32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    kernel = tilemlir.compile(gemm, "sm_103a", out_idx=2)
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 64, 64), np.int8)
    np.testing.assert_array_equal(kernel.simulate(a, b), a.astype(np.int32) @ b.T.astype(np.int32))
    assert any("takes no integers" in remark.message for remark in kernel.remarks)
    assert kernel.cubin
