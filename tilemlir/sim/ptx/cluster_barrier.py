"""The barrier of a cluster: every thread that has not exited arrives, and later waits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.ordering import CLOCK, CLUSTER_BARRIER, View

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine


class ClusterBarrier:
    def __init__(self, blocks: Sequence["Machine"]) -> None:
        self._blocks = blocks
        self._arrived, self._may_pass = np.zeros((2, len(blocks), 32), np.int64)
        """By block and warp, the lanes that have arrived in this round, and in the last with no wait since."""
        self._gathered = self._published = blocks[0].order.nothing
        self._fenced: dict[tuple[int, Group], View] = {}
        self._last_arrival: Site | None = None

    def fence(self, machine: "Machine", group: Group, released: View) -> None:
        """Let the next arrival of `group` release this much, even if it is relaxed."""
        key = (machine.rank, group)
        self._fenced[key] = np.maximum(self._fenced.get(key, released), released)

    def arrive(self, machine: "Machine", group: Group, relaxed: bool, site: Site) -> None:
        if ((self._arrived | self._may_pass)[machine.rank] & group.lanes).any():
            machine.fail("a second arrival at the cluster's barrier, with no barrier.cluster.wait between", group, site)
        for rank, fenced in list(self._fenced):
            if rank == machine.rank and (fenced.lanes & group.lanes).any():
                self._gathered = np.maximum(self._gathered, self._fenced.pop((rank, fenced)))
        # A relaxed arrival orders no memory, but comes after the thread's waits. Triton's multicast loops rely on that.
        released = machine.order.phases_known(group) if relaxed else machine.order.release(group)
        self._gathered = np.maximum(self._gathered, released)
        self._arrived[machine.rank] |= group.lanes
        self._last_arrival = site
        self.release_complete()

    def release_complete(self) -> None:
        if self._last_arrival is None or any(self._absent(block).any() for block in self._blocks):
            return
        self._published = self._gathered.copy()
        self._published[CLOCK, CLUSTER_BARRIER] = self._blocks[0].checker.tick(self._last_arrival)
        self._may_pass, self._arrived, self._last_arrival = self._arrived, np.zeros_like(self._arrived), None
        for block in self._blocks:
            block.wake()

    def wait(self, machine: "Machine", group: Group) -> Group | None:
        """The threads that go on. The others are parked."""
        may_pass = self._may_pass[machine.rank, group.ids >> 5] >> (group.ids & 31) & 1 == 1
        if waiting := group.where(~may_pass):
            machine.park(waiting, lambda _: self._state())
        if passed := group.where(may_pass):
            self._may_pass[machine.rank] &= ~passed.lanes
            machine.order.acquire(passed, self._published)
        return passed

    def _absent(self, block: "Machine") -> NDArray[np.int64]:
        absent: NDArray[np.int64] = block.live_lanes & ~self._arrived[block.rank]
        return absent

    def _state(self) -> str:
        missing = []
        for block in self._blocks:
            everyone = block.everyone
            if absent := everyone.where(self._absent(block)[everyone.ids >> 5] >> (everyone.ids & 31) & 1 == 1):
                missing.append(f"{absent} of {block.name}")
        return f"the cluster's barrier, which lacks the arrival of {' and '.join(missing)}"
