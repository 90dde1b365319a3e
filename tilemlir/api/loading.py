"""`tilemlir.load`. It imports neither xDSL nor NVRTC."""

from __future__ import annotations

import ctypes
import json
import os
from dataclasses import astuple
from typing import Any

from tilemlir.ir.arguments import MemrefParameter, ScalarParameter, Signature
from tilemlir.ir.interface import Interface
from tilemlir.runtime.arrays import bump_versions, complete, device_of_call
from tilemlir.runtime.c_calls import CLauncher, check_on_npu
from tilemlir.runtime.tensors import named_dtype

_FORMAT = 1


def describe(target: str, interface: Interface, signature: Signature) -> str:
    """What a library says of a kernel through `<name>_description`."""
    parameters = [[each.name, each.dtype.name, *astuple(each)[2:]] for each in signature.parameters]
    return json.dumps([_FORMAT, target, interface.as_data(), parameters], separators=(",", ":"))


def _parameter(name: str, type: str, *rest: Any) -> MemrefParameter | ScalarParameter:
    if len(rest) == 1:
        return ScalarParameter(name, named_dtype(type), *rest)
    shape, strides, written = rest
    return MemrefParameter(name, named_dtype(type), tuple(shape), None if strides is None else tuple(strides), written)


def load(library: str | os.PathLike[str], name: str) -> LoadedKernel:
    """The kernel that was exported as `name`, from the shared library that was built of its folder."""
    opened = ctypes.CDLL(os.path.abspath(library))
    try:
        description = opened[f"{name}_description"]
    except AttributeError:
        raise ValueError(f"{library} has no kernel that was exported as {name!r}") from None
    description.restype = ctypes.c_char_p
    version, *described = json.loads(description())
    if version != _FORMAT:
        raise ValueError(f"{library} was exported by another version of tilemlir; export {name} again")
    target, interface, parameters = described
    signature = Signature(name, tuple(_parameter(*fields) for fields in parameters))
    return LoadedKernel(target, Interface.from_data(interface), signature, CLauncher(opened, name, signature))


class LoadedKernel:
    """It takes the arguments of the kernel that was exported, on a device, and returns the same results."""

    def __init__(self, target: str, interface: Interface, signature: Signature, launcher: CLauncher) -> None:
        self.target, self._interface, self._signature, self._launcher = target, interface, signature, launcher

    def __repr__(self) -> str:
        return f"<tilemlir kernel {self._signature.name} for {self.target}, from a library>"

    def __call__(self, *args: object) -> Any:
        device, kind = device_of_call(args), "cuda" if self.target.startswith("sm_") else "npu"
        if device[0] != kind:
            raise TypeError(f"{self._signature.name} was built for {self.target}, but the call is on {device[0]}")
        arguments, results = complete(self._interface, self._signature, args, device)
        if kind == "cuda":
            self._launcher.call_on_gpu(arguments)
        else:
            self._launcher.call_on_npu(arguments, check_on_npu(self._signature, arguments))
        bump_versions(self._interface, self._signature, args)
        return results
