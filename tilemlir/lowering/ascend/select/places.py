"""Where the elements of a view lie, in elements from the view's first one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.accesses import root_of, view_chain
from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.ascend.base import AtOp
from tilemlir.dialects.tile import SliceOp, shape_of
from tilemlir.dialects.tile.layout import Layout, layout_of
from tilemlir.dialects.tile.sync import ChannelOp
from tilemlir.ir.builder import Builder, Int, Term
from tilemlir.targets.ascend import Chip
from tilemlir.targets.description import Link


@dataclass(frozen=True)
class Site:
    """The place of one op, where its replacement is built, and what was decided for its kernel."""

    b: Builder
    rewriter: PatternRewriter
    chip: Chip
    ranges: Ranges
    written: set[SSAValue]
    """The memrefs that the launch writes."""
    uncached: set[Operation]
    """The copies that bypass L2."""
    unit_flags: dict[Operation, SSAValue]
    flags: dict[ChannelOp, tuple[Link, int]]

    def unit_flag(self, op: Operation) -> list[SSAValue]:
        return [self.unit_flags[op]] if op in self.unit_flags else []


def tile_of(view: SSAValue) -> SSAValue:
    """Like `root_of`, and also once views have been lowered."""
    while isinstance((view := root_of(view)).owner, AtOp):
        view = view.owner.source
    return view


def view_layout(view: SSAValue) -> Layout:
    """That of the view's tile, less the dimensions that the view drops."""
    return Layout(layout_of(tile_of(view)).dims[-len(shape_of(view)) :])


def row_strides(view: SSAValue) -> list[int]:
    """The strides of a view of UB or the workspace, where tiles are row-major with each row padded to 32 bytes."""
    padded = layout_of(tile_of(view)).padded_shape
    strides = [1]
    for size in padded[:0:-1]:
        strides.insert(0, strides[0] * size)
    return strides[-len(shape_of(view)) :]


def element_offset(b: Builder, view: SSAValue, indices: Sequence[Term], ranges: Ranges | None = None) -> Int:
    """In a fractal layout, offsets add up only from a view that starts on a fractal, as placement ensures."""
    layout, offset = view_layout(view), b.wrap(0)
    for dim, index in enumerate(map(b.index, indices)):
        for at, (mode, place) in enumerate(layout.digits(dim)):
            if at == 0 and ranges and ranges[index.value].divisor % place == 0 and mode.stride % place == 0:
                offset += index * (mode.stride // place)
                break
            offset += (index // place % mode.extent if at else index // place) * mode.stride
    return offset


def origin(b: Builder, view: SSAValue) -> tuple[SSAValue, list[Int]]:
    """The tile, or the buffer of it, that `view` is a slice of; and where the slice starts in each dimension."""
    starts = [b.wrap(0)] * len(shape_of(root_of(view)))
    while isinstance(part := view.owner, SliceOp):
        for dim, offset in enumerate(part.offsets, len(starts) - len(part.offsets)):
            starts[dim] += offset
        view = part.source
    return view, starts


def column_divisor(view: SSAValue, ranges: Ranges) -> int:
    """The first column of `view` in its tile is a multiple of this; 0 if it is 0."""
    return math.gcd(*(ranges[part.offsets[-1]].divisor for part in view_chain(view) if isinstance(part, SliceOp)))


def owns_last_block(view: SSAValue, ranges: Ranges, block: int) -> bool:
    """Whether an instruction may round the view's width up to `block` elements without harm to its neighbours."""
    first = sum(ranges[part.offsets[-1]].low for part in view_chain(view) if isinstance(part, SliceOp))
    width = shape_of(view)[-1]
    return width % block == 0 or first + width >= shape_of(root_of(view))[-1]


def at(b: Builder, tensor: SSAValue, offset: Term) -> SSAValue:
    """`tensor[offset]`. The shared passes do not see through it, so it is for use after them."""
    start = b.wrap(offset)
    return tensor if start.known == 0 else b.pure(AtOp(tensor, start.value, result=tensor.type))
