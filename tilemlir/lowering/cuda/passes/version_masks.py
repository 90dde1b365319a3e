"""Gives a branch that may cut a run of points a second version, for the runs that it does not cut.

    scf.if %j < %n { store }    ->    scf.if (%first < %n) == (%last < %n) { scf.if %first < %n { store } }
                                      else { scf.if %j < %n { store } }

`%first` and `%last` are the ends of the run that holds `%j`. The first version can move vectors.
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import written_memrefs
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import cuts_of, global_vector_widths
from tilemlir.analysis.scalars import dependencies, dependents
from tilemlir.analysis.structure import blocks_of
from tilemlir.dialects.tile import LaunchOp, ParallelOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.recompute import NotRecomputableError, Recomputation


class VersionMasks(LaunchPass):
    """Gives each branch that may cut a run of a `tile.parallel`'s points a version that can move vectors."""

    name = "tile-version-masks"
    FAMILY = "cuda"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        ranges = Ranges(launch)
        for parallel in (op for op in ops_of(launch, ParallelOp) if ops_of(op, scf.IfOp)):
            _version_block(parallel.body.block, parallel, ranges, written_memrefs(launch))


def _version_block(block: Block, parallel: ParallelOp, ranges: Ranges, written: set[SSAValue]) -> None:
    for branch in [op for op in block.ops if isinstance(op, scf.IfOp)]:
        # Apart from its cuts, the condition is known to stay the same only along the runs of the accesses under it.
        widths = global_vector_widths(parallel, ranges, uncut=True)
        if (width := max((widths[access] for access in widths if branch.is_ancestor(access)), default=1)) == 1:
            continue
        needed = dependencies([branch.cond])
        if cuts := [cut for cut in cuts_of(parallel, ranges, width) if cut in needed]:
            try:
                branch = _version(branch, cuts, parallel, width, written)
            except NotRecomputableError:
                continue
        for side in blocks_of(branch):
            _version_block(side, parallel, ranges, written)


def _home(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


def _version(
    branch: scf.IfOp, cuts: list[SSAValue], parallel: ParallelOp, width: int, written: set[SSAValue]
) -> scf.IfOp:
    """Returns the new version. A comparison changes at most once along a run, so its ends tell."""
    b, column = Builder.before(branch), parallel.indices[-1]
    start = b.wrap(b.pure(arith.DivSIOp(column, b.index(width).value))) * width
    ends, fixed = (start, start + (width - 1)), dependencies([branch.cond]) - dependents([column], parallel)
    same = {value: value for value in fixed if (home := _home(value)) is not None and home.is_ancestor(branch)}
    first, last = (Recomputation(b, parallel, {**same, column: at.value}, written) for at in ends)
    is_whole = b.true
    for cut in cuts:
        is_whole &= b.wrap(first.value(cut)).eq(last.value(cut))
    whole = branch.clone({branch.cond: first.value(branch.cond)})
    sides = [Block([version, scf.YieldOp(*version.results)]) for version in (whole, branch.clone())]
    both = b.add(scf.IfOp(is_whole.value, branch.result_types, Region(sides[0]), Region(sides[1])))
    Rewriter.replace_op(branch, [], both.results)
    return whole
