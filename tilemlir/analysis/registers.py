"""How many registers a worker's fragments take. It is an estimate: only the vendor's compiler knows."""

from __future__ import annotations

from collections import Counter

from xdsl.ir import Operation

from tilemlir.analysis.memory import lifetime, positions
from tilemlir.dialects.tile import AllocOp, BufType, LaunchOp
from tilemlir.dialects.tile.layout import layout_of


def words_of(alloc: AllocOp) -> int:
    return -(-layout_of(alloc.result).span * alloc.result.type.element_bytes // 4)


def fullest_moment(launch: LaunchOp) -> list[AllocOp]:
    """The fragments that are alive where they take the most, largest first."""
    spans = positions(launch)
    lives = {op: lifetime(op, spans) for op in spans if isinstance(op, AllocOp) and op.result.type.scope == "fragment"}
    births = {life.start: alloc for alloc, life in lives.items()}
    for op, span in spans.items():
        old = _renamed_by(op, births[span.start]) if span.start in births else None
        if old is not None and old in lives and lives[old].stop == span.stop:
            lives[old] = range(lives[old].start, span.start)
    changes: Counter[int] = Counter()
    for alloc, life in lives.items():
        changes.update({life.start: words_of(alloc), life.stop: -words_of(alloc)})
    held = most = peak = 0
    for position in sorted(changes):
        held += changes[position]
        most, peak = max((most, peak), (held, position))
    return sorted((alloc for alloc, life in lives.items() if peak in life), key=words_of, reverse=True)


def _renamed_by(loop: Operation, new: AllocOp) -> AllocOp | None:
    """The tile whose elements the loop only passes on to `new`. They then stay in their registers."""
    using = [op for op in loop.walk() if any(isinstance(value.type, BufType) for value in op.operands)]
    if len(using) != 2 or new.result not in using[1].operands or set(using[0].results).isdisjoint(using[1].operands):
        return None
    return old if isinstance(old := using[0].operands[0].owner, AllocOp) else None


def peak_registers(launch: LaunchOp) -> int:
    return sum(map(words_of, fullest_moment(launch)))
