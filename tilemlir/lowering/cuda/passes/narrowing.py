"""Does `index` arithmetic in 32 bits wherever its range is proved to fit, since 64 bits cost two instructions.

%row = arith.muli %block, %c64 : index   ->   %row = arith.muli %block32, %c64_i32 overflow<nsw> : i32
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import ancestor_in, block_of
from tilemlir.analysis.unrolling import is_known_when_unrolled
from tilemlir.dialects.nvgpu_ext import CpAsyncOp
from tilemlir.dialects.tile import LaunchOp, constant_int, marks
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import NO_WRAP, Builder, index, named
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass

_CHECKED = (arith.AddiOp, arith.SubiOp, arith.MuliOp)
_NARROWABLE = (*_CHECKED, arith.DivSIOp, arith.RemSIOp, arith.MinSIOp, arith.MaxSIOp, arith.AndIOp, arith.CmpiOp)
_LIMIT = 2**31 - 1


class NarrowIndices(LaunchPass):
    """Does index arithmetic in 32 bits wherever its range is proved to fit."""

    name = "tile-narrow-indices"
    FAMILY = "cuda"
    AFTER = "tile-convert-to-nvgpu"
    CLEANS = False

    def run(self, launch: LaunchOp, target: Target) -> None:
        for loop in [op for op in ops_of(launch, scf.ForOp) if marks.ROLLED.is_on(op)]:
            _count_trips(loop, Ranges(launch))
        _narrow_indices(launch)


def _count_trips(loop: scf.ForOp, ranges: Ranges) -> None:
    """Steps by 1 where that makes the counter fit in 32 bits, or where the body does not look at it."""
    counter, step, start, end = loop.body.block.args[0], constant_int(loop.step) or 0, ranges[loop.lb], ranges[loop.ub]
    if not 1 < step < 2**20 or counter.type != index or start.low < 0 or start.divisor % step:
        return
    b, product = Builder.before(loop), loop.ub.owner
    if not counter.uses and isinstance(product, arith.MuliOp) and constant_int(product.rhs) == step:
        last = b.wrap(product.lhs)
        loop.operands[1] = last.value
        _compute_after(product, step, loop)
    elif _LIMIT - step < end.high < _LIMIT * step:
        last = (b.wrap(loop.ub).max(0) + (step - 1)) // step
    else:
        return
    loop.operands = [(b.wrap(loop.lb) // step).value, last.value, b.index(1).value, *loop.iter_args]
    scaled = (Builder.at_start(loop.body.block, loop).wrap(counter) * step).value
    counter.replace_uses_with_if(scaled, lambda use: use.operation is not scaled.owner)


def _compute_after(product: arith.MuliOp, factor: int, loop: scf.ForOp) -> None:
    """Spares the register that would hold `product` during the loop, if only tests of it come earlier."""
    for test in [use.operation for use in product.result.uses if isinstance(use.operation, arith.CmpiOp)]:
        b = Builder.before(test)
        if any((known := constant_int(side)) is not None and known >= 0 == known % factor for side in test.operands):
            test.operands = [
                product.lhs if side is product.result else (b.wrap(side) // factor).value for side in test.operands
            ]
    block = block_of(loop)
    if product.parent is block and all(
        loop.is_before_in_block(ancestor_in(block, use.operation)) for use in product.result.uses
    ):
        Rewriter.insert_op(block.detach_op(product), InsertPoint.after(loop))


def _narrow_indices(launch: LaunchOp) -> None:
    ranges = Ranges(launch)

    def fits(value: SSAValue, margin: float = 0) -> bool:
        return value.type == index and ranges[value].low >= -_LIMIT and ranges[value].high + margin <= _LIMIT

    # Everything is decided first, while the ranges still describe the IR.
    loops, whole, widening = [], [], []
    displaced = {op for copy in ops_of(launch, CpAsyncOp) for op in _displacements(copy.source_offset)}
    for op in ops_of(launch, scf.ForOp, *_NARROWABLE):
        if isinstance(op, scf.ForOp):
            if fits(op.lb) and fits(op.step) and fits(op.ub, ranges[op.step].high):
                loops.append(op)
        elif isinstance(op, _CHECKED) and op.result.type == i32:
            op.overflow_flags = op.overflow_flags if ranges.may_wrap(op.result) else NO_WRAP
        elif op not in displaced and all(map(fits, op.operands)):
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


def _displacements(offset: SSAValue) -> Iterator[arith.AddiOp]:
    """The last additions to an offset, of what unrolling makes constant. In 64 bits they become an immediate."""
    while isinstance(op := offset.owner, arith.AddiOp) and is_known_when_unrolled(op.rhs):
        yield op
        offset = op.lhs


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
