"""Local rewrites that make a launch cheaper on every target.

tile.fill %zero, %c                         scf.for %k = %c0 to %n {
scf.for %k = %c0 to %n {              ->      tile.gemm %a, %b, %c clear (%k == %c0)
  tile.gemm %a, %b, %c }                    }
tile.parallel (%i) in (64) { one }          tile.parallel (%i) in (64) { one; other }
tile.parallel (%i) in (64) { other }
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.accesses import Access, accesses, is_whole, memory_of, point_dims, root_of
from tilemlir.analysis.copies import is_zero_bits
from tilemlir.analysis.gemms import best_unit, gemm_facts
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import launch_of
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import FillOp, GemmOp, LaunchOp, LoadOp, ParallelOp, StoreOp, marks
from tilemlir.dialects.tile.canonical import Canonicalize
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets import target_of
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.rewriting import apply_patterns, inline_body


class Simplify(LaunchPass):
    """Fuses neighbouring `tile.parallel`s, and folds a zero fill into the gemm that follows it."""

    name = "tile-simplify"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        _drop_idle_hints(launch, target)
        apply_patterns(launch, Canonicalize(), FoldFillIntoGemm())
        apply_patterns(launch, FuseParallels())


def _drop_idle_hints(launch: LaunchOp, target: Target) -> None:
    """A hint that stays keeps its `tile.parallel` from being fused or folded away."""
    for op in ops_of(launch, ParallelOp):
        if op.vector is not None and op.vector not in [StringAttr(kind) for kind in target.vector_kinds]:
            kinds = " nor ".join(f'"{kind}"' for kind in target.vector_kinds)
            reason = f"it is neither {kinds}" if kinds else f"{target.name} has no vector functions"
            remark(op, f"the hint vector = {op.vector} is ignored, since {reason}")
            op.vector = None
    if not target.has_dependent_launches and (launch.is_dependent or launch.triggers_dependents):
        remark(launch, f"pdl_sync and pdl_trigger are ignored, since {target.name} has no dependent launches")
        launch.pdl_sync = launch.pdl_trigger = None


def is_zero_fill(op: Operation) -> bool:
    if not isinstance(op, FillOp) or not is_whole(op.dest):
        return False
    return isinstance(op.value.owner, arith.ConstantOp) and is_zero_bits(op.value.owner.value)


def only_accumulates(op: Operation, tile: SSAValue) -> bool:
    if not isinstance(op, GemmOp) or not is_whole(op.c):
        return False
    return root_of(op.c) is tile and tile not in map(root_of, op.factors)


def _first_from(op: Operation | None, is_wanted: Callable[[Operation], object]) -> Operation | None:
    while op is not None and not is_wanted(op):
        op = op.next_op
    return op


class FoldFillIntoGemm(RewritePattern):
    """Zeroing a tile and then adding a gemm to it becomes `clear`, if that gemm is sure to come."""

    def __init__(self) -> None:
        self._clear_for_free = cache(_clear_for_free)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, fill: FillOp, rewriter: PatternRewriter) -> None:
        if not is_zero_fill(fill):
            return
        tile, launch, loop = root_of(fill.dest), launch_of(fill), None

        def touches(op: Operation) -> bool:
            return any(access.root is tile for access in accesses(op))

        op = _first_from(fill.next_op, touches)
        if isinstance(op, scf.ForOp) and Ranges(launch).has_trips(op):
            loop, op = op, _first_from(op.body.block.first_op, touches)
        if not isinstance(op, GemmOp) or not only_accumulates(op, tile):
            return
        if loop is not None and op not in self._clear_for_free(launch):
            return
        b = Builder.before(op, rewriter)
        clear = b.true if loop is None else b.wrap(loop.body.block.args[0]).eq(loop.lb)
        if op.clear is not None and loop is not None:
            clear |= op.clear
        op.set_clear(clear.value)
        rewriter.notify_op_modified(op)
        rewriter.erase(fill)


def _clear_for_free(launch: LaunchOp) -> set[GemmOp]:
    """The gemms that can overwrite at no cost. Another would pay for a test on every trip."""
    units = {gemm: best_unit(facts, target_of(launch)) for gemm, facts in gemm_facts(launch).items()}
    return {gemm for gemm, unit in units.items() if unit is not None and unit.overwrites}


class FuseParallels(RewritePattern):
    """Moves a `tile.parallel` into the next, if no other access stands between them and neither has an engine yet."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, first: ParallelOp, rewriter: PatternRewriter) -> None:
        second = None if marks.ENGINE.is_on(first) or not accesses(first) else _first_from(first.next_op, accesses)
        if isinstance(second, ParallelOp) and _can_fuse(first, second):
            inline_body(rewriter, first.body.block, InsertPoint.at_start(second.body.block), second.indices)
            rewriter.erase(first)


def _can_fuse(first: ParallelOp, second: ParallelOp) -> bool:
    """They can if each point of the second touches only what the same point of the first did."""
    if (
        first.extents != second.extents
        or first.vector != second.vector
        or ops_of(first, EffectOp)
        or ops_of(second, EffectOp)
    ):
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
