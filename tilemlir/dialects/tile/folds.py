"""The running reduction, and the reduction of several tiles by a combiner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, region_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.compute import KindedOp, check_axis, check_reduced_shape, check_same_class
from tilemlir.dialects.tile.interfaces import FoldOp
from tilemlir.dialects.tile.layout import Layout, cut_at_warps
from tilemlir.dialects.tile.memory import root_tile
from tilemlir.dialects.tile.operands import element_type_of, scalar_type_of, shape_of
from tilemlir.dialects.tile.regions import BodyOp, YieldOp
from tilemlir.dialects.tile.traits import DeclaredEffects, InLanguage, InLaunch, KnownAttributes, is_arithmetic
from tilemlir.dialects.tile.types import BufType, spell_shape


@irdl_op_definition
class ScanOp(KindedOp):
    """`tile.scan add %t, %r {axis = 1} : !t, !r` gives each element the reduction of those up to and including it.

    With `reverse` it runs from the axis's end. The tiles have one shape, and both hold floats or both integers. `%r`
    may be `%t`, or overlap it.
    """

    name = "tile.scan"
    KEEPS_AXIS: ClassVar = True

    source = operand_def(BufType)
    dest = operand_def(BufType)
    reverse = fields.flag()

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), DeclaredEffects())

    def __init__(self, kind: str, source: SSAValue, dest: SSAValue, axis: int, reverse: bool = False) -> None:
        super().__init__(operands=[source, dest])
        self.kind, self.axis, self.reverse = kind, axis, reverse

    def preferred_layout(self, blocked: Layout, warp: int) -> Layout:
        """Each warp takes one run of the axis, so that only one total for each warp passes through shared memory."""
        dims, modes = list(blocked.dims), cut_at_warps(blocked.dims[self.axis], warp)
        dims[self.axis] = tuple(sorted(modes, key=lambda mode: not mode.worker or mode.stride < warp))
        return Layout(dims)

    def verify_(self) -> None:
        check_axis(self.source, self.axis)
        _check_one_shape("a scan keeps the shape", self.source, self.dest)
        check_same_class("a scan", self.source, self.dest)


class CombinerOp(BodyOp, FoldOp):
    """An op whose operands are sources and as many destinations, and whose body combines their elements."""

    tiles = var_operand_def(BufType)
    body = region_def("single_block")

    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())

    def __init__(self, sources: Sequence[SSAValue], dests: Sequence[SSAValue], axis: int, body: Block) -> None:
        super().__init__(operands=[[*sources, *dests]], regions=[Region(body)])
        self.axis = axis

    @property
    def sources(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[: len(self.operands) // 2])

    def verify_(self) -> None:
        if not self.operands or len(self.operands) % 2:
            raise VerifyException(
                f"{self.name} takes one or more sources and a destination for each, not {len(self.operands)} tiles"
            )
        check_axis(self.sources[0], self.axis)
        for source, dest in zip(self.sources, self.dests, strict=True):
            _check_one_shape(f"the sources of {self.name} have one shape", self.sources[0], source)
            if element_type_of(source) != element_type_of(dest):
                raise VerifyException(
                    f"{self.name} keeps each element type, but {name_of(source)} holds {element_type_of(source)} "
                    f"and {name_of(dest)} holds {element_type_of(dest)}"
                )
        roots = [root_tile(dest) for dest in self.dests]
        if twice := next((root for root in roots if roots.count(root) > 1), None):
            raise VerifyException(f"each result of {self.name} needs its own tile, but two go to {name_of(twice)}")
        self._verify_combiner()

    def _verify_combiner(self) -> None:
        scalars = [scalar_type_of(source) for source in self.sources]
        block = self.body.block
        if list(block.arg_types) != scalars * 2:
            raise VerifyException(
                f"the combiner takes two tuples of elements, {_spell(scalars * 2)}, not {_spell(block.arg_types)}"
            )
        end = block.last_op
        if not isinstance(end, YieldOp) or list(end.operand_types) != scalars:
            raise VerifyException(f"the combiner must end in a {YieldOp.name} of {_spell(scalars)}")
        for op in block.ops:
            if op is not end and not is_arithmetic(op):
                raise VerifyException(f"a combiner holds only ops of the arith and math dialects, not {op.name}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        sources = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        parser.parse_keyword("to", " and a destination for each source")
        dests = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        if len(sources) != len(dests):
            parser.raise_error(f"each source needs one destination, but {len(sources)} have {len(dests)}", start)
        attributes = cls.parse_attributes(parser)
        tiles = syntax.parse_types_of(parser, [*sources, *dests])
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        return cls.create(operands=tiles, attributes=attributes, regions=[parser.parse_region(arguments)])

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, self.sources)
        syntax.print_values(printer, self.dests, " to ")
        syntax.print_attributes(printer, self)
        syntax.print_types_of(printer, self.operands)
        printer.print_string(" (")
        printer.print_list(self.body.block.args, printer.print_block_argument)
        printer.print_string(") ")
        printer.print_region(self.body, print_entry_block_args=False)


@irdl_op_definition
class MultiReduceOp(CombinerOp):
    """Reduces several tiles of one shape together, as an argmax does.

    ```mlir
    tile.multi_reduce %x, %i to %best, %at {axis = 1} : !x, !i, !best, !at (%a: f32, %ai: i32, %b: f32, %bi: i32) {
      ...
      gpu.yield %value, %place : f32, i32
    }
    ```

    Each source has a destination of its own element type, with the shape that `tile.reduce` would give. No two
    destinations lie in one tile. The body is the *combiner*. It takes one element of each source, then a second of
    each, and yields the two tuples combined. It holds only `arith`, `math` and `tile.math` ops, and may use scalars
    from outside. Elements meet in any order, so it must be associative and commutative. It needs no neutral element,
    and works in the types that it is written in.
    """

    name = "tile.multi_reduce"
    traits = traits_def(InLanguage())

    def verify_(self) -> None:
        super().verify_()
        for dest in self.dests:
            check_reduced_shape(self.sources[0], self.axis, dest)


def _check_one_shape(rule: str, first: SSAValue, second: SSAValue) -> None:
    if shape_of(first) != shape_of(second):
        raise VerifyException(
            f"{rule}, but {name_of(first)} is {spell_shape(shape_of(first))} "
            f"and {name_of(second)} is {spell_shape(shape_of(second))}"
        )


def _spell(types: Sequence[Attribute]) -> str:
    return f"({', '.join(map(str, types))})"
