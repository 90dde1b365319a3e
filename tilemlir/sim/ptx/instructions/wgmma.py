"""The asynchronous matrix instructions of a warpgroup.

The four warps run each of them together, and one wait covers the work of all four. They do not otherwise order the
warpgroup's threads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Region
from tilemlir.sim.ptx.accumulators import RunningSum, Wgmma
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles
from tilemlir.sim.ptx.descriptors import operand_chunks
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.mma import (
    Fragment,
    a_matrices,
    accumulate,
    as_words,
    numbers,
    result_fragment,
    shape_and_types,
    unsigned,
)
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Vector
from tilemlir.sim.ptx.poison import Poison, in_product, whole
from tilemlir.sim.ptx.registers import DTYPES, Row

_SWIZZLES = (0, 128, 64, 32)


@dataclass
class _SharedOperand:
    decoder: Decoder
    name: str
    descriptors: Row
    rows: int
    type: str
    k_major: bool

    def locate(self, machine: Machine, group: Group) -> tuple[NDArray[np.int64], Region]:
        (descriptor, _), *others = group.by_value(self.descriptors[group.index])
        if others:
            machine.fail(f"the threads of a wgmma give different descriptors for {self.name}", group, self.decoder.site)
        # The base offset, in bits 49 to 51, means nothing without a swizzle.
        if descriptor & (0x3FFFC000C000C000 if descriptor >> 62 else 0x3FF1C000C000C000):
            problem = f"the descriptor {descriptor:#x} has reserved bits or a base offset, which is not modelled"
            machine.fail(problem, group, self.decoder.site)
        major, width = "K" if self.k_major else "MN", _SWIZZLES[descriptor >> 62]
        machine.stats.modes.add(f"wgmma {self.name} {major}-major swizzle {width}")
        return operand_chunks(descriptor, width, self.rows, DTYPES[self.type].itemsize, self.k_major)

    def read(self, machine: Machine, group: Group, actor: Actor) -> tuple[NDArray[np.float32], Region]:
        """The operand, by block, row and k."""
        chunks, region = self.locate(machine, group)
        machine.shared.check("read", region, group, actor, self.decoder.site)
        values = numbers(machine.shared.chunks.take(chunks, 1), self.type)
        return values if self.k_major else values.swapaxes(1, 2), region

    def marks(self, machine: Machine, group: Group, poison: Poison) -> NDArray[np.float32]:
        """Its twin, in the same order."""
        marks = numbers(poison.twin(machine.shared.chunks).take(self.locate(machine, group)[0], 1), unsigned(self.type))
        return marks if self.k_major else marks.swapaxes(1, 2)


def _each_warpgroup(decoder: Decoder, run: Callable[[Machine, int, Group], None]) -> Step:
    decoder.ignore("sync", "aligned")

    def step(machine: Machine, group: Group) -> Group | None:
        ready = machine.gather(group, 128)
        for index, part in ready.warpgroups if ready else ():
            run(machine, index, part)
        return ready

    return step


@compiles("wgmma.mma_async")
def _multiply(decoder: Decoder) -> Step:
    m, n, k, a_type, b_type = shape_and_types(decoder)
    integer, saturates, size = decoder.types[0] == "s32", decoder.flag("satfinite"), DTYPES[a_type].itemsize
    if m != 64 or k * size != 32 or not 8 <= n <= 256 or n % (16 if integer and n > 32 else 8):
        raise UnsupportedError(f"m{m}n{n}k{k} is not a shape for .{a_type}")
    in_registers = isinstance(decoder.operand(1), Vector)
    options = [decoder.integer(index) for index in range(4, len(decoder.operands))]
    if len(options) != (0 if integer else 2 if size != 2 else 3 if in_registers else 4):
        raise UnsupportedError(f"it has {len(options)} scale and transpose operands")
    sign, transposed = (1 if integer else options[0] * options[1]), [0, 0, *options[2:]][-2:]
    result, keeps = result_fragment(decoder, n // 2), decoder.source(3, "pred")
    b = _SharedOperand(decoder, "B", decoder.source(2, "b64"), n, b_type, not transposed[1])
    if in_registers:
        a: Fragment | _SharedOperand = Fragment(decoder, 1, 4)
    else:
        a = _SharedOperand(decoder, "A", decoder.source(1, "b64"), m, a_type, not transposed[0])
    modes = {f"wgmma {a_type}", f"wgmma {b_type}", *(["wgmma A in registers"] if in_registers else [])}

    held, twin = frozenset(result.registers), decoder.twin()
    twins = [Fragment(twin, at, count) for at, count in enumerate((n // 2, 4)[: 1 + in_registers])] if twin else []

    def follow(machine: Machine, group: Group, poison: Poison, left: Row, right: Row) -> None:
        if isinstance(a, Fragment):
            a_marks = a_matrices(twins[1].read(group), unsigned(a_type)).reshape(left.shape)
        else:
            a_marks = a.marks(machine, group, poison)
        added = in_product(left, right.swapaxes(1, 2), a_marks, b.marks(machine, group, poison).swapaxes(1, 2), integer)
        before = twins[0].read(group) * keeps[group.index]
        twins[0].write(group, as_words(added).reshape(before.shape) | whole(before, np.uint32))

    def store(group: Group, matrix: Row) -> None:
        result.write(group, as_words(matrix).reshape(n // 2, group.blocks, -1).view(np.uint32))

    def run(machine: Machine, index: int, group: Group) -> None:
        order, state = machine.order, machine.warpgroups[index]
        actor = order.async_actor(order.first_warpgroup + index, order.common(group), order.fenced_shared)
        if isinstance(a, Fragment):
            state.settle(a.registers)
            left, regions, inputs = a_matrices(a.read(group), a_type).reshape(-1, m, k), [], a.registers
        else:
            left, region = a.read(machine, group, actor)
            regions, inputs = [region], []
        right, region = b.read(machine, group, actor)
        ranges = [(one.low, one.high) for one in (*regions, region)]
        wgmma = Wgmma(machine.checker.now, decoder.site, f"{n} {k}", ranges)
        state.issue(machine, group, wgmma, result.registers, inputs)
        product, kept = (left if sign == 1 else -left) @ right.swapaxes(1, 2), keeps[group.index]
        if machine.poison and machine.poison.reads:
            follow(machine, group, machine.poison, left, right)
        running = state.sums.get(held)
        if running and running.registers == result.registers and kept.all():
            running.matrix += product
        else:
            state.settle(result.registers)
            addend = result.read(group) * kept
            if integer:
                result.write(group, accumulate(product, addend, integer, saturates))
            else:
                words = as_words(product)
                words += addend.view(np.float32).reshape(words.shape)
                state.sums[held] = RunningSum(result.registers, product, partial(store, group))
        machine.stats.modes |= modes

    return _each_warpgroup(decoder, run)


@compiles("wgmma.fence")
def _fence(decoder: Decoder) -> Step:
    def run(machine: Machine, index: int, group: Group) -> None:
        machine.warpgroups[index].fenced = True
        machine.warpgroups[index].touched.clear()

    return _each_warpgroup(decoder, run)


@compiles("wgmma.commit_group")
def _commit(decoder: Decoder) -> Step:
    return _each_warpgroup(decoder, lambda machine, at, _: machine.warpgroups[at].commits.append(machine.checker.now))


@compiles("wgmma.wait_group")
def _wait(decoder: Decoder) -> Step:
    newest = decoder.integer(0)

    def run(machine: Machine, index: int, group: Group) -> None:
        state = machine.warpgroups[index]
        state.wait(newest)
        machine.order.learn(group, machine.order.first_warpgroup + index, state.completed)

    return _each_warpgroup(decoder, run)
