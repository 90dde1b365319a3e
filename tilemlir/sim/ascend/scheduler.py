"""Runs one launch: each core in turn, until it ends or waits for another."""

import re
from collections import Counter
from dataclasses import dataclass

from tilemlir.sim.ascend import instructions
from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.ascend.calls import Call, Fault
from tilemlir.sim.ascend.core import Core, Place
from tilemlir.sim.ascend.cross_core import CrossCoreFlags
from tilemlir.sim.ascend.locks import Locks
from tilemlir.sim.ascend.process import Process
from tilemlir.sim.ascend.results import Launch
from tilemlir.sim.ascend.scalar import ScalarUnit, cast_scalar
from tilemlir.sim.ascend.simd import SimdUnit
from tilemlir.sim.ascend.simt import SimtUnit, simt_problem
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


@dataclass
class Task:
    """A core that has begun the kernel."""

    index: int
    core: Core
    scalar: ScalarUnit
    locks: Locks
    simt: SimtUnit
    simd: SimdUnit
    last: Call | None = None
    messages: int = 0
    returned: bool = False


class Scheduler:
    def __init__(self, process: Process, chip: Chip, launch: Launch, kind: str, declared_ub: int) -> None:
        self._declared_ub = declared_ub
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
        self._shared = Shared(chip, launch.kernel, agents, kind.startswith("__mix__"), bool(cubes and vectors))
        resident = launch.blocks <= chip.cores * (1 if cubes else chip.arch.vectors_per_cube)
        self._flags = CrossCoreFlags(self._shared, self._places, resident)
        self._waiting: dict[int, tuple[Task, Call]] = {}
        self._unfinished = Counter(place.group for place in self._places)

    def run(self) -> None:
        self._process.answer(len(self._places))
        with show_progress(f"simulating {self._launch.kernel}", "core", len(self._places)) as progress:
            for index, place in enumerate(self._places):
                progress.current = index
                core = Core(self._shared, place, self._first_agents[index])
                scalar = ScalarUnit(core)
                simt = SimtUnit(core, self._process, scalar.peek, self._declared_ub)
                self._resume(Task(index, core, scalar, Locks(core), simt, SimdUnit(core, self._process)))
                while ready := self._next_with_a_free_scalar() if self._arch.waits_on_pipes else self._next_signalled():
                    del self._waiting[ready.index]
                    (self._finish if ready.returned else self._resume)(ready)
        if self._waiting:
            self._report_deadlock()
        self._flags.finish()
        self._process.answer(-1)

    def _next_signalled(self) -> Task | None:
        for task, wait in self._waiting.values():
            if self._flags.is_ready(task.core, wait):
                self._flags.take(task.core, task.core.scalar, wait)
                return task
        return None

    def _next_with_a_free_scalar(self) -> Task | None:
        """The pipes of a stopped core go on working, and may be what another core waits for."""
        moved = True
        while moved:
            moved = False
            for task, _ in self._waiting.values():
                moved |= task.core.settle()
                if task.core.is_idle() if task.returned else not task.core.scalar.queue:
                    return task
        return None

    def _report_deadlock(self) -> None:
        checker, lines = self._shared.checker, []
        for _, (task, wait) in sorted(self._waiting.items())[:6]:
            core = task.core
            if not self._arch.waits_on_pipes:
                awaited = f"{self._flags.missing(core, wait)}{core.after()}"
                lines.append(f"{core.place.name} waits for {awaited}: {checker.where(wait.site)}")
            lines += core.stuck_pipes()
        checker.fail("deadlock", *lines)

    def _resume(self, task: Task) -> None:
        core, checker = task.core, self._shared.checker
        self._process.answer(task.index, *core.place)
        self._process.is_free = False
        while True:
            try:
                call = self._process.next_call()
                task.messages += 1 + len(call.fields.get("accesses", ())) // 16
                if task.messages > MOST_MESSAGES:
                    raise Fault(f"the kernel does not end: one core has made over {MOST_MESSAGES} calls")
            except Fault as fault:
                after = f"after {checker.where(task.last.site)}" if task.last else "before its first call"
                checker.fail(str(fault), f"{core.place.name}, {after}")
            if call.form == "finished" and not self._arch.waits_on_pipes:
                self._finish(task)
                return
            task.returned = call.form == "finished"
            if task.returned or call.form == "yield":
                self._waiting[task.index] = task, task.last or call
                self._process.is_free = True
                return
            if call.name:
                self._launch.counts[call.name, call.site.line] += 1
                task.last = call
            try:
                call.check_limits(self._arch)
                self._serve(task, call)
            except Fault as fault:
                core.fail(str(fault), call)

    def _finish(self, task: Task) -> None:
        task.locks.finish()
        task.core.finish()
        task.scalar.finish()
        task.simt.finish()
        group = task.core.place.group
        self._unfinished[group] -= 1
        if not self._unfinished[group]:
            self._shared.on_chip.pop(group).clear()

    def _serve(self, task: Task, call: Call) -> None:
        match call.form:
            case "scalars":
                task.scalar.access(call.fields["accesses"], self._launch.counts)
            case "fetch":
                self._process.send(task.scalar.peek(call["address"], call["size"]))
            case "scalar_cast":
                self._process.answer(cast_scalar(call))
            case "read_control":
                self._process.answer(instructions.control_bit(self._arch, task.core.modes, call))
            case "await_counts":
                task.core.await_counts(call)
            case "read_counts":
                if call.text("of") not in task.core.counts:
                    raise Fault("GetMrgSortResult must follow a MrgSort with ifExhaustedSuspension")
                self._process.answer(task.core.counts[call.text("of")])
            case "clean_cache":
                task.scalar.clean(call)
            case "cross_set":
                self._flags.set(task.core, call)
            case "cross_wait":
                self._flags.wait(task.core, call)
            case "simt":
                task.simt.issue(call)
            case "simt_problem":
                raise simt_problem(call)
            case "simd":
                task.simd.issue(call)
            case "simd_problem":
                raise Fault(call.text("problem"))
            case "lock":
                task.locks.lock(call)
            case "unlock":
                task.locks.unlock(call)
            case _:
                instructions.issue(task.core, call)
