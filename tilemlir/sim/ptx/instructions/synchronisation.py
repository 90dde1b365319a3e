"""Barriers, mbarriers, fences, the register pool, and the ways for a thread to end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.ptx.barriers import Arrival
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles, nothing
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.loads import SCOPES, SHARED
from tilemlir.sim.ptx.instructions.warps import member_masks
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Name
from tilemlir.sim.ptx.ordering import CLOCK, CP_ASYNC, FENCED_GLOBAL
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.spaces import WINDOWS


@compiles("exit")
def _exit(decoder: Decoder) -> Step:
    return lambda machine, group: machine.exit(group)


@compiles("trap")
def _trap(decoder: Decoder) -> Step:
    return lambda machine, group: machine.fail("the kernel trapped", group, decoder.site)


@compiles("bar", "barrier")
def _barrier(decoder: Decoder) -> Step:
    decoder.ignore("cta", "aligned")
    action = decoder.choice("sync", "arrive", "red")
    reduces = int(action == "red")
    numbers = decoder.source(reduces, "u32")
    counts = decoder.source(reduces + 1, "u32") if len(decoder.operands) > 1 + 2 * reduces else None
    if reduces:
        combine: Callable[..., Any] = np.count_nonzero
        if (name := decoder.choice("popc", "and", "or")) != "popc":
            combine = np.all if name == "and" else np.any
        result, (truth, negated) = decoder.result(), decoder.predicate(len(decoder.operands) - 1)

    def deliver(group: Group, votes: Row) -> None:
        result[group.index] = combine(votes, axis=1, keepdims=True)

    def step(machine: Machine, group: Group) -> Group | None:
        ready = machine.gather_lanes(group)
        for number, part in ready.by_value(numbers[ready.index]) if ready else ():
            arrival = Arrival(part, decoder.site, None if action == "arrive" else machine.node.following)
            if reduces:
                arrival.votes, arrival.deliver = truth[part.index] ^ negated, deliver
            machine.barriers.arrive(number, None if counts is None else part.value(counts), arrival)
        return ready if action == "arrive" else None

    return step


@compiles("bar.warp.sync")
def _warp_barrier(decoder: Decoder) -> Step:
    masks = decoder.source(0, "b32")

    def step(machine: Machine, group: Group) -> None:
        machine.warp_sync_masks[group.threads] = member_masks(machine, decoder, masks, group)
        machine.warp_sync_waiters.append((group, decoder.site, machine.node.following))
        machine.release_warp_syncs()

    return step


@compiles("fence.proxy.async")
def _proxy_fence(decoder: Decoder) -> Step:
    space = decoder.option("global", *SHARED)

    def step(machine: Machine, group: Group) -> None:
        order = machine.order
        shared = order.fenced_in_cluster if space in ("", "shared::cluster") else (order.fenced_shared,)
        order.fence(group, shared * (space != "global") + (FENCED_GLOBAL,) * (space in ("", "global")))

    return step


@compiles("fence", "membar")
def _memory_fence(decoder: Decoder) -> Step:
    """These order nothing by themselves, but make a relaxed arrival or a flag do so."""
    only_inits, releases, acquires = (
        decoder.flag("mbarrier_init"),
        not decoder.flag("acquire"),
        not decoder.flag("release"),
    )
    decoder.ignore("sc", "acq_rel")
    scope = decoder.choice("gl", *SCOPES)
    if scope == "cta":
        return nothing

    def step(machine: Machine, group: Group) -> None:
        if machine.flags and scope != "cluster":
            machine.flags.fence(group, acquires, releases, decoder.site)
        if releases and machine.program.arrives_relaxed:
            released = machine.mbarriers.initialised_by(group) if only_inits else machine.order.release(group)
            machine.cluster.barrier.fence(machine, group, released)

    return step


@compiles("griddepcontrol.wait", "griddepcontrol.launch_dependents")
def _grid_dependency(decoder: Decoder) -> Step:
    return nothing


def by_mbarrier(
    decoder: Decoder, operand: int, remote: bool = False
) -> Callable[[Machine, Group], list[tuple[Machine, int, Group]]]:
    """A function that splits a group by the block and offset of the mbarrier that each thread names.

    With `remote` the instruction has a form that reaches other blocks.
    """
    decoder.ignore("cta", "cluster")
    space, address, site = decoder.option(*SHARED), decoder.address(operand), decoder.site
    window, remote = 0 if space else WINDOWS["shared"], remote and space in ("", "shared::cluster")
    return lambda machine, group: [
        (*machine.peers.resolve(at - window, part, site, remote), part) for at, part in group.by_value(address(group))
    ]


@compiles("mbarrier.init")
def _init(decoder: Decoder) -> Step:
    split, counts = by_mbarrier(decoder, 0), decoder.source(1, "u32")

    def step(machine: Machine, group: Group) -> None:
        for _, offset, part in split(machine, group):
            machine.mbarriers.init(offset, part.value(counts), part, decoder.site)

    return step


@compiles("mbarrier.inval")
def _invalidate(decoder: Decoder) -> Step:
    split = by_mbarrier(decoder, 0)

    def step(machine: Machine, group: Group) -> None:
        for home, offset, part in split(machine, group):
            barrier = machine.mbarriers.get(home, offset, part, decoder.site)
            machine.peers.check_invalidation(barrier.agent, part, decoder.site)
            machine.mbarriers.invalidate(barrier)

    return step


@compiles("mbarrier.expect_tx")
def _expect(decoder: Decoder) -> Step:
    decoder.ignore("relaxed")
    split, sizes = by_mbarrier(decoder, 0, remote=True), decoder.source(1, "u32")

    def step(machine: Machine, group: Group) -> None:
        for home, offset, part in split(machine, group):
            barrier = machine.mbarriers.get(home, offset, part, decoder.site)
            if machine.clustered:
                machine.mbarriers.require_phase(barrier, "an expect_tx", part, decoder.site)
            machine.mbarriers.expect(barrier, int(part.same(sizes[part.index]).sum()), part, decoder.site)

    return step


@compiles("mbarrier.arrive")
def _arrive(decoder: Decoder) -> Step:
    decoder.ignore("release")
    wide, token, expects = decoder.flag("cluster"), decoder.result(0, "b64"), decoder.flag("expect_tx")
    split = by_mbarrier(decoder, 1, remote=decoder.operand(0) == Name("_"))
    amounts = decoder.source(2, "u32") if len(decoder.operands) > 2 else decoder.registers.constant(1, 4)

    def step(machine: Machine, group: Group) -> None:
        for home, offset, part in split(machine, group):
            barrier = machine.mbarriers.get(home, offset, part, decoder.site)
            total = int(part.same(amounts[part.index]).sum())
            token[part.index] = barrier.phase
            count, size = (part.size, total) if expects else (total, 0)
            machine.mbarriers.arrive(barrier, part, count, machine.order.release(part), decoder.site, size, wide)

    return step


@compiles("cp.async.mbarrier.arrive")
def _arrive_after_copies(decoder: Decoder) -> Step:
    split, counted = by_mbarrier(decoder, 0), decoder.flag("noinc")

    def step(machine: Machine, group: Group) -> None:
        for home, offset, part in split(machine, group):
            # It tracks the threads' copies, and does not release their ordinary stores.
            released = machine.order.known(part).copy()
            released[CLOCK, machine.order.agents(part, CP_ASYNC)] = machine.checker.now
            barrier = machine.mbarriers.get(home, offset, part, decoder.site)
            machine.mbarriers.arrive(barrier, part, part.size * counted, released, decoder.site)

    return step


@compiles("mbarrier.try_wait", "mbarrier.test_wait")
def _wait(decoder: Decoder) -> Step:
    decoder.ignore("acquire")
    wide, split, result = decoder.flag("cluster"), by_mbarrier(decoder, 1), decoder.result(0, "pred")
    phases = decoder.source(2, "u32" if decoder.flag("parity") else "b64")

    def step(machine: Machine, group: Group) -> Group | None:
        result[group.index] = False
        for home, offset, part in split(machine, group):
            barrier = machine.mbarriers.find(home, offset, part, decoder.site)
            if barrier and (passed := part.where(phases[part.index] & 1 != barrier.phase & 1)):
                machine.mbarriers.observe(barrier, passed, decoder.site, wide)
                result[passed.index] = True
        if machine.position in machine.timed_out:
            machine.timed_out.remove(machine.position)
            return group
        if waiting := group.where(~result[group.index]):
            machine.polling.add(machine.position)
            state = machine.mbarriers.state
            machine.park(waiting, lambda stuck: " and ".join(state(at) for _, at, _ in split(machine, stuck)))
        return group.where(result[group.index])

    return step


@compiles("setmaxnreg")
def _set_register_count(decoder: Decoder) -> Step:
    decoder.ignore("sync", "aligned")
    raises, wanted = decoder.choice("inc", "dec") == "inc", decoder.integer(0)
    if not 24 <= wanted <= 256 or wanted % 8:
        raise UnsupportedError(f"the count must be a multiple of 8 from 24 to 256, not {wanted}")

    def step(machine: Machine, group: Group) -> Group | None:
        ready, passed = machine.gather(group, 32), None
        for _, warp in ready.warps if ready else ():
            if machine.register_pool.request(warp, wanted, raises, decoder.site):
                passed = warp.union(passed)
        return passed

    return step
