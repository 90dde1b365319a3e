"""`tilemlir.autotune`."""

from __future__ import annotations

import functools
import math
import numbers
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from tilemlir.api import profiler
from tilemlir.api.jitting import JitFunction, frozen, jit
from tilemlir.api.kernel import Kernel, is_comparing
from tilemlir.api.watching import outside_graphs
from tilemlir.diagnostics import CompileError
from tilemlir.driver import cache as disk
from tilemlir.language.snapshots import Snapshot
from tilemlir.runtime.arrays import HOST, device_of, device_of_call, is_torch

_PLACES_SHOWN = 10
_inputs: ContextVar[Sequence[Any] | None] = ContextVar("inputs", default=None)
_UNUSED_OPTIONS = (
    "timeout",
    "cache_input_tensors",
    "backend",
    "early_stop",
    "early_stop_factor",
    "enable_grouped_compile",
)


@contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Gives the arguments to time kernels on, for those that cannot take random ones."""
    token = _inputs.set(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | list) else inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


@dataclass(frozen=True)
class _Options:
    warmup: float = 25
    rep: float = 100
    supply_type: Any = None
    supply_prog: Callable[..., Sequence[Any]] | None = None
    ref_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    on_device: bool = True
    verbose: bool = True
    figures: Mapping[str, float] | None = None


class _Trial(NamedTuple):
    milliseconds: float
    config: dict[str, Any]
    kernel: Kernel


@dataclass(frozen=True)
class _Shaped:
    """A contiguous tensor of which only the shape is given."""

    shape: tuple[int, ...]

    def stride(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape)))


def autotune(configs: Any, **options: Any) -> Callable[[JitFunction], TunedFunction]:
    """Goes above `@tilemlir.jit`, and picks the fastest of `configs` for each set of the other arguments.

    `configs` is a list of dictionaries of keyword arguments, or a function of the call's arguments that returns one.
    A configuration that does not compile, or that disagrees with `ref_prog`, is dropped. Times are kept on disk.
    """
    if unknown := set(options) - {*_Options.__annotations__, *_UNUSED_OPTIONS}:
        raise TypeError(f"autotune() got an unexpected keyword argument '{min(unknown)}'")
    if isinstance(configs, JitFunction):
        raise TypeError("autotune needs configurations, as in @tilemlir.autotune(configs=[{'block_M': 64}, ...])")
    chosen = _Options(**{name: value for name, value in options.items() if name not in _UNUSED_OPTIONS})
    return lambda function: TunedFunction(function, configs, chosen)


class TunedFunction:
    def __init__(self, function: JitFunction, configs: Any, options: _Options) -> None:
        if not isinstance(function, JitFunction):
            raise TypeError("@tilemlir.autotune goes above @tilemlir.jit")
        functools.update_wrapper(self, function, updated=())
        self._function, self._configs, self._options = function, configs, options
        self._best: dict[Hashable, tuple[tuple[dict[str, Any], Kernel], Snapshot]] = {}

    def __reduce__(self) -> str:
        return self._function.__reduce__()

    def _to_interpret(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._function._to_interpret(args, {**kwargs, **self._tuned(args, kwargs)[0]})

    def register_backward(self, backward: Any) -> Any:
        return self._function.register_backward(backward)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        config, kernel = self._tuned(args, kwargs)
        return self._function(*args, **kwargs, **config) if self._function.is_kernel else kernel

    def simulate(self, *args: Any, cores: int | None = None, **kwargs: Any) -> Any:
        return self._function.simulate(*args, cores=cores, **kwargs, **self._tuned(args, kwargs)[0])

    def compile(self, *args: Any, **kwargs: Any) -> Kernel:
        """The best kernel. It has its `config`, the `ranking`, and its `latency` and `ref_latency` in milliseconds.

        A tensor may be given as its shape, or as a meta tensor.
        """
        names, passed = list(self._function.signature.parameters), self._function.passed
        shaped = [_as_tensor(value) if {*names[at : at + 1]} & {*passed} else value for at, value in enumerate(args)]
        return self._tuned(shaped, {name: _as_tensor(v) if name in passed else v for name, v in kwargs.items()})[1]

    @outside_graphs
    def _tuned(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Kernel]:
        names = list(self._function.signature.parameters)
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        key = tuple(
            (
                name,
                (tuple(getattr(value, "shape", ())), device_of(value))
                if name in self._function.passed
                else frozen(name, value),
            )
            for name, value in sorted(given.items())
        )
        if key not in self._best or self._best[key][1].has_changed():
            with self._function.reading(given) as read:
                quiet = is_comparing.set(True)
                try:
                    self._best[key] = self._tune(args, kwargs, self._candidates(args, kwargs, given)), read
                finally:
                    is_comparing.reset(quiet)
            best = self._best[key][0][1]
            for target in best._executables:
                best._warn_of_remarks(target)
        return self._best[key][0]

    def _candidates(self, args: Sequence[Any], kwargs: Mapping[str, Any], given: Mapping[str, Any]) -> list[Any]:
        """What the caller gives is not tuned."""
        configs = self._configs(*args, **kwargs) if callable(self._configs) else self._configs
        if not isinstance(configs, tuple | list) or not configs or not all(isinstance(c, Mapping) for c in configs):
            raise TypeError("configs: expected a list of one or more dictionaries")
        left = [
            {name: value for name, value in config.items() if name not in (*given, "pass_configs")}
            for config in configs
        ]
        return list({frozen("configs", config): config for config in left}.values())

    def _tune(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], configs: list[Any]
    ) -> tuple[dict[str, Any], Kernel]:
        name, dropped = self._function.__name__, []  # type: ignore[attr-defined]
        trials: list[_Trial] = []
        timed = None

        def say(text: str) -> None:
            if self._options.verbose and len(configs) > 1:
                print(text, file=sys.stderr, flush=True)

        for number, config in enumerate(configs, 1):
            progress = f"autotune {name}, {number} of {len(configs)}: {config}"
            try:
                kernel, inputs = self._compiled(args, {**kwargs, **config})
                timed = None if configs == [{}] else self._timing_inputs(kernel, inputs)
                if timed is None and len(configs) == 1:
                    return config, _labelled(kernel, config)
                milliseconds = self._estimate(kernel, inputs or ()) if timed is None else self._time(kernel, timed)
            except (CompileError, AssertionError) as error:
                if len(configs) == 1:
                    raise
                reason = str(getattr(error, "message", error))
                dropped.append((f"{config}: {reason}", getattr(error, "location", None)))
                say(f"{progress} is dropped: {' '.join(reason.splitlines()[:1])}")
                continue
            if milliseconds is None:
                message = f"there is no device to time {name} on, and no sizes to estimate it for"
                warnings.warn(f"{message}, so it takes the first configuration that fits: {config}", stacklevel=4)
                return config, _labelled(kernel, config)
            trials.append(_Trial(milliseconds, config, kernel))
            say(f"{progress} takes {'an estimated ' * (timed is None)}{milliseconds * 1e3:.1f} us")
        if not trials:
            raise CompileError(f"none of the {len(configs)} configurations of {name} fits", notes=dropped[:8])
        trials.sort(key=lambda trial: trial.milliseconds)
        (latency, config, kernel), reference = trials[0], self._options.ref_prog
        say(f"autotune {name}, by {'the estimate' if timed is None else 'the time on the device'}:")
        for place, trial in enumerate(trials[:_PLACES_SHOWN], 1):
            say(f"{place:4}. {trial.milliseconds * 1e3:9.1f} us  {trial.config}")
        if timed is not None:
            return config, _labelled(kernel, config, trials, latency, reference and self._bench(reference, timed))
        if self._options.on_device:
            message = f"there is no device to time {name} on, so it takes the configuration with the best estimate"
            notes = [f"{message}: {config}, at {latency * 1e3:.1f} us"]
            notes += [f"{len(dropped)} of {len(configs)} did not compile"] * bool(dropped)
            notes += ["ref_prog was not run"] * (reference is not None)
            warnings.warn("; ".join(notes), stacklevel=4)
        return config, _labelled(kernel, config, trials)

    def _compiled(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Kernel, Sequence[Any] | None]:
        """A kernel, and its arguments if the user has given any."""
        given = self._function.bind(args, kwargs)
        if not self._function.passed or not all(name in given for name in self._function.passed):
            inputs = _inputs.get()
            return self._function.compile(*args, **kwargs), inputs and list(map(_as_tensor, inputs))
        kernel, inputs = self._function.specialise(args, kwargs)
        if any(map(_has_no_data, inputs)) or device_of_call(inputs) == HOST:
            kernel._compiled()
        return kernel, inputs

    def _timing_inputs(self, kernel: Kernel, inputs: Sequence[Any] | None) -> Sequence[Any] | None:
        """None where nothing can be timed. The user's own are copied, since a kernel may add to its arguments."""
        if not self._options.on_device:
            return None
        if inputs is None or any(map(_has_no_data, inputs)):
            kind, interface = profiler.present_device([profiler.kind_of(kernel.target)]), kernel._interface
            if kind is None:
                return None
            if self._options.supply_prog is None:
                return profiler.random_inputs(interface, kind, self._options.supply_type, inputs)
            inputs = self._options.supply_prog(profiler.parameters_of(interface, inputs))
        if device_of_call(inputs) == HOST:
            return None
        if not all(is_torch(value) for value in inputs if device_of(value)):
            raise TypeError("autotune times kernels with PyTorch, so it takes PyTorch's tensors")
        return [profiler.copy_of(value) if is_torch(value) else value for value in inputs]

    def _estimate(self, kernel: Kernel, inputs: Sequence[Any]) -> float | None:
        def milliseconds() -> float | None:
            seconds = kernel.report(*inputs, figures=self._options.figures).seconds
            return None if seconds is None else seconds * 1e3

        return _kept(milliseconds, kernel, inputs, lambda: f"the estimate {self._options.figures}")

    def _time(self, kernel: Kernel, inputs: Sequence[Any]) -> float | None:
        """Only the time is kept on disk, since nothing tells whether `ref_prog` has changed."""
        options = self._options
        if options.ref_prog is not None and not options.skip_check:
            expected = options.ref_prog(*inputs)
            profiler.check_close(kernel(*inputs), expected, options.atol, options.rtol, options.max_mismatched_ratio)

        def method() -> str:
            return f"{profiler.device_name(*device_of_call(inputs))} {options.warmup} {options.rep}"

        return _kept(lambda: self._bench(kernel, inputs), kernel, inputs, method)

    def _bench(self, function: Callable[..., Any], inputs: Sequence[Any]) -> float:
        options = self._options
        with profiler.on_device(*device_of_call(inputs)):
            return float(
                profiler.do_bench(lambda: function(*inputs), options.warmup, options.rep, return_mode="median")
            )


class AutoTuner:
    """The same in steps: `AutoTuner.from_kernel(f, configs).set_compile_args(out_idx=-1).run()`."""

    def __init__(self, kernel: Callable[..., Any], configs: Any) -> None:
        self._function, self._configs = kernel, configs
        self._for_jit: dict[str, Any] = {}
        self._for_autotune: dict[str, Any] = {}

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Any) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(self, **options: Any) -> AutoTuner:
        self._for_jit = options
        return self

    def set_profile_args(self, **options: Any) -> AutoTuner:
        self._for_autotune = options
        return self

    def run(self, **options: Any) -> SimpleNamespace:
        """The result has the best `kernel`, its `config` and `latency`, and `ref_latency`."""
        tune = autotune(self._configs, **{**self._for_autotune, **options})
        best: Any = tune(jit(self._function, **self._for_jit)).compile()
        return SimpleNamespace(kernel=best, config=best.config, latency=best.latency, ref_latency=best.ref_latency)


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return value
    if not all(isinstance(size, numbers.Integral) and not isinstance(size, bool) and size >= 0 for size in value):  # type: ignore[operator]
        raise TypeError(f"expected a tensor or a shape such as (200, 72), got {value!r:.60}")
    return _Shaped(tuple(map(int, value)))


def _has_no_data(value: object) -> bool:
    return isinstance(value, _Shaped) or device_of(value) == ("meta", 0)


def _kept(
    measure: Callable[[], float | None], kernel: Kernel, inputs: Sequence[Any], method: Callable[[], str]
) -> float | None:
    """A time is kept for the traced program, so an edit of the function or a new configuration is measured afresh."""
    if disk.directory() is None:
        return measure()
    layouts = [
        (tuple(value.shape), tuple(value.stride() if hasattr(value, "stride") else getattr(value, "strides", ())))
        if getattr(value, "shape", ())
        else value
        for value in inputs
    ]
    entry = disk.Entry("time", disk.own_version(), kernel._written.key(), kernel.target, method(), ascii(layouts))
    if found := entry.read():
        return float(found)
    if (milliseconds := measure()) is not None:
        entry.write(repr(float(milliseconds)).encode())
    return milliseconds


def _labelled(
    kernel: Kernel, config: dict[str, Any], trials: Sequence[_Trial] = (), latency: Any = None, ref_latency: Any = None
) -> Kernel:
    ranking = [(trial.config, trial.milliseconds) for trial in trials]
    vars(kernel).update(config=config, ranking=ranking, latency=latency, ref_latency=ref_latency)
    return kernel
