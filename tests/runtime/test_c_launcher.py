"""The emitted file, built by nvcc and linked to the stub card. It must launch what the Python call launches."""

import ctypes
import re

import numpy as np
import pytest

import tilemlir
from tests.runtime.programs import (
    TWO_STEPS,
    gemm_answer,
    gemm_arguments,
    two_steps,
    two_steps_answer,
    two_steps_arguments,
)
from tests.support.end_to_end import compiled, kernel_path
from tests.support.nvcc import shared_library
from tests.support.stub_card import stub_card
from tilemlir.runtime.tensors import Tensor

STREAM = 0x5000


def build(kernel, folder, *more):
    """The library, and what nvcc printed."""
    (folder / "kernel.cu").write_text(kernel.source)
    linking = ["--cudart=none", f"-Xlinker={stub_card().library},--no-undefined"]
    options = ["-gencode=arch=compute_90a,code=sm_90a", "-Xptxas=-v", "-lineinfo", "--no-compress", *linking]
    log = shared_library(folder / "kernel.cu", folder / "kernel.so", *options, *more)
    return ctypes.CDLL(str(folder / "kernel.so")), log


@pytest.fixture(scope="module")
def gemm(tmp_path_factory):
    return build(compiled(kernel_path("gemm_relu"), "sm_90a"), tmp_path_factory.mktemp("gemm"))


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return build(two_steps("sm_90a"), tmp_path_factory.mktemp("steps"))


def memref(stub, array, *extents):
    stub.adopt(array.base)
    return ctypes.c_void_p(array.ctypes.data), *map(ctypes.c_int64, extents)


def call_gemm(stub, library, args):
    words = [word for array in args for word in memref(stub, array, *array.shape)]
    return library.gemm_relu(*words, None, ctypes.c_size_t(0), ctypes.c_void_p(STREAM))


def call_steps(stub, library, args):
    x, t, y, scale, shift, count, up, most = args
    arrays = *memref(stub, x, *x.shape, x.strides[0] // 4), *memref(stub, t, len(t)), *memref(stub, y, len(y))
    half = ctypes.c_uint16(int(np.float16(shift).view(np.uint16)))
    scalars = ctypes.c_float(scale), half, ctypes.c_int32(count), ctypes.c_bool(up), ctypes.c_int64(most)
    return library.two_steps(*arrays, *scalars, None, ctypes.c_size_t(0), ctypes.c_void_p(STREAM))


def assert_python_launches_the_same(stub, kernel, args):
    from_c = stub.launches
    assert all(launch.stream == STREAM for launch in from_c)
    stub.reset()
    stub.executes = False
    kernel(*(Tensor(a.ctypes.data, a.dtype, a.shape, a.strides, True, 0) if np.ndim(a) else a for a in args))
    assert stub.launches == from_c


def test_the_gemm_builds_with_no_spill_and_no_message(gemm):
    _, log = gemm
    assert re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log) == [("0", "0")] * 2
    assert not re.search(r"C75\d\d|warning", log), log


@pytest.mark.parametrize(
    ("sizes", "offset", "launches"),
    [
        ((264, 264, 72), 0, 1),
        ((8, 8, 8), 2, 1),
        ((5, 7, 9), 0, 1),
        ((1, 8, 8), 0, 1),
        ((8, 8, 0), 0, 1),
        ((0, 8, 8), 0, 0),
    ],
    ids=["aligned", "odd address", "odd sizes", "one row", "empty sum", "empty result"],
)
def test_gemm(stub, gemm, sizes, offset, launches):
    args = gemm_arguments(*sizes, offset)
    assert call_gemm(stub, gemm[0], args) == 0
    np.testing.assert_array_equal(args[2], gemm_answer(*args))
    assert len(stub.launches) == launches
    assert_python_launches_the_same(stub, compiled(kernel_path("gemm_relu"), "sm_90a"), args)


@pytest.mark.parametrize(("pitch", "up"), [(72, False), (67, True)])
def test_every_kind_of_argument(stub, steps, pitch, up):
    args = two_steps_arguments(pitch=pitch, up=up)
    assert call_steps(stub, steps[0], args) == 0
    np.testing.assert_array_equal(args[2], two_steps_answer(*args))
    assert_python_launches_the_same(stub, two_steps("sm_90a"), args)


def test_a_dependent_launch_on_a_limited_grid(stub, tmp_path):
    text = TWO_STEPS.replace("  }\n  %fits", "  } {pdl_sync}\n  %fits")
    kernel, args = tilemlir.compile(text, "sm_90a"), two_steps_arguments(rows=200, most=200)
    assert call_steps(stub, build(kernel, tmp_path, "-DTL_MAX_SMS=1")[0], args) == 0
    np.testing.assert_array_equal(args[2], two_steps_answer(*args))
    assert [launch.dependent for launch in stub.launches] == [True, False]
    assert stub.launches[0].grid[0] < 200 // 8
    tilemlir.limit_sms(1)
    try:
        assert_python_launches_the_same(stub, kernel, args)
    finally:
        tilemlir.limit_sms(None)


def test_a_failed_assertion(stub, steps):
    args = two_steps_arguments(most=19)
    assert call_steps(stub, steps[0], args) == -1
    assert (args[2] == -77).all()


@pytest.mark.parametrize("failing", ["cudaDeviceGetAttribute", "cuTensorMapEncodeTiled", "cudaLaunchKernelExC"])
def test_the_status_of_the_runtime_is_passed_on(stub, gemm, failing):
    stub.failing[failing] = 999
    assert call_gemm(stub, gemm[0], gemm_arguments(8, 8, 8)) == 999


def test_no_workspace_is_needed(gemm):
    size = gemm[0].gemm_relu_workspace_size
    size.restype = ctypes.c_size_t
    assert size(*map(ctypes.c_int64, [8] * 6)) == 0
