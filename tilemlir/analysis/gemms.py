"""A gemm as a target description sees it."""

from __future__ import annotations

from tilemlir.analysis.structure import engine_of
from tilemlir.dialects.tile import GemmOp, element_type_of
from tilemlir.targets.description import GemmFacts, MatrixUnit, Target


def gemm_facts(gemm: GemmOp) -> GemmFacts:
    elements = element_type_of(gemm.a), element_type_of(gemm.b)
    return GemmFacts(*gemm.mnk, *elements, gemm.transpose_a, gemm.transpose_b, gemm.tf32)


def unit_of(gemm: GemmOp, target: Target) -> MatrixUnit:
    """The matrix unit that placement chose."""
    return next(unit for unit in target.matrix_units if unit.engine == engine_of(gemm))


def depth_dims(gemm: GemmOp) -> tuple[int, int]:
    """The dimension of `a`, and that of `b`, that is summed over."""
    return 0 if gemm.transpose_a else 1, 1 if gemm.transpose_b else 0
