"""The registers that a `tcgen05.ld` owns until its warp runs `tcgen05.wait::ld`. As for a wgmma, a `mov` is no use.

The ISA allows an earlier use, so Triton's kernels run with `wait_before_use` off.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.accumulators import plain_move, with_aliases
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.operands import Instruction, registers_in

if TYPE_CHECKING:
    from tilemlir.sim.ptx.decoder import Step
    from tilemlir.sim.ptx.machine import Machine


class LoadWatch:
    """Adds the check to those instructions of a kernel that can touch the results of a `tcgen05.ld`."""

    def __init__(self, code: Sequence[Instruction]) -> None:
        results = [operand for one in code if one.opcode.startswith("tcgen05.ld") for operand in one.operands[:1]]
        self._watched = with_aliases(set(registers_in(*results)), code)

    def guard(self, instruction: Instruction, step: "Step", site: Site) -> "Step":
        used = [register for register in registers_in(*instruction.operands) if register in self._watched]
        if not used:
            return step
        move = plain_move(instruction)

        def watched(machine: "Machine", group: Group) -> Group | None:
            for index, warp in group.warps if machine.tmem.loading else ():
                pending = machine.tmem.loading.get(index, {})
                if move and move[1] in pending:
                    pending[move[0]] = pending[move[1]]
                    continue
                for load, region in (pending[register] for register in used if register in pending):
                    tile = machine.tmem.memory.describe(region.low)
                    problem = f"missing tcgen05.wait::ld: race on the registers that receive {tile}"
                    machine.fail(problem, warp, site, f"in flight: {machine.checker.where(load)}")
            return step(machine, group)

        return watched
