"""Compiles one function for one target, or finds it in the cache. A hit imports neither xDSL nor the compiler."""

from __future__ import annotations

import gc
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from tilemlir.diagnostics import Remark
from tilemlir.driver import cache as disk
from tilemlir.ir.interface import Interface

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.dialects.func import FuncOp

    from tilemlir.driver.compiling import Compilation
    from tilemlir.ir.arguments import Signature
    from tilemlir.runtime.plan import Launch, Plan

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True)
class Written:
    """A function that has passed the language's checks, before any pass."""

    module: Callable[[], ModuleOp]
    """It holds this function alone, and is never changed."""
    key: Callable[[], str]
    """All that decides the module, for the cache."""
    interface: Interface
    remarks: tuple[Remark, ...]
    scopes: frozenset[str]
    """Those of its tiles."""

    @property
    def function(self) -> FuncOp:
        return _function(self.module())

    @cached_property
    def signature(self) -> Signature:
        from tilemlir.ir.arguments import Signature

        return Signature.of(self.function)


@dataclass
class Build:
    """On NVIDIA, the first build of a function lacks the general variants, which few calls need. See `whole`."""

    source: str
    target: str
    remarks: tuple[Remark, ...]
    written: Written
    lowered: Callable[[], FuncOp]
    """With every variant. After a hit in the cache, this runs the passes again."""
    host_code: Callable[[], FuncOp]
    """The lowered function, perhaps without what its launches do."""
    finish: Callable[[], Build] | None = None

    @property
    def is_cuda(self) -> bool:
        return self.target.startswith("sm_")

    @cached_property
    def whole(self) -> Build:
        """The build with every kernel."""
        return self if self.finish is None else self.finish()

    @cached_property
    def plan(self) -> Plan:
        """Made on the first call, since it imports xDSL, NumPy and ml_dtypes."""
        from tilemlir.runtime.plan import Plan

        return Plan(self.host_code(), self.written.signature)

    def launches(self, checked: Sequence[Any], cores: int) -> tuple[str, tuple[Launch, ...]]:
        """A source that holds the kernels of a call, and what `Plan.launches` gives for it."""
        launches = self.plan.launches(checked, cores)
        if self.finish is None or all(launch.kernel for launch in launches):
            return self.source, launches
        return self.whole.launches(checked, cores)

    @cached_property
    def device_call(self) -> Callable[[Sequence[object]], None]:
        from tilemlir.runtime.device import DeviceCall
        from tilemlir.runtime.npu import NpuCall

        return DeviceCall(self) if self.is_cuda else NpuCall(self.source, self.target, self.plan)


@contextmanager
def rare_collections() -> Iterator[None]:
    """Importing the compiler and running it make many objects that live on, which Python would scan again and again."""
    youngest, *older = gc.get_threshold()
    is_frequent = 0 < youngest < _OBJECTS_BETWEEN_COLLECTIONS  # not if another thread is in here, and will restore it
    if is_frequent:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if is_frequent:
            gc.set_threshold(youngest, *older)


def build(written: Written, target: str) -> Build:
    unfinished: list[Compilation] = []

    def start() -> Compilation:
        from tilemlir.driver.compiling import Compilation

        return Compilation(written.module(), target)

    @cache
    def finished() -> Compilation:
        try:
            compilation = unfinished.pop()  # so that no other thread gets it, nor a later try if this one fails
        except IndexError:
            compilation = start()
        compilation.finish()
        return compilation

    def lowered() -> FuncOp:
        return _function(finished().module)

    def made(stage: str, compile: Callable[[], Compilation]) -> Build:
        entry = disk.directory() and disk.Entry(stage, disk.own_version(), target, written.key())
        if entry and (found := entry.read()):
            source, noted, host, is_whole = json.loads(found)
            remarks = tuple(Remark(*fields) for fields in noted)
        else:
            with rare_collections():
                done = compile()
            source, remarks, is_whole = done.source, done.remarks, done.is_whole
            host = done.host_code() if entry or not is_whole else ""
            if entry:
                entry.write(json.dumps([source, list(map(astuple, remarks)), host, is_whole]).encode())
            if compile is start:
                unfinished.append(done)
            if is_whole:
                return Build(source, target, remarks, written, lowered, lowered)
        finish = None if is_whole else lambda: made("whole source", finished)
        return Build(source, target, remarks, written, lowered, lambda: _parse_function(host), finish)

    return made("source", start)


def _parse_function(text: str) -> FuncOp:
    from tilemlir.ir.parsing import MAX_NESTING, parse_module

    return _function(parse_module(text, max_nesting=2 * MAX_NESTING))  # the choice of a variant adds branches


def _function(module: ModuleOp) -> FuncOp:
    from xdsl.dialects.func import FuncOp

    return next(op for op in module.ops if isinstance(op, FuncOp))
