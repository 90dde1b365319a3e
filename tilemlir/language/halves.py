"""Joins the halves that `T.dual_copy` deals out to an Ascend's two vector cores.

TileLang describes what one core does with its half. The tile dialect describes the whole, and the compiler shares the
rows out again. So a halved tile gets twice its size, and so does every loop over it and every tile computed from it.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from tilemlir.diagnostics import CompileError
from tilemlir.language.buffers import Memory
from tilemlir.language.expressions import Expr
from tilemlir.language.statements import Fill, Load, Move, Parallel, Reduce, Statement, Store, Transfer, View
from tilemlir.language.tracing import Node, walk


def whole_shape(tile: Memory) -> tuple[int, ...]:
    return tuple(size * 2 if dim == tile.halved else size for dim, size in enumerate(tile.shape))


def doubled_axes(body: Sequence[Node], used: Container[int]) -> dict[Parallel, int]:
    """Marks the tiles that come from halved ones, and returns the axis to double of each loop over them."""
    axes: dict[Parallel, int] = {}
    statements = [node for node in walk(body) if isinstance(node, Statement)]
    if all(view.tile.halved is None for statement in statements for view in statement.views()):
        return axes
    while any([_spread(statement, axes, used) for statement in statements]):
        pass
    inside = {id(node) for loop in axes for node in walk(loop.body)}
    for tile, _, node in _accesses(body, used):
        if id(node) not in inside:
            raise _misuse(tile, node)
    for statement in statements:
        _check(statement)
    return axes


def _accesses(body: Sequence[Node], used: Container[int]) -> Iterator[tuple[Memory, Expr, Node]]:
    """Each access to a halved tile, with its index along the halved dimension."""
    for node in walk(body):
        if (
            isinstance(node, Store) or (isinstance(node, Load) and id(node) in used)
        ) and node.memory.halved is not None:
            yield node.memory, (node.indices if isinstance(node, Store) else node.operands)[node.memory.halved], node


def _is_half(view: View) -> bool:
    return view.tile.halved is not None and view.shape == view.tile.shape and not view.starts


def _mark(tile: Memory, dim: int, statement: Statement) -> bool:
    if tile.halved not in (None, dim) or not tile.is_tile:
        raise _misuse(tile, statement)
    is_new, tile.halved = tile.halved is None, dim
    return is_new


def _spread(statement: Statement, axes: dict[Parallel, int], used: Container[int]) -> bool:
    match statement:
        case Move(source, dest) | Reduce(_, source, dest) if source.tile.halved is not None and _is_half(source):
            dim = source.tile.halved
            if isinstance(statement, Reduce) and statement.axis == dim:
                raise _misuse(source.tile, statement)
            return _mark(dest.tile, dim - (isinstance(statement, Reduce) and statement.axis < dim), statement)
        case Parallel():
            halved = list(_accesses(statement.body, used))
            for tile, index, each in halved:
                axis = next((axis for axis, own in enumerate(statement.indices) if own is index), None)
                if axis is None or axes.setdefault(statement, axis) != axis:
                    raise _misuse(tile, each)
                if statement.extents[axis] != tile.shape[tile.halved or 0]:
                    raise _misuse(tile, each)
            changed = False
            for store in (each for each in walk(statement.body) if halved and isinstance(each, Store)):
                dims = [dim for dim, index in enumerate(store.indices) if index is halved[0][1]]
                if not dims:
                    raise _misuse(store.memory, store)
                changed |= _mark(store.memory, dims[0], store)
            return changed
    return False


def _check(statement: Statement) -> None:
    views = statement.views()
    for view in views:
        is_joined = not view.starts and view.shape == whole_shape(view.tile)
        if view.tile.halved is None or (is_joined and isinstance(statement, Move | Transfer)):
            continue
        if not isinstance(statement, Fill | Move | Reduce) or not all(map(_is_half, views)):
            raise _misuse(view.tile, statement)


def _misuse(memory: Memory, statement: Node) -> CompileError:
    return CompileError(
        f"{memory.name} takes part in a T.dual_copy, and this use of it does not treat the two halves alike",
        statement.at,
        [
            "halves may be filled, copied whole, reduced along another dimension, and indexed by T.Parallel's index",
            "otherwise give the tiles their whole size and use T.copy: the compiler shares rows between the cores",
        ],
    )
