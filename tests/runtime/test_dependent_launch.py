"""Programmatic dependent launch. No stand-in overlaps kernels, so these check where the wait stands."""

import re
from functools import cache

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.end_to_end import kernel_path, on_gpu
from tilemlir.driver.loading import load_module
from tilemlir.driver.nvrtc import compile_source
from tilemlir.driver.pipelines import emit_source

TOUCHES_A_TENSOR = re.compile(r"\b(ld|st|red|atom)\.global|cp\.async\.|cp\.reduce|tcgen05\.alloc")


@cache
def add_one(target):
    @T.prim_func
    def add_one(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                Y[i] = X[i] + 1  # too early, as it is written
            T.pdl_trigger()
            T.pdl_sync()
        with T.Kernel(1, threads=32):
            T.pdl_trigger()
            for i in T.Parallel(64):
                Y[i] *= 2

    return tilemlir.compile(add_one, target)


@pytest.mark.parametrize(("target", "dependent"), [("sm_90a", [True, False]), ("sm_80", [False, False])])
def test_only_a_kernel_that_waits_starts_early(stub, target, dependent):
    x, y = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    for _ in range(2):
        on_gpu(add_one(target), [x, y])
    np.testing.assert_array_equal(y, 2 * (x + 1))
    assert [launch.dependent for launch in stub.launches] == dependent * 2
    code = compile_source(add_one(target).source, target).ptx
    found = [re.findall(r"griddepcontrol\.(\w+)", kernel) for kernel in code.split(".entry")[1:]]
    assert found[0] + found[-1] == ["wait", "launch_dependents", "launch_dependents"] * dependent[0]


def test_ascend_ignores_it():
    assert "pdl" not in add_one("dav-2201").source


def assert_waits_first(ptx):
    before, wait, after = ptx.partition("griddepcontrol.wait")
    assert wait
    assert not TOUCHES_A_TENSOR.search(before)
    assert TOUCHES_A_TENSOR.search(after)
    assert ".nc" not in after, "such a load may move above the wait"
    return before


def test_the_wait_comes_before_every_access():
    assert_waits_first(compile_source(add_one("sm_90a").source, "sm_90a", 0).ptx)


def test_a_vector_load_under_a_mask_stays_behind_the_wait():
    rows = T.dynamic("rows")

    @T.prim_func
    def double(X: T.Tensor((rows, 256), "float16"), Y: T.Tensor((rows, 256), "float16")):
        with T.Kernel(T.ceildiv(rows, 8), threads=128) as b:
            T.pdl_sync()
            for i, j in T.Parallel(8, 256):
                Y[b * 8 + i, j] = X[b * 8 + i, j] * 2

    ptx = compile_source(tilemlir.compile(double, "sm_90a")._executable.build.source, "sm_90a", 0).ptx
    assert_waits_first(ptx)
    assert "ld.global.v4" in ptx


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_the_gemm_sets_up_before_it_waits_but_takes_no_tensor_memory(target):
    text = kernel_path("gemm_relu").read_text().replace("  }\n  return", "  } {pdl_sync}\n  return")
    source = tilemlir.compile(text, target)._executable.build.source
    assert ("mbarrier.init" in assert_waits_first(compile_source(source, target, 0).ptx)) == (target == "sm_90a")


def test_lowered_ir_that_would_start_early_without_waiting_is_refused():
    launch = 'tile.launch (%b) in (%n) {} {pdl_sync, tile.kernel = "k", tile.block_size = 32}'
    text = f'module attributes {{tile.target = "sm_90a"}} {{ func.func @f(%n: index) {{ {launch} return }} }}'
    with pytest.raises(tilemlir.CompileError, match=r"'pdl_sync' needs an nvgpu_ext\.pdl_wait"):
        emit_source(load_module(text))
