"""Calls a kernel on an NVIDIA GPU.

A call first tries the compiled host code of `host_code.py`. Where that gives up, `Signature.check` and `Plan` refuse
the call or plan it, and its kernels are loaded, so that the compiled code can serve the next call like it.
"""

from __future__ import annotations

import numbers
import sys
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemlir.ir.arguments import ArrayInfo, ScalarParameter
from tilemlir.runtime import dlpack
from tilemlir.runtime.arrays import allocator
from tilemlir.runtime.cuda_driver import call, find_card
from tilemlir.runtime.host_code import GIVING_UP, HostCode, compile_host_code, plain
from tilemlir.runtime.launcher import Launcher, Maps, Values
from tilemlir.runtime.plan import Array, Launch, Plan, TensorMap
from tilemlir.runtime.tensors import STAGED, Framework, Tensor, framework_of

if TYPE_CHECKING:
    from tilemlir.runtime.executable import Executable

_REMEMBERED_CALLS = 1024
_most_sms = sys.maxsize

Prepared = tuple[Launcher, int, Values, Maps]


def limit_sms(count: int | None) -> None:
    """Plans the persistent grids of later calls for at most `count` SMs, in every thread. None lifts the limit."""
    global _most_sms
    if count is not None and (isinstance(count, bool) or not isinstance(count, numbers.Integral)):
        raise TypeError(f"limit_sms: expected an integer or None, got {type(count).__name__}")
    if count is not None and count < 1:
        raise ValueError(f"limit_sms: a grid needs at least 1 SM, not {count}")
    _most_sms = sys.maxsize if count is None else int(count)


class DeviceCall:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._target, self._signature = executable, executable.build.target, executable.plan.signature
        parameters = self._signature.parameters
        self._tensors = [at for at, each in enumerate(parameters) if not isinstance(each, ScalarParameter)]
        self._prepared = lru_cache(_REMEMBERED_CALLS)(self._prepare)
        self._loaded: dict[tuple[Plan, int], dict[Hashable, Launcher]] = {}
        self._compiled: list[tuple[HostCode, int]] = []
        """The host code of each plan for each card that it has run on, with that card's SMs. Fitted ones are last."""

    def try_quickly(self, args: Sequence[Any]) -> bool:
        """Makes the call if it is a usual one, on tensors of one framework. Otherwise it does nothing."""
        try:
            first = args[self._tensors[0]]
        except IndexError:
            return False
        if (framework := framework_of(type(first))) is None:  # type: ignore[arg-type]
            return False
        if (launches := self._run_compiled(args, framework)) is None:
            return False
        stream = framework.current_stream(first)
        for launcher, blocks, values, maps in launches:
            launcher.start(stream, blocks, values, maps)
        return True

    def _run_compiled(self, args: Sequence[Any], framework: Framework) -> list[Prepared] | None:
        for host, cores in self._compiled:
            try:
                launches = host(
                    args, framework.tensor_type, framework.describe, cores if cores < _most_sms else _most_sms
                )
            except GIVING_UP:
                continue
            if launches is not None:
                return launches
        return None

    def __call__(self, args: Sequence[Any]) -> None:
        if len(args) != len(self._signature.parameters):
            self._signature.check(args)  # raises
        framework, stream = _current_stream(args)
        device, described, loans = 0, [*args], []
        for at in self._tensors:
            try:
                if framework and isinstance(args[at], framework.tensor_type):
                    described[at] = tensor = framework.describe(args[at])
                else:
                    tensor, loan = dlpack.borrow(args[at], stream)
                    described[at] = tensor
                    loans.append(loan)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"argument {self._signature.parameters[at].name}: {error}") from None
            device = tensor.device
        if (launches := self._run_compiled(described, STAGED)) is None:
            given = zip(self._signature.parameters, described, strict=True)
            checked = [p.check(value) if isinstance(p, ScalarParameter) else value for p, value in given]
            own = [
                arg for arg in args if framework and framework is not STAGED and isinstance(arg, framework.tensor_type)
            ]
            fitted, scratch = self._executable.fitted(checked, may_allocate=bool(own))
            if fitted is not self._executable:  # a framework frees the scratch arrays in the order of its stream
                (theirs := fitted.device_call)([*args, *(allocator(own, ("cuda", device))(*each) for each in scratch)])
                if fitted.deciding and isinstance(theirs, DeviceCall):
                    self._compiled += [each for each in theirs._compiled if each not in self._compiled]
                return
            key = tuple(value if isinstance(value, Tensor) else value.tobytes() for value in checked)
            launches = self._prepared(key, _most_sms)
        for launcher, blocks, values, maps in launches:
            launcher.start(stream, blocks, values, maps)
        if loans:  # DLPack has no way to make a library's later work wait for ours
            with find_card(device):
                call("cuStreamSynchronize", stream)

    def _prepare(self, arguments: tuple[Tensor | bytes, ...], most_sms: int) -> list[Prepared]:
        """All that the arguments can make fail, so that a call makes all its launches or none. A scalar is its bits."""
        named = list(zip(self._signature.parameters, arguments, strict=True))
        values = [value if isinstance(value, Tensor) else _scalar(p, value) for p, value in named]
        checked = self._signature.check(values, _as_array)
        device = _common_device({p.name: value.device for p, value in named if isinstance(value, Tensor)})
        card = find_card(device)
        if not card.runs(self._target):
            raise RuntimeError(f"@{self._signature.name} was compiled for {self._target}, which {card} cannot run")
        executable, launches = self._executable.launches(checked, min(card.cores, most_sms))
        launchers, prepared = self._launchers(executable.plan, device), []
        for launch in launches:
            maps = [each for each in launch.parameters if isinstance(each, TensorMap)]
            key = launch.position, *((each.dtype, each.box, each.swizzle) for each in maps)  # a branch may choose a map
            if key not in launchers:
                with card:
                    function = card.function(executable.cubin, self._target, launch)
                launchers[key] = launchers[launch.position] = Launcher(card, function, launch)
            prepared.append((launchers[key], launch.blocks, *_parameters(launch, checked)))
        return prepared

    def _launchers(self, plan: Plan, device: int) -> dict[Hashable, Launcher]:
        if (plan, device) not in self._loaded:
            launchers = self._loaded.setdefault((plan, device), {})
            host = compile_host_code(plan.function, plan.signature, device, launchers, self._executable.deciding)
            self._compiled.insert(0, (host, find_card(device).cores))
        return self._loaded[plan, device]


def _scalar(parameter: Any, bits: bytes) -> Any:
    is_unsigned = parameter.is_unsigned and parameter.dtype.kind == "i"
    return np.frombuffer(bits, f"u{len(bits)}" if is_unsigned else parameter.dtype)[0]


def _parameters(launch: Launch, checked: Sequence[Any]) -> tuple[Values, Maps]:
    values, maps = [], []
    for each in launch.parameters:
        if isinstance(each, TensorMap):
            maps.append((checked[each.argument].address, (*each.sizes, *each.strides)))
        else:
            values.append(checked[each.argument].address if isinstance(each, Array) else plain(each))
    return tuple(values), tuple(maps)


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
