"""One syntax and one constructor for the ops that the compiler writes: `%r = name(%a, %b) {attributes} : type`."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import getmodule, isclass
from types import ModuleType
from typing import ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from tilemlir.dialects.tile.decisions import integer_attribute
from tilemlir.dialects.tile.traits import DeclaredEffects, TileAccess

Setting = Attribute | bool | int | str | Sequence[int] | None


def as_attribute(value: Setting) -> Attribute | None:
    """True is a unit attribute; False and None are an absent one."""
    if value is None or isinstance(value, Attribute):
        return value
    if isinstance(value, bool):
        return UnitAttr() if value else None
    if isinstance(value, int):
        return integer_attribute(value, i64)
    return StringAttr(value) if isinstance(value, str) else DenseArrayBase.from_list(i64, list(value))


def text_attribute(op: Operation, name: str) -> str:
    """For a hint, which may hold anything."""
    attribute = op.attributes.get(name)
    return attribute.data if type(attribute) is StringAttr else ""


def _parse_defined_operand(parser: Parser) -> SSAValue:
    """Definitions come before uses in structured code, so the operand's type need not be spelt."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"{operand.span.text} is not defined here", operand.span)
    return values[operand.index]


class PlainOp(TileAccess):
    """Subclasses only declare operands, attributes and effects. At most the last operand is variadic or optional."""

    READS: ClassVar[tuple[str, ...]] = ()
    WRITES: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *operands: SSAValue, result: Attribute | None = None, **settings: Setting) -> None:
        attributes = {name: found for name, value in settings.items() if (found := as_attribute(value)) is not None}
        Operation.__init__(self, operands=operands, result_types=[result] if result else [], attributes=attributes)

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return tuple(getattr(self, name) for name in self.READS)

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return tuple(getattr(self, name) for name in self.WRITES)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_defined_operand(parser))
        attributes = parser.parse_optional_attr_dict()
        typed = parser.parse_optional_punctuation(":")
        results = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type) if typed else []
        return cls.create(operands=operands, result_types=results, attributes=attributes)

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_op_attributes(self.attributes)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)


def ops_in(*modules: ModuleType) -> list[type[Operation]]:
    """The ops that these modules define, in order."""
    own = (kind for module in modules for kind in vars(module).values() if isclass(kind) and getmodule(kind) is module)
    return [kind for kind in own if issubclass(kind, Operation) and "name" in vars(kind)]


class Ordered(MemoryEffect):
    """The op changes hardware state that has no SSA value, such as a queue, so it is never moved or removed."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return DeclaredEffects.get_effects(op) | {EffectInstance(MemoryEffectKind.WRITE)}
