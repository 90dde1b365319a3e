"""The meaning of `tile.threads`. All threads go in step, and a clock tells which of their accesses are ordered."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from xdsl.ir import Operation

from tilemlir.dialects.tile import threads as ops
from tilemlir.dialects.tile.threads import LANES
from tilemlir.ir.numerics import Numbers
from tilemlir.sim.interpreter.buffers import Memref, Tile
from tilemlir.sim.interpreter.conflicts import CLASHES, Access, ConflictLog, spell_index
from tilemlir.sim.interpreter.evaluator import Evaluator, Hook, simulation_error

_BITS = np.int64(1) << np.arange(LANES)
_ALL, _SEVERAL = 2**LANES - 1, -1


class _Marks(NamedTuple):
    """For each element: the time of the last access, its warp, and the lanes that may not have finished theirs."""

    time: Numbers
    warp: Numbers
    lanes: Numbers


class Threads:
    evaluator: Evaluator

    def __init__(self) -> None:
        self._now = self._last_barrier = 0
        self._marks: WeakKeyDictionary[ConflictLog, dict[Access, _Marks]] = WeakKeyDictionary()
        self._count = 0

    def hooks(self) -> dict[str, Hook]:
        return {
            ops.SyncThreadsOp.name: self._sync_threads,
            ops.SyncWarpOp.name: self._sync_warp,
            ops.ShuffleOp.name: self._shuffle,
            ops.BallotOp.name: lambda op, mask, holds: _word(self._meeting(op, mask) & self._of_warp(holds)),
            ops.MatchOp.name: self._match,
            ops.ActiveLanesOp.name: lambda op: _word(self._of_warp(self.evaluator.active)),
            ops.BoundedOp.name: self._bounded,
        }

    @contextmanager
    def running(self, count: int, logs: set[ConflictLog]) -> Iterator[None]:
        if count != self._count:
            self._count, self._threads = count, np.arange(count)
            neighbours = self._threads[:, None] // LANES * LANES + np.arange(LANES)
            self._exists, self._neighbours = neighbours < count, np.minimum(neighbours, count - 1)
            self._seen = np.zeros((count, LANES), np.int64)
            """For each thread, the time before which the accesses of each lane of its warp are ordered before it."""
        self._last_barrier = self._now = self._now + 1
        for log in logs:
            log.recorder = self._record
        yield
        for log in logs:
            log.recorder = None

    def _each(self, value: Numbers) -> Numbers:
        return np.broadcast_to(value, self._count)

    def _of_warp(self, value: Numbers) -> Numbers:
        """A row for each thread, with the value in each lane of its warp."""
        found = self._each(value)[self._neighbours]
        return found & self._exists if found.dtype == np.bool_ else found

    def _bounded(self, op: ops.BoundedOp, index: Numbers) -> Numbers:
        if np.any(outside := self.evaluator.active & ((index < 0) | (index >= op.size))):
            found = np.broadcast_to(index, outside.shape)[outside][0]
            raise simulation_error(op, f"the index {found} is outside {op.array}, whose size there is {op.size}")
        return index

    def _sync_threads(self, op: Operation) -> None:
        if not (active := self._each(self.evaluator.active)).all():
            message = f"thread {active.argmax()} waits at this barrier, but thread {active.argmin()} does not reach it"
            raise simulation_error(op, f"{message} at the same time; all threads must")
        self._last_barrier = self._now = self._now + 1

    def _meeting(self, op: Operation, mask: Numbers) -> Numbers:
        """For each thread, the lanes that it meets."""
        active, masks = self._each(self.evaluator.active), self._each(mask).astype(np.int64) & _ALL
        named = (masks[:, None] & _BITS != 0) & self._exists & active[:, None]
        for wrong, problem in (
            (named & ~self._of_warp(active), "names lane {}, which does not reach it at the same time"),
            (named & (self._of_warp(masks) != masks[:, None]), "differs from that of lane {}, which it names"),
            (active[:, None] & ~named & (self._threads[:, None] % LANES == np.arange(LANES)), "lacks its own lane, {}"),
        ):
            if wrong.any():
                thread, lane = np.argwhere(wrong)[0]
                raise simulation_error(op, f"in thread {thread}, the mask {masks[thread]:#x} {problem.format(lane)}")
        return named

    def _sync_warp(self, op: Operation, mask: Numbers) -> None:
        met = self._meeting(op, mask)
        self._now += 1
        if not (met == self._exists).all():  # a lane passes on what it has seen
            self._seen = np.maximum(self._seen, (self._seen[self._neighbours] * met[:, :, None]).max(axis=1))
        self._seen[met] = self._now

    def _shuffle(self, op: Operation, mask: Numbers, value: Numbers, lane: Numbers) -> Numbers:
        source = self._threads, self._each(lane) % LANES
        return np.where(self._meeting(op, mask)[source], self._of_warp(value)[source], value)

    def _match(self, op: Operation, mask: Numbers, value: Numbers) -> Numbers:
        return _word(self._meeting(op, mask) & (self._of_warp(value) == self._each(value)[:, None]))

    def _unordered(self, marks: _Marks, elements: Numbers, threads: Numbers) -> Numbers:
        """The other lanes whose access to each element is not ordered before this one; all for another warp."""
        time, is_near = marks.time[elements], marks.warp[elements] == threads // LANES
        others = np.where(is_near, marks.lanes[elements] & ~_BITS[threads % LANES], _ALL) * (time >= self._last_barrier)
        if (doubtful := is_near & (others != 0)).any():
            others[doubtful] &= (self._seen[threads[doubtful]] <= time[doubtful, None]) @ _BITS
        return others

    def _record(self, log: ConflictLog, op: Operation, access: Access, elements: Numbers, threads: Numbers) -> None:
        known = self._marks.setdefault(log, {})
        for earlier in (kind for kind in CLASHES[access] if kind in known):
            if (others := self._unordered(known[earlier], elements, threads)).any():
                at = (others != 0).argmax()
                warp, lanes = (
                    int(known[earlier].warp[elements[at]]),
                    int(known[earlier].lanes[elements[at]] & others[at]),
                )
                other = "another thread" if warp < 0 else f"thread {warp * LANES + (lanes & -lanes).bit_length() - 1}"
                where = f"{log.name}[{spell_index(np.unravel_index(elements[at], log.shape))}]"
                message = f"thread {threads[at]} {access.value} {where}, which {other} {earlier.value}"
                raise simulation_error(op, f"{message}; no barrier stands between the two")
        if access not in known:
            known[access] = _Marks(*(np.zeros(math.prod(log.shape), kind) for kind in (np.int64, np.int8, np.uint32)))
        marks, warps = known[access], threads // LANES
        pending = self._unordered(marks, elements, threads)
        is_foreign = (pending != 0) & (marks.warp[elements] != warps)
        marks.time[elements], marks.warp[elements], marks.lanes[elements] = self._now, warps, 0
        marks.warp[elements[is_foreign | (marks.warp[elements] != warps)]] = _SEVERAL
        np.bitwise_or.at(marks.lanes, elements, (pending | _BITS[threads % LANES]).astype(np.uint32))


def _word(lanes: Numbers) -> Numbers:
    return (lanes @ _BITS).astype(np.int32)


def check_agreement(op: Operation, dest: Tile | Memref, where: Numbers, values: Numbers, threads: Numbers) -> None:
    """Threads that run one store together may write the same bits to one element."""
    elements = np.broadcast_to(np.ravel_multi_index(where, dest.shape) if where else 0, threads.shape)
    order = np.argsort(elements, kind="stable")
    bits = values.view(f"u{values.itemsize}")[order]
    if (differs := (np.diff(elements[order]) == 0) & (bits[1:] != bits[:-1])).any():
        one, other = order[differs.argmax() :][:2]
        element = f"{dest.name}[{spell_index(index[one] for index in where)}]"
        raise simulation_error(op, f"threads {threads[one]} and {threads[other]} write different values to {element}")
