"""A sort runs in place on a copy in shared memory. In each step, a thread compares and exchanges whole pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import i16, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.accesses import memory_of
from tilemlir.analysis.points import blocked_layout
from tilemlir.analysis.structure import launch_of, owner_of
from tilemlir.dialects.tile import BufType, LoadOp, SortOp, StoreOp, element_type_of, marks, shape_of
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, layout_of
from tilemlir.lowering.cuda.select.warps import Steps
from tilemlir.lowering.sorting import each_step, key_of, precedes
from tilemlir.transforms.views import derived_name


def split_sort(op: SortOp, steps: Steps) -> None:
    b, axis, shape = steps.b, op.axis, shape_of(op.source)
    length, workers = shape[axis], marks.WORKERS.of(launch_of(op))

    def scratch(element: Attribute, suffix: str) -> SSAValue:
        tile = BufType(shape, element, "shared", LayoutAttr(Layout.panels(shape, shape[-1])))
        return b.alloc(tile, derived_name(op.source, suffix))

    @contextmanager
    def points(extents: Sequence[int], tile: SSAValue) -> Iterator[list[SSAValue]]:
        layout = layout_of(tile) if memory_of(tile) == "fragment" else blocked_layout(extents, workers, 1)
        with b.parallel(extents) as point:
            steps.place(owner_of(b.point.block), layout)
            yield point

    values = scratch(element_type_of(op.source), "sorted")
    positions = scratch(i16 if length <= 2**15 else i32, "positions")
    with points(shape, op.source) as point:
        b.add(StoreOp(b.result(LoadOp(op.source, point)), values, point))
        b.add(StoreOp(b.wrap(point[axis]).to(element_type_of(positions)).value, positions, point))
    if length > 1:
        pairs = (*shape[:axis], 1 << (length - 1).bit_length() - 1, *shape[axis + 1 :])
        with each_step(b, length) as (mask, bit), points(pairs, values) as point:
            low = (b.int32(point[axis]) + (b.int32(point[axis]) & 0 - bit)).named("low")
            high = (low ^ mask).named("high")
            with b.when(high < length):
                places = [[*point[:axis], b.index(at).value, *point[axis + 1 :]] for at in (low, high)]
                held = [[b.result(LoadOp(tile, place)) for tile in (values, positions)] for place in places]
                first, second = ([key_of(b, op, value), b.wrap(position)] for value, position in held)
                with b.when(precedes(second, first)):
                    for place, moved in zip(places, reversed(held), strict=True):
                        for tile, value in zip((values, positions), moved, strict=True):
                            b.add(StoreOp(value, tile, place))
    for dest, tile in zip(op.dests, (values, positions), strict=False):
        with points(shape_of(dest), dest) as point:
            b.add(StoreOp(b.wrap(b.result(LoadOp(tile, point))).to(element_type_of(dest)).value, dest, point))
