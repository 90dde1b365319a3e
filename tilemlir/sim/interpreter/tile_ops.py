"""The meaning of each op of the tile dialect."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation, SSAValue

from tilemlir.diagnostics import name_of
from tilemlir.dialects import tile
from tilemlir.dialects.tile.effects import AssertOp, EffectOp
from tilemlir.dialects.tile.elements import accumulator_type
from tilemlir.dialects.tile.threads import ThreadsOp, is_private
from tilemlir.dialects.tile.traits import TileAccess, ops_of
from tilemlir.dialects.tile.types import spell_shape
from tilemlir.ir.numerics import DType, Numbers, convert_as_copy, dtype_of, is_integer
from tilemlir.sim.interpreter.blocks import Blocks
from tilemlir.sim.interpreter.buffers import Memref, Tile, as_slices, numbered
from tilemlir.sim.interpreter.conflicts import Access, ConflictLog, spell_index
from tilemlir.sim.interpreter.effects import Effects
from tilemlir.sim.interpreter.evaluator import Hook, simulation_error
from tilemlir.sim.interpreter.exact import scaled_lines
from tilemlir.sim.interpreter.pointers import Pointers
from tilemlir.sim.interpreter.threads import Threads, check_agreement
from tilemlir.sim.interpreter.unwritten import FollowingEvaluator
from tilemlir.sim.progress import show_progress
from tilemlir.sim.workers import run_steps

_COMBINE: dict[str, Any] = {"add": np.add, "max": np.fmax, "min": np.fmin}


def _fold(kind: str, method: str, values: Numbers, axis: int) -> Numbers:
    """NumPy's max and min may return either zero, but -0 counts as less than +0."""
    result = getattr(_COMBINE[kind], method)(values, axis=axis)
    if kind == "add" or is_integer(values.dtype) or result.all():
        return result
    winner = -0.0 if kind == "min" else 0.0
    is_there = getattr(np.logical_or, method)((values == 0) & (np.signbit(values) == np.signbit(winner)), axis=axis)
    return np.where((result == 0) & is_there, winner, result)


def _accumulators(op: tile.ReduceOp | tile.ScanOp) -> tuple[DType, DType]:
    """The 64-bit type in which we fold, and the type to which the language rounds or wraps the result."""
    working = dtype_of(accumulator_type(tile.element_type_of(op.source), tile.element_type_of(op.dest)))
    return np.dtype(f"{working.kind}8"), working


def _coordinates(op: tile.ParallelOp) -> Numbers:
    return [numbered(axis.shape) for axis in np.indices(op.extents, sparse=True)]


def _allocation(op: tile.AllocOp) -> tuple[str, tuple[int, ...], DType]:
    return name_of(op.result), op.result.type.shape, dtype_of(op.result.type.element_type)


def _copy_facts(op: tile.CopyOp) -> tuple[bool, Sequence[int], Numbers] | None:
    """If it has a memref: whether it loads, the window's axes, and the padding."""
    assert isinstance(op.pad, FloatAttr | IntegerAttr | None)
    return (
        None
        if op.memref is None
        else (op.is_load, op.window_dims, np.array(0 if op.pad is None else op.pad.value.data))
    )


def _result_type(op: Operation) -> DType:
    return dtype_of(op.results[0].type)


class Device:
    """Runs a launch's blocks one after another, and all points of a `tile.parallel` at once."""

    def __init__(self, host_values: dict[SSAValue, Any], most_repeats: int) -> None:
        self._threads = Threads()
        self._evaluator = self._threads.evaluator = FollowingEvaluator(self._hooks(), most_repeats, self._locate)
        self._evaluator.values.update(host_values)
        self._fact: Callable[[Callable[[Any], Any], Operation], Any] = cache(lambda ask, op: ask(op))
        """Asking an op takes longer than running it on a small tile."""
        self._block = 0
        self._points: Numbers = np.int64(0)
        # Only a buffer that the current launch or parallel writes can have a conflict.
        self._watched: set[ConflictLog] = set()
        self._writes_of: dict[Operation, set[SSAValue]] = {}

    def _hooks(self) -> dict[str, Hook]:
        return {
            tile.AllocOp.name: self._alloc,
            tile.SliceOp.name: self._slice,
            tile.CopyOp.name: self._copy,
            tile.FillOp.name: lambda op, value, dest: dest.write(value.astype(dest.data.dtype)),
            tile.GemmOp.name: self._gemm,
            tile.ScaledGemmOp.name: self._scaled_gemm,
            tile.ReduceOp.name: self._reduce,
            tile.MultiReduceOp.name: self._multi_reduce,
            tile.ScanOp.name: self._scan,
            tile.SortOp.name: self._sort,
            tile.ParallelOp.name: self._parallel,
            ThreadsOp.name: self._each_thread,
            **self._threads.hooks(),
            **Pointers(self._active_points, self._note_pointed).hooks(),
            **Effects(self._active_points, self._locate, lambda log: self._watched.discard(log)).hooks(),
            tile.LoadOp.name: self._load,
            tile.StoreOp.name: self._store,
        }

    def _active_points(self) -> Numbers:
        return np.broadcast_to(self._evaluator.active, self._points.shape)

    def _note_pointed(self, op: Operation, access: Access, memref: Memref, elements: Numbers) -> None:
        if memref.blocks not in self._watched:
            self._watched.add(memref.blocks)
            memref.blocks.start_round(self._grid)
        memref.blocks.record(op, access, elements, self._block)

    def launch(self, op: tile.LaunchOp, grid: tuple[int, ...]) -> None:
        if op.block_threads:
            raise simulation_error(op, "a kernel that is scheduled by hand cannot be interpreted; use simulate")
        self.watch(op, grid)
        memrefs = dict.fromkeys(value for value in self._evaluator.values.values() if isinstance(value, Memref))
        written, others = ([one for one in memrefs if (one.blocks in self._watched) == side] for side in (True, False))
        with show_progress("interpreting", "block", math.prod(grid)) as progress:
            if all(isinstance(effect, AssertOp) for effect in ops_of(op, EffectOp)):
                run_steps(Blocks(partial(self.run_block, op, grid), written, others, progress), math.prod(grid))
                return
            for progress.current in range(math.prod(grid)):  # their order shows, so they stay in one process
                self.run_block(op, grid, progress.current)

    def watch(self, op: tile.LaunchOp, grid: tuple[int, ...]) -> None:
        self._grid = grid
        self._watched = {buffer.blocks for buffer in self._written_by(op) if isinstance(buffer, Memref)}
        for log in self._watched:
            log.start_round(grid)

    def run_block(self, op: tile.LaunchOp, grid: tuple[int, ...], number: int) -> None:
        self._block = number
        ids = [np.int64(number // math.prod(grid[axis + 1 :]) % size) for axis, size in enumerate(grid)]
        self._evaluator.run(op.body.block, ids)

    def _written_by(self, op: Operation) -> list[Tile | Memref]:
        """The buffers from outside `op` that its body may write."""
        if op not in self._writes_of:
            written = {value for inner in op.walk() if isinstance(inner, TileAccess) for value in inner.writes}
            self._writes_of[op] = {value for value in written if not (op.is_ancestor(value.owner) or is_private(value))}
        return [self._evaluator.values[value] for value in self._writes_of[op]]

    def _parallel(self, op: tile.ParallelOp) -> None:
        coordinates = self._fact(_coordinates, op)
        extents = tuple(axis.size for axis in coordinates)
        logs = {buffer.points for buffer in self._written_by(op)}
        for log in logs:
            log.start_round(extents)
        self._watched |= logs
        self._points = numbered(extents)
        self._evaluator.run(op.body.block, coordinates)
        self._points = np.int64(0)
        self._watched -= logs

    def _each_thread(self, op: ThreadsOp) -> None:
        logs = {buffer.points for buffer in self._written_by(op)}
        self._watched |= logs
        self._points = numbered((op.count,))
        with self._threads.running(op.count, logs):
            self._evaluator.run(op.body.block, [self._points])
        self._points = np.int64(0)
        self._watched -= logs

    def _alloc(self, op: tile.AllocOp) -> Tile:
        return Tile.allocate(*self._fact(_allocation, op))

    def _slice(self, op: tile.SliceOp, whole: Tile, *offsets: Numbers) -> Tile:
        return whole.view(op, name_of(op.result), [int(at) for at in offsets], op.extents, op.result.type.rank)

    def _copy(self, op: tile.CopyOp, source: Any, dest: Any, *indices: Numbers) -> None:
        if (facts := self._fact(_copy_facts, op)) is None:
            moved = convert_as_copy(source.read(), dest.data.dtype)
            dest.write(dest.read() + moved if op.add else moved.copy())
            return
        is_load, dims, pad = facts
        memref, buffer = (source, dest) if is_load else (dest, source)
        numbers = [int(index) for index in indices]
        offsets, limits = numbers[: len(memref.shape)], numbers[len(memref.shape) :] or buffer.shape
        window = memref.window(offsets, dims, list(map(min, limits, buffer.shape)))
        if is_load and (window is None or window[0].size < buffer.data.size):
            buffer.write(pad.astype(buffer.data.dtype))
        if window is None:
            return
        view, in_tile, spans = window
        if memref.blocks in self._watched:
            access = Access.READ if is_load else Access.ADD if op.add else Access.WRITE
            memref.note_window(op, access, spans, self._block)
        if is_load:
            buffer.write(convert_as_copy(view, buffer.data.dtype), in_tile)
        else:
            values = convert_as_copy(buffer.read(in_tile), view.dtype)
            view[...] = view + values if op.add else values

    def _gemm(self, op: tile.GemmOp, a: Tile, b: Tile, c: Tile, clear: Numbers = False) -> None:
        # f64 holds every sum of i8 products exactly.
        left, right = a.read().astype(np.float64), b.read().astype(np.float64)
        total = (left.T if op.transpose_a else left) @ (right.T if op.transpose_b else right)
        if not clear:
            total += c.read()
        c.write(total.astype(np.int64) if is_integer(c.data.dtype) else total)

    def _scaled_gemm(
        self, op: tile.ScaledGemmOp, a: Tile, b: Tile, c: Tile, a_scales: Tile, b_scales: Tile, clear: Numbers = False
    ) -> None:
        left = scaled_lines(a.read(), op.fp4_a, op.transpose_a, a_scales.read(), op.is_unsigned(op.a_scales))
        right = scaled_lines(b.read(), op.fp4_b, not op.transpose_b, b_scales.read(), op.is_unsigned(op.b_scales))
        c.write(left @ right.T + (0 if clear else c.read()))

    def _reduce(self, op: tile.ReduceOp, source: Tile, dest: Tile) -> None:
        wide, working = _accumulators(op)
        result = _fold(op.kind, "reduce", source.read().astype(wide), op.axis).astype(working)
        dest.write(convert_as_copy(result, dest.data.dtype))

    def _scan(self, op: tile.ScanOp, source: Tile, dest: Tile) -> None:
        wide, working = _accumulators(op)
        flipped = (op.axis,) if op.reverse else ()
        result = _fold(op.kind, "accumulate", np.flip(source.read().astype(wide), flipped), op.axis)
        dest.write(convert_as_copy(np.flip(result.astype(working), flipped), dest.data.dtype))

    def _multi_reduce(self, op: tile.MultiReduceOp, *tiles: Tile) -> None:
        """Combines neighbours in pairs until one is left."""
        combiner, count = op.body.block, len(op.sources)
        left = [
            np.moveaxis(source.read(), op.axis, 0).astype(dtype_of(argument.type))
            for source, argument in zip(tiles[:count], combiner.args, strict=False)
        ]
        while (paired := len(left[0]) // 2 * 2) > 0:
            halves = [values[first:paired:2] for first in (0, 1) for values in left]
            results = [np.broadcast_to(result, halves[0].shape) for result in self._evaluator.run(combiner, halves)]
            left = [np.concatenate([result, values[paired:]]) for result, values in zip(results, left, strict=True)]
        for dest, values in zip(tiles[count:], left, strict=True):
            dest.write(values[0].astype(dest.data.dtype))

    def _sort(self, op: tile.SortOp, source: Tile, values: Tile, indices: Tile | None = None) -> None:
        """NumPy also puts NaN last. Sorting the reversed lines and reversing that keeps ties in their order."""
        lines = source.read()
        keys = lines.view(f"u{lines.itemsize}") if op.unsigned else lines
        keys = keys if is_integer(keys.dtype) else keys.astype(np.float64)
        flipped = (op.axis,) if op.descending else ()
        order = np.flip(np.argsort(np.flip(keys, flipped), op.axis, kind="stable"), flipped)
        order = lines.shape[op.axis] - 1 - order if op.descending else order
        order = order.take(range(values.shape[op.axis]), op.axis)
        values.write(np.take_along_axis(lines, order, op.axis))
        if indices is not None:
            indices.write(order.astype(indices.data.dtype))

    def _locate(
        self, op: Operation, access: Access, buffer: Tile | Memref, indices: Sequence[Numbers]
    ) -> tuple[Numbers, tuple[Numbers, ...]]:
        """Checks an element access. Returns which points make it, and their indices in the order of the points."""
        inside: Numbers = np.True_
        for index, size in zip(indices, buffer.shape, strict=True):
            inside = inside & (index >= 0) & (index < size)
        active, shape = self._evaluator.active, self._points.shape
        if isinstance(buffer, Tile) and np.any(outside := active & ~inside):
            outside = np.broadcast_to(outside, shape)
            element = spell_index(np.broadcast_to(index, shape)[outside][0] for index in indices)
            raise simulation_error(
                op, f"{op.name} reaches {buffer.name}[{element}], outside its shape {spell_shape(buffer.shape)}"
            )
        taking_part = np.broadcast_to(active & inside, shape)
        where = tuple(np.broadcast_to(index, shape)[taking_part] for index in indices)
        watches_blocks = isinstance(buffer, Memref) and buffer.blocks in self._watched
        if watches_blocks or buffer.points in self._watched:
            points = np.asarray(self._points)[taking_part]
            elements = buffer.numbers[where] if isinstance(buffer, Tile) else buffer.element_numbers(where)
            elements = np.broadcast_to(elements, points.shape)
            if buffer.points in self._watched:
                buffer.points.record(op, access, elements, points)
            if isinstance(buffer, Memref) and watches_blocks:
                buffer.blocks.record(op, access, elements, self._block)
        return taking_part, where

    def _slices(self, op: Operation, access: Access, buffer: Tile | Memref, indices: Sequence[Numbers]) -> Any:
        """A quicker `_locate`, as `as_slices` gives it, for the usual access that all points make in step."""
        active, points = self._evaluator.active, self._points
        if (
            not indices
            or not (active is np.True_ or active.all())
            or not (found := as_slices(indices, buffer.shape, points.shape))
        ):
            return None
        slices, extents = found
        if extents != points.shape and (access != Access.READ or buffer.points in self._watched):
            return None
        if buffer.points in self._watched:

            def elements() -> Numbers:
                numbers = buffer.numbers[slices] if isinstance(buffer, Tile) else buffer.element_numbers(indices)
                return numbers.ravel()

            buffer.points.record_own(op, access, (buffer, slices), elements, points.ravel())
        if isinstance(buffer, Memref) and buffer.blocks in self._watched:
            buffer.note_window(op, access, slices, self._block)
        return found

    def _load(self, op: tile.LoadOp, source: Tile | Memref, *indices: Numbers) -> Numbers:
        dtype = self._fact(_result_type, op)
        if found := self._slices(op, Access.READ, source, indices):
            picked = source.read(found[0]) if isinstance(source, Tile) else source.data[found[0]]
            return picked.copy().reshape(found[1]).view(dtype)[()]
        taking_part, where = self._locate(op, Access.READ, source, indices)
        values = np.zeros(taking_part.shape, source.data.dtype)
        values[taking_part] = source.read(where) if isinstance(source, Tile) else source.data[where]
        return values.view(dtype)[()]

    def _store(self, op: tile.StoreOp, value: Numbers, dest: Tile | Memref, *indices: Numbers) -> None:
        if not op.add and (found := self._slices(op, Access.WRITE, dest, indices)):
            slices, extents = found
            values = value if value.shape == extents else np.broadcast_to(value, extents)
            values = values.astype(dest.data.dtype, copy=False).reshape(dest.data[slices].shape)
            if isinstance(dest, Tile):
                dest.write(values, slices)
            else:
                dest.data[slices] = values
            return
        taking_part, where = self._locate(op, Access.ADD if op.add else Access.WRITE, dest, indices)
        values = np.broadcast_to(value, taking_part.shape)[taking_part].astype(dest.data.dtype)
        if dest.points.recorder is not None and not op.add:
            check_agreement(op, dest, where, values, self._points[taking_part])
        if isinstance(dest, Tile):
            dest.write(values, where)
            return
        # The extra axis lets a memref of rank 0 be indexed like any other.
        data, where = dest.data[np.newaxis], (np.zeros(values.shape, np.intp), *where)
        if op.add:
            np.add.at(data, where, values)
        else:
            data[where] = values
