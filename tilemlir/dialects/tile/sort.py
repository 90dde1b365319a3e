"""Sorting along an axis."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import IntegerType, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.compute import check_axis
from tilemlir.dialects.tile.elements import ElementType, TypeClass
from tilemlir.dialects.tile.interfaces import AxisOp
from tilemlir.dialects.tile.memory import root_tile
from tilemlir.dialects.tile.operands import element_type_of, shape_of
from tilemlir.dialects.tile.traits import DeclaredEffects, InLanguage, InLaunch, KnownAttributes
from tilemlir.dialects.tile.types import BufType, spell_shape


@irdl_op_definition
class SortOp(AxisOp):
    """`tile.sort %t, %values, %indices {axis = 1} : !t, !v, !i` sorts each line, and tells where each value was.

    It sorts from the least up, or with `descending` from the greatest down, and is stable both ways. -0 equals +0, NaN
    is greater than every number, and each value keeps its bits. The axis may have any length, and `%t` any element
    type. With `unsigned`, signless integers compare as unsigned ones.

    `%values` may be shorter than `%t` along the axis, and then gets the first elements of the order. `%indices` may be
    left out. It holds `i32` or `i64`, has the shape of `%values` and lies in another tile. Either may overlap `%t`.
    """

    name = "tile.sort"

    source = operand_def(BufType)
    values = operand_def(BufType)
    indices = opt_operand_def(BufType)
    descending = fields.flag()
    unsigned = fields.flag()

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), DeclaredEffects())

    def __init__(
        self, source: SSAValue, values: SSAValue, indices: SSAValue | None, axis: int, descending: bool = False
    ) -> None:
        super().__init__(operands=[source, values, indices])
        self.axis, self.descending = axis, descending

    def keep_signs(self) -> None:
        if ElementType.of(element_type_of(self.source)).type_class is TypeClass.UNSIGNED:
            self.unsigned = True

    def verify_(self) -> None:
        check_axis(self.source, self.axis)
        shape, kept, element = shape_of(self.source), shape_of(self.values), element_type_of(self.source)
        if len(kept) != len(shape) or any(
            own > size if dim == self.axis else own != size
            for dim, (size, own) in enumerate(zip(shape, kept, strict=True))
        ):
            raise VerifyException(
                f"a sort keeps the shape {spell_shape(shape)}, or fewer elements along axis {self.axis}, "
                f"but {name_of(self.values)} is {spell_shape(kept)}"
            )
        if (found := element_type_of(self.values)) != element:
            raise VerifyException(f"a sort keeps the element type, {element}, but {name_of(self.values)} holds {found}")
        if self.unsigned and not isinstance(element, IntegerType):
            raise VerifyException(f"'unsigned' applies only to integers, not {element}")
        if self.indices is None:
            return
        name = name_of(self.indices)
        if shape_of(self.indices) != kept:
            raise VerifyException(
                f"a sort's indices have the shape of its values, {spell_shape(kept)}, "
                f"but {name} is {spell_shape(shape_of(self.indices))}"
            )
        if (found := element_type_of(self.indices)) not in (i32, i64):
            raise VerifyException(f"a sort's indices are i32 or i64, but {name} holds {found}")
        if (root := root_tile(self.indices)) is root_tile(self.values):
            raise VerifyException(f"a sort's values and indices need two tiles, but both go to {name_of(root)}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser, 2)
        if parser.parse_optional_punctuation(","):
            operands.append(parser.parse_unresolved_operand())
        attributes = cls.parse_attributes(parser)
        return cls.create(operands=syntax.parse_types_of(parser, operands), attributes=attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, self.operands)
        syntax.print_attributes(printer, self)
        syntax.print_types_of(printer, self.operands)
