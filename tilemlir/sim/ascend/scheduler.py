"""Runs one launch: each core in turn, until it ends or waits for another."""

import re

from tilemlir.sim.ascend import instructions
from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.ascend.calls import Call, Fault
from tilemlir.sim.ascend.core import Core, Place
from tilemlir.sim.ascend.cross_core import CrossCoreFlags
from tilemlir.sim.ascend.process import Process
from tilemlir.sim.ascend.results import Launch
from tilemlir.sim.ascend.scalar import ScalarUnit, cast_scalar
from tilemlir.sim.ascend.state import Chip, Shared
from tilemlir.sim.progress import show_progress

MOST_MESSAGES = 2_000_000
"""A core that sends more than this is taken to be in an endless loop. Sixteen scalar accesses count as one."""


def _cores_per_block(arch: Arch, kind: str) -> tuple[int, int]:
    if kind in ("__cube__", "__vector__"):
        return int(kind == "__cube__"), int(kind == "__vector__")
    ratio = tuple(int(number) for number in re.findall(r"\d+", kind))
    if ratio not in ((1, 0), (0, 1), (1, arch.vectors_per_cube)):
        raise Fault(f"a kernel must be __cube__, __vector__ or __mix__(1, 2), not {kind or 'plain __global__'}")
    return ratio[0], ratio[1]


class Scheduler:
    def __init__(self, process: Process, chip: Chip, launch: Launch, kind: str) -> None:
        self._process, self._launch, self._arch = process, launch, chip.arch
        cubes, vectors = _cores_per_block(chip.arch, kind)
        self._places = [
            Place(cube, block * count + sub_block, launch.blocks, sub_block, count)
            for block in range(launch.blocks)
            for cube, count in ((True, cubes), (False, vectors))
            for sub_block in range(count)
        ]
        agents: list[str] = []
        self._first_agents = []
        for place in self._places:
            self._first_agents.append(len(agents))
            agents += Core.agent_names(place, chip.arch.cores[place.kind].pipes)
        self._shared = Shared(chip, launch.kernel, agents, mixed=kind.startswith("__mix__"))
        resident = launch.blocks <= chip.cores * (1 if cubes else chip.arch.vectors_per_cube)
        self._flags = CrossCoreFlags(self._shared, self._places, resident)
        self._waiting: dict[int, tuple[ScalarUnit, Call]] = {}
        self._messages = [0] * len(self._places)

    def run(self) -> None:
        self._process.answer(len(self._places))
        with show_progress(f"simulating {self._launch.kernel}", "core", len(self._places)) as progress:
            for index, place in enumerate(self._places):
                progress.current = index
                self._resume(index, ScalarUnit(Core(self._shared, place, self._first_agents[index])), None)
                while (ready := self._next_ready()) is not None:
                    unit, wait = self._waiting.pop(ready)
                    self._flags.take(unit.core, wait)
                    self._resume(ready, unit, wait)
        if self._waiting:
            self._report_deadlock()
        self._flags.finish()
        self._process.answer(-1)

    def _next_ready(self) -> int | None:
        return next((i for i, (unit, wait) in self._waiting.items() if self._flags.is_ready(unit.core, wait)), None)

    def _report_deadlock(self) -> None:
        checker, lines = self._shared.checker, []
        for _, (unit, wait) in sorted(self._waiting.items())[:6]:
            core = unit.core
            awaited = f"{self._flags.missing(core, wait)}{core.after()}"
            lines.append(f"{core.place.name} waits for {awaited}: {checker.where(wait.site)}")
            lines += core.stuck_pipes()
        checker.fail("deadlock", *lines)

    def _resume(self, index: int, unit: ScalarUnit, last: Call | None) -> None:
        core, checker = unit.core, self._shared.checker
        self._process.answer(index, *core.place)
        while True:
            try:
                call = self._process.next_call()
                self._messages[index] += 1 + len(call.fields.get("accesses", ())) // 16
                if self._messages[index] > MOST_MESSAGES:
                    raise Fault(f"the kernel does not end: one core has made over {MOST_MESSAGES} calls")
            except Fault as fault:
                after = f"after {checker.where(last.site)}" if last else "before its first call"
                checker.fail(str(fault), f"{core.place.name}, {after}")
            if call.form == "finished":
                core.finish()
                unit.finish()
                return
            if call.name:
                self._launch.counts[call.name, call.site.line] += 1
                last = call
            try:
                call.check_limits(self._arch)
                self._serve(unit, call)
            except Fault as fault:
                core.fail(str(fault), call)
            if call.form == "cross_wait":
                self._waiting[index] = unit, call
                return

    def _serve(self, unit: ScalarUnit, call: Call) -> None:
        match call.form:
            case "scalars":
                unit.access(call.fields["accesses"], self._launch.counts)
            case "fetch":
                self._process.send(unit.peek(call["address"], call["size"]))
            case "scalar_cast":
                self._process.answer(cast_scalar(call))
            case "clean_cache":
                unit.clean(call)
            case "cross_set":
                self._flags.set(unit.core, call)
            case "cross_wait":
                self._flags.require_mixed()
            case _:
                instructions.issue(unit.core, call)
