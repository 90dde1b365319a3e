"""Gives the threads other work while the only wgmma of a loop runs, where they make its operand or scale its result.

An operand in registers is made and multiplied in parts along K, so that each part is made beside the gemm of the last:

    tile.parallel (128, 128) { make %w }       tile.parallel (128, 64) { make %w_0 };  tile.gemm %w_0, %b[:, :64], %c
    tile.gemm %w, %b, %c                  ->   tile.parallel (128, 64) { make %w_1 };  tile.gemm %w_1, %b[:, 64:], %c

A result that each trip overwrites gets two sets of registers, by running two trips as one. The second result is used
one stage late, so that each is used beside the gemm of the other, and no gemm is in flight at the back edge:

    tile.gemm ... %part clear                  tile.gemm ... %part clear;    use %part_1  {tile.stage = 1}
    use %part                             ->   tile.gemm ... %part_1 clear;  use %part
"""

from __future__ import annotations

from itertools import cycle

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, overwrites, point_dims, root_of, users
from tilemlir.analysis.gemms import depth_dims
from tilemlir.analysis.memory import slot_bytes
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.registers import words_of
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import (
    STAGES_HINT,
    BufType,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    constant_int,
    element_type_of,
    marks,
)
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.layout import LayoutAttr, layout_of
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, named
from tilemlir.targets.description import Target
from tilemlir.targets.nvidia_layouts import WARPGROUP, WORKING_REGISTERS, consumer_registers
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.schedule.stages import is_simple, mark, working_ops
from tilemlir.transforms.views import allocs, derived_name, part_of

_MOST_PARTS, _LEAST_DEPTH = 4, 32
_BUFFERS = 4
"""At least: two for each of the two trips."""
# Of a single warpgroup, so that an SM still holds two blocks.
_REGISTERS_OF_ONE = 200


class OverlapGemms(LaunchPass):
    """Makes a wgmma's operand, or uses its result, beside another wgmma."""

    name = "tile-overlap-gemms"
    FAMILY = "cuda"
    AFTER = "tile-infer-layout"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        for gemm in ops_of(launch, GemmOp) if marks.RESTRAINT.of(launch) < marks.NO_ROTATION else ():
            loop = gemm.parent_op()
            if engine_of(gemm) != "wgmma" or not isinstance(loop, scf.ForOp) or len(ops_of(loop, GemmOp)) > 1:
                continue
            if STAGES_HINT.of(loop, 2) <= 1:
                continue
            if memory_of(gemm.a) == "fragment" and loop.is_ancestor(gemm.a.owner):
                what, objection = f"making {name_of(gemm.a)}", _split_depth(gemm)
            elif gemm.always_clears and loop.is_ancestor(root_of(gemm.c).owner):
                what, objection = f"using {name_of(gemm.c)}", _alternate_results(gemm, loop, launch, target)
            else:
                continue
            if objection:
                remark(gemm, f"{what} does not overlap this gemm, since {objection}")


def _split_depth(gemm: GemmOp) -> str | None:
    tile, (m, _, k) = gemm.a, gemm.mnk
    maker, *others = (op for op in users(tile) if op is not gemm)
    if others or not isinstance(maker, ParallelOp) or maker.parent is not gemm.parent or not overwrites(maker, tile):
        return "it is not made by one loop over its elements"
    for effect in ops_of(maker, EffectOp):
        return f"the same loop has a {effect.name}"
    ops = working_ops(gemm.parent_op())  # type: ignore[arg-type]
    between, used = ops[ops.index(maker) + 1 : ops.index(gemm)], accesses(maker)
    if any(access.writes and access.root in {each.root for each in used} for op in between for access in accesses(op)):
        return "what it is made from changes before the gemm"
    for access in used:
        assert isinstance(access.op, LoadOp | StoreOp)
        dims = point_dims(access.op, maker) if memory_of(access.view) == "fragment" else []
        if dims != [0, 1] if access.root is tile else access.writes or dims is None or 1 in dims:
            return f"the same loop also uses {name_of(access.root)}"
    parts = next((count for count in (_MOST_PARTS, 2) if k % (count * _LEAST_DEPTH) == 0), 1)
    if parts == 1 or (layout := layout_of(tile).window((m, k // parts), (m, k))) is None:
        return f"K is {k}, which is no multiple of {2 * _LEAST_DEPTH}"
    b, layout, part_type = (
        Builder.before(gemm),
        layout.compact(),
        BufType((m, k // parts), element_type_of(tile), "fragment"),
    )
    b.origin = maker
    turns = [b.alloc(part_type.with_layout(LayoutAttr(layout)), derived_name(tile, name)) for name in ("even", "odd")]
    for start, part in zip(range(0, k, k // parts), cycle(turns)):
        b.origin = maker
        made = b.add(ParallelOp(part_type.shape))
        made.attributes |= {name: value for name, value in maker.attributes.items() if name not in made.attributes}
        marks.POINTS.set(made, layout)
        with b.inside(made.body.block):
            row, column = (named(new, old.name_hint) for new, old in zip(made.indices, maker.indices, strict=True))
            values = {tile: part, maker.indices[0]: row, maker.indices[1]: (b.wrap(column) + start).value}
            for op in list(maker.body.block.ops)[:-1]:
                b.origin = op
                b.add(op.clone(values))
        for op in (access.op for access in accesses(made) if access.root is part):
            op.operands[len(op.operands) - 1] = column
        b.origin, piece = gemm, gemm.clone()
        right = part_of(b, gemm.b, depth_dims(gemm)[1], start, k // parts)
        piece.operands = [part, right, *gemm.operands[2 : 3 if start else 4]]
        b.add(piece)
    erase(maker)
    erase(gemm)
    return None


def _alternate_results(gemm: GemmOp, loop: scf.ForOp, launch: LaunchOp, target: Target) -> str | None:
    ops = working_ops(loop)
    loads, late = ops[: ops.index(gemm)], ops[ops.index(gemm) + 1 :]
    trips, step = Ranges(launch).most_trips(loop), constant_int(loop.step) or 0
    if not is_simple(loop) or None in map(constant_int, loop.operands) or trips % 2:
        return "the loop is not known to have an even number of trips"
    if not all(engine_of(op) and target.engines[engine_of(op)].role == "producer" for op in loads) or not all(
        isinstance(op, ParallelOp)
        and all(memory_of(access.view) == "fragment" for access in accesses(op) if access.writes)
        for op in late
    ):
        return "the threads have other work in this loop"
    touched = {access.root for access in accesses(loop) if memory_of(access.view) == "fragment"}
    held: dict[SSAValue, int] = {alloc.result: words_of(alloc) for alloc in allocs(launch) if alloc.result in touched}
    groups = marks.WORKERS.of(launch) // WARPGROUP
    needed = sum(held.values()) + held[root_of(gemm.c)] + WORKING_REGISTERS
    if needed > (most := _REGISTERS_OF_ONE if groups == 1 else consumer_registers(groups)):
        return f"a thread would need {needed} registers, and has {most}"
    tiles = (alloc for alloc in allocs(launch) if memory_of(alloc.result) == "shared")
    room = sum(slot_bytes(alloc, target) * (_BUFFERS if loop.is_ancestor(alloc) else 1) for alloc in tiles)
    if room > (target.memories["shared"].capacity or 0):
        return f"shared memory has no room for {_BUFFERS} buffers of each tile"
    body = loop.body.block
    b, first = Builder.at_end(body, loop), list(body.ops)[:-1]
    values: dict[SSAValue, SSAValue] = {body.args[0]: (b.wrap(body.args[0]) + step).value}
    second: dict[Operation, Operation] = {}
    for b.origin in first:
        second[b.origin] = b.add(b.origin.clone(values))
    loop.operands[2] = Builder.before(loop).constant(2 * step, loop.step.type)
    STAGES_HINT.set(loop, max(-(-STAGES_HINT.of(loop, _BUFFERS) // 2), _BUFFERS // 2))
    behind = [second[op] for op in late]
    mark([(op, int(op in behind)) for op in (*loads, gemm, *behind, *(second[op] for op in (*loads, gemm)), *late)])
    return None
