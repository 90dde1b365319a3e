"""Rings, signals and waits: what pipelining and sync insertion write, the same for every vendor."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import StringAttr, i32
from xdsl.ir import Block, ParametrizedAttribute, Region, TypeAttribute
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, region_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect, RecursiveMemoryEffect, SingleBlockImplicitTerminator
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.canonical import HasCanonicalForm
from tilemlir.dialects.tile.plain import Ordered, PlainOp
from tilemlir.dialects.tile.regions import BodyOp, YieldOp, terminated
from tilemlir.dialects.tile.traits import AllocatesResult, DeclaredEffects, InLaunch, KnownAttributes
from tilemlir.dialects.tile.types import BufType


@irdl_attr_definition
class RingType(ParametrizedAttribute, TypeAttribute):
    """The value of a `tile.ring`."""

    name = "tile.counter"


@irdl_attr_definition
class ChannelType(ParametrizedAttribute, TypeAttribute):
    """The value of a `tile.channel`."""

    name = "tile.tokens"


def _check_slots(op: RingOp | ChannelOp) -> None:
    if op.slots < 1:
        raise VerifyException(f"{op.name} needs at least 1 slot, not {op.slots}")


@irdl_op_definition
class RingOp(PlainOp):
    """A running counter, 0 at first. Modulo `slots` it gives a slot, and the parity of its laps is the phase.

    It lives as long as the kernel, so it is right across outer loops, empty loops and skipped branches.
    """

    name = "tile.ring"
    slots = fields.integer()
    result = result_def(RingType)
    traits = traits_def(KnownAttributes(), InLaunch(), AllocatesResult())

    def verify_(self) -> None:
        _check_slots(self)


class RingReader(PlainOp):
    """An op on the slot that is `ahead` steps past its ring's counter."""

    READS: ClassVar[tuple[str, ...]] = ("ring",)
    ring = operand_def(RingType)
    ahead = fields.integer(optional=True)

    @property
    def slots(self) -> int:
        owner = self.ring.owner
        if not isinstance(owner, RingOp):
            raise VerifyException(f"the ring of {self.name} must come from a tile.ring")
        return owner.slots

    def verify_(self) -> None:
        if not 0 <= self.ahead <= self.slots:
            raise VerifyException(f"'ahead' is {self.ahead}, but the ring has {self.slots} slots")


@irdl_op_definition
class AdvanceOp(PlainOp, HasCanonicalForm):
    """Steps a ring's counter."""

    name = "tile.advance"
    WRITES: ClassVar = ("ring",)
    ring = operand_def(RingType)
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())

    @property
    def is_unread(self) -> bool:
        return all(isinstance(use.operation, AdvanceOp) for use in self.ring.uses)

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if self.is_unread:
            rewriter.erase(self)


@irdl_op_definition
class PositionOp(RingReader):
    """The number of a slot."""

    name = "tile.position"
    result = result_def(i32)
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())


@irdl_op_definition
class PhaseOp(PlainOp):
    """The parity of the laps that a ring has made."""

    name = "tile.phase"
    READS: ClassVar = ("ring",)
    ring = operand_def(RingType)
    result = result_def(i32)
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())


@irdl_op_definition
class SlotOp(RingReader):
    """A view of one buffer of a tile."""

    name = "tile.slot"
    source = operand_def(BufType)
    result = result_def(BufType)
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())

    def verify_(self) -> None:
        super().verify_()
        if self.result.type != self.source.type:
            raise VerifyException(f"a slot has its tile's type, {self.source.type}, not {self.result.type}")


@irdl_op_definition
class ChannelOp(PlainOp):
    """`slots` one-bit tokens that pass from one stream of instructions to another."""

    name = "tile.channel"
    source = fields.text()
    dest = fields.text()
    slots = fields.integer()
    result = result_def(ChannelType)
    traits = traits_def(KnownAttributes(), InLaunch(), AllocatesResult())

    def verify_(self) -> None:
        _check_slots(self)


class TokenOp(RingReader):
    channel = operand_def(ChannelType)
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())

    @property
    def declaration(self) -> ChannelOp:
        if not isinstance(self.channel.owner, ChannelOp):
            raise VerifyException(f"the channel of {self.name} must come from a tile.channel")
        return self.channel.owner

    @property
    def stream(self) -> str:
        """The one that runs it."""
        return self.declaration.source if isinstance(self, SignalOp) else self.declaration.dest

    def verify_(self) -> None:
        super().verify_()
        if (tokens := self.declaration.slots) != self.slots:
            raise VerifyException(f"the channel has {tokens} slots but the ring has {self.slots}")


@irdl_op_definition
class SignalOp(TokenOp):
    """Sets a token once the source stream's earlier work is done.

    With `carried`, the copies just before it set the token themselves as they land.
    """

    name = "tile.signal"
    carried = fields.flag()


@irdl_op_definition
class WaitOp(TokenOp):
    """Holds the destination stream back until a token is set, and takes it."""

    name = "tile.wait"


class EngineOp(PlainOp):
    engine = fields.text()
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())


@irdl_op_definition
class CommitOp(EngineOp):
    """Closes a group of an engine's asynchronous operations."""

    name = "tile.commit"


@irdl_op_definition
class AwaitOp(EngineOp):
    """Waits until at most `pending` of an engine's groups are unfinished.

    A store counts as finished once it has read its tile, or with `landed` once its writes can be seen.
    """

    name = "tile.await"
    pending = fields.integer()
    landed = fields.flag()


@irdl_op_definition
class BarrierOp(EngineOp):
    """Orders all of an engine's earlier work, by every worker, before its later work."""

    name = "tile.barrier"


@irdl_op_definition
class FenceOp(EngineOp):
    """Orders an engine's ordinary accesses before those of engines that reach memory by another way."""

    name = "tile.fence"


@irdl_op_definition
class EitherOp(PlainOp):
    """Two equal scalars that different roles have loaded. Each role takes its own."""

    name = "tile.either"
    one = operand_def()
    other = operand_def()
    result = result_def()
    traits = traits_def(KnownAttributes(), InLaunch(), NoMemoryEffect())

    def verify_(self) -> None:
        if not self.one.type == self.other.type == self.result.type:
            raise VerifyException(f"{self.name} takes and gives one type, not {self.one.type} and {self.other.type}")


@irdl_op_definition
class RoleOp(BodyOp):
    """`tile.role "producer" { ... }` is the part of a kernel that one kind of warp or core runs, beside the others."""

    name = "tile.role"
    role = fields.text()
    body = region_def("single_block")
    traits = traits_def(KnownAttributes(), InLaunch(), SingleBlockImplicitTerminator(YieldOp), RecursiveMemoryEffect())

    def __init__(self, role: str, body: Region | Block) -> None:
        super().__init__(attributes={"role": StringAttr(role)}, regions=[terminated(body)])

    @classmethod
    def parse(cls, parser: Parser) -> RoleOp:
        role = parser.parse_str_literal()
        body = parser.parse_region()
        return cls(role, body if body.blocks else Block())

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_attribute(self.attributes["role"])
        printer.print_string(" ")
        printer.print_region(self.body, print_block_terminators=False)
