"""Runs one block, or the blocks of a wave as if they were one.

Of the threads that can go on, those at the lowest basic block run next, together.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tilemlir.sim.checker import Site
from tilemlir.sim.checker.clocks import Indices
from tilemlir.sim.ptx.accumulators import Warpgroup
from tilemlir.sim.ptx.barriers import NamedBarriers
from tilemlir.sim.ptx.flags import Flags
from tilemlir.sim.ptx.groups import DivergenceError, Group, Mask, is_uniform
from tilemlir.sim.ptx.mbarriers import MBarriers
from tilemlir.sim.ptx.ordering import BULK_READ, WARPGROUPS, CommitGroups, Ordering
from tilemlir.sim.ptx.peers import Peers
from tilemlir.sim.ptx.program import Node, Program
from tilemlir.sim.ptx.register_pool import RegisterPool
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.shared import SharedMemory
from tilemlir.sim.ptx.spaces import padded
from tilemlir.sim.ptx.tensor_memory import TensorMemory

if TYPE_CHECKING:
    from tilemlir.sim.ptx.cluster import Cluster

IDLE_STEP_LIMIT = 2_000_000
"""How many instructions a block may run before a line reaches a new global address. A group's count once."""
_NARROW_STEPS = 1000
"""How many instructions a wave may run for the sake of a few of its blocks."""


class Machine:
    def __init__(self, cluster: "Cluster", program: Program, name: str) -> None:
        launch = cluster.launch
        self.cluster, self.name, self.rank, self.clustered = cluster, name, program.registers.rank, cluster.size > 1
        self.program, self.kernel, self.checker = program, program.kernel, launch.checker
        self.spaces, self.stats, self.patterns = launch.spaces, cluster.stats, launch.patterns
        self.threads = threads = program.registers.threads
        self.everyone = program.everyone(blocks := cluster.copies)
        self.journal, self.poison = cluster.journal, cluster.poison
        self.order = Ordering(self.checker, threads, self.rank, cluster.size)
        self.shared = SharedMemory(self.checker, launch.shared, blocks, f"shared memory of {name}" * self.clustered)
        self.shared.memory.on_unwritten = self._read_unwritten
        self.tmem = TensorMemory(self, launch.wait_before_use, launch.require_fences)
        self.peers = Peers(self)
        self.flags: Flags | None = None
        self.spinning: set[int] = set()
        """The basic blocks that have polled a flag in vain. The next threads to come there are parked."""
        self.local = np.full((blocks, threads, padded(self.kernel.ends["local"])), 0xFF, np.uint8)
        self.mbarriers, self.barriers = MBarriers(self), NamedBarriers(self)
        self.warpgroups = [Warpgroup() for _ in range(WARPGROUPS)]
        self.mma_operands: dict[object, tuple[Row, Row]] = {}
        self.copy_groups, self.bulk_groups = CommitGroups(threads), CommitGroups(threads)
        self.bulk_stores: dict[int, tuple[int, int]] = {}
        """For each thread, the time and the shared offset of its last bulk store."""
        self.register_pool = RegisterPool(self)
        self.live_lanes = self.everyone.lanes.copy()
        self.warp_sync_masks = np.zeros(threads, np.int64)
        self.warp_sync_waiters: list[tuple[Group, Site, int]] = []
        self._idle_steps = 0
        self._visited: set[tuple[int, int, int]] = set()
        self.position = 0
        self._ready = {0: self.everyone}
        self._parked: dict[int, tuple[Group, Callable[[Group], str]]] = {}
        self.polling: set[int] = set()
        """The basic blocks whose parked threads may instead be told that their wait failed."""
        self.timed_out: set[int] = set()

    def _read_unwritten(self, offsets: Indices, site: Site, report: list[str]) -> None:
        self.cluster.read_unwritten(self.shared.data, np.s_[:, offsets], site, report)

    @property
    def pair(self) -> list["Machine"]:
        """The two blocks whose ranks differ in the last bit, the even one first."""
        return self.cluster.blocks[self.rank & ~1 :][:2]

    @property
    def cta_group(self) -> list["Machine"]:
        """The blocks that a `tcgen05` instruction of this one works in."""
        return self.pair if self.program.paired else [self]

    @property
    def can_run(self) -> bool:
        return bool(self._ready)

    def run_until_stuck(self) -> None:
        ready, nodes = self._ready, self.program.nodes
        while ready and not self.cluster.gives_way:
            self.position = position = min(ready)
            group = ready.pop(position)
            if position in self.spinning:
                self.spinning.remove(position)
                self.park(group, lambda _: "a flag in global memory to change")
                continue
            node = nodes[position] or self.program.compile(position, self.checker)
            self._run_steps(node, group)
            self._leave(node, group)

    def _run_steps(self, node: Node, group: Group) -> None:
        for step in node.steps:
            step(self, group)
        # A wave gives up sooner, since its blocks then try again one by one.
        self._idle_steps += (len(node.steps) + 2) * (1 if group.blocks == 1 else 8)
        if self._idle_steps > IDLE_STEP_LIMIT:
            problem = f"it ran {IDLE_STEP_LIMIT} instructions without reaching a new global address"
            self.fail(f"the kernel does not seem to end: {problem}", group, node.site)

    def _run_apart(self, node: Node, group: Group, taken: Mask) -> None:
        """The blocks disagree on a branch. Follow both ways under masks, until they agree where each thread is."""
        masks: dict[int, Mask] = {}
        mask, credit = np.ones_like(taken), _NARROW_STEPS * group.blocks
        while True:
            for position, threads in ((node.following, mask & ~taken), ((*node.targets, node.following)[0], taken)):
                if threads.any():
                    masks[position] = masks[position] | threads if position in masks else threads.copy()
            if all(map(is_uniform, masks.values())):
                break
            position = min(masks)
            node = self._node(position)
            credit += (len(node.steps) + 2) * (8 * int(masks[position].any(1).sum()) - group.blocks)
            if node.block_wide or credit < 0:
                raise DivergenceError(np.hstack(list(masks.values())))
            mask = masks.pop(position)
            self._run_steps(node, group.select(mask) or group)
            taken = mask & node.guard(group) if node.guard else mask
        for position, mask in masks.items():
            self.schedule(position, group.of(group.ids[mask[0]]))

    @property
    def addresses_visited(self) -> int:
        return len(self._visited)

    def time_out(self) -> None:
        """Let the threads that are parked at a try_wait go on, with a failure."""
        self.timed_out = self.polling & self._parked.keys()
        if self.timed_out:
            self.wake()

    def _leave(self, node: Node, group: Group) -> None:
        if node.gate and self.position in self._parked:
            group = group.union(self._parked.pop(self.position)[0])
        if node.guard:
            mask = node.guard(group)
            active = group.select(mask) if node.targets and node.selector is None else group.where(mask)
            if active and active.mask is not None:
                self._run_apart(node, group, mask)
                return
            if active is not group:
                self.schedule(node.following, group if active is None else group.of(group.ids[~mask[0]]))
            if active is None:
                return
            group = active
        if node.gate:
            if passed := node.gate(self, group):
                self.schedule(node.following, passed)
        elif node.selector is not None:
            for choice, part in group.by_value(node.selector[group.index]):
                if choice >= len(node.targets):
                    self.fail(f"a jump table of {len(node.targets)} entries has no entry {choice}", part, node.site)
                self.schedule(node.targets[choice], part)
        else:
            self.schedule(node.targets[0] if node.targets else node.following, group)

    @property
    def node(self) -> Node:
        """The basic block that is running."""
        return self._node(self.position)

    def _node(self, position: int) -> Node:
        return self.program.nodes[position] or self.program.compile(position, self.checker)

    def visit(self, site: Site, low: int, high: int) -> None:
        """Note a global access. Memory is finite, so a block that keeps reaching new addresses will end."""
        if (site.line, low, high) not in self._visited:
            self._visited.add((site.line, low, high))
            self._idle_steps = 0

    def schedule(self, position: int, group: Group) -> None:
        self._ready[position] = group.union(self._ready.get(position))

    def park(self, group: Group, reason: Callable[[Group], str]) -> None:
        """Hold threads at this instruction. They try again when others come to it, and after `wake`."""
        earlier = self._parked.get(self.position)
        self._parked[self.position] = (group.union(earlier[0] if earlier else None), reason)

    def wake(self) -> None:
        for position, (group, _) in self._parked.items():
            self.schedule(position, group)
        self._parked.clear()

    def gather_lanes(self, group: Group, masks: Row | int = 0xFFFFFFFF) -> Group | None:
        """The threads whose fellow lanes in `masks` are all here or have exited. The others are parked."""
        absent = self.live_lanes & ~group.lanes
        if not absent.any():
            return group
        return self._park_some(group, absent[group.ids >> 5] & masks != 0, "the rest of their warp")

    def gather(self, group: Group, size: int) -> Group | None:
        """The whole warps (32) or warpgroups (128) of `group`. The other threads are parked."""
        parts = group.warps if size == 32 else group.warpgroups
        if len(parts) * size == group.size:
            return group
        incomplete = np.bincount(group.ids // size)[group.ids // size] != size
        return self._park_some(
            group, incomplete, f"all {size} threads of their {'warp' if size == 32 else 'warpgroup'}"
        )

    def _park_some(self, group: Group, mask: Row, reason: str) -> Group | None:
        if waiting := group.where(mask):
            self.park(waiting, lambda _: reason)
        return group.where(~mask)

    def exit(self, group: Group) -> None:
        self.live_lanes &= ~group.lanes
        self.barriers.release_complete()
        self.cluster.barrier.release_complete()
        self.release_warp_syncs()
        self.wake()

    def release_warp_syncs(self) -> None:
        """Lanes may meet at different `bar.warp.sync` instructions, if their masks are equal."""
        waiters, self.warp_sync_waiters = self.warp_sync_waiters, []
        everyone: Group | None = None
        for group, _, _ in waiters:
            everyone = group.union(everyone)
        if everyone is None:
            return
        for warp, lanes in everyone.warps:
            for mask, part in lanes.by_value(self.warp_sync_masks[lanes.threads]):
                if not mask & self.live_lanes[warp] & ~part.lanes[warp]:
                    self.order.adopt(part, self.order.release(part))
                    self.warp_sync_masks[part.threads] = 0
        for group, site, resume in waiters:
            still = self.warp_sync_masks[group.threads] != 0
            if waiting := group.where(still):
                self.warp_sync_waiters.append((waiting, site, resume))
            if passed := group.where(~still):
                self.schedule(resume, passed)

    def describe(self, group: Group, site: Site) -> str:
        return f"{self._who(group)}, {self.checker.where(site)}"

    def _who(self, group: Group) -> str:
        return f"{group} of {self.name}" if self.clustered else str(group)

    def fail(self, problem: str, group: Group, site: Site, *details: str) -> NoReturn:
        self.checker.fail(problem, f"by {group} of {self.name}, {self.checker.where(site)}", *details)

    def check_exit(self) -> None:
        checker = self.checker
        for thread, (time, offset) in self.bulk_stores.items():
            if self.order.completed(BULK_READ)[thread] < time:
                checker.fail(
                    f"the block exits while a bulk store may still read {self.shared.memory.describe(offset)}: "
                    "cp.async.bulk.commit_group or wait_group is missing",
                    f"read by {checker.event(self.order.agent(thread, BULK_READ), time)}",
                )
        self.mbarriers.check_exit()
        self.peers.check_exit()
        self.tmem.check_exit()
        self.register_pool.check_exit()

    def describe_waits(self) -> list[str]:
        """Who waits where and for what, for the report of a deadlock."""
        waits = [(group, self._node(at).site, reason(group)) for at, (group, reason) in self._parked.items()]
        waits += self.barriers.waiters()
        waits += [(group, site, "the rest of their warp") for group, site, _ in self.warp_sync_waiters]
        lines = []
        for group, site, reason in sorted(waits, key=lambda wait: wait[0].first):
            lines += [self.describe(group, site), f"  waiting for {reason}"]
        everyone = self.everyone
        if exited := everyone.where(self.live_lanes[everyone.ids >> 5] >> (everyone.ids & 31) & 1 == 0):
            lines.append(f"{self._who(exited)} exited")
        return lines
