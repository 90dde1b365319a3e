"""Orders the two vector cores' writes to bytes of L1 that pass from one tile to another.

Sync insertion sees one stream of copies, and orders two of them by a barrier, which holds within each core. That is
enough for one tile, of which a core always writes the same bytes, but not for two tiles at one address.
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Operation

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.analysis.memory import byte_range
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.ascend.base import SubBlockOp
from tilemlir.dialects.ascend.vector import MeetOp
from tilemlir.dialects.tile import AllocOp, CopyOp, LaunchOp
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.builder import Builder
from tilemlir.targets.ascend import BARRIER_FLAG
from tilemlir.targets.description import Target


def order_writes_to_l1(launch: LaunchOp, target: Target) -> None:
    tiles = {
        op: alloc
        for op in launch.walk()
        if isinstance(op, CopyOp)
        and (memory_of(op.source), memory_of(op.dest)) == ("ub", "l1")
        and isinstance(alloc := root_of(op.dest).owner, AllocOp)
    }
    places = {alloc: (byte_range(alloc, target), alloc.result.type) for alloc in tiles.values()}
    for copy, alloc in tiles.items():
        own = places[alloc][0]
        for other, (where, _) in places.items():
            if places[other] != places[alloc] and own.start < where.stop and where.start < own.stop:
                names = name_of(alloc.result), name_of(other.result)
                remark(copy, "the two vector cores wait for each other here, since {} and {} share L1".format(*names))
                Builder.before(_run_by_both(copy)).add(MeetOp(alloc.result, flag=BARRIER_FLAG))
                break


def _run_by_both(op: Operation) -> Operation:
    """`op`, or the branch around it that picks a core."""
    return next((parent for parent in enclosing_ops(op) if _is_core_test(parent)), op)


def _is_core_test(op: Operation) -> bool:
    test = op.cond.owner if isinstance(op, scf.IfOp) else None
    return isinstance(test, Operation) and any(isinstance(side.owner, SubBlockOp) for side in test.operands)
