"""Moves a thread's own address arithmetic out of the main loops, and keeps it there.

Left alone, NVVM recomputes it from the thread's number on every trip to save registers: on sm_80 that was a fifth
of a GEMM's loop.
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.scalars import dependencies, dependents
from tilemlir.dialects.nvgpu_ext import CpAsyncOp, KeepOp, LdmatrixOp, SwizzleOp
from tilemlir.dialects.tile import LaunchOp, constant_int, marks
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, index

# None of them can trap, so they may leave a branch or a loop of no trips.
_MOVABLE = (
    arith.ConstantOp, arith.AddiOp, arith.SubiOp, arith.MuliOp, arith.AndIOp, arith.ShRSIOp, arith.IndexCastOp,
    arith.MinSIOp, arith.MaxSIOp, SwizzleOp,
)  # fmt: skip


def hoist_addresses(launch: LaunchOp, thread: SSAValue) -> None:
    for loop in [op for op in ops_of(launch, scf.ForOp, scf.WhileOp) if marks.ROLLED in op.attributes]:
        inner = ops_of(loop, Operation)[1:]
        if any(marks.ROLLED in op.attributes for op in inner):
            continue
        wanted = dependencies(
            value
            for op in inner
            if isinstance(op, CpAsyncOp | LdmatrixOp)
            for value in op.operands
            if value.type.name != "tile.buf"
        )
        moved = []
        for op in inner:
            if (
                isinstance(op, _MOVABLE)
                and op.results[0] in wanted
                and not any(_is_in(loop, value) for value in op.operands)
            ):
                assert op.parent is not None
                Rewriter.insert_op(op.parent.detach_op(op), InsertPoint.before(loop))
                moved.append(op.results[0])
        # So are the pitches, which it would otherwise widen and shift again.
        products = [
            op for op in inner if isinstance(op, arith.MuliOp) and op.result in wanted and _is_in(loop, op.result)
        ]
        pitches = [op.rhs for op in products if op.result.type == index and not _is_in(loop, op.rhs)]
        pitches = [value for value in pitches if constant_int(value) is None]
        of_thread = dependents([thread], launch) if moved else set()
        for value in dict.fromkeys((*(value for value in moved if value in of_thread), *pitches)):
            if any(loop.is_ancestor(use.operation) for use in value.uses):
                kept = Builder.before(loop).result(KeepOp(value, result=value.type))
                value.replace_uses_with_if(kept, lambda use, loop=loop: loop.is_ancestor(use.operation))  # type: ignore[misc]


def _is_in(loop: Operation, value: SSAValue) -> bool:
    return loop.is_ancestor(value.owner)
