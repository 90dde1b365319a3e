"""`T.Parallel`, and the uses that TileLang's kernels make of it which the tile dialect says in another way.

A loop that only moves a window becomes a copy, which can run ahead and use the copy engines. One whose points meet in
a reducer becomes a reduction. One whose points meet anywhere else is refused, unless they store the same value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilemlir.diagnostics import CompileError, remark
from tilemlir.language import dtypes, statements
from tilemlir.language.allocation import tile
from tilemlir.language.buffers import Element, Load, Memory, Region, region_of
from tilemlir.language.compute import COMBINE, REDUCTIONS, neutral, reduce
from tilemlir.language.copies import converts_alike, each_point, fill, move
from tilemlir.language.expressions import Apply, Constant, Expr, Named, Symbol, binary, both, convert, expression
from tilemlir.language.loops import Loop, in_turn, one_or_all, points, unroll
from tilemlir.language.places import refusal
from tilemlir.language.polynomials import are_equal, difference
from tilemlir.language.statements import Assign, If, Let, Statement, Store, walk
from tilemlir.language.tracing import current, in_kernel


def Parallel(
    *extents: Any,
    coalesced_width: Any = None,
    loop_layout: Any = None,
    prefer_async: Any = None,
    annotations: Any = None,
) -> Loop:
    """A loop over points that do not depend on each other. The keywords are hints."""
    if not extents:
        raise refusal("T.Parallel takes at least one extent")

    @contextmanager
    def enter() -> Iterator[Any]:
        with points(extents) as indices:
            yield one_or_all(indices)
        if not current().in_parallel:
            _settle(current().blocks[-1].body)

    return Loop(enter)


def vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    """Inside `T.Parallel`, a short loop for each point. Elsewhere a `T.Parallel`, unless it assigns to variables."""
    first, end = (0, start) if stop is None else (start, stop)
    if in_kernel("T.vectorized").in_parallel:
        return unroll(first, end)

    @contextmanager
    def enter() -> Iterator[Any]:
        with points([difference(end, first)]) as (index,):
            yield first + index
        body = current().blocks[-1].body
        if isinstance(body[-1], statements.Parallel) and any(isinstance(each, Assign) for each in walk(body[-1:])):
            body[-1] = in_turn(body[-1])

    return Loop(enter)


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: Any = None) -> Memory:
    """A tile that many points of a `T.Parallel` may combine values into."""
    if op not in REDUCTIONS or op.startswith("abs"):
        raise refusal(f"a reducer's op is sum, max, min, bitand, bitor or bitxor, not {op!r}")
    made = tile(shape, dtype, "fragment")
    made.reduction = op
    return made


def _reduction_of(region: Region, what: str) -> str:
    if not isinstance(region.buffer, Memory) or region.buffer.reduction is None:
        raise refusal(f"{what} takes a tile from T.alloc_reducer, which {region.buffer.name} is not")
    return REDUCTIONS[region.buffer.reduction]


def reducer_init(reducer: Any, init: Any = None) -> None:
    region = region_of(reducer, "T.reducer_init")
    kind = _reduction_of(region, "T.reducer_init")
    fill(region, neutral(kind, region.dtype) if init is None else init)


def reducer_update(target: Any, value: Any) -> None:
    region = region_of(target, "T.reducer_update")
    combine = COMBINE[_reduction_of(region, "T.reducer_update")]
    region.buffer.store(region.starts, combine(region.buffer.load(region.starts), convert(value, region.dtype)))


def finalize_reducer(reducer: Any, dst: Any = None, batch: int = 1, annotations: Any = None) -> None:
    """A reducer is up to date after each loop, so all that is left is the copy."""
    _reduction_of(region_of(reducer, "T.finalize_reducer"), "T.finalize_reducer")
    if dst is not None:
        move(reducer, dst, "T.finalize_reducer")


def _settle(body: list[Statement]) -> None:
    """Takes the loop that ends `body`."""
    loop = body[-1]
    if not isinstance(loop, statements.Parallel):  # one of unknown extent stands in a serial loop
        loop = next(each for each in walk([loop]) if isinstance(each, statements.Parallel))
        if any(isinstance(each, Store) and each.memory.reduction for each in walk(loop.body)):
            raise refusal("a T.Parallel that updates a reducer needs extents with a bound that is known when compiling")
        return
    stores = [each for each in walk(loop.body) if isinstance(each, Store)]
    reducers = list(dict.fromkeys(store.memory for store in stores if store.memory.reduction))
    if not all([_reduce_after(body, loop, reducer) for reducer in reducers]):
        remark(loop.at, "the points run one after another, since a reducer's indices are not the loop's own")
        body[body.index(loop)] = in_turn(loop)
    elif reducers or not _become_copy(body, loop):
        for store in stores:
            _check_meeting(loop, store)


def _axes_in(values: Sequence[Expr], loop: statements.Parallel) -> set[int]:
    """The axes along which the values may differ. A variable that the loop assigns to may differ along any."""
    assigned = {id(each.variable) for each in walk(loop.body) if isinstance(each, Assign)}
    pending, seen, axes = list(values), set(), set()
    while pending:
        if id(value := pending.pop()) not in seen:
            seen.add(id(value))
            pending += [value.value] if isinstance(value, Named) else value.operands
            axes |= {at for at, index in enumerate(loop.indices) if index is value or id(value) in assigned}
    return axes


def _loads(body: Sequence[Statement], memory: Memory) -> list[Load]:
    parts = (part for statement in walk(body) for part in statement.expressions())
    return [part for part in parts if isinstance(part, Load) and part.buffer is memory]


def _check_meeting(loop: statements.Parallel, store: Store) -> None:
    """Looks only at a store that every point makes."""
    unused = {at for at, extent in enumerate(loop.extents) if extent > 1} - _axes_in(store.indices, loop)
    if store.add or not unused or store not in loop.body:
        return
    position = loop.body.index(store)
    if unused & _axes_in([store.value], loop) or _loads(loop.body[: position + 1], store.memory):
        index = loop.indices[min(unused)]
        raise CompileError(
            f"the points of T.Parallel are independent, but each value of '{index!r}' stores to the same element "
            f"of {store.memory.name}",
            store.at,
            ["to combine values use T.reduce_sum, T.alloc_reducer or T.atomic_add, or loop with T.serial"],
        )
    # All store the same, so one does it, and the others use the value that they have.
    value, is_first = Named(None, store.value, None), True
    for axis in sorted(unused):
        is_first = both(is_first, loop.indices[axis] == 0)
    for part in (part for each in walk(loop.body[position + 1 :]) for part in each.expressions()):
        if (
            isinstance(part, Element)
            and part.buffer is store.memory
            and all(map(are_equal, part.indices, store.indices))
        ):
            part.operands = (value,)
    loop.body[position : position + 1] = [
        Let(value, store.value, at=store.at),
        If(expression(is_first), [store], at=store.at),
    ]
    store.value = value


def _reduce_after(body: list[Statement], loop: statements.Parallel, reducer: Memory) -> bool:
    """Gives each point an element of its own, and combines those after the loop. Returns whether that is possible."""
    stores = [each for each in walk(loop.body) if isinstance(each, Store) and each.memory is reducer]
    loads, indices = _loads(loop.body, reducer), stores[0].indices
    axes = [next((at for at, own in enumerate(loop.indices) if own is index), None) for index in indices]
    used = [axis for axis in axes if axis is not None]
    accesses = [*(store.indices for store in stores), *(load.operands for load in loads)]
    if len(set(used)) < len(used) or not all(all(map(are_equal, each, indices)) for each in accesses):
        return False
    if not all(axis is not None or _is_uniform(index) for axis, index in zip(axes, indices, strict=True)):
        return False
    if len(used) == len(loop.extents):
        return True
    assert reducer.reduction is not None
    kind, rest = REDUCTIONS[reducer.reduction], body[body.index(loop) :]
    del body[-len(rest) :]
    terms = tile(loop.extents, reducer.dtype, "fragment", f"{reducer.name}_terms")
    fill(terms, neutral(kind, reducer.dtype))
    body += rest
    for store in stores:
        store.memory, store.indices = terms, tuple(loop.indices)
    for load in loads:
        load.buffer, load.operands = terms, tuple(loop.indices)
    for axis in sorted(set(range(len(loop.extents))) - set(used), reverse=True):
        whole = terms
        terms = tile(whole.shape[:axis] + whole.shape[axis + 1 :], reducer.dtype, "fragment", f"{reducer.name}_part")
        reduce(whole, terms, reducer.reduction, axis, clear=True)
    with each_point([loop.extents[axis] for axis in sorted(used)]) as point:
        at = [
            index if axis is None else point[sorted(used).index(axis)]
            for axis, index in zip(axes, indices, strict=True)
        ]
        reducer.store(at, COMBINE[kind](reducer.load(at), terms[tuple(point) or 0]))
    return True


def _is_uniform(value: Any) -> bool:
    """Whether it can be computed outside the loop that has just ended."""
    symbols = [part for part in expression(value).walk() if isinstance(part, Symbol)]
    return all(symbol.scope is None or symbol.scope.is_open for symbol in symbols)


def _offset_from(value: Any, loop: statements.Parallel) -> tuple[int | None, Any] | None:
    """`value` as at most one of the loop's indices, plus what is the same for all points."""
    for axis, index in [(None, 0), *enumerate(loop.indices)]:
        if _is_uniform(rest := difference(value, index)):
            return axis, rest
    return None


def _limits(condition: Expr, loop: statements.Parallel) -> list[tuple[int, Any]] | None:
    """The condition as bounds that some of the loop's indices stay below."""
    while isinstance(condition, Named) and not condition.value.reads:
        condition = condition.value
    if not isinstance(condition, Apply) or dtypes.is_float(condition.operands[0].dtype):
        return None
    if condition.name == "and":
        left, right = (_limits(part, loop) for part in condition.operands)
        return None if left is None or right is None else left + right
    if condition.name not in ("lt", "le", "gt", "ge") or dtypes.is_unsigned(condition.operands[0].dtype):
        return None
    low, high = condition.operands if condition.name.startswith("l") else condition.operands[::-1]
    axis, rest = _offset_from(low - high, loop) or (None, 0)
    return None if axis is None else [(axis, condition.name.endswith("e") - rest)]


def _box(memory: Memory, indices: Sequence[Expr], loop: statements.Parallel) -> tuple[Region, list[int]] | None:
    """What all the points address, and the axis along each of its long dimensions."""
    found = [offset for index in indices if (offset := _offset_from(index, loop))]
    axes = [axis for axis, _ in found if axis is not None and loop.extents[axis] > 1]
    if len(found) < len(indices) or sorted(axes) != [axis for axis, size in enumerate(loop.extents) if size > 1]:
        return None
    extents = tuple(1 if axis is None else loop.extents[axis] for axis, _ in found)
    return Region(memory, tuple(expression(start) for _, start in found), extents), axes


def _become_copy(body: list[Statement], loop: statements.Parallel) -> bool:
    conditions: list[Expr] = []
    inner = loop.body
    while len(work := [each for each in inner if not isinstance(each, Let) or each.value.reads]) == 1:
        if not isinstance(work[0], If) or work[0].otherwise:
            break
        conditions, inner = [*conditions, work[0].condition], work[0].then
    if len(work) != 1 or not isinstance(store := work[0], Store) or (conditions and store.memory.is_tile):
        return False
    value = store.value
    if isinstance(value, Apply) and value.name == "cast":
        value = value.operands[0]
    if isinstance(value, Apply) and value.name == "choose" and store.memory.is_tile:
        condition, value, otherwise = value.operands
        if not isinstance(otherwise, Constant) or repr(otherwise.value) not in ("0", "0.0"):
            return False
        conditions = [condition]
    if not isinstance(value, Element) or not isinstance(load := value.operands[0], Load):
        return False
    if load.buffer.is_tile == store.memory.is_tile or not converts_alike(load.buffer, store.memory):
        return False
    source, dest = _box(load.buffer, load.operands, loop), _box(store.memory, store.indices, loop)
    limits = [_limits(condition, loop) for condition in conditions]
    if not source or not dest or source[1] != dest[1] or not source[1] or None in limits:
        return False
    if (store.add and store.memory.is_tile) or store.memory.halved is not None or load.buffer.halved is not None:
        return False
    (part, _), (window, axes) = (source, dest) if load.buffer.is_tile else (dest, source)
    spans = zip(part.starts, part.extents, part.buffer.shape, strict=True)
    if conditions and any(length > 1 and not 0 <= at.low <= at.high <= size - length for at, length, size in spans):
        return False  # the condition may be what keeps the loop inside the tile
    extents = list(window.extents)
    for axis, bound in (limit for each in limits for limit in each or ()):
        if axis not in axes or isinstance(bound, int):
            return False
        dim = window.long_dims[axes.index(axis)]
        extents[dim] = binary("min", extents[dim], bound)
    window = Region(window.buffer, window.starts, tuple(extents))
    position = len(body)
    ends = (part, window) if load.buffer.is_tile else (window, part)
    move(*ends, "T.Parallel", add=store.add)
    if len(body) != position + 1 or not isinstance(body[-1], statements.Transfer):
        del body[position:]
        return False
    body[-1].at = store.at
    del body[-2]
    return True
