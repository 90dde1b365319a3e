"""Spellings that mlir-opt prints and xDSL cannot read. Each class only parses: what it makes is xDSL's own op."""

from __future__ import annotations

from typing import Any

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr, i32
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.utils.exceptions import VerifyException

_ROUNDING = "arith.truncf rounds to nearest even; no other rounding mode is supported"


def _parse_conversion(parser: Parser, operand: UnresolvedOperand) -> tuple[SSAValue, dict[str, Attribute], Attribute]:
    """`{attributes} : type to type`"""
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    source = parser.resolve_operand(operand, parser.parse_type())
    parser.parse_keyword("to")
    return source, attributes, parser.parse_type()


class _FloatCast(Operation):
    """Drops the `fastmath` flags, which only permit, and the default rounding mode."""

    @classmethod
    def create(cls, **parts: Any) -> Any:
        properties = parts.setdefault("properties", {})
        properties.pop("fastmath", None)
        if properties.pop("roundingmode", IntegerAttr(0, i32)) != IntegerAttr(0, i32):
            raise VerifyException(_ROUNDING)
        return (arith.ExtFOp if cls.name == "arith.extf" else arith.TruncFOp).create(**parts)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        operand = parser.parse_unresolved_operand()
        parser.parse_optional_keyword("to_nearest_even")
        if parser.parse_optional_keyword("fastmath"):
            arith.FastMathFlagsAttr.parse_parameter(parser)
        if parser.parse_optional_identifier():
            raise VerifyException(_ROUNDING)
        source, attributes, result = _parse_conversion(parser, operand)
        return cls.create(operands=[source], result_types=[result], attributes=attributes)


class _ExtF(_FloatCast):
    name = "arith.extf"


class _TruncF(_FloatCast):
    name = "arith.truncf"


class _MemrefOp(Operation):
    @classmethod
    def create(cls, **parts: Any) -> Any:
        from xdsl.dialects import memref

        return (memref.CopyOp if cls.name == "memref.copy" else memref.CastOp).create(**parts)


class _Cast(_MemrefOp):
    name = "memref.cast"

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        operand = parser.parse_unresolved_operand()
        source, attributes, result = _parse_conversion(parser, operand)
        return cls.create(operands=[source], result_types=[result], attributes=attributes)


class _Copy(_MemrefOp):
    name = "memref.copy"

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        operand = parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        dest = parser.parse_unresolved_operand()
        source, attributes, type = _parse_conversion(parser, operand)
        return cls.create(operands=[source, parser.resolve_operand(dest, type)], attributes=attributes)


class _While(Operation):
    """A loop that carries nothing has no list in parentheses."""

    name = "scf.while"

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return scf.WhileOp.create(**parts)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        if not parser.parse_optional_punctuation(":"):
            return scf.WhileOp.parse(parser)
        type = parser.parse_function_type()
        if type.inputs.data:
            raise VerifyException("scf.while needs a first value for each type that it takes, as in (%i = %c0)")
        before = parser.parse_region()
        parser.parse_keyword("do")
        loop = scf.WhileOp([], type.outputs.data, before, parser.parse_region())
        if attributes := parser.parse_optional_attr_dict_with_keyword():
            loop.attributes |= attributes.data
        return loop


STAND_INS: dict[str, type[Operation]] = {op.name: op for op in (_ExtF, _TruncF, _Cast, _Copy, _While)}
