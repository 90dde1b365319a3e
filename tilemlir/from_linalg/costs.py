"""A rough time for a kernel, from its formulas and the chip's figures, which chooses tiles and what to store.

It counts how often the writer's loops compute each part of a formula. The report's model is far better, but needs the
lowered kernel, and so takes a thousand times as long.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.dialects.builtin import f32

from tilemlir.dialects.tile import bytes_of
from tilemlir.from_linalg.expressions import (
    Apply,
    Axis,
    Expr,
    Load,
    Reduce,
    Resumed,
    Stream,
    has_gemm,
    index,
    is_window,
    walk,
)
from tilemlir.from_linalg.fusion import Kernel
from tilemlir.from_linalg.tensors import Sizes
from tilemlir.from_linalg.tiling import Overrides, Tiling, tilings
from tilemlir.targets.description import Target
from tilemlir.targets.figures import Figures, figures_of

_LANES = 128  # of a core, on either vendor's chips
_SINGLE_LOAD = 64  # the lanes' cycles that a load takes which is no part of a copy
_STEP_CYCLES = 100  # to start a statement and wait for it
_GEMM_START_STEPS = 10  # the latency of the first loads and of the last product
_SMALL = 2  # the last candidates, which not every matrix instruction takes
_F32_SLOWDOWN = 6
_UNHIDDEN = 0.25  # the share of the lesser of two times that does not overlap with the greater
_SOFTMAX_OPS = 8
# Beyond these, the tiles that are alive together get too small, so such a kernel is only the last resort.
_MOST_NESTED, _MOST_REDUCTIONS, _LAST_RESORT_SECONDS = 2, 24, 1e3


@dataclass(frozen=True)
class _Loop:
    axis: Axis
    extent: int
    trips: int
    owners: frozenset[Reduce]
    """Reductions along one axis each have a loop, unless it has only one trip."""


class _Work:
    """What one block does, and what the whole kernel reads and writes."""

    def __init__(self, kernel: Kernel, tiling: Tiling, size: Callable[[Expr], int]) -> None:
        self._kernel, self._tiling, self._size = kernel, tiling, size
        self.flops = self.ops = self.steps = self.moved_bytes = 0.0
        self.excess = 0
        self._array_bytes: dict[object, int] = {}
        self._seen: set[object] = set()
        self._reductions = 0
        loops = {axis: self._loop(axis, tiling.extent(axis) if axis in kernel.tiled else 1) for axis in kernel.axes}
        self.blocks = math.prod(loop.trips for axis, loop in loops.items() if axis not in kernel.looped)
        swept = tuple(loops[axis] for axis in kernel.looped)
        extents = {axis: loops[axis].extent for axis in kernel.tiled}
        self._count(kernel.values, extents, swept, 0)
        stored = sum(bytes_of(output.tensor.element) for output in kernel.outputs)
        self.moved_bytes += stored * math.prod(extents.values()) * math.prod(loop.trips for loop in swept)
        self.dram_bytes = sum(self._array_bytes.values()) + stored * math.prod(
            self._size(axis.size) for axis in kernel.axes
        )
        self.excess += max(self._reductions - _MOST_REDUCTIONS, 0)

    def _loop(self, axis: Axis, extent: int, owners: Sequence[Reduce] = ()) -> _Loop:
        trips = -(-self._size(axis.size) // extent)
        return _Loop(axis, extent, trips, frozenset(owners if trips > 1 else ()))

    def _count(self, roots: Sequence[Expr], tile: Mapping[Axis, int], loops: tuple[_Loop, ...], nested: int) -> None:
        """`tile` has the extent along each axis of the tile that holds `roots`."""
        for value in walk(roots, into_reductions=False):
            own = {axis: extent for axis, extent in tile.items() if axis in value.axes}
            around = loops
            while isinstance(value, Reduce) and around and around[-1].axis not in value.axes:
                around = around[:-1]  # it is hoisted
            if value.on_host or (key := (value, tuple(own), around)) in self._seen:
                continue
            self._seen.add(key)
            trips = math.prod(loop.trips for loop in around)
            points = trips * math.prod(own.values())
            if isinstance(value, Reduce):
                self._count_reduction(value, own, around, nested)
            elif isinstance(value, Load):
                size = bytes_of(value.type)
                self.moved_bytes += points * size
                self.ops += 0 if is_window(value, lambda at: at.axes & tile.keys()) else points * _SINGLE_LOAD
                read = size * math.prod(self._size(axis.size) for axis in value.axes)
                self._array_bytes[value.array] = max(read, self._array_bytes.get(value.array, 0))
            elif isinstance(value, Apply) and value.type != index:
                self.ops += points

    def _count_reduction(self, found: Reduce, tile: Mapping[Axis, int], loops: tuple[_Loop, ...], nested: int) -> None:
        axis, order = found.axis, tuple(tile)
        if isinstance(found, Resumed):
            self._count(found.operands[1:], tile, loops, nested)
        operands = found.gemm_operands(*order) if len(order) == 2 else None
        if operands:
            extent = self._tiling.depth(axis, operands[1].type)
        else:
            extent = 1 if len(order) == 2 or found.kind == "mul" else self._tiling.extent(axis)
        loop = self._loop(axis, extent, self._kernel.gemms_beside(found))
        inner = (*loops, loop)
        trips = math.prod(each.trips for each in inner)
        points = trips * extent * math.prod(tile.values())
        self._reductions += 1
        nested += found.multiplied is not None or isinstance(found, Stream)
        self.excess += nested > _MOST_NESTED
        if operands is None:
            self.ops, self.steps = self.ops + points, self.steps + trips
            self._count([found.body], {**tile, axis: extent} if extent > 1 else tile, inner, nested)
            return
        self.flops += 2 * points * (_F32_SLOWDOWN if operands[1].type == f32 else 1)
        self.steps += _GEMM_START_STEPS * trips / loop.trips
        shapes = {order[0]: tile[order[0]], axis: extent}, {axis: extent, order[1]: tile[order[1]]}
        if isinstance(found, Stream):
            self.ops += _SOFTMAX_OPS * trips * math.prod(shapes[0].values())
        for operand, shape in zip(operands, shapes, strict=True):
            self._count([operand], shape, inner, nested)
            if not isinstance(operand, Load):  # it passes through memory once more, in step with the gemm
                self.moved_bytes += bytes_of(operand.type) * trips * math.prod(shape.values())
                self.steps += trips

    def seconds(self, chip: Figures) -> float:
        hertz, cores = chip["clock_ghz"] * 1e9, chip["cores"]
        share = chip["l2_gb_per_s"] * 1e9 / hertz / min(cores, self.blocks)
        moving = self.moved_bytes / min(share, chip["port_bytes_per_cycle"])
        multiplying, others = self.flops / chip["matrix_flops_per_cycle"], self.ops / _LANES + self.steps * _STEP_CYCLES
        block = max(multiplying, moving) + others if self.flops else max(moving, others)
        on_chip = block * -(-self.blocks // cores) / hertz
        in_dram = _dram_seconds(self.dram_bytes, chip)
        return (
            chip["launch_us"] * 1e-6
            + max(on_chip, in_dram)
            + _UNHIDDEN * min(on_chip, in_dram)
            + self.excess * _LAST_RESORT_SECONDS
        )


def _dram_seconds(size: float, chip: Figures) -> float:
    return size / (chip["dram_gb_per_s"] * 1e9 * chip["dram_efficiency"])


def is_quick_in_f32(target: Target) -> bool:
    """Whether a gemm of f32 beats two of bf16 whose operands are computed, and so pass through memory once more."""
    chip, rate = figures_of(target.name), "f32_matrix_flops_per_cycle"
    return rate in chip.table and chip["matrix_flops_per_cycle"] <= 4 * chip[rate]


class CostModel:
    """With several targets, a time is the mean over them."""

    def __init__(self, targets: Sequence[Target], overrides: Overrides, sizes: Sizes) -> None:
        self._size = cache(sizes.typical)
        self._chips, self._overrides = [figures_of(target.name) for target in targets], overrides
        self.launch_seconds = min(chip["launch_us"] for chip in self._chips) * 1e-6
        self.cores = int(max(chip["cores"] for chip in self._chips))

    def gains(self, kernel: Kernel, careful: Kernel) -> bool:
        """Whether `kernel` beats `careful` by more than a scan of its operands, and a repair that has nothing to do."""
        read = sum(
            bytes_of(each.type) * math.prod(self._size(axis.size) for axis in each.axes) for each in kernel.moderate
        )
        times = (2e-6 * chip["launch_us"] + _dram_seconds(read, chip) for chip in self._chips)
        return self.seconds(kernel) + sum(times) / len(self._chips) < self.seconds(careful)

    def _seconds(self, kernel: Kernel, tiling: Tiling) -> float:
        work = _Work(kernel, tiling, self._size)
        return sum(map(work.seconds, self._chips)) / len(self._chips)

    def tilings(self, kernel: Kernel) -> list[Tiling]:
        """Best first. Those of a kernel without a gemm are all bound by memory, and stay in their order."""
        candidates = list(tilings(kernel, self._overrides))
        if has_gemm(kernel.values):
            candidates[:-_SMALL] = sorted(candidates[:-_SMALL], key=lambda tiling: self._seconds(kernel, tiling))
        return candidates

    def seconds(self, kernel: Kernel) -> float:
        """With its largest tiles, or with small ones if that is faster."""
        candidates = list(tilings(kernel, self._overrides))
        return min(self._seconds(kernel, tiling) for tiling in (candidates[0], candidates[-4]))
