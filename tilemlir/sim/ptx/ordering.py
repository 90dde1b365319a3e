"""What each thread of a block knows to have happened.

Threads that synchronised together share one *view*, so the cost of a barrier is that of one clock and not of one per
thread. A view has three rows: the clock; what has been fenced for the async proxy in shared memory; the same in
global memory. What a thread alone knows (its own accesses, its own waited-for copies) is kept apart in `private`, and
enters a view when the thread releases.

In a cluster the clocks cover the agents of every block, and a view has a fourth row for what was only *heard*: passed
on from another block by an mbarrier whose scope is too narrow to order memory. That still tells which phases have
ended, and lets a bulk copy overwrite what was read, which is all that CUTLASS's multicast pipeline takes from it.
It orders tensor memory too, for which the ISA asks only for an order of execution.
Further rows say what has been fenced in the shared memory of each block but the first.
"""

from dataclasses import replace
from functools import lru_cache, partial, reduce

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import COPY_SHIFT, Actor, Checker, Clock, join
from tilemlir.sim.ptx.groups import Group

View = NDArray[np.int32]
CLOCK, _FENCED_SHARED, FENCED_GLOBAL, HEARD = range(4)
THREAD, CP_ASYNC, BULK_READ, BULK_WRITE = range(4)
"""The agents that each thread has."""
TMEM_ALLOCATOR, TMEM_LOAD, TMEM_STORE = range(3)
"""The agents that each warp has."""
MULTIPLIER, COPIER, SCALE_READER = range(3)
"""The agents that each thread has once it issues a `tcgen05.mma` or a `tcgen05.cp`."""
WARPS, WARPGROUPS, NAMED_BARRIERS, MBARRIERS, ISSUERS = 32, 8, 16, 256, 32


def agent_names(threads: int) -> list[str]:
    owned = ("thread {}", "a copy of thread {}", "a bulk copy of thread {}", "a bulk copy of thread {}")
    return [
        *(pattern.format(thread) for pattern in owned for thread in range(threads)),
        *(f"the tensor cores of warpgroup {index}" for index in range(WARPGROUPS)),
        *(f"barrier {index}" for index in range(NAMED_BARRIERS)),
        *(["a bulk copy"] * MBARRIERS),
        *(f"{work}warp {warp}" for work in ("", "a load of ", "a store of ") for warp in range(WARPS)),
        *(["the tensor cores"] * 3 * ISSUERS),
        *(f"warp {warp}" for warp in range(WARPS)),
        "the cluster's barrier",
    ]


PROXY_FENCE = "fence.proxy.async"
CLUSTER_BARRIER = -1
"""The one agent that all blocks of a cluster share."""


def heard(view: View) -> Clock:
    """All that is known to have happened, whether or not its effect on memory is visible."""
    return join(view[CLOCK], view[HEARD]) if len(view) > HEARD else view[CLOCK]


def hearsay(view: View, fenced: int | None = None) -> View:
    """What is left of `view` when it reaches another block by too narrow a scope. The row `fenced` stays."""
    weakened = np.zeros_like(view)
    if fenced is not None:
        weakened[fenced] = view[fenced]
    weakened[HEARD] = heard(view)
    return weakened


def in_blocks(actor: Actor, blocks: NDArray[np.intp], shape: tuple[int, ...]) -> Actor:
    """`actor` in global memory, where the blocks of a wave must be told apart. Its agents are broadcast to `shape`."""
    agents = np.empty(shape, np.int32)
    np.add(blocks[:, None] << COPY_SHIFT, actor.agent, out=agents, casting="unsafe")
    return replace(actor, agent=agents.ravel(), copied=True)


def _explain_scope(view: View, agent: int, time: int) -> str:
    if view[CLOCK, agent] < time <= view[HEARD, agent]:
        return (
            "an mbarrier lies between them, but orders the memory of two blocks only if arrival and wait are .cluster"
        )
    return ""


@lru_cache(maxsize=32)
def _owners(agents: int, first: int, threads: int) -> NDArray[np.intp]:
    """For the agents of one block's threads, the thread's own; for any other agent, itself."""
    owners = np.arange(agents)
    owners[first : first + 4 * threads] = np.tile(owners[first : first + threads], 4)
    return owners


class Ordering:
    def __init__(self, checker: Checker, threads: int, rank: int, blocks: int) -> None:
        self.checker, self.threads, self._blocks = checker, threads, blocks
        agents = len(checker.agents)
        self.first_thread = first = agents // blocks * rank
        self.first_warpgroup = first + 4 * threads
        self.first_named_barrier = self.first_warpgroup + WARPGROUPS
        self.first_mbarrier = self.first_named_barrier + NAMED_BARRIERS
        self._first_warp = self.first_mbarrier + MBARRIERS
        self.first_issuer = self._first_warp + 3 * WARPS
        self.first_acquirer = self.first_issuer + 3 * ISSUERS
        self._acquirers = [
            slice(start, start + WARPS) for start in range(self.first_acquirer - first, agents, agents // blocks)
        ]
        self._tensor_moves = slice(self._first_warp + TMEM_LOAD * WARPS - first, self.first_issuer - first)
        self.fenced_in_cluster = (_FENCED_SHARED, *range(HEARD + 1, HEARD + blocks))
        self.fenced_shared = self.fenced_in_cluster[rank]
        self.nothing: View = np.zeros((HEARD + blocks * (blocks > 1), agents), np.int32)
        self._views = {0: self.nothing}
        self._next_view, self._sweep_at = 1, 16
        self._view_of = np.zeros(threads, np.intp)
        self._generic = [slice(start, start + 2 * threads) for start in range(0, agents, agents // blocks)]
        self._owned = slice(first, self.first_warpgroup)
        self._owners = _owners(agents, first, threads)
        self._private = checker.clock()
        self._private[first : first + threads] = np.iinfo(np.int32).max
        self._actors: dict[tuple[Group, int], Actor] = {}

    def agent(self, thread: int, role: int = THREAD) -> int:
        return self.first_thread + role * self.threads + thread

    def agents(self, group: Group, role: int = THREAD) -> NDArray[np.intp]:
        return group.ids + (self.first_thread + role * self.threads)

    def warp_agent(self, warp: Group, role: int) -> int:
        return self._first_warp + role * WARPS + warp.first // 32

    def actor(self, group: Group, role: int = THREAD) -> Actor:
        """The threads of `group`, or their copies, as they access memory through the generic proxy."""
        actor = self._actors.get((group, role))
        if actor is None:
            parts = self.views(group)
            clock, rows = parts[0][0][CLOCK], None
            if len(parts) > 1:
                clock, row_of = np.stack([view[CLOCK] for view, _ in parts]), np.zeros(len(self._owners), np.intp)
                for row, (_, part) in enumerate(parts):
                    row_of[self.agents(part)] = row
                rows = row_of[self._owners]
            actor = Actor(self.agents(group, role), clock, rows=rows, private=(self._owners, self._private))
            if self._blocks > 1:
                actor.explain = lambda agent, time: _explain_scope(self.common(group), agent, time)
            self._actors[group, role] = actor
        return actor

    def global_actor(self, group: Group, role: int) -> Actor:
        """The same with an agent for each thread of each block that takes part."""
        whole = group.of(group.ids)
        actor = self._actors.get((whole, ~role))
        if actor is None:
            actor = in_blocks(self.actor(whole, role), np.arange(group.blocks), (group.blocks, group.size))
            self._actors[whole, ~role] = actor
        return actor if group.mask is None else replace(actor, agent=np.asarray(actor.agent)[group.mask.ravel()])

    def async_actor(self, agent: int, view: View, fenced: int, by_hearsay: bool = False) -> Actor:
        """An agent of the async proxy, which sees a generic write only after a proxy fence.

        A copy that overwrites shared memory goes `by_hearsay`, as does the partner's half of a pair's mma.
        """
        clock = heard(view) if by_hearsay else view[CLOCK]
        visible = clock.copy()
        for generic in self._generic + self._acquirers:
            np.minimum(visible[generic], view[fenced, generic], out=visible[generic])
        explain = partial(_explain_scope, view) if self._blocks > 1 else None
        return Actor(agent, clock, visible=visible, fence=PROXY_FENCE, explain=explain)

    def views(self, group: Group) -> list[tuple[View, Group]]:
        return [(self._views[key], part) for key, part in group.by_value(self._view_of[group.threads])]

    def common(self, group: Group) -> View:
        """What every thread of `group` knows."""
        return reduce(np.minimum, [view for view, _ in self.views(group)])

    def known(self, group: Group) -> View:
        """What any thread of `group` has learnt from others."""
        return reduce(np.maximum, [view for view, _ in self.views(group)])

    def release(self, group: Group) -> View:
        """All that the threads of `group` have done or know."""
        view = self.known(group).copy()
        self._publish(view[CLOCK], group)
        return view

    def phases_known(self, group: Group) -> View:
        """Only which phases of mbarriers `group` knows to have ended, as hearsay."""
        view = self.nothing.copy()
        if self._blocks > 1:
            first = self.first_mbarrier - self.first_thread
            mbarriers = np.s_[:, first : first + MBARRIERS]
            known = heard(self.known(group)).reshape(self._blocks, -1)
            view[HEARD].reshape(self._blocks, -1)[mbarriers] = known[mbarriers]
        return view

    def without_tensor_moves(self, clock: Clock) -> Clock:
        """`clock` without the loads and stores of any block's tensor memory."""
        rest = clock.copy()
        rest.reshape(self._blocks, -1)[:, self._tensor_moves] = 0
        return rest

    def from_partner(self, released: View) -> View:
        """What this block can rely on when the other of its pair reports that their common work is complete.

        Half of that work ran here, so no scope is needed but for what other blocks' threads have read and written.
        """
        view, own = self.nothing.copy(), self._owned
        known = view[CLOCK] = heard(released)
        for generic in self._generic + self._acquirers:
            view[CLOCK, generic] = 0
        view[CLOCK, own] = known[own]
        return view

    def acquire(self, group: Group, released: View) -> None:
        for view, part in self.views(group):
            self.adopt(part, np.maximum(view, released))

    def adopt(self, group: Group, view: View) -> None:
        """Give `group` a view that already holds all that it knew."""
        self._views[self._next_view] = view
        self._view_of[group.threads] = self._next_view
        self._next_view += 1
        self._actors.clear()
        if len(self._views) > self._sweep_at:
            self._views = {key: self._views[key] for key in np.unique(self._view_of).tolist()}
            self._sweep_at = 16 + 2 * len(self._views)

    def learn(self, group: Group, agent: int, time: int) -> None:
        """Every thread of `group` finds that the work of `agent` up to `time` is complete."""
        for view, part in self.views(group):
            if view[CLOCK, agent] < time:
                later = view.copy()
                later[CLOCK, agent] = time
                self.adopt(part, later)

    def learn_privately(self, group: Group, role: int, times: NDArray[np.int32]) -> None:
        """Each thread finds that its own copies up to its entry of `times` are complete."""
        agents = self.agents(group, role)
        # Accesses whose check is put off hold the old one.
        self._private = self._private.copy()
        self._private[agents] = np.maximum(self._private[agents], times)
        self._actors.clear()

    def completed(self, role: int) -> Clock:
        """For each thread, the time up to which it has waited for its copies."""
        return self._private[self.agent(0, role) : self.agent(self.threads, role)]

    def fence(self, group: Group, rows: tuple[int, ...]) -> None:
        for view, part in self.views(group):
            clock, later = view[CLOCK].copy(), view.copy()
            self._publish(clock, part)
            for row in rows:
                np.maximum(later[row], clock, out=later[row])
            self.adopt(part, later)

    def _publish(self, clock: Clock, group: Group) -> None:
        owned, private = (whole[self._owned].reshape(4, -1) for whole in (clock, self._private))
        index = group.threads
        owned[:, index] = np.maximum(owned[:, index], np.minimum(private[:, index], self.checker.now))


class CommitGroups:
    """The times at which each thread last committed a group of copies."""

    DEPTH = 64

    def __init__(self, threads: int) -> None:
        self._times = np.zeros((threads, self.DEPTH), np.int32)
        self._count = np.zeros(threads, np.intp)

    def commit(self, group: Group, time: int) -> None:
        self._times[group.ids, self._count[group.threads] % self.DEPTH] = time
        self._count[group.threads] += 1

    def all_but(self, group: Group, newest: int) -> NDArray[np.int32]:
        """For each thread, the time that ends all its groups but the `newest` ones."""
        return self._times[group.ids, (self._count[group.threads] - 1 - newest) % self.DEPTH]
