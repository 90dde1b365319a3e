"""Decides what SIMT threads run, on a chip that has them: what asks for them, what is irregular, and what is left."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation

from tilemlir.analysis.accesses import accesses, memory_of, written_memrefs
from tilemlir.analysis.loops import Loop, condition_of
from tilemlir.analysis.scalars import dependents
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import GemmOp, LaunchOp, LoadOp, ParallelOp, StoreOp, marks
from tilemlir.dialects.tile.plain import text_attribute
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.lowering.ascend.emit.simt import THREADS, WARP
from tilemlir.targets import target_of
from tilemlir.targets.ascend import Chip, as_chip
from tilemlir.targets.description import GLOBAL, round_up
from tilemlir.transforms.schedule.multi_buffering import fits_at_all

# Beyond this many, each thread has fewer than 64 registers.
_ROOMY_THREADS = 512
_KEPT_FOR_SCRATCH = 16 * 1024


def hint_of(op: Operation, chip: Chip) -> str:
    return kind if (kind := text_attribute(op, "vector")) in chip.vector_kinds else ""


def report_unmet(op: Operation, cause: str) -> None:
    if hint := hint_of(op, as_chip(target_of(op))):
        remark(op, f'the hint vector = "{hint}" is not met, since {cause}')


def _is_long(branch: scf.IfOp) -> bool:
    """A short branch is cheaper under a mask than the threads are to start."""
    return any(
        isinstance(op, Loop) or (isinstance(op, LoadOp | StoreOp) and memory_of(op.holder) == GLOBAL)
        for op in branch.walk()
    )


class Leftover(NamedTuple):
    """A loop over points that stands on the scalar unit so far."""

    loop: ParallelOp
    at: Operation
    cause: str
    whole: bool
    """It is all of a statement, and not one op between vector steps."""


class Threads:
    def __init__(self, launch: LaunchOp, chip: Chip) -> None:
        self._launch, self._chip, self._written = launch, chip, written_memrefs(launch)

    def claim(self, work: Sequence[Operation]) -> dict[Operation, Leftover]:
        """The statements that threads should run, even if the vector unit could."""
        wanted = [found for op in work if isinstance(op, ParallelOp) and (found := self._wish(op))]
        has_room, claimed = bool(wanted) and self._has_room(), dict[Operation, Leftover]()
        for leftover in wanted:
            if (objection := self._objection(leftover.loop, has_room)) is None:
                claimed[leftover.loop] = leftover
            elif self._is_asked(leftover.loop):
                report_unmet(leftover.loop, objection)
        return claimed

    def settle(self, leftovers: Sequence[Leftover]) -> None:
        """Threads take a part of UB for their cache, so this comes once all the scratch is known."""
        has_room = bool(leftovers) and self._has_room()
        for loop, at, cause, whole in leftovers:
            if (objection := self._objection(loop, has_room)) is None:
                marks.ENGINE.set(loop, self._chip.elementwise_engine)
                THREADS.set(loop, min(round_up(math.prod(loop.extents), WARP), _ROOMY_THREADS))
                marks.ROOM.set(self._launch, self._chip.simt_ub_bytes)
                if cause:
                    remark(at, f"this {'' if whole else 'op '}runs on SIMT threads, since {cause}")
            elif whole:
                remark(
                    at, f"this runs one point at a time on the scalar unit, since {cause or objection}", is_costly=True
                )
            else:
                remark(at, f"this op takes a loop on the scalar unit, since {cause}", is_costly=True)

    def take_stores(self, loop: ParallelOp) -> bool:
        """Whether the loop's stores to memrefs stay in it, for threads to make. Nothing can undo that later."""
        stores = [access.op for access in accesses(loop) if access.writes and memory_of(access.view) == GLOBAL]
        read = {access.root for access in accesses(self._launch) if not access.writes}
        if not self._is_asked(loop) or ops_of(self._launch, GemmOp):
            return False
        if not all(isinstance(op, StoreOp) and op.dest not in read for op in stores):
            return False
        if self._objection(loop, self._has_room(_KEPT_FOR_SCRATCH)) is not None:
            return False
        marks.ROOM.set(self._launch, self._chip.simt_ub_bytes)
        return True

    def _is_asked(self, loop: ParallelOp) -> bool:
        return hint_of(loop, self._chip) == "simt"

    def _has_room(self, spare: int = 0) -> bool:
        room = self._chip.simt_ub_bytes - spare
        return room > 0 and fits_at_all(self._launch, self._chip.with_room(room))

    def _objection(self, loop: ParallelOp, has_room: bool) -> str | None:
        if not has_room and not marks.ROOM.is_on(self._launch):
            return f"the tiles need more than the {self._chip.simt_ub_bytes} bytes of UB that the threads' cache leaves"
        if stale := [access.root for access in accesses(loop) if access.root in self._written and not access.writes]:
            return f"the threads' cache would not see what the launch writes to {name_of(stale[0])}"
        return (
            "it has fewer points than a warp" if math.prod(loop.extents) < WARP and not self._is_asked(loop) else None
        )

    def _wish(self, loop: ParallelOp) -> Leftover | None:
        if hint_of(loop, self._chip) or not self._chip.simt_ub_bytes:
            return Leftover(loop, loop, "", whole=True) if self._is_asked(loop) else None
        points = {at for at, extent in zip(loop.indices, loop.extents, strict=True) if extent > 1}
        varying = dependents(points, loop)
        gathered = dependents((value for value in varying if isinstance(value.owner, LoadOp)), loop)
        for op in loop.walk():
            if isinstance(op, scf.IfOp) and op.cond in varying and _is_long(op):
                return Leftover(loop, op, "its points take different branches", whole=True)
            if isinstance(op, scf.WhileOp) and condition_of(op) in varying:
                return Leftover(loop, op, "its points make different numbers of trips", whole=True)
            if isinstance(op, LoadOp) and not gathered.isdisjoint(op.indices):
                return Leftover(loop, op, f"it gathers from {name_of(op.source)}", whole=True)
        return None
