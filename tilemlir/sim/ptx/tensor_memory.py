"""One block's tensor memory: 128 lanes of 512 columns of words, its allocations, and the work in flight on it.

Every instruction touches whole *strips*, of 16 lanes in one column. The checker sees a byte for each word, column by
column, so a strip is one of its cells.

Columns are handed out from the top, so a kernel that assumes the address 0 fails. Two mmas are in order if they have
the same accumulator address, M, N and kind. Every other pair of accesses that writes a word needs a `commit` and its
mbarrier, `wait::ld` or `wait::st`, even within one thread, as in PTX ISA 9.2.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Checker, Clock, Extent, Memory, Region, Site, span, strided
from tilemlir.sim.checker.clocks import Indices
from tilemlir.sim.checker.shadow import Shadow
from tilemlir.sim.labels import TileLabel
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.operands import Register
from tilemlir.sim.ptx.ordering import CLOCK, ISSUERS, TMEM_ALLOCATOR
from tilemlir.sim.ptx.tensor_fences import TensorFences

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

LANES, COLUMNS, STRIP = 128, 512, 16


@lru_cache(maxsize=1024)
def strips(lanes: tuple[int, ...], columns: tuple[int, ...], count: int) -> Region:
    """The strips that start at each of `lanes`, in `count` columns from each of `columns`."""
    runs = [strided(LANES * column + lane, STRIP, (count, LANES)).starts for column in columns for lane in lanes]
    return Region(np.concatenate(runs), STRIP)


@dataclass(frozen=True)
class Allocation:
    columns: int
    agent: int
    time: int


@dataclass(frozen=True)
class Issue:
    """An mma that the agent `thread` issued, with the agent that does its work."""

    thread: int
    agent: int
    time: int
    accumulator: Region


class _Checked(Memory):
    def __init__(self, checker: Checker, allocations: dict[int, Allocation]) -> None:
        size = LANES * COLUMNS
        super().__init__(checker, "tmem", "tensor memory", Extent(size, size), Shadow(size, STRIP, True))
        self._allocations = allocations

    def base(self, column: int) -> int | None:
        """The first column of the allocation that holds `column`."""
        return next((at for at, one in self._allocations.items() if at <= column < at + one.columns), None)

    def tiles(self, low: int, high: int) -> list[TileLabel]:
        base = self.base(low // LANES) or 0
        return self.checker.tiles("tmem", 4 * (low // LANES - base), 4 * (-(-high // LANES) - base))

    def describe(self, offset: int, size: int = 1) -> str:
        column, lane = divmod(offset, LANES)
        place = f"tensor memory, lane {lane}, column {column - (self.base(column) or 0)}"
        tiles = self.checker.name_tiles(self.tiles(offset, offset + size))
        return f"{tiles} ({place})" if tiles else place


class TensorMemory:
    def __init__(self, machine: "Machine", wait_before_use: bool, require_fences: bool) -> None:
        self.machine, self.wait_before_use = machine, wait_before_use
        self.fences = TensorFences(machine.order) if require_fences else None
        self.allocations: dict[int, Allocation] = {}
        self.pipelines: dict[tuple[int, int, int, str], Issue] = {}
        """The last mma for each accumulator address, M, N and kind. The next such mma runs after it."""
        self.loading: dict[int, dict[Register, tuple[Site, Region]]] = {}
        """For each warp, the registers of the loads that it has not waited for."""
        self._issuers: dict[int, int] = {}
        self._newest: Allocation | None = None
        self._relinquished = ""

    @cached_property
    def words(self) -> NDArray[np.uint32]:
        return np.zeros((self.machine.everyone.blocks, LANES, COLUMNS), np.uint32)

    @cached_property
    def memory(self) -> _Checked:
        memory = _Checked(self.machine.checker, self.allocations)
        memory.on_unwritten = self._fill_with_junk
        return memory

    def _fill_with_junk(self, offsets: Indices, site: Site, report: list[str]) -> None:
        junk = self.machine.cluster.junk((4 * offsets[:, None] + np.arange(4)).ravel(), site, report)
        self.words[:, offsets % LANES, offsets // LANES] = junk.view(np.uint32)

    def allocate(self, columns: int, warp: Group, site: Site) -> int | None:
        """The first column, or None while there is no room."""
        machine = self.machine
        if columns not in (32, 64, 128, 256, 512):
            machine.fail(f"tensor memory comes in a power of two from 32 to 512 columns, not {columns}", warp, site)
        if self._relinquished:
            machine.fail("tcgen05.alloc after the block has given up its permit", warp, site, self._relinquished)
        if self._newest and columns > self._newest.columns:
            problem = f"an allocation of {columns} columns may not follow a smaller one, of {self._newest.columns}"
            machine.fail(problem, warp, site, self._allocated_by(self._newest))
        # From the top, so that a kernel which takes its address to be 0 is caught.
        for first in range(COLUMNS - columns, -1, -columns):
            if self.memory.base(first) is None:
                agent = machine.order.warp_agent(warp, TMEM_ALLOCATOR)
                self._newest = self.allocations[first] = Allocation(columns, agent, machine.checker.tick(site))
                machine.shared.note_tiles(warp, self.memory.tiles(LANES * first, LANES * (first + columns)))
                return first
        return None

    def relinquish(self, warp: Group, site: Site) -> None:
        machine, newest = self.machine, self._newest
        if newest and machine.order.common(warp)[CLOCK, newest.agent] < newest.time:
            problem = "the permit to allocate can be given up before a tcgen05.alloc: nothing orders them"
            machine.fail(problem, warp, site, self._allocated_by(newest))
        self._relinquished = f"given up by {machine.describe(warp, site)}"

    def free(self, address: int, columns: int, warp: Group, site: Site) -> None:
        machine, allocation = self.machine, self.allocations.get(address)
        if allocation is None:
            machine.fail(f"tcgen05.dealloc of the address {address:#x}, where no allocation starts", warp, site)
        if columns != allocation.columns:
            problem = f"tcgen05.dealloc of {columns} columns, where {allocation.columns} were allocated"
            machine.fail(problem, warp, site, self._allocated_by(allocation))
        whole, clock = span(LANES * address, LANES * columns), machine.order.common(warp)[CLOCK]
        # Whoever gets these columns next will write them.
        self.memory.write(whole, Actor(machine.order.warp_agent(warp, TMEM_ALLOCATOR), clock), site)
        self.memory.forget(whole)
        del self.allocations[address]
        self.pipelines = {
            key: issue for key, issue in self.pipelines.items() if not whole.low <= issue.accumulator.low < whole.high
        }
        machine.wake()

    def actor(self, agent: int, clock: Clock, group: Group) -> Actor:
        """A load, a store or an mma that `group` issues."""
        return self.fences.restrict(Actor(agent, clock), group) if self.fences else Actor(agent, clock)

    def check(self, kind: str, region: Region, group: Group, actor: Actor, site: Site) -> None:
        first, last = region.low // LANES, (region.high - 1) // LANES
        for column in (*range(first, last, 32), last):
            if self.memory.base(column) is None:
                held = ", ".join(f"{at} to {at + one.columns - 1}" for at, one in self.allocations.items())
                problem = f"out-of-range {kind} of columns {first} to {last} of tensor memory"
                if self.memory.base(first) is not None:
                    problem += f", from {self.memory.describe(region.low)}"
                self.machine.fail(f"{problem}: the block holds {held or 'none'}", group, site)
        self.machine.shared.note_tiles(group, self.memory.tiles(region.low, region.high))
        (self.memory.read if kind == "read" else self.memory.write)(region, actor, site)

    def issuer(self, thread: Group, site: Site) -> int:
        """The agent that runs the mmas of `thread`."""
        index = self._issuers.setdefault(thread.first, len(self._issuers))
        if index >= ISSUERS:
            self.machine.fail(f"the emulator has room for {ISSUERS} threads of a block that issue mmas", thread, site)
        return self.machine.order.first_issuer + index

    def has_issued(self, thread: Group) -> bool:
        return thread.first in self._issuers

    def check_exit(self) -> None:
        if not self.allocations:
            return
        checker, clock = self.machine.checker, self.machine.order.known(self.machine.everyone)[CLOCK]
        for issue in self.pipelines.values():
            if clock[issue.agent] < issue.time:
                checker.fail(
                    f"the block exits while an mma may still write {self.memory.describe(issue.accumulator.low)}: "
                    "tcgen05.commit or the wait for it is missing",
                    f"write by {checker.event(issue.agent, issue.time)}",
                )
        for first, allocation in self.allocations.items():
            place = self.memory.describe(LANES * first, LANES * allocation.columns)
            checker.fail(
                f"the block exits without freeing {allocation.columns} columns at {place}: tcgen05.dealloc is missing",
                self._allocated_by(allocation),
            )

    def _allocated_by(self, allocation: Allocation) -> str:
        return f"allocated by {self.machine.checker.event(allocation.agent, allocation.time)}"
