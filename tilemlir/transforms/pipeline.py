"""Carries out the schedule: a flat, maybe persistent grid; rings of slots; software-pipelined loops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import users
from tilemlir.analysis.memory import buffer_count
from tilemlir.analysis.scalars import inputs_in
from tilemlir.analysis.structure import ancestor_in, block_of
from tilemlir.dialects.tile import AllocOp, LaunchOp, marks
from tilemlir.dialects.tile.sync import AdvanceOp, RingOp, RingType, SlotOp
from tilemlir.ir.builder import Builder, Int, named
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean
from tilemlir.transforms.grid import flatten_grid
from tilemlir.transforms.normalise_loops import widen_counter
from tilemlir.transforms.views import allocs, privatise_views, redirect


@dataclass(frozen=True)
class Pipeline(LaunchPass):
    name = "tile-pipeline"
    AFTER: ClassVar = "tile-schedule"

    def run(self, launch: LaunchOp, target: Target) -> None:
        privatise_views(launch)
        clean(launch)
        flatten_grid(launch, target)
        for alloc in allocs(launch):
            if buffer_count(alloc) > 1:
                _use_slots(alloc, launch)
        clean(launch)
        for loop in [op for op in launch.walk(reverse=True, region_first=True) if isinstance(op, scf.ForOp)]:
            if any(marks.STAGE.is_on(op) for op in loop.body.block.ops):
                widen_counter(loop)  # or the extra trips could take it past its largest value
                _software_pipeline(loop)


def ring_of(block: Block, slots: int, launch: LaunchOp) -> SSAValue:
    """The counter that steps each time `block` has run. It is made on first use."""
    end = block.last_op
    assert end is not None
    op = end.prev_op
    while isinstance(op, AdvanceOp):
        if isinstance(op.ring.owner, RingOp) and op.ring.owner.integer("slots") == slots:
            return op.ring
        op = op.prev_op
    ring = Builder(InsertPoint.at_start(launch.body.block), launch).result(
        RingOp(result=RingType(), slots=slots), "ring"
    )
    Builder(InsertPoint.before(end), block.parent_op() or launch).add(AdvanceOp(ring))
    return ring


def _use_slots(alloc: AllocOp, launch: LaunchOp) -> None:
    tile, home = alloc.result, block_of(alloc)
    ring = ring_of(home, buffer_count(alloc), launch)
    if ring.name_hint == "ring" and tile.name_hint:
        named(ring, f"{tile.name_hint}_ring")
    stages = {op: marks.STAGE.of(ancestor_in(home, op)) for op in users(tile)}
    last = max(stages.values(), default=0)
    for op, stage in stages.items():
        b = Builder.before(op)
        slot = b.result(SlotOp(tile, ring, result=tile.type, ahead=last - stage or None), tile.name_hint)
        redirect(op, tile, slot)


def _at_least(b: Builder, trip: Int, start: SSAValue) -> SSAValue:
    """A late stage's counter, with the lower bound that its guard ensures made plain to see."""
    clamp = b.add(arith.MaxSIOp(trip.value, start))
    marks.GUARDED.set(clamp, True)
    return clamp.result


def _software_pipeline(loop: scf.ForOp) -> None:
    """The loop runs for extra trips, and each op stands under a guard that keeps its stage within the old ones."""
    old = loop.body.detach_block(0)
    *body, end = old.ops
    staged = sorted((op for op in body if marks.STAGE.is_on(op)), key=lambda op: marks.ORDER.of(op))
    stages = {op: marks.STAGE.of(op) for op in staged}
    last, lb, ub = max(stages.values()), loop.lb, loop.ub
    outside = Builder.before(loop)
    for op in body:
        if isinstance(op, AllocOp) and len({stages[ancestor_in(old, user)] for user in users(op.result)}) > 1:
            Rewriter.insert_op(old.detach_op(op), outside.point)
    loop.operands[1] = (outside.wrap(loop.step) * last + ub).named("skewed_end").value

    new = Block([end.clone()], arg_types=old.arg_types)
    loop.body.add_block(new)
    counter = named(new.args[0], old.args[0].name_hint)
    assert new.last_op is not None
    b = Builder(InsertPoint.before(new.last_op), loop)
    copies: dict[int, dict[SSAValue, SSAValue]] = {}
    for op in staged:
        stage = stages[op]
        trip = b.wrap(counter) - b.wrap(loop.step) * stage
        if stage not in copies:
            copies[stage] = {old.args[0]: _at_least(b, trip, lb) if stage else counter}
        values = copies[stage]
        Rewriter.insert_op([needed.clone(values) for needed in inputs_in(old, op, values)], b.point)
        active = ((trip >= lb) if stage else b.true) & ((trip < ub) if stage < last else b.true)
        copy = op.clone(values)
        for mark in (marks.STAGE, marks.ORDER):
            mark.set(copy, None)
        b.origin = op
        guard = b.add(scf.IfOp(active.value, [], Region(Block([copy, scf.YieldOp()]))))
        marks.GUARD.set(guard, stage)
    for op in body:
        if isinstance(op, AdvanceOp):
            Rewriter.insert_op(op.clone(), b.point)
    marks.SKEW.set(loop, last)
    old.erase(safe_erase=False)
