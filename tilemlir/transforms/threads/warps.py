"""Works out which lanes of a warp are in a branch together, with a ballot before it."""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of
from tilemlir.analysis.scalars import dependencies
from tilemlir.dialects.tile import constant_int
from tilemlir.dialects.tile.threads import LANES, BallotOp, MeetingOp, SyncWarpOp, WarpOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.transforms.threads.uniformity import ThreadCode, is_update


def _splits_warps(condition: SSAValue, code: ThreadCode) -> bool:
    def counts_warps(value: SSAValue) -> bool:
        op = value.owner
        return isinstance(op, arith.DivSIOp) and op.lhs is code.all.thread and (constant_int(op.rhs) or 1) % LANES == 0

    return any(
        value is code.all.thread
        or (isinstance(op := value.owner, Operation) and (isinstance(op, MeetingOp) or is_update(op)))
        for value in dependencies([condition], counts_warps)
    )


def mask_returned_lanes(root: Operation, code: ThreadCode) -> None:
    """A thread that has returned takes no part in what its warp does."""
    for branch in reversed([op for op in ops_of(root, scf.IfOp) if op in code.survivors]):
        meetings = [op for inner in branch.true_region.block.ops for op in ops_of(inner, WarpOp)]
        if meetings and _splits_warps(branch.cond, code) and code.survivors.issuperset(code.forks(branch)):
            b = Builder.before(branch)
            alive = b.result(BallotOp(b.constant(-1, i32), branch.cond, result=i32), "alive")
            for op in meetings:
                op.operands[0] = Builder.before(op).result(arith.AndIOp(op.operands[0], alive))
                code.varying.update((alive, op.operands[0]))


def keep_reads_first(root: Operation, code: ThreadCode) -> None:
    """Lanes that have just met and then take a branch together finish reading a shared tile before one writes it.

    Kernels rely on that, since a warp that stays converged behaves so. CUDA does not promise it without a barrier.
    """
    for branch in ops_of(root, scf.IfOp):
        meeting = branch.prev_op
        while meeting is not None and not isinstance(meeting, WarpOp):
            meeting = meeting.prev_op
        if meeting is None or branch.cond not in code.varying:
            continue
        read: set[SSAValue] = set()
        for op in list(branch.true_region.block.ops):
            used = [access for access in accesses(op) if memory_of(access.view) == "shared"]
            if any(access.writes and access.root in read for access in used):
                lanes = Builder.before(branch).result(BallotOp(meeting.operands[0], branch.cond, result=i32), "lanes")
                Builder.before(op).add(SyncWarpOp(lanes))
                code.varying.add(lanes)
                read.clear()
            read = set() if isinstance(op, SyncWarpOp) else read | {each.root for each in used if not each.writes}
