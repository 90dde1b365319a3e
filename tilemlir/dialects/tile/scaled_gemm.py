"""A gemm whose operands have a scale for each block along K, as in the MX formats."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import IntegerType, f32, i1
from xdsl.ir import SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, opt_operand_def
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.compute import GemmOp
from tilemlir.dialects.tile.elements import GEMM_OPERAND_TYPES, ElementType, f8E4M3FN
from tilemlir.dialects.tile.operands import element_type_of, shape_of
from tilemlir.dialects.tile.types import BufType, spell_shape


def _holds_bytes(tile: SSAValue) -> bool:
    return isinstance(element := element_type_of(tile), IntegerType) and element.width.data == 8


@irdl_op_definition
class ScaledGemmOp(GemmOp):
    """`tile.scaled_gemm %a, %b, %c, %sa, %sb : !a, !b, !c, !sa, !sb` is a `tile.gemm` of `a * sa` and `b * sb`.

    `%sa` has a row for each row of `%c`, and `%sb` one for each column. A row's scales cover K in equal blocks. They
    are floats, or bytes in which n stands for 2^(n - 127) and 255 for NaN. `%c` is `f32`, and each scaled element must
    lie within that type's range. The operands may differ in type.

    With `{fp4_a}` or `{fp4_b}`, that operand holds bytes with two [E2M1 codes](#tileunpack_fp4) along its last
    dimension, the first in the low half. With both, scales of `f8E4M3FN` count without their sign, as in NVFP4.
    """

    name = "tile.scaled_gemm"

    a = operand_def(BufType)
    b = operand_def(BufType)
    c = operand_def(BufType)
    a_scales = operand_def(BufType)
    b_scales = operand_def(BufType)
    clear = opt_operand_def(i1)
    transpose_a = fields.flag()
    transpose_b = fields.flag()
    tf32 = fields.flag()
    fp4_a = fields.flag()
    fp4_b = fields.flag()

    def __init__(self, *tiles: SSAValue, clear: SSAValue | None = None, **flags: bool) -> None:
        IRDLOperation.__init__(self, operands=[*tiles, clear])
        for name, value in flags.items():
            setattr(self, name, value)

    @property
    def factors(self) -> tuple[SSAValue, ...]:
        return self.a, self.b, self.a_scales, self.b_scales

    @property
    def operand_shapes(self) -> list[tuple[int, ...]]:
        sides = (shape_of(self.a), self.fp4_a), (shape_of(self.b), self.fp4_b)
        return [(*shape[:-1], shape[-1] * (1 + is_packed)) for shape, is_packed in sides]

    def is_unsigned(self, scales: SSAValue) -> bool:
        """Whether these float scales count without their sign."""
        return self.fp4_a and self.fp4_b and element_type_of(scales) == f8E4M3FN

    def verify_(self) -> None:
        self._verify_shapes()
        m, n, k = self.mnk
        if (wide := element_type_of(self.c)) != f32 or self.tf32:
            problem = "has no 'tf32'" if wide == f32 else f"accumulates in f32, but {name_of(self.c)} holds {wide}"
            raise VerifyException(f"a scaled gemm {problem}")
        for operand, is_packed in ((self.a, self.fp4_a), (self.b, self.fp4_b)):
            if not (_holds_bytes(operand) if is_packed else element_type_of(operand) in GEMM_OPERAND_TYPES):
                wanted = "bytes of two codes" if is_packed else f"one of {', '.join(map(str, GEMM_OPERAND_TYPES))}"
                raise VerifyException(f"{name_of(operand)} must hold {wanted}, not {element_type_of(operand)}")
        for scales, rows in ((self.a_scales, m), (self.b_scales, n)):
            shape, element = shape_of(scales), ElementType.of(element_type_of(scales))
            if len(shape) != 2 or shape[0] != rows or k % shape[1]:
                rule = f"{rows} rows, whose length divides K, which is {k}"
                raise VerifyException(f"the scales {name_of(scales)} need {rule}, but are {spell_shape(shape)}")
            if not (element.is_float and element.bits <= 32) and not _holds_bytes(scales):
                raise VerifyException(f"scales are bytes or floats of up to 32 bits, not {element.type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls._parse_tiles(parser, 5)
