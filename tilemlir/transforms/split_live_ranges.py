"""Gives each value that a tile holds a tile of its own, allocated in the innermost block that needs it.

    %c = tile.alloc                                  scf.for { %c = tile.alloc; tile.copy %X[...] to %c; use %c }
    scf.for { tile.copy %X[...] to %c; use %c }  ->  %c_1 = tile.alloc
    tile.fill %zero, %c; use %c                      tile.fill %zero, %c_1; use %c_1

Later passes rely on this: a tile's contents never cross the back edge of its alloc's block, so that block is where
its ring turns, and its life runs from its first use there to its last.
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Block, Operation

from tilemlir.analysis.liveness import TileUses
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import blocks_of
from tilemlir.dialects.tile import AllocOp, LaunchOp, marks
from tilemlir.ir.builder import Builder, named
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.views import allocs, redirect


class SplitLiveRanges(LaunchPass):
    name = "tile-split-live-ranges"

    def run(self, launch: LaunchOp, target: Target) -> None:
        ranges = Ranges(launch)
        for alloc in allocs(launch):
            if marks.EXPOSED.is_on(alloc):
                continue
            uses = TileUses(alloc.result, ranges)
            for web in _webs(uses, uses.home):
                _give_own_tile(alloc, web, uses)


def _webs(uses: TileUses, block: Block) -> list[list[Operation]]:
    """Runs of ops in one block that pass a value on. Nothing is live into `block` or out of it."""
    runs: list[list[Operation]] = []
    live = False
    for op in reversed(uses.at(block)):
        if not live:
            runs.append([])
        runs[-1].append(op)
        live = uses.live_before(op, live)
    webs = []
    for run in reversed(runs):
        only = run[0] if len(run) == 1 else None
        if isinstance(only, Loop | scf.IfOp) and not _carries(only, uses):
            webs += [web for inner in blocks_of(only) for web in _webs(uses, inner)]
        else:
            webs.append(run[::-1])
    return webs


def _carries(op: Operation, uses: TileUses) -> bool:
    """Whether a trip may read what an earlier one has left in the tile."""
    return isinstance(op, Loop) and any(uses.live_into(block, False) for block in blocks_of(op))


def _give_own_tile(alloc: AllocOp, web: list[Operation], uses: TileUses) -> None:
    b = Builder.before(web[0])
    b.origin = alloc
    tile = named(b.add(alloc.clone()).result, alloc.result.name_hint)
    for op in web:
        for statement in uses.under(op):
            redirect(statement, alloc.result, tile)
