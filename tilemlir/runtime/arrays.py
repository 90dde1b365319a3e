"""Finds where a call's arrays are, views them as a simulator or a launcher needs them, and allocates results."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemlir.ir.interface import Interface
from tilemlir.runtime.tensors import Tensor, named_dtype

if TYPE_CHECKING:
    from tilemlir.ir.arguments import Signature

Device = tuple[str, int]
"""Such as ("cuda", 0) or ("npu", 1)."""
HOST: Device = ("cpu", 0)
pretended_devices: set[str] = set()
"""The kinds that PyTorch has been made to report, while their tensors stay on the CPU."""
_DLPACK_PLACES = {1: "cpu", 2: "cuda", 3: "cpu", 13: "cuda"}


def _is_instance(value: object, library: str, name: str) -> bool:
    """A caller who has such a tensor has imported its library."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, getattr(module, name))


def is_torch(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor")


def device_of(value: Any) -> Device | None:
    """None for what is no array."""
    if is_torch(value):
        device = value.device
        return device.type, device.index or 0
    if isinstance(value, np.ndarray):
        return HOST
    if isinstance(value, Tensor):
        return "cuda", value.device
    if _is_instance(value, "cupy", "ndarray"):
        return "cuda", value.device.id
    if hasattr(value, "__dlpack_device__"):
        kind, ordinal = map(int, value.__dlpack_device__())
        return _DLPACK_PLACES.get(kind, f"a device of DLPack type {kind}"), ordinal
    return None


def device_of_call(args: Sequence[object]) -> Device:
    """That of the first tensor that is not on the host. A call with no tensors goes where PyTorch has a device."""
    has_arrays = False
    for value in args:
        if (device := device_of(value)) is not None and device[0] != "cpu":
            return device
        has_arrays |= device is not None
    for kind in () if has_arrays else ("cuda", "npu"):
        if backend := torch_backend(kind):
            return kind, backend.current_device()
    return HOST


def torch_backend(kind: str) -> Any:
    """`torch.cuda` or `torch.npu`, if PyTorch has been imported and has such a device."""
    backend = getattr(sys.modules.get("torch"), kind, None)
    return backend if backend and backend.is_available() and kind not in pretended_devices else None


def as_numpy(value: Any) -> Any:
    """A PyTorch tensor on the CPU as an array with the same memory. Anything else is passed on."""
    if not is_torch(value) or value.device.type != "cpu":
        return value
    torch, dtype = sys.modules["torch"], named_dtype(value.dtype)
    if value.layout != torch.strided or value.is_nested or value.is_neg() or dtype.kind == "c":
        raise TypeError("expected a dense tensor of real numbers")
    return value.detach().view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)


def unwritten_byte(type: str) -> int:
    """All ones, which is NaN in every float type, so that an element that the kernel leaves out shows."""
    return 1 if type == "bool" else 0xFF


def _unwritten(shape: tuple[int, ...], type: str) -> np.ndarray[Any, Any]:
    array = np.empty(shape, named_dtype(type))
    array.reshape(-1).view(np.uint8)[:] = unwritten_byte(type)
    return array


def _torch_empty(device: Device, shape: tuple[int, ...], type: str) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.empty(shape, dtype=getattr(torch, type), device="cpu" if device == HOST else torch.device(*device))
    if device == HOST:
        as_numpy(tensor)[...] = _unwritten(shape, type)
    return tensor


def _cupy_empty(device: Device, shape: tuple[int, ...], type: str) -> Any:
    with sys.modules["cupy"].cuda.Device(device[1]):
        return sys.modules["cupy"].empty(shape, named_dtype(type))


def allocator(args: Sequence[object], device: Device) -> Callable[[tuple[int, ...], str], Any]:
    """Results are of the library of the first tensor. With none, they are PyTorch's if it has been imported."""
    like = next((value for value in args if device_of(value) == device), None)
    if is_torch(like) or (like is None and "torch" in sys.modules):
        return partial(_torch_empty, device)
    if device == HOST:
        return _unwritten
    if _is_instance(like, "cupy", "ndarray"):
        return partial(_cupy_empty, device)

    def refuse(shape: tuple[int, ...], type_name: str) -> Any:
        raise TypeError(f"results are allocated for PyTorch, CuPy and NumPy, not for a {type(like).__name__}")

    return refuse


def _as_bytes(value: Any, type: str) -> Any:
    """Packed elements may come in signed bytes too. Any other type is left for the signature to refuse."""
    if str(getattr(value, "dtype", "")).removeprefix("torch.") not in (type, "int8") or not hasattr(value, "view"):
        return value
    return value.view(sys.modules["torch"].uint8 if is_torch(value) else np.uint8)


def _address(value: Any, name: str, device: Device) -> Any:
    if device_of(value) not in (None, device):
        raise ValueError(f"argument {name}: it is on {device_of(value)}, but the call runs on {device}")
    if is_torch(value):
        return value.data_ptr()
    described = getattr(value, "__array_interface__" if device == HOST else "__cuda_array_interface__", None)
    return value if described is None or isinstance(value, np.generic) else described["data"][0]


def _has_strides(tensor: Any, strides: Sequence[int | None] | None) -> bool:
    if strides is None or len(strides) != tensor.ndim:
        return tensor.is_contiguous()  # type: ignore[no-any-return]
    steps = zip(strides, tensor.stride(), tensor.shape, strict=True)
    return all(wanted in (None, actual) or size == 1 for wanted, actual, size in steps)


def _readable(signature: Signature, args: Sequence[Any]) -> Sequence[Any]:
    """PyTorch's own ops take any strides, and autograd and compiled graphs choose them freely."""
    if "torch.autograd" not in sys.modules or len(args) != len(signature.parameters):
        return args
    torch = sys.modules["torch"]
    for at, strides in signature.read_strides.items():
        value = args[at]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not _has_strides(value, strides):
            args = [*args[:at], value.detach().contiguous(), *args[at + 1 :]]
    return args


def _constants(interface: Interface, args: Sequence[object], device: Device) -> dict[int, Any]:
    """They are copied to a device once, by the first call that runs there."""
    if device not in interface.placed_constants:
        placed = {}
        for at, digits in interface.constants:
            shape, data = interface.shapes.of(at, {}), np.frombuffer(bytearray.fromhex(digits), np.uint8)
            assert shape is not None
            placed[at] = allocator(args, device)(shape, interface.arguments[at].type)
            flat = placed[at].reshape(-1)
            if is_torch(flat):
                flat.view(sys.modules["torch"].uint8).copy_(sys.modules["torch"].from_numpy(data))
            elif device == HOST:
                flat.view(np.uint8)[:] = data
            else:
                flat.view(np.uint8).set(data)
        interface.placed_constants[device] = placed
    return interface.placed_constants[device]


def complete(
    interface: Interface, signature: Signature, args: Sequence[Any], device: Device
) -> tuple[Sequence[Any], Any]:
    """The function's own arguments for a call, and what the call is to return."""
    results = None
    if not interface.is_plain or NoneType in map(type, args):
        every = interface.allocate(args, allocator(args, device)) | _constants(interface, args, device)
        results = interface.results(every)
        args = [every[at][..., None] if each.is_spaced else every[at] for at, each in enumerate(interface.arguments)]
    args = _readable(signature, args)
    for at in interface.as_bytes if len(args) == len(interface.arguments) else ():
        args = [*args[:at], _as_bytes(args[at], interface.arguments[at].type), *args[at + 1 :]]
    for at in interface.addresses if len(args) == len(interface.arguments) else ():
        args = [*args[:at], _address(args[at], interface.arguments[at].name, device), *args[at + 1 :]]
    return [as_numpy(value) for value in args] if device == HOST else args, results


def bump_versions(interface: Interface, signature: Signature, args: Sequence[Any]) -> None:
    """Tells PyTorch which of its tensors a call writes, so that autograd refuses to use their saved values."""
    if (torch := sys.modules.get("torch")) is None:
        return
    for at, position in enumerate(interface.passed):
        # A tensor that was made in inference mode has no version.
        if position in signature.written and isinstance(value := args[at], torch.Tensor) and not value.is_inference():
            torch.autograd.graph.increment_version(value)
