"""Splits a kernel that is scheduled by hand into one program for each role.

    for k:                                          scf.if nvgpu_ext.in_role {first = 0, threads = 128} {
      if thread < 128: wait(full); gemm       ->      scf.for %k { wait(full); gemm } }
      else: wait(free); tma_copy                    scf.if nvgpu_ext.in_role {first = 128, threads = 128} {
                                                      scf.for %k { wait(free); scf.if %thread == 128 { tma_copy } } }

The smallest sets of threads that reach a tile op are the roles that compute. Each run of other threads is a role too.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
import numpy.typing as npt
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, IntegerType, i1, i32, i64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import accesses, memory_of
from tilemlir.analysis.scalars import control_operands, defining_ops, dependents, steering, used_by
from tilemlir.analysis.structure import block_of, statements, within_launch
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import AllocOp, CopyOp, GemmOp, LaunchOp, StoreOp, constant_int
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.threads import LANES, MeetingOp, SyncThreadsOp, SyncWarpOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, index
from tilemlir.sim.interpreter.scalar_ops import rule_for
from tilemlir.targets.nvidia_layouts import WARPGROUP
from tilemlir.transforms.cleanup import clean, erase, sweep
from tilemlir.transforms.threads.uniformity import is_collective

Threads = frozenset[int]
_ONLY_CHOOSES = "in a kernel that is scheduled by hand, the thread's index may only choose who runs a statement"


def split_roles(launch: LaunchOp, thread: SSAValue, count: int, arrivals: dict[SSAValue, Sequence[int]]) -> None:
    """`thread` stands for the index of each of `count` threads. `arrivals` has the counts of the mbarriers."""
    if count % LANES:
        raise CompileError(
            f"a kernel that is scheduled by hand has whole warps of {LANES}, not {count} threads", launch
        )
    if launch.cluster_shape:
        raise CompileError("a kernel that is scheduled by hand cannot have clusters; use T.copy and T.gemm", launch)
    for op in ops_of(launch, MeetingOp):
        if not isinstance(op, SyncThreadsOp | SyncWarpOp):
            raise CompileError(f"{_ONLY_CHOOSES}, so there are no shuffles or votes; reduce a tile instead", op)
    sweep(launch)
    _Splitter(launch, thread, count).run({array: counts for array, counts in arrivals.items() if array.first_use})


def _is_tma(op: Operation) -> bool:
    return isinstance(op, CopyOp) and nv.ASYNC.is_on(op)


def _is_for_one(op: Operation) -> bool:
    """Whether only the first thread that reaches it runs it."""
    is_tcgen05 = isinstance(op, GemmOp) and nv.ASYNC.is_on(op) and memory_of(op.c) == "tmem"
    return _is_tma(op) or is_tcgen05 or isinstance(op, nv.TmemCommitOp)


def _is_instruction(op: Operation) -> bool:
    """Whether each thread that reaches it runs it by itself."""
    return isinstance(op, nv.OrderedOp | SyncThreadsOp | SyncWarpOp) or _is_for_one(op)


def _is_work(op: Operation) -> bool:
    return not _is_instruction(op) and (is_collective(op) or isinstance(op, StoreOp | EffectOp))


def _spell(threads: Threads) -> str:
    ends = [sorted(at for at in threads if at + step not in threads) for step in (-1, 1)]
    runs = (f"{first} to {last}" if first < last else f"{first}" for first, last in zip(*ends, strict=True))
    return f"thread{'s' * (len(threads) > 1)} {', '.join(runs)}"


def _is_whole(threads: Threads, unit: int) -> bool:
    return len({at // unit for at in threads}) * unit == len(threads)


class _Reach:
    """Which threads reach each op."""

    def __init__(self, launch: LaunchOp, thread: SSAValue, count: int) -> None:
        self._all = frozenset(range(count))
        self.varying = dependents({thread}, launch)
        self.tables: dict[SSAValue, npt.NDArray[np.generic]] = {thread: np.arange(count, dtype=np.int64)}
        """Each thread's value, for those that depend on its index alone."""
        for op in (*defining_ops(used_by(launch), self.tables.__contains__), *launch.walk()):
            is_integer = len(op.results) == 1 and isinstance(op.results[0].type, IndexType | IntegerType)
            if is_integer and all(value in self.tables for value in op.operands) and (rule := rule_for(op)):
                with np.errstate(all="ignore"):
                    table = rule(*(self.tables[value] for value in op.operands))
                self.tables[op.results[0]] = np.broadcast_to(table, (count,))

    def _taking(self, condition: SSAValue, arm: bool) -> Threads | None:
        """The threads that take an arm together, whenever any does. None if that is not known when compiling."""
        if condition in self.tables:
            return frozenset(np.flatnonzero(self.tables[condition].astype(bool) == arm).tolist())
        if condition not in self.varying:
            return self._all
        op = condition.owner
        is_and = isinstance(op, arith.AndIOp) or (isinstance(op, arith.SelectOp) and constant_int(op.rhs) == 0)
        if not (arm and is_and and isinstance(op, Operation)):
            return None
        left, right = (self._taking(part, True) for part in op.operands[:2])
        return None if left is None or right is None else left & right

    def of(self, op: Operation, *, exactly: bool = False) -> Threads:
        """Unless `exactly`, what is not known counts as all: it may be the same throughout each role."""
        threads, inner = self._all, op
        for parent in within_launch(op):
            if isinstance(parent, scf.IfOp):
                taking = self._taking(parent.cond, inner.parent_region() is parent.true_region)
            else:
                taking = self._all if self.varying.isdisjoint(steering(parent)) else None
            if taking is None and exactly:
                problem = "the threads that run this must be known when compiling; test the thread's index by itself"
                raise CompileError(problem, op, [("they may part here", parent)])
            threads, inner = threads if taking is None else threads & taking, parent
        return threads


class _Splitter:
    def __init__(self, launch: LaunchOp, thread: SSAValue, count: int) -> None:
        self._launch, self._thread, self._all = launch, thread, frozenset(range(count))
        self._reach = _Reach(launch, thread, count)
        self._runners = {op: self._reach.of(op) for op in statements(launch) if _is_work(op) or _is_instruction(op)}
        self._ids: dict[Threads, int] = {self._all: 0}

    def run(self, arrivals: dict[SSAValue, Sequence[int]]) -> None:
        launch, computing = self._launch, self._computing_roles()
        rest = groupby(sorted(self._all), lambda at: next((role for role in computing if at in role), None))
        roles = [frozenset(threads) for _, threads in rest]
        self._check_warpgroups()
        self._share_out(computing)
        self._elect()
        self._lower_barriers()
        common: list[Operation] = [op for op in ops_of(launch, AllocOp) if memory_of(op.result) != "fragment"]
        common = [block_of(op).detach_op(op) for op in (*common, *ops_of(launch, nv.MbarriersOp))]
        body = list(launch.body.ops)[:-1]
        b = Builder.at_end(launch.body.block, launch)
        Rewriter.insert_op(common, b.point)
        thread = b.wrap(b.result(nv.ThreadIdOp(result=i32), "thread"))
        if arrivals:
            with b.when(thread.eq(0)):
                for array, counts in arrivals.items():
                    for slot, count in enumerate(counts):
                        b.add(nv.MbarrierInitOp(array, b.constant(slot, i32), arrivals=count))
            b.add(nv.NamedBarrierOp(id=0, threads=len(self._all)))
        number = thread.to(index).value
        forks = (op for each in body for op in ops_of(each, scf.IfOp) if op.cond in self._reach.varying)
        b.origin = next(forks, launch)
        for role in roles:
            with b.when(b.wrap(b.result(nv.InRoleOp(result=i1, first=min(role), threads=len(role))))):
                self._write_role(role, body, b, number)
        for op in reversed(body):
            erase(op)
        clean(launch)
        self._check_uniform(number)
        launch.block_threads = len(self._all)
        launch.threads = IntegerAttr(len(computing[0]) if computing else LANES, i64)

    def _computing_roles(self) -> list[Threads]:
        found: dict[Threads, Operation] = {}
        for op, threads in self._runners.items():
            if threads and _is_work(op):
                found.setdefault(threads, op)
        for threads, op in found.items():
            if not _is_whole(threads, LANES):
                raise CompileError(f"whole warps of {LANES} run this together, but only {_spell(threads)} can", op)
        roles = sorted((threads for threads in found if not any(other < threads for other in found)), key=min)
        for role in roles:
            if max(role) - min(role) >= len(role):
                raise CompileError(f"the warps of a role are neighbours, but {_spell(role)} run this", found[role])
        for earlier, role in pairwise(roles):
            if role & earlier or len(role) != len(earlier):
                raise CompileError(
                    f"the roles that work on tiles must be of one size and apart, but {_spell(role)} run this",
                    found[role],
                    [(f"{_spell(earlier)} run this", found[earlier]), "a role of any size may use T.tma_copy"],
                )
        return roles

    def _check_warpgroups(self) -> None:
        for op, threads in self._runners.items():
            is_wgmma = (nv.ASYNC.is_on(op) and not _is_for_one(op)) or getattr(op, "queue", "") == "wgmma"
            if (is_wgmma or isinstance(op, nv.SetMaxRegistersOp)) and not _is_whole(threads, WARPGROUP):
                raise CompileError(f"whole warpgroups of {WARPGROUP} run this, but only {_spell(threads)} can", op)

    def _share_out(self, computing: list[Threads]) -> None:
        """Gives each tile op that several roles reach to one, or to each that holds its fragments."""
        holders: dict[SSAValue, set[Threads]] = {}
        work = {op: threads for op, threads in self._runners.items() if threads and _is_work(op)}
        for op in sorted(work, key=lambda op: work[op] not in computing):
            held = [access.root for access in accesses(op) if memory_of(access.view) == "fragment"]
            within = [role for role in computing if role <= work[op]]
            chosen = [role for role in within if any(role in holders.get(tile, ()) for tile in held)] or within[:1]
            is_private = all(memory_of(access.view) == "fragment" for access in accesses(op) if access.writes)
            if len(chosen) > 1 and not is_private:
                raise CompileError("several roles hold a fragment that this reads; write it in each of them", op)
            for tile in held:
                holders.setdefault(tile, set()).update(chosen)
            self._runners[op] = frozenset().union(*chosen)
        for op, threads in work.items():
            if threads != self._runners[op] and self._meets_others(op):
                self._add(Builder.before(op), SyncThreadsOp(), threads)
                after = Builder.after(op)
                self._add(after, nv.ProxyFenceOp(), self._runners[op])
                self._add(after, SyncThreadsOp(), threads)

    def _elect(self) -> None:
        """The first thread that reaches a TMA copy or a tcgen05 gemm starts it, with its own instruction."""
        for op in [op for op in self._runners if _is_for_one(op) and self._runners[op]]:
            ending = op
            while _is_tma(op) and not isinstance(ending, nv.OrderedOp):
                assert ending.next_op is not None
                ending = ending.next_op
            self._runners[op] = self._runners[ending] = frozenset([min(self._runners[op])])
            b = Builder.after(ending)
            with b.when(b.wrap(self._thread).eq(min(self._runners[op]))):
                for each in dict.fromkeys((op, ending)):
                    Rewriter.insert_op(block_of(each).detach_op(each), b.point)

    def _meets_others(self, op: Operation) -> bool:
        """Whether other threads than its own use a tile or a tensor of it, where one of the two writes."""
        own = [access for access in accesses(op) if memory_of(access.view) != "fragment"]
        others = (
            access
            for other in statements(self._launch)
            if not self._runners.get(other, self._all) <= self._runners[op]
            for access in accesses(other)
        )
        return any(a.root is b.root and (a.writes or b.writes) for b in others for a in own)

    def _add(self, b: Builder, op: Operation, threads: Threads) -> None:
        self._runners[b.add(op)] = threads

    def _lower_barriers(self) -> None:
        taken = {op.id for op in ops_of(self._launch, nv.NamedBarrierOp)}
        free = (number for number in range(15, 0, -1) if number not in taken)
        for op, threads in list(self._runners.items()):
            if isinstance(op, SyncThreadsOp) and threads:
                if not _is_whole(threads, LANES):
                    raise CompileError(f"a barrier is for whole warps of {LANES}, but {_spell(threads)} reach it", op)
                if (number := self._ids.get(threads)) is None and (number := next(free, None)) is None:
                    raise CompileError("a block has only 16 barriers, and each set of threads takes one", op)
                self._ids[threads] = number
                self._add(Builder.before(op), nv.NamedBarrierOp(id=number, threads=len(threads)), threads)
            elif isinstance(op, SyncWarpOp):
                if not _is_whole(threads, LANES):
                    raise CompileError(f"T.sync_warp is for whole warps here, but {_spell(threads)} reach it", op)
                self._add(Builder.before(op), nv.SyncWarpOp(), threads)
            if isinstance(op, SyncThreadsOp | SyncWarpOp):
                del self._runners[op]
                erase(op)

    def _write_role(self, role: Threads, body: list[Operation], b: Builder, thread: SSAValue) -> None:
        values: dict[SSAValue, SSAValue] = {self._thread: thread}
        Rewriter.insert_op(copies := [op.clone(values) for op in body], b.point)
        pairs = [
            pair for op, copy in zip(body, copies, strict=True) for pair in zip(op.walk(), copy.walk(), strict=True)
        ]
        for op, copy in reversed(pairs):
            if op in self._runners and role.isdisjoint(self._runners[op]):
                if any(result.first_use is not None for result in copy.results):
                    raise CompileError("only the role that runs this has its result; move it into that role", op)
                erase(copy)
            elif op.results and op.results[0] in self._reach.varying and op.results[0] in self._reach.tables:
                table, (result,) = self._reach.tables[op.results[0]][min(role) : max(role) + 1], copy.results
                if (table == table[0]).all():
                    result.replace_all_uses_with(Builder.before(copy).constant(int(table[0]), result.type))

    def _check_uniform(self, thread: SSAValue) -> None:
        reach = _Reach(self._launch, thread, len(self._all))
        for op in statements(self._launch):
            if _is_for_one(op) or isinstance(op, nv.NamedBarrierOp):
                reach.of(op, exactly=True)
            inputs = (*used_by(op), *control_operands(op)) if _is_work(op) else ()
            if used := [value for value in inputs if value in reach.varying]:
                problem = f"{_ONLY_CHOOSES}, but {name_of(used[0])} differs between the threads that run this"
                raise CompileError(problem, op, ["work on elements in a T.Parallel"])
