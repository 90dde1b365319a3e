"""Copies, fills and atomic adds. What the tile dialect has no one op for goes element by element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tilemlir.diagnostics import remark
from tilemlir.language import dtypes
from tilemlir.language.buffers import Buffer, Element, Memory, Region, Reshaped, Scalars, region_of, spell, view_of
from tilemlir.language.expressions import Constant, Expr, Named, binary, convert, expression, integer
from tilemlir.language.loops import counting, points
from tilemlir.language.places import here, refusal
from tilemlir.language.polynomials import are_equal
from tilemlir.language.statements import Fill, Move, Transfer, View
from tilemlir.language.tracing import current, in_block, in_kernel


@contextmanager
def each_point(extents: Sequence[Any]) -> Iterator[list[Any]]:
    if not extents:
        yield []
        return
    with points(extents) as point:
        yield point


def _is_tensor(region: Region) -> bool:
    return isinstance(region.buffer, Memory) and not region.buffer.is_tile


def _spread(region: Region, other: Region) -> Region:
    """Where `region` has one index, it is a corner, and takes the extent of `other`. The last dimensions pair up."""
    theirs = (*[1] * len(region.extents), *other.shape)[-len(region.extents) :]
    return replace(region, extents=tuple(b if a is None else a for a, b in zip(region.extents, theirs, strict=True)))


def _paired(source: Region, dest: Region, what: str) -> tuple[Region, Region]:
    """The two, with as many dimensions longer than 1 each."""
    shapes = spell(source.shape), spell(dest.shape)
    if len(source.long_dims) == len(dest.long_dims):
        return source, dest
    for a, b in ((source, dest), (_squeezed(source), _squeezed(dest))):
        for pair in ((_spread(source, b), dest), (source, _spread(dest, a)), (_spread(source, b), _spread(dest, a))):
            if len(pair[0].long_dims) == len(pair[1].long_dims):
                return pair
    raise refusal(f"{what} cannot pair {shapes[0]} of {source.buffer.name} with {shapes[1]} of {dest.buffer.name}")


def _squeezed(region: Region) -> Region:
    return replace(region, extents=tuple(region.shape[dim] for dim in region.long_dims))


def _extents(source: Region, dest: Region, what: str) -> list[Any]:
    """How much is copied along each long dimension. As in TileLang, the tile decides where both sizes are known."""
    extents = []
    for a, b in zip(_squeezed(source).extents, _squeezed(dest).extents, strict=True):
        if not (isinstance(a, int) and isinstance(b, int)):
            extents.append(a if are_equal(a, b) else binary("min", a, b))
        elif a == b or _is_tensor(source) == _is_tensor(dest):
            extents.append(min(a, b))
        else:
            extents.append(b if _is_tensor(source) else a)
        if isinstance(a, int) and isinstance(b, int) and a != b:
            pairing = f"{spell(source.shape)} of {source.buffer.name} with {spell(dest.shape)} of {dest.buffer.name}"
            if a > b and _is_tensor(source) == _is_tensor(dest):
                raise refusal(f"{what} cannot pair {pairing}: the destination is too small")
            remark(here(), f"{what} pairs {pairing}, and moves {extents[-1]} along the dimension where they differ")
    return extents


def _resized(region: Region, extents: Sequence[Any]) -> Region:
    sizes = dict(zip(region.long_dims, extents, strict=True))
    return replace(region, extents=tuple(sizes.get(dim, 1) for dim in range(len(region.starts))))


def converts_alike(source: Buffer, dest: Buffer) -> bool:
    """Whether `tile.copy`, which sees the stored types and rounds to an integer, does what a cast does."""
    if not (isinstance(source, Memory) and isinstance(dest, Memory)):
        return False
    if source.words > 1 or dest.words > 1:
        return False
    if source.dtype == dest.dtype:
        return True
    if dtypes.is_float(source.dtype):
        return dtypes.is_float(dest.dtype)
    return source.dtype == source.stored and (dtypes.is_float(dest.dtype) or dest.dtype == dest.stored)


def _tensor_dims(view: View, window: Region) -> tuple[int, ...] | None:
    """The dimension of the tensor for each of the view. One of size 1 takes any that keeps the order."""
    long, dims, bound = list(window.long_dims), [], len(window.starts)
    for size in reversed(view.shape):
        dim = bound - 1 if size == 1 else long.pop()
        if dim < 0 or dim in long or dim >= bound:
            return None
        dims.append(bound := dim)
    return tuple(reversed(dims))


def _transfer(part: Region, window: Region, extents: Sequence[Any], loads: bool, **options: Any) -> bool:
    """Records one `tile.copy` between part of a tile and a window of a tensor, if one can do it."""
    tensor = window.buffer
    assert isinstance(tensor, Memory)
    sizes = _squeezed(part).extents
    if not all(isinstance(size, int) for size in sizes):
        if loads or not all(isinstance(part.starts[dim], Constant) for dim in part.long_dims):
            return False
        room = [part.buffer.shape[dim] - int(part.starts[dim]) for dim in part.long_dims]
        sizes = tuple(size if isinstance(size, int) else most for size, most in zip(sizes, room, strict=True))
        if 1 in sizes:
            return False
    elif not loads and not any(isinstance(extent, Expr) for extent in extents):
        sizes = tuple(extents)
    views = (view_of(_resized(part, sizes), rank) for rank in (None, *range(len(part.starts), 0, -1)))
    view, dims = next(((v, dims) for v in views if v and (dims := _tensor_dims(v, window))), (None, None))
    if view is None or dims is None:
        return False
    bounds = {
        dim: extent
        for dim, extent, own in zip(window.long_dims, extents, _squeezed(part).extents, strict=True)
        if isinstance(extent, Expr)
        and not (isinstance(own, int) and are_equal(window.starts[dim] + window.shape[dim], tensor.shape[dim]))
    }
    limits = [integer(bounds.get(dim, size), "") for dim, size in zip(dims, view.shape, strict=True)] if bounds else []
    if loads and options.get("pad") is None:
        options["pad"] = tensor.pad
    current().add(Transfer(view, tensor, window.starts, dims, tuple(limits), loads, **options))
    return True


def move(src: Any, dst: Any, what: str, add: bool = False, cache: str | None = None, pad: float | None = None) -> None:
    trace = in_kernel(what)
    source, dest = _paired(region_of(src, what), region_of(dst, what), what)
    extents = _extents(source, dest, what)
    if 0 in [extent for extent in extents if isinstance(extent, int)]:
        return
    is_element = all(extent is None for extent in (*source.extents, *dest.extents))
    if not trace.in_parallel and not is_element and converts_alike(source.buffer, dest.buffer):
        if _is_tensor(source) and not _is_tensor(dest) and not add:
            if _transfer(dest, source, extents, True, cache=cache, pad=pad):
                return
        elif _is_tensor(dest) and not _is_tensor(source):
            if _transfer(source, dest, extents, False, cache=cache, add=add):
                return
        elif not add:
            for rank in (None, max(len(extents), 1)):
                a, b = view_of(_resized(source, extents), rank), view_of(_resized(dest, extents), rank)
                if a and b and a.shape == b.shape:
                    trace.add(Move(a, b))
                    return
    if pad is not None:
        raise refusal("pad_value needs a copy of a fixed shape from a tensor to a tile")
    for side in (source.buffer, dest.buffer):
        if isinstance(side, Reshaped) and not side.is_tile and not is_element:
            remark(here(), f"{what} goes element by element, since {side.name} is a reshaped tensor")
    with each_element(extents, dest.buffer) as point:
        dest.buffer.store(dest.indices(point), source.buffer.load(source.indices(point)), add)


@contextmanager
def each_element(extents: Sequence[Any], dest: Buffer) -> Iterator[list[Any]]:
    """Variables are not shared out among points, so they are written in turn."""
    if not isinstance(dest, Scalars) or not extents:
        with each_point(extents) as point:
            yield point
        return
    with counting(0, extents[0]) as index, each_element(extents[1:], dest) as rest:
        yield [index, *rest]


def _cache_hint(eviction_policy: Any, l2_cache_ctrl: Any) -> str | None:
    control = str(l2_cache_ctrl).lower()
    if eviction_policy == "evict_first" or control.startswith("notalloc"):
        return "stream"
    return "keep" if eviction_policy == "evict_last" or control in ("normal_lv", "normal_pers") else None


def copy(
    src: Any,
    dst: Any,
    *,
    transpose: bool = False,
    pad_value: Any = None,
    coalesced_width: Any = None,
    disable_tma: bool = False,
    eviction_policy: Any = None,
    prefer_instruction: Any = None,
    l2_cache_ctrl: Any = None,
    unit_flag_ctrl: Any = None,
    loop_layout: Any = None,
    annotations: Any = None,
) -> None:
    """Copies between tiles and tensors, converting the elements. Either side may be a slice, or a corner `A[i, j]`.

    Outside a tensor, reads give `pad_value` or 0, and writes are dropped. The keywords after it are hints.
    """
    if transpose:
        _copy_transposed(src, dst)
    else:
        pad = None if pad_value is None else float(expression(pad_value))
        move(src, dst, "T.copy", cache=_cache_hint(eviction_policy, l2_cache_ctrl), pad=pad)


def _copy_transposed(src: Any, dst: Any) -> None:
    trace, source, dest = in_kernel("T.transpose"), region_of(src, "T.transpose"), region_of(dst, "T.transpose")
    if not source.long_dims:
        source = _spread(source, replace(dest, extents=dest.shape[::-1]))
    if not dest.long_dims:
        dest = _spread(dest, replace(source, extents=source.shape[::-1]))
    a, b = _squeezed(source).extents, _squeezed(dest).extents
    if len(a) > 2 or len(a) != len(b) or not all(map(are_equal, a, b[::-1])):
        raise refusal(f"the transpose of {spell(source.shape)} does not have the shape {spell(dest.shape)}")
    part, window = (dest, source) if _is_tensor(source) else (source, dest)
    view = view_of(part, 2) if len(a) == 2 and not trace.in_parallel else None
    if view and isinstance(window.buffer, Memory) and _is_tensor(window) and converts_alike(source.buffer, dest.buffer):
        trace.add(Transfer(view, window.buffer, window.starts, tuple(window.long_dims[::-1]), (), window is source))
        return
    with each_point(b) as point:
        dest.buffer.store(dest.indices(point), source.buffer.load(source.indices(point[::-1])))


def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    _copy_transposed(src, dst)


def dual_copy(src: Any, dst: Any, *, unit_flag_ctrl: Any = None, l2_cache_ctrl: Any = 0) -> None:
    """Copies between a whole and its two halves, of which each of an Ascend's two vector cores has one."""
    trace, regions = in_block("T.dual_copy"), [region_of(src, "T.dual_copy"), region_of(dst, "T.dual_copy")]
    splits = [
        (half, whole, dim)
        for half, whole in (regions, regions[::-1])
        for dim in range(len(half.shape))
        if len(half.shape) <= 2
        and all(isinstance(size, int) for size in (*half.shape, *whole.shape))
        and [whole.shape[d] for d in whole.long_dims]
        == [n for n in (size * (1 + (d == dim)) for d, size in enumerate(half.shape)) if n != 1]
    ]
    if not splits:
        shapes = " and ".join(spell(region.shape) for region in regions)
        raise refusal(f"T.dual_copy needs one side to be half of the other, by rows or by columns, not {shapes}")
    half, whole, dim = splits[0]
    view, loads = view_of(half), half is regions[1]
    if view is None or view.starts or view.tile.halved not in (None, dim):
        raise refusal("the smaller side of T.dual_copy must be a whole tile, halved in the same way each time")
    view.tile.halved = dim
    joined = View(view.tile, tuple(size * (1 + (d == dim)) for d, size in enumerate(view.shape)))
    if isinstance(whole.buffer, Memory) and _is_tensor(whole) and (dims := _tensor_dims(joined, whole)):
        trace.add(Transfer(joined, whole.buffer, whole.starts, dims, (), loads, cache=_cache_hint(None, l2_cache_ctrl)))
    elif other := view_of(whole, len(joined.shape)):
        trace.add(Move(other, joined) if loads else Move(joined, other))
    else:
        raise refusal("the larger side of T.dual_copy must be a slice of a tensor or of a tile")


def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    """Sets every element of a tile, or of a slice."""
    trace, region = in_kernel("T.fill"), region_of(buffer, "T.fill")
    scalar = trace.name(convert(value, region.dtype))
    if not trace.in_parallel and (view := view_of(region)):
        trace.add(Fill(view, scalar))
    elif isinstance(region.buffer, Scalars) and buffer is region.buffer:
        for variable in region.buffer.variables:
            variable.assign(scalar)
    else:
        with each_element(_squeezed(region).extents, region.buffer) as point:
            region.buffer.store(region.indices(point), scalar)


def clear(buffer: Any, annotations: Any = None) -> None:
    fill(buffer, 0)


def atomic_add(
    dst: Any,
    value: Any,
    memory_order: Any = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Any = None,
) -> None:
    """Adds a scalar or a tile to elements that other blocks or points may add to as well."""
    if return_prev:
        raise refusal("T.atomic_add cannot return the value from before; no block may read what another writes")
    if memory_order not in (None, "relaxed"):
        raise refusal(f"T.atomic_add is relaxed, not {memory_order!r}; order work across blocks with a second T.Kernel")
    dest = region_of(dst, "T.atomic_add")
    is_corner = isinstance(value.value if isinstance(value, Named) else value, Element) and bool(dest.long_dims)
    if isinstance(value, Buffer | Region) or is_corner:
        move(value, dest, "T.atomic_add", add=True)
        return
    with each_point(_squeezed(dest).extents) as point:
        dest.buffer.store(dest.indices(point), value, add=True)


def _atomic_add_run(dst: Any, value: Any, count: int) -> None:
    source, dest = (region_of(side, f"T.atomic_addx{count}") for side in (value, dst))
    run = (*[1] * (len(dest.starts) - 1), count)
    move(source, replace(dest, extents=run), f"T.atomic_addx{count}", add=True)


def atomic_addx2(dst: Any, value: Any) -> None:
    _atomic_add_run(dst, value, 2)


def atomic_addx4(dst: Any, value: Any) -> None:
    _atomic_add_run(dst, value, 4)


def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    eviction_policy: Any = None,
    annotations: Any = None,
) -> None:
    """Fills `col` with tile (`nhw_step`, `c_step`) of the matrix of patches of `img`, whose shape is (N, H, W, C)."""
    if not (isinstance(img, Buffer) and len(img.shape) == 4 and isinstance(col, Buffer) and len(col.shape) == 2):
        raise refusal("T.im2col takes a whole tensor of shape (N, H, W, C) and a whole tile of rank 2")
    channels = img.shape[3]
    height, width = ((size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1 for size in img.shape[1:3])
    with points(col.shape) as (i, j):
        row, column = nhw_step * col.shape[0] + i, c_step * col.shape[1] + j
        y = row // width % height * stride + column // (kernel * channels) * dilation - pad
        x = row % width * stride + column // channels % kernel * dilation - pad
        col[i, j] = img[row // (height * width), y, x, column % channels]
