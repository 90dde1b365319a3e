"""What a scalar value depends on, through arithmetic, loop-carried values and control flow."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.loops import alternatives, condition_of
from tilemlir.analysis.structure import blocks_of, in_order, within_launch
from tilemlir.dialects.tile.traits import is_control_flow


def control_operands(op: Operation) -> list[SSAValue]:
    """The values that decide whether, and how often, `op` runs within its launch."""
    return [value for parent in within_launch(op) for value in steering(parent)]


def steering(op: Operation | None) -> list[SSAValue]:
    """The values that decide whether, and how often, the regions of a loop or a branch run."""
    if isinstance(op, scf.ForOp):
        return [op.lb, op.ub, op.step]
    if isinstance(op, scf.WhileOp):
        return [condition_of(op)]
    return [op.cond] if isinstance(op, scf.IfOp) else []


def _sources(value: SSAValue) -> list[SSAValue]:
    op = value.owner
    if isinstance(op, Operation) and not is_control_flow(op):
        return list(op.operands)
    return [*steering(op.parent_op() if isinstance(op, Block) else op), *(alternatives(value) or ())]


def dependencies(values: Iterable[SSAValue], stops_at: Callable[[SSAValue], bool] | None = None) -> set[SSAValue]:
    """`values`, and every value that is needed to compute them, less what only those that it `stops_at` need."""
    found: set[SSAValue] = set()
    stack = list(values)
    while stack:
        if (value := stack.pop()) not in found:
            found.add(value)
            if stops_at is None or not stops_at(value):
                stack += _sources(value)
    return found


def dependents(values: Iterable[SSAValue], within: Operation) -> set[SSAValue]:
    """`values`, and every value under `within` that depends on one. One pass answers for them all."""
    feeds: dict[SSAValue, list[SSAValue]] = {}
    for op in within.walk():
        for value in (*op.results, *(argument for block in blocks_of(op) for argument in block.args)):
            for source in _sources(value):
                feeds.setdefault(source, []).append(value)
    stack = list(values)
    found = set(stack)
    while stack:
        new = set(feeds.get(stack.pop(), ())) - found
        stack += new
        found |= new
    return found


def defining_ops(values: Iterable[SSAValue], is_known: Callable[[SSAValue], bool]) -> list[Operation]:
    """The ops that compute `values` from block arguments and known values, each behind those that it needs.

    It keeps a stack of its own, since a chain of arithmetic may be longer than Python's.
    """
    found: dict[Operation, None] = {}
    stack = [(value, False) for value in reversed(list(values))]
    while stack:
        value, has_inputs = stack.pop()
        if not isinstance(op := value.owner, Operation) or op in found:
            continue
        if has_inputs:
            found[op] = None
        elif not is_known(value):
            stack += [(value, True), *((used, False) for used in reversed(used_by(op)))]
    return list(found)


def used_by(op: Operation) -> list[SSAValue]:
    """Its operands, and what its regions take from outside."""
    if not op.regions:
        return list(op.operands)
    return [value for inner in op.walk() for value in inner.operands if not op.is_ancestor(value.owner)]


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
