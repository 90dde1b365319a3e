"""Moves a thread's own address arithmetic out of the main loops, and keeps it there.

Left alone, NVVM recomputes it from the thread's number on every trip to save registers: on sm_80 that was a fifth
of a GEMM's loop.

    scf.for ... {                               %at = arith.muli %thread, %c8
      %at = arith.muli %thread, %c8       ->    %kept = nvgpu_ext.keep(%at)
      nvgpu_ext.ldmatrix(..., %at)              scf.for ... { nvgpu_ext.ldmatrix(..., %kept) }
    }
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.scalars import dependencies
from tilemlir.dialects.nvgpu_ext import CpAsyncOp, KeepOp, LdmatrixOp, MbarrierArriveOp, SwizzleOp, ThreadIdOp
from tilemlir.dialects.tile import LaunchOp, constant_int, marks
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, index
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean

# None of them can trap, so they may leave a branch or a loop of no trips.
_MOVABLE = (
    arith.ConstantOp, arith.AddiOp, arith.SubiOp, arith.MuliOp, arith.AndIOp, arith.ShRSIOp, arith.IndexCastOp,
    arith.MinSIOp, arith.MaxSIOp, SwizzleOp,
)  # fmt: skip


class HoistAddresses(LaunchPass):
    """Moves each thread's address arithmetic out of the main loops."""

    name = "tile-hoist-addresses"
    FAMILY = "cuda"
    AFTER = "tile-convert-to-nvgpu"
    CLEANS = False

    def run(self, launch: LaunchOp, target: Target) -> None:
        if len(ops_of(launch, CpAsyncOp, LdmatrixOp)):
            _hoist_addresses(launch, {op.result for op in ops_of(launch, ThreadIdOp)})
            clean(launch)


def _hoist_addresses(launch: LaunchOp, threads: set[SSAValue]) -> None:
    for loop in [op for op in ops_of(launch, scf.ForOp, scf.WhileOp) if marks.ROLLED.is_on(op)]:
        inner = ops_of(loop, Operation)[1:]
        if any(marks.ROLLED.is_on(op) for op in inner):
            continue
        if any(isinstance(op, MbarrierArriveOp) and op.after_copies for op in inner):  # a producer has few registers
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
        pitched = [op for op in products if op.result.type == index and not _is_in(loop, op.rhs)]
        for value in moved:
            if any(loop.is_ancestor(use.operation) for use in value.uses) and dependencies([value]) & threads:
                kept = Builder.before(loop).result(KeepOp(value, result=value.type))
                value.replace_uses_with_if(kept, lambda use, loop=loop: loop.is_ancestor(use.operation))  # type: ignore[misc]
        # One each: sharing one makes the split-K GEMM's loop longer. A narrow one multiplies in one instruction.
        for product in pitched:
            if constant_int(pitch := product.rhs) is None and not isinstance(pitch.owner, KeepOp):
                b, cast = Builder.before(loop), pitch.owner
                pitch = cast.input if isinstance(cast, arith.IndexCastOp) else pitch
                product.operands[1] = b.index(b.result(KeepOp(pitch, result=pitch.type))).value


def _is_in(loop: Operation, value: SSAValue) -> bool:
    return loop.is_ancestor(value.owner)
