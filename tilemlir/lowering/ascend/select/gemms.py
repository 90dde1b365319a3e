"""Lowers gemms and what feeds them: loads from L1 into L0A and L0B, and fills."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i1, i8
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import is_whole, memory_of, root_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.ascend.base import FRACTAL_ROWS, per_block
from tilemlir.dialects.ascend.cube import (
    CopyBiasOp,
    FillBlocksOp,
    Load2dOp,
    Load3dOp,
    LoadBlockOp,
    LoadTransposedOp,
    MmadOp,
)
from tilemlir.dialects.ascend.flags import PipeBarrierOp
from tilemlir.dialects.tile import CopyOp, FillOp, GemmOp, ScaledGemmOp, SliceOp, element_type_of, shape_of
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.dialects.tile.types import spell_shape
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.lowering.ascend.select.places import Site, at, element_offset, origin, view_layout
from tilemlir.lowering.ascend.select.transfers import height_of, require_columns
from tilemlir.targets import target_of
from tilemlir.targets.ascend import Chip, as_chip
from tilemlir.targets.description import Target, round_up
from tilemlir.transforms.rewriting import lowers

# Below this many fractals of the result, a gemm must wait for the one that it adds to.
_SELF_ORDERING_FRACTALS = 10


def _square(view: SSAValue) -> int:
    """The side of the least part that a transposing load moves."""
    return max(per_block(view), FRACTAL_ROWS)


def _depth_dim(operand: SSAValue) -> int:
    """In L0A and L0B, neighbours in memory run along the dimension that is summed over."""
    return 0 if view_layout(operand).dims[0][-1].stride == 1 else 1


def _require_dense(b: Builder, op: Operation, view: SSAValue, ranges: Ranges, chip: Chip) -> None:
    """Mmad and LoadData take no strides for L0, so a slice there must be one run of whole fractals."""
    tile, shape = root_of(view), shape_of(view)
    if len(shape_of(tile)) == 2:
        # The dimension along which whole lines of fractals follow each other.
        outer = (
            1 if memory_of(view) == "l0c" else _depth_dim(view) ^ (memory_of(view) == "l0a" and not chip.nz_operands)
        )
        step = 32 if per_block(view) == 32 or (memory_of(view) == "l0c" and element_type_of(view) != f32) else 16
        start = ranges[origin(b, view)[1][outer].value]
        ends_well = shape[outer] % step == 0 or start.low + shape[outer] >= shape_of(tile)[outer]
        if shape[1 - outer] == shape_of(tile)[1 - outer] and start.divisor % step == 0 and ends_well:
            return
        rule = f"it must span dimension {1 - outer}, and start and end on multiples of {step} in dimension {outer}"
    else:
        rule = f"a tile in {memory_of(view)} has rank 2"
    raise CompileError(f"the cube core cannot use this {spell_shape(shape)} part of {name_of(tile)}: {rule}", op)


@dataclass(frozen=True)
class _Run:
    """`count` pieces, whose starts lie these many fractals apart."""

    count: int
    source: int
    dest: int


def _in_runs(first: _Run, second: _Run) -> tuple[_Run, _Run]:
    """Those for a loop and those for each call's repeats, so that there are as few calls as can be."""
    for inner, outer in ((first, second), (second, first)):
        if (outer.source, outer.dest) == (inner.count * inner.source, inner.count * inner.dest):
            return _Run(1, 0, 0), _Run(inner.count * outer.count, inner.source, inner.dest)
    return (first, second) if first.count < second.count else (second, first)


def _load_block(b: Builder, copy: CopyOp, src: SSAValue) -> None:
    dest, depth, transposes = copy.dest, per_block(copy.source), _depth_dim(copy.dest) == 0
    rows, columns = shape_of(dest)
    bands, stride = -(-(columns if transposes else rows) // FRACTAL_ROWS), height_of(copy.source) // FRACTAL_ROWS
    if transposes:
        rows, columns = (round_up(size, _square(dest)) for size in (rows, columns))
    down, across = -(-rows // FRACTAL_ROWS), -(-columns // depth)
    fields = {"across": across, "src_stride": stride, "dst_stride": bands}
    if not transposes or depth <= FRACTAL_ROWS or bands % 2 == 0:
        b.add(LoadBlockOp(dest, src, result=None, down=down, transpose=transposes, **fields))
        return
    # Bytes are transposed two fractals at a time. Each call's spare one lands where the next call's first belongs.
    if not is_whole(dest):
        raise CompileError(
            f"bytes are transposed 32 columns at a time, so a slice of {name_of(root_of(dest))} cannot take "
            f"{shape_of(dest)[1]}; load the whole tile",
            copy,
        )
    with b.loop(down // 2, "part", index) as part:
        with b.when(part > 0):
            b.add(PipeBarrierOp(pipe="MTE1"))
        ends = at(b, dest, part * (bands * FRACTAL_ROWS * depth)), at(b, src, part * (depth * depth))
        b.add(LoadBlockOp(*ends, result=None, down=2, transpose=True, **fields))


@lowers(CopyOp, engine="cube.mte1")
def lower_operand_load(copy: CopyOp, site: Site) -> None:
    b, ranges, chip = site.b, site.ranges, site.chip
    source, dest = copy.source, copy.dest
    if memory_of(dest) == "bt":
        b.add(CopyBiasOp(dest, source, count=round_up(shape_of(dest)[0], 2 * per_block(source))))
        return
    _require_dense(b, copy, dest, ranges, chip)
    depth, square, height = per_block(source), _square(source), height_of(source)
    require_columns(copy, source, ranges, square, written=False)
    rows, columns = (round_up(size, square) for size in shape_of(source))
    transposes, fractal = _depth_dim(dest) == 0, FRACTAL_ROWS * depth
    tile, (*leading, first_column) = origin(b, source)
    first_row = b.wrap(0)
    for start, size in zip(leading, layout_of(root_of(source)).padded_shape, strict=False):
        first_row = first_row * size + start
    if chip.nz_operands:
        _load_block(b, copy, at(b, tile, first_column * height + first_row * depth))
        return
    if (depth < 32 and transposes) or (not transposes and memory_of(dest) == "l0a"):
        src = at(b, tile, first_column * height)
        b.add(Load3dOp(dest, src, first_row.value, rows=rows, columns=columns, height=height, transpose=transposes))
        return

    def fractals_to(row: int, column: int) -> int:
        offset: Int = element_offset(b, dest, [row, column])
        assert offset.known is not None
        return offset.known // fractal

    down = square if transposes else FRACTAL_ROWS
    calls, repeats = _in_runs(
        _Run(rows // down, down // FRACTAL_ROWS, fractals_to(down, 0)),
        _Run(columns // depth, height // FRACTAL_ROWS, fractals_to(0, depth)),
    )
    gap = repeats.dest - 1 if repeats.count > 1 else 0
    with b.loop(calls.count, "part", index) as part:
        dst = at(b, dest, part * (calls.dest * fractal))
        src = at(b, tile, first_column * height + first_row * depth + part * (calls.source * fractal))
        if transposes:  # A square of bytes is two fractals.
            halves = fractals_to(0, FRACTAL_ROWS) - 1
            stride = repeats.source // 2
            b.add(LoadTransposedOp(dst, src, repeats=repeats.count, src_stride=stride, dst_gap=gap, fractal_gap=halves))
        else:
            b.add(Load2dOp(dst, src, repeats=repeats.count, src_stride=repeats.source, dst_gap=gap))


@lowers(FillOp, when=lambda fill: memory_of(fill.dest) in target_of(fill).fill_engines)
def lower_fill(fill: FillOp, site: Site) -> None:
    b, ranges, chip = site.b, site.ranges, site.chip
    tile, depth = fill.dest, per_block(fill.dest)
    if memory_of(tile) != "l1":
        _require_dense(b, fill, tile, ranges, chip)
        rows, columns = (round_up(size, _square(tile)) for size in shape_of(tile))
        b.add(FillBlocksOp(tile, fill.value, repeats=1, blocks=rows * columns // (FRACTAL_ROWS * depth), gap=0))
    elif not isinstance(tile.owner, SliceOp):
        b.add(FillBlocksOp(tile, fill.value, repeats=1, blocks=layout_of(tile).span // depth, gap=0))
    else:
        require_columns(fill, tile, ranges, depth, written=True)
        *outer, rows, columns = shape_of(tile) if len(shape_of(tile)) > 1 else (1, *shape_of(tile))
        with b.loop(math.prod(outer), "plane", index) as plane:
            indices: list[Int | int] = [0] * (len(shape_of(tile)) - len(outer))
            for size in reversed(outer):
                indices.insert(0, plane % size)
                plane //= size
            dst = at(b, tile, element_offset(b, tile, indices))
            b.add(FillBlocksOp(dst, fill.value, repeats=-(-columns // depth), blocks=rows, gap=height_of(tile) - rows))


def _check_operands(b: Builder, gemm: GemmOp, ranges: Ranges, chip: Chip) -> None:
    for view in (gemm.a, gemm.b, gemm.c):
        _require_dense(b, gemm, view, ranges, chip)
    for view, depth_dim in ((gemm.a, int(not gemm.transpose_a)), (gemm.b, int(gemm.transpose_b))):
        if _depth_dim(view) != depth_dim:
            raise CompileError(
                f"{name_of(root_of(view))} is multiplied both as it is and transposed, "
                f"but a tile in {memory_of(view)} has one orientation; load it twice",
                gemm,
            )


def gemm_sizes(gemm: GemmOp, target: Target) -> dict[str, int]:
    (m, n, k), element, chip = gemm.mnk, element_type_of(gemm.a), as_chip(target)
    # With m = 1, Mmad would read `a` as a plain row.
    rows = {"m": m, "no_gemv": m == 1} if chip.gemv_switch else {"m": max(m, 2)}
    if chip.nz_operands:
        return {**rows, "n": n, "k": k, "scaled": isinstance(gemm, ScaledGemmOp)}
    # L0B's stride follows from n, and tiles of bytes are padded to 32 columns.
    if element == i8 and round_up(n, 32) != round_up(n, 16):
        n = round_up(n, 32)
    return {**rows, "n": n, "k": k, "align_k": element == f32 and round_up(k, 16) != round_up(k, 8)}


@lowers(GemmOp, ScaledGemmOp)
def lower_gemm(gemm: GemmOp, site: Site) -> None:
    b, ranges, chip = site.b, site.ranges, site.chip
    _check_operands(b, gemm, ranges, chip)
    m, n, _ = gemm.mnk
    # Sync insertion counts elements, but the vendor's rule counts whole fractals.
    if m * n >= chip.matrix_units[0].chains_from and (m // 16) * (n // 16) < _SELF_ORDERING_FRACTALS:
        b.add(PipeBarrierOp(pipe="M"))
    operands = gemm.c, gemm.a, gemm.b, gemm.clear or b.constant(0, i1), *site.unit_flag(gemm)
    b.add(MmadOp(*operands, result=None, **gemm_sizes(gemm, chip)))
