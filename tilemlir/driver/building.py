"""Compiles one function for one target, or finds it in the cache. A hit imports neither xDSL nor the compiler."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from tilemlir.diagnostics import CompileError, Remark
from tilemlir.driver import cache as disk
from tilemlir.driver.garbage import rare_collections
from tilemlir.driver.nvrtc import DegradedError, compile_source
from tilemlir.driver.preparing import Written, only_function

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

    from tilemlir.driver.compiling import Compilation


class Retreat(NamedTuple):
    """What a kernel does next if ptxas cannot build it as it is."""

    position: int
    restraint: int
    is_likely: bool
    cures_spills: bool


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
    retreats: tuple[Retreat, ...] = ()
    restraints: Mapping[int, int] = field(default_factory=dict)
    """By position, the value of `tile.restraint`."""

    def settled(self, *, every: bool = False) -> Build:
        """The build in which each kernel keeps as much in flight as ptxas allows.

        Asking ptxas takes longer than all the passes, so unless `every`, it sees only the likely kernels.
        """
        asked = (retreat for retreat in self.retreats if every or retreat.is_likely)
        if not (tighter := {retreat.position: retreat.restraint for retreat in asked if self._needs(retreat)}):
            return self
        again = build(self.written, self.target, {**self.restraints, **tighter})
        return again.finish() if again.finish and not self.finish else again

    def _needs(self, retreat: Retreat) -> bool:
        with suppress(CompileError):  # the source can be had without NVRTC, and whoever needs a cubin gets the error
            try:
                log = compile_source(self.source, self.target, retreat.position).log
            except DegradedError:
                return True
            return retreat.cures_spills and re.search(r"[1-9]\d* bytes spill stores", log) is not None
        return False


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
            source, noted, host, is_whole, ways = json.loads(found)
            remarks = tuple(Remark(*fields) for fields in noted)
        else:
            with rare_collections():
                done = compile()
            source, remarks, is_whole, ways = done.source, done.remarks, done.is_whole, done.retreats()
            host = done.host_code() if entry or not is_whole else ""
            if entry:
                entry.write(json.dumps([source, list(map(astuple, remarks)), host, is_whole, ways]).encode())
            if compile is start:
                unfinished.append(done)
        retreats = tuple(Retreat(*fields) for fields in ways)
        finish = None if is_whole else lambda: made("whole source", finished).settled()
        host_code = lowered if is_whole and not found else partial(_parse_function, host)
        return Build(source, target, remarks, written, lowered, host_code, finish, retreats, restraints)

    return made("source", start).settled()


def _parse_function(text: str) -> FuncOp:
    from tilemlir.ir.parsing import MAX_NESTING, parse_module

    return only_function(parse_module(text, max_nesting=2 * MAX_NESTING))  # the choice of a variant adds branches
