"""What follows from ptxas's verdict on a kernel: a form that keeps less in flight, or a remark on its spills.

A hit in the cache comes here, so this imports no part of the compiler. `restraining.py` has the side that sees the IR.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tilemlir.diagnostics import CompileError, Remark
from tilemlir.driver.nvrtc import DegradedError, compile_source

_SPILLS = re.compile(r"Function properties for (\w+)\n.*?([1-9]\d*) bytes spill stores, (\d+) bytes spill loads")
_COSTLY_BYTES = 128
"""A few spilled registers often lie outside the main loop."""


class Assembled(NamedTuple):
    """One kernel of a source."""

    position: int
    origin: int
    """The position after tile-specialise of the launch that it comes from. Restraints go by that."""
    name: str
    place: tuple[str, int, int] | None
    """Of its launch. None for a general variant, which makes no remarks."""
    restraint: int
    """The `tile.restraint` that it takes next if ptxas cannot build it as it is, or 0 if there is none."""
    is_doubtful: bool
    """Whether ptxas is likely to refuse it or to spill, or the estimate of its registers cannot tell."""
    cures_spills: bool
    is_by_hand: bool
    """It keeps its form until a cubin is needed. ptxas objects to a missing wait, which the emulator must see."""


def spill_remarks(kernels: Iterable[Assembled], log: str) -> Iterator[Remark]:
    places = {kernel.name: kernel.place for kernel in kernels}
    for name, stored, loaded in _SPILLS.findall(log):
        if place := places.get(name):
            message = f"ptxas spills registers of {name} to memory: its code stores {stored} bytes and reloads {loaded}"
            yield Remark(message, *place, is_costly=int(stored) >= _COSTLY_BYTES)


def ask_ptxas(
    source: str, target: str, kernels: Iterable[Assembled], every: bool
) -> tuple[dict[int, int], list[Remark]]:
    """The restraints that kernels need, by their origins, and the spills of the others.

    Asking takes longer than all the passes, so unless `every`, ptxas sees only the doubtful kernels.
    """
    tighter, remarks = dict[int, int](), list[Remark]()
    for kernel in (each for each in kernels if each.is_doubtful or (every and each.restraint)):
        with suppress(CompileError):  # the source can be had without NVRTC, and whoever needs a cubin gets the error
            try:
                log = compile_source(source, target, kernel.position).log
                retreats = kernel.cures_spills and bool(re.search(r"[1-9]\d* bytes spill stores", log))
            except DegradedError:
                log, retreats = "", True
            if retreats and kernel.restraint and (every or not kernel.is_by_hand):
                tighter[kernel.origin] = kernel.restraint
            else:
                remarks += spill_remarks([kernel], log)
    return tighter, remarks
