"""Makes a pipelined loop read as if written by hand: one guard for a run of calls, and no idle barrier."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.loops import Loop
from tilemlir.analysis.structure import blocks_of
from tilemlir.dialects.ascend.base import AtOp
from tilemlir.dialects.ascend.flags import PipeBarrierOp, SyncOp
from tilemlir.dialects.tile import AllocOp, LaunchOp
from tilemlir.dialects.tile.sync import AdvanceOp, PositionOp, RoleOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.transforms.cleanup import erase, is_scalar_math
from tilemlir.transforms.rewriting import apply_to, before_end, inline_body, move


def tidy(launch: LaunchOp) -> None:
    apply_to(ops_of(launch, scf.IfOp), JoinGuards())
    _drop_idle_barriers(launch.body.block, frozenset())


def _is_pure(op: Operation) -> bool:
    return is_scalar_math(op) or isinstance(op, AtOp | AllocOp | PositionOp)


def _else_ops(branch: scf.IfOp) -> list[Operation]:
    return [op for block in branch.false_region.blocks for op in block.ops][:-1]


def _is_guard(op: Operation | None) -> bool:
    if not isinstance(op, scf.IfOp) or op.results:
        return False
    return all(isinstance(other, PipeBarrierOp) for other in _else_ops(op))


class JoinGuards(RewritePattern):
    """The barriers between the two go to both sides, since calls outside the guards may rely on them."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, branch: scf.IfOp, rewriter: PatternRewriter) -> None:
        between: list[Operation] = []
        earlier = branch.prev_op
        while earlier is not None and (_is_pure(earlier) or isinstance(earlier, PipeBarrierOp)):
            between.insert(0, earlier)
            earlier = earlier.prev_op
        if not isinstance(earlier, scf.IfOp) or earlier.cond is not branch.cond:
            return
        if not _is_guard(earlier) or not _is_guard(branch) or _else_ops(branch):
            return
        if any(isinstance(op, PositionOp) for op in between) and any(
            isinstance(op, AdvanceOp) for op in earlier.walk()
        ):
            return
        for op in between:
            if not isinstance(op, PipeBarrierOp):
                move(rewriter, op, InsertPoint.before(earlier))
                continue
            if not earlier.false_region.blocks:
                earlier.false_region.add_block(Block([scf.YieldOp()]))
            rewriter.insert(op.clone(), before_end(earlier.false_region.block))
            move(rewriter, op, before_end(earlier.true_region.block))
        inline_body(rewriter, branch.true_region.block, before_end(earlier.true_region.block))
        rewriter.erase(branch)


def _drop_idle_barriers(block: Block, idle: frozenset[str]) -> frozenset[str]:
    """`idle` are the pipes that have been given no work since their last barrier. Returns those at the block's end."""
    for op in list(block.ops):
        if isinstance(op, PipeBarrierOp):
            if (pipe := op.pipe) in idle and pipe != "ALL":
                erase(op)
            idle |= {pipe}
        elif isinstance(op, scf.IfOp):
            ends = [_drop_idle_barriers(side, idle) for side in blocks_of(op)]
            idle = ends[0] & (ends[1] if len(ends) > 1 else idle)
            if len(ends) > 1 and not op.results and not _else_ops(op):
                op.false_region.erase_block(0)
        elif isinstance(op, Loop | RoleOp):
            idle &= _drop_idle_barriers(op.regions[-1].block, frozenset())
        elif not _is_pure(op) and not isinstance(op, SyncOp | AdvanceOp | scf.YieldOp):
            idle = frozenset()
    return idle
