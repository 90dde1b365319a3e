"""Reductions: within a thread, then between lanes by shuffles, then between warps through shared memory."""

from __future__ import annotations

import math
from dataclasses import replace

from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.structure import block_of, owner_of
from tilemlir.dialects.nvgpu_ext import ReadOp, WarpReduceOp, WriteOp
from tilemlir.dialects.tile import CopyOp, LoadOp, ReduceOp, StoreOp, buf_type, element_type_of, shape_of
from tilemlir.dialects.tile.elements import accumulator_type
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, Mode, layout_of
from tilemlir.ir.builder import Builder, Int, is_float, named
from tilemlir.lowering.cuda.select.copies import convert
from tilemlir.lowering.cuda.select.pairing import FEWEST_PAIRED, has_pairs, pair_trips
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.lowering.cuda.select.warps import Steps, lane_bits, read, shuffle, warp_modes, write
from tilemlir.transforms.combiners import combine, identity
from tilemlir.transforms.rewriting import lowers
from tilemlir.transforms.views import derived_name


def split_reduce(op: ReduceOp, steps: Steps) -> None:
    b, source, shape = steps.b, layout_of(op.source), shape_of(op.dest)
    wide = accumulator_type(element_type_of(op.source), element_type_of(op.dest))
    kept = op.result_layout(source)
    warps = warp_modes(source.dims[op.axis])
    count = math.prod(mode.extent for mode in warps)
    direct = element_type_of(op.dest) == wide and layout_of(op.dest) == kept
    result = op.dest if direct else steps.fragment(shape, wide, kept, derived_name(op.dest, "wide"))
    if count == 1:
        steps.add(WarpReduceOp(op.source, result, kind=op.kind, axis=op.axis))
    else:
        spread = _scattered(kept, lane_bits(source.dims[op.axis]))
        partial = steps.fragment((*shape, count), wide, Layout([*spread.dims, warps]), derived_name(op.dest, "of_warp"))
        steps.add(WarpReduceOp(op.source, partial, kind=op.kind, axis=op.axis))
        gathered = steps.share(partial, op.dest)
        with b.parallel(shape) as point:

            def step(warp: Int, so_far: SSAValue) -> SSAValue:
                value = b.result(LoadOp(gathered, [*point, warp.value]))
                return _step(b, op.kind, wide, so_far, value, warp.eq(0))

            store = b.add(StoreOp(b.fold(count, "w", identity(b, op.kind, wide), step), result, point))
        steps.place(owner_of(block_of(store)), kept)
    if not direct:
        steps.add(CopyOp(result, op.dest), kept)


def _step(b: Builder, kind: str, wide: Attribute, so_far: SSAValue, value: SSAValue, is_first: Int) -> SSAValue:
    """NVIDIA's compiler folds away every identity but the NaN of `max` and `min`."""
    combined = combine(b, kind, wide, so_far, value)
    return b.select(is_first, value, combined) if kind != "add" and is_float(wide) else combined


def _scattered(kept: Layout, bits: list[Mode]) -> Layout:
    """Results that go to memory need only one holder, so each shuffle can leave a lane half as many."""
    for bit in bits:
        last = max((mode for mode in kept.modes if not mode.worker), key=lambda mode: mode.stride, default=None)
        if last is None or last.extent % 2:
            break
        halves = bit, replace(last, extent=last.extent // 2)
        kept = Layout([part for mode in modes for part in (halves if mode == last else [mode])] for modes in kept.dims)
    return kept


@lowers(WarpReduceOp)
def lower_warp_reduce(op: WarpReduceOp, site: Site) -> None:
    b, source, kind, axis = site.b, layout_of(op.source), op.kind, op.axis
    wide, bits = element_type_of(op.dest), lane_bits(source.dims[axis])
    kept: list[int | None] = [dim for dim in range(len(source.dims)) if dim != axis]
    kept += [None] * (len(shape_of(op.dest)) - len(kept))
    results, whole = source.project(kept).span, op.dest
    if halvings := (results // layout_of(op.dest).span).bit_length() - 1:
        whole = b.alloc(buf_type(op.dest).with_layout(LayoutAttr(source.project(kept))), "of_lane")
    in_pairs = (kind, wide) == ("add", f32) and has_pairs(site.block.target)
    # Neighbouring registers that belong to one sum are added to one half of it each, so that they can go as a pair.
    neighbours = any(not mode.worker and mode.stride == 1 and mode.extent % 2 == 0 for mode in source.dims[axis])
    ways = 2 if in_pairs and neighbours and source.span >= 2 * FEWEST_PAIRED * results else 1
    partial = whole if ways == 1 else site.registers(ways * results, wide, "halves")

    def widened(tile: SSAValue, at: Int) -> SSAValue:
        return convert(b, b.result(ReadOp(tile, at.value, result=element_type_of(tile))), wide)

    with b.loop(ways * results, "r", unroll=True) as register:
        b.add(WriteOp(identity(b, kind, wide), partial, register.value))
    with site.each_point(source, shape_of(op.source)) as (register, _):
        at = site.register_of(whole, source, kept, register) * ways + register % ways
        value, is_first = widened(op.source, register), site.register_part(source, axis, register).eq(0)
        b.add(WriteOp(_step(b, kind, wide, widened(partial, at), value, is_first), partial, at.value))
    if ways == 2:
        pair_trips(register, site)
    with b.loop(results, "r", unroll=True) as register:
        total = named(widened(partial, register * ways), "total")
        if ways == 2:
            total = combine(b, kind, wide, total, widened(partial, register * 2 + 1))
        for bit in () if halvings else bits:
            total = combine(b, kind, wide, total, shuffle(b, total, bit.stride))
        b.add(WriteOp(total, whole, register.value))
    if halvings:
        _reduce_and_scatter(op, whole, bits[:halvings], bits[halvings:], site)


def _reduce_and_scatter(op: WarpReduceOp, own: SSAValue, halving: list[Mode], others: list[Mode], site: Site) -> None:
    """At each `halving` bit, two lanes trade halves: one goes on with the lower results, and one with the upper."""
    b, wide, results = site.b, element_type_of(own), layout_of(own).span
    for bit in halving:
        results, is_lower = results // 2, (site.thread & bit.stride).eq(0)
        with b.loop(results, "r", unroll=True) as register:
            lower, upper = read(b, own, register), read(b, own, register + results)
            theirs = shuffle(b, b.select(is_lower, upper, lower), bit.stride)
            write(b, combine(b, op.kind, wide, b.select(is_lower, lower, upper), theirs), own, register)
    with b.loop(results, "r", unroll=True) as register:
        total = read(b, own, register)
        for bit in others:
            total = combine(b, op.kind, wide, total, shuffle(b, total, bit.stride))
        write(b, total, op.dest, register)
