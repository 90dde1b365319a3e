"""Calls a kernel on an NVIDIA GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemlir.ir.arguments import ArrayInfo, ScalarParameter
from tilemlir.runtime import dlpack
from tilemlir.runtime.cuda_driver import Card, call, find_card
from tilemlir.runtime.plan import Array, Launch, TensorMap
from tilemlir.runtime.tensor_maps import encode_tensor_map
from tilemlir.runtime.tensors import Framework, Tensor, framework_of

if TYPE_CHECKING:
    from tilemlir.runtime.executable import Executable

# Frameworks recycle their memory, so the same addresses come back and a repeated call is one look-up.
_REMEMBERED_CALLS = 1024

Arguments = tuple[Tensor | bytes, ...]
"""A call in a form that can be a key. A scalar is its bits."""


class PackedLaunch:
    """One launch as `cuLaunchKernel` takes it. It owns the memory that `parameters` points into."""

    def __init__(self, function: object, launch: Launch, arguments: Sequence[Any]) -> None:
        self.configuration = (function, launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        self._values = [ctypes.create_string_buffer(_bits(value, arguments)) for value in launch.parameters]
        self._addresses = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        self.parameters = ctypes.addressof(self._addresses)


def _bits(parameter: Array | TensorMap | np.generic, arguments: Sequence[Any]) -> bytes:
    match parameter:
        case Array():
            return np.uint64(arguments[parameter.argument].address).tobytes()
        case TensorMap():
            return encode_tensor_map(parameter, arguments[parameter.argument].address)
    return parameter.tobytes()


class DeviceCall:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._target, self._plan = executable, executable.build.target, executable.plan
        self._prepared = lru_cache(_REMEMBERED_CALLS)(self._prepare)

    def __call__(self, args: Sequence[object]) -> None:
        framework, stream = _current_stream(args)
        loans: list[object] = []
        card, launches = self._prepared(self._describe(args, framework, stream, loans))
        with card:
            for launch in launches:
                call("cuLaunchKernel", *launch.configuration, stream, launch.parameters, 0)
            if loans:  # DLPack has no way to make a library's later work wait for ours
                call("cuStreamSynchronize", stream)

    def _describe(
        self, args: Sequence[object], framework: Framework | None, stream: int, loans: list[object]
    ) -> Arguments:
        signature = self._plan.signature
        if len(args) != len(signature.parameters):
            signature.check(args)  # raises
        described: list[Tensor | bytes] = []
        for parameter, value in zip(signature.parameters, args, strict=True):
            if isinstance(parameter, ScalarParameter):
                described.append(parameter.check(value).tobytes())
                continue
            try:
                if framework and isinstance(value, framework.tensor_type):
                    described.append(framework.describe(value))
                else:
                    tensor, loan = dlpack.borrow(value, stream)
                    described.append(tensor)
                    loans.append(loan)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"argument {parameter.name}: {error}") from None
        return tuple(described)

    def _prepare(self, arguments: Arguments) -> tuple[Card, list[PackedLaunch]]:
        """Everything that can fail, so that a call with several launches makes all of them or none."""
        signature = self._plan.signature
        named = list(zip(signature.parameters, arguments, strict=True))
        values = [value if isinstance(value, Tensor) else np.frombuffer(value, p.dtype)[0] for p, value in named]
        checked = signature.check(values, _as_array)
        card = find_card(_common_device({p.name: value.device for p, value in named if isinstance(value, Tensor)}))
        if not card.runs(self._target):
            raise RuntimeError(f"@{signature.name} was compiled for {self._target}, which {card} cannot run")
        source, launches = self._executable.launches(checked, card.cores)
        packed = []
        with card:
            for launch in launches:
                function = card.function(source, self._target, launch)
                packed.append(PackedLaunch(function, launch, checked))
        return card, packed


def _as_array(tensor: Any) -> ArrayInfo:
    return ArrayInfo(tensor.address, tensor.dtype, tensor.shape, tensor.strides, tensor.writable)


def _current_stream(args: Sequence[object]) -> tuple[Framework | None, int]:
    """That of the first tensor whose framework we know, and otherwise the default stream."""
    for value in args:
        if framework := framework_of(type(value)):  # type: ignore[arg-type]
            return framework, framework.current_stream(value)
    return None, 0


def _common_device(devices: dict[str, int]) -> int:
    if len(set(devices.values())) > 1:
        places = ", ".join(f"{name} is on cuda:{device}" for name, device in devices.items())
        raise ValueError(f"the tensors of a call must be on one GPU, but {places}")
    return next(iter(devices.values()), 0)
