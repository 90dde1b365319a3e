"""How the scalar unit of an AI core spells scalars. It has no libm, no double and no arithmetic on 16-bit floats."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import bf16, f16, f64
from xdsl.ir import Attribute

from tilemlir.dialects.tile.types import f8E4M3FN, f8E5M2
from tilemlir.lowering.c_scalars import LIBM, Expr, ScalarSyntax, UnsupportedScalar, call

_FRACTION_BITS: dict[Attribute, int] = {f8E4M3FN: 3, f8E5M2: 2}


class DeviceSyntax(ScalarSyntax):
    PROCESSOR: ClassVar = "an Ascend core"
    NARROW_FLOATS: ClassVar = {f16: "half", bf16: "bfloat16_t", **dict.fromkeys(_FRACTION_BITS, "int8_t")}

    def type_name(self, type: Attribute) -> str:
        if type == f64:
            raise UnsupportedScalar(f"{self.PROCESSOR} has no scalars of type f64")
        return super().type_name(type)

    def widen(self, value: Expr, type: Attribute) -> Expr:
        if type in _FRACTION_BITS:
            return call(f"tl::from_fp8<{_FRACTION_BITS[type]}>", value)
        return call("static_cast<float>" if self.type_name(type) == "half" else "AscendC::Cast", value)

    def narrow(self, value: Expr, type: Attribute) -> Expr:
        if type in _FRACTION_BITS:
            return call(f"tl::to_fp8<{_FRACTION_BITS[type]}>", value)
        return call("half" if self.type_name(type) == "half" else "AscendC::Cast", value)

    def function(self, name: str, arguments: list[Expr], type: Attribute) -> Expr:
        self.type_name(type)
        return call(f"tl::{LIBM[name]}", *arguments) if name in LIBM else super().function(name, arguments, type)
