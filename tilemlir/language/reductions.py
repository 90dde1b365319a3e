"""Reductions and scans."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.buffers import Region, Scalars, coordinates, region_of, spell, variable, view_of
from tilemlir.language.copies import each_element, move, temporary, whole
from tilemlir.language.dtypes import boolean, dtype, int32, is_float
from tilemlir.language.expressions import Constant, Expr, Symbol, binary, convert, expression, operand, select
from tilemlir.language.loops import count
from tilemlir.language.places import refusal
from tilemlir.language.promotion import holding_type
from tilemlir.language.statements import Fill, MultiReduce, Reduce, Scan, Statement, View
from tilemlir.language.tracing import current, in_block, in_kernel

REDUCTIONS = {
    **{"sum": "add", "abssum": "add", "max": "max", "absmax": "max", "min": "min"},
    **{"bitand": "and", "bitor": "or", "bitxor": "xor"},
}
"""The operation that each combines two values by."""
_Combiner = Callable[..., Sequence[Any]]
"""Takes one element of each operand and then another, and gives one of each."""


def neutral(op: str, element: dtype) -> Constant:
    """The value that changes no result."""
    low, high = (-math.inf, math.inf) if is_float(element) else dtypes.limits(element)
    if element == dtypes.float8_e4m3fn:
        low, high = -dtypes.largest_float(element), dtypes.largest_float(element)
    return Constant({"max": low, "min": high, "and": -1}.get(op, 0), element)


def combine(op: str, a: Any, b: Any, nan_propagate: bool = False) -> Any:
    kind = holding_type(operand(a), operand(b))
    x, y = (convert(side, kind) if op in ("max", "min") else side for side in (a, b))
    found = binary(op, x, y)
    return select(x != x, x, select(y != y, y, found)) if nan_propagate and is_float(kind) else found


def _working_type(source: dtype, dest: dtype) -> dtype:
    """It has 64 bits if either has, and otherwise 32."""
    bits = max(source.bits, dest.bits, 32)
    if is_float(source) or is_float(dest):
        return dtypes.float64 if dtypes.float64 in (source, dest) else dtypes.float32
    return dtype(f"{'u' * (dtypes.is_unsigned(source) and source.bits >= 32)}int{bits}")


def axis_of(region: Region, dim: Any, what: str) -> int:
    """A slice's dimensions are counted as its buffer's are."""
    if not isinstance(dim, int | Constant) or not -len(region.shape) <= dim < len(region.shape):
        raise refusal(f"{what} has no dimension {dim!r} in the shape {spell(region.shape)}")
    if not all(isinstance(size, int) and size > 0 for size in region.shape):
        raise refusal(f"{what} needs sizes that are positive and known when compiling, not {spell(region.shape)}")
    return int(dim) % len(region.shape)


def _reduced(buffer: Any, out: Any, dim: Any, what: str) -> tuple[Region, Region, int, tuple[int, ...]]:
    """The source, the destination, the axis, and the shape of the result."""
    in_kernel(what)
    source, dest = region_of(buffer, what), region_of(out, what)
    axis = axis_of(source, dim, what)
    rest = source.shape[:axis] + source.shape[axis + 1 :] or (1,)
    if not all(isinstance(size, int) for size in dest.shape) or [size for size in rest if size != 1] != dest.lengths:
        raise refusal(
            f"{what} of {spell(source.shape)} along dimension {axis} gives {spell(rest)}, "
            f"but {dest.buffer.name} has the shape {spell(dest.shape)}"
        )
    return source, dest, axis, rest


def _set_each(dest: Region, value: Callable[[list[Any]], Any]) -> None:
    each_element(dest.lengths, dest.buffer, lambda point: dest.store(point, value(point)))


def _computed(source: Region, kind: dtype, role: str, value: Callable[[list[Any]], Any]) -> View:
    made = temporary(source.shape, kind, source, role)
    _set_each(made, value)
    return whole(made)


def _is_private(*regions: Region) -> bool:
    """Whether the work is one point's own, which goes an element at a time."""
    return current().scope.in_parallel or any(isinstance(region.buffer.root, Scalars) for region in regions)


def _fold(
    source: Region, dest: Region, axis: int, take: _Combiner, combiner: _Combiner, finish: Callable[..., Any]
) -> None:
    """Walks along each line. `take` gets an element and its position, and `finish` the point and the totals."""
    lines = replace(source, axes=(*(dim for dim in source.long_dims if dim != axis), axis))

    def line(point: list[Any]) -> None:
        totals = [variable(first.dtype, first) for first in take(lines.load([*point, 0]), 0)]

        def step(position: Any) -> None:
            found = combiner(*map(expression, totals), *take(lines.load([*point, position]), position))
            for total, value in zip(totals, found, strict=True):
                total.assign(value)

        count(1, source.shape[axis], 1, step)
        dest.store(point, finish(point, *totals))

    each_element(dest.lengths, dest.buffer, line)


def _reduce_by(combiner: _Combiner, sources: Sequence[View], axis: int, parts: Sequence[Region]) -> None:
    arguments = [Symbol(None, part.dtype) for part in (*parts, *parts)]
    scope = current().open("combiner", [])
    results = [convert(value, part.dtype) for value, part in zip(combiner(*arguments), parts, strict=True)]
    current().close(scope)
    current().add(MultiReduce(tuple(sources), tuple(map(whole, parts)), axis, arguments, results))


def _was_just_made_neutral(view: View | None, op: str) -> bool:
    last = next((node for node in reversed(current().scope.body) if isinstance(node, Statement)), None)
    if view is None or not isinstance(last, Fill) or last.dest.tile is not view.tile or last.dest.starts:
        return False
    return isinstance(last.value, Constant) and last.value.value == neutral(op, view.tile.dtype).value


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int,
    clear: bool,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Any = None,
) -> None:
    """Reduces `buffer` along `dim` into `out`. Without `clear`, what `out` held takes part."""
    if reduce_type not in REDUCTIONS:
        raise refusal(f"there is no reduction {reduce_type!r}; there are {', '.join(REDUCTIONS)}")
    source, dest, axis, rest = _reduced(buffer, out, dim, f"T.reduce_{reduce_type}")
    op, working, is_absolute = REDUCTIONS[reduce_type], _working_type(source.dtype, dest.dtype), "abs" in reduce_type
    keeps_nan = bool(nan_propagate) and op in ("max", "min") and is_float(working)
    result, has_op = view_of(dest, len(rest)), op in ("add", "max", "min") and not keeps_nan
    # A float's maximum has no neutral value, since that of NaN alone is NaN.
    has_neutral = source.dtype == dest.dtype if not is_float(working) else op == "add" and is_float(dest.dtype)
    clear = bool(clear) or (has_neutral and not is_absolute and _was_just_made_neutral(result, op))

    def take(value: Any) -> Expr:
        return expression((abs if is_absolute else operator.pos)(convert(value, working)))

    def combiner(a: Any, b: Any) -> list[Any]:
        return [combine(op, a, b, keeps_nan)]

    def finish(point: list[Any], total: Any) -> Any:
        return total if clear else combine(op, dest.load(point), total, keeps_nan)

    if _is_private(source, dest):
        _fold(source, dest, axis, lambda value, position: [take(value)], combiner, finish)
        return
    view = view_of(source, len(source.shape))
    is_plain = is_float(source.dtype) == is_float(working) and source.dtype != boolean and not is_absolute
    if view is None or not is_plain or not (has_op or view.tile.stored == working):
        view = _computed(source, working, "terms", lambda point: take(source.load(point)))
    is_direct = is_float(dest.dtype) if is_float(working) else boolean != dest.dtype in (working, source.dtype)
    if has_op and clear and is_direct and result and result.shape == rest and result.tile is not view.tile:
        current().add(Reduce(op, view, result, axis))
        return
    part = temporary(rest, working, dest, "part")
    if has_op:
        current().add(Reduce(op, view, whole(part), axis))
    else:
        _reduce_by(combiner, [view], axis, [part])
    _set_each(dest, lambda point: finish(point, part.load(point)))


def _reduction(reduce_type: str) -> Callable[..., None]:
    def reduction(
        buffer: Any,
        out: Any,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Any = None,
    ) -> None:
        """Reduces `buffer` along `dim` into `out`. Without `clear`, what `out` held takes part."""
        reduce(buffer, out, reduce_type, dim, clear, nan_propagate=nan_propagate)

    reduction.__name__ = reduction.__qualname__ = f"reduce_{reduce_type}"
    return reduction


reduce_sum, reduce_max, reduce_min = map(_reduction, ("sum", "max", "min"))
reduce_abssum, reduce_absmax = map(_reduction, ("abssum", "absmax"))
reduce_bitand, reduce_bitor, reduce_bitxor = map(_reduction, ("bitand", "bitor", "bitxor"))


def _reduce_to_position(what: str, beats: Any, buffer: Any, out: Any, dim: int, nan_propagate: bool) -> None:
    source, dest, axis, rest = _reduced(buffer, out, dim, what)
    if is_float(dest.dtype) or dtypes.limits(dest.dtype)[1] < source.shape[axis] - 1:
        raise refusal(f"{what} gives positions up to {source.shape[axis] - 1}, which {dest.dtype} cannot hold")
    working = _working_type(source.dtype, source.dtype)

    def combiner(a: Any, a_at: Any, b: Any, b_at: Any) -> list[Any]:
        wins, loses = beats(a, b), beats(b, a)
        if is_float(working):
            only_a, only_b = (a != a) & (b == b), (b != b) & (a == a)
            wins, loses = (wins | only_a, loses | only_b) if nan_propagate else (wins | only_b, loses | only_a)
        takes_a = wins | (~loses & (a_at < b_at))
        return [select(takes_a, a, b), select(takes_a, a_at, b_at)]

    if _is_private(source, dest):
        _fold(source, dest, axis, lambda x, at: [convert(x, working), int32(at)], combiner, lambda point, x, at: at)
        return
    values = view_of(source, len(source.shape))
    if values is None or values.tile.stored != working:
        values = _computed(source, working, "terms", source.load)
    own = source.long_dims.index(axis) if axis in source.long_dims else None
    positions = _computed(source, int32, "positions", lambda point: 0 if own is None else point[own])
    parts = [temporary(rest, working, dest, "value"), temporary(rest, int32, dest, "position")]
    _reduce_by(combiner, [values, positions], axis, parts)
    move(parts[1], dest, what)


def reduce_argmax(buffer: Any, out: Any, dim: int = -1, nan_propagate: bool = False) -> None:
    """The position of the first largest element along `dim`. A NaN loses, or with `nan_propagate` wins."""
    _reduce_to_position("T.reduce_argmax", operator.gt, buffer, out, dim, nan_propagate)


def reduce_argmin(buffer: Any, out: Any, dim: int = -1, nan_propagate: bool = False) -> None:
    """The position of the first smallest element along `dim`. A NaN loses, or with `nan_propagate` wins."""
    _reduce_to_position("T.reduce_argmin", operator.lt, buffer, out, dim, nan_propagate)


def _scan(what: str, op: str, src: Any, dst: Any, dim: int, reverse: bool) -> None:
    trace, source, dest = in_block(what), region_of(src, what), region_of(src if dst is None else dst, what)
    axis, working = axis_of(source, dim, what), _working_type(source.dtype, dest.dtype)
    if not all(isinstance(size, int) for size in dest.shape) or source.lengths != dest.lengths:
        raise refusal(f"{what} of {spell(source.shape)} cannot be stored in {spell(dest.shape)}")
    a, b = view_of(source, len(source.shape)), view_of(dest, len(source.shape))
    is_plain = boolean != source.dtype == dest.dtype or (is_float(source.dtype) and is_float(dest.dtype))
    if a and b and a.shape == b.shape and is_plain and (a.tile is not b.tile or not (a.starts or b.starts)):
        trace.add(Scan(op, a, b, axis, bool(reverse)))
        return
    lines = temporary(source.shape, working, dest, "lines")
    move(source, lines, what)
    trace.add(Scan(op, whole(lines), whole(lines), axis, bool(reverse)))
    move(lines, dest, what)


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    """The running sums along `dim`, each including its own element. Without `dst`, in place."""
    _scan("T.cumsum", "add", src, dst, dim, reverse)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    """Like `T.cumsum`, but gives the running maxima."""
    _scan("T.cummax", "max", src, dst, dim, reverse)


def _over_elements(buffer: Any, what: str, op: str) -> Expr:
    in_kernel(what)
    region, found = region_of(buffer, what), variable(boolean, neutral(op, boolean))
    sizes = [binary("max", size, 0) for size in region.lengths]

    def step(position: Any) -> None:
        found.assign(binary(op, found, convert(region.load(coordinates(position, sizes) if sizes else []), boolean)))

    count(0, math.prod(sizes), 1, step)
    return expression(found)


def any_of(buffer: Any) -> Any:
    """Whether any element of a buffer or a slice is true."""
    return _over_elements(buffer, "T.any_of", "or")


def all_of(buffer: Any) -> Any:
    """Whether every element of a buffer or a slice is true."""
    return _over_elements(buffer, "T.all_of", "and")
