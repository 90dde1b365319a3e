"""What a warp does with tensor memory: it moves it to and from registers, and orders those moves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.decoder import Decoder, Step, compiles
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.mma import Fragment, result_fragment
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.ordering import TMEM_LOAD, TMEM_STORE
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.tensor_memory import STRIP, strips


def _each_warp(decoder: Decoder, run: Callable[[Machine, Group], None]) -> Step:
    decoder.ignore("sync", "aligned")

    def step(machine: Machine, group: Group) -> Group | None:
        ready = machine.gather(group, 32)
        for _, warp in ready.warps if ready else ():
            run(machine, warp)
        return ready

    return step


def uniform(machine: Machine, warp: Group, values: Row, what: str, site: Site) -> int:
    (value, _), *others = warp.by_value(values)
    if others:
        machine.fail(f"the threads of a warp must give one {what}, not {value} and {others[0][0]}", warp, site)
    return value


# The registers in one repeat of each shape, and the lane and column that register `r` of thread `t` holds.
_SHAPES: dict[str, tuple[int, Callable[[Row, Row], tuple[Any, Any]]]] = {
    "32x32b": (1, lambda r, t: (t, r)),
    "16x32bx2": (1, lambda r, t: (t % 16, r)),
    "16x64b": (1, lambda r, t: (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r)),
    "16x128b": (2, lambda r, t: (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4)),
    "16x256b": (4, lambda r, t: (t // 4 + r // 2 % 2 * 8, t % 4 * 2 + r % 2 + r // 4 * 8)),
}


@compiles("tcgen05.ld", "tcgen05.st")
def _move(decoder: Decoder) -> Step:
    loads, shape, site = decoder.name == "tcgen05.ld", decoder.choice(*_SHAPES), decoder.site
    each, place = _SHAPES[shape]
    count = each * int(decoder.choice(*(f"x{1 << power}" for power in range(8) if each << power <= 128))[1:])
    lanes, columns = place(np.arange(count)[:, None], np.arange(32))
    height, width, halves = int(lanes.max()) + 1, int(columns.max()) + 1, [0]
    if shape == "16x32bx2":
        halves.append(decoder.integer(1 + loads))
        columns = columns + np.arange(32) // 16 * halves[1]
    fragment = result_fragment(decoder, count) if loads else Fragment(decoder, len(halves), count)
    twin = decoder.twin()
    marks = twin and Fragment(twin, 0 if loads else len(halves), count)
    addresses, mode = decoder.address(int(loads)), f"{decoder.name} {shape}"

    def run(machine: Machine, warp: Group) -> None:
        order, tmem, index = machine.order, machine.tmem, warp.first >> 5
        lane, column = divmod(uniform(machine, warp, addresses(warp), "address", site), 1 << 16)
        own = range(index % 4 * 32, index % 4 * 32 + 32)
        if lane not in own[: 33 - height : STRIP]:
            problem = f"warp {index} reaches only lanes {own[0]} to {own[-1]} of tensor memory, {height} at a time"
            machine.fail(f"{problem}, and cannot start at lane {lane}", warp, site)
        region = strips(tuple(range(lane, lane + height, STRIP)), tuple(column + half for half in halves), width)
        actor = tmem.actor(order.warp_agent(warp, TMEM_LOAD if loads else TMEM_STORE), order.common(warp), warp)
        tmem.check("read" if loads else "write", region, warp, actor, site, machine)
        moves = [(fragment, tmem.words)]
        if marks and machine.poison:
            moves.append((marks, machine.poison.twin(tmem.words)))
        for registers, words in moves:
            if loads:
                registers.write(warp, words[:, lane + lanes, column + columns].swapaxes(0, 1))
            else:
                words[:, lane + lanes, column + columns] = registers.read(warp).swapaxes(0, 1)
        if loads and tmem.wait_before_use:
            tmem.loading.setdefault(index, {}).update(dict.fromkeys(fragment.registers, (site, region)))
        machine.stats.modes.add(mode)

    return _each_warp(decoder, run)


@compiles("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(decoder: Decoder) -> Step:
    role = TMEM_LOAD if decoder.name.endswith("ld") else TMEM_STORE

    def run(machine: Machine, warp: Group) -> None:
        machine.order.learn(warp, machine.order.warp_agent(warp, role), machine.checker.now)
        if role == TMEM_LOAD:
            machine.tmem.loading.pop(warp.first >> 5, None)

    return _each_warp(decoder, run)


@compiles("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def _fence(decoder: Decoder) -> Step:
    """These wait for nothing. Triton hands tensor memory between threads without them, so a launch must ask."""

    def step(machine: Machine, group: Group) -> None:
        if (fences := machine.tmem.fences) and "before" in decoder.name:
            fences.before(group, decoder.site)
        elif fences:
            fences.after(group)

    return step
