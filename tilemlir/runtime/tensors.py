"""Where a caller's tensors lie on a GPU, and which stream their framework is working on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tilemlir.ir.numerics import DType


class Tensor(NamedTuple):
    """An `ArrayInfo` with a device, and quick to hash. Strides are in bytes."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool
    device: int


@dataclass(frozen=True)
class Framework:
    """A library whose current stream we can ask for, so that a launch need not wait for anything."""

    tensor_type: type
    describe: Callable[[Any], Tensor]
    current_stream: Callable[[Any], int]
    """On a tensor's device."""


def not_on_gpu(place: object) -> TypeError:
    return TypeError(f"expected a tensor on an NVIDIA GPU, but it is on {place}; kernel.simulate takes NumPy arrays")


@cache
def named_dtype(name: object) -> DType:
    try:
        return np.dtype(str(name).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8"))
    except TypeError:
        raise TypeError(f"elements of {name} are not supported") from None


def _pytorch(torch: Any) -> Framework:
    def describe(tensor: Any) -> Tensor:
        if not tensor.is_cuda:
            raise not_on_gpu(tensor.device)
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
            raise TypeError("expected a dense tensor, got a sparse, nested or lazily negated one")
        dtype = named_dtype(tensor.dtype)
        strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
        return Tensor(tensor.data_ptr(), dtype, tuple(tensor.shape), strides, True, tensor.get_device())

    # The public way builds a Stream object for each call.
    stream_of = getattr(getattr(torch, "_C", None), "_cuda_getCurrentRawStream", None) or (
        lambda device: torch.cuda.current_stream(device).cuda_stream
    )

    def current_stream(tensor: Any) -> int:
        return int(stream_of(tensor.get_device())) if tensor.is_cuda else 0

    return Framework(torch.Tensor, describe, current_stream)


def _cupy(cupy: Any) -> Framework:
    def describe(array: Any) -> Tensor:
        return Tensor(array.data.ptr, array.dtype, array.shape, array.strides, True, array.device.id)

    return Framework(cupy.ndarray, describe, lambda array: cupy.cuda.get_current_stream(array.device.id).ptr)


STAGED = Framework(Tensor, lambda tensor: tensor, lambda tensor: 0)


@cache
def framework_of(kind: type) -> Framework | None:
    if kind is Tensor:
        return STAGED
    for name, build in (("torch", _pytorch), ("cupy", _cupy)):
        # A caller who has such a tensor has imported its library.
        if (module := sys.modules.get(name)) and issubclass(kind, (framework := build(module)).tensor_type):
            return framework
    return None
