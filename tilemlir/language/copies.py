"""Copies and fills. What the tile dialect has no one op for goes element by element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tilemlir.diagnostics import remark
from tilemlir.language import dtypes
from tilemlir.language.allocation import tile
from tilemlir.language.buffers import (
    Buffer,
    Element,
    Memory,
    Region,
    Reshaped,
    Scalars,
    Spaced,
    coordinates,
    flat_index,
    is_one,
    region_of,
    spell,
    view_of,
)
from tilemlir.language.expressions import Constant, Expr, binary, convert, expression, plain, select, truth
from tilemlir.language.loops import count, points
from tilemlir.language.packing import Coded
from tilemlir.language.places import here, ignore_hints, refusal
from tilemlir.language.polynomials import are_equal, difference, integer
from tilemlir.language.statements import Fill, Move, Transfer, View
from tilemlir.language.tracing import current, in_block, in_kernel

_MOST_STAGED_BYTES, _MOST_STAGED_SCALARS = 32 * 1024, 64


def temporary(shape: Sequence[Any], kind: dtypes.dtype, beside: Region, role: str, space: str = "fragment") -> Region:
    return region_of(tile(tuple(shape), kind, space, f"{beside.buffer.name or 'tile'}_{role}"), role)


def whole(region: Region) -> View:
    view = view_of(region)
    assert view is not None
    return view


def each_element(extents: Sequence[Any], dest: Buffer, body: Callable[[list[Any]], Any]) -> None:
    """Variables are not shared out among points, so they are written in turn."""
    if not isinstance(dest.root, Scalars) or not extents:
        points(extents, body)
    elif isinstance(extents[0], int):
        for at in range(extents[0]):
            each_element(extents[1:], dest, lambda rest, at=at: body([at, *rest]))  # type: ignore[misc]
    else:
        count(0, extents[0], 1, lambda at: each_element(extents[1:], dest, lambda rest: body([at, *rest])))


def _spread(region: Region, other: Sequence[Any]) -> Region:
    """Where `region` has one index, it is a corner, and takes an extent of `other`. The last dimensions pair up."""
    theirs = (*[1] * len(region.extents), *other)[-len(region.extents) :]
    return replace(region, extents=tuple(b if a is None else a for a, b in zip(region.extents, theirs, strict=True)))


def _widened(region: Region, other: Region) -> Region:
    """With its last slices of length 1 among its axes, as far as `other` has more."""
    units = [dim for dim, extent in enumerate(region.extents) if is_one(extent)][::-1]
    missing = max(len(other.long_dims) - len(region.long_dims), 0)
    return replace(region, axes=tuple(sorted(region.long_dims + units[:missing])))


def _paired(source: Region, dest: Region, what: str, transposes: bool = False) -> tuple[Region, Region]:
    """The two, with as many axes each."""
    order, pairs = -1 if transposes else 1, [(_widened(source, dest), _widened(dest, source))]
    for a, b in ((source.shape, dest.shape), (source.lengths, dest.lengths)):
        corner, other_corner = _spread(source, b[::order]), _spread(dest, a[::order])
        pairs += [(corner, dest), (source, other_corner), (corner, other_corner)]
    for first, second in pairs:
        if len(first.long_dims) == len(second.long_dims):
            if transposes and len(first.long_dims) > 2:
                raise refusal(f"{what} takes matrices, not {spell(source.shape)}")
            return replace(first, axes=tuple(first.long_dims[::order])), replace(second, axes=tuple(second.long_dims))
    raise refusal(f"{what} cannot pair {_pairing(source, dest)}")


def _pairing(source: Region, dest: Region) -> str:
    return f"{spell(source.shape)} of {source.buffer.name} with {spell(dest.shape)} of {dest.buffer.name}"


def _least(a: Any, b: Any) -> Any:
    return a if are_equal(a, b) else plain(binary("min", a, b))


def _resized(region: Region, extents: Sequence[Any]) -> Region:
    sizes = dict(zip(region.long_dims, extents, strict=True))
    return replace(region, extents=tuple(sizes.get(dim, 1) for dim in range(len(region.starts))))


def converts_alike(source: Buffer, dest: Buffer) -> bool:
    """Whether `tile.copy`, which rounds a float to the nearest integer, does what a cast does."""
    rounds = dtypes.is_float(source.dtype) and not dtypes.is_float(dest.dtype) and dest.dtype != dtypes.boolean
    return isinstance(source, Memory) and isinstance(dest, Memory) and not rounds


def _tensor_dims(view: View, part_axes: Sequence[int], rank: int, window: Region) -> tuple[int, ...] | None:
    """The dimension of the tensor for each of the view. One that is no axis takes any that keeps the order."""
    given, dims, bound = dict(zip(part_axes, window.long_dims, strict=True)), [], len(window.starts)
    if min(part_axes, default=rank) < rank - len(view.shape):
        return None
    for own in reversed(range(rank - len(view.shape), rank)):
        bound = given.get(own, bound - 1)
        if bound < 0 or (own not in given and (bound in given.values() or bound in dims)):
            return None
        dims.append(bound)
    return tuple(reversed(dims))


def _transfer(part: Region, window: Region, extents: Sequence[Any], loads: bool, **options: Any) -> bool:
    """Records one `tile.copy` between part of a tile and a window of a tensor, if one can do it."""
    tensor, sizes = window.buffer, part.lengths
    if not loads:
        sizes = [extent if isinstance(extent, int) else size for extent, size in zip(extents, sizes, strict=True)]
    if not all(isinstance(size, int) for size in sizes):
        if loads or not all(isinstance(part.starts[dim], Constant) for dim in part.long_dims):
            return False
        room = [part.buffer.shape[dim] - int(part.starts[dim]) for dim in part.long_dims]
        sizes = [size if isinstance(size, int) else most for size, most in zip(sizes, room, strict=True)]
    views = (view_of(_resized(part, sizes), rank) for rank in (None, *range(len(part.starts), 0, -1)))
    found = ((v, dims) for v in views if v and (dims := _tensor_dims(v, part.long_dims, len(part.starts), window)))
    view, dims = next(found, (None, None))
    if view is None or dims is None:
        return False
    bounds = {
        dim: extent
        for dim, extent, size, own in zip(window.long_dims, extents, sizes, part.lengths, strict=True)
        if not are_equal(extent, size)
        and not (isinstance(own, int) and are_equal(window.starts[dim] + window.shape[dim], tensor.shape[dim]))
    }
    limits = [integer(bounds.get(dim, size), "") for dim, size in zip(dims, view.shape, strict=True)] if bounds else []
    current().add(Transfer(view, tensor, window.starts, dims, tuple(limits), loads, **options))
    return True


def _as_one_op(source: Region, dest: Region, extents: list[Any], add: bool, cache: str | None, pad: Any) -> bool:
    if not source.buffer.is_tile:
        is_known = pad is None or isinstance(pad, Constant)
        return (
            dest.buffer.is_tile
            and is_known
            and not add
            and _transfer(dest, source, extents, True, cache=cache, pad=pad)
        )
    if not dest.buffer.is_tile:
        return _transfer(source, dest, extents, False, cache=cache, add=add)
    for rank in (None, max(len(extents), 1)) if source.long_dims == sorted(source.long_dims) and not add else ():
        a, b = view_of(_resized(source, extents), rank), view_of(_resized(dest, extents), rank)
        if a and b and a.shape == b.shape:
            current().add(Move(a, b))
            return True
    return False


def _as_bytes(source: Region, dest: Region) -> tuple[Region, Region] | None:
    """Elements that are stored alike need not be taken apart."""
    a, b = source.buffer, dest.buffer
    if not (isinstance(a, Coded) and isinstance(b, Coded) and type(a) is type(b) and a.dtype == b.dtype):
        return None
    first, second = a.bytes_in(source), b.bytes_in(dest)
    return (first, second) if first and second and source.long_dims else None


def move(
    src: Any,
    dst: Any,
    what: str,
    add: bool = False,
    cache: str | None = None,
    pad: Any = None,
    transposes: bool = False,
) -> None:
    """Moves the shorter length along each axis. A load from a tensor also pads the rest of its destination."""
    trace = in_kernel(what)
    source, dest = _paired(region_of(src, what), region_of(dst, what), what, transposes)
    if isinstance(coded := dest.buffer, Coded) and not add and (both := _as_bytes(source, dest)):
        (source, dest), pad = both, None if pad is None else coded.byte_of(pad)
    lengths = list(zip(source.lengths, dest.lengths, strict=True))
    extents, loads = [_least(a, b) for a, b in lengths], dest.buffer.is_tile and not source.buffer.is_tile and not add
    is_fixed = source.buffer.is_tile == dest.buffer.is_tile and not (source.is_computed or dest.is_computed)
    if is_fixed and any(isinstance(a, int) and isinstance(b, int) and a > b for a, b in lengths):
        raise refusal(f"{what} cannot pair {_pairing(source, dest)}: the destination is too small")
    if pad is not None and source.buffer.is_tile:
        raise refusal("pad_value is for what lies outside a tensor, but this copy reads a tile")
    pad = source.buffer.root.pad if pad is None else pad
    pad, written = None if pad is None else convert(pad, dest.dtype), dest.lengths if loads else extents
    if any(isinstance(extent, int) and extent <= 0 for extent in written):
        return
    is_element = all(extent is None for extent in (*source.extents, *dest.extents))
    is_tile_op = not trace.scope.in_parallel and not is_element and converts_alike(source.buffer, dest.buffer)
    if is_tile_op and _as_one_op(source, dest, extents, add, cache, pad):
        return
    for side in (source.buffer, dest.buffer):
        if isinstance(side, Reshaped) and not side.is_tile and not is_element:
            why = "has a last stride other than 1" if isinstance(side, Spaced) else "is a reshaped tensor"
            remark(here(), f"{what} goes element by element, since {side.name} {why}")

    def read(point: list[Any]) -> Expr:
        value = convert(src if is_element and isinstance(src, Element) else source.load(point), dest.dtype)
        inside = True if pad is None else source.buffer.holds(source.indices(point))
        for at, extent, most in zip(point, extents, written, strict=True):
            inside = inside if extent is most or are_equal(extent, most) else (at < extent) & inside
        return select(inside, value, convert(0, dest.dtype) if pad is None else pad)

    bounded = [_within_tiles(extent, axis, source, dest) for axis, extent in enumerate(written)]
    if _may_overlap(source, dest, extents):
        _move_overlapping(source, dest, bounded, read, add)
    else:
        each_element(bounded, dest.buffer, lambda point: dest.store(point, read(point), add))


def _within_tiles(extent: Any, axis: int, *sides: Region) -> Any:
    """A slice of a tile ends where the tile does, at the latest."""
    for side in sides:
        if isinstance(extent, Expr) and side.buffer.is_tile:
            dim = side.long_dims[axis]
            extent = binary(
                "min", extent, binary("min", side.buffer.shape[dim] - side.starts[dim], side.buffer.shape[dim])
            )
    return plain(extent)


def _may_overlap(source: Region, dest: Region, extents: Sequence[Any]) -> bool:
    """Whether one point may write what another reads."""
    if source.buffer.root is not dest.buffer.root or not extents:
        return False
    if source.buffer is not dest.buffer:
        return True
    gaps = [difference(b, a) for a, b in zip(source.starts, dest.starts, strict=True)]
    sizes = zip(gaps, _resized(source, extents).shape, _resized(dest, extents).shape, strict=True)
    is_apart = any(truth((gap >= a) | (-gap >= b)) is True for gap, a, b in sizes)
    return not is_apart and not (source.long_dims == dest.long_dims and all(truth(gap == 0) is True for gap in gaps))


def _move_overlapping(source: Region, dest: Region, extents: list[Any], read: Callable[[Any], Expr], add: bool) -> None:
    """All is read before anything is written."""
    most = [expression(extent).high for extent in extents]
    is_private = current().scope.in_parallel or isinstance(dest.buffer.root, Scalars)
    if is_private and all(isinstance(extent, int) for extent in extents) and math.prod(most) <= _MOST_STAGED_SCALARS:
        for point, value in [(point, read(point)) for point in itertools.product(*map(range, extents))]:
            dest.store(point, value, add)
    elif not is_private and (dest.buffer.is_tile or math.prod(most) * dest.dtype.bytes <= _MOST_STAGED_BYTES):
        staged = temporary([max(int(size), 1) for size in most], dest.dtype, dest, "staged", "shared").buffer
        points(extents, lambda point: staged.store(point, read(point)))
        points(extents, lambda point: dest.store(point, staged.load(point), add))
    elif source.buffer is dest.buffer and source.long_dims == dest.long_dims:
        remark(here(), "the copy goes one element after another, since its two sides may overlap", is_costly=True)
        sizes = [binary("max", extent, 0) for extent in extents]
        forwards = flat_index(dest.starts, dest.buffer.shape) <= flat_index(source.starts, dest.buffer.shape)

        def step(trip: Any) -> None:
            point = coordinates(select(forwards, trip, math.prod(sizes) - 1 - trip), sizes)
            dest.store(point, read(point), add)

        count(0, math.prod(sizes), 1, step)
    else:
        raise refusal(f"the two sides of this copy may overlap in {dest.buffer.name}; copy through another tile")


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

    Outside a tensor or its slice, reads give `pad_value` or 0, and writes are dropped. The keywords after it are hints.
    """
    ignore_hints(coalesced_width=coalesced_width, disable_tma=disable_tma, prefer_instruction=prefer_instruction)
    move(src, dst, "T.copy", cache=_cache_hint(eviction_policy, l2_cache_ctrl), pad=pad_value, transposes=transpose)


def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    """Like `T.copy`, but rows become columns."""
    move(src, dst, "T.transpose", transposes=True)


def dual_copy(src: Any, dst: Any, *, unit_flag_ctrl: Any = None, l2_cache_ctrl: Any = 0) -> None:
    """Copies between a whole and its two halves, of which each of an Ascend's two vector cores has one."""
    trace, regions = in_block("T.dual_copy"), [region_of(src, "T.dual_copy"), region_of(dst, "T.dual_copy")]
    splits = [
        (half, full, dim)
        for half, full in (regions, regions[::-1])
        for dim in range(len(half.shape))
        if len(half.shape) <= 2
        and all(isinstance(size, int) for size in (*half.shape, *full.shape))
        and [full.shape[d] for d in full.long_dims]
        == [n for n in (size * (1 + (d == dim)) for d, size in enumerate(half.shape)) if n != 1]
    ]
    if not splits:
        shapes = " and ".join(spell(region.shape) for region in regions)
        raise refusal(f"T.dual_copy needs one side to be half of the other, by rows or by columns, not {shapes}")
    half, full, dim = splits[0]
    view, loads = view_of(half), half is regions[1]
    if view is None or view.starts or view.tile.halved not in (None, dim):
        raise refusal("the smaller side of T.dual_copy must be a whole tile, halved in the same way each time")
    view.tile.halved = dim
    joined = View(view.tile, tuple(size * (1 + (d == dim)) for d, size in enumerate(view.shape)))
    axes = [own for own, size in enumerate(joined.shape) if size != 1]
    is_tensor = isinstance(full.buffer, Memory) and not full.buffer.is_tile
    if is_tensor and (dims := _tensor_dims(joined, axes, len(joined.shape), full)):
        trace.add(Transfer(joined, full.buffer, full.starts, dims, (), loads, cache=_cache_hint(None, l2_cache_ctrl)))
    elif other := view_of(full, len(joined.shape)):
        trace.add(Move(other, joined) if loads else Move(joined, other))
    else:
        raise refusal("the larger side of T.dual_copy must be a slice of a tensor or of a tile")


def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    """Sets every element of a tile, or of a slice."""
    trace, region = in_kernel("T.fill"), region_of(buffer, "T.fill")
    scalar = convert(value, region.dtype)
    if not trace.scope.in_parallel and (view := view_of(region)):
        trace.add(Fill(view, scalar))
    else:
        extents = [_within_tiles(extent, axis, region) for axis, extent in enumerate(region.lengths)]
        each_element(extents, region.buffer, lambda point: region.store(point, scalar))


def _assign_slice(region: Region, value: Any) -> None:
    if not isinstance(value, tuple):
        copy(value, region) if isinstance(value, Region | Buffer) else fill(region, value)
    elif len(region.lengths) == 1 and are_equal(region.lengths[0], len(value)):
        for at, lane in enumerate(value):
            region.store([at], lane)
    else:
        raise refusal(f"{len(value)} values need a slice of that length, not one of shape {spell(region.shape)}")


Buffer.assign_slice = _assign_slice


def clear(buffer: Any, annotations: Any = None) -> None:
    """Sets every element of a tile, or of a slice, to 0."""
    fill(buffer, 0)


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

    def gather(point: list[Any]) -> None:
        i, j = point
        row, column = nhw_step * col.shape[0] + i, c_step * col.shape[1] + j
        y = row // width % height * stride + column // (kernel * channels) * dilation - pad
        x = row % width * stride + column // channels % kernel * dilation - pad
        col[i, j] = img[row // (height * width), y, x, column % channels]

    points(col.shape, gather)
