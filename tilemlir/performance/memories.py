"""Where a kernel's tiles lie."""

from __future__ import annotations

from tilemlir.analysis.memory import buffer_count, byte_range
from tilemlir.diagnostics import name_in_ir
from tilemlir.dialects.tile import AllocOp, LaunchOp, marks
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.dialects.tile.types import spell_shape
from tilemlir.performance.cuda.occupancy import shared_capacity
from tilemlir.performance.report import MemoryUse, Tile
from tilemlir.targets.description import Target

_TMEM_LANES = 128


def memories(launch: LaunchOp, target: Target) -> tuple[MemoryUse, ...]:
    if marks.ROOM.is_on(launch):
        target = target.with_room(marks.ROOM.of(launch))
    allocs = [op for op in launch.walk() if isinstance(op, AllocOp)]
    found = []
    for scope, memory in target.memories.items():
        here = [op for op in allocs if op.result.type.scope == scope]
        scale = _TMEM_LANES if scope == "tmem" else 1  # the planner sees one lane
        if memory.private:
            here = [op for op in here if not any(marks.UNROLL.is_on(parent) for parent in enclosing_ops(op))]
            tiles = [_tile(op, None, layout_of(op.result).span * op.result.type.element_bytes) for op in here]
            use = MemoryUse("registers", None, None, tuple(dict.fromkeys(tiles)))
        else:
            places = sorted(((byte_range(op, target), op) for op in here), key=lambda pair: pair[0].start)
            tiles = [_tile(op, where.start * scale, len(where) * scale) for where, op in places]
            used, capacity = max((where.stop for where, _ in places), default=0), memory.capacity
            if scope == "shared":  # with the mbarriers
                used, capacity = max(used, marks.SHARED_BYTES.of(launch)), shared_capacity(target)
            use = MemoryUse(scope, used * scale, capacity and capacity * scale, tuple(dict.fromkeys(tiles)))
        found += [use] if use.tiles else []
    return tuple(found)


def _tile(op: AllocOp, address: int | None, size: int) -> Tile:
    tile = op.result.type
    return Tile(
        name_in_ir(op.result), f"{spell_shape(tile.shape)}x{tile.element_type}", buffer_count(op), address, size
    )
