"""linalg's ops and attributes, and their custom forms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Self, TypeVar

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    StringAttr,
    TensorType,
    i32,
    i64,
)
from xdsl.ir import Attribute, Data, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.linalg.bodies import FUNCTIONS, Body
from tilemlir.dialects.linalg.structure import MATMULS, ONE_OUTPUT, rank_of, scalar_of, softmax_dimension, structure_of

_PROPERTIES = ("indexing_maps", "iterator_types", "doc", "library_call", "cast", "kind")
_RENAMED = {"max": "max_signed", "min": "min_signed"}
_Op = TypeVar("_Op", bound=Operation)


class _Keyword(Data[str]):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class IteratorType(_Keyword):
    name = "linalg.iterator_type"


@irdl_attr_definition
class TypeFunction(_Keyword):
    name = "linalg.type_fn"


@irdl_attr_definition
class ElementwiseKind(_Keyword):
    name = "linalg.elementwise_kind"


def _parse_typed_operands(parser: Parser) -> list[SSAValue]:
    """`%a, %b : type, type`, or nothing."""
    operands = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    if not operands:
        return []
    parser.parse_punctuation(":")
    start = parser.pos
    types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    return list(parser.resolve_operands(operands, types, start))


def _parse_ins_and_outs(parser: Parser) -> tuple[list[SSAValue], list[SSAValue]]:
    inputs = []
    if parser.parse_optional_keyword("ins"):
        with parser.in_parens():
            inputs = _parse_typed_operands(parser)
    parser.parse_keyword("outs")
    with parser.in_parens():
        if not (outputs := _parse_typed_operands(parser)):
            parser.raise_error("expected an operand")
    return inputs, outputs


def _parse_argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    parser.parse_optional_location()
    return argument


def _parse_results(parser: Parser) -> list[Attribute]:
    if not parser.parse_optional_punctuation("->"):
        return []
    listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if listed is None else list(listed)


def _parse_setting(parser: Parser, name: str) -> dict[str, Attribute]:
    if not parser.parse_optional_keyword(name):
        return {}
    parser.parse_punctuation("=")
    return {name: parser.parse_attribute()}


def _create(
    op_type: type[_Op],
    inputs: Sequence[SSAValue],
    outputs: Sequence[SSAValue],
    results: Sequence[Attribute],
    settings: Mapping[str, Attribute],
    body: Region,
    **properties: Attribute,
) -> _Op:
    properties |= {name: value for name, value in settings.items() if name in _PROPERTIES}
    if op_type.name not in (*ONE_OUTPUT, "linalg.reduce"):
        properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, [len(inputs), len(outputs)])
    attributes = {name: value for name, value in settings.items() if name not in properties}
    operands = [*inputs, *outputs]
    return op_type.create(
        operands=operands, result_types=results, properties=properties, attributes=attributes, regions=[body]
    )


class _StructuredOp(Operation):
    traits = traits_def()

    def verify_(self) -> None:
        structure_of(self)


class GenericOp(_StructuredOp):
    name = "linalg.generic"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        settings = parser.parse_optional_attr_dict()
        if isinstance(iterators := settings.get("iterator_types"), ArrayAttr):
            kinds = (IteratorType(kind.data) if isinstance(kind, StringAttr) else kind for kind in iterators)
            settings["iterator_types"] = ArrayAttr(kinds)
        inputs, outputs = _parse_ins_and_outs(parser)
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            settings |= parser.parse_optional_attr_dict()
        body = parser.parse_region()
        return _create(cls, inputs, outputs, _parse_results(parser), settings, body)


class _NamedOp(_StructuredOp):
    """An op whose name or `kind` gives its body."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        settings = _parse_setting(parser, "kind") | _parse_setting(parser, "indexing_maps")
        settings |= parser.parse_optional_attr_dict() | _parse_setting(parser, "indexing_maps")
        inputs, outputs = _parse_ins_and_outs(parser)
        settings |= parser.parse_optional_attr_dict()
        results = _parse_results(parser)
        if cls.name == "linalg.elementwise":  # upstream's generic form has no default for these
            identity = AffineMapAttr(AffineMap.identity(rank_of(outputs[0].type)))
            settings.setdefault("indexing_maps", ArrayAttr([identity] * (len(inputs) + 1)))
        body = Body(parser.ctx, [scalar_of(value.type) for value in (*inputs, *outputs)])
        region = Region(body.finish(cls._compute(body, settings)))
        return _create(cls, inputs, outputs, results, settings, region)

    @classmethod
    def _compute(cls, body: Body, settings: Mapping[str, Attribute]) -> SSAValue:
        *inputs, output = body.block.args
        name, kind = cls.name.removeprefix("linalg."), settings.get("kind")
        if name == "elementwise":
            if not isinstance(kind, ElementwiseKind):
                raise VerifyException("linalg.elementwise needs a kind, such as kind=#linalg.elementwise_kind<add>")
            return body.function(kind.data, inputs)
        if _RENAMED.get(name, name) in FUNCTIONS:
            return body.function(_RENAMED.get(name, name), inputs)
        unsigned = settings.get("cast") == TypeFunction("cast_unsigned")
        converted = [body.cast(value, output.type, unsigned) for value in inputs]
        if len(converted) != (count := 1 if name in ("fill", "copy") else 2):
            raise VerifyException(f"{cls.name} takes {count} in 'ins', not {len(converted)}")
        return converted[0] if count == 1 else body.function("add", [output, body.function("mul", converted)])


class _ListingOp(_StructuredOp):
    """`map`, `reduce`, `transpose` and `broadcast`, whose results go unsaid."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        has_body, short = cls.name in ("linalg.map", "linalg.reduce"), None
        if has_body and parser.parse_optional_punctuation("{"):
            short = parser.parse_identifier(), parser.parse_optional_attr_dict()
            parser.parse_punctuation("}")
        inputs, outputs = _parse_ins_and_outs(parser)
        listed = {}
        if cls.name != "linalg.map":
            key = parser.parse_keyword("permutation" if cls.name == "linalg.transpose" else "dimensions")
            parser.parse_punctuation("=")
            numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            listed[key] = DenseArrayBase.from_list(i64, numbers)
        settings = parser.parse_optional_attr_dict()
        if has_body and not short:
            arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_argument(parser))
            region = parser.parse_region(arguments)
        else:
            body = Body(parser.ctx, [scalar_of(value.type) for value in (*inputs, *outputs)])
            *elements, output = body.block.args
            operands = [output, *elements] if cls.name == "linalg.reduce" else elements
            value = body.add(short[0], operands, output.type, short[1]) if short else body.block.args[0]
            region = Region(body.finish(value))
        results = [output.type for output in outputs if isinstance(output.type, TensorType)]
        return _create(cls, inputs, outputs, results, settings, region, **listed)


class SoftmaxOp(Operation):
    name = "linalg.softmax"
    traits = traits_def()

    def verify_(self) -> None:
        softmax_dimension(self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        parser.parse_keyword("dimension")
        with parser.in_parens():
            properties = {"dimension": IntegerAttr(parser.parse_integer(), i64)}
        inputs, outputs = _parse_ins_and_outs(parser)
        return cls.create(
            operands=inputs + outputs, result_types=_parse_results(parser), properties=properties, attributes=attributes
        )


class IndexOp(Operation):
    name = "linalg.index"
    traits = traits_def()

    def verify_(self) -> None:
        if self.operands or tuple(self.result_types) != (IndexType(),):
            raise VerifyException("linalg.index takes no operands and gives one index")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = {"dim": IntegerAttr(parser.parse_integer(), i64)}
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(result_types=[parser.parse_type()], properties=properties, attributes=attributes)


class YieldOp(Operation):
    name = "linalg.yield"
    traits = traits_def(IsTerminator())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        return cls.create(operands=_parse_typed_operands(parser), attributes=attributes)


def _define(base: type[Operation], names: Iterable[str]) -> list[type[Operation]]:
    return [type(name, (base,), {"name": f"linalg.{name}"}) for name in names]


OPS: list[type[Operation]] = [
    GenericOp,
    SoftmaxOp,
    IndexOp,
    YieldOp,
    *_define(_ListingOp, ("map", "reduce", "transpose", "broadcast")),
    *_define(_NamedOp, ("fill", "copy", "contract", "elementwise", *_RENAMED)),
    *_define(_NamedOp, (name.removeprefix("linalg.") for name in MATMULS)),
    *_define(_NamedOp, (name for name in FUNCTIONS if not name.startswith(tuple(_RENAMED)))),
]
ATTRIBUTES: list[type[Attribute]] = [IteratorType, TypeFunction, ElementwiseKind]
