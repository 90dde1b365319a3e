"""How many registers a worker's fragments take. It is an estimate: only the vendor's compiler knows."""

from __future__ import annotations

from collections import Counter

from tilemlir.analysis.memory import lifetime, positions
from tilemlir.dialects.tile import AllocOp, LaunchOp
from tilemlir.dialects.tile.layout import layout_of


def words_of(alloc: AllocOp) -> int:
    return -(-layout_of(alloc.result).span * alloc.result.type.element_bytes // 4)


def fullest_moment(launch: LaunchOp) -> list[AllocOp]:
    """The fragments that are alive where they take the most, largest first."""
    spans = positions(launch)
    lives = {op: lifetime(op, spans) for op in spans if isinstance(op, AllocOp) and op.result.type.scope == "fragment"}
    changes: Counter[int] = Counter()
    for alloc, life in lives.items():
        changes.update({life.start: words_of(alloc), life.stop: -words_of(alloc)})
    held = most = peak = 0
    for position in sorted(changes):
        held += changes[position]
        most, peak = max((most, peak), (held, position))
    return sorted((alloc for alloc, life in lives.items() if peak in life), key=words_of, reverse=True)


def peak_registers(launch: LaunchOp) -> int:
    return sum(map(words_of, fullest_moment(launch)))
