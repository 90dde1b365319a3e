"""Conversions of the 4-bit float E2M1, whose codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Adding 8 negates."""

from __future__ import annotations

from xdsl.dialects.builtin import f32, i32
from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import Pure

from tilemlir.dialects.tile.plain import PlainOp
from tilemlir.dialects.tile.traits import Arithmetic, InLanguage, KnownAttributes


class Fp4Op(PlainOp):
    traits = traits_def(InLanguage(), Arithmetic(), KnownAttributes(), Pure())


@irdl_op_definition
class PackFp4Op(Fp4Op):
    """Gives the code of `low` in bits 0 to 3, and that of `high` in bits 4 to 7.

    It rounds to nearest even and saturates. NaN gives 6.
    """

    name = "tile.pack_fp4"
    low = operand_def(f32)
    high = operand_def(f32)
    result = result_def(i32)


@irdl_op_definition
class UnpackFp4Op(Fp4Op):
    """Gives the value of the code in bits 0 to 3."""

    name = "tile.unpack_fp4"
    code = operand_def(i32)
    result = result_def(f32)
