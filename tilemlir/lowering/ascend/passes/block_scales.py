"""Gives the cube core the scaled gemms in the MX formats: fp8 or fp4, with a power of two for each 32 of K.

The cube core keeps an operand's scales in a shadow of L0A or L0B, and one call loads both. `tile-take-scales` chooses
the gemms and sends their scales to L1. Once the operands have their slabs, `tile-attach-scales` joins the loads:

    tile.copy %a to %a_l0a                      ->  ascend.load_scaled(%a_l0a, %a, %sa, ...)
    tile.scaled_gemm %a_l0a, ..., %sa, ...          tile.scaled_gemm %a_l0a, ..., %sa, ...

In L1, a block of 32 bytes holds two scales for each of 16 rows, and the blocks of those rows follow each other. That is
not the tile's layout, so only these loads touch it.
"""

from __future__ import annotations

import math

from xdsl.dialects import arith
from xdsl.dialects.builtin import MemRefType, NoneAttr, i8
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import is_whole, memory_of, root_of, users
from tilemlir.analysis.copies import runs_along_rows
from tilemlir.analysis.gemms import gemm_facts
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import name_of
from tilemlir.dialects.ascend.base import BLOCK_BYTES, FRACTAL_ROWS
from tilemlir.dialects.ascend.cube import MX_BLOCK, LoadScaledOp
from tilemlir.dialects.tile import (
    PORTABLE_SCOPES,
    CopyOp,
    LaunchOp,
    ScaledGemmOp,
    buf_type,
    constant_int,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.lowering.ascend.select.places import origin
from tilemlir.lowering.ascend.select.transfers import HOLDS_SCALES
from tilemlir.targets.ascend import FP8, as_chip
from tilemlir.targets.description import GemmFacts, Objection, Target, Usage
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.scales import expand
from tilemlir.transforms.views import retype

_MOST_PAIRS = 255


class TakeScales(LaunchPass):
    """Chooses the scaled gemms that the cube core does itself, and loads their scales to L1."""

    name = "tile-take-scales"
    FAMILY = "ascend"

    def run(self, launch: LaunchOp, target: Target) -> None:
        if not as_chip(target).takes_scales or not ops_of(launch, ScaledGemmOp):
            return
        facts, ranges = gemm_facts(launch), Ranges(launch)
        # A gemm that is expanded reads its scales on the vector cores, which rules out others that share them.
        while refused := [
            (gemm, why) for gemm in ops_of(launch, ScaledGemmOp) if (why := _rule(gemm, facts[gemm], ranges, target))
        ]:
            expand(*refused[0])
        for gemm in ops_of(launch, ScaledGemmOp):
            marks.ENGINE.set(gemm, target.matrix_units[0].engine)
            for position in (3, 4):
                tile = root_of(gemm.operands[position])
                for load in users(retype(tile, buf_type(tile).with_scope("l1"))):
                    if isinstance(load, CopyOp):
                        marks.ENGINE.set(load, "cube.mte2")
                        HOLDS_SCALES.set(load, True)


def _rule(gemm: ScaledGemmOp, facts: GemmFacts, ranges: Ranges, target: Target) -> Objection:
    if gemm.fp4_a != gemm.fp4_b or not {facts.a_element, facts.b_element} <= FP8:
        return "the cube core scales only two operands of fp8, or two of fp4"
    if any(scales.element != i8 or scales.count * MX_BLOCK != gemm.mnk[2] for scales in facts.scales):
        return f"the cube core takes only a float8_e8m0fnu for each {MX_BLOCK} elements"
    if gemm.transpose_a or not gemm.transpose_b or facts.k % (2 * BLOCK_BYTES):
        return f"the rows of both must run along K, and be a multiple of {2 * BLOCK_BYTES} bytes"
    if any(memory_of(operand) in ("l0a", "l0b") for operand in (gemm.a, gemm.b)):
        return "an operand is in L0 already, and its scales must be loaded with it"
    objections = (_scales_rule(scales, ranges) for scales in (gemm.a_scales, gemm.b_scales))
    return target.matrix_units[0].rule(facts) or next(filter(None, objections), None)


def _scales_rule(view: SSAValue, ranges: Ranges) -> Objection:
    tile = root_of(view)
    shape, name = shape_of(tile), name_of(tile)
    if len(shape) != 2 or shape[1] % 2 or shape[1] > 2 * _MOST_PAIRS or memory_of(tile) not in (*PORTABLE_SCOPES, "l1"):
        return f"{name} is no shared matrix with an even number of columns, up to {2 * _MOST_PAIRS}"
    if any(ranges[offset].divisor % (FRACTAL_ROWS, 2)[dim] for dim, offset in slice_offsets(view)):
        return f"a slice of {name} is not known to start on {FRACTAL_ROWS} rows and 2 columns"
    for op in users(tile):
        if isinstance(op, ScaledGemmOp) and not any(root_of(own) is tile for own in (op.a, op.b)):
            continue
        if not isinstance(op, CopyOp) or not op.is_load or not is_whole(op.dest) or not _moves_pairs(op, ranges):
            return f"{name} is not only loaded whole, from an even column of a tensor whose width is fixed and even"
    return None


def _moves_pairs(load: CopyOp, ranges: Ranges) -> bool:
    type = load.source.type
    if not isinstance(type, MemRefType) or not isinstance(type.layout, NoneAttr) or element_type_of(load.source) != i8:
        return False
    if load.limits or load.pad is not None or not runs_along_rows(load):
        return False
    column, unit = load.offsets[-1], 1
    if isinstance(op := column.owner, arith.DivSIOp | arith.FloorDivSIOp) and (by := constant_int(op.rhs)):
        column, unit = op.lhs, by
    is_forward = all(ranges[load.offsets[dim]].low >= 0 for dim in load.window_dims)
    width = shape_of(load.source)[-1]
    return is_forward and width > 0 and width % 2 == 0 and ranges[column].divisor % (2 * unit) == 0


class AttachScales(LaunchPass):
    """Makes the load of each scaled operand into L0 bring its scales along."""

    name = "tile-attach-scales"
    AFTER = "tile-place"
    FAMILY = "ascend"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for gemm in ops_of(launch, ScaledGemmOp):
            for operand, scales in ((gemm.a, gemm.a_scales), (gemm.b, gemm.b_scales)):
                for copy in users(operand):
                    if isinstance(copy, CopyOp):
                        _attach(copy, scales, gemm, target)


def _attach(copy: CopyOp, scales: SSAValue, gemm: ScaledGemmOp, target: Target) -> None:
    b, (rows, depth) = Builder.before(gemm), shape_of(copy.dest)
    height = math.prod(target.memory_layout(buf_type(root_of(copy.source)), Usage(frozenset())).padded_shape[:-1])
    (tile, (row, column)), stride = origin(b, scales), shape_of(root_of(scales))[1] // 2
    sizes = {"down": -(-rows // FRACTAL_ROWS), "across": depth // BLOCK_BYTES, "pairs": shape_of(scales)[1] // 2}
    strides = {"src_stride": height // FRACTAL_ROWS, "pair_stride": stride}
    first = (row // FRACTAL_ROWS * stride + column // 2).value
    b.add(LoadScaledOp(copy.dest, copy.source, tile, first, result=None, **sizes, **strides), engine_of(copy))
    erase(copy)
