"""Reads a tensor of any library through the DLPack protocol, versions 0.x and 1.x."""

from __future__ import annotations

import ctypes
import math
from typing import Any

from tilemlir.runtime.tensors import Tensor, named_dtype, not_on_gpu

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY, _COPIED = 1, 2
_LEGACY_STREAM = 1
_TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def borrow(value: Any, stream: int) -> tuple[Tensor, object]:
    """Makes `stream` wait for the tensor's pending work. The memory stays valid while the second result lives."""
    if not (hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__")):
        raise TypeError(f"expected a PyTorch, CuPy or DLPack tensor, got {type(value).__name__}")
    place = int(value.__dlpack_device__()[0])
    if place not in (_CUDA, _CUDA_MANAGED):
        raise not_on_gpu("the CPU" if place in (_CPU, _CUDA_HOST) else f"a device of DLPack type {place}")
    try:
        try:
            capsule = value.__dlpack__(stream=stream or _LEGACY_STREAM, max_version=(1, 1))
        except TypeError:  # a library from before version 1
            capsule = value.__dlpack__(stream=stream or _LEGACY_STREAM)
    except BufferError as error:
        raise ValueError(f"its library would not export it: {error}") from None
    # We leave the capsule unconsumed, so its own destructor frees what it holds.
    name = _capsule_name(capsule)
    if name != b"dltensor_versioned":
        return _describe(_DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), writable=True), capsule
    managed = _Versioned.from_address(_capsule_pointer(capsule, name))
    if managed.major != 1:
        raise ValueError(f"its library speaks DLPack {managed.major}, and we read only versions 0 and 1")
    return _describe(managed.tensor, writable=not managed.flags & (_READ_ONLY | _COPIED)), capsule


def _describe(tensor: _DLTensor, writable: bool) -> Tensor:
    if tensor.code not in _TYPE_NAMES or tensor.lanes != 1:
        raise TypeError(f"elements of DLPack type {tensor.code} with {tensor.lanes} lanes are not supported")
    dtype = named_dtype(_TYPE_NAMES[tensor.code].format(tensor.bits))
    shape = tuple(tensor.shape[dim] for dim in range(tensor.ndim))
    steps = (tensor.strides[dim] if tensor.strides else math.prod(shape[dim + 1 :]) for dim in range(tensor.ndim))
    strides = tuple(step * dtype.itemsize for step in steps)
    return Tensor((tensor.data or 0) + tensor.byte_offset, dtype, shape, strides, writable, tensor.device_id)
