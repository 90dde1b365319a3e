"""Gives the loops that vector instructions cannot do to SIMT threads, on a chip that has them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from tilemlir.analysis.accesses import accesses, written_memrefs
from tilemlir.analysis.memory import round_up
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import LaunchOp, ParallelOp, marks
from tilemlir.dialects.tile.plain import set_attribute
from tilemlir.lowering.ascend.simt import THREADS, WARP
from tilemlir.targets.ascend import Chip
from tilemlir.transforms.schedule.versions import fits_at_all

# Beyond this many, each thread has fewer than 64 registers.
_ROOMY_THREADS = 512


class Leftover(NamedTuple):
    """A loop over points that stands on the scalar unit so far."""

    loop: ParallelOp
    at: Operation
    cause: str
    whole: bool
    """It is all of a statement, and not one op between vector steps."""


def settle(leftovers: Sequence[Leftover], launch: LaunchOp, chip: Chip) -> None:
    """Threads take a part of UB for their cache, so this comes once all the scratch is known."""
    written = written_memrefs(launch)
    has_room = bool(leftovers and chip.simt_ub_bytes) and fits_at_all(launch, chip.with_room(chip.simt_ub_bytes))
    for loop, at, cause, whole in leftovers:
        points = math.prod(loop.extents)
        # The threads' cache does not see what the launch writes.
        if has_room and points >= WARP and not any(access.root in written for access in accesses(loop)):
            set_attribute(loop, marks.ENGINE, chip.elementwise_engine)
            set_attribute(loop, THREADS, min(round_up(points, WARP), _ROOMY_THREADS))
            set_attribute(launch, marks.ROOM, chip.simt_ub_bytes)
            remark(at, f"this {'' if whole else 'op '}runs on SIMT threads, since {cause}")
        elif whole:
            remark(at, f"this runs one point at a time on the scalar unit, since {cause}")
        else:
            remark(at, f"this op takes a loop on the scalar unit, since {cause}")
