"""Matrix products, reductions and scans."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.allocation import tile, variable_of
from tilemlir.language.buffers import Region, Scalars, coordinates, region_of, spell, view_of
from tilemlir.language.copies import each_element, each_point, move
from tilemlir.language.dtypes import boolean, dtype, float32, int32, is_float
from tilemlir.language.expressions import Constant, binary, convert
from tilemlir.language.loops import counting
from tilemlir.language.places import refusal
from tilemlir.language.statements import Fill, Gemm, Reduce, View
from tilemlir.language.tracing import current, in_block, in_kernel


class GemmWarpPolicy(enum.IntEnum):
    """A hint. The compiler deals the accumulator out to suit its other uses."""

    Square = 0
    FullRow = 1
    FullCol = 2


def _temporary(shape: tuple[Any, ...], kind: dtype, beside: Region, role: str, space: str = "fragment") -> Region:
    return region_of(tile(shape, kind, space, f"{beside.buffer.name or 'tile'}_{role}"), role)


def _whole(region: Region) -> View:
    view = view_of(region)
    assert view is not None
    return view


def _matrix_shape(region: Region) -> tuple[Any, ...]:
    long = tuple(region.shape[dim] for dim in region.long_dims)
    if len(long) > 2 or len(region.shape) < 2:
        raise refusal(f"T.gemm takes matrices, but {region.buffer.name} has the shape {spell(region.shape)} here")
    return long if len(long) == 2 else region.shape[-2:]


def _factors(a: Region, b: Region) -> tuple[View, View]:
    """Of one type, except that the two fp8 types may be mixed."""
    for region in (a, b):
        if region.dtype != dtypes.int8 and not (is_float(region.dtype) and region.dtype.bits <= 32):
            raise refusal(
                f"T.gemm multiplies floats of up to 32 bits or int8, but {region.buffer.name} holds {region.dtype}"
            )
    if a.dtype.bits == b.dtype.bits == 8 and is_float(a.dtype) == is_float(b.dtype):
        return _factor(a, a.dtype), _factor(b, b.dtype)
    kind = dtypes.common_type(a.dtype, b.dtype)
    return _factor(a, kind), _factor(b, kind)


def _factor(region: Region, kind: dtype) -> View:
    shape, view = _matrix_shape(region), view_of(region, 2)
    if view is not None and view.tile.stored == dtypes.stored_type(kind, in_tile=True):
        return view
    staged = _temporary(shape, kind, region, "factor", "shared")
    move(region, staged, "T.gemm")
    return _whole(staged)


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    mbar: Any = None,
    unit_flag_ctrl: Any = None,
    annotations: Any = None,
) -> None:
    """`C += A @ B`, or with `clear_accum` `C = A @ B`. `policy` and what follows `clear_accum` are hints."""
    trace, (a, b, c) = in_block("T.gemm"), (region_of(each, "T.gemm") for each in (A, B, C))
    flag = convert(clear_accum, boolean)
    clear = None if isinstance(flag, Constant) and not flag.value else flag
    factors, shape, total = _factors(a, b), _matrix_shape(c), view_of(c, 2)
    if total is not None:
        if c.dtype in (dtypes.float16, dtypes.bfloat16):
            total.tile.stored = float32  # no matrix unit of ours accumulates in less
        trace.add(Gemm(*factors, total, bool(transpose_A), bool(transpose_B), clear))
        return
    staged = _temporary(shape, float32 if is_float(c.dtype) else int32, c, "sum")
    if not isinstance(clear, Constant):
        move(c, staged, "T.gemm")
    trace.add(Gemm(*factors, _whole(staged), bool(transpose_A), bool(transpose_B), clear))
    move(staged, c, "T.gemm")


COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "max": lambda a, b: binary("max", a, b),
    "min": lambda a, b: binary("min", a, b),
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
}
REDUCTIONS = {"sum": "add", "abssum": "add", "absmax": "max", **{kind: kind for kind in COMBINE if kind != "add"}}


def neutral(kind: str, element: dtype) -> Constant:
    """The value that changes no result."""
    low, high = (-math.inf, math.inf) if is_float(element) else dtypes.limits(element)
    return Constant({"max": low, "min": high, "bitand": -1}.get(kind, 0), element)


def _axis(region: Region, dim: Any, what: str) -> int:
    """A slice's dimensions are counted as its buffer's are."""
    if not isinstance(dim, int) or not -len(region.shape) <= dim < len(region.shape):
        raise refusal(f"{what} has no dimension {dim!r} in the shape {spell(region.shape)}")
    return dim % len(region.shape)


def _set_each(dest: Region, value: Callable[[list[Any]], Any]) -> None:
    with each_point([dest.shape[dim] for dim in dest.long_dims]) as point:
        dest.buffer.store(dest.indices(point), value(point))


def _at(region: Region, point: list[Any]) -> Any:
    return region.buffer.load(region.indices(point))


def _was_just_made_neutral(view: View | None, kind: str) -> bool:
    last = next(reversed(current().blocks[-1].body), None)
    if view is None or not isinstance(last, Fill) or last.dest.tile is not view.tile or last.dest.starts:
        return False
    return isinstance(last.value, Constant) and last.value.value == neutral(kind, view.tile.dtype).value


def reduce(
    buffer: Any, out: Any, reduce_type: str, dim: int, clear: bool, batch: int = 1, annotations: Any = None
) -> None:
    """Reduces `buffer` along `dim` into `out`. Without `clear`, what `out` held takes part."""
    what = f"T.reduce_{reduce_type}"
    if reduce_type not in REDUCTIONS:
        raise refusal(f"there is no reduction {reduce_type!r}; there are {', '.join(REDUCTIONS)}")
    trace, source, dest, kind = in_kernel(what), region_of(buffer, what), region_of(out, what), REDUCTIONS[reduce_type]
    axis = _axis(source, dim, what)
    rest = source.shape[:axis] + source.shape[axis + 1 :] or (1,)
    if not all(isinstance(size, int) for size in (*source.shape, *dest.shape)):
        raise refusal(f"{what} needs sizes that are known when compiling, not {spell(source.shape)}")
    if [size for size in rest if size != 1] != [size for size in dest.shape if size != 1]:
        raise refusal(
            f"{what} of {spell(source.shape)} along dimension {axis} gives {spell(rest)}, "
            f"but {dest.buffer.name} has the shape {spell(dest.shape)}"
        )
    is_wide = any(each.dtype == dtypes.uint32 or each.dtype.bits > 32 for each in (source, dest))
    if kind.startswith("bit") or is_wide or isinstance(source.buffer, Scalars) or isinstance(dest.buffer, Scalars):
        _fold(source, dest, axis, reduce_type, bool(clear))
        return
    in_block(what)
    working = float32 if is_float(source.dtype) or is_float(dest.dtype) else int32
    view = view_of(source, len(source.shape))
    is_plain = is_float(source.dtype) if working == float32 else source.dtype in (dtypes.int8, int32)
    if view is None or not is_plain or reduce_type.startswith("abs"):
        terms = _temporary(source.shape, working, source, "terms")
        take = abs if reduce_type.startswith("abs") else operator.pos
        _set_each(terms, lambda point: take(convert(_at(source, point), working)))
        view = _whole(terms)
    result = view_of(dest, len(rest))
    clear = bool(clear) or _was_just_made_neutral(result, kind)
    is_plain = is_float(dest.dtype) if working == float32 else dest.dtype in (dtypes.int8, int32)
    if clear and is_plain and result is not None and result.shape == rest and result.tile is not view.tile:
        trace.add(Reduce(kind, view, result, axis))
        return
    part = _temporary(rest, working, dest, "part")
    trace.add(Reduce(kind, view, _whole(part), axis))
    _set_each(dest, lambda point: _at(part, point) if clear else COMBINE[kind](_at(dest, point), _at(part, point)))


@contextmanager
def _lines(region: Region, axis: int, dest: Region) -> Iterator[tuple[list[Any], Callable[[Region, Any], Any]]]:
    """Runs the block for each line along `axis`. Gives its point, and a way to the indices of a position on it."""
    across = [dim for dim in region.long_dims if dim != axis]
    with each_element([region.shape[dim] for dim in across], dest.buffer) as point:

        def indices(like: Region, position: Any) -> Any:
            coordinate = {**dict(zip(across, point, strict=True)), axis: position}
            return like.indices([coordinate[dim] for dim in region.long_dims])

        yield point, indices


def _fold(source: Region, dest: Region, axis: int, reduce_type: str, clear: bool) -> None:
    """Walks along each line, for what `tile.reduce` cannot do."""
    combine, take = COMBINE[REDUCTIONS[reduce_type]], abs if reduce_type.startswith("abs") else operator.pos
    with _lines(source, axis, dest) as (point, indices):
        total = variable_of(dest.dtype, init=take(source.buffer.load(indices(source, 0))))
        with counting(1, source.shape[axis]) as position:
            total.assign(combine(total, take(source.buffer.load(indices(source, position)))))
        dest.buffer.store(dest.indices(point), total if clear else combine(_at(dest, point), total))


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
        if nan_propagate:
            raise refusal("a maximum or minimum skips NaN; to see one, also take T.reduce_sum of T.isnan")
        reduce(buffer, out, reduce_type, dim, clear)

    reduction.__name__ = reduction.__qualname__ = f"reduce_{reduce_type}"
    return reduction


reduce_sum, reduce_max, reduce_min = map(_reduction, ("sum", "max", "min"))
reduce_abssum, reduce_absmax = map(_reduction, ("abssum", "absmax"))
reduce_bitand, reduce_bitor, reduce_bitxor = map(_reduction, ("bitand", "bitor", "bitxor"))


def _scan(what: str, kind: str, src: Any, dst: Any, dim: int, reverse: bool) -> None:
    in_block(what)
    source, dest = region_of(src, what), region_of(src if dst is None else dst, what)
    axis, length = _axis(source, dim, what), source.shape[_axis(source, dim, what)]
    if [source.shape[d] for d in source.long_dims] != [dest.shape[d] for d in dest.long_dims]:
        raise refusal(f"{what} of {spell(source.shape)} cannot be stored in {spell(dest.shape)}")
    # Each line is walked by one worker, which may only address any element of a shared tile.
    lines = _temporary(source.shape, dest.dtype, dest, "lines", "shared")
    move(source, lines, what)
    with _lines(lines, axis, lines) as (_, indices):
        total = variable_of(dest.dtype, init=lines.buffer.load(indices(lines, length - 1 if reverse else 0)))
        with counting(1, length) as step:
            at = indices(lines, length - 1 - step if reverse else step)
            total.assign(COMBINE[kind](total, lines.buffer.load(at)))
            lines.buffer.store(at, total)
    move(lines, dest, what)


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    """The running sums along `dim`, each including its own element. Without `dst`, in place."""
    _scan("T.cumsum", "add", src, dst, dim, reverse)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Any = None) -> None:
    _scan("T.cummax", "max", src, dst, dim, reverse)


def _over_elements(buffer: Any, what: str, combine: Callable[[Any, Any], Any], start: bool) -> Any:
    in_kernel(what)
    region, found = region_of(buffer, what), variable_of(boolean, init=start)
    sizes = [region.shape[dim] for dim in region.long_dims]
    with counting(0, math.prod(sizes)) as position:
        found.assign(combine(found, convert(_at(region, coordinates(position, sizes) if sizes else []), boolean)))
    return current().name(found)


def any_of(buffer: Any) -> Any:
    return _over_elements(buffer, "T.any_of", operator.or_, False)


def all_of(buffer: Any) -> Any:
    return _over_elements(buffer, "T.all_of", operator.and_, True)
