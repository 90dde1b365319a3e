"""One view of `scf.for` and `scf.while`: the body, the counter if there is one, and the carried scalars.

Within a launch, tile-normalise-loops gives each `scf.while` this form, in which it has one body as `scf.for` has:

    %r:2 = scf.while (%go = %first, %x = %start) : (i1, f32) -> (i1, f32) {
      scf.condition(%go) %go, %x : i1, f32
    } do {
    ^bb0(%go: i1, %x: f32):
      ...
      scf.yield %again, %next : i1, f32
    }
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.ir import Block, BlockArgument, OpResult, Region, SSAValue

from tilemlir.dialects.tile.traits import terminator

Loop = scf.ForOp | scf.WhileOp


class Carried(NamedTuple):
    """A scalar that passes from trip to trip."""

    start: SSAValue
    argument: SSAValue
    following: SSAValue
    result: SSAValue


def body_of(loop: Loop) -> Block:
    return loop.regions[-1].block


def counter_of(loop: Loop) -> BlockArgument | None:
    return loop.body.block.args[0] if isinstance(loop, scf.ForOp) else None


def yielded(block: Block) -> Sequence[SSAValue]:
    return terminator(block).operands


def condition_of(loop: scf.WhileOp) -> SSAValue:
    return yielded(loop.before_region.block)[0]


def is_normal(loop: scf.WhileOp) -> bool:
    test = loop.before_region.block
    return test.first_op is test.last_op and tuple(yielded(test)) == (*test.args[:1], *test.args)


def starts_of(loop: Loop) -> Sequence[SSAValue]:
    return loop.iter_args if isinstance(loop, scf.ForOp) else loop.arguments


def carried_by(loop: Loop) -> list[Carried]:
    """The first of a normal `scf.while` is its condition."""
    body = body_of(loop)
    arguments = body.args[isinstance(loop, scf.ForOp) :]
    return [Carried(*parts) for parts in zip(starts_of(loop), arguments, yielded(body), loop.results, strict=True)]


def normal_while(starts: Sequence[SSAValue], body: Block) -> scf.WhileOp:
    """It runs `body` for as long as the first carried value is true."""
    types = [start.type for start in starts]
    test = Block(arg_types=types)
    test.add_op(scf.ConditionOp(test.args[0], *test.args))
    return scf.WhileOp(starts, types, Region(test), Region(body))


def alternatives(value: SSAValue) -> list[SSAValue] | None:
    """The values that `value` is always one of, if it comes from a choice or is carried by a loop."""
    assert isinstance(value, BlockArgument | OpResult)
    is_argument = isinstance(value, BlockArgument)
    op, position = value.block.parent_op() if isinstance(value, BlockArgument) else value.op, value.index
    if type(op) is scf.ForOp and (position := position - is_argument) >= 0:
        return [op.operands[3 + position], yielded(op.body.block)[position]]
    if type(op) is scf.WhileOp:
        if value.owner is op.before_region.block:
            return [op.operands[position], yielded(op.after_region.block)[position]]
        return [yielded(op.before_region.block)[1 + position]]
    if type(op) is scf.IfOp:
        return [yielded(region.block)[position] for region in op.regions]
    return [op.lhs, op.rhs] if type(op) is arith.SelectOp else None
