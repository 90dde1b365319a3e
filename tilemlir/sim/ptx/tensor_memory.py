"""One block's tensor memory: 128 lanes of 512 columns of words, its allocations, and the work in flight on it.

Every instruction touches whole *strips*, of 16 lanes in one column. The checker sees a byte for each word, column by
column, so a strip is one of its cells.

Columns are handed out from the top, so a kernel that assumes the address 0 fails. Two mmas are in order if they have
the same accumulator address, M, N and kind. Every other pair of accesses that writes a word needs a `commit` and its
mbarrier, `wait::ld` or `wait::st`, even within one thread, as in PTX ISA 9.2. `instructions/tcgen05_mma.py` has the
order of copies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Checker, Extent, Memory, Region, Site, span, strided
from tilemlir.sim.checker.clocks import Indices
from tilemlir.sim.checker.shadow import Shadow
from tilemlir.sim.labels import TileLabel
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.operands import Register
from tilemlir.sim.ptx.ordering import CLOCK, ISSUERS, TMEM_ALLOCATOR, View, heard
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


@dataclass
class Issuer:
    """A thread that has issued an mma or a copy. Its three agents start at `first`."""

    thread: int
    first: int
    copies: dict[int, int] = field(default_factory=dict)
    """For each copying agent, the time up to which its work comes before this thread's last mma."""


class Request(NamedTuple):
    """One warp's part in allocating or freeing columns."""

    machine: "Machine"
    warp: Group
    site: Site
    operands: tuple[int, ...]


class _Checked(Memory):
    def __init__(self, checker: Checker, title: str, allocations: dict[int, Allocation]) -> None:
        size = LANES * COLUMNS
        super().__init__(checker, "tmem", title, Extent(size, size), Shadow(size, STRIP, True))
        self._allocations = allocations

    def base(self, column: int) -> int | None:
        """The first column of the allocation that holds `column`."""
        return next((at for at, one in self._allocations.items() if at <= column < at + one.columns), None)

    def tiles(self, low: int, high: int) -> list[TileLabel]:
        base = self.base(low // LANES) or 0
        return self.checker.tiles("tmem", 4 * (low // LANES - base), 4 * (-(-high // LANES) - base))

    def describe(self, offset: int, size: int = 1) -> str:
        column, lane = divmod(offset, LANES)
        place = f"{self.title}, lane {lane}, column {column - (self.base(column) or 0)}"
        tiles = self.checker.name_tiles(self.tiles(offset, offset + size))
        return f"{tiles} ({place})" if tiles else place


class TensorMemory:
    def __init__(self, machine: "Machine", wait_before_use: bool, require_fences: bool) -> None:
        self.machine, self.wait_before_use = machine, wait_before_use
        self.fences = TensorFences(machine.order, machine.cluster.tensor_fences) if require_fences else None
        self.allocations: dict[int, Allocation] = {}
        self.pipelines: dict[tuple[int, int, int, str], Issue] = {}
        """The last mma for each accumulator address, M, N and kind. The next such mma runs after it."""
        self.loading: dict[int, dict[Register, tuple[Site, Region]]] = {}
        """For each warp, the registers of the loads that it has not waited for."""
        self.issuers: dict[int, Issuer] = {}
        self.requests: dict[tuple[str, int], Request | None] = {}
        """By instruction and warp, those that wait for the other block of the pair; None once it has come."""
        self._newest: Allocation | None = None
        self._relinquished = ""

    @cached_property
    def words(self) -> NDArray[np.uint32]:
        return np.zeros((self.machine.everyone.blocks, LANES, COLUMNS), np.uint32)

    @cached_property
    def memory(self) -> _Checked:
        machine = self.machine
        memory = _Checked(
            machine.checker, "tensor memory" + f" of {machine.name}" * machine.clustered, self.allocations
        )
        memory.on_unwritten = self._read_unwritten
        return memory

    def _read_unwritten(self, offsets: Indices, site: Site, report: list[str]) -> None:
        self.machine.cluster.read_unwritten(self.words, np.s_[:, offsets % LANES, offsets // LANES], site, report)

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

    def free(self, address: int, columns: int, warp: Group, site: Site, freers: Sequence[Request]) -> None:
        """Any of `freers` may be the one that takes the columns away, so each must know that their use is over."""
        machine, allocation = self.machine, self.allocations.get(address)
        if allocation is None:
            machine.fail(f"tcgen05.dealloc of the address {address:#x}, where no allocation starts", warp, site)
        if columns != allocation.columns:
            problem = f"tcgen05.dealloc of {columns} columns, where {allocation.columns} were allocated"
            machine.fail(problem, warp, site, self._allocated_by(allocation))
        whole = span(LANES * address, LANES * columns)
        clocks = {one.machine.describe(one.warp, one.site): heard(one.machine.order.common(one.warp)) for one in freers}

        def explain(agent: int, time: int) -> str:
            early = next(who for who, clock in clocks.items() if clock[agent] < time)
            return f"both blocks of a pair must wait for it before they free, and this does not: {early}"

        actor = Actor(machine.order.warp_agent(warp, TMEM_ALLOCATOR), np.minimum.reduce([*clocks.values()]))
        actor.explain = explain if len(freers) > 1 else None
        # Whoever gets these columns next will write them.
        self.memory.write(whole, actor, site)
        self.memory.forget(whole)
        del self.allocations[address]
        self.pipelines = {
            key: issue for key, issue in self.pipelines.items() if not whole.low <= issue.accumulator.low < whole.high
        }
        machine.wake()

    def actor(self, agent: int, view: View, group: Group) -> Actor:
        """A load, a store, a copy or an mma that `group` issues."""
        actor = Actor(agent, heard(view))
        return self.fences.restrict(actor, group) if self.fences else actor

    def check(self, kind: str, region: Region, group: Group, actor: Actor, site: Site, by: "Machine") -> None:
        first, last = region.low // LANES, (region.high - 1) // LANES
        for column in (*range(first, last, 32), last):
            if self.memory.base(column) is None:
                held = ", ".join(f"{at} to {at + one.columns - 1}" for at, one in self.allocations.items())
                problem = f"out-of-range {kind} of columns {first} to {last} of {self.memory.title}"
                if self.memory.base(first) is not None:
                    problem += f", from {self.memory.describe(region.low)}"
                by.fail(f"{problem}: the block holds {held or 'none'}", group, site)
        self.machine.shared.note_tiles(group, self.memory.tiles(region.low, region.high))
        (self.memory.read if kind == "read" else self.memory.write)(region, actor, site)

    def issuer(self, thread: Group, site: Site) -> Issuer:
        machine, index = self.machine, len(self.issuers)
        if thread.first not in self.issuers:
            if machine is not machine.cta_group[0]:
                machine.fail("the emulator does not model work that the odd block of a pair issues", thread, site)
            if index >= ISSUERS:
                machine.fail(f"the emulator has room for {ISSUERS} threads of a block that issue mmas", thread, site)
            self.issuers[thread.first] = Issuer(
                machine.order.agent(thread.first), machine.order.first_issuer + 3 * index
            )
        return self.issuers[thread.first]

    def check_exit(self) -> None:
        if not self.allocations:
            return
        checker, clock = self.machine.checker, heard(self.machine.order.known(self.machine.everyone))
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
