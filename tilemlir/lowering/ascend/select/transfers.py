"""Lowers the copies that have global memory on one side, and the scalar unit's loads and stores."""

from __future__ import annotations

import math

from xdsl.dialects import arith
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.ascend.base import FRACTAL_ROWS, per_block
from tilemlir.dialects.ascend.cube import MAX_ND_PITCH, CopyNzOp, CopyScalesOp, FixpipeOp, Nd2NzOp, ZeroOutsideOp
from tilemlir.dialects.ascend.flags import PipeBarrierOp
from tilemlir.dialects.ascend.transfers import CopyInOp, CopyInPaddedOp, CopyOutOp, CopyToL1Op, GetValueOp, SetValueOp
from tilemlir.dialects.tile import CopyOp, LoadOp, StoreOp, element_type_of, marks, shape_of
from tilemlir.dialects.tile.decisions import Flag, Number, Real
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.ir.builder import Builder, Int, named
from tilemlir.lowering.ascend.select.places import (
    Site,
    at,
    column_divisor,
    element_offset,
    owns_last_block,
    row_strides,
)
from tilemlir.lowering.ascend.select.windows import Window, either, flat_index, is_inside, window_of
from tilemlir.transforms.rewriting import lowers

SCALE = Real("ascend.scale", "on a copy out of L0C: Fixpipe multiplies each element by it")
HOLDS_SCALES = Flag("ascend.scales", "on a copy into L1: it lays MX scales out as the cube core takes them")
NZ = Number("ascend.nz", "on a copy into L1: so many last dimensions of its memref hold one matrix in the NZ format")


def pad_value(b: Builder, copy: CopyOp) -> SSAValue:
    return b.constant(0, element_type_of(copy.dest)) if copy.pad is None else b.pure(arith.ConstantOp(copy.pad))


def height_of(view: SSAValue) -> int:
    """The rows in one column of the NZ tile that `view` is a part of."""
    return math.prod(layout_of(root_of(view)).padded_shape[:-1])


def require_columns(op: Operation, view: SSAValue, ranges: Ranges, block: int, *, written: bool) -> None:
    """The cube core's instructions move whole blocks of columns."""
    name = f"a slice of {name_of(root_of(view))}"
    if column_divisor(view, ranges) % block:
        raise CompileError(f"{name} must start at a column that is known to be a multiple of {block}", op)
    if written and not owns_last_block(view, ranges, block):
        raise CompileError(
            f"{name} must be a multiple of {block} columns wide or end with the tile, not {shape_of(view)[-1]}", op
        )


def _in_tile(window: Window, tile: SSAValue, indices: list[Int]) -> SSAValue:
    return at(window.b, tile, element_offset(window.b, tile, indices[-len(shape_of(tile)) :]))


def _sizes(window: Window) -> tuple[SSAValue, SSAValue, SSAValue]:
    return window.rows.count.value, window.columns.count.value, window.rows.stride.value


def _pitch(view: SSAValue) -> int:
    return layout_of(root_of(view)).padded_shape[-1] if len(shape_of(view)) == 1 else row_strides(view)[-2]


@lowers(CopyOp, engine="vector.mte2")
def lower_copy_in(copy: CopyOp, site: Site) -> None:
    """Only the blocks that hold something of the memref; `ascend.pad_window` follows for the others."""
    b, ranges = site.b, site.ranges
    window = window_of(b, copy, ranges)
    left = window.columns.low % per_block(copy.dest)
    if copy.memref is not None and ranges[copy.offsets[-1]].divisor % per_block(copy.dest) == 0:
        left = b.wrap(0)
    with window.planes() as plane, window.unless_before_start():
        dst = _in_tile(window, copy.dest, [*plane, window.rows.low, window.columns.low - left])
        operands = (dst, window.first_inside(plane), *_sizes(window))
        if left.known == 0 and (copy.pad is None or window.columns.whole):
            b.add(CopyInOp(*operands, pitch=_pitch(copy.dest), uncached=copy in site.uncached))
        else:
            b.add(
                CopyInPaddedOp(
                    *operands, pad_value(b, copy), left.value, pitch=_pitch(copy.dest), uncached=copy in site.uncached
                )
            )


@lowers(CopyOp, engine="vector.mte3")
def lower_copy_out(copy: CopyOp, site: Site) -> None:
    b, ranges = site.b, site.ranges
    window = window_of(b, copy, ranges)
    with window.planes() as plane, window.unless_before_start():
        src = _in_tile(window, copy.source, [*plane, window.rows.low, window.columns.low])
        operands = window.first_inside(plane), src, *_sizes(window)
        b.add(CopyOutOp(*operands, pitch=_pitch(copy.source), add=copy.add, uncached=copy in site.uncached))


@lowers(CopyOp, when=lambda copy: (memory_of(copy.source), memory_of(copy.dest)) == ("ub", "l1"))
def lower_copy_to_l1(copy: CopyOp, site: Site) -> None:
    b = site.b
    (rows, columns), height = shape_of(copy.dest), height_of(copy.dest)
    b.add(CopyToL1Op(copy.dest, copy.source, rows=rows, columns=columns, pitch=_pitch(copy.source), height=height))


@lowers(CopyOp, when=NZ.is_on)
def lower_nz_copy(copy: CopyOp, site: Site) -> None:
    b, ranges, array, tile = site.b, site.ranges, copy.source, copy.dest
    (rows, columns), width, height = shape_of(tile), per_block(tile), height_of(tile)
    across, (row, column) = len(copy.offsets) - NZ.of(copy), map(b.wrap, copy.offsets[-2:])

    def inside(dim: int, unit: int, start: Int, extent: int) -> Int:
        if ranges.size(array, dim).low * unit - ranges[start.value].high >= extent:
            return b.wrap(extent)
        return (b.size(array, dim) * unit - start).max(0).min(extent)

    exists = is_inside(b, array, dict(enumerate(copy.offsets[:across])), ranges)
    bottom = either(b, exists, inside(across + 1, FRACTAL_ROWS if NZ.of(copy) == 4 else 1, row, rows), b.wrap(0))
    right, pitch = inside(across, width, column, columns), b.stride(array, across)
    source = at(b, array, flat_index(b, array, copy.offsets[:across]) + column // width * pitch + row * width)
    b.add(CopyNzOp(tile, source, (right // width).value, (bottom * width).value, pitch.value, height=height))
    if (bottom.known, right.known) != (tile_rows := max(rows, 2), columns):
        b.add(ZeroOutsideOp(tile, bottom.value, right.value, tile_rows=tile_rows, tile_columns=columns, height=height))


@lowers(CopyOp, when=HOLDS_SCALES.is_on)
def lower_scales_copy(copy: CopyOp, site: Site) -> None:
    b, tile, window = site.b, copy.dest, window_of(site.b, copy, site.ranges)
    rows, pairs = window.rows, shape_of(tile)[1] // 2
    b.add(CopyScalesOp(tile, window.first_inside([]), *_sizes(window), pair_stride=pairs))
    if not window.whole:  # it is an NZ matrix with a row for each pair
        ends = (window.columns.count // 2).value, (rows.count * 2).value
        b.add(ZeroOutsideOp(tile, *ends, tile_rows=pairs, tile_columns=2 * rows.extent, height=pairs))


@lowers(CopyOp, engine="cube.mte2")
def lower_nd2nz(copy: CopyOp, site: Site) -> None:
    """The zeros go only where the copy does not write, so neither waits for the other."""
    b, ranges = site.b, site.ranges
    tile, height = copy.dest, height_of(copy.dest)
    require_columns(copy, tile, ranges, per_block(tile), written=True)
    window = window_of(b, copy, ranges)
    rows, columns, zero = window.rows, window.columns, b.wrap(0)
    if rows.extent > 1 and (rows.stride.known or 0) > MAX_ND_PITCH:
        remark(copy, f"this copy goes row by row: its pitch, {rows.stride.known}, is above Nd2Nz's {MAX_ND_PITCH}")
    # Mmad takes a single row as two, and the second must hold no NaN.
    tile_rows = 2 if shape_of(root_of(tile))[:-1] == (1,) else rows.extent
    with window.planes(outside_too=True) as plane:
        whole, bottom = _in_tile(window, tile, [*plane, zero, zero]), window.rows_end(plane)

        def zero_outside(rows_end: Int, columns_end: Int) -> None:
            ends = (rows_end.value, columns_end.value)
            b.add(ZeroOutsideOp(whole, *ends, tile_rows=tile_rows, tile_columns=columns.extent, height=height))

        if (rows.low.known, columns.low.known) != (0, 0):
            with b.when((rows.low | columns.low) > 0):
                zero_outside(zero, zero)
                b.add(PipeBarrierOp(pipe="MTE2"))
        with window.unless_before_start():
            dst = _in_tile(window, tile, [*plane, rows.low, columns.low])
            sizes = ((bottom - rows.low).value, columns.count.value, rows.stride.value)
            b.add(Nd2NzOp(dst, window.first_inside(plane), *sizes, height=height, uncached=copy in site.uncached))
        if (bottom.known, columns.high.known) != (tile_rows, columns.extent):
            zero_outside(bottom, columns.high)


@lowers(CopyOp, engine="cube.fix")
def lower_fixpipe(copy: CopyOp, site: Site) -> None:
    b, ranges = site.b, site.ranges
    require_columns(copy, copy.source, ranges, FRACTAL_ROWS, written=False)
    window = window_of(b, copy, ranges)
    height, relu, scale = height_of(copy.source), marks.RELU.is_on(copy), SCALE.of(copy)
    with window.planes() as plane, window.unless_before_start():
        src = _in_tile(window, copy.source, [*plane, window.rows.low, window.columns.low])
        operands = window.first_inside(plane), src, *_sizes(window), *site.unit_flag(copy)
        b.add(FixpipeOp(*operands, height=height, relu=relu, scale=scale, add=copy.add, uncached=copy in site.uncached))


@lowers(LoadOp)
def lower_load(load: LoadOp, site: Site) -> None:
    b, ranges, written = site.b, site.ranges, site.written
    source, type = load.source, load.result.type
    if isinstance(source.type, MemRefType):

        def read() -> SSAValue:
            offset = flat_index(b, source, load.indices).value
            return b.result(GetValueOp(source, offset, result=type, fresh=source in written))

        value = b.choose(is_inside(b, source, dict(enumerate(load.indices)), ranges), read, b.constant(0, type))
    else:
        offset = element_offset(b, source, load.indices).value
        value = b.result(GetValueOp(source, offset, result=type, fresh=memory_of(source) == "workspace"))
    if not isinstance(value.owner, arith.ConstantOp):
        named(value, load.result.name_hint)
    site.rewriter.replace_all_uses_with(load.result, value)


@lowers(StoreOp)
def lower_store(store: StoreOp, site: Site) -> None:
    b = site.b
    if isinstance(store.dest.type, MemRefType):
        assert not engine_of(store), f"a store on {engine_of(store)} was not staged through UB"
        with b.when(is_inside(b, store.dest, dict(enumerate(store.indices)), site.ranges)):
            b.add(SetValueOp(store.dest, flat_index(b, store.dest, store.indices).value, store.value))
        return
    b.add(SetValueOp(store.dest, element_offset(b, store.dest, store.indices).value, store.value))
