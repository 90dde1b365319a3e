"""Tiles and memrefs at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from xdsl.ir import Operation

from tilemlir.dialects.tile.types import spell_shape
from tilemlir.ir.numerics import DType, Numbers
from tilemlir.sim.interpreter.conflicts import Access, ConflictLog, spell_index
from tilemlir.sim.interpreter.evaluator import simulation_error


class UnwrittenError(Exception):
    """A read has met an element that is unwritten, or computed from one."""

    def __init__(self, tile: Tile, element: tuple[int, ...]) -> None:
        self.tile, self.element = tile, element


@lru_cache(maxsize=64)
def numbered(shape: tuple[int, ...]) -> Numbers:
    """The number of each element, in row-major order."""
    numbers = np.arange(math.prod(shape)).reshape(shape)
    numbers.flags.writeable = False
    return numbers


def as_slices(
    indices: Sequence[Numbers], shape: Sequence[int], points: Sequence[int]
) -> tuple[Numbers, Numbers] | None:
    """Slices that pick what `indices` do, if those are inside `shape` and each runs evenly along a later axis of the
    `points` than the one before. With the shape in which the picked elements broadcast over the points."""
    slices, extents, last = [], [1] * len(points), -1
    for index, size in zip(indices, shape, strict=True):
        first, count, step = index.item(0), index.size, 1
        if count > 1:
            if index.ndim != len(points) or count not in index.shape or (axis := index.shape.index(count)) <= last:
                return None
            step, extents[axis], last = index.item(1) - first, count, axis
            is_coordinate = not index.flags.writeable and index is numbered(index.shape)
            if not is_coordinate and (
                step <= 0 or index.tobytes() != np.arange(first, first + step * count, step).tobytes()
            ):
                return None
        if not 0 <= first < size - step * (count - 1):
            return None
        slices.append(slice(first, first + step * (count - 1) + 1, step))
    return tuple(slices), tuple(extents)


@dataclass(eq=False)
class Memref:
    name: str
    data: Numbers
    points: ConflictLog = field(init=False)
    blocks: ConflictLog = field(init=False)

    def __post_init__(self) -> None:
        self.points = ConflictLog(self.name, self.shape, "point")
        self.blocks = ConflictLog(self.name, self.shape, "block")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def element_numbers(self, indices: Sequence[Numbers]) -> Numbers:
        number = np.int64(0)
        for index, size in zip(indices, self.shape, strict=True):
            number = number * size + index
        return number

    def note_window(self, op: Operation, access: Access, spans: Sequence[slice], block: int) -> None:
        if not self.blocks.claim(access, tuple(spans), block):
            self.blocks.record(op, access, self.element_numbers(np.ogrid[tuple(spans)]).ravel(), block)

    def window(
        self, offsets: Sequence[int], dims: Sequence[int], extents: Sequence[int]
    ) -> tuple[Numbers, tuple[slice, ...], list[slice]] | None:
        """The part of a window that is inside, or `None` if nothing is.

        Returns a view of it with its axes in the tile's order, where it lies in the tile, and where in the memref.
        """
        along = dict(zip(dims, extents, strict=True))
        spans = [
            slice(max(offset, 0), min(offset + along.get(dim, 1), size))
            for dim, (offset, size) in enumerate(zip(offsets, self.shape, strict=True))
        ]
        if any(span.start >= span.stop for span in spans):
            return None
        others = [dim for dim in range(len(spans)) if dim not in along]
        view = self.data[tuple(spans)].transpose(*others, *dims)[(0,) * len(others)]
        in_tile = tuple(slice(spans[dim].start - offsets[dim], spans[dim].stop - offsets[dim]) for dim in dims)
        return view, in_tile, spans


@dataclass(eq=False)
class Tile:
    """A tile, or a view that shares another's arrays. `numbers` counts elements in the whole tile."""

    name: str
    data: Numbers
    written: Numbers
    numbers: Numbers
    points: ConflictLog

    @staticmethod
    def allocate(name: str, shape: tuple[int, ...], dtype: DType) -> Tile:
        numbers = numbered(shape)
        return Tile(name, np.zeros(shape, dtype), np.zeros(shape, np.bool_), numbers, ConflictLog(name, shape, "point"))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def view(self, op: Operation, name: str, offsets: Sequence[int], extents: Sequence[int], rank: int) -> Tile:
        if any(not 0 <= at <= size - extent for at, extent, size in zip(offsets, extents, self.shape, strict=True)):
            raise simulation_error(
                op,
                f"a slice of {spell_shape(extents)} at [{spell_index(offsets)}] "
                f"is outside {self.name}, whose shape is {spell_shape(self.shape)}",
            )
        dropped = len(offsets) - rank
        spans = [slice(at, at + extent) for at, extent in zip(offsets, extents, strict=True)]
        part = (*offsets[:dropped], *spans[dropped:])
        return Tile(name, self.data[part], self.written[part], self.numbers[part], self.points)

    def read(self, where: Numbers = ...) -> Numbers:
        """The elements that the NumPy index `where` picks, all of which must have been written."""
        if not self.written[where].all():
            wanted = np.zeros(self.shape, np.bool_)
            wanted[where] = True
            raise UnwrittenError(self, tuple(np.argwhere(wanted & ~self.written)[0]))
        return self.data[where]

    def write(self, values: Numbers, where: Numbers = ...) -> None:
        self.data[where] = values
        self.written[where] = True
