"""The launches around a kernel with `Unscaled` gemms, which is right unless an operand holds a huge element.

    flags[block] = the largest magnitude in this block's share of the operands
    the kernel, with one plain gemm
    if max(flags) > 2^40: the careful kernel, which stores every element again

A branch within the kernel would cost more than both launches. Copies and gemms that depend on a computed value lose
TMA and tcgen05, and on Ascend the tiles for testing an operand take the room of second buffers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import UnitAttr, f32
from xdsl.ir import SSAValue

from tilemlir.dialects.tile import BufType, CopyOp, LaunchOp, ReduceOp, StoreOp, shape_of
from tilemlir.from_linalg.expressions import Axis, Expr, Load, is_op, known, outer_reductions, walk
from tilemlir.from_linalg.fusion import Kernel
from tilemlir.from_linalg.tile_writer import Order, Window
from tilemlir.from_linalg.tiling import covering
from tilemlir.from_linalg.writer import KernelWriter
from tilemlir.ir.builder import Builder, Int, index, named

_HUGE = 2.0**40  # no sum of fewer than 2^47 products of smaller elements overflows
_SCANNED, _LONGEST_ROW, _SHORTEST_ROW = 8192, 256, 32  # of a tile, in elements
FLAGS_PER_CORE = 4


def can_repair(kernel: Kernel) -> bool:
    """Whether its operands can be scanned without their own loops, and a second run finds what the first one read."""
    arrays = {output.array for output in kernel.outputs}
    loaded = {value.array for value in walk(kernel.values) if isinstance(value, Load)}
    return bool(arrays) and arrays.isdisjoint(loaded) and not outer_reductions(kernel.moderate)


def _repeats(operand: Expr, axis: Axis) -> int:
    """How many neighbouring indices give the same elements, as query heads do that share their keys."""
    users = (value for value in walk([operand]) if axis in value.operands)
    return math.gcd(*(known(user.operands[1]) or 1 if is_op(user, arith.DivSIOp) else 1 for user in users)) or 1


class FallbackWriter(KernelWriter):
    """Writes the launch before the kernel, or the one after it. `flags` has an element for each block of the first."""

    def write_scan(self, flags: SSAValue) -> LaunchOp:
        block = self._begin(blocks := shape_of(flags)[0])
        flag = self._filled(self.b.constant(0, f32), (), "flag")
        for operand in self._kernel.moderate:
            self._scan(operand, flag, block, blocks)
        self.b.add(CopyOp(flag, flags, [block.value]))
        return self.launch

    def write_repair(self, flags: SSAValue) -> LaunchOp:
        """It has few blocks, so that it soon ends where there is nothing to do."""
        block = self._begin(blocks := shape_of(flags)[0] // FLAGS_PER_CORE)
        b, kernel, self.launch.fallback = self.b, self._kernel, UnitAttr()
        tile = b.alloc(BufType(shape_of(flags), f32, "fragment"), "flags")
        b.add(CopyOp(flags, tile, [b.constant(0, index)]))
        largest = self._get(self._max(tile, ()), b.constant(0, index))
        steps = {axis: extent or 1 for axis, extent in self._extents.items() if axis not in kernel.looped}
        is_huge = b.wrap(b.result(arith.CmpfOp(largest, b.constant(_HUGE, f32), "ogt")))
        with b.when(is_huge), self._tiles_of_block(self._extents, steps, block, blocks):
            self._sweep(kernel.looped)
        return self.launch

    def _begin(self, blocks: int) -> Int:
        self.launch = LaunchOp([self._host.b.constant(blocks, index)])
        self.b = Builder.at_end(self.launch.body.block, self.launch)
        self.launch.location = self._kernel.origin.location
        return self.b.wrap(named(self.launch.block_ids[0], "block"))

    @contextmanager
    def _tiles_of_block(
        self, extents: Mapping[Axis, int | None], steps: Mapping[Axis, int], block: Int, blocks: int
    ) -> Iterator[None]:
        """Loops over every `blocks`-th tile. `steps` are the distances between tiles."""
        counts = {axis: self._host.tile_count(axis, step) for axis, step in steps.items()}
        total = math.prod(counts.values(), start=self._host.b.wrap(1))
        with self.b.loop((self.b.wrap(total.value) - block + (blocks - 1)) // blocks, "tile", index) as trip:
            number, self._made = trip * blocks + block, {}
            for axis in reversed(list(steps)):
                count = counts[axis].value if counts[axis].known is None else counts[axis].known or 1
                self._windows[axis] = Window((number % count * steps[axis]).value, extents[axis])
                number //= count
            yield

    def _scan(self, operand: Expr, flag: SSAValue, block: Int, blocks: int) -> None:
        """Raises `flag` to the greatest magnitude in this block's tiles of `operand`."""
        graph, axes = self._graph, [axis for axis in walk([operand]) if isinstance(axis, Axis)]
        longest = sorted(axes, key=lambda axis: covering(axis, _SCANNED))[-2:]
        self._windows = {axis: Window(0, 1 if axis in longest else None) for axis in axes}
        rows, columns = order = self._memory_order(operand, tuple(longest))
        width = covering(columns, _LONGEST_ROW, _SHORTEST_ROW)
        extents = dict.fromkeys(axes) | {rows: covering(rows, _SCANNED // width), columns: width}
        steps = {axis: extents[axis] or _repeats(operand, axis) for axis in axes}
        self._windows = {axis: Window(0, extent) for axis, extent in extents.items()}
        largest = self._filled(self.b.constant(0, f32), order, "largest")
        with self._tiles_of_block(extents, steps, block, blocks):
            size = graph.apply(math_ops.AbsFOp, graph.widened(operand))
            size = self._masked(self._masked(size, rows, 0), columns, 0)
            self._prepare([size], order)
            with self._points(order) as (point, scalars):
                self._raise(largest, self._at(order, point), self._scalar(size, point, scalars))
        largest = self._max(self._max(largest, (rows,)), ())
        with self.b.parallel([1]) as at:
            self._raise(flag, at, self._get(largest, *at))

    def _max(self, tile: SSAValue, left: Order) -> SSAValue:
        """Along the last dimension."""
        result = self._alloc(left, f32, "max")
        self.b.add(ReduceOp("max", tile, result, len(left)))
        return result

    def _raise(self, largest: SSAValue, at: Sequence[SSAValue], size: SSAValue) -> None:
        """It skips NaN, which a plain gemm treats rightly."""
        self.b.add(StoreOp(self.b.result(arith.MaxnumfOp(self._get(largest, *at), size)), largest, at))
