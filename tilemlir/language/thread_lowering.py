"""Writes what only code for each thread has, and hands the launch to `transforms.threads` for its regions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from tilemlir.dialects.tile import LaunchOp, threads
from tilemlir.ir.builder import named
from tilemlir.language.expressions import Apply
from tilemlir.language.scalar_lowering import INDEX, ScalarLowering
from tilemlir.language.statements import Barrier, Check, Launch
from tilemlir.transforms.threads.grouping import form_regions
from tilemlir.transforms.threads.opening import mask_returned_lanes
from tilemlir.transforms.threads.uniformity import ThreadCode, separate

_MEETINGS: dict[str, type[threads.MeetingOp]] = {
    "shuffle": threads.ShuffleOp,
    "ballot": threads.BallotOp,
    "match": threads.MatchOp,
    "active_lanes": threads.ActiveLanesOp,
}


class ThreadLowering(ScalarLowering):
    code: ThreadCode

    def start_threads(self, launch: Launch) -> None:
        count = min(max(math.prod(launch.thread_shape), 1), threads.MOST_THREADS)
        self.code = ThreadCode(threads.ThreadsOp(count), launch.thread is not None, launch.syncs_tiles)
        if launch.thread is not None:
            self.values[id(launch.thread)] = named(self.code.all.thread, launch.thread.name)

    def finish_threads(self, launch: LaunchOp) -> None:
        if self.code.is_named or self.code.locals:
            separate(launch, self.code)
            mask_returned_lanes(launch, self.code)
            form_regions(launch, self.code)

    def _barrier(self, barrier: Barrier) -> None:
        """Where no thread is named, statements already run one after another."""
        if self.code.is_named and barrier.mask is not None:
            self.add(threads.SyncWarpOp(self.value(barrier.mask)))
        elif self.code.is_named:
            op: Operation = self.add(threads.SyncThreadsOp())
            self.code.barriers |= {} if barrier.count is None else {op: barrier.count}

    def _check(self, check: Check) -> None:
        self.value(check.value)

    def _apply(self, value: Apply, operands: Sequence[SSAValue]) -> SSAValue:
        if value.op in _MEETINGS:
            return self.add(_MEETINGS[value.op](*operands, result=i32)).results[0]
        if value.op.startswith("within "):
            array, size = value.op.removeprefix("within "), int(value.high) + 1
            return self.add(threads.BoundedOp(*operands, result=INDEX, size=size, array=array)).result
        return super()._apply(value, list(operands))
