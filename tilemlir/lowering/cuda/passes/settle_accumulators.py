"""Rids a launch of the two kinds of wgmma accumulator that ptxas objects to, though both are harmless.

tile.gemm %a, %b, %never_read     ->  tile.fill %zero, %never_written
tile.gemm %a, %b, %never_written      tile.gemm %a, %b, %never_written
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, overwrites
from tilemlir.analysis.liveness import TileUses
from tilemlir.analysis.loops import Loop, body_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import blocks_of, engine_of
from tilemlir.dialects.tile import AllocOp, FillOp, GemmOp, LaunchOp, buf_type, marks
from tilemlir.dialects.tile.layout import as_layout
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase


class SettleAccumulators(LaunchPass):
    """Drops each wgmma whose result is never read, and zeroes each accumulator that may start undefined.

    ptxas takes the wait for an unread result as dead and then misses it (C7517). It fills in an undefined value with
    moves, wherever it likes, and serialises every wgmma if that is beside one in flight (C7515).
    """

    name = "tile-settle-accumulators"
    AFTER = "tile-infer-layout"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        gemms = [op for op in ops_of(launch, GemmOp) if engine_of(op) == "wgmma"]
        if not gemms:
            return
        needed: set[Operation] = set()
        _live_into(launch.body.block, frozenset(), needed)
        accumulators = dict.fromkeys(op.c for op in gemms if op in needed)
        for op in gemms:
            if op not in needed:
                erase(op)
        ranges = Ranges(launch)
        for tile in accumulators:
            uses, kind = TileUses(tile, ranges), buf_type(tile)
            if uses.live_into(uses.home, False):
                b = Builder.before(uses.at(uses.home)[0])
                fill = b.add(FillOp(b.constant(0, kind.element_type), tile), target.elementwise_engine)
                marks.POINTS.set(fill, as_layout(kind.layout))


def _live_into(block: Block, live: frozenset[SSAValue], needed: set[Operation]) -> frozenset[SSAValue]:
    """The fragments whose contents can still reach memory. Adds the statements on their way there to `needed`."""
    for op in reversed(block.ops):
        if isinstance(op, scf.IfOp):
            arms = [_live_into(arm, live, needed) for arm in blocks_of(op)]
            live = arms[0] | (arms[1] if len(arms) > 1 else live)
        elif isinstance(op, Loop):
            while not (before := _live_into(body_of(op), live, needed)) <= live:
                live |= before
        elif isinstance(op, AllocOp):
            live -= {op.result}
        else:
            written = {access.root for access in accesses(op) if access.writes}
            if op.results or any(tile in live or memory_of(tile) != "fragment" for tile in written):
                needed.add(op)
                live -= {tile for tile in written if overwrites(op, tile)}
                live |= {
                    access.root for access in accesses(op) if not access.writes and not overwrites(op, access.root)
                }
    return live
