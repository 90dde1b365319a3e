"""Estimates the registers that a thread needs, so that a likely spill is not silent. Only ptxas knows for sure."""

from __future__ import annotations

from collections import Counter

from tilemlir.analysis.memory import lifetime, positions, round_up
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import AllocOp, LaunchOp
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.targets.nvidia_layouts import WARPGROUP, WORKING_REGISTERS

_MOST_NAMED = 5


def _words(alloc: AllocOp) -> int:
    return -(-layout_of(alloc.result).span * alloc.result.type.element_bytes // 4)


def most_registers(threads: int) -> int:
    """For each thread of a block that has an SM to itself. An SM deals out its 65,536 to four warps at a time."""
    return min(65536 // round_up(threads, WARPGROUP) // 8 * 8, 255)


def remark_on_spills(launch: LaunchOp, available: int) -> None:
    spans = positions(launch)
    lives = {op: lifetime(op, spans) for op in spans if isinstance(op, AllocOp) and op.result.type.scope == "fragment"}
    changes: Counter[int] = Counter()
    for alloc, life in lives.items():
        changes.update({life.start: _words(alloc), life.stop: -_words(alloc)})
    held = most = peak = 0
    for position in sorted(changes):
        held += changes[position]
        most, peak = max((most, peak), (held, position))
    if most + WORKING_REGISTERS <= available:
        return
    largest = sorted((alloc for alloc, life in lives.items() if peak in life), key=_words, reverse=True)
    shares = ", ".join(f"{name_of(alloc.result)} takes {_words(alloc)}" for alloc in largest[:_MOST_NAMED])
    remark(
        launch,
        f"registers may spill to memory: a thread needs about {most + WORKING_REGISTERS} and has {available} "
        f"({shares}); smaller fragments would help",
    )
