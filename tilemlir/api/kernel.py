"""`tilemlir.compile`, and the kernel that it returns."""

from __future__ import annotations

import numbers
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tilemlir.api.targeting import OPEN_TARGETS, check_npu, default_target, named_chip, target_of_device
from tilemlir.api.watching import check_backward, is_watched, new_handle, outside_graphs
from tilemlir.diagnostics import warn
from tilemlir.driver.building import build
from tilemlir.driver.garbage import rare_collections
from tilemlir.driver.nvrtc import DegradedError, compile_source
from tilemlir.driver.preparing import Written, prepare_function, with_fast_math
from tilemlir.ir.fast_math import asks_for_fast_math
from tilemlir.ir.interface import Interface, Traced
from tilemlir.runtime.executable import Executable

if TYPE_CHECKING:
    from tilemlir.api.profiler import Profiler
    from tilemlir.diagnostics import Remark
    from tilemlir.driver.loading import Program
    from tilemlir.performance.report import Report
    from tilemlir.runtime.plan import Plan

_Product = TypeVar("_Product")
_MOST_CORES = 1024
is_comparing = ContextVar("is_comparing", default=False)
"""Whether kernels are being built only to pick one of them, so that their remarks concern nobody yet."""
HINTS = ("pass_configs", "compile_flags", "execution_backend", "target_host", "verbose", "debug_root_path")
"""TileLang's options, which tune or debug its own compiler."""


@outside_graphs
def compile(
    program: Program | Traced,
    target: str | None = None,
    *,
    entry: str | None = None,
    out_idx: int | Sequence[int] | None = None,
    **hints: Any,
) -> Kernel:
    """Compiles `program` (a `T.prim_func`, IR text, a `Path` or a module) for a chip, such as "sm_90a" or "dav-2201".

    With no target, each call runs on the device of its tensors. `out_idx` gives the positions of the arguments that a
    call allocates and returns. `entry` names the function where there are several. Raises `CompileError`.
    `pass_configs={"tl.enable_fast_math": True}` allows the chip's approximations of division, `exp` and the like.
    `compile_flags` go to `bisheng` when a call on an NPU builds the kernel.
    """
    check_hints("compile", hints)
    if isinstance(program, Traced) and out_idx is None and isinstance(target, int | list | tuple):
        target, out_idx = None, target  # the order of TileLang's arguments
    fast_math = asks_for_fast_math(hints.get("pass_configs"))
    with rare_collections():
        return prepare(program, target, entry, out_idx, fast_math, compile_flags(hints))._compiled()


def check_hints(function: str, hints: dict[str, Any]) -> None:
    if unknown := [name for name in hints if name not in HINTS]:
        raise TypeError(f"{function}() got an unexpected keyword argument '{unknown[0]}'")


def compile_flags(hints: Mapping[str, Any]) -> tuple[str, ...]:
    given = hints.get("compile_flags") or ()
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"compile_flags: expected a string or a list of strings, got {given!r:.60}")
    try:
        return tuple(flag for text in texts for flag in shlex.split(text))
    except ValueError as error:
        raise ValueError(f"compile_flags: {given!r:.60} cannot be split into words: {error}") from None


def prepare(
    program: Program | Traced,
    target: str | None,
    entry: str | None,
    out_idx: Any,
    fast_math: bool = False,
    flags: Sequence[str] = (),
) -> Kernel:
    """A kernel that is compiled when it is first used."""
    written = prepare_function(program, named_chip(target), entry)
    if fast_math:
        written = with_fast_math(written)
    kernel = Kernel(written, target, written.interface.returning(out_idx), flags)
    if isinstance(program, Traced):
        from tilemlir.runtime.unwritten import warn_of_missing_stores

        warn_of_missing_stores(kernel._interface, written.signature)
        kernel._traced = program if program.showing else None
    return kernel


class Variant(NamedTuple):
    source: str
    remarks: tuple[Remark, ...]


class Kernel:
    """A compiled function. Make one with `tilemlir.compile` or `tilemlir.jit`."""

    def __init__(self, written: Written, target: str | None, interface: Interface, flags: Sequence[str] = ()) -> None:
        self._written, self._asked, self._interface, self._flags = written, target, interface, flags
        self._executables: dict[str, Executable] = {}
        self._is_edited, self._warned = False, set["Remark"]()
        self._usual: tuple[Callable[[Sequence[object]], bool], Callable[[Sequence[object]], None]] | None = None
        """From the last call on a GPU: what makes another like it, or gives False, and what must follow that."""
        self._traced: Traced | None = None
        """Kept only if it shows values."""
        self._handle, self._ops = new_handle(self), dict[object, Any]()
        self._backward: Callable[..., Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        source = self.source if self._is_edited else None
        return (
            _unpickle,
            (self._written, self._asked, self._interface, self._flags, source),
            {"_backward": self._backward},
        )

    def __repr__(self) -> str:
        return f"<tilemlir kernel @{self._interface.name} for {self.target}>"

    @cached_property
    def target(self) -> str:
        """The chip that `source` and `simulate` are for."""
        if chip := named_chip(self._asked):
            return chip
        return next(iter(self._executables), None) or default_target(self._written.scopes, OPEN_TARGETS[self._asked])

    @property
    def ir(self) -> str:
        """The function in the tile dialect, before any pass. Its locations are the lines of the user's source."""
        from tilemlir.ir.printing import print_module

        return print_module(self._written.module(), locations=True)

    @property
    def source(self) -> str:
        """CUDA C++ or Ascend C: one self-contained file, with the kernels and their C launcher."""
        return self._executable.whole.build.source

    def get_kernel_source(self, kernel_only: bool = False) -> str:
        """`source`, by TileLang's name. It always has the launcher too."""
        return self.source

    @property
    def ptx(self) -> str:
        """The whole file, compiled on first use. NVIDIA only; needs the `cuda` extra."""
        return compile_source(self.source, self.target).ptx

    @property
    def cubin(self) -> bytes:
        """The whole file, compiled on first use. NVIDIA only; needs the `cuda` extra."""
        return self._assembling(self.target, lambda: self._executable.whole.cubin(self.target))

    @property
    def remarks(self) -> tuple[Remark, ...]:
        """What the compiler had to give up. Each has a `message`, `file`, `line` and `column`.

        Those on spills that no estimate foresaw come once ptxas has run, in `cubin` or a call.
        """
        return self._remarks_for(self.target)

    def with_source(self, source: str) -> Kernel:
        """The same kernel with hand-edited source, which must keep the kernels' names and parameters."""
        if not isinstance(source, str):
            raise TypeError(f"a kernel's source is a str, not {type(source).__name__}")
        edited = Kernel(self._written, self.target, self._interface)
        whole = self._executable.whole.build
        changed = replace(whole, source=source, kernels=tuple(each._replace(restraint=0) for each in whole.kernels))
        edited._executables[self.target] = Executable(changed, flags=self._flags)
        edited._is_edited, edited._backward = True, self._backward
        return edited

    @outside_graphs
    def simulate(self, *args: object, cores: int | None = None) -> Any:
        """Runs the emitted code on the CPU, on NumPy arrays or CPU tensors, and scalars. Returns the results.

        Raises `SimulationError` for a race, for a mistake that `interpret` reports, or for any other broken rule.
        `cores` is the number of SMs or AI cores to pretend; with few of them, small inputs make a persistent block
        take several tiles.
        """
        from tilemlir.runtime.arrays import HOST, allocator, bump_versions, complete
        from tilemlir.runtime.mistakes import report_mistakes
        from tilemlir.runtime.python_reports import reports_in_python
        from tilemlir.runtime.simulation import simulate_ascend, simulate_cuda, typical_cores
        from tilemlir.runtime.unwritten import started_otherwise, suspects, warn_of_gaps

        if cores is None:
            cores = typical_cores(self.target)
        if isinstance(cores, bool) or not isinstance(cores, numbers.Integral):
            raise TypeError(f"cores: expected an integer, got {type(cores).__name__}")
        if not 1 <= cores <= _MOST_CORES:
            raise ValueError(f"cores: {cores} is outside the range 1 to {_MOST_CORES}")
        simulator = simulate_cuda if self._executable.is_cuda else simulate_ascend
        arguments, results = complete(self._interface, self._written.signature, args, HOST)
        checked = self._plan.signature.check(arguments)
        self._plan.launches(checked, int(cores))  # it tells best why a call is refused
        function, returned = self._written.function, self._interface.returned
        interpreted = None if self._is_edited else report_mistakes(function, started_otherwise(arguments, returned))
        bump_versions(self._interface, self._written.signature, args)  # first, since a run that fails may write too
        chosen, scratch = self._executable.fitted(checked)
        arguments = [*arguments, *(allocator(arguments, HOST)(*each) for each in scratch)]
        with reports_in_python(function):
            simulator(chosen.whole.build.source, self.target, chosen.whole.plan, arguments, int(cores))
        warn_of_gaps(self._interface, suspects(self._interface, self._written.signature, arguments), interpreted)
        return results

    def __call__(self, *args: object) -> Any:
        """Runs on the device that holds the tensors, on the caller's current stream, and returns the results.

        NumPy arrays and CPU tensors go to the simulator, with a warning.
        """
        if is_watched(*args):
            from tilemlir.api import torch_op

            return torch_op.call(self, args, {})
        return self._run(args)

    def _to_interpret(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Interface, Sequence[Any]]:
        if kwargs:
            raise TypeError(f"a kernel takes its arguments in order, not '{next(iter(kwargs))}' by its name")
        return self._traced or self._written.module(), self._interface, args

    def _watched_call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        from tilemlir.api import torch_op

        return torch_op.launch(self, args)

    def _run(self, args: Sequence[object]) -> Any:
        if (usual := self._usual) and usual[0](args):
            return usual[1](args)
        from tilemlir.runtime.arrays import HOST, bump_versions, complete, device_of_call

        device = device_of_call(args)
        if device == HOST:
            warn(
                f"the arrays are on the CPU, so {self._interface.name} runs in the {self.target} simulator, "
                "which checks it and is slow; call .simulate(...) to ask for that"
            )
            return self.simulate(*args)
        call = self._executable_for(target := self._target_for(*device)).device_call
        arguments, results = complete(self._interface, self._written.signature, args, device)
        try:
            call(arguments)
        except DegradedError:  # nothing has been launched
            self._assembling(target, lambda: self._executables[target].device_call(arguments))
        bump_versions(self._interface, self._written.signature, args)
        if self._executables[target].spills:
            self._warn_of_remarks(target)
        if self._interface.is_plain and (quickly := getattr(call, "try_quickly", None)):
            self._usual = quickly, partial(bump_versions, self._interface, self._written.signature)
        return results

    def report(self, *args: object, figures: Mapping[str, float] | None = None) -> Report:
        """Memories, registers and the estimated time of a call. A tensor may be given as its shape alone.

        `figures` describes another model of the chip, as in {"cores": 114}. Edits by `with_source` are not timed.
        """
        from tilemlir.performance.analyse import Model
        from tilemlir.targets import find_target

        shapes = self._interface.all_shapes(args) if args else ()

        def analyse() -> Report:
            fitted, given = self._fitted(shapes)
            chosen = fitted.whole
            model = Model(chosen.build.source, find_target(self.target), chosen.build.lowered(), chosen.plan)
            return model.analyse(given, figures).report

        return self._assembling(self.target, analyse)

    def variant_for(self, *args: object) -> Variant:
        """What a call with `args`, given as for `report`, would run. Unaligned tensors get kernels of their own."""
        chosen, _ = self._fitted(self._interface.all_shapes(args))
        return Variant(chosen.whole.build.source, chosen.build.written.remarks + chosen.build.remarks)

    def export(self, folder: str | os.PathLike[str], name: str | None = None) -> None:
        """Writes the source and a C header, and a `CMakeLists.txt` that builds all kernels in `folder` as one library.

        `name` is the C launcher's, by default the function's own. `tilemlir.load` calls the library from Python.
        """
        from tilemlir.api.exporting import export, renamed
        from tilemlir.lowering.c_names import function_identifier

        own = function_identifier(self._interface.name)
        if name is None or name == own:
            name, source = own, self.source
        elif self._is_edited:
            raise ValueError(f"name: edited source keeps the name that it has, which is '{own}'")
        else:
            source = Kernel(renamed(self._written, name), self.target, self._interface).source
        export(Path(folder), name, self.target, source, self._interface, self._written.signature)

    def as_torch_op(self, name: str) -> Any:
        """Registers the kernel with `torch.library` as "namespace::name", and returns the op."""
        from tilemlir.api.torch_op import register

        return register(name, self, lambda *args: (self, args))

    def register_backward(self, backward: _Product) -> _Product:
        """Makes calls differentiable. It can be a decorator.

        `backward(*gradients, *results, *args)` gets a gradient for each result, and returns one, or None, for each
        tensor among the arguments. It may itself be a kernel.
        """
        check_backward(backward)
        self._backward = backward  # type: ignore[assignment]
        return backward

    def get_profiler(self, tensor_supply_type: Any = None) -> Profiler:
        """Checks and times the kernel on random inputs, as TileLang's does."""
        from tilemlir.api.profiler import Profiler

        return Profiler(self, self._interface, self.target, tensor_supply_type)

    def _target_for(self, kind: str, ordinal: int) -> str:
        if kind not in ("cuda", "npu"):
            raise TypeError(f"a kernel runs on an NVIDIA GPU, an Ascend NPU or the CPU, but a tensor is on {kind}")
        if chip := named_chip(self._asked):
            if kind == "npu" and chip.startswith("dav-"):
                check_npu(chip, ordinal)
            return chip
        if OPEN_TARGETS[self._asked] not in (None, kind):
            raise TypeError(f"@{self._interface.name} has the target '{self._asked}', but a tensor is on {kind}")
        return target_of_device(kind, ordinal)

    def _fitted(self, shapes: Sequence[object]) -> tuple[Executable, Sequence[object]]:
        """For arguments as a report takes them, which are returned with those that it adds."""
        from tilemlir.performance.call import Call, fixed_arguments

        signature = self._written.signature
        if (given := shapes or fixed_arguments(signature)) is None:
            return self._executable, shapes
        chosen, scratch = self._executable.fitted(Call.of(signature, given).checked)
        return chosen, [*given, *(shape for shape, _ in scratch)]

    def _assembling(self, target: str, make: Callable[[], _Product]) -> _Product:
        """Runs `make`, which needs ptxas. After a refusal that no estimate foresaw, the kernel changes form."""
        try:
            return make()
        except DegradedError:
            refused = self._executables[target].whole.build
            if (settled := refused.settled(every=True)).restraints == refused.restraints:
                raise
        self._executables[target] = Executable(settled)
        return make()

    def _compiled(self) -> Kernel:
        """The kernel, once every error in its program has had the chance to show."""
        self._executable_for(self.target)
        return self

    def _executable_for(self, target: str) -> Executable:
        if target not in self._executables:
            if self._traced and not is_comparing.get():
                warn(f"print and breakpoint in {self._interface.name} show values only under interpret; use T.print")
            self._executables[target] = Executable(build(self._written, target), flags=self._flags)
            self._warn_of_remarks(target)
        return self._executables[target]

    def _remarks_for(self, target: str) -> tuple[Remark, ...]:
        executable = self._executable_for(target)
        return tuple(dict.fromkeys((*self._written.remarks, *executable.build.remarks, *executable.spills)))

    def _warn_of_remarks(self, target: str) -> None:
        for remark in self._remarks_for(target):
            if remark.is_costly and remark not in self._warned and not is_comparing.get():
                self._warned.add(remark)
                remark.warn()

    @property
    def _executable(self) -> Executable:
        return self._executable_for(self.target)

    @property
    def _plan(self) -> Plan:
        return self._executable.whole.plan


def _unpickle(written: Written, target: str | None, interface: Interface, flags: Any, source: str | None) -> Kernel:
    kernel = Kernel(written, target, interface, flags)
    return kernel if source is None else kernel.with_source(source)
