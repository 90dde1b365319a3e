"""Multiplies a scaled gemm's operands by their scales, where no matrix unit would do that itself.

    tile.scaled_gemm %a, %b, %c, %sa, %sb   ->   scf.for %slab = 0 to K step 64 {
                                                   tile.parallel: %a_scaled[i, k] = %a[i, slab + k] * %sa[i, ...]
                                                   tile.parallel: the same for %b
                                                   tile.gemm %a_scaled, %b_scaled, %c }

`feed_scales` is the other way, for tile-place: it brings the scales to where a unit takes them.
"""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16, f32, i8, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.gemms import depth_dims, gemm_facts, objection_of, unit_of
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ScaledGemmOp,
    SliceOp,
    StoreOp,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.fp4 import UnpackFp4Op
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.targets.description import GemmFacts, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.conversions import convert_as_copy
from tilemlir.transforms.views import derived_name

_SLAB = 64
"""How much of K is scaled at a time, since those tiles take up to eight times the room of the operands."""
_DIGITS: dict[Attribute, int] = {f32: 24, f16: 11, bf16: 8, i8: 8, f8E4M3FN: 4, f8E5M2: 3}
_FP4_DIGITS = 2


class ExpandScales(LaunchPass):
    """Turns each scaled gemm that no matrix unit takes into multiplications and a plain gemm."""

    name = "tile-expand-scales"

    def run(self, launch: LaunchOp, target: Target) -> None:
        if not (gemms := [gemm for gemm in ops_of(launch, ScaledGemmOp) if not engine_of(gemm)]):
            return
        facts = gemm_facts(launch)
        for gemm in gemms:
            objections = [objection_of(unit, facts[gemm], target) for unit in target.matrix_units if unit.scales]
            if all(objections):
                expand(gemm, next(iter(objections), None) or f"no matrix unit that is used on {target.name} takes them")


def expand(gemm: ScaledGemmOp, reason: str) -> None:
    remark(gemm, f"the operands of this gemm are multiplied by their scales first, since {reason}")
    b, k = Builder.before(gemm), gemm.mnk[2]
    sides = (gemm.a, gemm.fp4_a, gemm.a_scales), (gemm.b, gemm.fp4_b, gemm.b_scales)
    digits = max(
        (_FP4_DIGITS if is_packed else _DIGITS[element_type_of(operand)])
        + (0 if element_type_of(scales) == i8 else _DIGITS[element_type_of(scales)])
        for operand, is_packed, scales in sides
    )
    element = bf16 if digits <= _DIGITS[bf16] else f32
    depth = k if k % _SLAB or root_of(gemm.c) in map(root_of, gemm.factors) else _SLAB
    with b.loop(k, "slab", index, step=depth) as start:
        slabs = []
        for (operand, is_packed, scales), shape, along in zip(
            sides, gemm.operand_shapes, depth_dims(gemm), strict=True
        ):
            extents = [depth if dim == along else size for dim, size in enumerate(shape)]
            slabs.append(b.alloc(BufType(extents, element, "shared"), derived_name(operand, "scaled")))
            with b.parallel(extents) as point:
                at = [b.wrap(own) + (start if dim == along else 0) for dim, own in enumerate(point)]
                scale = _scale(b, gemm, scales, at[1 - along], at[along] // (k // shape_of(scales)[1]))
                product = b.result(arith.MulfOp(_element(b, operand, is_packed, at), _decoded(b, scale)))
                b.add(StoreOp(convert_as_copy(b, product, f32, element), slabs[-1], point))
        clear = None if gemm.clear is None else (start.eq(0) & gemm.clear).value
        b.add(GemmOp(slabs[0], slabs[1], gemm.c, clear, transpose_a=gemm.transpose_a, transpose_b=gemm.transpose_b))
    erase(gemm)


def _element(b: Builder, operand: SSAValue, is_packed: bool, point: list[Int]) -> SSAValue:
    row, column = point
    value = b.result(LoadOp(operand, [row.value, (column // 2 if is_packed else column).value]))
    if not is_packed:
        return (
            value if value.type == f32 else b.result((arith.SIToFPOp if value.type == i8 else arith.ExtFOp)(value, f32))
        )
    code = b.result(arith.ShRUIOp(b.result(arith.ExtUIOp(value, i32)), (column % 2 * 4).to(i32).value))
    return b.result(UnpackFp4Op(code, result=f32))


def _scale(b: Builder, gemm: ScaledGemmOp, scales: SSAValue, row: Int, column: Int) -> SSAValue:
    value = b.result(LoadOp(scales, [row.value, column.value]))
    if not gemm.is_unsigned(scales):
        return value
    magnitude = b.result(arith.AndIOp(b.result(arith.BitcastOp(value, i8)), b.constant(127, i8)))
    return b.result(arith.BitcastOp(magnitude, value.type))


def _decoded(b: Builder, scale: SSAValue) -> SSAValue:
    """A byte is an f32's exponent. The least is subnormal and the greatest NaN, and one more bit makes them so."""
    if scale.type != i8:
        return scale if scale.type == f32 else b.result(arith.ExtFOp(scale, f32))
    code = b.wrap(b.result(arith.ExtUIOp(scale, i32)))
    top = b.select(code.eq(0) | code.eq(255), b.constant(1 << 22, i32), b.constant(0, i32))
    return b.result(arith.BitcastOp((code * (1 << 23) | top).value, f32))


def feed_scales(gemm: ScaledGemmOp, facts: GemmFacts, target: Target) -> None:
    """The workers lay them out, one for each of the unit's own blocks, and the unit's engine fetches them."""
    b, unit = Builder.before(gemm), unit_of(gemm, target)
    assert unit.scales is not None
    blocks, zero = unit.scales.blocks(facts), b.index(0).value
    for position, scales in enumerate((gemm.a_scales, gemm.b_scales), 3):
        (rows, columns), element = shape_of(scales), element_type_of(scales)
        padded = unit.scales.padded(rows, blocks)
        laid_out, held = (
            b.alloc(BufType(padded, element, scope), derived_name(scales, suffix))
            for scope, suffix in ((target.operand_scope, "laid_out"), (unit.scales.scope, unit.scales.scope))
        )
        with b.parallel(padded) as point:
            row, block = (
                b.wrap(at) if whole == size else b.wrap(at).min(size - 1)
                for at, whole, size in zip(point, padded, (rows, blocks), strict=True)
            )
            b.add(StoreOp(_scale(b, gemm, scales, row, block // (blocks // columns)), laid_out, point))
        b.add(CopyOp(laid_out, held), unit.engine)
        gemm.operands[position] = b.result(
            SliceOp(held, [zero, zero], BufType((rows, blocks), element, unit.scales.scope))
        )
