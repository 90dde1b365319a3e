"""Compiles one function for one target, or finds it in the cache. A hit imports neither xDSL nor the compiler."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cache
from typing import TYPE_CHECKING

from tilemlir.diagnostics import Remark
from tilemlir.driver import cache as disk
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
        return only_function(finished().module)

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

    return only_function(parse_module(text, max_nesting=2 * MAX_NESTING))  # the choice of a variant adds branches
