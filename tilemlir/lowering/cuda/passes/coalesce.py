"""Sends an access through shared memory if the elements are contiguous in the memref but not in the threads.

    tile.parallel (%i, %j) {                  tile.parallel (%i, %j) { ... tile.store %x, %hidden[%j, %i] }
      ... tile.store %x, %C[%j, %i]     ->    tile.parallel (%j, %i) {
    }                                           %y = tile.load %hidden[%j, %i]; tile.store %y, %C[%j, %i] }

The second loop then moves vectors. An access that stays at one or two bytes gets a remark. A load that is the
same along a row moves before the loop, into a fragment.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, written_memrefs
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.copies import piece_bytes, runs_along_rows
from tilemlir.analysis.memory import live_allocations, positions
from tilemlir.analysis.points import blocked_layout
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import VECTOR_BYTES, WORD_BYTES, global_vector_widths, vector_widths
from tilemlir.analysis.scalars import dependencies
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    bytes_of,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.layout import Layout, LayoutAttr
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import GLOBAL, Objection, Target, Usage
from tilemlir.targets.nvidia_layouts import WARP
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.recompute import NotRecomputableError, Recomputation, tentative_parallel
from tilemlir.transforms.views import derived_name

_SECTOR_BYTES, _MOST_ROWS_HELD = 32, 8


class Coalesce(LaunchPass):
    """Sends accesses through shared memory where that lets them move vectors."""

    name = "tile-coalesce"
    FAMILY = "cuda"
    AFTER = "tile-infer-layout"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        ranges, fewest = Ranges(launch), 2 * marks.WORKERS.of(launch)
        for op in ops_of(launch, ParallelOp):
            if engine_of(op) == target.elementwise_engine and math.prod(op.extents) >= fewest:
                _Parallel(op, launch, ranges, target).run()
        for copy in ops_of(launch, CopyOp):
            if copy.is_store and engine_of(copy) == target.elementwise_engine and memory_of(copy.source) == "fragment":
                _stage_store(copy, launch, ranges, target)


def _hidden_tile(
    op: Operation, shape: Sequence[int], memref: SSAValue, launch: LaunchOp, target: Target
) -> SSAValue | None:
    """A shared tile for a part of `memref`, if there is room for it at `op`."""
    tile = BufType(shape, element_type_of(memref), "shared")
    at, tiles = positions(launch)[op].start, live_allocations(launch, target).get("shared", [])
    used = sum(other.slot_bytes for other in tiles if other.first <= at <= other.last)
    if used + tile.size_in_bytes + 1024 > (target.memories["shared"].capacity or 0):
        return None
    layout = target.memory_layout(tile, Usage(frozenset([target.elementwise_engine]), None, beside_accumulator=True))
    return Builder.before(op).alloc(tile.with_layout(LayoutAttr(layout)), derived_name(memref, "shared"))


def _stage_store(copy: CopyOp, launch: LaunchOp, ranges: Ranges, target: Target) -> None:
    """For a fragment of which each thread holds several elements, but no neighbours, as after some reductions."""
    points, shape, size = marks.POINTS.of(copy), shape_of(copy.source), bytes_of(element_type_of(copy.dest))
    if points is None or points.span == 1 or points.run * size >= WORD_BYTES or copy.add or not runs_along_rows(copy):
        return
    width = math.gcd(shape[-1], piece_bytes(copy.dest, ranges, VECTOR_BYTES) // size, ranges[copy.offsets[-1]].divisor)
    if width * size >= WORD_BYTES and (hidden := _hidden_tile(copy, shape, copy.dest, launch, target)):
        first = Builder.before(copy).add(CopyOp(copy.source, hidden), target.elementwise_engine)
        marks.POINTS.set(first, points)
        marks.POINTS.set(copy, blocked_layout(shape, marks.WORKERS.of(launch), width, exact=True))
        copy.operands[0] = hidden


class _Parallel:
    def __init__(self, op: ParallelOp, launch: LaunchOp, ranges: Ranges, target: Target) -> None:
        self._op, self._launch, self._ranges, self._target = op, launch, ranges, target
        self._points = marks.POINTS.of(op) or Layout([])

    def run(self) -> None:
        if any(memory_of(access.view) == "fragment" for access in accesses(self._op)):
            for load in ops_of(self._op, LoadOp):
                self._load_once(load)
        for access in dict.fromkeys(access.op for access in accesses(self._op) if memory_of(access.view) == GLOBAL):
            if not isinstance(access, LoadOp | StoreOp):
                continue
            is_atomic = isinstance(access, StoreOp) and access.add
            if (
                not is_atomic
                and (dim := self._contiguous_dim(access)) is not None
                and (why := self._widen(access, dim))
            ):
                verb = "stored" if isinstance(access, StoreOp) else "loaded"
                remark(access, f"{name_of(access.holder)} is {verb} element by element here, since {why}")

    def _load_once(self, load: LoadOp) -> None:
        """Under its bounds check, NVVM would repeat a row's load for each run of that row."""
        op, needed = self._op, dependencies(load.indices)
        own = [at for at in op.indices if at in needed]
        if memory_of(load.source) != GLOBAL or not own or op.indices[-1] in own:
            return
        layout = self._points.project([at.index for at in own])
        if layout.span > _MOST_ROWS_HELD or self._points.span <= layout.span * self._points.run:
            return
        tile = BufType(
            [op.extents[at.index] for at in own], element_type_of(load.source), "fragment", LayoutAttr(layout)
        )
        b = Builder.before(op)
        b.origin = load
        held = b.alloc(tile, derived_name(load.source, "held"))
        try:
            with tentative_parallel(b, tile.shape) as early:
                point: dict[SSAValue, SSAValue] = dict(zip(own, early.indices, strict=True))
                value = Recomputation(b, op, point, written_memrefs(self._launch)).value(load.result)
                b.add(StoreOp(value, held, early.indices))
        except NotRecomputableError:
            erase(held.owner)  # type: ignore[arg-type]
            return
        marks.ENGINE.set(early, engine_of(op))
        marks.POINTS.set(early, layout)
        load.operands = [held, *own]

    def _contiguous_dim(self, access: LoadOp | StoreOp) -> int | None:
        """That of the points along which it takes neighbouring elements, unless the points along the last share one."""
        if self._op.indices[-1] not in dependencies(access.indices):
            return None
        column = linear_terms(access.indices[-1], ranges=self._ranges)
        return next((at.index for at in reversed(self._op.indices) if column.get(at) == 1), None)

    def _widen(self, access: LoadOp | StoreOp, dim: int) -> Objection:
        op, size, is_last = self._op, bytes_of(element_type_of(access.holder)), dim == len(self._op.extents) - 1
        if (width := global_vector_widths(op, self._ranges, dim).get(access, 0)) == 1:
            return None
        width = width or 1
        if is_last and math.gcd(width, self._points.run) * size >= WORD_BYTES:
            return None
        if size >= WORD_BYTES and (width == 1 or self._lanes_along(dim) * size >= _SECTOR_BYTES):
            return None
        if width == 1 and access in vector_widths(op, self._ranges, dim=dim):
            return "its rows are not known to start and end on multiples of 16 bytes"
        if width == 1:
            return "its runs are not known to be aligned, or a branch or another access cuts them"
        needed = dependencies(access.indices)
        if any(extent > 1 and at not in needed for at, extent in zip(op.indices, op.extents, strict=True)):
            return "the threads hold too few neighbouring points"
        if is_last and all(memory_of(other.view) != "fragment" for other in accesses(op)):
            return "another store of this loop cannot move vectors"
        return self._stage(access, [*(other for other in range(len(op.extents)) if other != dim), dim], width)

    def _lanes_along(self, dim: int) -> int:
        modes = self._points.dims[dim][-1:]
        return math.prod(mode.extent for mode in modes if mode.worker and mode.stride < WARP)

    def _stage(self, access: LoadOp | StoreOp, order: list[int], width: int) -> Objection:
        op, launch, engine = self._op, self._launch, self._target.elementwise_engine
        shape = [op.extents[dim] for dim in order]
        if (hidden := _hidden_tile(op, shape, access.holder, launch, self._target)) is None:
            return "shared memory has no room to stage it"
        b = Builder.after(op) if isinstance(access, StoreOp) else Builder.before(op)
        b.origin, own = access, [op.indices[dim] for dim in order]
        try:
            with tentative_parallel(b, shape) as moving:
                point: dict[SSAValue, SSAValue] = dict(zip(own, moving.indices, strict=True))
                again = Recomputation(b, op, point, written_memrefs(launch))
                indices = [again.value(value) for value in access.indices]
                sides = [(hidden, moving.indices), (access.holder, indices)]
                source, dest = sides if isinstance(access, StoreOp) else sides[::-1]
                with b.when(again.guard(access)):
                    b.add(StoreOp(b.result(LoadOp(*source)), *dest))
        except NotRecomputableError as error:
            erase(hidden.owner)  # type: ignore[arg-type]
            return str(error)
        marks.ENGINE.set(moving, engine)
        marks.POINTS.set(moving, blocked_layout(shape, marks.WORKERS.of(launch), width, exact=True))
        access.operands = [*access.operands[: isinstance(access, StoreOp)], hidden, *own]
        return None
