"""The ops of blocks that run together in a cluster, and can reach each other's shared tiles."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import IndexType, i1
from xdsl.ir import SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect

from tilemlir.dialects.tile.plain import Ordered, PlainOp
from tilemlir.dialects.tile.traits import InLanguage, InLaunch, KnownAttributes
from tilemlir.dialects.tile.types import BufType


@irdl_op_definition
class ClusterRankOp(IRDLOperation):
    """`%rank = tile.cluster_rank` is the block's number in its cluster. The grid's first dimension turns fastest."""

    name = "tile.cluster_rank"
    result = result_def(IndexType)
    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(scalar=True), NoMemoryEffect())
    assembly_format = "attr-dict"

    def __init__(self) -> None:
        super().__init__(result_types=[IndexType()])


@irdl_op_definition
class ClusterBarrierOp(PlainOp):
    """`tile.cluster_barrier` waits until every block of the cluster has reached it.

    The compiler adds the tiles that peers copy to or from as operands, since here their contents may change.

    All blocks must reach the same number of barriers. Between two of them, no block may touch an element of a tile that
    another block writes. A tile that peers reach is `shared`, and is allocated outside every loop and branch. It stays
    until the whole cluster has ended, so no barrier is needed after the last copy. Memrefs are not ordered.
    """

    name = "tile.cluster_barrier"
    tiles = var_operand_def(BufType)
    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), Ordered())

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return tuple(self.tiles)

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return tuple(self.tiles)

    @property
    def holds_barrier(self) -> bool:
        return True

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if parser.lexer.input.at(parser.pos) == "(":
            return super().parse(parser)
        return cls.create(attributes=parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        if self.tiles:
            super().print(printer)
        else:
            printer.print_op_attributes(self.attributes)


@irdl_op_definition
class PairingOp(PlainOp):
    """Says whether the rest of its block runs beside a partner, with which it shares its `tile.multicast` loads."""

    name = "tile.pairing"
    paired = operand_def(i1)
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())


@irdl_op_definition
class SpareOp(PlainOp):
    """Says whether the rest of its block only repeats its partner's work, to make a pair. It then stores nothing."""

    name = "tile.spare"
    is_spare = operand_def(i1)
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())
