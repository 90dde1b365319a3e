"""Code that each thread runs, and what the lanes of a warp do together in it."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import IndexType, i1, i32
from xdsl.ir import Block, BlockArgument, Region, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, region_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.printer import Printer
from xdsl.traits import RecursiveMemoryEffect, SingleBlockImplicitTerminator
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.canonical import HasCanonicalForm
from tilemlir.dialects.tile.plain import Ordered, PlainOp
from tilemlir.dialects.tile.regions import BodyOp, YieldOp, terminated
from tilemlir.dialects.tile.traits import InLanguage, InLaunch, KnownAttributes, enclosing_construct
from tilemlir.dialects.tile.types import BufType

LANES, MOST_THREADS = 32, 1024


@irdl_op_definition
class ThreadsOp(BodyOp):
    """`tile.threads (%t) in (128) { ... }` runs its scalar body once in each of that many threads, in warps of 32.

    There are 1 to 1024 threads. It is one statement, so it sees all that came before it, and what follows sees all that
    it did. Within it, two threads may touch an element that one of them writes only if a barrier stands between,
    although threads that run one store together may write the same value. A `fragment` whose first index is always `%t`
    gives each thread an array of its own. Each lane of a mask must reach a shuffle, a vote or a barrier with that mask.
    """

    name = "tile.threads"

    count = fields.integer(range(1, MOST_THREADS + 1))
    body = region_def("single_block")

    traits = traits_def(
        InLanguage(), KnownAttributes(), InLaunch(), SingleBlockImplicitTerminator(YieldOp), RecursiveMemoryEffect()
    )

    def __init__(self, count: int, body: Region | None = None) -> None:
        super().__init__(regions=[terminated(Block(arg_types=[IndexType()]) if body is None else body)])
        self.count = count

    @property
    def thread(self) -> BlockArgument:
        return self.body.block.args[0]

    def verify_(self) -> None:
        if self.body.block.arg_types != (IndexType(),):
            raise VerifyException("the body of tile.threads takes one index, the thread's number")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            thread = parser.parse_argument(expect_type=False).resolve(IndexType())
        parser.parse_keyword("in")
        with parser.in_parens():
            start, count = parser.pos, parser.parse_integer(allow_boolean=False)
        if not 1 <= count <= MOST_THREADS:
            parser.raise_error(f"tile.threads has 1 to {MOST_THREADS} threads, not {count}", start)
        op = cls(count, parser.parse_region([thread]))
        op.attributes |= syntax.parse_attributes(parser, "count")
        return op

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, [self.thread], " (", f") in ({self.count}) ")
        printer.print_region(self.body, print_entry_block_args=False, print_block_terminators=False)
        syntax.print_attributes(printer, self, "count")


class MeetingOp(PlainOp):
    """Several threads run it together."""

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(scalar=True), Ordered())

    def verify_(self) -> None:
        if enclosing_construct(self) not in (ThreadsOp.name, "tile.role") and not _is_lowered(self):
            raise VerifyException(f"{self.name} must be inside a tile.threads")


def _is_lowered(op: MeetingOp) -> bool:
    top = op.get_toplevel_object()
    return "tile.passed" in getattr(top, "attributes", ())


class WarpOp(MeetingOp):
    """The lanes whose bits are set in `mask` run it together, each with that mask, which is its first operand."""


@irdl_op_definition
class SyncThreadsOp(MeetingOp):
    """Waits for all threads of the `tile.threads`, and orders their accesses to memory."""

    name = "tile.sync_threads"


@irdl_op_definition
class SyncWarpOp(WarpOp):
    """Waits for the lanes of `mask`, and orders their accesses to memory."""

    name = "tile.sync_warp"
    mask = operand_def(i32)


@irdl_op_definition
class ShuffleOp(WarpOp):
    """The `value` of the lane whose number is the low 5 bits of `lane`. If that takes no part, the thread's own."""

    name = "tile.shuffle"
    mask = operand_def(i32)
    value = operand_def(i32)
    lane = operand_def(i32)
    result = result_def(i32)


@irdl_op_definition
class BallotOp(WarpOp):
    """A bit for each lane of `mask` whose `condition` holds."""

    name = "tile.ballot"
    mask = operand_def(i32)
    condition = operand_def(i1)
    result = result_def(i32)


@irdl_op_definition
class MatchOp(WarpOp):
    """A bit for each lane of `mask` that has the same `value` as this one."""

    name = "tile.match"
    mask = operand_def(i32)
    value = operand_def(i32)
    result = result_def(i32)


@irdl_op_definition
class ActiveLanesOp(MeetingOp):
    """A bit for each lane that happens to run this op together with this one."""

    name = "tile.active_lanes"
    result = result_def(i32)


@irdl_op_definition
class BoundedOp(PlainOp, HasCanonicalForm):
    """Gives `index`, which must be from 0 to below `size`. Only the interpreter checks that, and names `array`."""

    name = "tile.bounded"
    index = operand_def(IndexType)
    size = fields.integer()
    array = fields.text()
    result = result_def(IndexType)

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(scalar=True), Ordered())

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        rewriter.replace(self, [], [self.index])


def is_private(tile: SSAValue) -> bool:
    """Whether each thread touches only its own row of a tile, and nothing else touches it."""
    owner = None
    for use in tile.uses:
        indices = getattr(use.operation, "indices", None)  # those of a sort are one tile
        first = indices[0] if isinstance(indices, tuple) and indices else None
        owner = first.owner.parent_op() if isinstance(first, BlockArgument) else None
        if not isinstance(owner, ThreadsOp) or not isinstance(tile.type, BufType) or tile.type.shape[0] != owner.count:
            return False
    return owner is not None
