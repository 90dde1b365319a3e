"""The functions of C's math.h that MLIR's `math` dialect lacks."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import AnyFloat, i32
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, opt_operand_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.traits import Arithmetic, InLanguage, KnownAttributes

_OPERAND_COUNTS = {
    "erfc": 1, "lgamma": 1, "tgamma": 1, "fmod": 2, "remainder": 2, "hypot": 2, "nextafter": 2, "ldexp": 2,
}  # fmt: skip


@irdl_op_definition
class MathOp(IRDLOperation):
    """`%r = tile.math fmod %x, %y : f32` is the function of that name in C's math.h.

    `erfc`, `lgamma` and `tgamma` take one float. `fmod`, `remainder`, `hypot` and `nextafter` take two of one type.
    `ldexp` takes a float and an i32.
    """

    name = "tile.math"

    x = operand_def()
    y = opt_operand_def()
    function = fields.text()
    result = result_def()

    traits = traits_def(InLanguage(), Arithmetic(), KnownAttributes(), Pure())

    def __init__(self, function: str, *operands: SSAValue | Operation) -> None:
        values = [SSAValue.get(operand) for operand in operands]
        super().__init__(operands=[values[0], values[1:]], result_types=[values[0].type])
        self.function = function

    def verify_(self) -> None:
        function, type = self.function, self.result.type
        if function not in _OPERAND_COUNTS:
            raise VerifyException(f"tile.math has no function '{function}'; it has {', '.join(_OPERAND_COUNTS)}")
        if not isinstance(type, AnyFloat):
            raise VerifyException(f"tile.math {function} gives a float, not {type}")
        expected = (type, i32 if function == "ldexp" else type)[: _OPERAND_COUNTS[function]]
        if tuple(self.operand_types) != expected:
            wanted, found = (", ".join(map(str, types)) for types in (expected, self.operand_types))
            raise VerifyException(f"tile.math {function} of {type} takes ({wanted}), not ({found})")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        function = parser.expect(parser.parse_optional_identifier, "expected the name of a function, such as fmod")
        operands = [parser.parse_unresolved_operand()]
        if parser.parse_optional_punctuation(","):
            operands.append(parser.parse_unresolved_operand())
        attributes = syntax.parse_attributes(parser, "function")
        parser.parse_punctuation(":")
        type = parser.parse_type()
        op = cls(function, *map(parser.resolve_operand, operands, (type, i32 if function == "ldexp" else type)))
        op.attributes |= attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.function} ")
        printer.print_list(self.operands, printer.print_ssa_value)
        syntax.print_attributes(printer, self, "function")
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)


def scalar_name(op: Operation) -> str:
    """The op's name, where `tile.math fmod` counts as "math.fmod", so that one table can hold all functions."""
    return f"math.{op.function}" if type(op) is MathOp else op.name
