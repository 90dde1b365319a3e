"""`!tile.buf`: shape, element type, scope and an optional layout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IntegerType, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import AttrSetConstraint, irdl_attr_definition, param_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile.elements import ELEMENT_TYPES, bytes_of

PORTABLE_SCOPES = ("shared", "fragment")
SCOPES = (*PORTABLE_SCOPES, "l1", "l0a", "l0b", "l0c", "ub", "tmem", "workspace", "bt")

MAX_RANK = 8
# Far beyond any chip's memory, yet small enough for the interpreter to hold.
MAX_ELEMENTS = 2**24


def one_of(words: Sequence[str]) -> AttrSetConstraint[StringAttr]:
    """An enum. It is a string because an IRDL-loaded dialect cannot parse bare keywords."""
    return AttrSetConstraint(frozenset(StringAttr(word) for word in words))


def spell_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def check_element_type(element_type: Attribute, holder: str) -> None:
    if element_type not in ELEMENT_TYPES:
        raise VerifyException(f"{holder} holds one of {', '.join(map(str, ELEMENT_TYPES))}, not {element_type}")


def check_extents(shape: Sequence[int], holder: str) -> None:
    if not 1 <= len(shape) <= MAX_RANK:
        raise VerifyException(f"{holder} has 1 to {MAX_RANK} dimensions, not {len(shape)}")
    if min(shape) < 1:
        raise VerifyException(f"every size of {holder} must be at least 1, but the sizes are {spell_shape(shape)}")
    if math.prod(shape) > MAX_ELEMENTS:
        raise VerifyException(
            f"{holder} has at most {MAX_ELEMENTS} elements, but {spell_shape(shape)} makes {math.prod(shape)}"
        )


def _check_parameters(shape: Sequence[int], element_type: Attribute, scope: str) -> None:
    check_extents(shape, "a tile")
    check_element_type(element_type, "a tile")
    if scope not in SCOPES:
        raise VerifyException(f"unknown scope '{scope}'; the scopes are {', '.join(SCOPES)}")


@lru_cache(maxsize=1024)
def _unpack_sizes(data: bytes) -> tuple[int, ...]:
    return tuple(i64.iter_unpack(data))


@irdl_attr_definition
class BufType(ParametrizedAttribute, TypeAttribute):
    """A tile: `!tile.buf<128x64xf16, shared>`, with a layout as an optional last parameter.

    The generic form spells it `!tile.buf<array<i64: 128, 64>, f16, "shared", unit>`, which is what upstream MLIR
    can parse from an IRDL definition; `unit` stands for no layout.
    """

    name = "tile.buf"

    shape_attr: DenseArrayBase[IntegerType]
    element_type: Attribute = param_def(AttrSetConstraint(frozenset(ELEMENT_TYPES)))
    scope_attr: StringAttr = param_def(one_of(SCOPES))
    layout_attr: Attribute

    def __init__(
        self, shape: Sequence[int], element_type: Attribute, scope: str, layout: Attribute | None = None
    ) -> None:
        _check_parameters(shape, element_type, scope)
        sizes = DenseArrayBase.from_list(i64, list(shape))
        super().__init__(sizes, element_type, StringAttr(scope), UnitAttr() if layout is None else layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return _unpack_sizes(self.shape_attr.data.data)

    @property
    def rank(self) -> int:
        return len(self.shape_attr)

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return bytes_of(self.element_type)

    @property
    def size_in_bytes(self) -> int:
        """Without padding."""
        return self.element_count * self.element_bytes

    @property
    def scope(self) -> str:
        return self.scope_attr.data

    @property
    def layout(self) -> Attribute | None:
        return None if isinstance(self.layout_attr, UnitAttr) else self.layout_attr

    def with_scope(self, scope: str) -> BufType:
        return BufType(self.shape, self.element_type, scope, self.layout)

    def with_layout(self, layout: Attribute | None) -> BufType:
        return BufType(self.shape, self.element_type, self.scope, layout)

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            start = parser.pos
            shape: Sequence[int]
            if parser.parse_optional_keyword("array"):
                with parser.in_angle_brackets():
                    parser.parse_keyword("i64")
                    parser.parse_punctuation(":")
                    shape = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_integer)
                parser.parse_punctuation(",")
                element_type: Attribute = parser.parse_type()
            else:
                shape, element_type = parser.parse_ranked_shape()
                if DYNAMIC_INDEX in shape:
                    parser.raise_error("the sizes of a tile are static, so '?' is not allowed", start)
            parser.parse_punctuation(",", " and a scope after the element type")
            scope = parser.expect(parser.parse_optional_identifier_or_str_literal, "expected a scope")
            layout = parser.parse_attribute() if parser.parse_optional_punctuation(",") else None
            try:
                return cls(shape, element_type, scope, layout).parameters
            except VerifyException as error:
                parser.raise_error(str(error), start)

    def print_parameters(self, printer: Printer) -> None:
        if printer.print_generic_format:
            printer.print_paramattr_parameters(self.parameters)
            return
        with printer.in_angle_brackets():
            printer.print_string(f"{spell_shape(self.shape)}x{self.element_type}, {self.scope}")
            if self.layout is not None:
                printer.print_string(", ")
                printer.print_attribute(self.layout)
