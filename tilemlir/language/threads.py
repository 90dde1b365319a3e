"""Code that each thread runs: its index, barriers, and what the lanes of a warp do together."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilemlir.dialects.tile.threads import LANES, MOST_THREADS
from tilemlir.language import exits
from tilemlir.language.allocation import tile
from tilemlir.language.copies import copy
from tilemlir.language.dtypes import boolean, dtype, index, int32, int64, is_float, uint32, uint64
from tilemlir.language.expressions import Apply, Expr, Symbol, binary, convert, expression, plain, select
from tilemlir.language.loops import current_launch
from tilemlir.language.maths import popcount, reinterpret
from tilemlir.language.places import refusal
from tilemlir.language.polynomials import integer
from tilemlir.language.reductions import reduce
from tilemlir.language.statements import Barrier, GridBarrier
from tilemlir.language.tracing import current, in_block, in_kernel

_ALL = 2**LANES - 1


def _thread(what: str) -> Symbol:
    """The thread's number in its block. From here on, the kernel has exactly the threads that it asks for."""
    launch, trace = current_launch(what), current()
    if launch.thread is None:
        if not 1 <= (count := math.prod(launch.thread_shape)) <= MOST_THREADS:
            raise refusal(f"{what} needs a T.Kernel of 1 to {MOST_THREADS} threads, not {count}")
        scope = next(scope for scope in trace.scope.outwards() if scope.construct == "T.Kernel")
        launch.thread = Symbol(None, index, scope)
        launch.thread.low, launch.thread.high = 0, count - 1
        trace.wanting_arrays |= {launch.at} if launch.has_scalars else set()
    return launch.thread


def get_thread_extents() -> list[int]:
    """The number of threads along each of three dimensions."""
    return [*current_launch("T.get_thread_extents").thread_shape, 1, 1][:3]


def get_thread_extent(dim: int = 0) -> int:
    """The number of threads along one dimension of the block."""
    return get_thread_extents()[dim]


def get_thread_binding(dim: int = 0) -> Any:
    """This thread's index along one dimension of the block."""
    thread, sizes = _thread("T.get_thread_binding"), get_thread_extents()
    inner = thread // math.prod(sizes[:dim])
    return inner if math.prod(sizes[dim + 1 :]) == 1 else inner % sizes[dim]


def get_thread_bindings() -> list[Any]:
    """This thread's index along each of three dimensions."""
    return [get_thread_binding(dim) for dim in range(3)]


def get_lane_idx(warp_size: Any = None) -> Any:
    """This thread's position in its warp."""
    return _thread("T.get_lane_idx") % (warp_size or LANES)


def get_warp_idx(warp_size: Any = None) -> Any:
    """The position of this thread's warp in the block."""
    return _thread("T.get_warp_idx") // (warp_size or LANES)


def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> Any:
    """The position of this thread's warpgroup in the block."""
    return get_warp_idx(warp_size) // (warps_per_group or 4)


def shuffle_elect(thread_extent: int) -> Any:
    """True in the first thread of each group of that many, or with 0 of the block."""
    thread = _thread("T.shuffle_elect")
    return (thread % thread_extent if thread_extent else thread) == 0


def thread_return() -> None:
    """Ends this thread's part in the kernel."""
    in_kernel("T.thread_return")
    exits.leave("T.thread_return")


def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """Waits for the block's threads. After it, each sees what the others have written."""
    trace = in_kernel("T.sync_threads")
    if trace.scope.in_parallel:
        raise refusal("the points of a T.Parallel or T.vectorized have no order, so no barrier can stand among them")
    count, number = None if arrive_count is None else int(arrive_count), plain(barrier_id)
    trace.add(Barrier(None, count, number if isinstance(number, int) else None))


def sync_grid() -> None:
    """Waits for all blocks. After it, each sees what the others have written."""
    in_block("T.sync_grid").add(GridBarrier())


def sync_warp(mask: Any = None) -> None:
    """Waits for the lanes of the mask. After it, each sees what the others have written."""
    in_kernel("T.sync_warp").add(Barrier(_mask(_ALL if mask is None else mask)))


def async_copy(src: Any, dst: Any, **hints: Any) -> None:
    """A `T.copy`, which the compiler starts early and waits for where its data is first needed."""
    copy(src, dst, **hints)


def _mask(mask: Any) -> Expr:
    return convert(integer(mask, "a mask of lanes"), int32)


def _together(op: str, *operands: Expr) -> Expr:
    _thread(f"a {op}")
    return Apply(op, int32, *operands, pinned=True)


def _words(value: Expr) -> list[Expr]:
    kind = int64 if value.dtype == index else value.dtype
    bits = reinterpret(value, dtype(f"int{kind.bits}")) if is_float(kind) else convert(value, kind)
    return [convert(word, int32) for word in ([bits, bits >> 32] if kind.bits == 64 else [bits])]


def _shuffled(value: Any, lane: Any, mask: Any) -> Expr:
    given = expression(value)
    sent = convert(given, int32) if given.dtype == index and given.low >= -(2**31) and given.high < 2**31 else given
    low, *high = (_together("shuffle", _mask(mask), word, convert(lane, int32)) for word in _words(sent))
    bits = convert(high[0], int64) << 32 | convert(convert(low, uint32), int64) if high else low
    if is_float(given.dtype):
        return expression(reinterpret(convert(bits, dtype(f"int{given.dtype.bits}")), given.dtype))
    return convert(bits, given.dtype)


def _is_whole(width: Any) -> bool:
    return isinstance(known := plain(width), int) and known == LANES


def _place(width: Any) -> tuple[Any, Any]:
    """The thread's lane, and its place in its group of `width` lanes."""
    if isinstance(known := plain(width), int) and known not in (1, 2, 4, 8, 16, 32):
        raise refusal(f"a shuffle's width is a power of two up to {LANES}, not {known}")
    return (lane := get_lane_idx()), lane & width - 1


def shfl_sync(value: Any, srcLane: Any, width: Any = LANES, mask: Any = _ALL) -> Expr:
    """The value that lane `srcLane` of this thread's group of `width` lanes has."""
    lane, place = _place(width)
    source = integer(srcLane, "a lane")
    return _shuffled(value, source if _is_whole(width) else lane - place + (source & width - 1), mask)


def shfl_xor(value: Any, delta: Any, width: Any = LANES, mask: Any = _ALL) -> Expr:
    """The value of lane `lane ^ delta`. As in CUDA, a lane can read an earlier group but not a later one."""
    lane, place = _place(width)
    source = lane ^ integer(delta, "a lane") & LANES - 1
    return _shuffled(value, source if _is_whole(width) else select(source < lane - place + width, source, lane), mask)


def shfl_down(value: Any, delta: Any, width: Any = LANES, mask: Any = _ALL) -> Expr:
    """The value of the lane `delta` after this one in its group of `width`, or its own if there is none."""
    (lane, place), step = _place(width), integer(delta, "a lane") & LANES - 1
    return _shuffled(value, select(place + step < width, lane + step, lane), mask)


def shfl_up(value: Any, delta: Any, width: Any = LANES, mask: Any = _ALL) -> Expr:
    """The value of the lane `delta` before this one in its group of `width`, or its own if there is none."""
    (lane, place), step = _place(width), integer(delta, "a lane") & LANES - 1
    return _shuffled(value, select(place >= step, lane - step, lane), mask)


def _warp_reduction(op: str) -> Callable[[Any], Expr]:
    def warp_reduce(value: Any) -> Expr:
        """Combines the values of a warp's 32 lanes, and gives each of them the result."""
        total = expression(value)
        for step in (16, 8, 4, 2, 1):
            total = expression(binary(op, total, shfl_xor(total, step)))
        return total

    return warp_reduce


warp_reduce_sum, warp_reduce_max, warp_reduce_min = map(_warp_reduction, ("add", "max", "min"))
warp_reduce_bitand, warp_reduce_bitor = map(_warp_reduction, ("and", "or"))


def ballot_sync(predicate: Any, mask: Any = _ALL) -> Expr:
    """A bit for each lane of the mask in which the predicate holds."""
    return convert(convert(_together("ballot", _mask(mask), convert(predicate, boolean)), uint32), uint64)


def any_sync(predicate: Any, mask: Any = _ALL) -> Expr:
    """1 if the predicate holds in any lane of the mask, and otherwise 0."""
    return convert(ballot_sync(predicate, mask) != 0, int32)


def all_sync(predicate: Any, mask: Any = _ALL) -> Expr:
    """1 if the predicate holds in every lane of the mask, and otherwise 0."""
    return convert(ballot_sync(~convert(predicate, boolean), mask) == 0, int32)


def activemask() -> Expr:
    """A bit for each lane of the warp that reaches this call with this one."""
    return convert(convert(_together("active_lanes"), uint32), uint64)


def first_set_bit(value: Any) -> Expr:
    """The position of the lowest bit that is set, counted from 1; 0 if there is none."""
    bits = expression(value)
    return select(bits == 0, int32(0), convert(popcount(bits ^ (bits - 1)), int32))


def match_any_sync(value: Any, mask: Any = _ALL) -> Expr:
    """A bit for each lane of the mask that has the same value as this one."""
    low, *high = (_together("match", _mask(mask), word) for word in _words(expression(value)))
    return convert(low & high[0] if high else low, uint32)


def match_all_sync(value: Any, mask: Any = _ALL) -> Expr:
    """A bit for each lane of the mask if all of them have the same value, and otherwise 0."""
    lanes = convert(ballot_sync(True, mask), uint32)
    return select(match_any_sync(value, mask) == lanes, lanes, uint32(0))


def syncthreads_count(predicate: Any) -> Expr:
    """A barrier that also counts the threads in which the predicate holds."""
    thread = _thread("T.syncthreads_count")
    votes, total = tile((int(thread.high) + 1,), int32, "shared", "votes"), tile((1,), int32, "fragment", "votes")
    votes[:] = 0
    votes[thread] = convert(predicate, boolean)
    reduce(votes, total, "sum", 0, clear=True)
    return expression(total[0])


def syncthreads_or(predicate: Any) -> Expr:
    """A barrier that gives 1 if the predicate holds in any thread, and otherwise 0."""
    return convert(syncthreads_count(predicate) != 0, int32)


def syncthreads_and(predicate: Any) -> Expr:
    """A barrier that gives 1 if the predicate holds in every thread, and otherwise 0."""
    return convert(syncthreads_count(~convert(predicate, boolean)) == 0, int32)
