"""Points that each take a few neighbouring elements of a fragment, as packing two in a byte or rotating a pair does.

    tile.parallel (%i, %p) in (32, 64) {  ... %x[%i, 2 * %p] ... %x[%i, 2 * %p + 1] ... }

If each worker holds runs of a multiple of that many, the points can be dealt out so that it has all that it needs.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Operation

from tilemlir.analysis.accesses import is_whole, point_dims
from tilemlir.analysis.affine import linear_terms
from tilemlir.dialects.tile import LoadOp, ParallelOp, StoreOp, shape_of
from tilemlir.dialects.tile.layout import Layout, Mode

_MOST_ELEMENTS = 8


class Interleaving(NamedTuple):
    """The last index is `step * p + phase`, and `dims` has the axis of `p` and those of the other indices."""

    dims: list[int | None]
    step: int
    phase: int

    def groups_of(self, elements: Layout) -> Layout | None:
        """The layout in which each point's elements count as one, if they lie in neighbouring registers."""
        *rows, columns = elements.dims
        if elements.run % self.step:
            return None
        run = Mode(elements.run // self.step, self.step)
        return Layout([*rows, [*columns[:-1], run]]).compact()

    def elements_of(self, groups: Layout) -> Layout:
        *rows, columns = (
            [mode if mode.worker else replace(mode, stride=mode.stride * self.step) for mode in modes]
            for modes in groups.dims
        )
        return Layout([*rows, [*columns, Mode(self.step, 1)]])


def interleaving(access: Operation, statement: Operation) -> Interleaving | None:
    if not (isinstance(access, LoadOp | StoreOp) and isinstance(statement, ParallelOp) and is_whole(access.holder)):
        return None
    terms, rows = linear_terms(access.indices[-1]), point_dims(access, statement, len(access.indices) - 1)
    phase = terms.pop(None, 0)
    for axis, (index, extent) in enumerate(zip(statement.indices, statement.extents, strict=True)):
        step = terms.get(index, 0) if len(terms) == 1 and rows is not None and axis not in rows else 0
        if 1 < step <= _MOST_ELEMENTS and 0 <= phase < step and step * extent == shape_of(access.holder)[-1]:
            return Interleaving([*(rows or ()), axis], step, phase)
    return None
