"""Carries out the schedule: a flat, maybe persistent grid; multi-buffered tiles; software-pipelined loops.

    scf.for %k = 0 to %n {                             scf.for %k = 0 to %n + 2 {
      %a = tile.alloc {tile.versions = 3}                scf.if %k >= 2 { tile.gemm tile.slot(%a, %ring), ... }
      tile.copy %A[%k] to %a {tile.stage = 0}    ->      scf.if %k < %n { tile.copy %A[%k] to tile.slot(%a, %ring + 2) }
      tile.gemm %a, ... {tile.stage = 2}                 tile.advance(%ring)

There is no prologue or epilogue yet, so sync insertion sees one body. `tile-peel` takes them out later.
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from tilemlir.analysis.accesses import accesses, slot_of, users
from tilemlir.analysis.memory import buffer_count
from tilemlir.analysis.scalars import inputs_in
from tilemlir.analysis.structure import ancestor_in, block_of, engines_under, launch_of
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import AllocOp, LaunchOp, marks
from tilemlir.dialects.tile.sync import AdvanceOp, RingOp, RingType, SlotOp
from tilemlir.dialects.tile.traits import ops_of, terminator
from tilemlir.ir.builder import Builder, index, named
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean
from tilemlir.transforms.grid import flatten_grid
from tilemlir.transforms.rewriting import apply_patterns, move
from tilemlir.transforms.views import privatise_views, redirect


class Pipeline(LaunchPass):
    """Flattens the grid, multi-buffers tiles and expands software-pipelined loops."""

    name = "tile-pipeline"
    AFTER = "tile-schedule"

    def run(self, launch: LaunchOp, target: Target) -> None:
        privatise_views(launch)
        clean(launch)
        flatten_grid(launch)
        apply_patterns(launch, MultiBufferTile())
        if any(map(_staged_ops, ops_of(launch, scf.ForOp))):
            clean(launch)
            apply_patterns(launch, ExpandPipelinedLoop(), inner_first=True)


class MultiBufferTile(RewritePattern):
    """Makes each user of a tile with several buffers go through a `tile.slot`. An earlier stage's is further ahead."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, alloc: AllocOp, rewriter: PatternRewriter) -> None:
        tile, home = alloc.result, block_of(alloc)
        if buffer_count(alloc) == 1 or any(isinstance(use.operation, SlotOp) for use in tile.uses):
            return
        scheduled = _schedule_of(home.parent_op())
        if not (stages := {op: scheduled.get(ancestor_in(home, op), 0) for op in users(tile)}):
            return
        ring, last = ring_of(home, buffer_count(alloc), launch_of(alloc), rewriter), max(stages.values())
        if ring.name_hint == "ring" and tile.name_hint:
            named(ring, f"{tile.name_hint}_ring")
        for op, stage in stages.items():
            slot = SlotOp(tile, ring, result=tile.type, ahead=last - stage or None)
            redirect(op, tile, Builder.before(op, rewriter).result(slot, tile.name_hint), rewriter)


def ring_of(block: Block, slots: int, launch: LaunchOp, rewriter: PatternRewriter) -> SSAValue:
    """The counter that steps each time `block` has run. It is made on first use."""
    op = terminator(block).prev_op
    while isinstance(op, AdvanceOp):
        if isinstance(op.ring.owner, RingOp) and op.ring.owner.slots == slots:
            return op.ring
        op = op.prev_op
    top = Builder.at_start(launch.body.block, launch, rewriter)
    ring = top.result(RingOp(result=RingType(), slots=slots), "ring")
    Builder.at_end(block, block.parent_op() or launch, rewriter).add(AdvanceOp(ring))
    return ring


class ExpandPipelinedLoop(RewritePattern):
    """The loop runs for extra trips, and each op stands under a guard that keeps its stage within the old ones.

    It waits until inner loops are expanded and `MultiBufferTile` has been through the tiles that the loop uses.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, loop: scf.ForOp, rewriter: PatternRewriter) -> None:
        if not (staged := _staged_ops(loop)) or not _is_ready(loop):
            return
        old, stages = loop.body.block, _schedule_of(loop)
        if not stages:
            rule = f"each op needs a {marks.STAGE} and a {marks.ORDER} of its own, and no scalar may be carried"
            remark(loop, f"this loop is not software-pipelined: {rule}")
            for op in staged:
                marks.STAGE.set(op, None)
            rewriter.notify_op_modified(loop)
            return
        b, last = Builder.before(loop, rewriter), max(stages.values())
        for alloc in [op for op in old.ops if isinstance(op, AllocOp)]:
            if len({stages[ancestor_in(old, user)] for user in users(alloc.result)}) > 1:
                move(rewriter, alloc, b.point)
        # The new loop counts in `index`, or the extra trips could take a narrow counter past its largest value.
        lb, ub, step = (b.index(bound).value for bound in loop.operands)
        end = (b.wrap(step) * last + ub).named("pipelined_end").value
        body = Block([terminator(old).clone()], arg_types=[index])
        expanded = b.add(scf.ForOp(lb, end, step, [], body))
        expanded.attributes |= loop.attributes
        marks.SKEW.set(expanded, last)

        b = Builder.at_end(body, loop, rewriter)
        counter = b.wrap(named(body.args[0], old.args[0].name_hint))
        copies: dict[int, dict[SSAValue, SSAValue]] = {}
        for op, stage in stages.items():
            trip = counter - b.wrap(step) * stage
            if stage not in copies:
                own = b.wrap(_at_least(b, trip.value, lb)) if stage else counter
                copies[stage] = {old.args[0]: own.to(old.args[0].type).value}
            values = copies[stage]
            rewriter.insert([needed.clone(values) for needed in inputs_in(old, op, values)], b.point)
            active = ((trip >= lb) if stage else b.true) & ((trip < ub) if stage < last else b.true)
            copy, b.origin = op.clone(values), op
            marks.STAGE.set(copy, None)
            marks.ORDER.set(copy, None)
            marks.GUARD.set(b.add(scf.IfOp(active.value, [], Region(Block([copy, scf.YieldOp()])))), stage)
        rewriter.insert([op.clone() for op in old.ops if isinstance(op, AdvanceOp)], b.point)
        rewriter.erase(loop)


def _staged_ops(loop: scf.ForOp) -> list[Operation]:
    return sorted(filter(marks.STAGE.is_on, loop.body.block.ops), key=marks.ORDER.of)


def _is_ready(loop: scf.ForOp) -> bool:
    tiles = {access.root.owner for access in accesses(loop) if slot_of(access.view) is None}
    if any(isinstance(tile, AllocOp) and buffer_count(tile) > 1 for tile in tiles):
        return False
    return not any(map(_staged_ops, ops_of(loop, scf.ForOp)[1:]))


def _schedule_of(loop: Operation | None) -> dict[Operation, int]:
    """The stages, in the new order. Empty unless the schedule is whole, which inlining a loop of one trip can undo."""
    if not isinstance(loop, scf.ForOp) or loop.iter_args or not (staged := _staged_ops(loop)):
        return {}
    left_out = any(engines_under(op) for op in loop.body.block.ops if not marks.STAGE.is_on(op))
    is_whole = not left_out and len(set(map(marks.ORDER.of, staged))) == len(staged)
    return {op: marks.STAGE.of(op) for op in staged if is_whole}


def _at_least(b: Builder, trip: SSAValue, start: SSAValue) -> SSAValue:
    """A late stage's counter, with the lower bound that its guard ensures made plain to see."""
    clamp = b.add(arith.MaxSIOp(trip, start))
    marks.GUARDED.set(clamp, True)
    return clamp.result
