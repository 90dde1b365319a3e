"""Compiles one function for one target, or finds it in the cache. A hit imports neither xDSL nor the compiler."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from tilemlir.diagnostics import Remark
from tilemlir.driver import cache as disk
from tilemlir.driver.assembling import Assembled, ask_ptxas
from tilemlir.driver.garbage import rare_collections
from tilemlir.driver.preparing import Written, only_function

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

    from tilemlir.driver.compiling import Compilation


@dataclass(frozen=True)
class Build:
    """On NVIDIA, the first build of a function lacks the general variants, which few calls need."""

    source: str
    target: str
    remarks: tuple[Remark, ...]
    written: Written
    lowered: Callable[[], FuncOp]
    """With every variant. After a hit in the cache, this runs the passes again."""
    host_code: Callable[[], FuncOp]
    """The lowered function, perhaps without what its launches do."""
    finish: Callable[[], Build] | None = None
    """Gives the build with every kernel, unless this is it."""
    kernels: tuple[Assembled, ...] = ()
    restraints: Mapping[int, int] = field(default_factory=dict)
    """By position, the value of `tile.restraint`."""

    def settled(self, *, every: bool = False) -> Build:
        """The build in which each kernel keeps as much in flight as ptxas allows. `every` is as for `ask_ptxas`."""
        tighter, spills = ask_ptxas(self.source, self.target, self.kernels, every)
        if not tighter:
            is_known = set(spills) <= set(self.remarks)
            return self if is_known else replace(self, remarks=tuple(dict.fromkeys((*self.remarks, *spills))))
        again = build(self.written, self.target, {**self.restraints, **tighter})
        return again.finish() if again.finish and not self.finish else again


def build(written: Written, target: str, restraints: Mapping[int, int] = {}) -> Build:
    unfinished: list[Compilation] = []

    def start() -> Compilation:
        from tilemlir.driver.compiling import Compilation

        return Compilation(written.module(), target, restraints)

    @cache
    def finished() -> Compilation:
        try:
            compilation = unfinished.pop()  # so that no other thread gets it, nor a later try if this one fails
        except IndexError:
            compilation = start()
        compilation.finish()
        return compilation

    def lowered() -> FuncOp:
        return only_function(finished().module)

    def made(stage: str, compile: Callable[[], Compilation]) -> Build:
        form = str(sorted(restraints.items()))
        entry = disk.directory() and disk.Entry(stage, disk.own_version(), target, form, written.key())
        if found := entry and entry.read():
            source, noted, host, is_whole, listed = json.loads(found)
            remarks = tuple(Remark(*fields) for fields in noted)
        else:
            with rare_collections():
                done = compile()
            source, remarks, is_whole, listed = done.source, done.remarks, done.is_whole, done.kernels()
            host = done.host_code() if entry or not is_whole else ""
            if entry:
                entry.write(json.dumps([source, list(map(astuple, remarks)), host, is_whole, listed]).encode())
            if compile is start:
                unfinished.append(done)
        kernels = tuple(Assembled(*fields) for fields in listed)
        finish = None if is_whole else lambda: made("whole source", finished).settled()
        host_code = lowered if is_whole and not found else partial(_parse_function, host)
        return Build(source, target, remarks, written, lowered, host_code, finish, kernels, restraints)

    return made("source", start).settled()


def _parse_function(text: str) -> FuncOp:
    from tilemlir.ir.parsing import MAX_NESTING, parse_module

    return only_function(parse_module(text, max_nesting=2 * MAX_NESTING))  # the choice of a variant adds branches
