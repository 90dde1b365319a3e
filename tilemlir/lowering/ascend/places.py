"""Where the elements of a view lie, in elements from the view's first one."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.builder import Builder, Int, Term
from tilemlir.dialects.ascend.base import AtOp
from tilemlir.dialects.tile import shape_of
from tilemlir.dialects.tile.layout import Layout, layout_of


def view_layout(view: SSAValue) -> Layout:
    """That of the view's tile, less the dimensions that the view drops."""
    return Layout(layout_of(root_of(view)).dims[-len(shape_of(view)) :])


def row_strides(view: SSAValue) -> list[int]:
    """The strides of a view of UB or the workspace, where tiles are row-major with each row padded to 32 bytes."""
    padded = layout_of(root_of(view)).padded_shape
    strides = [1]
    for size in padded[:0:-1]:
        strides.insert(0, strides[0] * size)
    return strides[-len(shape_of(view)) :]


def element_offset(b: Builder, view: SSAValue, indices: Sequence[Term]) -> Int:
    """In a fractal layout, offsets add up only from a view that starts on a fractal, as placement ensures."""
    layout, offset = view_layout(view), b.wrap(0)
    for dim, index in enumerate(indices):
        for at, (mode, place) in enumerate(layout.digits(dim)):
            digit = b.index(index) // place
            offset += (digit % mode.extent if at else digit) * mode.stride
    return offset


def at(b: Builder, tensor: SSAValue, offset: Term) -> SSAValue:
    """`tensor[offset]`. The shared passes do not see through it, so it is for use after them."""
    start = b.wrap(offset)
    return tensor if start.known == 0 else b.pure(AtOp(tensor, start.value, result=tensor.type))
