"""Allocating and freeing tensor memory, which one warp does for a block, or one warp of each for a pair.

The first warp of a pair may or may not wait for the second. Here it waits, which finds the deadlocks, and learns
nothing from the meeting, which finds the races.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tilemlir.sim.checker import Actor, span
from tilemlir.sim.ptx.access import Access, require_alignment
from tilemlir.sim.ptx.decoder import Decoder, Step, compiles
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.tcgen05 import uniform
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.ordering import CLOCK, CLUSTER_BARRIER, TMEM_ALLOCATOR, heard
from tilemlir.sim.ptx.spaces import WINDOWS
from tilemlir.sim.ptx.tensor_memory import Request

_Operands = Callable[[Machine, Group], tuple[int, ...]]


def _saying(reason: str) -> Callable[[Group], str]:
    return lambda _: reason


def _collective(decoder: Decoder, operands: _Operands, perform: Callable[[Sequence[Request]], str | None]) -> Step:
    """`perform` is given a request from each block, and says what they must wait for, if anything."""
    decoder.choice("cta_group::1", "cta_group::2")
    decoder.ignore("sync", "aligned")
    name, site = decoder.name, decoder.site

    def attempt(machine: Machine, index: int, warp: Group) -> str | None:
        key, waiting, blocks = (name, index), machine.tmem.requests, machine.cta_group
        if key in waiting and waiting[key] is None:
            del waiting[key]
            return None
        if len(blocks) > 1 and not heard(machine.order.common(warp))[CLUSTER_BARRIER]:
            problem = f"{name} before the other block of the pair is known to have started"
            machine.fail(f"{problem}: no barrier.cluster.wait is ordered before it", warp, site)
        own = waiting[key] = Request(machine, warp, site, operands(machine, warp))
        requests = []
        for block in blocks:
            if not (request := block.tmem.requests.get(key)):
                return f"warp {index} of {block.name} to run {name} too"
            if request.operands != own.operands:
                problem = f"the blocks of a pair must give {name} one address and one count, not {own.operands} and"
                machine.fail(f"{problem} {request.operands}", warp, site, block.describe(request.warp, request.site))
            requests.append(request)
        if lacking := perform(requests):
            return lacking
        for block in blocks:
            if block is not machine:
                block.tmem.requests[key] = None
                block.wake()
        del waiting[key]
        return None

    def step(machine: Machine, group: Group) -> Group | None:
        ready, passed = machine.gather(group, 32), None
        for index, warp in ready.warps if ready else ():
            if lacking := attempt(machine, index, warp):
                machine.park(warp, _saying(lacking))
            else:
                passed = warp.union(passed)
        return passed

    return step


@compiles("tcgen05.alloc")
def _allocate(decoder: Decoder) -> Step:
    window = 0 if decoder.flag("shared::cta") else WINDOWS["shared"]
    address, counts, site = decoder.address(0), decoder.source(1, "u32"), decoder.site

    def operands(machine: Machine, warp: Group) -> tuple[int, int]:
        columns, targets = uniform(machine, warp, counts[warp.index], "column count", site), address(warp) - window
        _, offset = machine.peers.resolve(uniform(machine, warp, targets, "address", site), warp, site, False)
        require_alignment(machine, Access("write", "shared", 4, site), warp, targets, 4)
        return offset, columns

    def perform(requests: Sequence[Request]) -> str | None:
        for machine, warp, site, (offset, columns) in requests:
            # The blocks of a pair always hold the same columns, so the first has room if the second has.
            first = machine.tmem.allocate(columns, warp, site)
            if first is None:
                return f"{columns} free columns of tensor memory"
            order, agent = machine.order, machine.order.warp_agent(warp, TMEM_ALLOCATOR)
            machine.shared.check("write", span(offset, 4), warp, Actor(agent, order.release(warp)[CLOCK]), site)
            machine.shared.data.view(np.uint32)[:, offset // 4] = first
            if machine.poison:
                machine.poison.twin(machine.shared.data)[:, offset : offset + 4] = 0
            order.learn(warp, agent, machine.checker.now)
        return None

    return _collective(decoder, operands, perform)


@compiles("tcgen05.relinquish_alloc_permit")
def _relinquish(decoder: Decoder) -> Step:
    def perform(requests: Sequence[Request]) -> None:
        for machine, warp, site, _ in requests:
            machine.tmem.relinquish(warp, site)

    return _collective(decoder, lambda machine, warp: (), perform)


@compiles("tcgen05.dealloc")
def _free(decoder: Decoder) -> Step:
    rows = {"address": decoder.source(0, "u32"), "column count": decoder.source(1, "u32")}

    def operands(machine: Machine, warp: Group) -> tuple[int, ...]:
        return tuple(uniform(machine, warp, row[warp.index], what, decoder.site) for what, row in rows.items())

    def perform(requests: Sequence[Request]) -> None:
        for machine, warp, site, (address, columns) in requests:
            machine.tmem.free(address, columns, warp, site, requests)

    return _collective(decoder, operands, perform)
