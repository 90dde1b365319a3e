"""A block's dealings with the others of its cluster, whose shared memory exists only while they run.

Only the cluster's barrier can tell a thread that a peer has started. A block exits with its last thread, so for
each visit to its memory, some thread of the block must come to know that the visit is over.

A shared address holds its block's rank from bit 24 up, so a matrix descriptor must mask it.
`barrier.cluster.arrive.relaxed` orders no memory but the thread's own fenced `mbarrier.init`. It does tell that the
block has started, and which phases the thread saw end, as Triton's multicast loops assume.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.groups import Group, Ids
from tilemlir.sim.ptx.linker import RANK_SHIFT, SHARED_START
from tilemlir.sim.ptx.ordering import CLOCK, CLUSTER_BARRIER, View, heard

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine


class _Visit(NamedTuple):
    agents: Ids
    time: int
    offset: int
    mbarrier: int | None
    """The agent of an mbarrier whose phase cannot end before the visit does."""


class Peers:
    def __init__(self, machine: "Machine") -> None:
        self.machine = machine
        self._visits: dict[tuple[Group | int, int | None], _Visit] = {}
        self._introduced: set[Group] = set()
        """Groups of this block that are known to know that all blocks have started."""

    def resolve(self, address: int, group: Group, site: Site, remote: bool) -> tuple["Machine", int]:
        """The block and the offset of a shared address. Only a `remote` operand may name another block."""
        machine, rank = self.machine, address >> RANK_SHIFT
        blocks, offset = machine.cluster.blocks, address - (rank << RANK_SHIFT) - SHARED_START
        if rank == machine.rank:
            return machine, offset
        if not 0 <= rank < len(blocks):
            problem = f"it would be in the block of rank {rank}, and the cluster has {len(blocks)}"
            machine.fail(f"out-of-range shared address {address % 2**64:#x}: {problem}", group, site)
        if not remote:
            place = blocks[rank].shared.memory.describe(offset)
            machine.fail(f"this operand must be in the block's own shared memory, and names {place}", group, site)
        return blocks[rank], offset

    def visit(self, peer: "Machine", offset: int, group: Group, site: Site, mbarrier: int | None = None) -> None:
        """`group` is about to touch the memory of `peer`; with `mbarrier`, to signal the barrier of that agent."""
        machine = self.machine
        if group not in self._introduced:
            if not all(heard(view)[CLUSTER_BARRIER] for view, _ in machine.order.views(group)):
                problem = (
                    f"{peer.shared.memory.describe(offset)} is addressed before {peer.name} is known to have started"
                )
                machine.fail(f"{problem}: no barrier.cluster.wait is ordered before it", group, site)
            self._introduced.add(group)
        visit = _Visit(machine.order.agents(group), machine.checker.tick(site), offset, mbarrier)
        peer.peers._visits[group, mbarrier] = visit
        if not peer.live_lanes.any():
            peer.peers.check_exit()

    def await_work(self, agent: int, offset: int, mbarrier: int) -> None:
        """What `agent` has just begun needs this block's memory until it is complete, and `mbarrier` waits for it."""
        self._visits[agent, mbarrier] = _Visit(np.array([agent]), self.machine.checker.now, offset, mbarrier)

    def check_invalidation(self, mbarrier: int, group: Group, site: Site) -> None:
        machine = self.machine
        for visit in self._visits.values():
            if visit.mbarrier == mbarrier and (unfinished := self._unfinished(visit, machine.order.common(group))):
                place = machine.shared.memory.describe(visit.offset)
                machine.fail(
                    f"the mbarrier at {place} can be invalidated before a peer's signal", group, site, unfinished
                )

    def check_exit(self) -> None:
        if not self._visits:
            return
        machine = self.machine
        view = machine.order.known(machine.everyone)
        for visit in self._visits.values():
            if unfinished := self._unfinished(visit, view):
                machine.checker.fail(
                    f"{machine.name} can exit while {machine.shared.memory.describe(visit.offset)} is still in use: "
                    "it waits for no mbarrier or cluster barrier that is ordered after this access",
                    unfinished,
                )

    def _unfinished(self, visit: _Visit, view: View) -> str:
        """A line of a report, unless `view` knows that the visit is over."""
        unknown = visit.agents[view[CLOCK, visit.agents] < visit.time]
        if not unknown.size or (visit.mbarrier is not None and heard(view)[visit.mbarrier] >= visit.time):
            return ""
        return f"access by {self.machine.checker.event(int(unknown[0]), visit.time)}"
