"""How the points of an op that workers share line up with the tiles that it touches."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import Access, is_whole, point_dims, root_of, view_chain
from tilemlir.dialects.tile import LoadOp, ParallelOp, SliceOp, StoreOp, shape_of
from tilemlir.dialects.tile.layout import Layout, Mode, layout_of


def dims_of(access: Access, statement: Operation) -> list[int | None] | None:
    """For each dimension of the accessed view, the dimension of the statement's points that runs along it."""
    if isinstance(statement, ParallelOp):
        return point_dims(access.op, statement) if isinstance(access.op, LoadOp | StoreOp) else None
    return list(range(len(shape_of(access.view))))


def covers(dims: Sequence[int | None], extents: Sequence[int]) -> bool:
    """Whether different points touch different elements."""
    return all(dim in dims for dim, extent in enumerate(extents) if extent > 1)


def view_layout(view: SSAValue, root_layout: Layout | None = None) -> Layout | None:
    """The layout of a fragment or of an aligned slice of it, with the whole fragment's register numbers."""
    root = root_of(view)
    layout = root_layout or layout_of(root)
    if is_whole(view):
        return layout
    return layout.window(shape_of(view), shape_of(root)) if len(shape_of(view)) == len(shape_of(root)) else None


def slice_offsets(view: SSAValue) -> list[tuple[int, SSAValue]]:
    """The offsets of a view's slices, each with the dimension of the whole tile that it moves along."""
    rank = len(shape_of(root_of(view)))
    slices = (op for op in view_chain(view) if isinstance(op, SliceOp))
    return [(dim, offset) for op in slices for dim, offset in enumerate(op.offsets, rank - len(op.offsets))]


def blocked_layout(shape: Sequence[int], workers: int, vector: int, *, exact: bool = False, across: int = 0) -> Layout:
    """Neighbouring workers take neighbouring runs of up to `vector` elements, so that their accesses coalesce.

    Unless `exact`, runs get shorter rather than leave workers idle. With `across`, no more workers than that share a
    row, as far as the rows can be dealt out evenly to the others.
    """
    while vector > 1 and not exact and (shape[-1] % vector or math.prod(shape) < vector * workers):
        vector //= 2
    spare = 1 << workers.bit_length() - 1
    dims: list[list[Mode]] = []
    worker_stride = register_stride = 1
    for size in reversed(shape):
        run = 1 if dims else vector
        # Padding idles workers, so one with more rows to go takes a share that divides, if that is still wide.
        share = min(spare, 1 << (size // run - 1).bit_length())
        if math.prod(shape[: len(shape) - len(dims) - 1]) >= spare and (even := math.gcd(size // run, spare)) >= 4:
            share = even
        if across and not dims:
            share = min(share, max(across, spare // math.prod(rows & -rows for rows in shape[:-1])))
        rounds = -(-size // (run * share))
        modes = [Mode(rounds, register_stride * run), Mode(share, worker_stride, True), Mode(run, register_stride)]
        dims.insert(0, modes)
        spare, worker_stride, register_stride = spare // share, worker_stride * share, register_stride * run * rounds
    return Layout(dims)
