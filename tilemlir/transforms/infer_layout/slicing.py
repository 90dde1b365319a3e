"""Keeps a fragment in registers when a `tile.parallel` picks its parts by constants or by short loops' counters.

    scf.for %k = 0 to 4 {                        scf.for %k = 0 to 4 {tile.unroll} {
      tile.parallel (%i) in (128) {        ->      %part = tile.slice %x[0, %k] : <128x4> to <128x1>
        tile.load %x[%i, %k]                       tile.parallel (%i) in (128) { tile.load %part[%i, 0]

Every such part then gets the same owners, so that only the number of a register changes from one to the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.accesses import accesses, is_whole, memory_of, root_of, statement_of, users
from tilemlir.analysis.affine import Terms, linear_terms
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import defining_ops
from tilemlir.analysis.structure import engine_of
from tilemlir.analysis.unrolling import counted_loops
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    GemmOp,
    LoadOp,
    ParallelOp,
    SliceOp,
    StoreOp,
    buf_type,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.layout import Layout, Mode
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder

MOST_REGISTERS = 64
"""That a thread spends on a tile, where an even share would be less. It also bounds how often a body is repeated."""
Shape = tuple[int, ...]


class _Axis(NamedTuple):
    """An index as one of the parallel's own, if any, and a start that is constant once loops are unrolled."""

    point: SSAValue | None
    extent: int
    start: Terms


def _axes(op: LoadOp | StoreOp, ranges: Ranges) -> list[_Axis] | None:
    if not isinstance(parallel := statement_of(op), ParallelOp) or not is_whole(op.holder):
        return None
    axes = []
    for value, size in zip(op.indices, shape_of(op.holder), strict=True):
        start = linear_terms(value, ranges=ranges)
        point = next((point for point in parallel.indices if start.get(point) == 1), None)
        extent = 1 if point is None else parallel.extents[point.index]
        start = {term: factor for term, factor in start.items() if point is None or term is not point}
        steps = (factor * (1 if term is None else ranges[term].divisor) for term, factor in start.items())
        if math.gcd(size, *steps) % extent or ranges[value].low < 0 or ranges[value].high >= size:
            return None
        if any(term is not None and counted_loops(term) is None for term in start):
            return None
        axes.append(_Axis(point, extent, start))
    return axes


def _loops_of(axes: Sequence[_Axis]) -> set[scf.ForOp]:
    return {loop for axis in axes for term in axis.start if term is not None for loop in counted_loops(term) or ()}


def _can_unroll(loop: scf.ForOp, ranges: Ranges) -> bool:
    """One that loads tiles or multiplies is better pipelined."""
    nest = (ranges.most_trips(inner) for inner in ops_of(loop, scf.ForOp) if not marks.UNROLL.is_on(inner))
    heavy = [op for op in ops_of(loop, CopyOp, GemmOp) if isinstance(op, GemmOp) or engine_of(op) != "threads"]
    return math.prod(nest) <= 4 * MOST_REGISTERS and not heavy


def _picks(tile: SSAValue) -> list[LoadOp | StoreOp]:
    used = (access for op in users(tile) for access in accesses(op) if access.root is tile)
    return [access.op for access in used if isinstance(access.op, LoadOp | StoreOp)]


def slice_fragment(tile: SSAValue, workers: int, ranges: Ranges) -> Shape | None:
    """Returns the shape of the smallest part, or None if there is none or the tile is better off in memory."""
    if memory_of(tile) != "fragment":
        return None
    whole, found = shape_of(tile), {op: _axes(op, ranges) for op in _picks(tile)}
    picks = {op: axes for op, axes in found.items() if axes is not None}
    if not picks or len(picks) < len(found):
        return None
    part = tuple(math.gcd(*(axes[dim].extent for axes in picks.values())) for dim in range(len(whole)))
    loops = {loop for axes in picks.values() for loop in _loops_of(axes)}
    registers = math.prod(whole) // math.prod(part) * -(-math.prod(part) // workers)
    if any(isinstance(op, GemmOp) and root_of(op.c) is not tile for op in users(tile)):
        return None
    if part == whole or not _is_affordable(registers, whole, workers):
        return None
    if not all(_can_unroll(loop, ranges) for loop in loops):
        return None
    for loop in loops:
        marks.UNROLL.set(loop, True)
    _expand_inner_loops(tile, ranges)
    for op in _picks(tile):
        _slice(op, _axes(op, ranges) or [])
    return part


def _is_affordable(registers: int, shape: Shape, workers: int) -> bool:
    return registers <= max(MOST_REGISTERS, math.prod(shape) // workers)


def _expand_inner_loops(tile: SSAValue, ranges: Ranges) -> None:
    """A slice cannot stand inside a `tile.parallel`, so the loops there are written out."""
    from xdsl.transforms.scf_for_loop_unroll import UnrollLoopPattern  # seldom needed

    while inner := {
        loop for op in _picks(tile) for loop in _loops_of(_axes(op, ranges) or []) if statement_of(loop) is not loop
    }:
        for loop in [op for user in users(tile) for op in ops_of(user, scf.ForOp) if op in inner][::-1]:
            UnrollLoopPattern().match_and_rewrite(loop, PatternRewriter(loop))


def _slice(op: LoadOp | StoreOp, axes: Sequence[_Axis]) -> None:
    tile, parallel, shape = op.holder, statement_of(op), tuple(axis.extent for axis in axes)
    b, values = Builder.before(parallel), dict[SSAValue, SSAValue]()
    if shape != shape_of(tile):
        terms = [term for axis in axes for term in axis.start if term is not None]
        for needed in defining_ops(terms, lambda value: not parallel.is_ancestor(value.owner)):
            b.add(needed.clone(values))
        starts = [
            b.sum({term and values.get(term, term): factor for term, factor in axis.start.items()}).value
            for axis in axes
        ]
        tile = b.result(SliceOp(tile, starts, BufType(shape, buf_type(tile).element_type, "fragment")))
    zero = Builder.before(op).index(0)
    op.operands = [*op.operands[: -len(axes) - 1], tile, *(axis.point or zero.value for axis in axes)]


def stacked(part: Layout, shape: Shape, whole: Shape, workers: int) -> Layout | None:
    """The layout of a tile whose parts of `shape` all lie as `part` does. Its rows get neighbouring registers."""
    if any(size not in (full, padded) for size, full, padded in zip(shape, whole, part.padded_shape, strict=True)):
        return None
    dims: list[list[Mode]] = []
    stride = 1
    for modes, size, full in zip(part.dims[::-1], shape[::-1], whole[::-1], strict=True):
        dims.insert(0, [])
        for mode in (*modes[::-1], Mode(full // size, 1)):
            dims[0].insert(0, mode if mode.worker else replace(mode, stride=stride))
            stride *= 1 if mode.worker else mode.extent
    return Layout(dims) if _is_affordable(stride, whole, workers) else None
