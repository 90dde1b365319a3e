"""The part of a copy's window that lies inside global memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.tile import CopyOp, shape_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.ascend.select.places import at, row_strides


@dataclass(frozen=True)
class Side:
    """One dimension of a window: of its `extent` indices, those from `low` to `high` are inside."""

    extent: int
    low: Int
    high: Int
    stride: Int
    """In global memory, in elements."""

    @property
    def count(self) -> Int:
        return self.high - self.low

    @property
    def whole(self) -> bool:
        return (self.low.known, self.high.known) == (0, self.extent)


@dataclass(frozen=True)
class Window:
    """It has at least two sides, since instructions move rows: a tile of rank 1 is a single row."""

    b: Builder
    memory: SSAValue
    start: Int
    """Where the window's first element would lie in `memory`."""
    sides: Sequence[Side]

    @property
    def rows(self) -> Side:
        return self.sides[-2]

    @property
    def columns(self) -> Side:
        return self.sides[-1]

    @property
    def whole(self) -> bool:
        return all(side.whole for side in self.sides)

    def first_inside(self, plane: Sequence[Int]) -> SSAValue:
        """Global memory from the first element that is inside, in one plane of the last two dimensions."""
        offset = self.start
        for index, side in zip((*plane, self.rows.low, self.columns.low), self.sides, strict=True):
            offset += index * side.stride
        return at(self.b, self.memory, offset)

    @contextmanager
    def planes(self, *, outside_too: bool = False) -> Iterator[list[Int]]:
        """Loops over the dimensions before the last two."""
        with ExitStack() as loops:
            indices = []
            for side in self.sides[:-2]:
                first, count = (self.b.wrap(0), self.b.wrap(side.extent)) if outside_too else (side.low, side.count)
                indices.append(first + loops.enter_context(self.b.loop(count, "plane")))
            yield indices

    def rows_end(self, plane: Sequence[Int]) -> Int:
        """`rows.high` in a plane that is inside, and otherwise `rows.low`."""
        inside = self.b.true
        for index, side in zip(plane, self.sides, strict=False):
            if side.low.known != 0:
                inside &= index >= side.low
            if side.high.known != side.extent:
                inside &= index < side.high
        return either(self.b, inside, self.rows.high, self.rows.low)

    @contextmanager
    def unless_before_start(self) -> Iterator[None]:
        """Where a window lies wholly before the memref, its first element inside would be past the tile's end."""
        some = self.b.true
        for side in (self.rows, self.columns):
            if side.low.known is None or side.low.known == side.extent:
                some &= side.low < side.extent
        with self.b.when(some):
            yield


def either(b: Builder, condition: Int, chosen: Int, otherwise: Int) -> Int:
    if condition.known is not None:
        return chosen if condition.known else otherwise
    return b.wrap(b.select(condition, chosen.value, otherwise.value))


def is_inside(b: Builder, memref: SSAValue, indices: dict[int, SSAValue], ranges: Ranges) -> Int:
    """Whether the index along each of these dimensions is inside, less the tests that `ranges` settles."""
    inside = b.true
    for dim, index in indices.items():
        if ranges[index].low < 0:
            inside &= b.wrap(index) >= 0
        if ranges[index].high >= ranges.size(memref, dim).low:
            inside &= b.wrap(index) < b.size(memref, dim)
    return inside


def flat_index(b: Builder, memref: SSAValue, indices: Sequence[SSAValue]) -> Int:
    return sum((b.wrap(index) * b.stride(memref, dim) for dim, index in enumerate(indices)), b.wrap(0))


def _bounds(b: Builder, copy: CopyOp, position: int, ranges: Ranges) -> tuple[Int, Int]:
    assert copy.memref is not None
    dim, extent = copy.window_dims[position], shape_of(copy.tile)[position]
    offset, known, size = b.wrap(copy.offsets[dim]), ranges[copy.offsets[dim]], ranges.size(copy.memref, dim)
    low = b.wrap(0) if known.low >= 0 else (0 - offset).max(0).min(extent)
    ends = []
    if (least := size.low - known.high) < extent:
        ends.append(b.size(copy.memref, dim) - offset)
    if copy.limits and ranges[copy.limits[position]].low < extent:
        ends.append(b.wrap(copy.limits[position]))
        least = min(least, ranges[copy.limits[position]].low)
    if not ends:
        return low, b.wrap(extent)
    end = ends[0].min(ends[1]) if ends[1:] else ends[0]
    return low, (end if low.known == 0 and least >= 0 else end.max(low)).min(extent)


def window_of(b: Builder, copy: CopyOp, ranges: Ranges) -> Window:
    """For a copy to or from a memref or the workspace."""
    zero = b.wrap(0)
    if copy.memref is None:
        memory = copy.dest if memory_of(copy.dest) == "workspace" else copy.source
        pairs = zip(shape_of(memory), row_strides(memory), strict=True)
        sides = [Side(extent, zero, b.wrap(extent), b.wrap(stride)) for extent, stride in pairs]
        start, exists = zero, b.true
    else:
        memory, dims = copy.memref, copy.window_dims
        sides = [
            Side(extent, *_bounds(b, copy, position, ranges), b.stride(memory, dims[position]))
            for position, extent in enumerate(shape_of(copy.tile))
        ]
        start = flat_index(b, memory, copy.offsets)
        exists = is_inside(b, memory, {dim: index for dim, index in enumerate(copy.offsets) if dim not in dims}, ranges)
    if len(sides) == 1:
        sides.insert(0, Side(1, zero, b.wrap(1), b.wrap(sides[0].extent)))
    rows = sides[-2]
    sides[-2] = Side(rows.extent, rows.low, either(b, exists, rows.high, rows.low), rows.stride)
    name = root_of(copy.tile).name_hint or "window"
    for side, (low, high) in ((sides[-2], ("top", "rows")), (sides[-1], ("left", "columns"))):
        side.low.named(f"{name}_{low}")
        side.high.named(f"{name}_{high}" if side.low.known == 0 else f"{name}_{high}_end")
    return Window(b, memory, start, sides)
