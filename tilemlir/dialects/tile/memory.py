"""Ops that make tiles and move their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import DenseArrayBase, FloatAttr, IndexType, IntegerAttr, MemRefType, StringAttr, i1, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    base,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import fields, marks, syntax
from tilemlir.dialects.tile.canonical import HasCanonicalForm
from tilemlir.dialects.tile.interfaces import PointwiseOp
from tilemlir.dialects.tile.operands import (
    buf_type,
    check_index_count,
    check_inside_tile,
    check_memref,
    element_type_of,
    scalar_type_of,
    shape_of,
)
from tilemlir.dialects.tile.traits import (
    AllocatesResult,
    DeclaredEffects,
    InLanguage,
    InLaunch,
    KnownAttributes,
    TileAccess,
)
from tilemlir.dialects.tile.types import BufType, one_of, spell_shape

_SIDES = ("source", "dest")
TILE_OR_MEMREF = base(BufType) | base(MemRefType)


def _check_addable(memref: SSAValue) -> None:
    if element_type_of(memref) == i1:
        raise VerifyException(f"'add' needs a memref of numbers, but {name_of(memref)} holds i1")


@irdl_op_definition
class AllocOp(IRDLOperation):
    """`%t = tile.alloc : !t` makes a tile that lives to the end of its region. On every trip, it starts undefined."""

    name = "tile.alloc"

    result = result_def(BufType)

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), AllocatesResult())
    assembly_format = "attr-dict `:` type($result)"

    def __init__(self, tile_type: BufType) -> None:
        super().__init__(result_types=[tile_type])


@irdl_op_definition
class SliceOp(IRDLOperation, HasCanonicalForm):
    """`%v = tile.slice %t[%i, %j] : !t to !v` views the part of `%t` that starts there and has the shape of `!v`.

    It can be used like any tile. It keeps the element type and the scope, and must lie inside `%t`. A view of lower
    rank runs along the last dimensions.
    """

    name = "tile.slice"

    source = operand_def(BufType)
    offsets = var_operand_def(IndexType)
    result = result_def(BufType)

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), NoMemoryEffect())
    assembly_format = "$source `[` $offsets `]` attr-dict `:` type($source) `to` type($result)"

    def __init__(self, source: SSAValue, offsets: Sequence[SSAValue], view_type: BufType) -> None:
        super().__init__(operands=[source, offsets], result_types=[view_type])

    @property
    def extents(self) -> tuple[int, ...]:
        """The view's size along each dimension of the source."""
        view = self.result.type
        return (1,) * (buf_type(self.source).rank - view.rank) + view.shape

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if self.result.type == self.source.type:
            rewriter.replace(self, [], [self.source])

    def verify_(self) -> None:
        whole, view = buf_type(self.source), self.result.type
        check_index_count(self.source, self.offsets, "offsets")
        if (view.element_type, view.scope) != (whole.element_type, whole.scope):
            raise VerifyException(
                f"a slice keeps its tile's element type and scope, {whole.element_type} in {whole.scope}, "
                f"but this one is {view.element_type} in {view.scope}"
            )
        if view.rank > whole.rank:
            raise VerifyException(f"a slice of a tile of rank {whole.rank} cannot have rank {view.rank}")
        check_inside_tile(self, self.source, self.offsets, self.extents)


def root_tile(value: SSAValue) -> SSAValue:
    """The tile that `value` is a view of, or `value` itself."""
    while isinstance(value.owner, SliceOp):
        value = value.owner.source
    return value


@irdl_op_definition
class CopyOp(TileAccess, PointwiseOp, HasCanonicalForm):
    """`tile.copy %A[%m, %k] to %t : !A, !t` copies a tile-shaped window, converting the element type.

    It goes from a memref to a tile, from a tile to a memref, or between tiles of one shape. The memref takes an offset
    for each dimension, which may be negative or beyond the end. Elements outside it read as 0, and writes to them are
    dropped. Between overlapping views, all is read before anything is written.

    - `limit [%rows, %cols]`, after the destination, has a bound for each dimension of the tile. Elements at or past it
      count as outside the memref.
    - `{dims = array<i64: 1, 3>}` gives the memref's dimension along which each of the tile's runs. The default is the
      last ones in order, and `1, 0` transposes.
    - `{pad = 1.0 : f32}`, on a load, is the value of the elements outside, as a scalar of the tile.
    - `{add}`, on a store, converts to the memref's type and then adds atomically. It does not apply to `i1`.
    - `%t on %rank`, on either side of a copy between tiles, is that tile in another block of the cluster.
    """

    name = "tile.copy"

    source = operand_def(TILE_OR_MEMREF)
    dest = operand_def(TILE_OR_MEMREF)
    offsets = var_operand_def(IndexType)
    limits = var_operand_def(IndexType)
    dims_attr = opt_attr_def(DenseArrayBase.constr(i64), attr_name="dims")
    pad = opt_attr_def(base(FloatAttr) | base(IntegerAttr))
    add = fields.flag()
    cache = opt_attr_def(Attribute)  # a hint, so it may hold anything
    peer_attr = opt_attr_def(one_of(_SIDES), attr_name="peer")
    """The side that is another block's tile, as in `tile.copy %t on %rank to %u`. The rank is then the only offset."""

    irdl_options = (AttrSizedOperandSegments(),)
    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), DeclaredEffects())

    def __init__(
        self,
        source: SSAValue,
        dest: SSAValue,
        offsets: Sequence[SSAValue] = (),
        limits: Sequence[SSAValue] = (),
        *,
        dims: Sequence[int] | None = None,
        pad: Attribute | None = None,
        add: bool = False,
    ) -> None:
        dims_attr = None if dims is None else DenseArrayBase.from_list(i64, list(dims))
        super().__init__(operands=[source, dest, offsets, limits], attributes={"dims": dims_attr, "pad": pad})
        self.add = add

    @property
    def is_load(self) -> bool:
        return isinstance(self.source.type, MemRefType)

    @property
    def is_store(self) -> bool:
        return isinstance(self.dest.type, MemRefType)

    @property
    def memref(self) -> SSAValue | None:
        return self.source if self.is_load else self.dest if self.is_store else None

    @property
    def tile(self) -> SSAValue:
        """The tile that shapes the window: the source of a store, otherwise the destination."""
        return self.source if self.is_store else self.dest

    @property
    def extents(self) -> tuple[int, ...]:
        return shape_of(self.tile)

    @property
    def overwrites(self) -> bool:
        return self.peer != "dest" and not self.add

    @property
    def window_dims(self) -> tuple[int, ...]:
        """The memref dimension that each tile dimension runs along."""
        if self.dims_attr is not None:
            return tuple(self.dims_attr.get_values())
        rank = len(shape_of(self.memref or self.tile))
        return tuple(range(rank - buf_type(self.tile).rank, rank))

    @property
    def peer(self) -> str | None:
        return None if self.peer_attr is None else self.peer_attr.data

    @property
    def peer_view(self) -> SSAValue | None:
        return None if self.peer is None else self.operands[_SIDES.index(self.peer)]

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return (self.source, self.dest) if self.add else (self.source,)

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return (self.dest,)

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if self.source is self.dest and self.peer is None and not marks.ENGINE.is_on(self):
            rewriter.erase(self)

    def verify_(self) -> None:
        if self.is_load and self.is_store:
            raise VerifyException("tile.copy needs a tile on one side, but both operands are memrefs")
        # The compiler also adds an accumulator into registers as it leaves the matrix unit's own memory.
        unloads = self.memref is None and marks.ENGINE.is_on(self)
        if self.add and not (self.is_store or unloads):
            raise VerifyException("'add' applies only to a copy into a memref")
        if self.add and self.is_store:
            _check_addable(self.dest)
        if self.pad is not None:
            if not self.is_load:
                raise VerifyException("'pad' applies only to a copy out of a memref")
            if self.pad.type != scalar_type_of(self.dest):
                raise VerifyException(f"'pad' has the tile's type, {scalar_type_of(self.dest)}, not {self.pad.type}")
        if self.peer_view is not None:
            self._verify_peer(self.peer_view)
        if self.memref is None:
            self._verify_between_tiles()
        else:
            self._verify_window(self.memref)

    def _verify_peer(self, view: SSAValue) -> None:
        if self.memref is not None:
            raise VerifyException("a copy to or from another block's tile needs a tile on both sides")
        if len(self.offsets) != 1:
            raise VerifyException(f"a copy with 'peer' takes the block's rank, not {len(self.offsets)} indices")
        if (scope := buf_type(view).scope) != "shared":
            raise VerifyException(f"another block can reach only shared tiles, but {name_of(view)} is {scope}")

    def _verify_between_tiles(self) -> None:
        if (self.offsets and self.peer is None) or self.limits or self.dims_attr is not None:
            raise VerifyException("a copy between tiles takes no offsets, 'limit' or 'dims'; use tile.slice for a part")
        if shape_of(self.source) != shape_of(self.dest):
            raise VerifyException(
                f"a copy between tiles needs equal shapes, but {name_of(self.source)} is "
                f"{spell_shape(shape_of(self.source))} and {name_of(self.dest)} is {spell_shape(shape_of(self.dest))}"
            )

    def _verify_window(self, memref: SSAValue) -> None:
        check_memref(memref)
        check_index_count(memref, self.offsets, "offsets")
        if self.limits:
            check_index_count(self.tile, self.limits, "limits")
        rank, tile_rank, dims = len(shape_of(memref)), buf_type(self.tile).rank, self.window_dims
        if tile_rank > rank:
            raise VerifyException(
                f"a window of rank {tile_rank} does not fit in {name_of(memref)}, which has rank {rank}"
            )
        if len(dims) != tile_rank or len(set(dims)) != tile_rank or not all(0 <= dim < rank for dim in dims):
            raise VerifyException(
                f"'dims' must name {tile_rank} different dimensions of {name_of(memref)}, "
                f"from 0 to {rank - 1}, but is {list(dims)}"
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parser.parse_unresolved_operand()
        source_offsets = syntax.parse_optional_indices(parser)
        ranks = {"source": syntax.parse_index(parser)} if parser.parse_optional_keyword("on") else {}
        parser.parse_keyword("to")
        dest = parser.parse_unresolved_operand()
        dest_offsets = syntax.parse_optional_indices(parser)
        if parser.parse_optional_keyword("on"):
            if ranks:
                parser.raise_error("one side of a copy must be the block's own tile", dest.span)
            ranks["dest"] = syntax.parse_index(parser)
        limits: list[SSAValue] = []
        if parser.parse_optional_keyword("limit") and not (limits := syntax.parse_indices(parser)):
            parser.raise_error("'limit' takes one value for each dimension of the tile")
        attributes = syntax.parse_attributes(parser)
        values = syntax.parse_types_of(parser, (source, dest))
        for operand, value, offsets in zip((source, dest), values, (source_offsets, dest_offsets), strict=True):
            if offsets is not None and not isinstance(value.type, MemRefType):
                parser.raise_error("only a memref takes offsets; use tile.slice for a part of a tile", operand.span)
        op = cls(values[0], values[1], source_offsets or dest_offsets or list(ranks.values()), limits)
        op.attributes |= attributes
        for side in ranks:
            op.attributes["peer"] = StringAttr(side)
        return op

    def print(self, printer: Printer) -> None:
        for side, before, value in (("source", " ", self.source), ("dest", " to ", self.dest)):
            syntax.print_values(printer, [value], before)
            if value is self.memref:
                syntax.print_values(printer, self.offsets, "[", "]")
            elif side == self.peer:
                syntax.print_values(printer, self.offsets, " on ")
        if self.limits:
            syntax.print_values(printer, self.limits, " limit [", "]")
        syntax.print_attributes(printer, self, "peer")
        syntax.print_types_of(printer, (self.source, self.dest))


def _parse_holder(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    """Parses `: type` for a tile or memref whose element type gives the op's scalar type."""
    (holder,) = syntax.parse_types_of(parser, [operand])
    if not isinstance(holder.type, BufType | MemRefType):
        parser.raise_error(f"expected a tile or a memref, but {operand.span.text} is {holder.type}", operand.span)
    return holder


def _check_scalar(scalar: SSAValue, holder: SSAValue) -> None:
    if scalar.type != scalar_type_of(holder):
        raise VerifyException(
            f"{name_of(holder)} holds {element_type_of(holder)}, but {name_of(scalar)} is {scalar.type}"
        )


def check_element_access(op: IRDLOperation, scalar: SSAValue, holder: SSAValue, indices: Sequence[SSAValue]) -> None:
    check_index_count(holder, indices, "indices")
    _check_scalar(scalar, holder)
    if isinstance(holder.type, MemRefType):
        check_memref(holder)
    else:
        check_inside_tile(op, holder, indices, [1] * len(indices))


@irdl_op_definition
class FillOp(TileAccess, PointwiseOp):
    """`tile.fill %value, %t : !t` sets every element."""

    name = "tile.fill"

    value = operand_def()
    dest = operand_def(BufType)

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), DeclaredEffects())

    def __init__(self, value: SSAValue, dest: SSAValue) -> None:
        super().__init__(operands=[value, dest])

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return (self.dest,)

    @property
    def extents(self) -> tuple[int, ...]:
        return shape_of(self.dest)

    @property
    def overwrites(self) -> bool:
        return True

    def verify_(self) -> None:
        _check_scalar(self.value, self.dest)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value, operand = syntax.parse_operands(parser, 2)
        attributes = syntax.parse_attributes(parser)
        dest = _parse_holder(parser, operand)
        op = cls(parser.resolve_operand(value, scalar_type_of(dest)), dest)
        op.attributes |= attributes
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, self.operands)
        syntax.print_attributes(printer, self)
        syntax.print_types_of(printer, [self.dest])


@irdl_op_definition
class LoadOp(TileAccess):
    """`%x = tile.load %t[%i, %j] : !t` reads one element. Outside a memref it gives 0.

    Outside a `tile.parallel`, each block makes it once. The scalar keeps its value when the element is overwritten.
    """

    name = "tile.load"

    source = operand_def(TILE_OR_MEMREF)
    indices = var_operand_def(IndexType)
    result = result_def()

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(scalar=True), DeclaredEffects())

    def __init__(self, source: SSAValue, indices: Sequence[SSAValue]) -> None:
        super().__init__(operands=[source, indices], result_types=[scalar_type_of(source)])

    @property
    def holder(self) -> SSAValue:
        return self.source

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return (self.source,)

    def verify_(self) -> None:
        check_element_access(self, self.result, self.source, self.indices)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        indices = syntax.parse_indices(parser)
        attributes = syntax.parse_attributes(parser)
        op = cls(_parse_holder(parser, operand), indices)
        op.attributes |= attributes
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, [self.source])
        syntax.print_values(printer, self.indices, "[", "]")
        syntax.print_attributes(printer, self)
        syntax.print_types_of(printer, [self.source])


@irdl_op_definition
class StoreOp(TileAccess):
    """`tile.store %x, %t[%i, %j] : !t` writes one element. Outside a memref it does nothing.

    Outside a `tile.parallel`, each block makes it once. A store to a memref may carry `{add}`, as a copy may.
    """

    name = "tile.store"

    value = operand_def()
    dest = operand_def(TILE_OR_MEMREF)
    indices = var_operand_def(IndexType)
    add = fields.flag()

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(scalar=True), DeclaredEffects())

    def __init__(self, value: SSAValue, dest: SSAValue, indices: Sequence[SSAValue], *, add: bool = False) -> None:
        super().__init__(operands=[value, dest, indices])
        self.add = add

    @property
    def holder(self) -> SSAValue:
        return self.dest

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return (self.dest,) if self.add else ()

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return (self.dest,)

    def verify_(self) -> None:
        check_element_access(self, self.value, self.dest, self.indices)
        if self.add and not isinstance(self.dest.type, MemRefType):
            raise VerifyException(f"'add' applies only to a store into a memref, but {name_of(self.dest)} is a tile")
        if self.add:
            _check_addable(self.dest)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value, operand = syntax.parse_operands(parser, 2)
        indices = syntax.parse_indices(parser)
        attributes = syntax.parse_attributes(parser)
        dest = _parse_holder(parser, operand)
        op = cls(parser.resolve_operand(value, scalar_type_of(dest)), dest, indices)
        op.attributes |= attributes
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, (self.value, self.dest))
        syntax.print_values(printer, self.indices, "[", "]")
        syntax.print_attributes(printer, self)
        syntax.print_types_of(printer, [self.dest])
