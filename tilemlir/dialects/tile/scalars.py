"""The functions of C's math.h that MLIR's `math` dialect lacks."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import AnyFloat, f32, f64, i32
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.traits import Arithmetic, InLanguage, KnownAttributes

_OPERAND_COUNTS = {
    "erfc": 1, "lgamma": 1, "tgamma": 1, "fmod": 2, "remainder": 2, "hypot": 2, "nextafter": 2, "ldexp": 2,
}  # fmt: skip
_ROUNDED_OPERAND_COUNTS = {"add": 2, "mul": 2, "fma": 3, "div": 2, "sqrt": 1}
ROUNDED = {
    **{f"{name}_{mode}": (name, mode) for name in _ROUNDED_OPERAND_COUNTS for mode in ("rn", "rz", "ru", "rd")},
    "rsqrt_rn": ("rsqrt", "rn"),
}
"""The functions that say how they round, each with its operation and its mode."""


@irdl_op_definition
class MathOp(IRDLOperation):
    """`%r = tile.math fmod %x, %y : f32` is the function of that name in C's math.h.

    `erfc`, `lgamma` and `tgamma` take one float. `fmod`, `remainder`, `hypot` and `nextafter` take two of one type.
    `ldexp` takes a float and an i32.

    `add_rn`, `mul_rn`, `fma_rn`, `div_rn` and `sqrt_rn` round the exact result once, to the nearest f32 or f64, and are
    never fused or approximated. `_rz` rounds toward zero instead, `_ru` up and `_rd` down. `rsqrt_rn` takes an f32.
    """

    name = "tile.math"

    arguments = var_operand_def()
    function = fields.text()
    result = result_def()

    traits = traits_def(InLanguage(), Arithmetic(), KnownAttributes(), Pure())

    def __init__(self, function: str, *operands: SSAValue | Operation) -> None:
        values = [SSAValue.get(operand) for operand in operands]
        super().__init__(operands=[values], result_types=[values[0].type])
        self.function = function

    def verify_(self) -> None:
        function, type = self.function, self.result.type
        if function in ROUNDED and type not in (allowed := (f32,) if function == "rsqrt_rn" else (f32, f64)):
            raise VerifyException(f"tile.math {function} gives {' or '.join(map(str, allowed))}, not {type}")
        if function not in (*_OPERAND_COUNTS, *ROUNDED):
            known = ", ".join((*_OPERAND_COUNTS, *ROUNDED))
            raise VerifyException(f"tile.math has no function '{function}'; it has {known}")
        if not isinstance(type, AnyFloat):
            raise VerifyException(f"tile.math {function} gives a float, not {type}")
        count = _OPERAND_COUNTS.get(function) or _ROUNDED_OPERAND_COUNTS.get(ROUNDED[function][0], 1)
        expected = (type, i32 if function == "ldexp" else type, type)[:count]
        if tuple(self.operand_types) != expected:
            wanted, found = (", ".join(map(str, types)) for types in (expected, self.operand_types))
            raise VerifyException(f"tile.math {function} of {type} takes ({wanted}), not ({found})")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        function = parser.expect(parser.parse_optional_identifier, "expected the name of a function, such as fmod")
        operands = [parser.parse_unresolved_operand()]
        while len(operands) < 3 and parser.parse_optional_punctuation(","):
            operands.append(parser.parse_unresolved_operand())
        attributes = syntax.parse_attributes(parser, "function")
        parser.parse_punctuation(":")
        type = parser.parse_type()
        op = cls(function, *map(parser.resolve_operand, operands, (type, i32 if function == "ldexp" else type, type)))
        op.attributes |= attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.function} ")
        printer.print_list(self.operands, printer.print_ssa_value)
        syntax.print_attributes(printer, self, "function")
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)


def unfused_name(name: str) -> str:
    """Of the op that does what a `scalar_name` such as "math.add_rn" does, as long as nothing is fused with it."""
    operation, mode = ROUNDED.get(name.removeprefix("math."), ("", ""))
    if mode != "rn" or operation == "rsqrt":
        return name
    return f"math.{operation}" if operation in ("fma", "sqrt") else f"arith.{operation}f"


def scalar_name(op: Operation) -> str:
    """The op's name, where `tile.math fmod` counts as "math.fmod", so that one table can hold all functions."""
    return f"math.{op.function}" if type(op) is MathOp else op.name
