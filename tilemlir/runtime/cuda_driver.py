"""The CUDA driver, through cuda-bindings: what a card is, and how code gets onto it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from tilemlir.driver.libnvrtc import NEEDS_EXTRA, nvrtc_major

if TYPE_CHECKING:
    from tilemlir.runtime.plan import Launch


@cache
def load_driver() -> Any:
    """The module `cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise RuntimeError(f"running on a GPU needs cuda-bindings; {NEEDS_EXTRA}") from error
    advice = "kernel.simulate(...) runs on the CPU"
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise RuntimeError(f"no usable GPU: NVIDIA's driver (libcuda) could not be loaded; {advice}") from error
    if status:
        raise RuntimeError(f"no usable GPU: the driver reports {status.name}; {advice}")
    return driver


def call(name: str, *args: object) -> Any:
    """The result of a driver function, if it has one."""
    status, *results = getattr(load_driver(), name)(*args)
    check_status(name, status)
    return results[0] if results else None


@cache
def entry_point(name: str, may_block: bool = False) -> Callable[..., int]:
    """A driver function as CUDA 12.0 has it. Nothing is converted: an `int` passes as C's, and a pointer as ctypes'."""
    prototype = ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE  # which keeps the interpreter's lock
    return prototype(ctypes.c_int)(int(call("cuGetProcAddress", name.encode(), 12000, 0)))


def check_status(name: str, status: int) -> None:
    if status:
        raise RuntimeError(f"{name} failed with {load_driver().CUresult(status).name}")


def _check_driver_version() -> None:
    """A cubin loads on any driver of its own major release of CUDA, or of a later one."""
    major, minor = divmod(call("cuDriverGetVersion") // 10, 100)
    if major < (needed := nvrtc_major()):
        instead = ", or install tilemlir with its cuda12 extra: pip install '.[cuda12]'" if major == 12 else ""
        raise RuntimeError(
            f"NVIDIA's driver is too old: it supports CUDA {major}.{minor}, and the installed NVRTC builds kernels for "
            f"CUDA {needed}; update the driver{instead}"
        )


def _attribute(ordinal: int, name: str) -> int:
    code = getattr(load_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", code, call("cuDeviceGet", ordinal)))


def capability_of(ordinal: int) -> int:
    """Such as 90. Unlike `find_card`, it makes no context, which would take memory on the card."""
    return 10 * _attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR") + _attribute(ordinal, "COMPUTE_CAPABILITY_MINOR")


class Card:
    """`with card:` makes its primary context current, which is the one that PyTorch, CuPy and JAX use."""

    def __init__(self, ordinal: int) -> None:
        device = call("cuDeviceGet", ordinal)
        self.name: str = call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
        self.capability = capability_of(ordinal)
        self.cores = _attribute(ordinal, "MULTIPROCESSOR_COUNT")
        self.shared_bytes = _attribute(ordinal, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.context = int(call("cuDevicePrimaryCtxRetain", device))
        self._functions: dict[tuple[bytes, str, int], int] = {}

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability})"

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self.context)

    def __exit__(self, *exception: object) -> None:
        load_driver().cuCtxPopCurrent()  # its failure would only hide the one that is on its way

    def runs(self, target: str) -> bool:
        """A target that ends in `a` uses instructions that no other generation has. The rest run on later cards too."""
        wanted = int(target.removeprefix("sm_").removesuffix("a"))
        if (wanted, self.capability) == (120, 121):  # the GB10 has the same instructions
            return True
        return self.capability == wanted if target.endswith("a") else self.capability >= wanted

    def function(self, assemble: Callable[[str, int], bytes], target: str, launch: Launch) -> int:
        """Loads one kernel, from the cubin that `assemble` gives. The card's context must be current."""
        kernel, shared_bytes = launch.kernel, launch.shared_bytes
        if shared_bytes > self.shared_bytes:
            raise RuntimeError(
                f"{kernel} needs {shared_bytes} bytes of shared memory, but {self} has {self.shared_bytes} for a "
                f"block; compile for that card instead of {target}"
            )
        _check_driver_version()
        architecture = f"sm_{self.capability}{'a' * target.endswith('a')}"
        cubin = assemble(architecture, launch.position)
        key = cubin, kernel, shared_bytes
        if key not in self._functions:
            function = call("cuModuleGetFunction", call("cuModuleLoadData", cubin), kernel.encode())
            limit = load_driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", function, limit, shared_bytes)
            self._functions[key] = int(function)
        return self._functions[key]


@cache
def find_card(ordinal: int) -> Card:
    return Card(ordinal)
