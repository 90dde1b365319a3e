"""Reductions: within a thread, then between lanes by shuffles, then between warps through shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.builder import Builder, Int, is_float, named
from tilemlir.dialects.nvgpu_ext import ReadOp, ShuffleOp, WarpReduceOp, WriteOp
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    LaunchOp,
    LoadOp,
    ReduceOp,
    StoreOp,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, Mode, layout_of
from tilemlir.dialects.tile.plain import set_attribute
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.lowering.cuda.copies import convert
from tilemlir.lowering.cuda.pairing import FEWEST_PAIRED, has_pairs, pair_trips
from tilemlir.lowering.cuda.places import Site
from tilemlir.targets.description import Target
from tilemlir.targets.nvidia_layouts import WARP
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import derived_name

_COMBINE: dict[Attribute, dict[str, Callable[[SSAValue, SSAValue], Operation]]] = {
    f32: {"add": arith.AddfOp, "max": arith.MaxnumfOp, "min": arith.MinnumfOp},
    i32: {"add": arith.AddiOp, "max": arith.MaxSIOp, "min": arith.MinSIOp},
}
# Each changes no operand, so the first step folds away.
_IDENTITY: dict[Attribute, dict[str, float]] = {
    f32: {"add": -0.0, "max": math.nan, "min": math.nan},
    i32: {"add": 0, "max": -(2**31), "min": 2**31 - 1},
}


def _combine(b: Builder, kind: str, one: SSAValue, other: SSAValue) -> SSAValue:
    return b.result(_COMBINE[one.type][kind](one, other))


def _lane_extent(mode: Mode) -> int:
    """How many values of a worker mode lie within one warp."""
    return max(1, min(mode.extent, WARP // mode.stride))


@dataclass(frozen=True)
class SplitReductions(LaunchPass):
    """Makes the step between warps explicit, so that its scratch is planned and its barrier found like any other."""

    name = "tile-split-reductions"
    AFTER: ClassVar = "tile-infer-layout"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for op in ops_of(launch, ReduceOp):
            _split(op, target.elementwise_engine)
            erase(op)


def _split(op: ReduceOp, engine: str) -> None:
    b, source, shape = Builder.before(op), layout_of(op.source), shape_of(op.dest)
    wide = f32 if is_float(element_type_of(op.source)) else i32
    kept = source.project([dim for dim in range(len(source.dims)) if dim != op.axis] or [None])
    warps = [
        replace(mode, extent=mode.extent // _lane_extent(mode), stride=mode.stride * _lane_extent(mode))
        for mode in source.dims[op.axis]
        if mode.worker
    ]
    count = math.prod(mode.extent for mode in warps)

    def tile(layout: Layout, scope: str, suffix: str) -> SSAValue:
        sizes = (*shape, count)[: len(layout.dims)]
        return b.alloc(BufType(sizes, wide, scope, LayoutAttr(layout)), derived_name(op.dest, suffix))

    def copy(source: SSAValue, dest: SSAValue, points: Layout) -> None:
        set_attribute(b.add(CopyOp(source, dest), engine), marks.POINTS, LayoutAttr(points))

    direct = element_type_of(op.dest) == wide and layout_of(op.dest) == kept
    result = op.dest if direct else tile(kept, "fragment", "wide")
    if count == 1:
        b.add(WarpReduceOp(op.source, result, kind=op.kind, axis=op.axis), engine)
    else:
        spread = Layout([*kept.dims, warps])
        partial = tile(spread, "fragment", "of_warp")
        gathered = tile(Layout.panels((*shape, count), count), "shared", "of_warps")
        b.add(WarpReduceOp(op.source, partial, kind=op.kind, axis=op.axis), engine)
        copy(partial, gathered, spread)
        with b.parallel(shape) as point:
            total = b.fold(
                count,
                "w",
                b.constant(_IDENTITY[wide][op.kind], wide),
                lambda warp, so_far: _combine(b, op.kind, so_far, b.result(LoadOp(gathered, [*point, warp.value]))),
            )
            parallel = b.add(StoreOp(total, result, point)).parent_op()
        assert parallel is not None
        set_attribute(parallel, marks.ENGINE, engine)
        set_attribute(parallel, marks.POINTS, LayoutAttr(kept))
    if not direct:
        copy(result, op.dest, kept)


def lower_warp_reduce(op: WarpReduceOp, site: Site) -> None:
    b, source, kind, axis = site.b, layout_of(op.source), op.text("kind"), op.integer("axis")
    wide, results = f32 if element_type_of(op.dest) == f32 else i32, layout_of(op.dest).span
    kept: list[int | None] = [dim for dim in range(len(source.dims)) if dim != axis]
    kept += [None] * (len(shape_of(op.dest)) - len(kept))
    in_pairs = (kind, wide) == ("add", f32) and has_pairs(site.block.target)
    # Neighbouring registers that belong to one sum are added to one half of it each, so that they can go as a pair.
    neighbours = any(not mode.worker and mode.stride == 1 and mode.extent % 2 == 0 for mode in source.dims[axis])
    ways = 2 if in_pairs and neighbours and source.span >= 2 * FEWEST_PAIRED * results else 1
    partial = op.dest if ways == 1 else site.registers(ways * results, wide, "halves")

    def read(tile: SSAValue, at: Int) -> SSAValue:
        return convert(b, b.result(ReadOp(tile, at.value, result=element_type_of(tile))), wide)

    with b.loop(ways * results, "r", unroll=True) as register:
        b.add(WriteOp(b.constant(_IDENTITY[wide][kind], wide), partial, register.value))
    with site.each_point(source, shape_of(op.source)) as (register, _):
        at = site.register_of(op.dest, source, kept, register) * ways + register % ways
        value = read(op.source, register)
        b.add(WriteOp(_combine(b, kind, read(partial, at), value), partial, at.value))
    if ways == 2:
        pair_trips(register, site.block.target)
    masks = [
        mode.stride << bit
        for mode in source.dims[axis]
        if mode.worker
        for bit in range(_lane_extent(mode).bit_length() - 1)
    ]
    with b.loop(results, "r", unroll=True) as register:
        total = named(read(partial, register * ways), "total")
        if ways == 2:
            total = _combine(b, kind, total, read(partial, register * 2 + 1))
        for mask in masks:
            total = _combine(b, kind, total, b.result(ShuffleOp(total, result=wide, mask=mask)))
        b.add(WriteOp(total, op.dest, register.value))
