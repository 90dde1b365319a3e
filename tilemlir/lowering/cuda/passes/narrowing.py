"""Does `index` arithmetic in 32 bits wherever its range is proved to fit, since 64 bits cost two instructions.

%row = arith.muli %block, %c64 : index   ->   %row = arith.muli %block32, %c64_i32 overflow<nsw> : i32
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import NO_WRAP, Builder, index, named
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass

_CHECKED = (arith.AddiOp, arith.SubiOp, arith.MuliOp)
_NARROWABLE = (*_CHECKED, arith.DivSIOp, arith.RemSIOp, arith.MinSIOp, arith.MaxSIOp, arith.AndIOp, arith.CmpiOp)
_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class NarrowIndices(LaunchPass):
    """Does index arithmetic in 32 bits wherever its range is proved to fit."""

    name = "tile-narrow-indices"
    FAMILY: ClassVar = "cuda"
    AFTER: ClassVar = "tile-convert-to-nvgpu"
    CLEANS: ClassVar = False

    def run(self, launch: LaunchOp, target: Target) -> None:
        _narrow_indices(launch)


def _narrow_indices(launch: LaunchOp) -> None:
    ranges = Ranges(launch)

    def fits(value: SSAValue, margin: float = 0) -> bool:
        return value.type == index and ranges[value].low >= -_LIMIT and ranges[value].high + margin <= _LIMIT

    # Everything is decided first, while the ranges still describe the IR.
    loops, whole, widening = [], [], []
    for op in ops_of(launch, scf.ForOp, *_NARROWABLE):
        if isinstance(op, scf.ForOp):
            if fits(op.lb) and fits(op.step) and fits(op.ub, ranges[op.step].high):
                loops.append(op)
        elif all(map(fits, op.operands)):
            if isinstance(op, arith.CmpiOp) or fits(op.results[0]):
                whole.append(op)
            elif isinstance(op, arith.MuliOp):
                widening.append(op)
    for loop in loops:
        _narrow_loop(loop)
    for op in whole:
        _narrow(op)
    for op in widening:  # a product of two values that are seen to be narrow is one instruction
        b = Builder.before(op)
        op.operands = [b.int32(operand).to(index).value for operand in op.operands]
    for cast in ops_of(launch, arith.IndexCastOp):
        if isinstance(inner := cast.input.owner, arith.IndexCastOp) and inner.input.type == cast.result.type == i32:
            cast.result.replace_all_uses_with(inner.input)


def _widen_for_users(value: SSAValue, point: InsertPoint, origin: Operation) -> None:
    """Makes `value` an i32. Its users get it back as an index."""
    narrow = named(Rewriter.replace_value_with_new_type(value, i32), value.name_hint)
    wide = Builder(point, origin).add(arith.IndexCastOp(narrow, index))
    narrow.replace_uses_with_if(wide.result, lambda use: use.operation is not wide)
    named(wide.result, None)


def _narrow_loop(loop: scf.ForOp) -> None:
    b = Builder.before(loop)
    loop.operands = [*(b.int32(bound).value for bound in (loop.lb, loop.ub, loop.step)), *loop.iter_args]
    _widen_for_users(loop.body.block.args[0], InsertPoint.at_start(loop.body.block), loop)


def _narrow(op: Operation) -> None:
    b = Builder.before(op)
    op.operands = [b.int32(operand).value for operand in op.operands]
    if isinstance(op, _CHECKED):
        op.overflow_flags = NO_WRAP
    if op.results[0].type == index:
        _widen_for_users(op.results[0], InsertPoint.after(op), op)
