"""Times calls on a device, and checks a kernel on random inputs."""

from __future__ import annotations

import enum
import statistics
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from tilemlir.ir.interface import Interface
from tilemlir.runtime.arrays import torch_backend

_FLUSHED_BYTES = 256 * 2**20
_MOST_CALLS = 2000
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}


class TensorSupplyType(enum.Enum):
    """What random inputs are drawn from."""

    Integer = enum.auto()
    Uniform = enum.auto()
    Normal = enum.auto()
    Randn = enum.auto()
    Zero = enum.auto()
    One = enum.auto()
    Auto = enum.auto()


def _torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise RuntimeError("timing and random inputs need PyTorch, which is not installed") from error
    return torch


def present_device(kinds: Sequence[str] = ("cuda", "npu")) -> str | None:
    """The kind of device that PyTorch can use here, if it is installed."""
    if "torch" not in sys.modules and find_spec("torch") is None:
        return None
    return next((kind for kind in kinds if _torch() and torch_backend(kind)), None)


def kind_of(target: str) -> str:
    return "cuda" if target.startswith("sm_") else "npu"


def on_device(kind: str, ordinal: int) -> Any:
    """A context in which that device is the current one."""
    return getattr(_torch(), kind).device(ordinal)


def device_name(kind: str, ordinal: int) -> str:
    return str(getattr(_torch(), kind).get_device_name(ordinal))


def copy_of(tensor: Any) -> Any:
    """With the same strides, unless they make elements overlap, so that nothing can be writing to it."""
    if 0 in tensor.stride():
        return tensor
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor.detach())


def parameters_of(interface: Interface, like: Sequence[Any] | None = None) -> list[Any]:
    """What `supply_prog` is told of each argument. The shape is None unless it is fixed, or `like` has it."""
    given = dict(zip(interface.passed, like or (), strict=False))
    return [
        SimpleNamespace(
            dtype=getattr(_torch(), each.type),
            shape=() if each.rank is None else tuple(given[at].shape) if at in given else interface.shapes.of(at, {}),
        )
        for at, each in enumerate(interface.arguments)
        if at in interface.passed
    ]


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn` takes on the current device, between events and with L2 flushed before each call.

    `warmup` and `rep` are budgets in milliseconds. Every `backend` is timed in this way.
    """
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    kind = present_device()
    if kind is None:
        raise RuntimeError("timing needs PyTorch with a GPU or an NPU; the simulators have no clock")
    device, scratch = getattr(_torch(), kind), _torch().empty(_FLUSHED_BYTES, dtype=_torch().uint8, device=kind)

    def timed(count: int) -> tuple[list[float], float]:
        events = [[device.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            scratch.zero_()
            start.record()
            fn()
            end.record()
        device.synchronize()
        return [start.elapsed_time(end) for start, end in events], events[0][0].elapsed_time(events[-1][1]) / count

    fn()  # it may compile
    period = max(timed(5)[1], 1e-3)
    timed(_n_warmup or min(int(warmup / period) + 1, _MOST_CALLS))
    times = sorted(timed(_n_repeat or min(int(rep / period) + 3, _MOST_CALLS))[0])
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    found = [times[round(quantile * (len(times) - 1))] for quantile in quantiles]
    return found[0] if len(found) == 1 else found


def random_inputs(
    interface: Interface, device: str, supply: Any = None, like: Sequence[Any] | None = None
) -> list[Any]:
    """`like` has the arguments of a call. Its scalars are kept, and its tensors give their shapes."""
    torch, style, made = _torch(), getattr(supply, "name", "Auto"), []
    for at, (position, parameter) in enumerate(zip(interface.passed, parameters_of(interface, like), strict=True)):
        argument = interface.arguments[position]
        if like and argument.rank is None:
            made.append(like[at])
            continue
        shape = None if argument.rank is None else parameter.shape
        if shape is None:
            raise ValueError(f"no random value can be made for {argument.name}, which has no fixed shape; pass inputs")
        if argument.type == "float4_e2m1fn_x2":  # PyTorch converts nothing to it
            codes = {"Zero": (0, 1), "One": (0x22, 0x23)}.get(style, (0, 256))
            values = torch.randint(*codes, shape, dtype=torch.uint8, device=device).view(parameter.dtype)
        elif style in ("Zero", "One"):
            values = torch.full(shape, float(style == "One"), device=device)
        elif style == "Integer" or "float" not in argument.type:
            is_signed = argument.type.startswith(("float", "bfloat", "int8"))
            values = torch.randint(-2 * is_signed, 2 + is_signed, shape, device=device)
        elif style in ("Normal", "Randn"):
            values = torch.randn(shape, device=device)
        else:
            values = torch.rand(shape, device=device) * 2 - 1
        made.append(values.to(getattr(torch, argument.type)))
    return made


def _listed(results: Any) -> list[Any]:
    return [] if results is None else list(results) if isinstance(results, tuple | list) else [results]


def check_close(got: Any, expected: Any, atol: float, rtol: float, max_mismatched_ratio: float) -> None:
    results, wanted = _listed(got), _listed(expected)
    if got is None or len(results) != len(wanted):
        raise AssertionError(f"the kernel returns {len(results)} tensors, not {len(wanted)}")
    for position, (a, b) in enumerate(zip(results, wanted, strict=True)):
        if a.shape != b.shape:
            raise AssertionError(f"result {position} has the shape {(*a.shape,)}, not {(*b.shape,)}")
        wrong = int((~a.float().isclose(b.float().to(a.device), rtol, atol, equal_nan=True)).sum())
        if wrong > max_mismatched_ratio * a.numel():
            raise AssertionError(f"{wrong} of the {a.numel()} elements of result {position} differ from the reference")


class Profiler:
    def __init__(self, kernel: Callable[..., Any], interface: Interface, target: str, supply: Any) -> None:
        self._kernel, self._interface, self._supply = kernel, interface, supply
        self._kind = kind_of(target)

    def _inputs(self, given: Sequence[Any] | None) -> Sequence[Any]:
        return given or random_inputs(self._interface, present_device([self._kind]) or "cpu", self._supply)

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        inputs = self._inputs(input_tensors)
        expected = reference_program(*inputs)
        check_close(self._kernel(*inputs), expected, atol, rtol, max_mismatched_ratio)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None,
    ) -> None:
        """Gives the kernel's results and the reference's, as two lists, to `manual_check_prog`."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close() needs manual_check_prog; assert_allclose() compares by itself")
        inputs = self._inputs(input_tensors)
        expected = _listed(reference_program(*inputs))
        manual_check_prog(_listed(self._kernel(*inputs)), expected)

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that further calls with the same inputs give the same results, to `torch.allclose`'s tolerance."""
        inputs = self._inputs(None)
        first = self._kernel(*inputs)
        for _ in range(repeat):
            check_close(self._kernel(*inputs), first, atol=1e-8, rtol=1e-5, max_mismatched_ratio=0)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Calls the kernel, or `func`, on random inputs."""
        return (func or self._kernel)(*self._inputs(None))

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        **options: Any,
    ) -> Any:
        """Times the kernel, or `func` on the kernel's inputs."""
        inputs = self._inputs(input_tensors)
        return do_bench(lambda: (func or self._kernel)(*inputs), warmup, rep, n_warmup, n_repeat, **options)
