"""How the scalar unit of an AI core spells scalars. It has no libm, no double and no arithmetic on 16-bit floats."""

from __future__ import annotations

import struct
from typing import ClassVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16, f64, i64
from xdsl.ir import Attribute, Operation

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.lowering.c_scalars import LIBM, Expr, ScalarSyntax, call

_FRACTION_BITS: dict[Attribute, int] = {f8E4M3FN: 3, f8E5M2: 2}
_MOVES = (arith.ConstantOp, arith.SelectOp, arith.BitcastOp)


class DeviceSyntax(ScalarSyntax):
    PROCESSOR: ClassVar = "an Ascend core"
    NARROW_FLOATS: ClassVar = {f16: "half", bf16: "bfloat16_t", **dict.fromkeys(_FRACTION_BITS, "int8_t")}

    def type_name(self, type: Attribute) -> str:
        """An f64 is held as its bits."""
        return "int64_t" if type == f64 else super().type_name(type)

    def literal(self, number: float, type: Attribute) -> Expr:
        if type == f64:
            return call("int64_t", super().literal(struct.unpack("q", struct.pack("d", number))[0], i64))
        return super().literal(number, type)

    def expression(self, op: Operation, operands: list[Expr]) -> Expr:
        if f64 in (*op.operand_types, *op.result_types) and not isinstance(op, _MOVES):
            raise CompileError(f"{self.PROCESSOR} can move f64 but cannot compute in it or convert it; use f32", op)
        if isinstance(op, arith.UIToFPOp) and op.input.type == i64 and op.result.type != bf16:
            return self._rounded(call("tl::from_unsigned", *operands), op.result.type)
        return super().expression(op, operands)

    def widen(self, value: Expr, type: Attribute) -> Expr:
        if type in _FRACTION_BITS:
            return call(f"tl::from_fp8<{_FRACTION_BITS[type]}>", value)
        return call("static_cast<float>" if self.type_name(type) == "half" else "AscendC::Cast", value)

    def narrow(self, value: Expr, type: Attribute) -> Expr:
        if type in _FRACTION_BITS:
            return call(f"tl::to_fp8<{_FRACTION_BITS[type]}>", value)
        return call("half" if self.type_name(type) == "half" else "AscendC::Cast", value)

    def function(self, name: str, arguments: list[Expr], type: Attribute) -> Expr:
        if name == "math.fpowi":
            return call("tl::powi", *arguments)
        return call(f"tl::{LIBM[name]}", *arguments) if name in LIBM else super().function(name, arguments, type)
