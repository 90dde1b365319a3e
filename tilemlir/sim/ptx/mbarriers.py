"""mbarriers: their phases, the order that they carry, and the rules on their use.

A wait names a phase by one bit, so it is right only if that phase is the one just ended, in every interleaving. Three
checks together ensure it: nobody arrives in a phase without knowing that the one before has ended; no phase ends
unless the waits for the one before are known to be over; and nobody waits for a phase without knowing that the one
before has ended. In a cluster the bytes of a copy count as an arrival for the first: they may come before their
`expect_tx`, but not before their phase.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tilemlir.sim.checker import Region, Site, span
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.ordering import CLOCK, CP_ASYNC, MBARRIERS, View, heard, hearsay

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

_LIMIT = 2**20 - 1


@dataclass(eq=False)
class MBarrier:
    home: "Machine"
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
    gathered_widely: View | None = None
    """What other blocks have released at cluster scope, which only a wait of that scope acquires."""
    published_widely: View | None = None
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
    """The barriers in a block, and what its threads do to those of any block."""

    def __init__(self, machine: "Machine") -> None:
        self.machine = machine
        self.live: dict[int, MBarrier] = {}
        self._agents: dict[int, int] = {}
        # Reported when the block stops, by when the barrier's traffic has shown which tiles it guards.
        self._unordered_use: tuple[MBarrier | tuple[Machine, int], Group, Site] | None = None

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
        initialiser, now = machine.order.agent(thread.first), machine.checker.now
        self.live[offset] = MBarrier(machine, offset, agent, count, initialiser, now, nothing, nothing, count)
        machine.shared.reserve(self.live)
        machine.wake()

    def initialised_by(self, group: Group) -> View:
        """A view that knows of the initialisations by `group`, and of nothing else."""
        view, threads = self.machine.order.nothing.copy(), self.machine.order.agents(group)
        for barrier in self.live.values():
            if barrier.initialiser in threads:
                view[CLOCK, barrier.agent] = barrier.initialised_at
        return view

    def invalidate(self, barrier: MBarrier) -> None:
        del self.live[barrier.offset]
        self.machine.shared.reserve(self.live)
        self.machine.shared.memory.forget(span(barrier.offset, 8))

    def find(self, home: "Machine", offset: int, group: Group, site: Site) -> MBarrier | None:
        barrier, order = home.mbarriers.live.get(offset), self.machine.order
        if home is not self.machine:
            self.machine.peers.visit(home, offset, group, site, barrier.agent if barrier else None)
        if barrier is None:
            self._unordered_use = self._unordered_use or ((home, offset), group, site)
        elif group not in barrier.trusted:
            knows, own, time = order.actor(group).knows, order.agents(group), barrier.initialised_at
            if not (knows(own, barrier.initialiser, time) | knows(own, barrier.agent, time)).all():
                self._unordered_use = self._unordered_use or (barrier, group, site)
            barrier.trusted.add(group)
        return barrier

    def get(self, home: "Machine", offset: int, group: Group, site: Site) -> MBarrier:
        return self.find(home, offset, group, site) or self._report_unordered_use((home, offset), group, site)

    def arrive(
        self,
        barrier: MBarrier,
        group: Group,
        count: int,
        released: View,
        site: Site,
        expected_bytes: int = 0,
        wide: bool = False,
    ) -> None:
        """An arrival is `wide` if its scope is the cluster."""
        machine = self.machine
        barrier.arrivers.add(group)
        self.require_phase(barrier, "an arrival", group, site)
        if count > barrier.pending:
            problem = f"{count} arrivals where phase {barrier.phase} lacks only {barrier.pending} of {barrier.count}"
            self._overrun(barrier, problem, group, site, barrier.last_arrival)
        if barrier.home is not machine:
            if wide:
                earlier = barrier.gathered_widely
                barrier.gathered_widely = released if earlier is None else np.maximum(earlier, released)
            # A pair's mma reads each block's shared memory from within that block, as CUTLASS and DeepGEMM assume.
            released = hearsay(released, machine.order.fenced_shared if machine.program.paired else None)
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

    def credit(self, barrier: MBarrier, region: Region, size: int, issued: View, group: Group, site: Site) -> None:
        """A bulk copy has put `size` bytes into `region`. `issued` is what its thread knew."""
        barrier.copied.add((region.low, region.high))
        if self.machine.clustered:
            self.require_phase(barrier, "a copy that completes", group, site)
        if barrier.home is not self.machine:
            barrier.gathered = np.maximum(barrier.gathered, hearsay(issued))
        barrier.unawaited_copy = self.machine.checker.now
        self.expect(barrier, -size, group, site)

    def require_phase(self, barrier: MBarrier, what: str, group: Group, site: Site) -> None:
        if heard(self.machine.order.common(group))[barrier.agent] < barrier.ended_at[1]:
            problem = f"{what} in phase {barrier.phase} is not ordered after a wait for phase {barrier.phase - 1}"
            self._overrun(barrier, problem, group, site, barrier.last_arrival)

    def observe(self, barrier: MBarrier, group: Group, site: Site, wide: bool) -> None:
        """`group` has waited with success; if `wide`, at cluster scope."""
        machine = self.machine
        if heard(machine.order.common(group))[barrier.agent] < barrier.ended_at[0]:
            problem = f"this wait for phase {barrier.phase - 1} could pass before phase {barrier.phase - 2} has ended"
            self._overrun(barrier, problem, group, site, barrier.last_arrival)
        barrier.waits[group] = (machine.checker.tick(site), site)
        machine.order.acquire(group, barrier.published)
        if wide and barrier.published_widely is not None:
            machine.order.acquire(group, barrier.published_widely)
        if barrier.unawaited_copy < barrier.ended_at[1]:
            barrier.unawaited_copy = 0

    def _end_phase(self, barrier: MBarrier, group: Group, site: Site) -> None:
        machine, order = barrier.home, barrier.home.order
        clock, first = heard(barrier.gathered), order.first_thread
        for waiters, (time, wait) in barrier.waits.items():
            for index, warp in waiters.warps:
                # One lane vouches for its warp, and a finished wgmma for its warpgroup.
                lanes = slice(first + 32 * index, first + min(32 * index + 32, order.threads))
                issued = clock[CP_ASYNC * order.threads :][lanes]
                if max(clock[order.first_warpgroup + index // 4], clock[lanes].max(), issued.max()) < time:
                    problem = f"phase {barrier.phase} can end before a wait for the phase before it has looked"
                    self._overrun(barrier, problem, group, site, f"wait by {machine.describe(warp, wait)}")
        now = machine.checker.tick(site)
        barrier.published, barrier.published_widely = barrier.gathered.copy(), barrier.gathered_widely
        barrier.published[CLOCK, barrier.agent] = now
        barrier.ended_at = (barrier.ended_at[1], now)
        barrier.phase, barrier.pending, barrier.waits = barrier.phase + 1, barrier.count, {}
        machine.wake()

    def name(self, barrier: MBarrier) -> str:
        shared = barrier.home.shared
        text = f"the mbarrier at {shared.memory.describe(barrier.offset, 8)}"
        if tiles := shared.name_tiles(barrier.copied):
            return f"{text}, which guards {tiles}"
        tiles = shared.tiles_used(barrier.arrivers)
        return f"{text}, whose threads use {tiles}" if tiles else text

    def state(self, offset: int) -> str:
        barrier = self.live.get(offset)
        if barrier is None:
            return f"{self.machine.shared.memory.title}, byte {offset}, where no mbarrier is"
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

    def _report_unordered_use(self, which: "MBarrier | tuple[Machine, int]", group: Group, site: Site) -> NoReturn:
        machine = self.machine
        if isinstance(which, MBarrier):
            barrier = which
        elif which[1] in which[0].mbarriers.live:
            barrier = which[0].mbarriers.live[which[1]]
        else:
            shared = which[0].shared
            tiles = shared.tiles_used([])
            problem = f"use of an uninitialised mbarrier at {shared.memory.title}, byte {which[1]}"
            machine.fail(f"{problem}, in a block that uses {tiles}" if tiles else problem, group, site)
        machine.fail(
            f"a use is not ordered after the initialisation of {self.name(barrier)}",
            group,
            site,
            f"initialised by {machine.checker.event(barrier.initialiser, barrier.initialised_at)}",
        )

    def _overrun(self, barrier: MBarrier, problem: str, group: Group, site: Site, other: str) -> NoReturn:
        self.machine.fail(f"phase overrun on {self.name(barrier)}: {problem}", group, site, *filter(None, [other]))
