"""A gemm as a target description sees it."""

from __future__ import annotations

import math
from typing import NamedTuple

from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import root_of, users
from tilemlir.analysis.copies import CopyAnalysis
from tilemlir.analysis.memory import lifetime, positions
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.scalars import control_operands
from tilemlir.analysis.structure import engine_of
from tilemlir.dialects.tile import (
    AllocOp,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    ScaledGemmOp,
    buf_type,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.elements import f8E4M3FN
from tilemlir.dialects.tile.layout import Layout, layout_of
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.targets.description import GemmFacts, MatrixUnit, Objection, Scales, Target


def gemm_facts(launch: LaunchOp) -> dict[GemmOp, GemmFacts]:
    """For each gemm of the launch, in order."""
    gemms = ops_of(launch, GemmOp)
    spans = positions(launch) if gemms else {}
    lives = {
        tile: lifetime(tile.owner, spans) for gemm in gemms if isinstance((tile := root_of(gemm.c)).owner, AllocOp)
    }
    held = max(
        (
            sum(buf_type(tile).element_count for tile, life in lives.items() if spans[gemm].start in life)
            for gemm in gemms
        ),
        default=0,
    )
    scalars = CopyAnalysis(launch) if gemms else None
    rows = math.gcd(*(gemm.mnk[0] for gemm in gemms))
    return {
        gemm: GemmFacts(
            *gemm.mnk[:2],
            shape_of(gemm.a)[depth_dims(gemm)[0]],
            *_multiplied_as(gemm),
            gemm.transpose_a,
            gemm.transpose_b,
            gemm.tf32,
            held,
            rows,
            scalars is not None and scalars.is_replayable(_steering(gemm)),
            _scales(gemm),
        )
        for gemm in gemms
    }


def _scales(gemm: GemmOp) -> tuple[Scales, ...]:
    sides = ((gemm.a_scales, gemm.fp4_a), (gemm.b_scales, gemm.fp4_b)) if isinstance(gemm, ScaledGemmOp) else ()
    return tuple(Scales(element_type_of(tile), shape_of(tile)[1], is_packed) for tile, is_packed in sides)


def _multiplied_as(gemm: GemmOp) -> tuple[Attribute, Attribute]:
    packed = [scales.of_fp4 for scales in _scales(gemm)] or [False, False]
    return f8E4M3FN if packed[0] else element_type_of(gemm.a), f8E4M3FN if packed[1] else element_type_of(gemm.b)


def feeds_scales(tile: SSAValue) -> bool:
    """Whether a matrix unit's engine fetches scales from it or into it."""
    copies = (op for op in users(tile) if isinstance(op, CopyOp) and op.memref is None)
    return any(
        isinstance(gemm, ScaledGemmOp) and engine_of(gemm) == engine_of(copy) != ""
        for copy in copies
        for gemm in users(root_of(copy.dest))
    )


def _steering(gemm: GemmOp) -> list[SSAValue]:
    """The scalars that decide when and on what it runs. A fill of its accumulator may become a gemm too."""
    fills = [op for op in users(root_of(gemm.c)) if isinstance(op, FillOp)]
    offsets = [offset for view in (gemm.a, gemm.b) for _, offset in slice_offsets(view)]
    return [
        *gemm.operands[len(gemm.tiles) :],
        *offsets,
        *(value for op in (gemm, *fills) for value in control_operands(op)),
    ]


def best_unit(facts: GemmFacts, target: Target) -> MatrixUnit | None:
    return next((unit for unit in target.matrix_units if objection_of(unit, facts, target) is None), None)


def objection_of(unit: MatrixUnit, facts: GemmFacts, target: Target) -> Objection:
    """None also if the unit can compute the transpose, which workers can hold as well."""
    objection = unit.rule(facts)
    return None if objection and target.workers and unit.rule(facts.swapped()) is None else objection


class Oriented(NamedTuple):
    """A gemm as its unit runs it, which may be with the operands swapped."""

    a: SSAValue
    b: SSAValue
    transpose_a: bool
    transpose_b: bool
    mnk: tuple[int, int, int]
    layout: Layout
    """That of the unit's result."""


def oriented(gemm: GemmOp) -> Oriented:
    (m, n, k), layout = gemm.mnk, layout_of(root_of(gemm.c))
    if marks.SWAPPED.is_on(gemm):
        return Oriented(gemm.b, gemm.a, not gemm.transpose_b, not gemm.transpose_a, (n, m, k), layout.transposed())
    return Oriented(gemm.a, gemm.b, gemm.transpose_a, gemm.transpose_b, (m, n, k), layout)


def gemms_into(tile: SSAValue) -> list[GemmOp]:
    return [op for op in users(tile) if isinstance(op, GemmOp) and root_of(op.c) is tile]


def unit_of(gemm: Operation, target: Target) -> MatrixUnit:
    """The matrix unit that placement chose."""
    return next(unit for unit in target.matrix_units if unit.engine == engine_of(gemm))


def depth_dims(gemm: GemmOp) -> tuple[int, int]:
    """The dimension of `a`, and that of `b`, that is summed over."""
    return 0 if gemm.transpose_a else 1, 1 if gemm.transpose_b else 0
