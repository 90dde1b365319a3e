"""Rewrites of tiles and their views that several passes need."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import VIEWS, is_whole, memory_of, root_of, view_chain
from tilemlir.analysis.structure import statements
from tilemlir.dialects.tile import AllocOp, BufType, SliceOp, buf_type, element_type_of, shape_of
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, named


def allocs(op: Operation) -> list[AllocOp]:
    return ops_of(op, AllocOp)


def retype(tile: SSAValue, new_type: BufType) -> SSAValue:
    """Changes a tile's scope or layout. Its slices follow the scope."""
    new = named(Rewriter.replace_value_with_new_type(tile, new_type), tile.name_hint)
    for use in list(new.uses):
        if isinstance(view := use.operation, SliceOp) and view.result.type.scope != new_type.scope:
            retype(view.result, view.result.type.with_scope(new_type.scope))
    return new


def rebuild_view(b: Builder, view: SSAValue, root: SSAValue) -> SSAValue:
    """The same part of another tile."""
    if is_whole(view):  # a slice of everything starts at 0, and later passes take a whole view for the tile itself
        return root
    for op in reversed(list(view_chain(view))):
        assert isinstance(op, SliceOp)
        view_type = op.result.type.with_scope(buf_type(root).scope).with_layout(None)
        root = b.result(SliceOp(root, op.offsets, view_type), op.result.name_hint)
    return root


def _replace_operands(b: Builder, statement: Operation, replace: Callable[[Builder, SSAValue], SSAValue]) -> None:
    """Maps each tile or view that a statement uses, once."""
    known: dict[SSAValue, SSAValue] = {}
    for op in statement.walk():
        for position, operand in enumerate(op.operands):
            if isinstance(operand.type, BufType):
                if operand not in known:
                    known[operand] = replace(b, operand)
                op.operands[position] = known[operand]
                if b.rewriter is not None:
                    b.rewriter.notify_op_modified(op)


def redirect(statement: Operation, tile: SSAValue, new: SSAValue, rewriter: PatternRewriter | None = None) -> None:
    """Makes one statement use `new` where it used `tile`."""
    b = Builder.before(statement, rewriter)
    _replace_operands(b, statement, lambda b, view: rebuild_view(b, view, new) if root_of(view) is tile else view)


def privatise_views(launch: Operation) -> None:
    """Gives each statement its own slices, right before it, so that it can be moved or redirected alone."""
    for statement in statements(launch):
        if not isinstance(statement, VIEWS):
            _replace_operands(Builder.before(statement), statement, lambda b, v: rebuild_view(b, v, root_of(v)))


def derived_name(tile: SSAValue, suffix: str) -> str:
    return f"{root_of(tile).name_hint or 'tile'}_{suffix}"


def part_of(b: Builder, tile: SSAValue, dim: int, start: int, size: int) -> SSAValue:
    """A slice along one dimension."""
    shape, offsets = list(shape_of(tile)), [0] * len(shape_of(tile))
    shape[dim], offsets[dim] = size, start
    kind = BufType(shape, element_type_of(tile), memory_of(tile))
    return b.result(SliceOp(tile, [b.index(offset).value for offset in offsets], kind))
