"""Loads several trips' operands in one copy, where a trip's rows are too short to keep the copy engine efficient.

scf.for %k step %c64 {                           scf.for %k_batch step %c256 {
  tile.copy %A[%m, %k] to %a : <128x64xf16>  ->    tile.copy %A[%m, %k_batch] to %a : <128x256xf16>
  tile.gemm %a, ... }                              scf.for %trip { tile.gemm (a slice of %a), ... } }
"""

from __future__ import annotations

import math

from xdsl.dialects import scf
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import is_whole, memory_of, root_of, users, written_memrefs
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.copies import runs_along_rows
from tilemlir.analysis.costs.ascend.statements import AscendTimings
from tilemlir.analysis.memory import live_allocations
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import dependencies, inputs_in
from tilemlir.analysis.structure import block_of, engines_under
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import (
    STAGES_HINT,
    AllocOp,
    BufType,
    CopyOp,
    LaunchOp,
    SliceOp,
    buf_type,
    constant_int,
    marks,
)
from tilemlir.ir.builder import Builder, index, named
from tilemlir.lowering.ascend.select.transfers import HOLDS_SCALES
from tilemlir.targets.ascend import FRACTAL_ROWS
from tilemlir.targets.description import GLOBAL, Target, round_up
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, is_scalar_math
from tilemlir.transforms.views import privatise_views

# The rest is left for tiles that later passes add.
_USABLE_SHARE = 0.76


class BatchLoads(LaunchPass):
    name = "tile-batch-loads"
    AFTER = "tile-place"
    FAMILY = "ascend"

    def run(self, launch: LaunchOp, target: Target) -> None:
        timings, written = AscendTimings(target), written_memrefs(launch)
        row_bytes = round_up(math.ceil(timings.full_row_bytes(target.operand_scope)), target.burst_bytes)
        for loop in [op for op in launch.walk() if isinstance(op, scf.ForOp) and _is_plain(op, target)]:
            copies = (op for op in loop.body.block.ops if isinstance(op, CopyOp) and op.source not in written)
            axes = {op: _moving_axis(op, loop) for op in copies if _is_operand_load(op, target)}
            short = {op: axis for op, axis in axes.items() if axis == 1}
            if not short or (trips := _trips_in_batch(loop, short, row_bytes, launch, target)) < 2:
                continue
            hint = STAGES_HINT.of(loop, usual := target.memories[target.operand_scope].buffers)
            if hint != usual and trips == Ranges(launch).most_trips(loop):
                remark(loop, f"the hint of {hint} stage{'s' * (hint > 1)} is dropped, since one load serves all trips")
            # Those that move down gain no rate, but in the same batch they need no signals of their own.
            moving = {op: axis for op, axis in axes.items() if axis is not None}
            _batch(loop, moving if _trips_in_batch(loop, moving, row_bytes, launch, target) == trips else short, trips)
            privatise_views(launch)


def _is_plain(loop: scf.ForOp, target: Target) -> bool:
    """A loop that several roles share may be software-pipelined, which a short inner loop would keep starting over."""
    if loop.iter_args or loop.lb.type != index or marks.UNROLL.is_on(loop) or not constant_int(loop.step):
        return False
    return len({target.engines[name].role for name in engines_under(loop)}) == 1


def _is_operand_load(op: CopyOp, target: Target) -> bool:
    if not op.is_load or op.limits or memory_of(op.dest) != target.operand_scope or not runs_along_rows(op):
        return False
    tile, alloc = buf_type(op.dest), root_of(op.dest).owner
    if not is_whole(op.dest) or tile.rank != 2 or alloc.parent is not op.parent:
        return False
    if HOLDS_SCALES.is_on(op):
        return tile.shape[0] % FRACTAL_ROWS == 0
    granules = (target.view_granule(tile.element_bytes, summed) for summed in (False, True))
    if any(size % unit for granule in granules for size, unit in zip(tile.shape, granule, strict=True)):
        return False
    readers = (user for user in users(op.dest) if user is not op)
    return all(
        isinstance(user, CopyOp) and memory_of(user.dest) not in (GLOBAL, target.operand_scope) for user in readers
    )


def _moving_axis(load: CopyOp, loop: scf.ForOp) -> int | None:
    """The tile's dimension along which each trip's window starts where the last one's ended, if nothing else moves."""
    if not all(map(is_scalar_math, inputs_in(loop.body.block, load, {load.dest}))):
        return None
    counter, step = loop.body.block.args[0], constant_int(loop.step) or 0
    for axis, dim in enumerate(load.window_dims):
        terms = linear_terms(load.offsets[dim])
        if terms.pop(counter, 0) * step == buf_type(load.dest).shape[axis]:
            others = [offset for at, offset in enumerate(load.offsets) if at != dim]
            return None if counter in dependencies([*others, *filter(None, terms)]) else axis
    return None


def _trips_in_batch(loop: scf.ForOp, loads: dict[CopyOp, int], row_bytes: int, launch: LaunchOp, target: Target) -> int:
    """As many as fill `row_bytes` of the shortest row, if every tile can still have the buffers that overlap needs."""
    tiles = [buf_type(load.dest) for load in loads]
    shortest = min(tile.shape[1] * tile.element_bytes for tile, axis in zip(tiles, loads.values(), strict=True) if axis)
    used = sum(allocation.slot_bytes for allocation in live_allocations(launch, target)[target.operand_scope])
    capacity = (target.memories[target.operand_scope].capacity or 0) * _USABLE_SHARE
    room = capacity / max(STAGES_HINT.of(loop, 2), 1) - used
    fitting = 1 + room // sum(tile.size_in_bytes for tile in tiles)
    return int(min(row_bytes // shortest, fitting, Ranges(launch).most_trips(loop)))


def _batch(loop: scf.ForOp, loads: dict[CopyOp, int], trips: int) -> None:
    b, body, counter = Builder.before(loop), loop.body.block, loop.body.block.args[0]
    step = b.wrap(loop.step)
    outer_body = Block([scf.YieldOp()], arg_types=[index])
    outer = b.add(scf.ForOp(loop.lb, loop.ub, (step * trips).value, [], outer_body))
    first = named(outer_body.args[0], f"{counter.name_hint or 'k'}_batch")
    # The inner counter starts from 0, so that the slices can be seen to lie on whole fractals.
    within = Builder.at_start(body, loop)
    trip = named(body.insert_arg(index, 0), "trip")
    position = (within.wrap(trip) * step + first).named(counter.name_hint or "k")
    values: dict[SSAValue, SSAValue] = {counter: first}
    with b.inside(outer_body):
        for load, axis in loads.items():
            missing = inputs_in(body, load, {load.dest, *values})
            Rewriter.insert_op([op.clone(values) for op in missing], b.point)
            _load_wider(b, load, axis, trips, trip, values)
        left = (b.wrap(loop.ub) - first).max(1)
        count = ((left - 1) // step + 1).min(trips).named("trips_in_batch")
        loop.operands = [b.index(0).value, count.value, b.index(1).value]
        Rewriter.insert_op(block_of(loop).detach_op(loop), b.point)
    counter.replace_all_uses_with(position.value)
    body.erase_arg(counter)
    STAGES_HINT.set(outer, STAGES_HINT.of(loop) if STAGES_HINT.is_on(loop) else None)
    STAGES_HINT.set(loop, None)


def _load_wider(
    b: Builder, load: CopyOp, axis: int, trips: int, trip: SSAValue, values: dict[SSAValue, SSAValue]
) -> None:
    tile, narrow = load.dest, buf_type(load.dest)
    shape = [size * trips if dim == axis else size for dim, size in enumerate(narrow.shape)]
    b.origin = load
    values[tile] = wide = b.alloc(BufType(shape, narrow.element_type, narrow.scope), tile.name_hint)
    b.add(load.clone(values))
    there = Builder.before(load)
    offsets = [(there.wrap(trip) * (size if dim == axis else 0)).value for dim, size in enumerate(narrow.shape)]
    tile.replace_all_uses_with(there.result(SliceOp(wide, offsets, narrow.with_layout(None)), tile.name_hint))
    erase(load)
    assert isinstance(tile.owner, AllocOp)
    erase(tile.owner)
