"""Joins the halves that `T.dual_copy` deals out to an Ascend's two vector cores.

TileLang describes what one core does with its half. The tile dialect describes the whole, and the compiler shares the
rows out again. So a halved tile gets twice its size, and so does every loop over it and every tile computed from it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilemlir.diagnostics import CompileError
from tilemlir.language.buffers import Load, Memory
from tilemlir.language.expressions import Expr
from tilemlir.language.statements import Fill, Move, Parallel, Reduce, Statement, Store, Transfer, View, walk


def whole_shape(tile: Memory) -> tuple[int, ...]:
    return tuple(size * 2 if dim == tile.halved else size for dim, size in enumerate(tile.shape))


def doubled_axes(body: Sequence[Statement]) -> dict[Parallel, int]:
    """Marks the tiles that come from halved ones, and returns the axis to double of each loop over them."""
    axes: dict[Parallel, int] = {}
    tiles = [each.tile for statement in walk(body) for each in _views(statement)]
    if all(tile.halved is None for tile in tiles):
        return axes
    while any([_spread(statement, axes) for statement in walk(body)]):
        pass
    inside = {each for loop in axes for each in walk(loop.body)}
    for statement in walk(body):
        if statement not in inside:
            _check(statement)
    return axes


def _views(statement: Statement) -> list[View]:
    return [value for value in vars(statement).values() if isinstance(value, View)]


def _accesses(statement: Statement) -> Iterator[tuple[Memory, Sequence[Expr]]]:
    yield from ((part.buffer, part.operands) for part in statement.expressions() if isinstance(part, Load))
    if isinstance(statement, Store):
        yield statement.memory, statement.indices


def _is_half(view: View) -> bool:
    return view.tile.halved is not None and view.shape == view.tile.shape and not view.starts


def _mark(tile: Memory, dim: int, statement: Statement) -> bool:
    if tile.halved not in (None, dim) or not tile.is_tile:
        raise _misuse(tile, statement)
    is_new, tile.halved = tile.halved is None, dim
    return is_new


def _spread(statement: Statement, axes: dict[Parallel, int]) -> bool:
    match statement:
        case Move(source, dest) | Reduce(_, source, dest) if source.tile.halved is not None and _is_half(source):
            dim = source.tile.halved
            if isinstance(statement, Reduce) and statement.axis == dim:
                raise _misuse(source.tile, statement)
            return _mark(dest.tile, dim - (isinstance(statement, Reduce) and statement.axis < dim), statement)
        case Parallel():
            halved = [
                (tile, indices[tile.halved], each)
                for each in walk(statement.body)
                for tile, indices in _accesses(each)
                if tile.halved is not None
            ]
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
    views = _views(statement)
    for view in views:
        is_joined = not view.starts and view.shape == whole_shape(view.tile)
        if view.tile.halved is None or (is_joined and isinstance(statement, Move | Transfer)):
            continue
        if not isinstance(statement, Fill | Move | Reduce) or not all(map(_is_half, views)):
            raise _misuse(view.tile, statement)
    for tile, _ in _accesses(statement):
        if tile.halved is not None:
            raise _misuse(tile, statement)


def _misuse(memory: Memory, statement: Statement) -> CompileError:
    return CompileError(
        f"{memory.name} takes part in a T.dual_copy, and this use of it does not treat the two halves alike",
        statement.at,
        [
            "halves may be filled, copied whole, reduced along another dimension, and indexed by T.Parallel's index",
            "otherwise give the tiles their whole size and use T.copy: the compiler shares rows between the cores",
        ],
    )
