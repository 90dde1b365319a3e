"""The unit flags, by which Mmad hands each fractal of L0C to Fixpipe and gets it back.

With a `unitFlag` of 2 or 3, Mmad waits until a fractal's flag is clear and Fixpipe until it is set; 3 then flips it.
The rest of the other instruction may still be running, so passing a flag orders the accesses to that fractal alone.
"""

from collections.abc import Sequence

from tilemlir.sim.ascend.arch import RESULT_FRACTAL
from tilemlir.sim.ascend.calls import Fault
from tilemlir.sim.ascend.core import Blocked, Core, UnitFlag
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import Clock, join

OFF, KEEP, FLIP = 0, 2, 3
"""The values of unitFlag."""


def _place(core: Core, fractal: int) -> str:
    return core.memory("l0c")[1].describe(fractal * RESULT_FRACTAL)


def _is_set(core: Core, fractal: int) -> bool:
    return fractal in core.unit_flags and core.unit_flags[fractal].readable


def _awaited(core: Core, fractal: int, readable: bool) -> str:
    place, flag, mmad = _place(core, fractal), core.unit_flags.get(fractal), core.last_mmads.get(fractal)
    if flag and not readable:
        return f"a Fixpipe with unitFlag 3 on {place}, whose flag line {flag.call.site.line} set"
    if mmad is None:
        cause = "which no Mmad has written"
    elif flag and mmad["unitFlag"] == FLIP:
        cause = f"whose flag line {flag.call.site.line} cleared"
    else:
        cause = f"whose last Mmad, at line {mmad.site.line}, has unitFlag {mmad['unitFlag']}"
    return f"an Mmad with unitFlag 3 on {place}, {cause}"


def wait(step: Step, fractals: Sequence[int], readable: bool) -> list[tuple[list[int], Clock]]:
    """The fractals in groups, each with what the instruction knows of it once its flags let the instruction in."""
    core, mode, clock = step.core, step.call["unitFlag"], step.pipe.clock
    if mode not in (OFF, KEEP, FLIP):
        raise Fault(f"unitFlag is {mode}, but must be 0, 2 or 3")
    if mode == OFF:
        return [(list(fractals), clock)]
    groups: dict[int, tuple[list[int], Clock]] = {}
    for fractal in fractals:
        if _is_set(core, fractal) != readable:
            raise Blocked(_awaited(core, fractal, readable))
        flag = core.unit_flags.get(fractal)
        if id(flag) not in groups:
            groups[id(flag)] = [], join(clock, flag.clock) if flag else clock
        groups[id(flag)][0].append(fractal)
    return list(groups.values())


def require_agreement(step: Step, fractals: Sequence[int], reads: bool) -> None:
    """The Mmads and Fixpipes of one result all use the flags, or none does."""
    core, mode = step.core, step.call["unitFlag"]
    for fractal in fractals:
        mmad = core.last_mmads.get(fractal)
        if mmad and bool(mmad["unitFlag"]) != bool(mode) and (reads or _is_set(core, fractal)):
            raise Fault(
                f"unitFlag is {mode}, but the Mmad at line {mmad.site.line} wrote {_place(core, fractal)} with "
                f"unitFlag {mmad['unitFlag']}: it must be 0 in all the calls on one result, or in none"
            )


def flip(step: Step, fractals: Sequence[int], readable: bool, clock: Clock) -> None:
    core = step.core
    if step.call["unitFlag"] != FLIP:
        return
    if readable and core.unit_flags_cleared:
        clearing, time = core.unit_flags_cleared
        if clock[core.pipes["FIX"].agent] < time:
            raise Fault(
                f"the unit flag of {_place(core, fractals[0])} can be lost: "
                f"nothing orders this Mmad after the {clearing.name} at line {clearing.site.line}"
            )
    flag = UnitFlag(readable, core.checker.signal(clock, step.pipe.agent), step.call)
    core.unit_flags.update(dict.fromkeys(fractals, flag))


def clear_all(step: Step) -> None:
    """SetFixPipeConfig, for results that Fixpipe has read only in part."""
    core, call = step.core, step.call
    if not call["isUnitFlag"]:
        raise Fault("isUnitFlag must be true: the model takes scales only as Fixpipe's cbufWorkspace")
    core.unit_flags_cleared = call, core.checker.tick(call.site)
    cleared, cube = UnitFlag(False, core.completed(step.pipe), call), core.pipes["M"].agent
    for fractal, flag in core.unit_flags.items():
        if flag.readable:
            if step.pipe.clock[cube] < flag.clock[cube]:
                raise Fault(
                    f"the unit flag of {_place(core, fractal)} can stay set: "
                    f"nothing orders this call after the Mmad at line {flag.call.site.line}"
                )
            core.unit_flags[fractal] = cleared
