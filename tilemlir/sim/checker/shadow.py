"""Shadow memory: for each cell its last write, and the reads and atomics since then.

A cell has one last write, so writes are two arrays. It can have any number of unordered readers, so reads are kept
whole, as records: a cell names its newest record, and a record names those that it displaced.
"""

import mmap
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker.clocks import WITHIN_COPY, Actor, Indices
from tilemlir.sim.checker.regions import Region

READ, WRITE, ATOMIC = "read", "write", "atomic update"
POLL = "atomic read"
_MAY_MEET = {READ: (READ, POLL), WRITE: (), ATOMIC: (ATOMIC, POLL), POLL: (READ, ATOMIC, POLL)}


class Conflict(NamedTuple):
    """An earlier access to the byte `offset` that `agent` does not know to be complete. Time 0: never written."""

    offset: int
    agent: int
    earlier_kind: str
    earlier_agent: int
    earlier_time: int
    unfenced: bool = False


@dataclass(slots=True)
class _Record:
    time: int
    region: Region
    origin: int
    agent: int | Indices
    displaced: Iterable[int] = ()


def _column(agent: int | Indices) -> int | Indices:
    return agent[:, None] if isinstance(agent, np.ndarray) else agent


def _distinct(times: Indices) -> list[int]:
    newest = int(times.max())
    if newest == 0:
        return []
    return [newest] if times.min() == newest else [time for time in np.unique(times).tolist() if time]


def _pick(values: int | Indices, where: NDArray[np.bool_]) -> int:
    return int(np.broadcast_to(values, where.shape).flat[np.argmax(where)])


def _zeros(count: int) -> NDArray[np.int32]:
    """Cells that cost nothing until they are touched: an array with a huge pitch owns few of its bytes."""
    if count < 1 << 26 or sys.platform != "linux":
        return np.zeros(count, np.int32)
    no_reserve = 0x4000
    return np.frombuffer(mmap.mmap(-1, 4 * count, mmap.MAP_PRIVATE | no_reserve), np.int32)


def _split_cells(cells: NDArray[np.int32], factor: int) -> NDArray[np.int32]:
    finer, used = _zeros(cells.size * factor).reshape(-1, factor), np.flatnonzero(cells != 0)
    finer[used] = cells[used, None]
    return finer.ravel()


class _Log:
    """Accesses of one kind that do not conflict with each other."""

    def __init__(self, kind: str, cells: int) -> None:
        self.kind = kind
        self.newest = _zeros(cells)
        self.records: dict[int, _Record] = {}
        self._sweep_at = 4096

    def add(self, record: _Record, cells: Indices) -> None:
        record.displaced = _distinct(self.newest.take(cells))
        self.newest[cells] = record.time
        self.records[record.time] = record
        if len(self.records) > self._sweep_at:
            self.records = {kept.time: kept for kept in self.since(self.newest[self.newest != 0], 0)}
            self._sweep_at = 4096 + 2 * len(self.records)

    def since(self, newest: Indices, time: int) -> Iterator[_Record]:
        """The records `newest` and all that they displaced, as far back as `time`."""
        todo = _distinct(newest)
        seen = set(todo)
        while todo:
            record = self.records[todo.pop()]
            if record.time > time:
                yield record
                todo += [older for older in record.displaced if older not in seen]
                seen.update(record.displaced)


class Shadow:
    def __init__(self, size: int, cell: int, must_be_written: bool) -> None:
        self._shift = cell.bit_length() - 1
        self._must_be_written = must_be_written
        count = (size >> self._shift) + 1
        self._time, self._agent, self._mark = (_zeros(count) for _ in range(3))
        self._logs = {kind: _Log(kind, count) for kind in (READ, ATOMIC, POLL)}
        # Inputs are never written, so their reads are only listed until something else happens.
        self._early_reads: list[_Record] | None = None if must_be_written else []

    def access(
        self,
        kind: str,
        region: Region,
        origin: int,
        actor: Actor,
        time: int,
        floor: int,
        values: NDArray[Any] | None = None,
        may_be_unwritten: bool = False,
    ) -> Conflict | None:
        """Record an access. Accesses up to the time `floor` are unordered with it, whatever its clock says."""
        if self._early_reads is not None:
            if kind == READ:
                self._early_reads.append(_Record(time, region, origin, actor.agent))
                return None
            for record in self._early_reads:
                self._logs[READ].add(record, self._cells(record.region, record.origin))
            self._early_reads = None
        cells, own = self._cells(region, origin), _column(actor.agent)
        written = self._time.take(cells)
        oldest = int(written.min())
        if oldest == 0 and self._must_be_written and kind != WRITE and not may_be_unwritten:
            return Conflict(_pick(cells, written == 0) << self._shift, _pick(own, written == 0), WRITE, 0, 0)
        if (oldest or written.any()) and (conflict := self._against_writes(cells, own, written, actor, floor)):
            return conflict
        for log in self._logs.values():
            if log.records and log.kind not in _MAY_MEET[kind]:
                for record in log.since(log.newest.take(cells), oldest):
                    if conflict := self._against_record(log.kind, record, cells, own, actor, floor):
                        return conflict
                if kind == WRITE:
                    log.newest[cells] = 0
        if kind != WRITE:
            self._logs[kind].add(_Record(time, region, origin, actor.agent), cells)
            return None
        self._time[cells], self._agent[cells] = time, own
        return self._against_itself(cells, own, time, values) if isinstance(own, np.ndarray) else None

    def unwritten(self, region: Region, origin: int) -> Indices:
        """The offsets of the unwritten bytes in `region`."""
        cells = self._cells(region, origin)
        return ((cells[self._time[cells] == 0, None] << self._shift) + np.arange(1 << self._shift)).ravel() - origin

    def touched(self, since: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """For each byte, whether it has been read and whether it has been changed after the time `since`."""
        read = (self._logs[READ].newest > since) | (self._logs[POLL].newest > since)
        changed = (self._time > since) | (self._logs[ATOMIC].newest > since)
        return read.repeat(1 << self._shift), changed.repeat(1 << self._shift)

    def forget(self, region: Region, origin: int) -> None:
        cells = self._cells(region, origin)
        self._time[cells] = 0

    def _cells(self, region: Region, origin: int) -> Indices:
        bits = region.alignment | origin
        shift = (bits & -bits).bit_length() - 1
        if shift < self._shift:
            factor, self._shift = 1 << (self._shift - shift), shift
            self._time, self._agent = _split_cells(self._time, factor), _split_cells(self._agent, factor)
            self._mark = _zeros(self._time.size)
            for log in self._logs.values():
                log.newest = _split_cells(log.newest, factor)
        return region.cells(self._shift, origin)

    def _against_writes(
        self, cells: Indices, own: int | Indices, times: Indices, actor: Actor, floor: int
    ) -> Conflict | None:
        agents = self._agent.take(cells)
        ordered = actor.sees(own, agents, times)
        isolated = (times <= floor) & (times > 0) if floor else np.False_
        if ordered.all() and not isolated.any():
            return None
        racing = ~actor.knows(own, agents, times) | isolated
        unfenced = not racing.any()
        bad = ~ordered if unfenced else racing
        offset = _pick(cells, bad) << self._shift
        return Conflict(offset, _pick(own, bad), WRITE, _pick(agents, bad), _pick(times, bad), unfenced)

    def _against_record(
        self, kind: str, record: _Record, cells: Indices, own: int | Indices, actor: Actor, floor: int
    ) -> Conflict | None:
        isolated = record.time <= floor
        if not isolated and not actor.copied and actor.clock[..., record.agent].min() >= record.time:
            return None
        theirs, agents = record.region.cells(self._shift, record.origin), _column(record.agent)
        self._mark[cells] = own + 1
        marked = self._mark[theirs] - 1
        self._mark[cells] = 0
        bad = (marked >= 0) & (self._time[theirs] < record.time)
        if not isolated:
            bad &= ~actor.knows(np.maximum(marked, 0), agents, record.time)
        if not bad.any():
            return None
        return Conflict(_pick(theirs, bad) << self._shift, _pick(marked, bad), kind, _pick(agents, bad), record.time)

    def _against_itself(self, cells: Indices, own: Indices, time: int, values: NDArray[Any] | None) -> Conflict | None:
        """Agents of one operation that write one cell race, unless they are of one copy and write the same bytes."""
        winners = self._agent[cells]
        bad = winners != own
        if not bad.any():
            return None
        if values is not None:
            # A piece has a value for each copy of the memory that this shadow stands for.
            by_copy = (
                np.ascontiguousarray(values).view(np.uint8).reshape(len(cells), -1, cells.shape[1], 1 << self._shift)
            )
            data = by_copy.swapaxes(1, 2).reshape(cells.size, -1)
            _, first, group = np.unique(cells.ravel(), return_index=True, return_inverse=True)
            differs = (data != data[first[group]]).any(axis=1)
            bad &= np.isin(cells, cells.ravel()[differs]) | (winners ^ own > WITHIN_COPY)
            if not bad.any():
                return None
        return Conflict(_pick(cells, bad) << self._shift, _pick(own, bad), WRITE, _pick(winners, bad), time)
