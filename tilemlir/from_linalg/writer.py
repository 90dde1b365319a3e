"""Writes one kernel's formulas as a `tile.launch`."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16, f32

from tilemlir.dialects.tile import CopyOp, LaunchOp, LoadOp, StoreOp
from tilemlir.dialects.tile.effects import AssertOp
from tilemlir.from_linalg.expressions import (
    Apply,
    Axis,
    Expr,
    Statistic,
    Stream,
    has_gemm,
    walk,
)
from tilemlir.from_linalg.stream_writer import StreamWriter
from tilemlir.from_linalg.tile_writer import Window
from tilemlir.ir.builder import Builder, index, named


def _row_factors(values: Sequence[Expr], stream: Stream) -> list[Expr]:
    """The greatest f32 formulas of the stream's statistics that are the same all along a row."""
    parts, needed = list(walk(values, into_reductions=False)), set(values)
    derived: set[Expr] = set()
    for part in parts:
        if isinstance(part, Statistic) or (isinstance(part, Apply) and derived.intersection(part.operands)):
            derived.add(part)
    factors: list[Expr] = []
    for part in reversed(parts):
        if part in needed and part in derived and isinstance(part, Apply):
            if part.type == f32 and stream.columns not in part.axes:
                factors.append(part)
            else:
                needed.update(part.operands)
    return factors


class KernelWriter(StreamWriter):
    @property
    def _extents(self) -> dict[Axis, int | None]:
        return {axis: self._tiling.extent(axis) if axis in self._kernel.tiled else None for axis in self._kernel.axes}

    def write(self) -> LaunchOp:
        kernel, host, extents = self._kernel, self._host, self._extents
        counts = {axis: host.tile_count(axis, extent or 1) for axis, extent in extents.items()}
        spread = [axis for axis in reversed(kernel.axes) if axis not in kernel.looped and counts[axis].known != 1]
        grid = [counts[axis] for axis in spread[:3]] or [host.b.wrap(1)]
        for axis in spread[3:]:
            grid[2] *= counts[axis]
        self.launch = LaunchOp([count.value for count in grid])
        self.b = Builder.at_end(self.launch.body.block, self.launch)
        self.launch.location = kernel.origin.location
        blocks = [
            self.b.wrap(named(block, f"block_{name}"))
            for block, name in zip(self.launch.block_ids, "xyz", strict=False)
        ]
        for axis in spread[2:-1]:
            count = counts[axis].known or counts[axis].value
            blocks[-1:] = blocks[-1] % count, blocks[-1] // count
        self._windows = {axis: Window(0, extent) for axis, extent in extents.items() if axis not in kernel.looped}
        for axis, block in zip(spread, blocks, strict=False):
            self._windows[axis] = Window((block * (extents[axis] or 1)).value, extents[axis])
        self._sweep(kernel.looped)
        if kernel.looped and not spread and any(counts[axis].known != 1 for axis in kernel.looped):
            self.remarks.append((self.launch, "every element depends on one reduction, so one block does all the work"))
        return self.launch

    def _sweep(self, loops: Sequence[Axis]) -> None:
        if not loops:
            (self._store if self._kernel.outputs else self._assert)()
            return
        with self._along(loops[0], self._extents[loops[0]], self._kernel.values, self._kernel.tiled):
            self._sweep(loops[1:])

    def _assert(self) -> None:
        order, conditions = self._kernel.tiled, self._kernel.values
        for axis in filter(self._is_ragged, order):
            conditions = tuple(self._graph.within(axis, condition, True) for condition in conditions)
        self._prepare(conditions, order)
        with self._points(order) as (point, scalars):
            for condition, (tensor, message) in zip(conditions, self._kernel.assertions, strict=True):
                holds, self.b.origin = self._scalar(condition, point, scalars), tensor.origin
                self.b.add(AssertOp(holds, message=message))

    def _store(self) -> None:
        kernel, order = self._kernel, self._kernel.tiled
        # A copy rounds as truncf does, and some chips do that on the way out of the accumulator.
        values = [self._before_rounding(value) if order else value for value in kernel.values]
        if kernel.stream:
            self._tiles(_row_factors(values, kernel.stream), order[:1])
        tiles = self._tiles(values, order, reuse_accumulator=True)
        for output, tile in zip(kernel.outputs, tiles, strict=True):
            self.b.origin = output.tensor.origin
            if order:
                offsets, dims = self._window_of(kernel.indices, order)
                merged = [axis for axis in order if axis not in kernel.indices]
                self.b.add(CopyOp(tile, output.array, offsets, self._limits(order, merged), dims=dims))
            else:
                zero = self.b.constant(0, index)
                self.b.add(StoreOp(self.b.result(LoadOp(tile, [zero])), output.array, [zero] * len(kernel.indices)))

    def _before_rounding(self, value: Expr) -> Expr:
        """The f32 that `value` is rounded from, if there is one. After a gemm, it can take the accumulator's place."""
        if value.type not in (f16, bf16) or not isinstance(value, Apply):
            return value
        if value.op is arith.TruncFOp and value.operands[0].type == f32:
            return value.operands[0]
        if value.op in (arith.AddfOp, arith.SubfOp, arith.MulfOp, arith.DivfOp) and has_gemm([value]):
            self._graph.origin = value.origin
            return self._graph.apply(value.op, *map(self._graph.widened, value.operands), settings=value.settings)
        return value
