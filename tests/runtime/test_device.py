"""The Python call, through the real cuda-bindings, on the stub card."""

import ctypes
import os
import subprocess
import sys
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.runtime.programs import (
    TWO_STEPS,
    gemm_answer,
    gemm_arguments,
    two_steps,
    two_steps_answer,
    two_steps_arguments,
)
from tests.support.end_to_end import assert_guards_intact, compiled, guarded, kernel_path, on_gpu
from tilemlir.api.targeting import target_of_device
from tilemlir.driver.nvrtc import compile_source
from tilemlir.lowering.cuda.passes.lower import ConvertToNvgpu
from tilemlir.runtime import fitting
from tilemlir.runtime.cuda_driver import find_card, load_driver
from tilemlir.runtime.plan import Launch
from tilemlir.runtime.tensors import Tensor, framework_of
from tilemlir.transforms.base import is_general

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.fixture
def gemm():
    """With nothing remembered from another test's calls."""
    kernel = compiled(kernel_path("gemm_relu"), "sm_90a")
    return kernel.with_source(kernel.source)


def resident(stub, args, wrap):
    """The arrays become the stub's device memory where they lie."""
    for array in args:
        if isinstance(array, np.ndarray):
            stub.adopt(array.base)
    return [wrap(value) if isinstance(value, np.ndarray) else value for value in args]


def on(device):
    return lambda array: Tensor(array.ctypes.data, array.dtype, array.shape, array.strides, True, device)


class Exported:
    """NumPy's own DLPack capsule, with its device changed to the first GPU."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, max_version):
        self.streams.append(stream)
        return self.moved(self.array.__dlpack__(max_version=max_version), b"dltensor_versioned", 40)

    @staticmethod
    def moved(capsule, name, offset):
        ctypes.c_int32.from_address(capsule_pointer(capsule, name) + offset).value = 2
        return capsule


class ExportedByOldLibrary(Exported):
    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        return self.moved(self.array.__dlpack__(), b"dltensor", 8)


@pytest.fixture
def cupy(monkeypatch):
    """The few members of CuPy that the call reads. tests/gpu has the real one, and PyTorch."""

    class ndarray:
        def __init__(self, array):
            self.dtype, self.shape, self.strides = array.dtype, array.shape, array.strides
            self.data, self.device = SimpleNamespace(ptr=array.ctypes.data), SimpleNamespace(id=0)

    module = SimpleNamespace(ndarray=ndarray, stream=SimpleNamespace(ptr=0x5000))
    module.cuda = SimpleNamespace(get_current_stream=lambda device: module.stream)
    monkeypatch.setitem(sys.modules, "cupy", module)
    yield module
    framework_of.cache_clear()


@pytest.mark.parametrize(
    ("sizes", "offset", "maps"),
    [((136, 264, 72), 0, 4), ((8, 8, 8), 2, 0), ((5, 7, 9), 0, 0), ((8, 8, 0), 0, 0)],
    ids=str,
)
def test_gemm(stub, gemm, sizes, offset, maps):
    args = gemm_arguments(*sizes, offset)
    on_gpu(gemm, args)
    np.testing.assert_array_equal(args[2], gemm_answer(*args))
    assert_guards_intact(args)
    assert stub.calls.count("cuTensorMapEncodeTiled") == maps
    assert stub.calls.count("cuMemAlloc") == stub.calls.count("cuMemFree") == 3


@pytest.mark.parametrize(("pitch", "up"), [(72, False), (67, True)])
def test_every_kind_of_argument(stub, pitch, up):
    args = two_steps_arguments(pitch=pitch, up=up)
    on_gpu(two_steps("sm_90a"), args)
    np.testing.assert_array_equal(args[2], two_steps_answer(*args))
    assert len(stub.launches) == 2


def test_only_the_variant_that_is_needed_is_compiled(stub, gemm):
    stub.executes = False
    before = len(stub.modules)
    unseen = gemm.with_source("\n" * 3 + gemm.source)
    unseen(*resident(stub, gemm_arguments(8, 8, 8), on(0)))
    assert [code.count(".entry") for code, _ in stub.modules[before:]] == [1]


@pytest.mark.parametrize("hit", [False, True])
def test_the_general_variant_is_lowered_by_the_first_call_that_needs_it(stub, monkeypatch, tmp_path, hit):
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILEMLIR_DISABLE_CACHE", str(int(not hit)))
    lowered, run = [], ConvertToNvgpu.run
    monkeypatch.setattr(ConvertToNvgpu, "run", lambda *args: lowered.append(is_general(args[1])) or run(*args))
    for _ in range(1 + hit):
        kernel = tilemlir.compile(TWO_STEPS, "sm_90a")
    for pitch, needs_general in (72, False), (67, True), (72, True):
        args = two_steps_arguments(pitch=pitch)
        on_gpu(kernel, args)
        np.testing.assert_array_equal(args[2], two_steps_answer(*args))
        assert any(lowered) == needs_general
    assert lowered == [False] * (2 + 2 * hit) + [True] * 2


def test_a_repeated_call_only_launches(stub, gemm):
    stub.executes = False
    tensors = resident(stub, gemm_arguments(8, 8, 8), on(0))
    gemm(*tensors)
    stub.calls.clear()
    gemm(*tensors)
    assert stub.calls == ["cuCtxPushCurrent", "cuLaunchKernelEx", "cuCtxPopCurrent"]
    assert stub.launches[0] == stub.launches[1]


def test_a_call_changes_only_the_tensor_maps_that_differ(stub, gemm):
    stub.executes = False
    a, b, c = resident(stub, gemm_arguments(16, 8, 8), on(0))
    gemm(a, b, c)
    other_a, _, shorter_c = resident(stub, gemm_arguments(16, 8, 8), on(0))
    args = other_a, b, shorter_c._replace(shape=(9, 8))
    stub.reset()
    stub.executes = False
    gemm(*args)
    assert [name for name in stub.calls if "Map" in name] == ["cuTensorMapReplaceAddress", "cuTensorMapEncodeTiled"]
    gemm.with_source(gemm.source)(*args)
    assert stub.launches[0] == stub.launches[1]


def test_a_limit_on_the_sms_of_a_persistent_grid(stub):
    args = gemm_arguments(8, 1024, 8)
    tensors = resident(stub, args, on(1))
    unpaired = tilemlir.compile(
        kernel_path("gemm_relu").read_text().replace("  }\n  return", "  } {cluster = 1}\n  return")
    )
    try:
        for count in (1, 2, 500, None):
            tilemlir.limit_sms(count)
            unpaired(*tensors)
            stub.executes = False
    finally:
        tilemlir.limit_sms(None)
    assert [launch.grid[0] for launch in stub.launches] == [1, 2, 3, 3]
    np.testing.assert_array_equal(args[2], gemm_answer(*args))
    for wrong, kind in (0, ValueError), (True, TypeError), (2.0, TypeError):
        with pytest.raises(kind, match="limit_sms: "):
            tilemlir.limit_sms(wrong)


def test_each_thread_packs_its_own_parameters(stub, gemm, monkeypatch):
    """Another thread makes a whole call while the first is in the driver."""
    stub.executes = False
    mine, theirs = (resident(stub, gemm_arguments(m, 8, k), on(0)) for m, k in ((8, 8), (16, 24)))
    gemm(*theirs)
    gemm(*mine)
    launch = stub.cuLaunchKernelEx

    def interrupted(*arguments):
        monkeypatch.undo()
        (other := threading.Thread(target=gemm, args=theirs)).start()
        other.join()
        launch(*arguments)

    monkeypatch.setattr(stub, "cuLaunchKernelEx", interrupted)
    gemm(*mine)
    assert stub.launches[2:] == stub.launches[:2]


def test_runs_on_the_device_of_its_tensors(stub):
    gemm = tilemlir.compile(
        kernel_path("gemm_relu").read_text().replace("  }\n  return", "  } {cluster = 1}\n  return")
    )
    stub.executes = False
    for device in (1, 0):
        gemm(*resident(stub, gemm_arguments(1024, 8, 8), on(device)))
    assert [(launch.device, launch.grid[0]) for launch in stub.launches] == [(1, 3), (0, 2)]


def test_runs_on_the_current_stream_without_waiting(stub, gemm, cupy):
    args = gemm_arguments(8, 8, 8)
    tensors = resident(stub, args, cupy.ndarray)
    for cupy.stream.ptr in (0x5000, 0x6000):
        gemm(*tensors)
    assert ([launch.stream for launch in stub.launches], stub.synchronised) == ([0x5000, 0x6000], [])
    np.testing.assert_array_equal(args[2], gemm_answer(*args))


@pytest.mark.parametrize("export", [Exported, ExportedByOldLibrary])
def test_dlpack(stub, export):
    args = two_steps_arguments()
    tensors = resident(stub, args, export)
    two_steps("sm_90a")(*tensors)
    np.testing.assert_array_equal(args[2], two_steps_answer(*args))
    assert (tensors[0].streams, stub.synchronised) == ([1], [0])


def test_a_foreign_tensor_is_told_the_stream_of_a_later_one(stub, gemm, cupy):
    stub.executes = False
    a, b, c = resident(stub, gemm_arguments(8, 8, 8), Exported)
    gemm(a, b, cupy.ndarray(c.array))
    assert a.streams == stub.synchronised == [stub.launches[0].stream] == [0x5000]


def test_wrong_tensors_are_named_and_nothing_is_launched(stub, gemm):
    args = gemm_arguments(8, 8, 8)
    a, b, c = resident(stub, args, on(0))
    frozen = args[2].view()
    frozen.flags.writeable = False
    for wrong, kind, message in [
        ((a, b), TypeError, r"@gemm_relu\(%A, %B, %C\) takes 3 arguments, got 2"),
        ((a, args[1], c), TypeError, "argument %B: expected a tensor on an NVIDIA GPU, but it is on the CPU"),
        ((a, [1.0], c), TypeError, "argument %B: expected a PyTorch, CuPy or DLPack tensor, got list"),
        (
            (a, Exported(args[1].astype(np.float32)), c),
            TypeError,
            "argument %B: expected elements of float16, got float32",
        ),
        ((a, Exported(args[1].astype(np.complex64)), c), TypeError, "argument %B: elements of DLPack type 5"),
        ((a, Exported(args[1].T), c), ValueError, "argument %B: expected a contiguous row-major array"),
        ((a, b, Exported(frozen)), ValueError, "argument %C: the kernel writes it, but the array is read-only"),
        ((a, b, ExportedByOldLibrary(frozen)), ValueError, "argument %C: its library would not export it"),
        ((a, b, a), ValueError, "argument %C is written, so it must not overlap %A"),
        ((a, b._replace(device=1), c), ValueError, "must be on one GPU, but %A is on cuda:0, %B is on cuda:1"),
    ]:
        with pytest.raises(kind, match=message):
            gemm(*wrong)
    assert stub.launches == []


def test_a_late_assertion_fails_before_the_first_launch(stub):
    with pytest.raises(ValueError, match="too many rows"):
        on_gpu(two_steps("sm_90a"), two_steps_arguments(most=19))
    assert stub.launches == []


def test_a_card_of_another_generation(stub, gemm):
    with pytest.raises(RuntimeError, match=r"compiled for sm_90a, which Stub A10 \(sm_86\) cannot run"):
        gemm(*resident(stub, gemm_arguments(8, 8, 8), on(2)))
    targets = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120a"]
    assert [target for target in targets if find_card(0).runs(target)] == targets[:4]
    assert [target for target in targets if find_card(2).runs(target)] == targets[:2]
    for ordinal, own in (3, "sm_103a"), (4, "sm_120a"), (5, "sm_120a"):
        assert [target for target in targets if find_card(ordinal).runs(target)] == [*targets[:3], own]
        assert target_of_device("cuda", ordinal) == own


def test_a_card_with_no_target_gets_portable_code_and_a_warning(stub):
    with pytest.warns(UserWarning, match="cuda:6 is an sm_110 card, which has no target yet"):
        assert target_of_device.__wrapped__("cuda", 6) == "sm_89"


def test_portable_source_is_built_for_the_card_if_its_tiles_fit(stub):
    def assemble(architecture, position):
        return compile_source('extern "C" __global__ void k() {}', architecture, position).cubin

    def load(device, shared_bytes):
        with (card := find_card(device)):
            card.function(assemble, "sm_80", Launch("k", 0, 1, 32, shared_bytes, (), ()))

    load(0, 160_000)
    assert ".target sm_90" in stub.modules[-1][0]
    with pytest.raises(RuntimeError, match=r"k needs 160000 bytes of shared memory, but Stub A10 .* has 101376"):
        load(2, 160_000)


@pytest.mark.parametrize(
    ("version", "message"),
    [(12080, r"CUDA 12\.8, .* for CUDA 13; update the driver, or .*cuda12"), (11040, r"CUDA 11\.4, .* the driver$")],
)
def test_a_driver_that_is_older_than_nvrtc(stub, gemm, monkeypatch, version, message):
    monkeypatch.setattr(load_driver(), "cuDriverGetVersion", lambda: (0, version))
    with pytest.raises(RuntimeError, match=f"driver is too old: it supports {message}"):
        on_gpu(gemm, gemm_arguments(8, 8, 8))
    assert stub.launches == []


def test_a_failure_of_the_driver_is_named(stub, gemm):
    stub.failing["cuLaunchKernelEx"] = 701
    with pytest.raises(RuntimeError, match="cuLaunchKernelEx failed with CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
        on_gpu(gemm, gemm_arguments(8, 8, 8))


def test_with_no_gpu():
    code = "from tilemlir.runtime.cuda_driver import find_card; find_card(0)"
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("RuntimeError: no usable GPU")


def test_unaligned_calls_are_quick_and_each_takes_its_own_variant(stub, monkeypatch):
    @T.prim_func
    def copy(X: T.Tensor((T.dynamic("n"), 256), "float16"), Y: T.Tensor((T.dynamic("n"), 256), "float16")):
        with T.Kernel(X.shape[0]) as row:
            x = T.alloc_fragment((1, 256), "float16")
            T.copy(X[row, 0], x)
            T.copy(x, Y[row, 0])

    kernel, fit, asked = tilemlir.compile(copy, "sm_80"), fitting.Fitter.fit, []
    monkeypatch.setattr(fitting.Fitter, "fit", lambda *args: asked.append(found := fit(*args)) or found)
    monkeypatch.setattr(stub, "executes", False)

    def call(rows, skew):
        kernel(*(Tensor(at, np.dtype("f2"), (rows, 256), (512, 2), True, 0) for at in (2**40 + skew, 2**41)))

    for rows, skew in ((128, 4), (129, 12), (130, 8), (131, 4), (132, 24), (133, 0), (134, 16), (1, 4)):
        call(rows, skew)
    assert [found and found.alignments for found in asked] == [(4, 0), (8, 0), None, None]


def test_odd_tensors_get_kernels_of_their_own(stub, cupy, monkeypatch):
    """After a small call has loaded the general variant, and without taking over the aligned calls."""
    monkeypatch.setattr(fitting, "_LEAST_READS", 1)
    monkeypatch.setattr(fitting, "_LEAST_READ_BYTES", 60_000)
    scratch = []

    def empty(shape, dtype):
        scratch.append(guarded(np.zeros(shape, dtype)))
        return resident(stub, scratch[-1:], cupy.ndarray)[0]

    cupy.empty, cupy.cuda.Device = empty, lambda ordinal: nullcontext()
    kernel = tilemlir.compile(kernel_path("gemm_relu"), "sm_90a")
    for sizes, launches in (((5, 7, 9), 1), ((128, 8, 259), 2), ((128, 8, 259), 2), ((8, 8, 8), 1)):
        args, before = gemm_arguments(*sizes), len(stub.launches)
        kernel(*resident(stub, args, cupy.ndarray))
        np.testing.assert_array_equal(args[2], gemm_answer(*args))
        assert len(stub.launches) - before == launches
    assert [array.shape for array in scratch] == [(128, 320)] * 2
    assert_guards_intact(scratch)
