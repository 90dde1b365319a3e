"""TVM's way to reduce along a dimension of the threads, which TileLang's matrix-vector kernels use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilemlir.dialects.tile.threads import LANES
from tilemlir.language import threads
from tilemlir.language.allocation import tile
from tilemlir.language.buffers import region_of
from tilemlir.language.expressions import convert, expression, select
from tilemlir.language.places import refusal
from tilemlir.language.polynomials import are_equal
from tilemlir.language.tracing import current, in_kernel

_Reducer = tuple[Callable[[Any, Any], Any], Any]


def comm_reducer(combiner: Callable[[Any, Any], Any], identity: Sequence[Any]) -> _Reducer:
    """A function of two values and its identity, for `T.tvm_thread_allreduce`."""
    if len(identity) != 1:
        raise refusal(f"T.comm_reducer combines one value, not {len(identity)}; use T.shfl_xor for several")
    return combiner, identity[0]


@contextmanager
def attr(node: Any, attr_key: str, value: Any) -> Iterator[None]:
    """`with T.attr(reducer, "reduce_scope", value):` names the reducer of the `T.tvm_thread_allreduce` in it."""
    if attr_key != "reduce_scope":
        raise refusal(f"T.attr takes only the 'reduce_scope' of a T.comm_reducer; remove this '{attr_key}'")
    trace = current("T.attr")
    outer, trace.reducer = trace.reducer, node
    try:
        yield
    finally:
        trace.reducer = outer


def tvm_thread_allreduce(count: Any, value: Any, condition: Any, dst: Any, index: Any, dtype: Any = None) -> None:
    """Combines `value` over the threads that differ only in `index`, one of their bindings. Each gets it in `dst`."""
    reducer, dest = in_kernel("T.tvm_thread_allreduce").reducer, region_of(dst, "T.tvm_thread_allreduce")
    sizes, bindings = threads.get_thread_extents(), threads.get_thread_bindings()
    dim = next((dim for dim, binding in enumerate(bindings) if are_equal(binding, index)), None)
    if reducer is None or dim is None:
        raise refusal("T.tvm_thread_allreduce takes a T.get_thread_binding, and stands under a 'reduce_scope'")
    combine, identity = reducer
    total = convert(select(condition, value, identity), dest.dtype)
    stride, end = math.prod(sizes[:dim]), math.prod(sizes[: dim + 1])
    while stride < LANES and stride.bit_count() == 1 and end % (2 * stride) == 0:
        total, stride = convert(combine(total, threads.shfl_xor(total, stride)), dest.dtype), 2 * stride
    if stride < end:
        thread = threads.get_warp_idx(1)
        parts = tile((math.prod(sizes),), dest.dtype, "shared", "parts")
        parts[thread] = total
        threads.sync_threads()
        total, *others = (expression(parts[thread // end * end + thread % stride + at]) for at in range(0, end, stride))
        for other in others:
            total = convert(combine(total, other), dest.dtype)
    dest.buffer.store(dest.starts, total)
