"""Flags and locks between the pipes of a core, barriers within a pipe, and flags between the cores of a block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import permutations

from xdsl.irdl import irdl_op_definition, operand_def, traits_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.ascend.base import INTEGER, AscendOp, core_of
from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.plain import Ordered
from tilemlir.dialects.tile.traits import InLaunch, KnownAttributes

# The scalar unit has no barrier, and cannot set a flag for another core.
_PIPES = {"cube": ("MTE2", "MTE1", "M", "FIX"), "vector": ("MTE2", "V", "MTE3")}
_ALL_PIPES = sorted({pipe for pipes in _PIPES.values() for pipe in pipes})
_EVENTS = {
    core: [f"{source}_{dest}" for source, dest in permutations(pipes, 2)]
    for core, pipes in (("cube", _PIPES["cube"]), ("vector", ("S", *_PIPES["vector"])))
}
# Ids 6 and 7 of each pair are reserved, and so are the cross-core ids from 11 and the locks from 28.
LAST_FLAG = 5
LAST_LOCK = 27
LAST_CROSS_CORE_FLAG = 10


class SyncOp(AscendOp):
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())

    def require_choice(self, name: str, choices: Mapping[str, Sequence[str]]) -> None:
        core, chosen = core_of(self) or "", getattr(self, name)
        if core in choices and chosen not in choices[core]:
            raise VerifyException(f"a {core} core has no {name} {chosen}; it has {', '.join(choices[core])}")


class FlagOp(SyncOp):
    id = operand_def(INTEGER)
    event = fields.text([event for events in _EVENTS.values() for event in events])

    def verify_(self) -> None:
        self.require_choice("event", _EVENTS)
        self.require_range("id", 0, LAST_FLAG)


@irdl_op_definition
class SetFlagOp(FlagOp):
    """Sets a one-bit flag once the event's first pipe has finished its earlier work."""

    name = "ascend.set_flag"


@irdl_op_definition
class WaitFlagOp(FlagOp):
    """Holds the event's second pipe back until the flag is set, and clears it."""

    name = "ascend.wait_flag"


class MutexOp(SyncOp):
    id = operand_def(INTEGER)
    pipe = fields.text([*_ALL_PIPES, "S"])

    def verify_(self) -> None:
        if self.pipe != "S":
            self.require_choice("pipe", _PIPES)
        self.require_range("id", 0, LAST_LOCK)


@irdl_op_definition
class LockOp(MutexOp):
    """Holds `pipe` back until the lock's last unlock in the program has happened."""

    name = "ascend.lock"


@irdl_op_definition
class UnlockOp(MutexOp):
    """Releases a lock once `pipe`, which took it, has finished its earlier work."""

    name = "ascend.unlock"


@irdl_op_definition
class PipeBarrierOp(SyncOp):
    """A pipe finishes its earlier work before it starts on more."""

    name = "ascend.pipe_barrier"
    pipe = fields.text([*_ALL_PIPES, "ALL"])

    def verify_(self) -> None:
        if self.pipe != "ALL":
            self.require_choice("pipe", _PIPES)


@irdl_op_definition
class CrossSetOp(SyncOp):
    """Signals the block's other kind of core, once `pipe` has finished its earlier work."""

    name = "ascend.cross_set"
    id = operand_def(INTEGER)
    pipe = fields.text(_ALL_PIPES)

    def verify_(self) -> None:
        self.require_choice("pipe", _PIPES)
        self.require_range("id", 0, LAST_CROSS_CORE_FLAG)


@irdl_op_definition
class CrossWaitOp(SyncOp):
    """Holds `pipe` back, or else the whole core, for the cube core's signal or for both vector cores'."""

    name = "ascend.cross_wait"
    id = operand_def(INTEGER)
    pipe = fields.text(_ALL_PIPES, optional=True)

    def verify_(self) -> None:
        if self.pipe:
            self.require_choice("pipe", _PIPES)
        self.require_range("id", 0, LAST_CROSS_CORE_FLAG)
