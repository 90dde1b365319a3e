"""What the passes have in common, and the first of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import CompileError, collect_remarks, location_of
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.language import schedules_by_hand
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.targets import find_target, target_of
from tilemlir.targets.description import Target
from tilemlir.transforms.cleanup import clean


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Records the chip on the module, where every later pass finds it.

    builtin.module { ... }  ->  builtin.module attributes {tile.target = "sm_90a"} { ... }
    """

    name = "tile-set-target"

    target: str

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        find_target(self.target)
        if (earlier := marks.TARGET.of(op)) not in ("", self.target):
            raise CompileError(f"the module is already being compiled for {earlier}, not {self.target}", op)
        marks.TARGET.set(op, self.target)


@dataclass(frozen=True)
class LaunchPass(ModulePass):
    """Runs on each launch that is not lowered yet. A pass that has run on the module does not run again."""

    AFTER: ClassVar[str] = ""
    """A pass that must have run earlier."""
    FAMILY: ClassVar[str] = ""
    """The targets that it is for, if not all."""
    CLEANS: ClassVar[bool] = True
    """Whether equal scalars are merged and dead ops dropped after it."""
    SCHEDULES: ClassVar[bool] = False
    """Whether it moves, stages or synchronises work, and so leaves a launch that is scheduled by hand as it is."""

    def run(self, launch: LaunchOp, target: Target) -> None:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        passed = marks.PASSED.of(op).split()
        pending = [launch for launch in launches(op) if not marks.KERNEL.is_on(launch)]
        if self.name in passed or not pending:
            return
        if self.FAMILY not in ("", target.family):
            raise CompileError(f"{self.name} is for {self.FAMILY} targets, not for {target.name}", pending[0])
        if self.AFTER and self.AFTER not in passed:
            raise CompileError(f"{self.name} must run after {self.AFTER}; --print-pipeline shows the order", pending[0])
        self.run_on(op, pending)
        marks.PASSED.set(op, " ".join((*passed, self.name)))

    def run_on(self, module: ModuleOp, chosen: Sequence[LaunchOp]) -> None:
        """Leaves the module's other launches exactly as they are."""
        target = target_of(module)
        for launch in chosen:
            if launch.block_threads and self.SCHEDULES:
                continue
            # The general variant exists to take the slower routes, so they are no news there.
            with collect_remarks() if is_general(launch) else nullcontext():
                self.run(launch, _as_allowed(target, launch))
        if self.CLEANS:
            clean(module, spared=set(launches(module)) - set(chosen))


def _as_allowed(target: Target, launch: LaunchOp) -> Target:
    if launch.block_threads:
        target = _by_hand(target, launch)
    if marks.RESTRAINT.of(launch) >= marks.NO_ASYNC_GEMM:
        target = target.without_async_gemms()
    return target.with_room(room) if (room := marks.ROOM.of(launch)) else target


def _by_hand(target: Target, launch: LaunchOp) -> Target:
    if not (target.workers and target.tokens):
        own = filter(schedules_by_hand, ops_of(launch, Operation))
        places = {at.line.data: at for op in own if (at := location_of(op))}
        places.pop(at.line.data if (at := location_of(launch)) else 0, None)
        raise CompileError(
            f"{target.name} cannot run a kernel that is scheduled by hand, with warp roles, mbarriers, TMA or wgmma",
            places[min(places)] if places else launch,
            ["write one sequence of T.copy and T.gemm in a loop over T.Pipelined, and the compiler schedules it"],
        )
    if not isinstance(launch.threads, IntegerAttr) or launch.threads.value.data not in range(32, 1025, 32):
        raise CompileError(
            "with 'block_threads', 'threads' gives the size of each role that computes, in whole warps", launch
        )
    return target.for_roles_of(launch.threads.value.data)


def is_general(launch: LaunchOp) -> bool:
    return marks.VARIANT.of(launch) == "general"
