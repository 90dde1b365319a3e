"""Tile sizes: the candidates for a kernel from large to small, and whether a target has room for one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, SSAValue

from tilemlir.dialects.tile import AllocOp, GemmOp, LaunchOp, LoadOp, StoreOp, buf_type, bytes_of
from tilemlir.from_linalg.expressions import Axis, Load, Reduce, axis_under, has_gemm, known, outer_reductions, walk
from tilemlir.from_linalg.fusion import Kernel
from tilemlir.targets.description import Target

_REGISTER_BYTES = 256 * 1024
_ACCUMULATOR_BYTES = 128 * 1024  # Ascend's L0C, or half of an SM's registers
_GEMM_TILES = ((128, 256), (128, 128), (64, 256), (128, 64), (64, 128), (64, 64), (64, 32), (32, 32), (16, 16))
_SMALLEST_GEMM = (64, 32, 32)  # what every matrix instruction takes
WHOLE_HEAD = 256
_DEPTH_BYTES = 128  # one line of the widest swizzle
_ELEMENTS = (4096, 2048, 1024, 512, 256, 128, 64)
_UNKNOWN_ROW = 1024
_ROW_STEP = 32  # keeps rows of every element type on 32 bytes


@dataclass(frozen=True)
class Overrides:
    m: int | None
    n: int | None
    k: int | None


def covering(axis: Axis, most: int, least: int = 1) -> int:
    """The smallest power of two that covers `axis`, within bounds."""
    size = known(axis.size)
    return most if size is None else min(most, max(least, 1 << max(size - 1, 0).bit_length()))


class Tiling:
    """How far a tile reaches along each axis."""

    def __init__(self, kernel: Kernel, overrides: Overrides) -> None:
        self._kernel, self._overrides = kernel, overrides

    def extent(self, axis: Axis) -> int:
        """For an axis of the outputs or of a plain reduction."""
        raise NotImplementedError

    def depth(self, axis: Axis, operand: Attribute) -> int:
        """For the axis that a gemm sums over."""
        return self._overrides.k or covering(axis, _DEPTH_BYTES // bytes_of(operand), _SMALLEST_GEMM[2])


class _GemmTiling(Tiling):
    def __init__(self, kernel: Kernel, overrides: Overrides, rows: int, columns: int) -> None:
        super().__init__(kernel, overrides)
        self._rows, self._columns = rows, columns

    def extent(self, axis: Axis) -> int:
        if axis in self._kernel.tiled[:1]:
            return self._overrides.m or covering(axis, self._rows, _SMALLEST_GEMM[0])
        return self._overrides.n or covering(axis, self._columns, _SMALLEST_GEMM[1])


class _StreamTiling(_GemmTiling):
    """`columns` are those of the scores. A head is taken whole, so that they are computed once from a kept operand."""

    def extent(self, axis: Axis) -> int:
        if axis in self._kernel.tiled[1:]:
            most = min(WHOLE_HEAD if known(axis.size) else WHOLE_HEAD // 2, 4 * self._columns)
            return self._overrides.n or covering(axis, most, _SMALLEST_GEMM[1])
        return super().extent(axis)

    def depth(self, axis: Axis, operand: Attribute) -> int:
        assert self._kernel.stream is not None
        if axis is self._kernel.stream.axis:
            return self._overrides.k or covering(axis, self._columns, _SMALLEST_GEMM[2])
        if self._rows >= 64 and (size := known(axis.size)) and size * bytes_of(operand) <= 2 * WHOLE_HEAD:
            return covering(axis, WHOLE_HEAD, _SMALLEST_GEMM[2])
        return super().depth(axis, operand)


class _RowTiling(Tiling):
    """Tiles of about `elements`, as long as possible along the axes that are contiguous in memory."""

    def __init__(self, kernel: Kernel, overrides: Overrides, elements: int) -> None:
        super().__init__(kernel, overrides)
        values = list(walk(kernel.values))
        accesses = [value.operands for value in values if isinstance(value, Load)] + [kernel.tiled]
        shapes = [
            axes
            for access in accesses
            if (axes := [axis for at in access if (axis := axis_under(at, lambda x: x.axes))])
        ]
        lanes = {axes[-1] for axes in shapes if len(axes) > 1} or {axes[-1] for axes in shapes}
        longest = elements
        if any(len(lanes.intersection(axes)) > 1 for axes in shapes):  # a transpose
            longest = 1 << (elements.bit_length() - 1) // 2
        elif any(len(found.axes & lanes) for found in outer_reductions(kernel.values)):  # sums of columns
            longest = min(elements, 128)
        self._lanes = {axis: overrides.n or self._row(axis, longest) for axis in lanes}
        self._rows = 1 << max(elements // max(self._lanes.values(), default=1), 1).bit_length() - 1

    @staticmethod
    def _row(axis: Axis, longest: int) -> int:
        if (size := known(axis.size)) is None:
            return min(longest, _UNKNOWN_ROW)
        pieces = max(-(-size // longest), 1)
        return min(longest, max(-(-size // (pieces * _ROW_STEP)), 1) * _ROW_STEP)

    def extent(self, axis: Axis) -> int:
        return self._lanes.get(axis) or self._overrides.m or covering(axis, self._rows)


def tilings(kernel: Kernel, overrides: Overrides) -> Iterator[Tiling]:
    if kernel.stream:
        return (_StreamTiling(kernel, overrides, *sizes) for sizes in _GEMM_TILES if sizes[1] <= 128)
    if has_gemm(kernel.values):
        return (_GemmTiling(kernel, overrides, *sizes) for sizes in _GEMM_TILES)
    return (_RowTiling(kernel, overrides, elements) for elements in _ELEMENTS)


def _has_room_to_work(kernel: Kernel, tiles: Sequence[SSAValue], capacity: int | None) -> bool:
    """`capacity` is that of one vector core's memory, or None for registers."""
    reductions = [value for value in walk(kernel.values) if isinstance(value, Reduce)]
    fragments = [tile for tile in tiles if buf_type(tile).scope == "fragment"]
    multiplies = any(isinstance(use.operation, GemmOp) for tile in tiles for use in tile.uses)
    if not multiplies or not all(reduction.multiplies for reduction in reductions):
        # Narrow elements are widened to be computed on, and half of the memory is left for further buffers.
        needed = sum(max(type.element_count * f32.size, type.size_in_bytes) for type in map(buf_type, fragments))
        return 2 * needed <= (_REGISTER_BYTES if capacity is None else capacity * (1 + multiplies))

    if capacity is None:
        return sum(buf_type(tile).size_in_bytes for tile in fragments) <= _REGISTER_BYTES * 0.8
    worked_on = (tile for tile in tiles if any(isinstance(use.operation, LoadOp | StoreOp) for use in tile.uses))
    return sum(buf_type(tile).size_in_bytes for tile in worked_on) <= 2 * capacity * 0.75  # two cores share the rows


def has_room(kernel: Kernel, launch: LaunchOp, targets: Sequence[Target]) -> bool:
    """An estimate that takes all tiles to be alive together, with two buffers for each operand in a loop."""
    allocs = [op for op in launch.walk() if isinstance(op, AllocOp)]
    accumulators = {op.c for op in launch.walk() if isinstance(op, GemmOp)}
    operands = sum(
        buf_type(op.result).size_in_bytes * (2 if isinstance(op.parent_op(), scf.ForOp) else 1)
        for op in allocs
        if buf_type(op.result).scope == "shared"
    )
    return sum(buf_type(tile).size_in_bytes for tile in accumulators) <= _ACCUMULATOR_BYTES and all(
        operands <= (target.memories[target.operand_scope].capacity or operands)
        and _has_room_to_work(
            kernel, [op.result for op in allocs], target.memories[target.elementwise_scope["fragment"]].capacity
        )
        for target in targets
    )
