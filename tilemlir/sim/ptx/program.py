"""A kernel that is ready to run: its basic blocks, compiled to steps when threads first reach them."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from tilemlir.sim.checker import Checker, Site
from tilemlir.sim.ptx.accumulators import RegisterWatch
from tilemlir.sim.ptx.allocation import share_rows
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compile_step, nothing
from tilemlir.sim.ptx.flags import hands_over
from tilemlir.sim.ptx.flow import basic_blocks, is_block_wide, may_wait
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instrumenting import Branches, instrument, instrument_guard
from tilemlir.sim.ptx.linker import link
from tilemlir.sim.ptx.operands import Instruction
from tilemlir.sim.ptx.pending_loads import LoadWatch
from tilemlir.sim.ptx.registers import RegisterFile, Row
from tilemlir.sim.ptx.syntax import parse

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

WAVE_THREADS = 1 << 15
"""Enough to hide the cost of calling NumPy, and few enough that an instruction's rows stay in the cache."""
_WAVE_BYTES = 1 << 25


@dataclass(slots=True)
class Node:
    """A compiled basic block. It has `steps` and perhaps a branch, or else one instruction that may wait."""

    steps: list[Step]
    following: int
    site: Site
    gate: Step | None = None
    targets: tuple[int, ...] = ()
    selector: Row | None = None
    guard: Callable[[Group], Row] | None = None
    """Which threads take the branch or the gate."""
    block_wide: bool = False


class Program:
    """Its steps are bound to its registers, so it runs one wave at a time."""

    def __init__(self, ptx: str, entry: str, block: tuple[int, int, int], ptx_lines: bool) -> None:
        self.kernel = link(_parse_cached(ptx), entry)
        self.lock = Lock()
        self.arrives_relaxed = any(
            one.opcode.startswith("barrier.cluster.arrive") and ".relaxed" in one.opcode for one in self.kernel.code
        )
        self.paired = any(
            one.opcode.startswith("tcgen05.") and ".cta_group::2" in one.opcode for one in self.kernel.code
        )
        self._block, self._ptx_lines = block, ptx_lines
        self._blocks = basic_blocks(self.kernel.code)
        self._watches = RegisterWatch(self.kernel.code), LoadWatch(self.kernel.code)
        self._peers: list[Program] = []
        self._rows, self._counts, live = share_rows(self._blocks, self._watches[0].watched)
        self._branches = Branches(self._blocks, live)
        threads = math.prod(block)
        own = self.kernel.ends["local"] + sum(-(-bits // 8) * count for bits, count in self._counts.items())
        # Of the threads that retry a swap only one gets through each time, so more of them only cost more.
        retries = any(".cas." in one.opcode for one in self.kernel.code)
        most = min(WAVE_THREADS // max(threads, 64), _WAVE_BYTES // (threads * own + 1))
        self.hands_over = hands_over(self.kernel.code)
        self.wave_size = 1 if retries or self.hands_over else max(most, 1)
        self._everyone: dict[int, Group] = {}
        self._take_registers(0)

    def _take_registers(self, rank: int) -> None:
        self.registers = RegisterFile(self._rows, self._counts, self._block, self.wave_size, rank)
        self.nodes: list[Node | None] = [None] * len(self._blocks)
        self._instrumented: Program | None = None

    def instrumented(self, blocks: int) -> "Program":
        """The same program with fresh registers for so many blocks, and steps that follow poison."""
        if self._instrumented is None:
            self._instrumented = other = copy(self)
            other.registers, other.nodes = self.registers.with_twins(), [None] * len(self._blocks)
        self._instrumented.registers.scramble(blocks)
        return self._instrumented

    def everyone(self, blocks: int) -> Group:
        if blocks not in self._everyone:
            ids = np.arange(self.registers.threads)
            self._everyone[blocks] = Group(ids, blocks, {}).of(ids)
        return self._everyone[blocks]

    def for_cluster(self, size: int) -> list["Program"]:
        """A program for each rank. They share one lock."""
        for rank in range(len(self._peers) + 1, size):
            self._peers.append(copy(self))
            self._peers[-1]._take_registers(rank)
        return [self, *self._peers[: size - 1]]

    def compile(self, index: int, checker: Checker) -> Node:
        block = self._blocks[index]
        node = Node([], block.following, self._site(block.code[-1]), targets=block.targets)
        if self.registers.has_twins:
            node.steps.append(self._branches.at_start(index))
        for instruction in block.code:
            try:
                self._add(instruction, node, index)
            except UnsupportedError as error:
                checker.fail(
                    f"the emulator cannot run {instruction.opcode} (PTX line {instruction.ptx_line}): {error}",
                    checker.where(self._site(instruction)),
                )
        self.nodes[index] = node
        return node

    def _site(self, instruction: Instruction) -> Site:
        line = instruction.ptx_line if self._ptx_lines else instruction.source_line
        words = instruction.opcode.split(".")
        if words[0] == "tcgen05":
            return Site(line, ".".join(words[:2]))
        return Site(line, ".".join(word for word in words[:4] if not word[-1].isdigit() and word not in _NOISE))

    def _add(self, instruction: Instruction, node: Node, index: int) -> None:
        site, follows = self._site(instruction), self.registers.has_twins
        decoder = Decoder(instruction, "", self.registers, site)
        guard = None if instruction.guard is None else _mask(*decoder.predicate(instruction.guard))
        node.block_wide |= is_block_wide(instruction)
        if instruction.targets:
            node.guard = guard
            node.selector = decoder.source(0, "u32") if instruction.operands else None
            node.block_wide |= node.selector is not None
            if follows:
                node.steps.append(self._branches.at_branch(index, decoder, self._site))
            return
        step = compile_step(instruction, self.registers, site)
        if follows:
            step = instrument(instruction, decoder, step)
        for watch in self._watches:
            step = watch.guard(instruction, step, site)
        if may_wait(instruction):
            node.gate, node.guard, step = step, guard, nothing
        elif guard:
            step = _guarded(step, guard, is_block_wide(instruction))
        if follows and guard:
            step = instrument_guard(instruction, decoder, step)
        if step is not nothing or not node.gate:
            node.steps.append(step)


_NOISE = ("aligned", "rn", "shared::cta", "shared::cluster")


def _mask(row: Row, negated: bool) -> Callable[[Group], Row]:
    return (lambda group: ~row[group.index]) if negated else (lambda group: row[group.index])


def _guarded(step: Step, guard: Callable[[Group], Row], block_wide: bool) -> Step:
    def guarded(machine: "Machine", group: Group) -> None:
        if active := (group.where if block_wide else group.select)(guard(group)):
            step(machine, active)

    return guarded


_parse_cached = lru_cache(maxsize=8)(parse)
load_program = lru_cache(maxsize=8)(Program)
