"""Launches and loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from tilemlir.diagnostics import remark, warn
from tilemlir.language import dtypes, exits
from tilemlir.language.branches import choose
from tilemlir.language.buffers import coordinates
from tilemlir.language.carrying import Attempt, end_points, trace_loop
from tilemlir.language.expressions import Constant, Expr, Symbol, binary, plain, select, truth
from tilemlir.language.places import ignore_hints, refusal
from tilemlir.language.polynomials import halved, integer, is_even
from tilemlir.language.statements import (
    Effect,
    For,
    HalfStore,
    If,
    Launch,
    Parallel,
    Store,
    While,
    inputs_of,
    used_values,
)
from tilemlir.language.tracing import Node, Scope, current, in_kernel, places_own_barriers, walk

_MOST_UNROLLED, _USUAL_THREADS = 128, 128
_MOST_POINTS, _POINTS_AT_A_TIME = 2**16, 256
_STAGES_LIKE_A_STEP = 16
"""`T.Pipelined(0, K, 32)` looks like `range(0, K, 32)`, but means 32 stages in TileLang."""
Body = Callable[[Any], None]


@dataclass(frozen=True, eq=False)
class Loop:
    """What a `for` statement iterates over. `run` traces a body, unless it is `unrolled` over its `known` range."""

    run: Callable[[Body], Any]
    known: range | None = None
    unrolled: bool = False
    construct: str = "loop"
    bounds: Sequence[Any] = ()

    def __reversed__(self) -> Any:
        if not self.bounds:
            return iter(self)
        first, end, step = self.bounds
        return _range(
            first + (binary("ceildiv", end - first, step) - 1) * step, first - step, -step, None, self.unrolled
        )

    def __iter__(self) -> Iterator[Any]:
        """Serves comprehensions, `enumerate` and their like."""
        if self.known is None:
            raise refusal("this loop can only be the whole of a 'for' statement, in a function whose source Python has")
        return (Constant(value, dtypes.index) for value in self.known)


def _index(scope: Scope, low: float, high: float) -> Symbol:
    index = Symbol(None, dtypes.index, scope)
    index.low, index.high = low, max(low, high)
    scope.indices.append(index)
    return index


def one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _hint(value: Any) -> int | None:
    return int(value) if isinstance(value, int | Constant) and 0 < int(value) < 2**31 else None


class Kernel:
    """`with T.Kernel(nx, ny, threads=128) as (bx, by):` runs its body for each block of a grid."""

    def __init__(
        self,
        *blocks: Any,
        threads: Any = None,
        cluster_dims: Any = None,
        two_cta: Any = None,
        prelude: Any = None,
        name: Any = None,
    ) -> None:
        if prelude is not None:
            current("T.Kernel").add_source(prelude)
        if len(blocks := blocks or (1,)) > 3:
            raise refusal(f"T.Kernel takes a grid of 1 to 3 sizes, not {len(blocks)}")
        self._grid = tuple(integer(size, "a grid's size") for size in blocks)
        shape = tuple(threads) if isinstance(threads, tuple | list) else (threads,)
        self._threads = None if threads is None else _hint(math.prod(shape))
        self._thread_shape = tuple(map(int, shape)) if self._threads else (_USUAL_THREADS,)
        dims = (
            () if cluster_dims is None else cluster_dims if isinstance(cluster_dims, tuple | list) else (cluster_dims,)
        )
        if not all(isinstance(size, int) and size > 0 for size in dims) or math.prod(dims[len(blocks) :]) != 1:
            raise refusal(f"cluster_dims takes a positive integer for each dimension of the grid, not {cluster_dims!r}")
        self._cluster_dims = (*dims, 1, 1)[: len(blocks)] if dims else ()
        self._two_cta = None if two_cta is None else bool(two_cta)

    def __enter__(self) -> Any:
        trace = current("T.Kernel")
        if trace.scope.launch is not None:
            raise refusal("a T.Kernel cannot stand inside another")
        trace.before_launch()
        launch = trace.add(Launch(self._grid, self._threads, self._cluster_dims, self._two_cta))
        self._scope = trace.open("T.Kernel", launch.body)
        self._scope.launch, launch.thread_shape = launch, self._thread_shape
        launch.syncs_tiles = not places_own_barriers.get()
        trace.levels.append(exits.Level(trace, "T.Kernel"))
        launch.indices = [_BlockIndex(None, dtypes.index, self._scope) for _ in self._grid]
        for index, size in zip(launch.indices, self._grid, strict=True):
            index.low, index.high = 0, max(0, size.high - 1)
        return one_or_all(launch.indices)

    def __exit__(self, kind: Any, *exception: Any) -> None:
        current().levels.pop()
        if kind is None:
            current().close(self._scope)


class _BlockIndex(Symbol):
    def __iter__(self) -> Iterator[Symbol]:
        """Allows `as (bx,)`."""
        yield self


def current_launch(what: str) -> Launch:
    launch: Launch = in_kernel(what).scope.launch
    return launch


def get_block_binding(dim: int = 0) -> Any:
    """This block's index along one dimension of the grid."""
    return [*get_block_bindings(), 0, 0][dim]


def get_block_bindings() -> list[Any]:
    """This block's index along each dimension of the grid."""
    return list(current_launch("T.get_block_binding").indices)


def get_block_extent(dim: int = 0) -> Any:
    """The number of blocks along one dimension of the grid."""
    return [*get_block_extents(), 1, 1][dim]


def get_block_extents() -> list[Any]:
    """The number of blocks along each dimension of the grid."""
    return [plain(size) for size in current_launch("T.get_block_extent").grid]


def count(start: Any, stop: Any, step: Any, body: Body, stages: int | None = None, may_pair: bool = True) -> None:
    """Traces `for i in range(start, stop, step): body(i)`."""
    first, end, stride = (integer(value, "a loop's bound") for value in (start, stop, step))
    if stride.low == stride.high == 0:
        raise refusal("a loop's step cannot be 0")
    if stride.low < 0:
        trips = binary("ceildiv", *((first - end, -stride) if stride.high < 0 else (end - first, stride)))
        count(0, trips, 1, lambda trip: body(first + trip * stride), stages)
        return
    if (has_trips := truth(first < end)) is False:
        return

    def trip(attempt: Attempt) -> None:
        attempt.loop.indices = [_index(attempt.scope, first.low, end.high - 1)]
        if is_even(first) and is_even(stride):
            current().even[id(attempt.loop.indices[0])] = attempt.loop.indices[0]
        body(attempt.loop.indices[0])

    attempt = trace_loop(lambda: For(first, end, stride, stages=stages), trip)
    running = attempt.ends.get(current().levels[-1].running)
    may_pair &= running is None and stride.low == stride.high == 1
    if may_pair and _axis_of_halves(attempt.loop.body, attempt.loop.indices) is not None and is_even(end - first):
        attempt.discard()
        pair = _in_pairs(lambda point: body(first + point[0]), 0)
        count(0, halved(end - first)[0], 1, lambda trip: pair([trip]), stages, may_pair=False)
        return
    if running is not None:
        (index,) = attempt.loop.indices
        attempt.carry(index, first, index + stride)
        _run_while(attempt, has_trips, select(running.value, index.sources[1] < end, False))
    attempt.finish(has_trips is True)


def _run_while(attempt: Attempt, first: Any, following: Any) -> None:
    attempt.replace(While(attempt.carry(Symbol("running", dtypes.boolean, attempt.scope), first, following)))


def repeat(first: Any, trip: Callable[[], Any]) -> None:
    """Traces a `while` loop whose condition is `first` at first, and then what `trip` gives."""
    conditions: list[Any] = []
    attempt = trace_loop(lambda: While(first), lambda attempt: conditions.append(trip()))
    _run_while(attempt, first, conditions[-1])
    running = attempt.ends.get(current().levels[-1].running)
    attempt.finish(
        first is True, ends_by_break=first is True and running is not None and running.value is conditions[-1]
    )


def points(extents: Sequence[Any], body: Callable[[list[Any]], Any], loses_names: bool = True) -> Parallel | None:
    """Traces `body` for each point of a space, independently. Gives the loop, if that is the one statement made."""
    sizes = [integer(extent, "the extent of T.Parallel") for extent in extents]
    if not sizes:
        body([])
    if not sizes or not all(size.high > 0 for size in sizes):
        return None
    position = len(siblings := current().scope.body)
    traced: list[Any] = []

    def once(point: list[Any]) -> None:
        traced[:] = point
        body(point)

    loop = _points_from([], sizes, once, loses_names)
    if (axis := _axis_of_halves(siblings[position:], traced)) is None or not is_even(sizes[axis]):
        return loop
    del siblings[position:]
    sizes[axis] = halved(sizes[axis])[0]
    return _points_from([], sizes, _in_pairs(body, axis), loses_names)


def _in_pairs(body: Callable[[list[Any]], Any], axis: int) -> Callable[[list[Any]], None]:
    def both(point: list[Any]) -> None:
        for half in (0, 1):
            body([at * 2 + half if dim == axis else at for dim, at in enumerate(point)])

    return both


def _axis_of_halves(made: Sequence[Node], point: Sequence[Any]) -> int | None:
    """The axis whose index chooses the half of a byte that is stored."""
    halves = [node.half for node in walk(made) if isinstance(node, HalfStore)]
    used = used_values([half for half in halves if isinstance(half, Expr)])
    own = [[part for part in used_values([at]).values() if isinstance(part, Symbol)] for at in point] if used else []
    return max((axis for axis, parts in enumerate(own) if any(id(part) in used for part in parts)), default=None)


def _points_from(offsets: list[Any], sizes: list[Expr], body: Any, loses_names: bool) -> Parallel | None:
    """A dimension with no small bound is taken some points at a time."""
    trace = in_kernel("T.Parallel")
    is_whole = [isinstance(size, Constant) or size.high <= _MOST_POINTS for size in sizes]
    if len(offsets) < len(sizes):

        def rest(offset: Any) -> Any:
            return _points_from([*offsets, offset], sizes, body, loses_names)

        if is_whole[len(offsets)]:
            return _points_from([*offsets, 0], sizes, body, loses_names)
        count(0, sizes[len(offsets)], _POINTS_AT_A_TIME, rest)
        return None
    most = tuple(int(size.high) if whole else _POINTS_AT_A_TIME for size, whole in zip(sizes, is_whole, strict=True))
    siblings, position = trace.scope.body, len(trace.scope.body)
    loop = trace.add(Parallel(most, trace.vector))
    scope = trace.open("T.Parallel", loop.body)
    loop.indices = [_index(scope, 0, extent - 1) for extent in most]
    indices = [offset + index for offset, index in zip(offsets, loop.indices, strict=True)]
    inside: Any = True
    for index, size in zip(indices, sizes, strict=True):
        inside = (index < size) & inside
    choose(inside, lambda: body(indices))
    end_points(scope, loses_names)
    if trace.scope.in_parallel:
        return None
    _flatten(loop)
    for store in (node for node in walk(loop.body) if isinstance(node, Store)):
        is_divided = store.memory.reduction is not None and not all(is_whole)
        if store.memory.is_tile and (store.add or is_divided):
            remark(
                store.at,
                f"the points run one after another, since they add to the tile {store.memory.name}",
                is_costly=True,
            )
            siblings[position] = loop.in_turn()
            return None
    return loop


def has_effects(node: Node) -> bool:
    return not all(isinstance(each, Expr | If) for each in walk([node]))


def _flatten(loop: Parallel) -> None:
    """The IR has one level of parallel loops. An inner one joins the outer if it is all of it, or else runs in turn."""
    while len(work := list(filter(has_effects, loop.body))) == 1 and isinstance(inner := work[0], Parallel):
        before = loop.body[: loop.body.index(inner)]
        stored = {id(node.memory) for node in walk(inner.body) if isinstance(node, Store | Effect)}
        used = used_values(inputs_of(loop.body), inner_only=True)
        if any(id(node) in used and id(getattr(node, "memory", node)) in stored for node in walk(before)):
            break
        loop.extents, loop.indices, loop.body[:] = loop.extents + inner.extents, loop.indices + inner.indices, before
        loop.body += inner.body
    for block in [block for node in walk([loop]) for block in node.blocks()]:
        block[:] = [node.in_turn() if isinstance(node, Parallel) else node for node in block]


def _range(start: Any, stop: Any, step: Any = None, stages: int | None = None, unrolls: bool = False) -> Loop:
    first, end = (0, start) if stop is None else (start, stop)
    bounds = [plain(integer(bound, "a loop's bound")) for bound in (first, end, 1 if step is None else step)]
    known = range(*bounds) if all(isinstance(bound, int) for bound in bounds) and bounds[2] else None
    unrolled = unrolls and known is not None and not known[_MOST_UNROLLED:]
    return Loop(lambda body: count(bounds[0], bounds[1], bounds[2], body, stages), known, unrolled, bounds=bounds)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    """A loop with the arguments of `range`."""
    return _range(start, stop, step)


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: Any = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    annotations: Any = None,
    *,
    step: Any = None,
) -> Loop:
    """A loop whose loads run ahead by `num_stages` trips. With 0, the compiler picks. The rest are hints."""
    ignore_hints(order=order, stage=stage, sync=sync, group=group)
    if stop is not None and step is None and (_hint(num_stages) or 0) >= _STAGES_LIKE_A_STEP:
        warn(
            f"T.Pipelined's third argument is num_stages, so this loop steps by 1; for a step, write step={num_stages}"
        )
    return _range(start, stop, step, _hint(num_stages))


def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: Any = None,
    annotations: Any = None,
) -> Loop:
    """Like `serial`, but a short loop of known length is written out, so Python can use its index as a number."""
    return _range(start, stop, step, unrolls=True)


def _sizes(extents: Sequence[Any]) -> list[Any]:
    return [size if size.low >= 0 else binary("max", size, 0) for size in (integer(each, "a size") for each in extents)]


def grid(*extents: Any) -> Loop:
    """Serial loops, one inside another."""
    sizes = _sizes(extents)
    return Loop(lambda body: count(0, math.prod(sizes), 1, lambda trip: body(one_or_all(coordinates(trip, sizes)))))


def Persistent(
    domain: Sequence[Any],
    wave_size: Any,
    index: Any,
    group_size: Any = 8,
    num_stages: Any = 0,
    *,
    annotations: Any = None,
) -> Loop:
    """The points of `domain` that fall to worker `index` of `wave_size`.

    The last dimension is cut into groups of `group_size`, and all points of one group come before the next.
    """
    if not isinstance(domain, tuple | list) or not domain:
        raise refusal("T.Persistent takes a list of sizes, such as [rows, columns]")
    *leading, last, step = _sizes([*domain, wave_size])
    group = binary("max", 1, binary("min", integer(group_size or 1, "group_size"), last)) if leading else 1
    shape = [binary("ceildiv", last, group), *leading, group]

    def visit(body: Body, position: Any) -> None:
        band, *outer, inner = coordinates(position, shape)
        column = band * group + inner
        choose(truth(last % group == 0) is True or column < last, lambda: body(one_or_all([*outer, column])))

    return Loop(lambda body: count(index, math.prod(shape), step, lambda at: visit(body, at), _hint(num_stages)))


@contextmanager
def _vector_style(style: str) -> Iterator[None]:
    trace = in_kernel("a vector function")
    before, trace.vector = trace.vector, style
    try:
        yield
    finally:
        trace.vector = before


def SimtVF(threads: Any = 128, latency: int = 0) -> AbstractContextManager[None]:
    """Asks an Ascend 950 to run the `T.Parallel` loops of the block on SIMT threads."""
    return _vector_style("simt")


def SimdVF(latency: int = 0, lanes: int = 128) -> AbstractContextManager[None]:
    """Asks an Ascend 950 to run the `T.Parallel` loops of the block on its SIMD unit."""
    return _vector_style("simd")


def loop_break() -> None:
    """`break`, as a call."""
    exits.leave("break")
