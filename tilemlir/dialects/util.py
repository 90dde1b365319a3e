"""The ops of IREE's `util` dialect that wrap a function. Each parses as its like in `func` or `ml_program`."""

from __future__ import annotations

from typing import Any

from xdsl.dialects import func, ml_program
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Dialect, Operation
from xdsl.parser import Parser


class _Func(Operation):
    name = "util.func"

    @classmethod
    def create(cls, **parts: Any) -> Any:
        kept = ("sym_name", "function_type", "sym_visibility")
        parts["properties"] = {name: value for name, value in parts.get("properties", {}).items() if name in kept}
        return func.FuncOp.create(**parts)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        return func.FuncOp.parse(parser)


class _Return(Operation):
    name = "util.return"

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return func.ReturnOp.create(**parts)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        return func.ReturnOp.parse(parser)


class _Global(Operation):
    """`util.global private mutable @name {attributes} = value : type`"""

    name = "util.global"

    @classmethod
    def create(cls, **parts: Any) -> Any:
        given = parts.get("properties", {})
        visibility = given.get("sym_visibility", StringAttr("public"))
        return ml_program.GlobalOp(
            given["sym_name"], given["type"], given.get("is_mutable"), given.get("initial_value"), visibility
        )

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        parser.parse_optional_visibility_keyword()
        given: dict[str, Any] = {"is_mutable": UnitAttr()} if parser.parse_optional_keyword("mutable") else {}
        given["sym_name"] = parser.parse_symbol_name()
        parser.parse_optional_attr_dict()
        if parser.parse_optional_punctuation(":"):
            given["type"] = parser.parse_type()
        if parser.parse_optional_punctuation("="):
            given["initial_value"] = parser.parse_attribute()
            given.setdefault("type", getattr(given["initial_value"], "type", None))
        if given.get("type") is None:
            parser.raise_error("expected the type of the global, or a value that has one")
        return cls.create(properties=given)


class _Load(Operation):
    name = "util.global.load"

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return ml_program.GlobalLoadConstantOp(parts["properties"]["global"], parts["result_types"][0])

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        parser.parse_optional_keyword("immutable")
        name = SymbolRefAttr(parser.parse_symbol_name())
        parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return ml_program.GlobalLoadConstantOp(name, parser.parse_type())


Util = Dialect("util", [_Func, _Return, _Global, _Load])
