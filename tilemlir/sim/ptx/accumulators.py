"""The registers that a wgmma in flight owns, and those that need a `wgmma.fence` before the next one.

A `mov` between registers is not counted as a use, but hands its source's state on: compilers emit such moves at the
ends of loops, and the assembler makes both names one register.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.operands import Address, Instruction, Register, Vector, registers_in

if TYPE_CHECKING:
    from tilemlir.sim.ptx.decoder import Step
    from tilemlir.sim.ptx.machine import Machine


@dataclass(frozen=True, slots=True)
class Wgmma:
    """A wgmma that was issued."""

    time: int
    site: Site
    shape: str
    operands: Sequence[tuple[int, int]]
    """The ranges of shared memory that it reads."""


@dataclass
class RunningSum:
    """An accumulator that is kept as a matrix from one wgmma to the next, which is much quicker than in registers."""

    registers: Sequence[Register]
    matrix: NDArray[np.float32]
    store: Callable[[NDArray[np.float32]], None]


@dataclass
class Warpgroup:
    accumulators: dict[Register, Wgmma] = field(default_factory=dict)
    inputs: dict[Register, Wgmma] = field(default_factory=dict)
    touched: dict[Register, Site] = field(default_factory=dict)
    """What other instructions have used since the last fence."""
    fenced: bool = False
    commits: list[int] = field(default_factory=list)
    """The times of the groups that are not yet known to be complete."""
    completed: int = 0
    sums: dict[frozenset[Register], RunningSum] = field(default_factory=dict)

    def settle(self, registers: Sequence[Register]) -> None:
        """Put the sums that any of `registers` belong to back there."""
        for held in [held for held in self.sums if not held.isdisjoint(registers)]:
            running = self.sums.pop(held)
            running.store(running.matrix)

    def issue(
        self,
        machine: "Machine",
        group: Group,
        wgmma: Wgmma,
        accumulators: Sequence[Register],
        inputs: Sequence[Register],
    ) -> None:
        if not self.fenced:
            _fail(machine, "missing wgmma.fence before the first wgmma", wgmma, group, wgmma.site)
        for register in (*accumulators, *inputs) if self.touched else ():
            if site := self.touched.get(register):
                other = f"its registers were last used by {machine.checker.where(site)}"
                hint = 'NVRTC may sink such code below the fence, unless an empty asm pins the registers with "+f"'
                _fail(machine, "missing wgmma.fence before a wgmma", wgmma, group, wgmma.site, other, hint)
        for register in inputs:
            self.require_idle(machine, group, wgmma.site, register, self.accumulators)
        earlier = self.accumulators.get(accumulators[0])
        if earlier and earlier.shape != wgmma.shape:
            self.require_idle(machine, group, wgmma.site, accumulators[0], self.accumulators)
        self.accumulators.update(dict.fromkeys(accumulators, wgmma))
        self.inputs.update(dict.fromkeys(inputs, wgmma))

    def wait(self, newest: int) -> None:
        done = len(self.commits) - newest
        if done > 0:
            self.completed, self.commits = self.commits[done - 1], self.commits[done:]

    def require_idle(
        self, machine: "Machine", group: Group, site: Site, register: Register, owners: dict[Register, Wgmma]
    ) -> None:
        wgmma = owners.get(register)
        if wgmma and wgmma.time > self.completed:
            committed = self.commits and self.commits[-1] >= wgmma.time
            missing = "wgmma.wait_group" if committed else "wgmma.commit_group"
            role = "accumulator" if owners is self.accumulators else "A operand"
            other = f"in flight: {machine.checker.where(wgmma.site)}"
            _fail(machine, f"missing {missing}: race on the {role} of a wgmma", wgmma, group, site, other)


def _fail(machine: "Machine", problem: str, wgmma: Wgmma, group: Group, site: Site, *others: str) -> NoReturn:
    checker = machine.checker
    fragments = checker.name_tiles(checker.fragments([wgmma.site.line, site.line]))
    operands = machine.shared.name_tiles(wgmma.operands)
    problem += f" on {fragments}" * bool(fragments) + f" that reads {operands}" * bool(operands)
    machine.fail(problem, group, site, *others)


def plain_move(instruction: Instruction) -> tuple[Register, Register] | None:
    if instruction.opcode.startswith("mov.") and len(instruction.operands) == 2:
        target, origin = instruction.operands
        if isinstance(target, Register) and isinstance(origin, Register):
            return target, origin
    return None


def with_aliases(registers: set[Register], code: Sequence[Instruction]) -> set[Register]:
    """`registers`, and all that moves connect them with."""
    aliases = defaultdict(list)
    for target, origin in filter(None, map(plain_move, code if registers else ())):
        aliases[target].append(origin)
        aliases[origin].append(target)
    found, todo = set(registers), list(registers)
    while todo:
        fresh = set(aliases[todo.pop()]) - found
        found |= fresh
        todo += fresh
    return found


class RegisterWatch:
    """Adds the checks to those instructions of a kernel that can touch a wgmma's registers."""

    def __init__(self, code: Sequence[Instruction]) -> None:
        self._accumulators: set[Register] = set()
        self.watched: set[Register] = set()
        for instruction in code:
            if instruction.opcode.startswith("wgmma.mma_async"):
                self._accumulators.update(registers_in(*instruction.operands[:1]))
                self.watched.update(registers_in(*(one for one in instruction.operands if isinstance(one, Vector))))
        self.watched = with_aliases(self.watched, code)

    def guard(self, instruction: Instruction, step: "Step", site: Site) -> "Step":
        operands = instruction.operands
        if instruction.opcode.startswith("wgmma") or self.watched.isdisjoint(registers_in(*operands)):
            return step
        if move := plain_move(instruction):
            return _watch_move(step, site, *move)
        results = 0 if isinstance(operands[0], Address) else 1
        written = [register for register in registers_in(*operands[:results]) if register in self.watched]
        read = [register for register in registers_in(*operands[results:]) if register in self.watched]
        touched = dict.fromkeys(written + [register for register in read if register in self._accumulators], site)
        used = written + read

        def watched(machine: "Machine", group: Group) -> Group | None:
            for index, part in group.warpgroups:
                state = machine.warpgroups[index]
                state.settle(used)
                for register in used:
                    state.require_idle(machine, part, site, register, state.accumulators)
                for register in written:
                    state.require_idle(machine, part, site, register, state.inputs)
                state.touched.update(touched)
            return step(machine, group)

        return watched


def _watch_move(step: "Step", site: Site, target: Register, origin: Register) -> "Step":
    def watched(machine: "Machine", group: Group) -> Group | None:
        for index, part in group.unmasked().warpgroups:
            state = machine.warpgroups[index]
            state.settle((target, origin))
            for owners in (state.accumulators, state.inputs):
                wgmma = owners.get(origin)
                if wgmma and wgmma.time > state.completed:
                    owners[target] = wgmma
                else:
                    state.require_idle(machine, part, site, target, owners)
            if origin in state.touched:
                state.touched[target] = state.touched[origin]
            else:
                state.touched.pop(target, None)
        return step(machine, group)

    return watched
