"""Merges equal scalars and drops what nothing uses. Views are never merged, since each statement owns its own."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsolatedFromAbove, MemoryEffectKind, get_effects

from tilemlir.analysis.structure import blocks_of
from tilemlir.dialects.tile import ParallelOp, constant_int
from tilemlir.dialects.tile.host import HOST_OPS
from tilemlir.dialects.tile.sync import AdvanceOp, RingOp

_HARMLESS = (MemoryEffectKind.READ, MemoryEffectKind.ALLOC)


def is_scalar_math(op: Operation) -> bool:
    return op.name.startswith(("arith.", "math.", "memref.dim")) or isinstance(op, HOST_OPS)


def erase(op: Operation) -> None:
    Rewriter.erase_op(op)


def clean(op: Operation) -> None:
    _merge(op, {})
    sweep(op)


def _merge(parent: Operation, outer: dict[object, Operation]) -> None:
    for block in blocks_of(parent):
        seen = {} if parent.has_trait(IsolatedFromAbove, value_if_unregistered=False) else outer
        op, inherited = block.first_op, len(seen)
        while op is not None:
            following = op.next_op
            if op.regions and isinstance(op, scf.IfOp) and (condition := constant_int(op.cond)) is not None:
                following = _inline_branch(op, bool(condition))
            elif is_scalar_math(op):
                key = (op.name, *op.operands, *op.result_types, *op.properties.items(), *op.attributes.items())
                if (first := seen.setdefault(key, op)) is not op:
                    Rewriter.replace_op(op, [], first.results)
            elif op.regions:
                _merge(op, seen)
            op = following
        while len(seen) > inherited:  # this block's values are out of scope from here on
            seen.popitem()


def _inline_branch(branch: scf.IfOp, taken: bool) -> Operation | None:
    """Returns the first op that now stands in its place."""
    region = branch.true_region if taken else branch.false_region
    first, results = branch.next_op, []
    if region.blocks:
        *body, end = region.block.ops
        first, results = body[0] if body else first, list(end.operands)
        erase(end)
        Rewriter.inline_block(region.block, InsertPoint.before(branch))
    Rewriter.replace_op(branch, [], results)
    return first


def sweep(parent: Operation) -> None:
    """Drops what nothing uses."""
    for block in blocks_of(parent):
        for op in reversed(list(block.ops)):
            if op.parent is None:
                continue
            if op.regions:
                sweep(op)
            unread = type(op) is AdvanceOp and all(isinstance(use.operation, AdvanceOp) for use in op.ring.uses)
            if unread or _is_dead(op):
                erase(op)


def _is_dead(op: Operation) -> bool:
    for result in op.results:
        if result.first_use is not None:
            return False
    if op.regions and isinstance(op, scf.ForOp | scf.IfOp | ParallelOp):
        return all(inner is block.last_op or _is_harmless(inner) for block in blocks_of(op) for inner in block.ops)
    return bool(op.results) and _is_harmless(op)


def _is_harmless(op: Operation) -> bool:
    if is_scalar_math(op) or isinstance(op, RingOp):
        return True
    effects = get_effects(op)
    return effects is not None and all(effect.kind in _HARMLESS for effect in effects)
