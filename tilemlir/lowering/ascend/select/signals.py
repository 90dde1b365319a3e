"""Turns the channels of a kernel into flags, and into pipe locks on a chip that has them.

The pipes of a core take a lock in the order of the program. So one lock does the work of two channels, *ready* and
*free*, if each pipe holds it from its wait to its signal. A lone channel is a lock that is taken and released on the
spot, at both ends. Any number of those can share an id, which only adds order, so such a chip never runs out.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i32
from xdsl.ir import Block, SSAValue

from tilemlir.analysis.structure import block_of, enclosing_loops
from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects.ascend.flags import (
    LAST_FLAG,
    CrossSetOp,
    CrossWaitOp,
    LockOp,
    PipeBarrierOp,
    SetFlagOp,
    UnlockOp,
    WaitFlagOp,
)
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.sync import AdvanceOp, BarrierOp, ChannelOp, PositionOp, SignalOp, SlotOp, TokenOp, WaitOp
from tilemlir.ir.builder import Builder
from tilemlir.lowering.ascend.select.places import Site
from tilemlir.targets.ascend import CROSS_CORE, Chip
from tilemlir.targets.description import Link
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.rewriting import lowers

# L0A and L0B change hands most often, and a lock needs no setting before the first trip or clearing after the last.
_ALWAYS_LOCKED = ("cube.mte1", "cube.m")


def pipe_of(stream: str) -> str:
    return stream.partition(".")[2].upper()


def position(b: Builder, op: TokenOp | SlotOp) -> SSAValue:
    if op.slots == 1:
        return b.constant(0, i32)
    return b.result(PositionOp(op.ring, result=i32, ahead=op.ahead or None))


@lowers(BarrierOp)
def lower_barrier(op: BarrierOp, site: Site) -> None:
    site.b.add(PipeBarrierOp(pipe=pipe_of(op.engine)))


@dataclass(eq=False)
class _Channel:
    op: ChannelOp
    link: Link
    tokens: list[TokenOp]
    """In program order."""

    @property
    def slots(self) -> int:
        return self.op.slots

    @property
    def distance(self) -> int:
        """How many runs of its block lie between a signal and its wait."""
        return max((op.ahead for op in self.tokens if isinstance(op, SignalOp)), default=0)

    @property
    def depth(self) -> int:
        return max((len(enclosing_loops(op)) for op in self.tokens), default=0)

    @property
    def working(self) -> list[TokenOp]:
        """Less the signals for the first runs, and the waits that clear those of the last."""
        return self.tokens[self.distance : len(self.tokens) - self.distance]


def assign_flags(launch: LaunchOp, chip: Chip) -> dict[ChannelOp, tuple[Link, int]]:
    """Turns some channels into locks, and returns the link and the first flag id of each of the others."""
    channels = _channels(launch, chip)
    if chip.locks:
        for role in ("cube", "vector"):
            inside = [each for each in channels if each.link.pool != CROSS_CORE]
            _Locker([each for each in inside if chip.role_of_stream(each.link.source) == role], chip).run()
    used: Counter[str] = Counter()
    flags = {}
    for channel in channels:
        link = channel.link
        if channel.op.result.first_use is not None or not chip.locks:
            flags[channel.op] = link, used[link.pool]
            used[link.pool] += channel.slots
        if used[link.pool] > (ids := chip.tokens.get(link.pool, LAST_FLAG + 1)):
            raise CompileError(
                f"the signals from {link.source} to {link.dest} need {used[link.pool]} flag ids, "
                f"but {chip.name} has {ids}",
                channel.op,
            )
    return flags


def _channels(launch: LaunchOp, chip: Chip) -> list[_Channel]:
    found: dict[ChannelOp, _Channel] = {}
    for op in launch.walk():
        if isinstance(op, ChannelOp):
            if (link := chip.link(op.source, op.dest)) is None:
                raise CompileError(f"{chip.name} has no flag from {op.source} to {op.dest}", op)
            found[op] = _Channel(op, link, [])
        elif isinstance(op, TokenOp):
            found[op.declaration].tokens.append(op)
    return list(found.values())


@lowers(SignalOp, WaitOp)
def lower_token(token: TokenOp, site: Site) -> None:
    b, sets, (link, first) = site.b, isinstance(token, SignalOp), site.flags[token.declaration]
    source, dest, flag = pipe_of(link.source), pipe_of(link.dest), (b.wrap(position(b, token)) + first).value
    if sets and link.source == "cube.s":  # the scalar unit cannot set a flag, so it finishes and has a pipe do it
        b.add(PipeBarrierOp(pipe="ALL"))
        b.add(CrossSetOp(flag, pipe="MTE2"))
    elif link.pool == CROSS_CORE:
        b.add(CrossSetOp(flag, pipe=source) if sets else CrossWaitOp(flag, pipe=None if link.stalls_role else dest))
    else:
        b.add((SetFlagOp if sets else WaitFlagOp)(flag, event=f"{source}_{dest}"))


class _Locker:
    """Gives locks to some of the channels within one core, so that the others have flags enough."""

    def __init__(self, channels: Sequence[_Channel], chip: Chip) -> None:
        self._flagged = sorted(channels, key=lambda channel: (-channel.depth, -channel.slots))
        self._chip, self._next, self._shared = chip, 0, chip.locks - 1

    def run(self) -> None:
        for free in [channel for channel in self._flagged if channel.distance]:
            for ready in self._partners(free):
                wanted = (ready.link.source, ready.link.dest) == _ALWAYS_LOCKED or any(map(self._lacks, (ready, free)))
                if wanted and (turns := _turns(ready, free)) and (first := self._take(free.distance)) is not None:
                    self._hold(turns, free, first)
                    self._retire(ready, free)
                    break
        taken: Counter[str] = Counter()
        for channel in list(self._flagged):
            if taken[channel.link.pool] + channel.slots <= LAST_FLAG + 1:
                taken[channel.link.pool] += channel.slots
            else:
                self._pass_through(channel)
                self._retire(channel)

    def _partners(self, free: _Channel) -> Iterator[_Channel]:
        ends = free.link.dest, free.link.source
        return (each for each in self._flagged if (each.link.source, each.link.dest) == ends and not each.distance)

    def _lacks(self, channel: _Channel) -> bool:
        return sum(each.slots for each in self._flagged if each.link.pool == channel.link.pool) > LAST_FLAG + 1

    def _take(self, count: int) -> int | None:
        if self._next + count > self._shared:
            return None
        self._next += count
        return self._next - count

    def _retire(self, *channels: _Channel) -> None:
        for channel in channels:
            self._flagged.remove(channel)
            for token in channel.tokens:
                erase(token)

    def _hold(self, turns: Sequence[TokenOp], free: _Channel, first: int) -> None:
        """A slot comes round as many runs after its signal as `free` has distance, so it has that many locks."""
        for token in turns:
            b, lock = Builder.before(token), UnlockOp if isinstance(token, SignalOp) else LockOp
            slot = b.wrap(position(b, turns[0]))
            number = slot if free.slots == free.distance else slot % free.distance
            b.add(lock((number + first).value, pipe=pipe_of(token.stream)))

    def _pass_through(self, channel: _Channel) -> None:
        first, link = self._take(channel.slots), channel.link
        if first is None and channel.working:
            remark(
                channel.working[0],
                f"{link.source} and {link.dest} may wait for other pipes here, since the core's "
                f"{LAST_FLAG + 1} flags between them and its {self._chip.locks} locks are all taken",
            )
        for token in channel.working:
            b = Builder.before(token)
            number = b.int32(self._shared) if first is None else b.wrap(position(b, token)) + first
            for op_type in (LockOp, UnlockOp):
                b.add(op_type(number.value, pipe=pipe_of(token.stream)))


def _turns(ready: _Channel, free: _Channel) -> list[TokenOp] | None:
    """The tokens of both, if in each block they go: wait for free, signal ready, wait for ready, signal free."""
    if free.slots % free.distance or not free.working:
        return None
    tokens, ring = {*ready.tokens, *free.working}, free.working[0].ring
    cycle = [(free.op, False), (ready.op, True), (ready.op, False), (free.op, True)]
    blocks: dict[Block, None] = dict.fromkeys(block_of(op) for op in (*ready.tokens, *free.working))
    turns: list[TokenOp] = []
    for block in blocks:
        for op in block.ops:
            if isinstance(op, TokenOp) and op in tokens:
                if (op.declaration, isinstance(op, SignalOp)) != cycle[len(turns) % 4]:
                    return None
                turns.append(op)
            elif len(turns) % 4 and any(
                inner in tokens or (isinstance(inner, AdvanceOp) and inner.ring is ring) for inner in op.walk()
            ):
                return None
        if len(turns) % 4:
            return None
    return turns
