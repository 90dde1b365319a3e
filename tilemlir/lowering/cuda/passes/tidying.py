"""Small rewrites that make the emitted text easier to read. The C++ compiler would do all but the last anyway.

scf.if %c { A }; scf.if %c { B }   ->   scf.if %c { A; B }
(%x * 4) * 8                       ->   %x * 32
not (%x < %y)                      ->   %x >= %y
scf.if %c { load_vector(...) }     ->   load_vector(..., %c)
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.accesses import memory_of
from tilemlir.analysis.loops import body_of
from tilemlir.analysis.structure import enclosing_loops
from tilemlir.analysis.unrolling import is_known_when_unrolled
from tilemlir.dialects.nvgpu_ext import ElectOp, LoadVectorOp, PinOp
from tilemlir.dialects.tile import AllocOp, LaunchOp, bytes_of, constant_int, element_type_of, marks
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, TileAccess, is_arithmetic, ops_of, predicate_of
from tilemlir.ir.builder import NO_WRAP, Builder, Int, index
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.rewriting import apply_to, before_end, inline_body
from tilemlir.transforms.views import allocs

_OPPOSITES = {"eq": "ne", "slt": "sge", "sle": "sgt", "ult": "uge", "ule": "ugt"}
_OPPOSITES |= {other: one for one, other in _OPPOSITES.items()}


class TidyKernel(LaunchPass):
    """Joins equal branches and folds constant factors, so that the emitted text is easier to read."""

    name = "tile-tidy-kernel"
    FAMILY = "cuda"
    AFTER = "tile-convert-to-nvgpu"

    def run(self, launch: LaunchOp, target: Target) -> None:
        apply_to(ops_of(launch, arith.MuliOp, arith.ShRSIOp, arith.XOrIOp), FoldConstants())
        apply_to(ops_of(launch, scf.IfOp), JoinBranches())
        apply_to(ops_of(launch, LoadVectorOp), PredicateLoad())
        apply_to(allocs(launch), KeepPacked())


class FoldConstants(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: arith.MuliOp | arith.ShRSIOp | arith.XOrIOp, rewriter: PatternRewriter) -> None:
        if (constant := constant_int(op.rhs)) and (simpler := _simplified(op, constant, rewriter)) is not None:
            rewriter.replace(op, [], [simpler.value])


def _may_wrap(op: arith.MuliOp) -> bool:
    return op.result.type != index and op.overflow_flags != NO_WRAP


def _scaled(value: SSAValue) -> tuple[SSAValue, int] | None:
    """`x` and `c` if the value is a nameless `x * c` that cannot wrap."""
    op = value.owner
    if not isinstance(op, arith.MuliOp) or value.name_hint or _may_wrap(op):
        return None
    factor = constant_int(op.rhs)
    return (op.lhs, factor) if factor and 0 < factor < 2**20 else None


def _simplified(
    op: arith.MuliOp | arith.ShRSIOp | arith.XOrIOp, constant: int, rewriter: PatternRewriter
) -> Int | None:
    b, inner, test = Builder.before(op, rewriter), _scaled(op.lhs), op.lhs.owner
    if isinstance(op, arith.XOrIOp):
        if not isinstance(test, arith.CmpiOp):
            return None
        return b.wrap(b.result(arith.CmpiOp(test.lhs, test.rhs, _OPPOSITES[predicate_of(test)])))
    if inner is None or not 0 < constant < 2**10:
        return None
    if isinstance(op, arith.MuliOp):
        return None if _may_wrap(op) else b.wrap(inner[0]) * (inner[1] * constant)
    return None if inner[1] % 2**constant else b.wrap(inner[0]) * (inner[1] >> constant)


def _is_plain(op: scf.IfOp) -> bool:
    return not op.results and not op.false_region.blocks


class PredicateLoad(RewritePattern):
    """After a branch, NVIDIA's compiler would merge each narrow element on its own, at an instruction or two each."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, load: LoadVectorOp, rewriter: PatternRewriter) -> None:
        branch = load.parent_op()
        if not isinstance(branch, scf.IfOp) or not _is_plain(branch) or load.cache or load.only_if is not None:
            return
        if memory_of(load.memory) != GLOBAL or bytes_of(element_type_of(load.memory)) >= 4:
            return
        if is_known_when_unrolled(branch.cond):  # it may be what keeps the registers' numbers in range
            return
        others = [op for op in branch.true_region.block.ops if op is not load][:-1]
        if all(is_arithmetic(op) and not isinstance(op, INTEGER_DIVISIONS) for op in others):
            load.operands = [*load.operands, branch.cond]
            inline_body(rewriter, branch.true_region.block, InsertPoint.before(branch))
            rewriter.erase(branch)


class KeepPacked(RewritePattern):
    """Narrow elements that a loop carries would each be carried alone, and be packed again on every trip."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, alloc: AllocOp, rewriter: PatternRewriter) -> None:
        tile, uses = alloc.result, [use.operation for use in alloc.result.uses]
        if memory_of(tile) != "fragment" or tile.type.element_bytes >= 4 or any(isinstance(op, PinOp) for op in uses):
            return
        writers = (op for op in uses if isinstance(op, TileAccess) and tile in op.writes)
        loops = (loop for op in writers for loop in enclosing_loops(op) if not loop.is_ancestor(alloc))
        for loop in dict.fromkeys(loop for loop in loops if not marks.UNROLL.is_on(loop)):
            Builder.at_start(body_of(loop), loop, rewriter).add(PinOp(tile))


class JoinBranches(RewritePattern):
    """Two neighbouring branches that one thread takes become one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, branch: scf.IfOp, rewriter: PatternRewriter) -> None:
        election = branch.prev_op if isinstance(branch.prev_op, ElectOp) else None
        earlier = (election or branch).prev_op
        if not isinstance(earlier, scf.IfOp) or not _is_plain(branch) or not _is_plain(earlier):
            return
        if election is None:
            same = earlier.cond is branch.cond
        else:
            same = isinstance(earlier.cond.owner, ElectOp) and election.result.get_user_of_unique_use() is branch
        if same:
            inline_body(rewriter, branch.true_region.block, before_end(earlier.true_region.block))
            rewriter.erase(branch)
            if election is not None:
                rewriter.erase(election)
