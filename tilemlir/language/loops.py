"""Launches, loops and branches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from tilemlir.language import statements
from tilemlir.language.buffers import Load, Variable, coordinates
from tilemlir.language.dtypes import boolean, common_type, int32
from tilemlir.language.expressions import Constant, Scope, Symbol, binary, convert, integer, negation, plain
from tilemlir.language.places import here, refusal
from tilemlir.language.statements import Assign, For, If, Launch, Leave, Let, Statement, Store
from tilemlir.language.tracing import current, in_kernel

_MOST_UNROLLED = 128
_MOST_ROUNDS = 31
_POINTS_AT_A_TIME = 256


class Loop:
    """What a `for` statement iterates over. Its body runs once, on symbols, unless it is `unrolled`."""

    def __init__(self, enter: Callable[[], AbstractContextManager[Any]], unrolled: range | None = None) -> None:
        self.enter, self.unrolled = enter, unrolled

    def __iter__(self) -> Iterator[Any]:
        """Serves a function that was not rewritten."""
        if self.unrolled is not None:
            yield from self.unrolled
            return
        trace = current("a loop")
        trace.unfinished.append(here())
        with self.enter() as index:
            yield index
        trace.unfinished.pop()


def _index(scope: Scope, low: float, high: float, kind: Any = int32) -> Symbol:
    index = Symbol(None, kind, scope)
    index.low, index.high = low, max(low, high)
    return index


def one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _hint(value: Any) -> int | None:
    return int(value) if isinstance(value, int | Constant) and 0 < int(value) < 2**31 else None


class Kernel:
    """`with T.Kernel(nx, ny, threads=128) as (bx, by):` runs its body for each block of a grid."""

    def __init__(
        self, *blocks: Any, threads: Any = None, cluster_dims: Any = None, prelude: Any = None, name: Any = None
    ) -> None:
        if prelude is not None:
            raise refusal("T.Kernel takes no prelude of C code; edit kernel.source and use kernel.with_source")
        if not 1 <= len(blocks) <= 3:
            raise refusal(f"T.Kernel takes a grid of 1 to 3 sizes, not {len(blocks)}")
        self._grid = tuple(integer(size, "a grid's size") for size in blocks)
        self._threads = _hint(math.prod(threads) if isinstance(threads, tuple | list) else threads)
        dims = (
            () if cluster_dims is None else cluster_dims if isinstance(cluster_dims, tuple | list) else (cluster_dims,)
        )
        if not all(isinstance(size, int) and size > 0 for size in dims) or math.prod(dims[len(blocks) :]) != 1:
            raise refusal(f"cluster_dims takes a positive integer for each dimension of the grid, not {cluster_dims!r}")
        self._cluster_dims = (*dims, 1, 1)[: len(blocks)] if dims else ()
        self._stack = ExitStack()

    def __enter__(self) -> Any:
        trace = current("T.Kernel")
        if trace.launch is not None:
            raise refusal("a T.Kernel cannot stand inside another")
        trace.before_launch()
        launch = trace.add(Launch(self._grid, self._threads, self._cluster_dims))
        scope = self._stack.enter_context(trace.inside("T.Kernel", launch, launch.body))
        launch.indices = [_BlockIndex(None, int32, scope) for _ in self._grid]
        for index, size in zip(launch.indices, self._grid, strict=True):
            index.low, index.high = 0, max(0, size.high - 1)
        return one_or_all(launch.indices)

    def __exit__(self, *exception: Any) -> None:
        self._stack.close()


class _BlockIndex(Symbol):
    def __iter__(self) -> Iterator[Symbol]:
        """Allows `as (bx,)`."""
        yield self


def current_launch(what: str) -> Launch:
    launch = in_kernel(what).launch
    assert launch is not None
    return launch


def get_block_binding(dim: int = 0) -> Any:
    return [*get_block_bindings(), 0, 0][dim]


def get_block_bindings() -> list[Any]:
    return list(current_launch("T.get_block_binding").indices)


def get_block_extent(dim: int = 0) -> Any:
    return [*get_block_extents(), 1, 1][dim]


def get_block_extents() -> list[Any]:
    return [plain(size) for size in current_launch("T.get_block_extent").grid]


@contextmanager
def when(condition: Any) -> Iterator[None]:
    test = convert(condition, boolean)
    if isinstance(test, Constant) and test.value:
        yield
        return
    branch = current().add(If(test))
    with current().inside("branch", branch, branch.then):
        yield


@contextmanager
def counting(start: Any, stop: Any, step: Any = 1, stages: int | None = None) -> Iterator[Any]:
    trace = current("a loop")
    first, end, stride = (integer(value, "a loop's bound") for value in (start, stop, step))
    if isinstance(stride, Constant) and stride.value == 0:
        raise refusal("a loop's step cannot be 0")
    if stride.high < 0:
        first, stride = trace.name(first), trace.name(stride)
        with counting(0, binary("ceildiv", first - end, -stride), 1, stages) as trip:
            yield first + trip * stride
        return
    siblings = trace.blocks[-1].body
    loop = trace.add(For(first, end, stride, stages))
    with trace.inside("loop", loop, loop.body) as scope:
        loop.indices = [_index(scope, first.low, end.high - 1, common_type(first.dtype, end.dtype))]
        yield loop.indices[0]
    siblings[-1:-1] = _remove_leaves(loop)


@contextmanager
def repeating(condition: Callable[[], Any]) -> Iterator[None]:
    """The IR has only counted loops. So a `while` runs in rounds of 1, 2, 4, ... trips, until it has ended."""
    trace, running = current("a loop"), Variable(boolean, None)
    running.name = "running"
    running.assign(True, declares=True)
    with counting(0, _MOST_ROUNDS) as round, when(running):
        loop = trace.add(For(Constant(0, int32), 1 << round, Constant(1, int32)))
        with trace.inside("loop", loop, loop.body) as scope:
            loop.indices = [_index(scope, 0, math.inf)]
            with when(negation(condition())):
                trace.add(Leave(True))
            yield
        _remove_leaves(loop, running)


def _leaves(body: Sequence[Statement]) -> list[Leave]:
    return [statement for statement in statements.walk(body) if isinstance(statement, Leave)]


def _remove_leaves(loop: statements.Nest, running: Variable | None = None) -> list[Statement]:
    """Turns `break` and `continue` into flags that guard the rest. Returns what must come before the loop."""
    leaves = _leaves(loop.body)
    if not leaves:
        return []
    running, active = Variable(boolean, None) if running is None else running, Variable(boolean, None)
    running.name, active.name = "running", "active"
    yes, no = Constant(1, boolean), Constant(0, boolean)

    def guarded(body: list[Statement]) -> list[Statement]:
        for position, statement in enumerate(body):
            before, rest, at = body[:position], body[position + 1 :], statement.at
            if isinstance(statement, Leave):
                return [*before, *(Assign(flag, no, at=at) for flag in (active, running)[: 1 + statement.breaks])]
            if isinstance(statement, If) and _leaves([statement]):
                statement.then, statement.otherwise = guarded(statement.then), guarded(statement.otherwise)
                return [*before, statement, *([If(active, guarded(rest), at=at)] if rest else [])]
        return body

    loop.body[:] = [Assign(active, yes, True, at=loop.at), *guarded(loop.body)]
    if not any(leave.breaks for leave in leaves):
        return []
    loop.body[:] = [If(running, loop.body[:], at=loop.at)]
    return [Assign(running, yes, True, at=loop.at)]


@contextmanager
def points(extents: Sequence[Any]) -> Iterator[list[Any]]:
    """Runs the block for each point of a space, independently."""
    trace = in_kernel("T.Parallel")
    sizes = [trace.name(integer(extent, "the extent of T.Parallel")) for extent in extents]
    with ExitStack() as stack:
        if any(size.high <= 0 for size in sizes):
            stack.enter_context(when(False))
        offsets = [
            0 if math.isfinite(size.high) else stack.enter_context(counting(0, size, _POINTS_AT_A_TIME))
            for size in sizes
        ]
        most = [max(int(size.high), 1) if math.isfinite(size.high) else _POINTS_AT_A_TIME for size in sizes]
        loop = trace.add(statements.Parallel(tuple(most), trace.vector))
        with trace.inside("T.Parallel", loop, loop.body) as scope:
            loop.indices = [_index(scope, 0, count - 1) for count in most]
            for index in loop.indices:
                index.varies = True
            indices = [offset + index for offset, index in zip(offsets, loop.indices, strict=True)]
            inside: Any = True
            for index, size in zip(indices, sizes, strict=True):
                inside = inside if isinstance(size, Constant) else (index < size) & inside
            with when(inside):
                yield indices
        if breaking := next((leave for leave in _leaves(loop.body) if leave.breaks), None):
            raise refusal("the points of T.Parallel have no order, so there is no 'break'", ("it is here", breaking.at))
        _remove_leaves(loop)
        if not trace.in_parallel:
            _flatten(loop)


def _flatten(loop: statements.Parallel) -> None:
    """The IR has one level of parallel loops. An inner one joins the outer if it is all of it, or else runs in turn."""
    while loop.body and isinstance(inner := loop.body[-1], statements.Parallel):
        names = loop.body[:-1]
        stored = {each.memory for each in statements.walk(inner.body) if isinstance(each, Store)}
        assigned = {id(each.variable) for each in statements.walk(inner.body) if isinstance(each, Assign)}
        parts = [part for name in names for part in name.expressions()]
        if not all(isinstance(name, Let) for name in names) or any(
            id(part) in assigned or (isinstance(part, Load) and part.buffer in stored) for part in parts
        ):
            break
        loop.extents, loop.indices = loop.extents + inner.extents, loop.indices + inner.indices
        loop.body[-1:] = inner.body
    for block in [block for each in statements.walk([loop]) for block in each.blocks()]:
        block[:] = [in_turn(each) if isinstance(each, statements.Parallel) else each for each in block]


def in_turn(loop: statements.Parallel) -> Statement:
    """The same points, one after another."""
    body = loop.body
    for index, extent in reversed(list(zip(loop.indices, loop.extents, strict=True))):
        bounds = (Constant(bound, int32) for bound in (0, extent, 1))
        body = [For(next(bounds), next(bounds), next(bounds), indices=[index], body=body, at=loop.at)]
    return body[0]


def _bounds(start: Any, stop: Any, step: Any = None) -> tuple[Any, Any, Any]:
    first, end = (0, start) if stop is None else (start, stop)
    return first, end, 1 if step is None else step


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    """A loop with the arguments of `range`."""
    return Loop(lambda: counting(*_bounds(start, stop, step)))


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: Any = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    annotations: Any = None,
) -> Loop:
    """A loop whose loads run ahead by `num_stages` trips. With 0, the compiler picks. The rest are hints."""
    return Loop(lambda: counting(*_bounds(start, stop), _hint(num_stages)))


def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: Any = None,
    annotations: Any = None,
) -> Loop:
    """Like `serial`, but a short loop of known length is written out, and its index is a Python integer."""
    bounds = [plain(integer(bound, "a loop's bound")) for bound in _bounds(start, stop, step)]
    known = range(*bounds) if all(isinstance(bound, int) for bound in bounds) and bounds[2] else None
    return Loop(lambda: counting(*bounds), known if known is not None and len(known) <= _MOST_UNROLLED else None)


def grid(*extents: Any) -> Loop:
    """Serial loops, one inside another."""

    @contextmanager
    def enter() -> Iterator[Any]:
        with counting(0, math.prod(extents)) as trip:
            yield one_or_all(coordinates(trip, extents))

    return Loop(enter)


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

    @contextmanager
    def enter() -> Iterator[Any]:
        *leading, last = domain
        group = binary("max", 1, binary("min", group_size or 1, last)) if leading else 1
        shape = [binary("ceildiv", last, group), *leading, group]
        with counting(index, math.prod(shape), wave_size, _hint(num_stages)) as position:
            band, *outer, inner = coordinates(position, shape)
            column = band * group + inner
            is_whole = not leading or (isinstance(last, int) and isinstance(group, int) and last % group == 0)
            with when(is_whole or column < last):
                yield one_or_all([*outer, column])

    return Loop(enter)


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
    trace = current("T.loop_break")
    if not any(isinstance(block.owner, For | statements.Parallel) for block in trace.blocks):
        raise refusal("T.loop_break belongs in a loop")
    trace.add(Leave(True))
