"""`T.Parallel`, and the uses that TileLang's kernels make of it which the tile dialect says in another way.

A loop that only moves a window becomes a copy, which can run ahead and use the copy engines. One whose points meet in
a reducer becomes a reduction. One whose points meet anywhere else is refused, unless they store the same value.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tilemlir.diagnostics import CompileError, remark
from tilemlir.language import dtypes, statements
from tilemlir.language.allocation import tile
from tilemlir.language.buffers import Memory, Region, region_of
from tilemlir.language.carrying import SharedName
from tilemlir.language.copies import converts_alike, fill, move
from tilemlir.language.expressions import Apply, Constant, Expr, Symbol, binary, convert, expression, is_available
from tilemlir.language.layouts import owner_of_points
from tilemlir.language.loops import Body, Loop, count, has_effects, one_or_all, points, unroll
from tilemlir.language.places import ignore_hints, refusal
from tilemlir.language.polynomials import are_equal, difference
from tilemlir.language.reductions import REDUCTIONS, combine, neutral, reduce
from tilemlir.language.statements import If, Load, Store, Transfer, inputs_of, recomputed, used_values
from tilemlir.language.tracing import Node, current, in_kernel, postorder, walk

_UPDATES = {**{op: op for op in REDUCTIONS.values()}, "sub": "add", "first_max": "max", "first_min": "min"}


def Parallel(
    *extents: Any,
    coalesced_width: Any = None,
    loop_layout: Any = None,
    prefer_async: Any = None,
    annotations: Any = None,
) -> Loop:
    """A loop over points that do not depend on each other. The keywords are hints."""
    ignore_hints(coalesced_width=coalesced_width, prefer_async=prefer_async)
    if not extents:
        raise refusal("T.Parallel takes at least one extent")

    def run(body: Body) -> None:
        siblings, position = current().scope.body, len(current().scope.body)
        loop = points(extents, lambda indices: body(one_or_all(indices)))
        for made in walk(siblings[position:]):
            if isinstance(made, statements.Parallel):
                made.is_shared_out = True
        if loop is not None:
            if current().scope.launch.thread is not None:
                loop.owner = owner_of_points(loop, loop_layout)
            _settle(current().scope.body, loop)

    return Loop(run, construct="T.Parallel")


def vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    """Inside `T.Parallel`, a short loop for each point. Elsewhere a `T.Parallel`, unless it passes values on."""
    first, end = (0, start) if stop is None else (start, stop)
    trace = in_kernel("T.vectorized")
    if trace.scope.in_parallel:
        return unroll(first, end)

    def run(body: Body) -> None:
        position, length = len(trace.scope.body), difference(end, first)
        try:
            points([length], lambda indices: body(first + indices[0]), loses_names=False)
        except SharedName:
            del trace.scope.body[position:]
            count(first, end, 1, body)

    return Loop(run, construct="T.Parallel")


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: Any = None) -> Memory:
    """A tile that many points of a `T.Parallel` may combine values into."""
    if op not in REDUCTIONS or op.startswith("abs"):
        raise refusal(f"a reducer's op is sum, max, min, bitand, bitor or bitxor, not {op!r}")
    if not isinstance(made := tile(shape, dtype, "fragment"), Memory):
        raise refusal(f"a reducer cannot hold {made.dtype}; combine in a wider type, and then convert")
    made.reduction = op
    return made


def _reduction_of(region: Region, what: str) -> str:
    if not isinstance(region.buffer, Memory) or region.buffer.reduction is None:
        raise refusal(f"{what} takes a tile from T.alloc_reducer, which {region.buffer.name} is not")
    return REDUCTIONS[region.buffer.reduction]


def reducer_init(reducer: Any, init: Any = None) -> None:
    """Fills a reducer with `init`, or with the identity of its operation."""
    region = region_of(reducer, "T.reducer_init")
    op = _reduction_of(region, "T.reducer_init")
    fill(region, neutral(op, region.dtype) if init is None else init)


def reducer_update(target: Any, value: Any) -> None:
    """Combines a value into one element of a reducer."""
    region = region_of(target, "T.reducer_update")
    op = _reduction_of(region, "T.reducer_update")
    region.buffer.store(region.starts, combine(op, region.buffer.load(region.starts), convert(value, region.dtype)))


def finalize_reducer(reducer: Any, dst: Any = None, batch: int = 1, annotations: Any = None) -> None:
    """A reducer is up to date after each loop, so all that is left is the copy."""
    _reduction_of(region_of(reducer, "T.finalize_reducer"), "T.finalize_reducer")
    if dst is not None:
        move(reducer, dst, "T.finalize_reducer")


def _settle(body: list[Node], loop: statements.Parallel) -> None:
    """Takes the loop that ends `body`."""
    stores, position = [node for node in walk(loop.body) if isinstance(node, Store)], len(body) - 1
    reducers = list(dict.fromkeys(store.memory for store in stores if store.memory.reduction))
    plans = [_plan_reduction(loop, reducer) for reducer in reducers]
    if None in plans:
        remark(
            loop.at,
            "the points run one after another, since they do not combine into a reducer in one way",
            is_costly=True,
        )
        body[position] = loop.in_turn()
    elif reducers or not _become_copy(body, loop):
        for reducer, plan in zip(reducers, plans, strict=True):
            if plan:
                _reduce_after(body, loop, reducer, *plan)
        for store in stores:
            _check_conflict(loop, store)


def _axes_in(values: Sequence[Expr], loop: statements.Parallel) -> set[int]:
    """The axes along which the values may differ. The result of a branch or a loop may differ along any."""
    used = used_values(values, inner_only=True)
    own = {id(index) for index in loop.indices}
    varies = any(isinstance(part, Symbol) and not is_available(part) and id(part) not in own for part in used.values())
    return {at for at, index in enumerate(loop.indices) if varies or id(index) in used}


def _loads(roots: Sequence[Expr], memory: Memory) -> list[Load]:
    parts = used_values(roots, inner_only=True).values()
    return [part for part in parts if isinstance(part, Load) and part.memory is memory and not is_available(part)]


def _check_conflict(loop: statements.Parallel, store: Store) -> None:
    """Looks only at a store that every point makes."""
    unused = {at for at, extent in enumerate(loop.extents) if extent > 1} - _axes_in(store.indices, loop)
    if (
        store.add
        or store.memory.is_local
        or store.memory.layout
        or not unused
        or (position := _position(loop.body, store)) is None
    ):
        return
    parts = used_values([store.value], inner_only=True)
    indices = [loop.indices[axis] for axis in sorted(unused) if id(loop.indices[axis]) in parts]
    if indices or _loads(inputs_of(loop.body[: position + 1]), store.memory):
        raise CompileError(
            f"the points of T.Parallel are independent, but each value of "
            f"'{[*indices, loop.indices[min(unused)]][0]!r}' stores to the same element of {store.memory.name}",
            store.at,
            ["to combine values use T.reduce_sum, T.alloc_reducer or T.atomic_add, or loop with T.serial"],
        )
    others = [node for node in walk(loop.body) if isinstance(node, Store) and node.memory is store.memory]
    if unused & _axes_in([store.value], loop) or len(others) > 1:
        return
    # All store the same, so one does it, and the others use the value that they have.
    for load in walk(loop.body[position + 1 :]):
        if isinstance(load, Load) and load.memory is store.memory and all(map(are_equal, load.operands, store.indices)):
            load.op, load.operands = "copy", (store.value,)
    is_first = functools.reduce(lambda a, b: a & b, (loop.indices[axis] == 0 for axis in sorted(unused)))
    loop.body[position] = If(expression(is_first), [store], at=store.at)


def _position(body: Sequence[Node], node: Node) -> int | None:
    return next((at for at in reversed(range(len(body))) if body[at] is node), None)


def _uncast(value: Expr) -> Expr:
    """Through a conversion that a sum or a maximum of the stored type would not notice, rounding aside."""
    is_alike = value.op == "cast" and dtypes.is_float(value.dtype) and dtypes.is_float(value.operands[0].dtype)
    return value.operands[0] if is_alike else value


def _plan_reduction(loop: statements.Parallel, reducer: Memory) -> tuple[Any, ...] | None:
    """The operation and the indices with which the points update the reducer. Nothing if each has its own element."""
    stores = [node for node in walk(loop.body) if isinstance(node, Store) and node.memory is reducer]
    loads, indices = _loads(inputs_of(loop.body), reducer), stores[0].indices
    axes = [next((at for at, own in enumerate(loop.indices) if own is index), None) for index in indices]
    used = [axis for axis in axes if axis is not None]
    accesses = [*(store.indices for store in stores), *(load.operands for load in loads)]
    if len(set(used)) < len(used) or not all(all(map(are_equal, each, indices)) for each in accesses):
        return None
    if not all(axis is not None or is_available(index) for axis, index in zip(axes, indices, strict=True)):
        return None
    if len(used) == len(loop.extents):
        return ()
    others = [node for node in walk(loop.body) if isinstance(node, statements.Statement) and node not in stores]
    ops, terms = set(), [value for node in others for value in node.inputs()]
    for store in stores:
        update = _uncast(store.value)
        sides = update.operands[: 1 if update.op in ("sub", "first_max", "first_min") else 2]
        old = next((side for side in sides if any(_uncast(side) is load for load in loads)), None)
        if old is None or update.op not in _UPDATES or not _is_fresh(loop, _uncast(old), store):
            return None
        ops.add(_UPDATES[update.op])
        terms += [side for side in update.operands if side is not old] or [old]
    return (ops.pop(), indices, axes, loads) if len(ops) == 1 and not _loads(terms, reducer) else None


def _is_fresh(loop: statements.Parallel, load: Expr, store: Store) -> bool:
    """Whether the store is the first to its tile after the load, in the same block."""
    body = next(block for node in walk([loop]) for block in node.blocks() if _position(block, store) is not None)
    start = _position(body, load)
    between = walk(body[start : _position(body, store)])
    return start is not None and not any(isinstance(node, Store) and node.memory is store.memory for node in between)


def _reduce_after(
    body: list[Node], loop: statements.Parallel, reducer: Memory, op: str, indices: Any, axes: Any, loads: list[Load]
) -> None:
    """Gives each point an element of its own, and combines those after the loop."""
    position, used = _position(body, loop), sorted(axis for axis in axes if axis is not None)
    rest, kind = body[position:], reducer.dtype
    del body[position:]
    terms = tile(loop.extents, kind, "fragment", f"{reducer.name}_terms")
    fill(terms, neutral(op, kind))
    body += rest
    for store in (node for node in walk(loop.body) if isinstance(node, Store) and node.memory is reducer):
        store.memory, store.indices = terms, tuple(loop.indices)
    for load in loads:
        load.memory, load.operands = terms, tuple(loop.indices)
    for axis in sorted(set(range(len(loop.extents))) - set(used), reverse=True):
        whole = terms
        terms = tile(whole.shape[:axis] + whole.shape[axis + 1 :], kind, "fragment", f"{reducer.name}_part")
        reduce(whole, terms, next(name for name, own in REDUCTIONS.items() if own == op), axis, clear=True)

    def update(point: list[Any]) -> None:
        at = [index if axis is None else point[used.index(axis)] for axis, index in zip(axes, indices, strict=True)]
        reducer.store(at, combine(op, reducer.load(at), terms[tuple(point) or 0]))

    points([loop.extents[axis] for axis in used], update)


def _hoisted(value: Any) -> Expr | None:
    """Computed outside the loop that has just ended, if it is the same for all points and cannot fail."""
    for part in postorder([found := expression(value)], lambda part: () if is_available(part) else part.operands):
        can_fail = (
            isinstance(part, Apply) and part.is_pinned and not (isinstance(part, Load) and not part.memory.is_tile)
        )
        if not is_available(part) and (isinstance(part, Symbol) or can_fail):
            return None
    return recomputed(found, lambda part: part if is_available(part) else None)


def _offset_from(value: Any, minus: Any, loop: statements.Parallel) -> tuple[int | None, Expr] | None:
    """`value - minus` as at most one of the loop's indices, plus what is the same for all points."""
    whole = difference(value, minus, exact=True)
    for axis, index in [(None, 0), *enumerate(loop.indices)]:
        if (rest := _hoisted(difference(whole, index, exact=True))) is not None:
            return axis, rest
    return None


def _limits(condition: Any, loop: statements.Parallel) -> list[tuple[int, Any]] | None:
    """The condition as bounds that some of the loop's indices stay below."""
    if condition.choice is not None and not isinstance(condition.choice[2], Apply | Symbol) and not condition.choice[2]:
        left, right = (_limits(expression(part), loop) for part in condition.choice[:2])
        return None if left is None or right is None else left + right
    if condition.op not in ("lt", "le", "gt", "ge") or condition.operands[0].dtype not in ("index", "int32", "int64"):
        return None
    low, high = condition.operands if condition.op.startswith("l") else condition.operands[::-1]
    axis, rest = _offset_from(low, high, loop) or (None, 0)
    return None if axis is None else [(axis, int(condition.op.endswith("e")) - rest)]


def _box(memory: Memory, indices: Sequence[Expr], loop: statements.Parallel) -> tuple[Region, list[int]] | None:
    """What all the points address, and the axis along each of its long dimensions."""
    found = [offset for index in indices if (offset := _offset_from(index, 0, loop))]
    axes = [axis for axis, _ in found if axis is not None and loop.extents[axis] > 1]
    if len(found) < len(indices) or sorted(axes) != [axis for axis, size in enumerate(loop.extents) if size > 1]:
        return None
    extents = tuple(1 if axis is None else loop.extents[axis] for axis, _ in found)
    return Region(memory, tuple(start for _, start in found), extents), axes


def _become_copy(body: list[Node], loop: statements.Parallel) -> bool:
    position = len(body)
    if not _add_copy(body, loop):
        del body[position:]
        return False
    del body[position - 1]
    return True


def _add_copy(body: list[Node], loop: statements.Parallel) -> bool:
    conditions: list[Expr] = []
    work = list(filter(has_effects, loop.body))
    while len(work) == 1 and isinstance(branch := work[0], If) and not any(map(has_effects, branch.otherwise)):
        conditions, work = [*conditions, branch.condition], list(filter(has_effects, branch.then))
    if len(work) != 1 or not isinstance(store := work[0], Store) or (conditions and store.memory.is_tile):
        return False
    load = store.value.operands[0] if store.value.op == "cast" else store.value
    if load.choice is not None and store.memory.is_tile:
        condition, load, otherwise = load.choice
        if not isinstance(otherwise, Constant) or repr(otherwise.value) not in ("0", "0.0"):
            return False
        conditions = [condition]
    if not isinstance(load, Load) or is_available(load) or load.memory.pad is not None:
        return False
    if load.memory.is_tile == store.memory.is_tile or not converts_alike(load.memory, store.memory):
        return False
    if store.memory.halved is not None or load.memory.halved is not None or _loads(inputs_of(loop.body), store.memory):
        return False
    source, dest = _box(load.memory, load.operands, loop), _box(store.memory, store.indices, loop)
    limits = [_limits(condition, loop) for condition in conditions]
    if not source or not dest or source[1] != dest[1] or not source[1] or None in limits:
        return False
    (part, _), (window, axes) = (source, dest) if load.memory.is_tile else (dest, source)
    spans = zip(part.starts, part.extents, part.buffer.shape, strict=True)
    if conditions and any(not 0 <= at.low <= at.high <= size - length for at, length, size in spans):
        return False  # the condition may be what keeps the loop inside the tile
    extents = list(window.extents)
    for axis, bound in (limit for each in limits for limit in each or ()):
        if axis not in axes or isinstance(bound, Constant):
            return False
        dim = window.long_dims[axes.index(axis)]
        extents[dim] = binary("min", extents[dim], bound)
    window, position = Region(window.buffer, window.starts, tuple(extents)), len(body)
    move(*((part, window) if load.memory.is_tile else (window, part)), "T.Parallel", add=store.add)
    body[-1].at = store.at
    return isinstance(body[-1], Transfer) and all(isinstance(node, Expr) for node in body[position:-1])
