"""Calls a kernel's C launcher in a library. A deployed program comes here, so this imports no part of the compiler."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from tilemlir.diagnostics import FAILED_ASSERTION, WORKSPACE_TOO_SMALL
from tilemlir.ir.arguments import ArrayInfo, MemrefParameter, Signature
from tilemlir.runtime.arrays import allocator, device_of, is_torch
from tilemlir.runtime.tensors import Framework, framework_of, named_dtype

_STATUSES = {FAILED_ASSERTION: "a failed assertion", WORKSPACE_TOO_SMALL: "a workspace that is too small"}


def spell_status(launcher: str, status: int) -> str:
    return f"{launcher} returned {status}, for {_STATUSES.get(status, 'an error of the runtime')}"


def c_arguments(
    signature: Signature, args: Sequence[Any], checked: Sequence[ArrayInfo | np.generic]
) -> list[tuple[str, Any]]:
    """What the C launcher takes before its workspace, with names: a memref, its `?` sizes, then its `?` strides."""
    named: list[tuple[str, Any]] = []
    for parameter, given, value in zip(signature.parameters, args, checked, strict=True):
        if not isinstance(value, ArrayInfo):
            is_narrow_float = value.dtype.kind not in "biu" and value.itemsize < 4
            named.append((parameter.name, value.view(f"u{value.itemsize}") if is_narrow_float else value))
            continue
        assert isinstance(parameter, MemrefParameter)
        named.append((parameter.name, np.asarray(given)))
        for fixed, actual in ((parameter.shape, value.shape), (parameter.strides, value.element_strides)):
            named += [(parameter.name, np.int64(actual[at])) for at, known in enumerate(fixed or ()) if known is None]
    return named


class CLauncher:
    """Raises `AttributeError` if the library lacks an entry point."""

    def __init__(self, library: ctypes.CDLL, name: str, signature: Signature) -> None:
        self._name, self._signature = name, signature
        self._launcher, self._workspace_size = library[name], library[f"{name}_workspace_size"]
        self._workspace_size.restype = ctypes.c_size_t

    def call_on_npu(self, args: Sequence[Any], checked: Sequence[Any]) -> None:
        """`checked` is from `check_on_npu`."""
        torch = sys.modules["torch"]
        device = next(filter(is_torch, args), None)
        device = torch.device("npu", torch.npu.current_device()) if device is None else device.device
        with torch.npu.device(device):
            stream = torch.npu.current_stream(device).npu_stream
            self._call(checked, stream, lambda size: torch.empty(size, dtype=torch.uint8, device=device))

    def call_on_gpu(self, args: Sequence[Any]) -> None:
        checked = self._signature.check(args, _describe_on_gpu)
        _check_one_device(self._signature, args, "GPU")
        first = next((value for value in args if _framework(value)), None)
        if first is None:
            return self._call(checked, 0, lambda size: allocator((), ("cuda", 0))((size,), "uint8"))
        framework, device = _framework(first), device_of(first)
        assert framework and device
        with sys.modules["torch"].cuda.device(device[1]) if is_torch(first) else _current(first.device):
            self._call(checked, framework.current_stream(first), lambda size: allocator(args, device)((size,), "uint8"))

    def _call(self, checked: Sequence[Any], stream: int, allocate: Callable[[int], Any]) -> None:
        values = [_as_c(value) for _, value in c_arguments(self._signature, checked, checked)]
        size = self._workspace_size(*(value for value in values if not isinstance(value, ctypes.c_void_p)))
        # The framework's allocator gives these bytes out again only to later work on the same stream.
        workspace = allocate(size) if size else None
        pointer = None if workspace is None else workspace.data_ptr() if is_torch(workspace) else workspace.data.ptr
        if status := self._launcher(*values, ctypes.c_void_p(pointer), ctypes.c_size_t(size), ctypes.c_void_p(stream)):
            raise RuntimeError(spell_status(self._name, status))


def _framework(value: object) -> Framework | None:
    return framework_of(type(value))  # type: ignore[arg-type]


def _current(device: Any) -> Any:
    """CuPy's devices are contexts."""
    return nullcontext() if isinstance(device, int) else device


def check_on_npu(signature: Signature, args: Sequence[Any]) -> Sequence[Any]:
    checked = signature.check(args, _describe_on_npu)
    _check_one_device(signature, args, "NPU")
    return checked


def _check_one_device(signature: Signature, args: Sequence[Any], noun: str) -> None:
    places = {
        each.name: place for each, value in zip(signature.parameters, args, strict=True) if (place := device_of(value))
    }
    if len(set(places.values())) > 1:
        spelt = ", ".join(f"{name} is on {kind}:{ordinal}" for name, (kind, ordinal) in places.items())
        raise ValueError(f"the tensors of a call must be on one {noun}, but {spelt}")


def _describe_on_gpu(tensor: Any) -> ArrayInfo:
    if (framework := _framework(tensor)) is None:
        raise TypeError(f"expected a PyTorch or CuPy tensor on an NVIDIA GPU, got {type(tensor).__name__}")
    found = framework.describe(tensor)
    return ArrayInfo(found.address, found.dtype, found.shape, found.strides, found.writable)


def _describe_on_npu(tensor: Any) -> ArrayInfo:
    if not is_torch(tensor) or tensor.device.type != "npu":
        found = f"it is on {place[0]}" if (place := device_of(tensor)) else f"got {type(tensor).__name__}"
        raise TypeError(f"expected a PyTorch tensor on an Ascend NPU, but {found}")
    # torch_npu may keep a tensor in one of the chip's blocked formats. 0, 2 and 30 are the row-major ones.
    format_of = getattr(sys.modules.get("torch_npu"), "get_npu_format", None)
    if format_of is not None and int(format_of(tensor)) not in (0, 2, 30):
        raise ValueError("it is in a private format of the NPU; convert it with torch_npu.npu_format_cast(tensor, 2)")
    dtype = named_dtype(tensor.dtype)
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return ArrayInfo(tensor.data_ptr(), dtype, tuple(tensor.shape), strides)


def _as_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):  # of one object, an ArrayInfo
        return ctypes.c_void_p(value.item().address)
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
