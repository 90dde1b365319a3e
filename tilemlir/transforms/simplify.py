"""Local rewrites that make a launch cheaper on every target."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import Access, accesses, is_whole, memory_of, point_dims, root_of
from tilemlir.analysis.copies import is_zero_bits
from tilemlir.analysis.gemms import best_unit, gemm_facts
from tilemlir.analysis.liveness import TileUses
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import control_blocks
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import FillOp, GemmOp, LaunchOp, LoadOp, ParallelOp, StoreOp
from tilemlir.dialects.tile.plain import set_attribute, text_attribute
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import allocs


@dataclass(frozen=True)
class Simplify(LaunchPass):
    name = "tile-simplify"

    def run(self, launch: LaunchOp, target: Target) -> None:
        _drop_idle_hints(launch, target)
        fold_fills(launch, target)
        for block in control_blocks(launch):
            working = [op for op in block.ops if accesses(op)]
            for first, second in pairwise(working):
                if isinstance(first, ParallelOp) and isinstance(second, ParallelOp) and _can_fuse(first, second):
                    _fuse(first, second)


def _drop_idle_hints(launch: LaunchOp, target: Target) -> None:
    """A hint that stays keeps its `tile.parallel` from being fused or folded away."""
    for op in launch.walk():
        hinted = isinstance(op, ParallelOp) and "vector" in op.attributes
        if hinted and text_attribute(op, "vector") not in target.vector_kinds:
            if kinds := " nor ".join(f'"{kind}"' for kind in target.vector_kinds):
                remark(op, f"the hint vector = {op.attributes['vector']} is ignored, since it is neither {kinds}")
            set_attribute(op, "vector", None)


def is_zero_fill(op: Operation) -> bool:
    if not isinstance(op, FillOp) or not is_whole(op.dest):
        return False
    return isinstance(op.value.owner, arith.ConstantOp) and is_zero_bits(op.value.owner.value)


def only_accumulates(op: Operation, tile: SSAValue) -> bool:
    if not isinstance(op, GemmOp) or not is_whole(op.c):
        return False
    return root_of(op.c) is tile and tile not in (root_of(op.a), root_of(op.b))


def fold_fills(launch: LaunchOp, target: Target) -> None:
    """Zeroing a tile and then adding a gemm to it becomes `clear`, if that gemm is sure to come."""
    ranges, units = Ranges(launch), {gemm: best_unit(facts, target) for gemm, facts in gemm_facts(launch).items()}
    free = {gemm for gemm, unit in units.items() if unit is not None and unit.overwrites}
    for alloc in allocs(launch):
        uses = TileUses(alloc.result, ranges)
        for fill in filter(is_zero_fill, uses.statements):
            assert fill.parent is not None
            neighbours = uses.at(fill.parent)
            following = neighbours[neighbours.index(fill) + 1 :]
            if following and _clear_first_gemm(following[0], uses, ranges, free):
                erase(fill)


def _clear_first_gemm(op: Operation, uses: TileUses, ranges: Ranges, free: set[GemmOp]) -> bool:
    """`free` are the gemms that can overwrite at no cost; another would pay for a test on every trip."""
    loop = None
    if isinstance(op, scf.ForOp) and ranges.has_trips(op):
        loop, op = op, uses.at(op.body.block)[0]
    if not isinstance(op, GemmOp) or not only_accumulates(op, uses.tile) or (loop and op not in free):
        return False
    b = Builder.before(op)
    clear = b.true if loop is None else b.wrap(loop.body.block.args[0]).eq(loop.lb)
    if op.clear is not None and loop is not None:
        clear |= op.clear
    op.operands = [op.a, op.b, op.c, clear.value]
    return True


def _can_fuse(first: ParallelOp, second: ParallelOp) -> bool:
    """They can if each point of the second touches only what the same point of the first did."""
    if first.extents != second.extents or first.vector != second.vector:
        return False

    def point(access: Access, parallel: ParallelOp) -> list[int | None] | None:
        if memory_of(access.view) == GLOBAL or not is_whole(access.view):
            return None
        assert isinstance(access.op, LoadOp | StoreOp)
        dims = point_dims(access.op, parallel)
        spread = {dim for dim, extent in enumerate(parallel.extents) if extent > 1}
        return dims if dims is not None and spread <= set(dims) else None

    early = {(access.root, access.writes, str(point(access, first))) for access in accesses(first)}
    for late in accesses(second):
        dims = point(late, second)
        for root, writes, early_dims in early:
            if root is late.root and (writes or late.writes) and (dims is None or str(dims) != early_dims):
                return False
    return True


def _fuse(first: ParallelOp, second: ParallelOp) -> None:
    end = first.body.block.last_op
    assert end is not None
    erase(end)
    Rewriter.inline_block(first.body.block, InsertPoint.at_start(second.body.block), second.indices)
    erase(first)
