"""The cluster's barrier, and the ways to name another block: by its address or in a multicast's mask."""

from collections.abc import Callable

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, compiles
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.linker import RANK_SHIFT
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.spaces import WINDOWS

_NO_RANK = 255


@compiles("barrier.cluster")
def _barrier(decoder: Decoder) -> Step:
    arrives, aligned = decoder.choice("arrive", "wait") == "arrive", decoder.flag("aligned")
    relaxed = decoder.option(*(("release", "relaxed") if arrives else ("acquire",))) == "relaxed"

    def step(machine: Machine, group: Group) -> Group | None:
        ready = machine.gather_lanes(group) if aligned else group
        if ready and arrives:
            machine.cluster.barrier.arrive(machine, ready, relaxed, decoder.site)
            return ready
        return ready and machine.cluster.barrier.wait(machine, ready)

    return step


def _shared_addresses(decoder: Decoder) -> tuple[int, Callable[[Group], Row]]:
    """The start of the window that the second operand should be in, and a function that gives it within that."""
    window, address = 0 if decoder.flag("shared::cluster") else WINDOWS["shared"], decoder.address(1)
    return window, lambda group: address(group) - window


@compiles("mapa")
def _map_to_block(decoder: Decoder) -> Step:
    """A bad rank or address is only an error once the result is used: NVRTC lifts such code out of its condition."""
    (window, addresses), result, ranks = _shared_addresses(decoder), decoder.result(), decoder.source(2, "u32")

    def step(machine: Machine, group: Group) -> None:
        at = addresses(group)
        rank = np.where(at >> 32 == 0, np.minimum(ranks[group.index], _NO_RANK), _NO_RANK).astype(np.int64)
        result[group.index] = window + (rank << RANK_SHIFT) + at % (1 << RANK_SHIFT)

    return step


@compiles("getctarank")
def _rank_of_address(decoder: Decoder) -> Step:
    (_, addresses), result = _shared_addresses(decoder), decoder.result(0, "u32")

    def step(machine: Machine, group: Group) -> None:
        at = addresses(group)
        result[group.index] = np.where(at >> 32 == 0, at >> RANK_SHIFT, _NO_RANK)

    return step


def multicast(decoder: Decoder, operand: int) -> Callable[[Machine, Group, Machine], list[Machine]]:
    """A function that gives the blocks in a thread's mask, or without `.multicast::cluster`, the one it addressed."""
    if not decoder.flag("multicast::cluster"):
        return lambda machine, thread, addressed: [addressed]
    masks = decoder.source(operand, "b16")

    def receivers(machine: Machine, thread: Group, addressed: Machine) -> list[Machine]:
        mask, blocks = thread.value(masks), machine.cluster.blocks
        if not 0 < mask < 1 << len(blocks):
            problem = (
                f"the multicast mask {mask:#b} must name some of the cluster's {len(blocks)} blocks, and no others"
            )
            machine.fail(problem, thread, decoder.site)
        return [block for block in blocks if mask >> block.rank & 1]

    return receivers
