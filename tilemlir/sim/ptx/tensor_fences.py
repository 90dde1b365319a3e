"""The two `tcgen05.fence` instructions, for a launch that holds a kernel to the ISA's patterns (9.7.16.6.4).

A warp's loads and stores, once waited for, are passed on only by a later `before_thread_sync` or `commit`. A load, a
store or an mma knows of mmas and of other warps' work only what its thread knew at its last `after_thread_sync`.

That is off by default, since Triton emits no such fence.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from tilemlir.sim.checker import Actor, Clock, Site
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.ordering import CLOCK, TMEM_ALLOCATOR, TMEM_LOAD, TMEM_STORE, Ordering, heard

PassedOn = dict[int, list[tuple[int, Clock]]]
"""For each warp's allocating agent: the time of each fence, and the warp's loads and stores that it covers."""


class TensorFences:
    def __init__(self, order: Ordering, passed_on: PassedOn) -> None:
        self._order, self._passed_on = order, passed_on
        self._at_last_fence = [order.nothing[CLOCK]] * order.threads

    def before(self, group: Group, site: Site) -> None:
        """The fence is an event of the warp's one synchronous agent, so barriers carry the news of it."""
        order = self._order
        for view, threads in order.views(group):
            for _, warp in threads.warps:
                agent, time = order.warp_agent(warp, TMEM_ALLOCATOR), order.checker.tick(site)
                covered, moves = order.checker.clock(), self._moves(warp)
                covered[moves] = view[CLOCK, moves]
                self._passed_on.setdefault(agent, []).append((time, covered))
                order.learn(warp, agent, time)

    def after(self, group: Group) -> None:
        for view, threads in self._order.views(group):
            clock = self._fenced(heard(view))
            for thread in threads.ids.tolist():
                self._at_last_fence[thread] = clock

    def restrict(self, actor: Actor, group: Group) -> Actor:
        """`actor`, an instruction of `group`, without what it knows only by way of a missing fence."""
        whole, moves = actor.clock, self._moves(group)
        clocks = {id(clock): clock for clock in map(self._at_last_fence.__getitem__, group.ids.tolist())}
        clock = reduce(np.minimum, clocks.values()).copy()
        clock[moves] = whole[moves]
        clock[self._order.agents(group)] = self._order.checker.now

        def explain(agent: int, time: int) -> str:
            if whole[agent] < time:
                return ""
            side = "before" if self._fenced(whole)[agent] < time else "after"
            return f"the threads do synchronise, but tcgen05.fence::{side}_thread_sync is missing"

        return replace(actor, clock=clock, explain=explain)

    def _moves(self, warp: Group) -> list[int]:
        return [self._order.warp_agent(warp, role) for role in (TMEM_LOAD, TMEM_STORE)]

    def _fenced(self, clock: Clock) -> Clock:
        """`clock` without the loads and stores that no fence has passed on."""
        fenced = self._order.without_tensor_moves(clock)
        for agent, fences in self._passed_on.items():
            if known := [covered for time, covered in fences if time <= clock[agent]]:
                np.maximum(fenced, np.maximum.reduce(known), out=fenced)
        return fenced
