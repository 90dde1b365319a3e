"""Reductions by a combiner. It has no neutral element, so a thread or a warp that holds only padding is left out.

Padding lies at the end of the axis. A group of elements so holds a real one exactly if its first one is real.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, SSAValue

from tilemlir.analysis.structure import block_of, owner_of
from tilemlir.dialects.nvgpu_ext import WarpMultiReduceOp
from tilemlir.dialects.tile import LoadOp, MultiReduceOp, StoreOp, element_type_of, shape_of
from tilemlir.dialects.tile.layout import Layout, cut_at_warps, layout_of
from tilemlir.ir.builder import Builder, Int, index, named
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.lowering.cuda.select.warps import Steps, lane_bits, read, shuffle, warp_modes, write
from tilemlir.targets.nvidia_layouts import WARP
from tilemlir.transforms.combiners import inline_combiner
from tilemlir.transforms.rewriting import lowers
from tilemlir.transforms.views import derived_name


def _warps_with_elements(layout: Layout, axis: int, length: int) -> int:
    starts, place = [0], 1
    for mode in reversed(cut_at_warps(layout.dims[axis], WARP)):
        if warp_modes([mode]):
            starts = [start + digit * place for start in starts for digit in range(mode.extent)]
        place *= mode.extent
    return sum(start < length for start in starts)


def split_multi_reduce(op: MultiReduceOp, steps: Steps) -> None:
    b, source, shape, combiner = steps.b, layout_of(op.sources[0]), shape_of(op.dests[0]), op.body.block
    if not (warps := warp_modes(source.dims[op.axis])):
        steps.add(WarpMultiReduceOp(op.sources, op.dests, op.axis, op.body.clone().detach_block(0)))
        return
    kept, count = layout_of(op.dests[0]), _warps_with_elements(source, op.axis, shape_of(op.sources[0])[op.axis])
    spread = Layout([*kept.dims, warps])
    partial = [
        steps.fragment((*shape, count), element_type_of(dest), spread, derived_name(dest, "of_warp"))
        for dest in op.dests
    ]
    steps.add(WarpMultiReduceOp(op.sources, partial, op.axis, op.body.clone().detach_block(0)))
    gathered = [steps.share(tile, dest) for tile, dest in zip(partial, op.dests, strict=True)]
    with b.parallel(shape) as point:
        first = [b.result(LoadOp(tile, [*point, b.constant(0, index)])) for tile in gathered]
        end = scf.YieldOp()
        body = Block([end], arg_types=[index, *(value.type for value in first)])
        one = b.constant(1, index)
        loop = b.add(scf.ForOp(one, b.constant(count, index), one, first, body))
        with b.inside(body):
            loaded = [b.result(LoadOp(tile, [*point, named(body.args[0], "w")])) for tile in gathered]
            end.operands = inline_combiner(b, combiner, body.args[1:], loaded)
        for result, dest in zip(loop.results, op.dests, strict=True):
            b.add(StoreOp(result, dest, point))
    steps.place(owner_of(block_of(loop)), kept)


@lowers(WarpMultiReduceOp)
def lower_warp_multi_reduce(op: WarpMultiReduceOp, site: Site) -> None:
    b, axis, combiner = site.b, op.axis, op.body.block
    layout, shape, results = layout_of(op.sources[0]), shape_of(op.sources[0]), layout_of(op.dests[0])
    dims = range(len(shape))
    kept: list[int | None] = [dim for dim in dims if dim != axis]
    kept += [None] * (len(results.dims) - len(kept))

    def put(values: Sequence[SSAValue], places: Sequence[Int]) -> None:
        for value, dest, place in zip(values, op.dests, places, strict=True):
            write(b, value, dest, place)

    def get(places: Sequence[Int]) -> list[SSAValue]:
        return [read(b, dest, place) for dest, place in zip(op.dests, places, strict=True)]

    if layout.padded_shape != shape:  # a shuffle reads every lane's registers
        with b.loop(results.span, "r", unroll=True) as register:
            put([b.constant(0, element_type_of(dest)) for dest in op.dests], [register] * len(op.dests))
    with site.each_point(layout, shape) as (register, point):
        places = [site.register_of(dest, layout, kept, register) for dest in op.dests]
        values = [read(b, source, site.register_of(source, layout, dims, register)) for source in op.sources]
        b.branch(
            point[axis].fixed.eq(0),
            lambda: put(values, places),
            lambda: put(inline_combiner(b, combiner, get(places), values), places),
        )
    if not (bits := lane_bits(layout.dims[axis])):
        return
    with b.loop(results.span, "r", unroll=True) as register:
        places = [site.register_of(dest, results, range(len(results.dims)), register) for dest in op.dests]
        is_row = b.true
        for dim, of_source in enumerate(kept):
            if of_source is not None and layout.padded_shape[of_source] != shape[of_source]:
                is_row &= site.worker_part(results, dim) + site.register_part(results, dim, register) < shape[of_source]
        done = 0
        for bit in bits:
            # Both lanes combine in one order, so they agree to the last bit.
            own, is_upper = get(places), (site.thread & bit.stride).ne(0)
            other = [shuffle(b, value, bit.stride) for value in own]
            lower, upper = _chosen(b, is_upper, other, own), _chosen(b, is_upper, own, other)
            has_upper = is_row
            if layout.padded_shape[axis] != shape[axis]:
                has_upper &= site.worker_part(layout, axis, thread=site.thread & ~done | bit.stride) < shape[axis]
            b.branch(
                has_upper,
                lambda lower=lower, upper=upper: put(inline_combiner(b, combiner, lower, upper), places),  # type: ignore[misc]
                lambda lower=lower: put(lower, places),  # type: ignore[misc]
            )
            done |= bit.stride


def _chosen(b: Builder, condition: Int, these: Sequence[SSAValue], those: Sequence[SSAValue]) -> list[SSAValue]:
    return [b.select(condition, one, other) for one, other in zip(these, those, strict=True)]
