"""Calls a kernel on an Ascend NPU, through its C launcher and on PyTorch's stream."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilemlir.diagnostics import CompileError
from tilemlir.driver.bisheng import load_library
from tilemlir.ir.arguments import ArrayInfo
from tilemlir.lowering.c_names import function_identifier
from tilemlir.runtime.arrays import device_of, is_torch
from tilemlir.runtime.plan import Plan
from tilemlir.runtime.simulation import STATUSES, c_arguments, typical_cores
from tilemlir.runtime.tensors import named_dtype


def _describe(tensor: Any) -> ArrayInfo:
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


class NpuCall:
    def __init__(self, source: str, target: str, plan: Plan, flags: Sequence[str]) -> None:
        self._source, self._target, self._plan, self._flags = source, target, plan, flags
        self._name = function_identifier(plan.signature.name)

    @cached_property
    def _entry_points(self) -> tuple[Any, Any]:
        library = load_library(self._source, self._target, self._flags)
        try:
            launcher, workspace_size = library[self._name], library[f"{self._name}_workspace_size"]
        except AttributeError:
            raise CompileError(f"the source must define {self._name} and {self._name}_workspace_size") from None
        workspace_size.restype = ctypes.c_size_t
        return launcher, workspace_size

    def __call__(self, args: Sequence[Any]) -> None:
        checked = self._plan.signature.check(args, _describe)
        tensors = {
            p.name: value for p, value in zip(self._plan.signature.parameters, args, strict=True) if is_torch(value)
        }
        if len({tensor.device for tensor in tensors.values()}) > 1:
            places = ", ".join(f"{name} is on {tensor.device}" for name, tensor in tensors.items())
            raise ValueError(f"the tensors of a call must be on one NPU, but {places}")
        self._plan.launches(checked, typical_cores(self._target))  # it can say which assertion fails
        (launcher, workspace_size), torch = self._entry_points, sys.modules["torch"]
        device = next((tensor.device for tensor in tensors.values()), torch.device("npu", torch.npu.current_device()))
        values = [_as_c(value) for _, value in c_arguments(self._plan, checked, checked)]
        with torch.npu.device(device):
            size = workspace_size(*(value for value in values if not isinstance(value, ctypes.c_void_p)))
            # PyTorch's allocator gives these bytes out again only to later work on the same stream.
            workspace = torch.empty(size, dtype=torch.uint8, device=device) if size else None
            stream = torch.npu.current_stream(device).npu_stream
            pointer = None if workspace is None else workspace.data_ptr()
            status = launcher(*values, ctypes.c_void_p(pointer), ctypes.c_size_t(size), ctypes.c_void_p(stream))
        if status:
            raise RuntimeError(f"{self._name} returned {status}, for {STATUSES.get(status, 'an error of the runtime')}")


def _as_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):  # of one object, an ArrayInfo
        return ctypes.c_void_p(value.item().address)
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
