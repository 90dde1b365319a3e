import sys

import pytest

from tilemlir import CompileError
from tilemlir.driver import libnvrtc
from tilemlir.driver.nvrtc import compile_source

TWO_KERNELS = """
#if !defined(TL_ONLY) || TL_ONLY == 0
extern "C" __global__ void first(int* x) { *x = 1; }
#endif
#if !defined(TL_ONLY) || TL_ONLY == 1
extern "C" __global__ void second(int* x) { *x = 2; }
#endif
"""


def kernel_of(instruction):
    return f'extern "C" __global__ void k() {{ asm volatile("{instruction}"); }}'


def test_only_picks_one_kernel():
    whole, part = compile_source(TWO_KERNELS, "sm_80"), compile_source(TWO_KERNELS, "sm_80", only=1)
    assert ".entry first" in whole.ptx and ".entry second" in whole.ptx
    assert ".entry first" not in part.ptx and ".entry second" in part.ptx
    assert ".loc\t1 6" in part.ptx
    assert "entry function 'second' for 'sm_80'" in part.log


def test_ptx_is_made_without_ptxas():
    compiled = compile_source(kernel_of("no.such.instruction;"), "sm_90a")
    assert "no.such.instruction" in compiled.ptx
    with pytest.raises(CompileError, match="NVRTC could not compile the source for sm_90a"):
        _ = compiled.cubin


def test_a_c75xx_message_fails_the_build():
    with pytest.raises(CompileError, match="C7508"):
        _ = compile_source(kernel_of("setmaxnreg.dec.sync.aligned.u32 40;"), "sm_90a").cubin


def without_the_wheel(monkeypatch):
    monkeypatch.setattr(libnvrtc, "_IN_ITS_WHEEL", "nowhere")
    libnvrtc._library.cache_clear()


def test_a_library_that_is_not_where_the_wheel_puts_it(monkeypatch):
    without_the_wheel(monkeypatch)
    assert libnvrtc.nvrtc_version()[0] == 13
    assert "trap;" in compile_source(kernel_of("trap;"), "sm_80").ptx


def test_without_the_cuda_extra(monkeypatch):
    without_the_wheel(monkeypatch)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    with pytest.raises(CompileError, match="install tilemlir with its cuda extra"):
        _ = compile_source(kernel_of("exit;"), "sm_80").ptx
