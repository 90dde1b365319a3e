"""What the vectoriser computes with: values that have an element for each point, and their places in UB.

A value varies along only some axes of its statement. In a 64x128 `tile.parallel`, `%max[%i]` has the shape
((0, 64),) and takes 64 lanes; it is spread over the columns only by an instruction that needs it there. The last axis
of a shape runs along the lanes of the vector unit.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.ascend.vector import REPEAT_BYTES, VectorOp
from tilemlir.dialects.tile import buf_type
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.targets.description import round_up


class Axis(NamedTuple):
    number: int
    extent: int


Shape = tuple[Axis, ...]


def union(*shapes: Shape) -> Shape:
    return tuple(sorted({axis for shape in shapes for axis in shape}))


def tile_bytes(tile: SSAValue) -> int:
    return round_up(layout_of(tile).span * buf_type(tile).element_bytes, BLOCK_BYTES)


@dataclass(frozen=True)
class Array:
    """A strided part of a tile. All figures are in bytes except `offset`, which is in the tile's elements."""

    tile: SSAValue
    size: int
    shape: Shape
    strides: tuple[int, ...]
    start: int = 0
    offset: SSAValue | None = None
    padded_row: int = 0
    """If not 0, whatever lies between the end of a row and this many bytes from its start may be overwritten."""

    @staticmethod
    def whole(tile: SSAValue) -> Array:
        size = buf_type(tile).element_bytes
        return Array(tile, size, (Axis(0, tile_bytes(tile) // size),), (size,))

    def stride(self, axis: Axis) -> int:
        return self.strides[self.shape.index(axis)] if axis in self.shape else 0

    def part(self, axis: Axis, first: int, extent: int) -> Array:
        return replace(
            self,
            shape=tuple(Axis(axis.number, extent) if own == axis else own for own in self.shape),
            start=self.start + first * self.stride(axis),
            padded_row=0 if axis == self.shape[-1] else self.padded_row,
        )

    def _reach(self, period: int) -> int:
        """The bytes that it covers when addresses are taken modulo `period`, or as they are if that is 0."""
        moving = (pair for pair in zip(self.shape, self.strides, strict=True) if not period or pair[1] % period)
        return self.size + sum((axis.extent - 1) * stride for axis, stride in moving)

    def overlaps(self, other: Array) -> bool:
        if self.tile is not other.tile:
            return False
        if self.offset is not other.offset:
            return True
        low, high = (self, other) if self.start <= other.start else (other, self)
        distance = high.start - low.start
        if distance >= low._reach(0):
            return False
        # They may be different columns of the same rows.
        return not any(
            low._reach(period) <= distance % period <= period - high._reach(period) for period in self.strides if period
        )

    def coincides(self, other: Array) -> bool:
        return replace(self, padded_row=0) == replace(other, padded_row=0)


@dataclass(eq=False)
class Lanes:
    """A value in UB. One that is `fixed` stands for a part of a tile, and has its array from the start."""

    shape: Shape
    size: int
    """Bytes to an element; 0 for a mask, which has one bit."""
    element: Attribute
    """The type for a scratch tile that is made for it."""
    name: str | None = None
    blocked: bool = False
    """Each element fills a block, so that a block stride of 0 spreads it along the lanes."""
    dense: bool = False
    """An instruction without strides uses it, so it must lie as scratch does."""
    compared: bool = False
    """It is read up to the end of its last repeat."""
    fixed: bool = False
    array: Array | None = None


@dataclass(eq=False)
class Step:
    """An instruction whose operands may have no place yet. It will stand where its `anchor` is."""

    op_type: type[VectorOp]
    settings: dict[str, str]
    result: Lanes
    inputs: tuple[Lanes, ...]
    scalar: SSAValue | None
    anchor: Operation = field(repr=False)


@dataclass(frozen=True)
class DenseLayout:
    """How scratch lies: row-major, with the same number of elements to a row for every type, so masks fit them all."""

    granule: int
    """The elements of the statement's narrowest type that fill a block."""

    def steps(self, shape: Shape) -> tuple[int, ...]:
        steps: list[int] = []
        step = 1
        for axis in reversed(shape):
            steps.insert(0, step)
            step *= round_up(axis.extent, self.granule) if len(steps) == 1 else axis.extent
        return tuple(steps)

    def count(self, shape: Shape) -> int:
        """The elements from the first to the last, with the padding between rows."""
        return 1 + sum((axis.extent - 1) * step for axis, step in zip(shape, self.steps(shape), strict=True))

    def bytes(self, lanes: Lanes) -> int:
        """Comparisons take whole repeats, and Brcb eight elements at a time."""
        count = self.count(lanes.shape)
        if not lanes.size:
            return round_up(count, 8 * BLOCK_BYTES) // 8
        return round_up(count * (BLOCK_BYTES if lanes.blocked else lanes.size), REPEAT_BYTES)

    def array(self, lanes: Lanes, tile: SSAValue) -> Array:
        size, shape = BLOCK_BYTES if lanes.blocked else lanes.size, lanes.shape
        row = round_up(shape[-1].extent, self.granule) * size if shape else 0
        return Array(tile, size, shape, tuple(step * size for step in self.steps(shape)), padded_row=row)

    def suits(self, lanes: Lanes, array: Array) -> bool:
        """Whether a part of a tile can stand in for scratch."""
        if not lanes.dense:
            return True
        dense = self.array(lanes, array.tile)
        gaps = len(lanes.shape) > 1 and lanes.shape[-1].extent % self.granule
        if array.strides != dense.strides or (gaps and array.padded_row != dense.padded_row):
            return False
        if not lanes.compared:
            return True
        if array.offset is not None:
            return self.bytes(lanes) == self.count(lanes.shape) * lanes.size
        return array.start + self.bytes(lanes) <= tile_bytes(array.tile)
