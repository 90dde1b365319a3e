"""Writes code for each thread as `tile.parallel`s, with a point for each thread. A barrier ends one.

    tile.threads (%t) in (64) {                  tile.parallel (%t) in (64) { tile.store %x, %passed[%t] }
      %y = tile.shuffle(%all, %x, %lane)   ->    tile.parallel (%t) in (64) {
      ... }                                        %y = tile.load %passed[%t - %t % 32 + %lane] ... }

The lanes of a warp hand values over through a tile. A loop or a branch that holds a barrier moves outside the
`tile.parallel`s, and runs for as long as any thread would.
"""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr, i32
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.dialects.tile import BufType, FillOp, LaunchOp, LoadOp, ParallelOp, StoreOp
from tilemlir.dialects.tile.threads import (
    LANES,
    ActiveLanesOp,
    MatchOp,
    MeetingOp,
    ShuffleOp,
    SyncThreadsOp,
    ThreadsOp,
    is_private,
)
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, inline_block
from tilemlir.transforms.threads.uniformity import ThreadCode, find_varying, in_turn
from tilemlir.transforms.views import allocs


class ExpandThreads(LaunchPass):
    """Turns each `tile.threads` into `tile.parallel`s, cut at its barriers and shuffles."""

    name = "tile-expand-threads"
    AFTER = "tile-normalise-loops"

    def run(self, launch: LaunchOp, target: Target) -> None:
        if meeting := [region for region in ops_of(launch, ThreadsOp) if ops_of(region, MeetingOp)]:
            _cut_at_meetings(launch, meeting)
        for region in ops_of(launch, ThreadsOp):
            from tilemlir.transforms.threads.footprints import stores_together  # it imports NumPy

            are_apart = not any(stores_together(store, region) for store in ops_of(region, StoreOp))
            parallel = ParallelOp([region.count], region.detach_region(0))
            parallel.location, parallel.vector = region.location, StringAttr("simt")
            Rewriter.replace_op(region, parallel)
            if not are_apart:  # points may not meet in an element, even with one value
                in_turn(parallel)


def _cut_at_meetings(launch: LaunchOp, regions: list[ThreadsOp]) -> None:
    from tilemlir.transforms.threads.grouping import form_regions  # it imports NumPy

    code = ThreadCode(ThreadsOp(max(region.count for region in regions)), syncs_tiles=False)
    code.locals = {alloc.result for alloc in allocs(launch) if is_private(alloc.result)}
    for region in regions:
        for op in ops_of(region, MeetingOp):
            _exchange(op, region)
        b = Builder.before(region)
        with b.when(b.true if region.count == code.all.count else b.wrap(code.all.thread) < region.count):
            inline_block(region.body.block, b.point, [code.all.thread])
        b.add(SyncThreadsOp())
        erase(region)
    find_varying(launch, code, set())
    form_regions(launch, code, lifts_every_barrier=True)


def _exchange(op: MeetingOp, region: ThreadsOp) -> None:
    b, count = Builder.before(op), region.count
    if not op.results:
        b.add(SyncThreadsOp())
        erase(op)
        return
    thread = b.wrap(region.thread)
    passed = b.alloc(BufType([count], i32, "shared"), "passed")
    if isinstance(op, ActiveLanesOp):
        b.add(FillOp(b.constant(0, i32), passed))
    mask, given = (b.wrap(value) for value in op.operands[:2] or (b.constant(-1, i32), b.constant(1, i32)))
    b.add(StoreOp(_word(b, given), passed, [region.thread]))
    b.add(SyncThreadsOp())

    def value_of(lane: Int) -> tuple[Int, Int]:
        """Whether it takes part, and its value if so. Otherwise the thread's own."""
        other = thread // LANES * LANES + lane
        is_there = b.true if count % LANES == 0 else other < count
        if mask.known != -1:
            is_there &= (b.wrap(b.result(arith.ShRUIOp(mask.value, lane.to(i32).value))) & 1).ne(0)
        return is_there, b.wrap(b.result(LoadOp(passed, [b.select(is_there, other.value, region.thread)])))

    def add_bit(lane: Int, bits: SSAValue) -> SSAValue:
        is_there, value = value_of(lane)
        is_set = is_there & (value.eq(given) if isinstance(op, MatchOp) else value.ne(0))
        return (b.wrap(bits) | b.result(arith.ShLIOp(_word(b, is_set), lane.to(i32).value))).value

    if isinstance(op, ShuffleOp):
        op.result.replace_all_uses_with(value_of(b.index(b.wrap(op.lane) & LANES - 1))[1].value)
    else:
        op.results[0].replace_all_uses_with(b.fold(min(count, LANES), "lane", b.constant(0, i32), add_bit))
    erase(op)


def _word(b: Builder, value: Int) -> SSAValue:
    return value.value if value.type == i32 else b.result(arith.ExtUIOp(value.value, i32))
