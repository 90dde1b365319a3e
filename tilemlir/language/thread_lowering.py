"""Writes what only code for each thread has, and hands the launch to `transforms.threads` for its regions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, i32
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilemlir.analysis.accesses import accesses
from tilemlir.diagnostics import CompileError
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import LaunchOp, ParallelOp, threads
from tilemlir.dialects.tile.elements import ElementType
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import named
from tilemlir.language.buffers import Memory
from tilemlir.language.dtypes import dtype
from tilemlir.language.expressions import Apply, binary, plain
from tilemlir.language.roles import split_roles
from tilemlir.language.scalar_lowering import INDEX, ScalarLowering
from tilemlir.language.statements import Barrier, Check, GridBarrier, Launch, Mbarriers
from tilemlir.transforms.threads.grid_barriers import split_at
from tilemlir.transforms.threads.grouping import form_regions
from tilemlir.transforms.threads.meeting_points import order_meeting_points
from tilemlir.transforms.threads.uniformity import ThreadCode, find_varying, separate
from tilemlir.transforms.threads.warps import keep_reads_first, mask_returned_lanes

_MEETINGS: dict[str, type[threads.MeetingOp]] = {
    "shuffle": threads.ShuffleOp,
    "ballot": threads.BallotOp,
    "match": threads.MatchOp,
    "active_lanes": threads.ActiveLanesOp,
}


class ThreadLowering(ScalarLowering):
    code: ThreadCode

    def __init__(self, entry: Block) -> None:
        super().__init__(entry)
        self.scratch: list[Memory] = []
        """The tensors that it has added to the function's arguments."""

    def start_threads(self, launch: Launch) -> None:
        count = min(max(math.prod(launch.thread_shape), 1), threads.MOST_THREADS)
        is_named, self._is_by_hand = launch.thread is not None or launch.is_by_hand, launch.is_by_hand
        self.code = ThreadCode(threads.ThreadsOp(count), is_named, launch.syncs_tiles)
        self._arrivals: dict[SSAValue, Sequence[int]] = {}
        self._laid_out: set[SSAValue] = set()
        self._grid_barriers: list[Operation] = []
        if launch.thread is not None:
            self.values[id(launch.thread)] = named(self.code.all.thread, launch.thread.name)

    def finish_threads(self, launch: Launch, op: LaunchOp) -> list[LaunchOp]:
        """Gives the launches that it has become."""
        code, parts = self.code, [op]
        has_threads = (code.is_named or bool(code.locals)) and not launch.is_by_hand
        if has_threads:
            separate(op, code)
        if self._laid_out:
            for loop in ops_of(op, ParallelOp):
                order_meeting_points(loop, self._laid_out)
        if launch.is_by_hand:
            self._split_roles(op)
        for barrier in (each for each in self._grid_barriers if each.parent is not None):
            parts.append(split_at(barrier, parts[-1], code, partial(self._scratch, launch)))
            find_varying(parts[-1], code, set(code.locals))
        for part in parts if has_threads else ():
            find_varying(part, code, set(code.locals))
            keep_reads_first(part, code)
            mask_returned_lanes(part, code)
            form_regions(part, code)
        return parts

    def _split_roles(self, launch: LaunchOp) -> None:
        scratch = (each for loop in ops_of(launch, ParallelOp) for each in accesses(loop) if each.writes)
        for op in (*self._grid_barriers, *(each.op for each in scratch if each.root in self.code.locals)):
            raise CompileError("a kernel that is scheduled by hand has no T.sync_grid, and no local scratch arrays", op)
        split_roles(launch, self.code.all.thread, self.code.all.count, self._arrivals)

    def _mbarriers(self, made: Mbarriers) -> None:
        if not self._is_by_hand:  # they are only given to T.gemm, which the compiler waits for
            return
        op = self.add(nv.MbarriersOp(result=nv.MbarriersType(), address=0, count=len(made.arrivals)))
        self.memories[made.array] = named(op.results[0], made.array.name or "mbarriers")
        self._arrivals[op.results[0]] = made.arrivals

    def note_tile(self, tile: Memory) -> None:
        if tile.is_local:
            self.code.locals.add(self.memories[tile])
        elif tile.layout is not None:
            self._laid_out.add(self.memories[tile])

    def _scratch(self, launch: Launch, shape: Sequence[int], element: Attribute) -> SSAValue:
        sizes = [plain(size if size.low >= 0 else binary("max", size, 0)) for size in launch.grid]
        made = Memory((*sizes, *shape), dtype(ElementType.of(element).numpy_name), "global")
        made.name = f"saved{len(self.scratch)}"
        self.scratch.append(made)
        known = [size if isinstance(size, int) else DYNAMIC_INDEX for size in made.shape]
        return named(self._entry.insert_arg(MemRefType(element, known), len(self._entry.args)), made.name)

    def _gridbarrier(self, barrier: GridBarrier) -> None:
        self._grid_barriers.append(self.add(threads.SyncThreadsOp()))

    def _barrier(self, barrier: Barrier) -> None:
        """Where no thread is named, statements already run one after another."""
        if self.code.is_named and barrier.mask is not None:
            self.add(threads.SyncWarpOp(self.value(barrier.mask)))
        elif self._is_by_hand and barrier.number is not None and barrier.count is not None:
            self.add(nv.NamedBarrierOp(id=barrier.number, threads=barrier.count))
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
