"""Sorting, and the largest or smallest few."""

from __future__ import annotations

import math
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.buffers import Region, region_of, spell, view_of
from tilemlir.language.copies import move, temporary, whole
from tilemlir.language.places import refusal
from tilemlir.language.promotion import computed_in
from tilemlir.language.reductions import axis_of
from tilemlir.language.statements import Sort, View
from tilemlir.language.tracing import in_block


def _direct(region: Region, shape: tuple[int, ...], *kinds: dtypes.dtype) -> View | None:
    """`region` as an operand of the sort, unless it must pass through a temporary."""
    view = view_of(region, len(shape))
    return view if view and view.shape == shape and region.dtype in kinds and view.tile.stored == region.dtype else None


def _sort(what: str, src: Any, values: Any, indices: Any, dim: int, descending: bool, keeps_all: bool) -> None:
    trace, source, dests = in_block(what), region_of(src, what), [region_of(values, what)]
    axis, shape, found = axis_of(source, dim, what), source.shape, dests[0].shape
    if not all(isinstance(size, int) and size > 0 for size in found):
        raise refusal(f"{what} needs sizes that are positive and known when compiling, not {spell(found)}")
    count = shape[axis] if keeps_all else math.prod(found) * shape[axis] // math.prod(shape)
    kept = (*shape[:axis], count, *shape[axis + 1 :])
    if indices is not None:
        dests.append(region_of(indices, what))
        if dtypes.is_float(kind := dests[1].dtype) or dtypes.limits(kind)[1] < shape[axis] - 1:
            raise refusal(f"{what} gives positions up to {shape[axis] - 1}, which {kind} cannot hold")
    for dest in dests:
        is_static = all(isinstance(size, int) for size in dest.shape)
        if not is_static or count > shape[axis] or dest.lengths != [size for size in kept if size != 1]:
            gives = spell(shape) if keeps_all else f"values and indices of one shape, with at most {shape[axis]} there"
            raise refusal(
                f"{what} of {spell(shape)} along dimension {axis} gives {gives}, "
                f"but {dest.buffer.name} has the shape {spell(dest.shape)}"
            )
    if (lines := _direct(source, shape, source.dtype)) is None:
        kind = computed_in(source.dtype) if source.dtype.is_coded else source.dtype
        move(source, held := temporary(shape, kind, source, "lines"), what)
        source, lines = held, whole(held)
    views: list[View] = []
    staged: list[tuple[Region, Region]] = []
    for dest, kinds in zip(dests, ([source.dtype], [dtypes.int32, dtypes.int64]), strict=False):
        view = _direct(dest, kept, *kinds)
        if view is None or any(view.tile is earlier.tile for earlier in views):
            staged.append((temporary(kept, kinds[0], dest, "sorted"), dest))
            view = whole(staged[-1][0])
        views.append(view)
    trace.add(Sort(lines, tuple(views), axis, descending))
    for held, dest in staged:
        move(held, dest, what)


def sort(src: Any, values: Any, indices: Any = None, dim: int = -1, descending: bool = False) -> None:
    """Sorts `src` along `dim`. `indices` tells where each value was. It is stable, and NaN is the largest."""
    _sort("T.sort", src, values, indices, dim, bool(descending), keeps_all=True)


def topk(src: Any, values: Any, indices: Any = None, dim: int = -1, largest: bool = True) -> None:
    """The first elements that `sort` would give, as many as `values` has along `dim`."""
    _sort("T.topk", src, values, indices, dim, bool(largest), keeps_all=False)
