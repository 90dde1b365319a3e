"""mbarriers: their phases, the order that they carry, and the rules on their use.

A wait names a phase by one bit, so it is right only if that phase is the one just ended, in every interleaving. Three
checks together ensure it: nobody arrives in a phase without knowing that the one before has ended; no phase ends
unless the waits for the one before are known to be over; and nobody waits for a phase without knowing that the one
before has ended.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tilemlir.sim.checker import Site, span
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.ordering import CLOCK, CP_ASYNC, MBARRIERS, View

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

_LIMIT = 2**20 - 1


@dataclass(eq=False)
class MBarrier:
    offset: int
    agent: int
    count: int
    initialiser: int
    initialised_at: int
    gathered: View
    """What the arrivals so far have released."""
    published: View
    """What a wait for the last phase acquires."""
    pending: int
    bytes_due: int = 0
    phase: int = 0
    ended_at: tuple[int, int] = (0, 0)
    """When the last phase but one ended, and when the last did."""
    last_arrival: str = ""
    waits: dict[Group, tuple[int, Site]] = field(default_factory=dict)
    """The last successful wait of each group during this phase."""
    arrivers: set[Group] = field(default_factory=set)
    copied: set[tuple[int, int]] = field(default_factory=set)
    unawaited_copy: int = 0
    trusted: set[Group] = field(default_factory=set)
    """Groups that are known to see the initialisation."""


class MBarriers:
    def __init__(self, machine: "Machine") -> None:
        self.machine = machine
        self.live: dict[int, MBarrier] = {}
        self._agents: dict[int, int] = {}
        # Reported when the block stops, by when the barrier's traffic has shown which tiles it guards.
        self._unordered_use: tuple[MBarrier | int, Group, Site] | None = None

    def init(self, offset: int, count: int, group: Group, site: Site) -> None:
        machine, thread = self.machine, group.of(group.ids[:1])
        if offset % 8:
            machine.fail(f"misaligned mbarrier at shared, byte {offset}: it must be a multiple of 8", group, site)
        if not 1 <= count <= _LIMIT:
            machine.fail(f"an mbarrier expects 1 to {_LIMIT} arrivals, not {count}", group, site)
        agent = self._agents.setdefault(offset, len(self._agents))
        if agent >= MBARRIERS:
            machine.fail(f"the emulator has room for {MBARRIERS} mbarriers in a block", group, site)
        machine.shared.memory.write(span(offset, 8), machine.order.actor(thread), site)
        agent, nothing = agent + machine.order.first_mbarrier, machine.order.nothing
        self.live[offset] = MBarrier(offset, agent, count, thread.first, machine.checker.now, nothing, nothing, count)
        machine.shared.reserve(self.live)
        machine.wake()

    def invalidate(self, barrier: MBarrier) -> None:
        del self.live[barrier.offset]
        self.machine.shared.reserve(self.live)
        self.machine.shared.memory.forget(span(barrier.offset, 8))

    def find(self, offset: int, group: Group, site: Site) -> MBarrier | None:
        barrier = self.live.get(offset)
        if barrier is None:
            self._unordered_use = self._unordered_use or (offset, group, site)
        elif group not in barrier.trusted:
            if not self.machine.order.actor(group).knows(group.ids, barrier.initialiser, barrier.initialised_at).all():
                self._unordered_use = self._unordered_use or (barrier, group, site)
            barrier.trusted.add(group)
        return barrier

    def get(self, offset: int, group: Group, site: Site) -> MBarrier:
        return self.find(offset, group, site) or self._report_unordered_use(offset, group, site)

    def arrive(
        self, barrier: MBarrier, group: Group, count: int, released: View, site: Site, expected_bytes: int = 0
    ) -> None:
        machine = self.machine
        barrier.arrivers.add(group)
        if machine.order.common(group)[CLOCK, barrier.agent] < barrier.ended_at[1]:
            problem = f"an arrival in phase {barrier.phase} is not ordered after a wait for phase {barrier.phase - 1}"
            self._overrun(barrier, problem, group, site, barrier.last_arrival)
        if count > barrier.pending:
            problem = f"{count} arrivals where phase {barrier.phase} lacks only {barrier.pending} of {barrier.count}"
            self._overrun(barrier, problem, group, site, barrier.last_arrival)
        barrier.gathered = np.maximum(barrier.gathered, released)
        barrier.pending -= count
        barrier.last_arrival = f"earlier arrival by {machine.describe(group, site)}"
        self.expect(barrier, expected_bytes, group, site)

    def expect(self, barrier: MBarrier, size: int, group: Group, site: Site) -> None:
        barrier.bytes_due += size
        if abs(barrier.bytes_due) > _LIMIT:
            self.machine.fail(f"an mbarrier counts at most {_LIMIT} bytes, not {barrier.bytes_due}", group, site)
        if barrier.pending == 0 and barrier.bytes_due == 0:
            self._end_phase(barrier, group, site)

    def credit(self, barrier: MBarrier, low: int, high: int, size: int, group: Group, site: Site) -> None:
        """A bulk copy has put `size` bytes between `low` and `high`."""
        barrier.copied.add((low, high))
        barrier.unawaited_copy = self.machine.checker.now
        self.expect(barrier, -size, group, site)

    def observe(self, barrier: MBarrier, group: Group, site: Site) -> None:
        """`group` has waited with success."""
        machine = self.machine
        if machine.order.common(group)[CLOCK, barrier.agent] < barrier.ended_at[0]:
            problem = f"this wait for phase {barrier.phase - 1} could pass before phase {barrier.phase - 2} has ended"
            self._overrun(barrier, problem, group, site, barrier.last_arrival)
        barrier.waits[group] = (machine.checker.tick(site), site)
        machine.order.acquire(group, barrier.published)
        if barrier.unawaited_copy < barrier.ended_at[1]:
            barrier.unawaited_copy = 0

    def _end_phase(self, barrier: MBarrier, group: Group, site: Site) -> None:
        machine, order = self.machine, self.machine.order
        clock = barrier.gathered[CLOCK]
        for waiters, (time, wait) in barrier.waits.items():
            for index, warp in waiters.warps:
                # One lane vouches for its warp, and a finished wgmma for its warpgroup.
                lanes = slice(32 * index, min(32 * index + 32, order.threads))
                issued = clock[CP_ASYNC * order.threads :][lanes]
                if max(clock[order.first_warpgroup + index // 4], clock[lanes].max(), issued.max()) < time:
                    problem = f"phase {barrier.phase} can end before a wait for the phase before it has looked"
                    self._overrun(barrier, problem, group, site, f"wait by {machine.describe(warp, wait)}")
        now = machine.checker.tick(site)
        barrier.published = barrier.gathered.copy()
        barrier.published[CLOCK, barrier.agent] = now
        barrier.ended_at = (barrier.ended_at[1], now)
        barrier.phase, barrier.pending, barrier.waits = barrier.phase + 1, barrier.count, {}
        machine.wake()

    def name(self, barrier: MBarrier) -> str:
        shared = self.machine.shared
        text = f"the mbarrier at {shared.memory.describe(barrier.offset, 8)}"
        if tiles := shared.name_tiles(barrier.copied):
            return f"{text}, which guards {tiles}"
        tiles = shared.tiles_used(barrier.arrivers)
        return f"{text}, whose threads use {tiles}" if tiles else text

    def state(self, offset: int) -> str:
        barrier = self.live.get(offset)
        if barrier is None:
            return f"shared, byte {offset}, where no mbarrier is"
        due = barrier.bytes_due
        extra = f" and {due} bytes" if due > 0 else f" and has {-due} bytes that were not expected" if due else ""
        return f"{self.name(barrier)}; phase {barrier.phase} lacks {barrier.pending} of {barrier.count} arrivals{extra}"

    def check_initialisation(self) -> None:
        if self._unordered_use:
            self._report_unordered_use(*self._unordered_use)

    def check_exit(self) -> None:
        checker = self.machine.checker
        for barrier in self.live.values():
            if barrier.unawaited_copy:
                checker.fail(
                    f"the block exits while a copy may be in flight: nobody waited on {self.name(barrier)}",
                    f"write by {checker.event(barrier.agent, barrier.unawaited_copy)}",
                )

    def _report_unordered_use(self, which: MBarrier | int, group: Group, site: Site) -> NoReturn:
        machine = self.machine
        barrier = which if isinstance(which, MBarrier) else self.live.get(which)
        if barrier is None:
            tiles = machine.shared.tiles_used([])
            problem = f"use of an uninitialised mbarrier at shared, byte {which}"
            machine.fail(f"{problem}, in a block that uses {tiles}" if tiles else problem, group, site)
        machine.fail(
            f"a use is not ordered after the initialisation of {self.name(barrier)}",
            group,
            site,
            f"initialised by {machine.checker.event(barrier.initialiser, barrier.initialised_at)}",
        )

    def _overrun(self, barrier: MBarrier, problem: str, group: Group, site: Site, other: str) -> NoReturn:
        self.machine.fail(f"phase overrun on {self.name(barrier)}: {problem}", group, site, *filter(None, [other]))
