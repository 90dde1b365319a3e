"""Pieces of custom syntax that several tile ops share."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from tilemlir.dialects.operand_lists import SEGMENT_SIZES


def parse_indices(parser: Parser) -> list[SSAValue]:
    return parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_index(parser))


def parse_optional_indices(parser: Parser) -> list[SSAValue] | None:
    return parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_index(parser))


def parse_index(parser: Parser) -> SSAValue:
    return parser.parse_operand(IndexType(), msg="expected a value of type index, such as %c0")


def parse_operands(parser: Parser, count: int) -> list[UnresolvedOperand]:
    operands = [parser.parse_unresolved_operand()]
    while len(operands) < count:
        parser.parse_punctuation(",", f" and another operand: the op takes {count}")
        operands.append(parser.parse_unresolved_operand())
    return operands


def parse_attributes(parser: Parser, *spelt_elsewhere: str) -> dict[str, Attribute]:
    attributes = parser.parse_optional_attr_dict_with_reserved_attr_names((SEGMENT_SIZES, *spelt_elsewhere))
    return {} if attributes is None else dict(attributes.data)


def parse_types_of(parser: Parser, operands: Sequence[UnresolvedOperand]) -> list[SSAValue]:
    """Parses `: type, type`, one for each operand, and resolves the operands."""
    parser.parse_punctuation(":", " and the operand types")
    values: list[SSAValue] = []
    for operand in operands:
        if values:
            parser.parse_punctuation(",", f" and the type of {operand.span.text}")
        values.append(parser.resolve_operand(operand, parser.parse_type()))
    return values


def print_values(printer: Printer, values: Sequence[SSAValue], before: str = " ", after: str = "") -> None:
    printer.print_string(before)
    printer.print_list(values, printer.print_ssa_value)
    printer.print_string(after)


def print_attributes(printer: Printer, op: Operation, *spelt_elsewhere: str) -> None:
    printer.print_op_attributes(op.attributes, reserved_attr_names=(SEGMENT_SIZES, *spelt_elsewhere))


def print_types_of(printer: Printer, values: Sequence[SSAValue]) -> None:
    printer.print_string(" : ")
    printer.print_list((value.type for value in values), printer.print_attribute)
