"""Keeps PyTorch's "cuda" tensors on the CPU, and describes the simulated chip as the one card.

The functions are replaced, since a `TorchFunctionMode` holds neither in other threads nor in a backward pass.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import torch
import torch.utils._device

from tilemlir.as_tilelang.contraction import contracting
from tilemlir.as_tilelang.names import Chip
from tilemlir.runtime.arrays import pretended_devices
from tilemlir.targets import find_target
from tilemlir.targets.figures import figures_of

_FACTORIES = (
    "arange as_tensor asarray empty empty_like empty_strided eye full full_like linspace logspace normal ones "
    "ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor tensor tril_indices "
    "triu_indices zeros zeros_like"
)
_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros to"
_WITHOUT_EFFECT = (
    "synchronize set_device set_stream init empty_cache reset_peak_memory_stats set_per_process_memory_fraction "
    "manual_seed manual_seed_all"
)
_MEMORY_BYTES = 80 * 2**30


def _is_gpu(device: Any) -> bool:
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] == "cuda"


def _on_card(tensor: Any, is_new: bool = False) -> Any:
    """A move to the card makes a copy, so that a kernel that writes it leaves the original as it was."""
    if not is_new and not hasattr(tensor.untyped_storage(), "is_on_card"):
        tensor = tensor.clone()
    tensor.untyped_storage().is_on_card = True
    return tensor


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        if _is_gpu(kwargs.get("device")) or type(kwargs.get("device")) is int:
            kwargs["device"] = "cpu"
        elif not any(map(_is_gpu, args)):
            return function(*args, **kwargs)
        made = function(*("cpu" if _is_gpu(each) else each for each in args), **kwargs)
        return _on_card(made, all(made is not each for each in args)) if isinstance(made, torch.Tensor) else made

    return call


class _Stream:
    """A stream or an event. A simulated launch has ended when its call returns, so there is nothing to wait for."""

    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def synchronize(self, *args: Any) -> None: ...

    record = wait = wait_event = wait_stream = synchronize

    def elapsed_time(self, end: object) -> float:
        raise RuntimeError("timing needs a GPU; the simulators have no clock")


class _Generator(torch.Generator):  # type: ignore[misc]
    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, "cpu" if _is_gpu(device) else device)


def _card(target: str) -> SimpleNamespace:
    chip = Chip(target)
    shared_bytes = find_target(chip.arch).memories["shared"].capacity or 0
    return SimpleNamespace(
        name=f"tilemlir's simulated {target}",
        major=chip.capability[0],
        minor=chip.capability[1],
        multi_processor_count=int(figures_of(chip.arch)["cores"]),
        max_threads_per_multi_processor=int(figures_of(chip.arch)["threads_per_core"]),
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=shared_bytes,
        shared_memory_per_multiprocessor=shared_bytes + 1024,  # the driver keeps 1 KiB for each block
        total_memory=_MEMORY_BYTES,
        warp_size=32,
    )


def stand_in_for_gpu(target: str) -> None:
    """Does nothing if the machine has a GPU and the target is NVIDIA's."""
    if target.startswith("sm_") and torch.cuda.is_available():
        return
    pretended_devices.add("cuda")
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")  # torch.compile would generate code for the card
    if target.startswith("sm_"):  # kernels for Ascend round each product
        torch.compile = partial(contracting, torch.compile)
    torch.utils._device._device_constructors()  # it remembers the functions that `with torch.device(...)` affects
    for owner, names in (
        (torch, f"{_FACTORIES} set_default_device"),
        (torch.Tensor, _METHODS),
        (torch.nn.Module, "to"),
    ):
        for name in names.split():
            setattr(owner, name, _on_cpu(getattr(owner, name)))
    torch.Generator = _Generator
    torch.Tensor.cuda = lambda tensor, *args, **kwargs: _on_card(tensor)
    torch.Tensor.cpu = lambda tensor, **kwargs: tensor.clone()
    torch.Tensor.pin_memory = lambda tensor, *args: tensor
    torch.Tensor.is_cuda = property(lambda tensor: not tensor.is_meta)

    card = _card(target)
    answers = {
        **dict.fromkeys(_WITHOUT_EFFECT.split()),
        **dict.fromkeys(("current_stream", "default_stream"), _Stream()),
        **dict.fromkeys(("device", "stream"), nullcontext()),
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": card,
        "get_device_name": card.name,
        "get_device_capability": (card.major, card.minor),
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda.Stream = torch.cuda.Event = _Stream
