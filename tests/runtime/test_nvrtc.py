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


@pytest.mark.parametrize(
    ("bindings", "wheels", "chosen"),
    [("12.9.4", (12, 13), 12), ("13.0.1", (12, 13), 13), ("13.0.1", (12,), 12), ("12.8.0", (13,), 13)],
)
def test_the_wheel_goes_with_the_bindings(tmp_path, monkeypatch, bindings, wheels, chosen):
    (tmp_path / f"cuda_bindings-{bindings}.dist-info").mkdir()
    for major in wheels:
        (library := tmp_path / libnvrtc._IN_ITS_WHEEL[major]).parent.mkdir(parents=True)
        library.touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert libnvrtc.nvrtc_major.__wrapped__() == chosen


def test_a_release_that_is_too_old(monkeypatch):
    monkeypatch.setattr(libnvrtc, "nvrtc_version", lambda: (12, 6))
    with pytest.raises(CompileError, match=r"NVRTC 12\.6 is too old, since the emitted source needs 12\.8"):
        _ = compile_source(kernel_of("brkpt;"), "sm_80").ptx


def test_a_card_that_is_newer_than_the_release():
    with pytest.raises(CompileError, match=r"NVRTC 13\.\d+ does not know sm_990; install a later release"):
        _ = compile_source(kernel_of("trap;"), "sm_990").cubin


def without_the_wheel(monkeypatch):
    monkeypatch.setattr(libnvrtc, "_wheel", lambda: None)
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
