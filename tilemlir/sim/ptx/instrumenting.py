"""Adds to a kernel's steps what follows poison through them, and reports where it matters.

A poisoned branch matters if either way has an *effect* before the two meet again. If they only compute, as within a
division or a sine, what either may have written is poisoned where they meet.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce
from operator import and_
from typing import TYPE_CHECKING

import numpy as np

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.decoder import Decoder, Step
from tilemlir.sim.ptx.flow import BasicBlock, is_block_wide
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.operands import Address, Instruction, Register, Symbol, Vector, registers_in
from tilemlir.sim.ptx.poison import ACCESSED, DONE, Join, Poison
from tilemlir.sim.ptx.poison_rules import any_poison, on_twins, poison_rows, rule_for, twin_rows
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.spaces import SEGMENT_BITS, WINDOWS

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

_HINTS = ("prefetch", "nanosleep", "griddepcontrol", "cp.async.bulk.prefetch")
_COMPUTE_IN_A_WARP = ("shfl.", "vote.", "redux.", "activemask", "mapa", "getctarank")
_CLEAN_RESULTS = ("mbarrier.arrive", "mbarrier.try", "mbarrier.test", "elect.", "match.", "bar.red", "barrier.red")
# The operands that hold data. The first kind is run again on the twins, and the second follows poison itself.
_REPLAYED = {"ld.": (0,), "ldu.": (0,), "st.": (1,), "ldmatrix.": (0,), "stmatrix.": (1,), "cp.async.c": ()}
_SELF_FOLLOWING = ("atom.", "red.", "mma.", "wgmma.mma", "tcgen05.ld", "tcgen05.st")


def _is_private(instruction: Instruction) -> bool:
    """Whether it names memory that no other thread writes."""
    return any(word.startswith(("local", "param", "const")) for word in instruction.opcode.split(".")[1:])


def _has_effect(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    if opcode == "exit" or opcode.startswith(_HINTS):
        return False
    stores = opcode.startswith("st.") and not _is_private(instruction)
    return stores or is_block_wide(instruction) or opcode.startswith(("atom.", "red.", "call", "trap", "setmaxnreg"))


def _decided(instruction: Instruction) -> str:
    return ACCESSED if any(isinstance(operand, Address) for operand in instruction.operands) else DONE


def _poison(machine: "Machine") -> Poison:
    assert machine.poison
    return machine.poison


def _poison_local_memory(machine: "Machine", group: Group, threads: Row) -> None:
    _poison(machine).twin(machine.local)[group.index] |= threads[..., None] * np.uint8(255)


def _computing(instruction: Instruction, decoder: Decoder, step: Step) -> Step:
    rule, results = rule_for(instruction, decoder), twin_rows(decoder, instruction.operands[0])
    sources = twin_rows(decoder, *instruction.operands[1:])
    local = not is_block_wide(instruction) and not {"cc", "addc", "subc", "madc"} & {*instruction.opcode.split(".")}

    def followed(machine: "Machine", group: Group) -> Group | None:
        if _poison(machine).reads:
            if local and not any(np.count_nonzero(row[group.index]) for row in sources):
                for row in results:
                    group.put(row, 0)
            else:
                rule(machine, group)
        return step(machine, group)

    return followed


def _replayed(instruction: Instruction, decoder: Decoder, step: Step, data: tuple[int, ...]) -> Step:
    replay, opcode = on_twins(instruction, decoder, data), instruction.opcode
    others = twin_rows(decoder, *(one for at, one in enumerate(instruction.operands) if at not in data))
    loads, private = opcode.startswith(("ld.", "ldu.")), _is_private(instruction)
    results, address = twin_rows(decoder, instruction.operands[0]), decoder.address(1) if loads else None
    rows_given = 8 * int(opcode.split(".x")[1][0]) if "matrix" in opcode else 32

    def followed(machine: "Machine", group: Group) -> Group | None:
        poison = _poison(machine)
        astray = any_poison(others, group) & (group.ids & 31 < rows_given) if poison.reads else np.zeros(0, np.bool_)
        if astray.any() and not private:
            harmless = False
            if address and ".shared" not in opcode:
                # The maths library looks numbers up among the module's variables.
                at, statics = address(group), machine.spaces.buffers[0]
                harmless = at >> SEGMENT_BITS == WINDOWS["local"] >> SEGMENT_BITS
                harmless |= (at >= statics.base) & (at < statics.base + len(statics.data))
            poison.require_clean(astray & np.logical_not(harmless), ACCESSED, decoder.site)
        passed = step(machine, group)
        if poison.reads and poison.places:
            poison.replaying = True
            replay(machine, passed or group)
            poison.replaying = False
        poison.places.clear()
        if astray.any() and loads:
            poison_rows(results, group, astray)
        elif astray.any():
            _poison_local_memory(machine, group, astray)
        return passed

    return followed


def _acting(instruction: Instruction, decoder: Decoder, step: Step) -> Step:
    """No operand may be poisoned, but for the data of an instruction that follows poison itself."""
    opcode, operands, results = instruction.opcode, instruction.operands, []
    if opcode.startswith("wgmma.mma"):
        operands = tuple(one for one in operands if not isinstance(one, Vector))
    elif opcode.startswith(_SELF_FOLLOWING):
        operands = tuple(one for one in operands if isinstance(one, Address))
    elif opcode.replace(".cta.", ".").startswith(_CLEAN_RESULTS):
        results, operands = twin_rows(decoder, operands[0]), operands[1:]
    sources, decided = twin_rows(decoder, *operands), _decided(instruction)

    def followed(machine: "Machine", group: Group) -> Group | None:
        poison = _poison(machine)
        if poison.reads:
            poison.require_clean(any_poison(sources, group), decided, decoder.site)
            for row in results:
                group.put(row, 0)
        return step(machine, group)

    return followed


def instrument(instruction: Instruction, decoder: Decoder, step: Step) -> Step:
    """`step`, for the threads that pass the instruction's guard."""
    opcode = instruction.opcode
    for start, data in _REPLAYED.items():
        if opcode.startswith(start) and not opcode.startswith("cp.async.commit"):
            return _replayed(instruction, decoder, step, data)
    if opcode.startswith(_HINTS) or not instruction.operands:
        return step
    if _has_effect(instruction) and not opcode.startswith(_COMPUTE_IN_A_WARP):
        return _acting(instruction, decoder, step)
    return _computing(instruction, decoder, step)


def instrument_guard(instruction: Instruction, decoder: Decoder, step: Step) -> Step:
    """`step`, for all threads that come to a guarded instruction."""
    guard = twin_rows(decoder, *filter(None, [instruction.guard]))
    matters, results = (
        _has_effect(instruction) or instruction.opcode == "exit",
        twin_rows(decoder, *_result(instruction)),
    )

    def followed(machine: "Machine", group: Group) -> None:
        undecided = any_poison(guard, group)
        if matters:
            _poison(machine).require_clean(undecided, _decided(instruction), decoder.site)
        step(machine, group)
        poison_rows(results, group, undecided)
        if instruction.opcode.startswith("st.") and undecided.any():
            _poison_local_memory(machine, group, undecided)

    return followed


def _result(instruction: Instruction) -> list[Register]:
    """Of an instruction without an effect."""
    if instruction.targets or instruction.opcode.startswith(("st.", *_HINTS)):
        return []
    return list(registers_in(*instruction.operands[:1]))


class Branches:
    """`live` gives the registers whose values matter at the start of a basic block."""

    def __init__(self, blocks: Sequence[BasicBlock], live: Callable[[int], set[Register]]) -> None:
        self._blocks, self._live = blocks, live

    def _successors(self, index: int) -> list[int]:
        block = self._blocks[index]
        last = block.code[-1]
        falls = last.guard is not None or not (last.targets or last.opcode == "exit")
        return [*block.targets, *[block.following] * falls]

    @cached_property
    def _unavoidable(self) -> list[int]:
        """For each basic block, as bits, those that lie on every way from it to the exit: its post-dominators."""
        count = len(self._blocks)
        sets, before = [(1 << count) - 1] * count, list[int]()
        while sets != before:
            before = sets.copy()
            for index in reversed(range(count)):
                sets[index] = reduce(and_, [sets[next_] for next_ in self._successors(index)] or [0]) | 1 << index
        return sets

    def _between(self, index: int) -> tuple[list[Instruction], int]:
        """The code that may run or not, and the basic block where the ways meet; -1 if they never do."""
        seen, todo, join = set[int](), self._successors(index), -1
        while todo:
            if (at := todo.pop()) != index and self._unavoidable[index] >> at & 1:
                join = at
            elif at not in seen:
                seen.add(at)
                todo += self._successors(at)
        return [one for at in sorted(seen) for one in self._blocks[at].code], join

    def at_branch(self, index: int, decoder: Decoder, site_of: Callable[[Instruction], Site]) -> Step:
        branch = self._blocks[index].code[-1]
        conditions = twin_rows(decoder, *branch.operands, *filter(None, [branch.guard]))

        @cache
        def consequences() -> tuple[Instruction | None, int, list[Row], bool]:
            code, join = self._between(index)
            written = {register for one in code for register in _result(one)} & self._live(join)
            # A sine's slow path, which is known by its table, has scratch in local memory that nothing else reads.
            looks_up = any(isinstance(it, Symbol) and it.space == "global" for one in code for it in one.operands)
            stores = not looks_up and any(one.opcode.startswith("st.local") for one in code)
            return next(filter(_has_effect, code), None), join, twin_rows(decoder, *written), stores

        def step(machine: "Machine", group: Group) -> None:
            poison = _poison(machine)
            if not poison.reads or not (undecided := any_poison(conditions, group)).any():
                return
            effect, join, twins, stores = consequences()
            if effect:
                poison.require_clean(undecided, _decided(effect), site_of(effect))
            threads = np.zeros((group.blocks, machine.threads), np.bool_)
            threads[group.index] = undecided
            poison.joins.setdefault((machine.rank, join), []).append(Join(threads, twins, stores))

        return step

    @staticmethod
    def at_start(index: int) -> Step:
        def step(machine: "Machine", group: Group) -> None:
            pending = _poison(machine).joins.get((machine.rank, index), [])
            for threads, twins, local_memory in pending:
                arrived = any_poison([threads], group)
                poison_rows(twins, group, arrived)
                if local_memory:
                    _poison_local_memory(machine, group, arrived)
                threads[group.index] &= ~arrived
            pending[:] = [join for join in pending if join.threads.any()]

        return step
