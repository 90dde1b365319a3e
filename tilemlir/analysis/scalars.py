"""What a scalar value depends on, through arithmetic, loop-carried values and control flow."""

from __future__ import annotations

from collections.abc import Container, Iterable

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tilemlir.analysis.structure import blocks_of, in_order
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.traits import enclosing_ops


def control_operands(op: Operation) -> list[SSAValue]:
    """The values that decide whether, and how often, `op` runs within its launch."""
    values: list[SSAValue] = []
    for parent in enclosing_ops(op):
        if isinstance(parent, LaunchOp):
            break
        values += _bounds(parent)
    return values


def _bounds(op: Operation) -> list[SSAValue]:
    if isinstance(op, scf.ForOp):
        return [op.lb, op.ub, op.step]
    return [op.cond] if isinstance(op, scf.IfOp) else []


def _yielded(op: Operation, position: int) -> list[SSAValue]:
    return [block.last_op.operands[position] for block in blocks_of(op) if block.last_op is not None]


def _sources(value: SSAValue) -> list[SSAValue]:
    if isinstance(value, BlockArgument):
        loop = value.block.parent_op()
        if not isinstance(loop, scf.ForOp):
            return []
        return _bounds(loop) if value.index == 0 else _sources(loop.results[value.index - 1])
    assert isinstance(value, OpResult)
    op = value.op
    if isinstance(op, scf.ForOp):
        return [*_bounds(op), op.iter_args[value.index], *_yielded(op, value.index)]
    if isinstance(op, scf.IfOp):
        return [op.cond, *_yielded(op, value.index)]
    return list(op.operands)


def dependencies(values: Iterable[SSAValue]) -> set[SSAValue]:
    """`values`, and every value that is needed to compute them."""
    found: set[SSAValue] = set()
    stack = list(values)
    while stack:
        if (value := stack.pop()) not in found:
            found.add(value)
            stack += _sources(value)
    return found


def inputs_in(block: Block, op: Operation, known: Container[SSAValue]) -> list[Operation]:
    """The scalars, views and allocs of `block` that `op` needs, less those known, in order."""
    found: set[Operation] = set()
    stack = [operand for inner in op.walk() for operand in inner.operands]
    while stack:
        owner = (value := stack.pop()).owner
        if value not in known and isinstance(owner, Operation) and owner.parent is block and owner not in found:
            found.add(owner)
            stack += owner.operands
    return in_order(block, found)
