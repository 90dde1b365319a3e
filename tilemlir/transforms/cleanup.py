"""Merges equal scalars, inlines constant branches and drops what nothing uses, after nearly every pass.

xDSL's `cse`, `dce` and `canonicalize` are safe in its place, but too slow to run so often. On the attention sample for
sm_90a, the 27 runs take 0.08 s of CPU with this, 1.1 s with `cse` and `dce`, and 2.9 s with `canonicalize`; all the
passes take 0.5 s (xDSL 0.75). Views are not merged here, so that each statement keeps its own.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import cache

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsolatedFromAbove, MemoryEffect, MemoryEffectKind, RecursiveMemoryEffect
from xdsl.transforms.canonicalization_patterns.scf import IfPropagateConstantCondition

from tilemlir.analysis.structure import blocks_of
from tilemlir.dialects.tile import ParallelOp, constant_int
from tilemlir.dialects.tile.host import HOST_OPS
from tilemlir.dialects.tile.sync import AdvanceOp
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import TileAccess, is_arithmetic_class, terminator

_HARMLESS = (MemoryEffectKind.READ, MemoryEffectKind.ALLOC)


def is_scalar_math(op: Operation) -> bool:
    return _is_scalar_class(type(op))


@cache  # `isinstance` is slow for xDSL's classes, and this is asked of every op after every pass
def _is_scalar_class(kind: type[Operation]) -> bool:
    return is_arithmetic_class(kind) or issubclass(kind, (memref.DimOp, *HOST_OPS))


def erase(op: Operation) -> None:
    Rewriter.erase_op(op)


def inline_block(block: Block, point: InsertPoint, arguments: Sequence[SSAValue] = ()) -> list[SSAValue]:
    """Moves the ops of `block` to `point`, and returns its terminator's operands."""
    end = terminator(block)
    Rewriter.inline_block(block, point, arguments)
    passed = list(end.operands)
    erase(end)
    return passed


def clean(op: Operation, spared: Container[Operation] = ()) -> None:
    """It does not look inside the `spared` ops."""
    _merge(op, {}, spared)
    sweep(op, spared)


def _merge(parent: Operation, outer: dict[object, Operation], spared: Container[Operation]) -> None:
    for block in blocks_of(parent):
        seen = {} if _is_isolated(type(parent)) else outer
        op, inherited = block.first_op, len(seen)
        while op is not None:
            following = op.next_op
            if not op.regions:
                if _is_scalar_class(type(op)) and (first := seen.setdefault(_identity(op), op)) is not op:
                    Rewriter.replace_op(op, [], first.results)
            elif type(op) is scf.IfOp and constant_int(op.cond) is not None:
                previous = op.prev_op
                IfPropagateConstantCondition().match_and_rewrite(op, PatternRewriter(op))
                following = block.first_op if previous is None else previous.next_op
            elif op not in spared:
                _merge(op, seen, spared)
            op = following
        while len(seen) > inherited:  # this block's values are out of scope from here on
            seen.popitem()


@cache
def _is_isolated(kind: type[Operation]) -> bool:
    return kind.has_trait(IsolatedFromAbove, value_if_unregistered=False)


def _identity(op: Operation) -> object:
    """Attributes are slow to hash, so an integer constant goes by its number."""
    if type(op) is arith.ConstantOp and not op.attributes and type(value := op.properties["value"]) is IntegerAttr:
        return value.value.data, value.type
    types = [result.type for result in op.results]
    return op.name, *op.operands, *types, *op.properties.items(), *op.attributes.items()


def sweep(parent: Operation, spared: Container[Operation] = ()) -> None:
    """Drops what nothing uses."""
    for block in blocks_of(parent):
        earlier = block.last_op
        while (op := earlier) is not None:
            earlier = op.prev_op
            if op.regions and op not in spared:
                sweep(op, spared)
            if (type(op) is AdvanceOp and op.is_unread) or _is_dead(op):
                erase(op)


def _is_dead(op: Operation) -> bool:
    for result in op.results:
        if result.first_use is not None:
            return False
    if op.regions and type(op) in (scf.ForOp, scf.WhileOp, scf.IfOp, ParallelOp, ThreadsOp):
        return all(inner is block.last_op or is_harmless(inner) for block in blocks_of(op) for inner in block.ops)
    return bool(op.results) and is_harmless(op)


def is_harmless(op: Operation) -> bool:
    return _is_scalar_class(type(op)) or _has_harmless_effects(op)


def _has_harmless_effects(op: Operation) -> bool:
    """Unlike xDSL's `get_effects`, it stops at the first effect that matters."""
    if isinstance(op, TileAccess) and op.writes:
        return False
    declarations = op.get_traits_of_type(MemoryEffect)  # type: ignore[type-abstract]
    for declared in declarations:
        if type(declared) is RecursiveMemoryEffect:
            if not all(_has_harmless_effects(inner) for block in blocks_of(op) for inner in block.ops):
                return False
        elif (effects := declared.get_effects(op)) is None or any(each.kind not in _HARMLESS for each in effects):
            return False
    return bool(declarations)
