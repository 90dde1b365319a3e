"""The two ops with a body: the grid of blocks, and the loop over the elements of a tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import DenseArrayBase, IndexType, IntegerAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_attr_def, region_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.rewriter import Rewriter
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect, SingleBlockImplicitTerminator
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.interfaces import PointwiseOp
from tilemlir.dialects.tile.traits import InLanguage, InLaunch, KnownAttributes, enclosing_construct
from tilemlir.dialects.tile.types import check_extents


@irdl_op_definition
class YieldOp(IRDLOperation):
    """Ends a body. It is unseen in the custom form, except in a combiner, whose results it takes.

    It borrows upstream's name because MLIR wants a terminator in every region and IRDL cannot define one.
    """

    name = "gpu.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())
    assembly_format = "attr-dict ($values^ `:` type($values))?"

    def __init__(self, *values: SSAValue) -> None:
        super().__init__(operands=[values])

    def verify_(self) -> None:
        parent = self.parent_op()
        if self.values and parent and parent.has_trait(SingleBlockImplicitTerminator(YieldOp)):
            raise VerifyException(f"the body of {parent.name} yields no values")


def terminated(body: Region | Block) -> Region:
    """`body` as a region that ends in the implicit terminator."""
    region = body if isinstance(body, Region) else Region(body)
    block = region.blocks.last
    if block and not (block.last_op and block.last_op.has_trait(IsTerminator, value_if_unregistered=False)):
        block.add_op(YieldOp())
    return region


class BodyOp(IRDLOperation):
    """An op whose body ends in `YieldOp`, even if parsed in a context where `gpu.yield` is xDSL's own op."""

    @classmethod
    def create(cls, **parts: Any) -> Self:
        for region in parts.get("regions", ()):
            end = region.last_block.last_op if region.last_block else None
            if end and end.name == YieldOp.name and not isinstance(end, YieldOp):
                Rewriter.replace_op(end, YieldOp.create(operands=end.operands, location=end.location))
        return super().create(**parts)


def _is_asked(hint: Attribute | None) -> bool:
    return isinstance(hint, UnitAttr) or (isinstance(hint, IntegerAttr) and hint.value.data != 0)


def _new_body(rank: int) -> Block:
    return Block(arg_types=[IndexType()] * rank)


def _parse_coordinates(parser: Parser) -> list[Parser.Argument]:
    names = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False))
    parser.parse_keyword("in")
    return [name.resolve(IndexType()) for name in names]


def _print_body(printer: Printer, body: Region) -> None:
    printer.print_string(" ")
    printer.print_region(body, print_entry_block_args=False, print_block_terminators=False)


def _check_coordinates(op: Operation, rank: int) -> None:
    coordinates = op.regions[0].block.args
    if len(coordinates) != rank:
        raise VerifyException(f"{op.name} needs one coordinate for each size, but has {len(coordinates)} for {rank}")
    for coordinate in coordinates:
        if coordinate.type != IndexType():
            raise VerifyException(f"the coordinates of {op.name} have type index, not {coordinate.type}")


@irdl_op_definition
class LaunchOp(BodyOp):
    """`tile.launch (%x, %y) in (%nx, %ny) { ... }` runs its body once for each block of a grid.

    The grid has one to three dimensions, and if a size is 0 or less, nothing runs. Blocks run in any order, so no block
    may read an element that another writes, and two may write the same element only by atomics, such as `{add}`.

    With `{cluster_dims = array<i64: 1, 1, 4>}`, neighbouring blocks form clusters of that shape, with at most 8 blocks.
    Each size of the grid must be a multiple of it, which the launch checks. Without it, each block is its own cluster.
    """

    name = "tile.launch"

    grid = var_operand_def(IndexType)
    body = region_def("single_block")
    # Hints never cause an error, so they may hold anything.
    threads = opt_attr_def(Attribute)
    cluster = opt_attr_def(Attribute)
    two_cta = opt_attr_def(Attribute)
    pdl_sync = opt_attr_def(Attribute)
    pdl_trigger = opt_attr_def(Attribute)
    fallback = opt_attr_def(Attribute)
    cluster_dims = opt_attr_def(Attribute)  # checked below, for an error that shows its form
    block_threads = fields.integer(range(0, 1025, 32), optional=True)
    """If given, the launch is scheduled by hand. Its roles have this many threads, and each that computes `threads`."""

    traits = traits_def(
        InLanguage(), KnownAttributes(), SingleBlockImplicitTerminator(YieldOp), RecursiveMemoryEffect()
    )

    def __init__(self, grid: Sequence[SSAValue], body: Region | Block | None = None) -> None:
        super().__init__(operands=[grid], regions=[terminated(_new_body(len(grid)) if body is None else body)])

    @property
    def block_ids(self) -> tuple[BlockArgument, ...]:
        return self.body.block.args

    @property
    def is_dependent(self) -> bool:
        """Whether it may start before the stream's earlier kernels have ended."""
        return _is_asked(self.pdl_sync)

    @property
    def triggers_dependents(self) -> bool:
        return _is_asked(self.pdl_trigger)

    @property
    def is_fallback(self) -> bool:
        """Whether it runs its branches on data only for rare inputs."""
        return _is_asked(self.fallback)

    @property
    def asks_for_two_cta(self) -> bool | None:
        """Whether pairs of blocks should share their gemms; None leaves that to the compiler."""
        return None if self.two_cta is None else _is_asked(self.two_cta)

    @property
    def cluster_shape(self) -> tuple[int, ...]:
        """Empty without `cluster_dims`."""
        dims = self.cluster_dims
        return tuple(map(int, dims.get_values())) if isinstance(dims, DenseArrayBase) and dims.elt_type == i64 else ()

    def whole_clusters_rule(self, dim: int) -> str:
        return f"size {dim} of the grid must be a multiple of {self.cluster_shape[dim]}, for its 'cluster_dims'"

    def verify_(self) -> None:
        if not 1 <= len(self.grid) <= 3:
            raise VerifyException(f"a grid has 1 to 3 dimensions, not {len(self.grid)}")
        shape = self.cluster_shape
        if self.cluster_dims is not None and (len(shape) != len(self.grid) or min(shape) < 1):
            example = ", ".join(["2", "1", "1"][: len(self.grid)])
            raise VerifyException(
                f"'cluster_dims' needs a positive size for each dimension of the grid, as in array<i64: {example}>, "
                f"but is {self.cluster_dims}"
            )
        _check_coordinates(self, len(self.grid))
        construct = enclosing_construct(self)
        if construct not in ("func.func", None):
            raise VerifyException(f"tile.launch belongs in a func.func, not in a {construct}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        coordinates = _parse_coordinates(parser)
        grid = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: syntax.parse_index(parser))
        op = cls(grid, parser.parse_region(coordinates))
        op.attributes |= syntax.parse_attributes(parser)
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, self.block_ids, " (", ")")
        syntax.print_values(printer, self.grid, " in (", ")")
        _print_body(printer, self.body)
        syntax.print_attributes(printer, self)


@irdl_op_definition
class ParallelOp(BodyOp, PointwiseOp):
    """`tile.parallel (%i, %j) in (128, 64) { ... }` runs its scalar body for every point, in no order.

    The sizes are literals. The body may use `tile.load`, `tile.store`, arithmetic, `scf.if`, `scf.for` and `scf.while`.
    Points are independent in the same way as blocks.
    """

    name = "tile.parallel"

    extents = fields.integers()
    body = region_def("single_block")
    vector = opt_attr_def(Attribute)  # a hint, "simd" or "simt", so it may hold anything

    traits = traits_def(
        InLanguage(), KnownAttributes(), InLaunch(), SingleBlockImplicitTerminator(YieldOp), RecursiveMemoryEffect()
    )

    def __init__(self, extents: Sequence[int], body: Region | Block | None = None) -> None:
        super().__init__(regions=[terminated(_new_body(len(extents)) if body is None else body)])
        self.extents = tuple(extents)

    @property
    def indices(self) -> tuple[BlockArgument, ...]:
        return self.body.block.args

    def verify_(self) -> None:
        check_extents(self.extents, "a tile.parallel")
        _check_coordinates(self, len(self.extents))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_extent() -> int:
            return parser.expect(
                lambda: parser.parse_optional_integer(allow_boolean=False),
                "the sizes of a tile.parallel are integer literals",
            )

        coordinates = _parse_coordinates(parser)
        start = parser.pos
        extents = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_extent)
        try:
            check_extents(extents, "a tile.parallel")
        except VerifyException as error:
            parser.raise_error(str(error), start)
        op = cls(extents, parser.parse_region(coordinates))
        op.attributes |= syntax.parse_attributes(parser, "extents")
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, self.indices, " (", ")")
        printer.print_string(f" in ({', '.join(map(str, self.extents))})")
        _print_body(printer, self.body)
        syntax.print_attributes(printer, self, "extents")
