"""The matrix product that one thread issues into tensor memory, and the commit that reports it complete."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Region
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles
from tilemlir.sim.ptx.descriptors import (
    KINDS,
    DescriptorError,
    Multiplication,
    multiplication,
    operand_chunks,
    tcgen05_swizzle,
)
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.clusters import multicast
from tilemlir.sim.ptx.instructions.mma import add_to_words, numbers
from tilemlir.sim.ptx.instructions.synchronisation import by_mbarrier
from tilemlir.sim.ptx.instructions.tcgen05 import require_one_block
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Address, Vector, items
from tilemlir.sim.ptx.ordering import CLOCK
from tilemlir.sim.ptx.registers import DTYPES
from tilemlir.sim.ptx.tensor_memory import COLUMNS, LANES, STRIP, Issue, strips

_A, _B = range(2)


def _matrix(machine: Machine, address: int, rows: int, columns: int) -> tuple[Region, NDArray[Any]]:
    """A matrix in tensor memory, and a view of it by block, quarter, row and column. 64 rows half fill each quarter."""
    lane, column = divmod(address, 1 << 16)
    quarters = machine.tmem.words.reshape(-1, 4, 32, COLUMNS)[..., lane : lane + rows // 4, column : column + columns]
    return strips(tuple(range(lane, LANES, STRIP * LANES // rows)), (column,), columns), quarters


class _Multiply:
    def __init__(self, decoder: Decoder) -> None:
        require_one_block(decoder)
        self.kind = decoder.choice(*(f"kind::{kind}" for kind in KINDS)).removeprefix("kind::")
        self.site, self.d_address = decoder.site, decoder.address(0)
        self.a_address = decoder.address(1) if isinstance(decoder.operand(1), Address) else None
        self.descriptors = {side: decoder.source(1 + side, "b64") for side in ([_B] if self.a_address else [_A, _B])}
        self.instructions = decoder.source(3, "b32")
        masked = isinstance(decoder.operand(4), Vector)
        self.lane_masks = [decoder.source(item, "b32") for item in items(decoder.operand(4))] if masked else []
        self.keeps = decoder.source(4 + masked, "pred")
        if len(decoder.operands) > 5 + masked and decoder.integer(5 + masked):
            raise UnsupportedError("scale-input-d is not modelled")

    def __call__(self, machine: Machine, group: Group) -> None:
        for _, thread in group.by_value(group.ids):
            shape, order = self._shape(machine, thread), machine.order
            agent = machine.tmem.issuer(thread, self.site)
            view, address = order.release(thread), thread.same(self.d_address(thread)).item()
            self._check_lanes(machine, thread, shape, address)
            reader = order.async_actor(agent, view, order.fenced_shared)
            actor = machine.tmem.actor(agent, view[CLOCK], thread)
            if self.a_address:
                a = self._from_tensor_memory(machine, thread, shape, thread.same(self.a_address(thread)).item(), actor)
            else:
                a = self._from_shared(machine, thread, shape, _A, reader)
            product = a @ self._from_shared(machine, thread, shape, _B, reader).swapaxes(1, 2)
            self._accumulate(machine, thread, shape, address, actor, -product if shape.negates else product)
            machine.stats.modes.update(f"tcgen05.mma {mode}" for mode in (*shape.types, f"M {shape.m}"))

    def _shape(self, machine: Machine, thread: Group) -> Multiplication:
        descriptor = thread.value(self.instructions)
        try:
            return multiplication(descriptor, self.kind)
        except DescriptorError as error:
            machine.fail(f"bad instruction descriptor {descriptor:#x}: {error}", thread, self.site)

    def _check_lanes(self, machine: Machine, thread: Group, shape: Multiplication, address: int) -> None:
        lane = address >> 16
        if lane not in ((0, STRIP) if shape.m == 64 else (0,)):
            rule = f"with M = {shape.m} an accumulator starts at lane 0{' or 16' * (shape.m == 64)}"
            machine.fail(f"{rule}, not {lane}", thread, self.site)
        if self.a_address and (other := thread.same(self.a_address(thread)).item() >> 16) != lane:
            machine.fail(f"A and D must start at the same lane, not at {other} and {lane}", thread, self.site)
        if any(thread.value(mask) for mask in self.lane_masks):
            machine.fail("the emulator does not model disable-output-lane", thread, self.site)

    def _from_tensor_memory(
        self, machine: Machine, thread: Group, shape: Multiplication, address: int, actor: Actor
    ) -> NDArray[np.float32]:
        if not shape.k_major[_A]:
            machine.fail("an A in tensor memory must be K-major, and the descriptor transposes it", thread, self.site)
        region, words = _matrix(machine, address, shape.m, 8)
        machine.tmem.check("read", region, thread, actor, self.site)
        machine.stats.modes.add("tcgen05.mma A in tensor memory")
        return numbers(np.ascontiguousarray(words).reshape(-1, shape.m, 8), shape.types[_A])

    def _from_shared(
        self, machine: Machine, thread: Group, shape: Multiplication, side: int, actor: Actor
    ) -> NDArray[np.float32]:
        """The operand, by block, row and k."""
        descriptor, name = thread.value(self.descriptors[side]), "AB"[side]
        element, k_major = DTYPES[shape.types[side]].itemsize, shape.k_major[side]
        try:
            width, wide_atoms = tcgen05_swizzle(descriptor, element, k_major)
        except DescriptorError as error:
            machine.fail(f"bad shared-memory descriptor {descriptor:#x} for {name}: {error}", thread, self.site)
        chunks, region = operand_chunks(descriptor, width, (shape.m, shape.n)[side], element, k_major, wide_atoms)
        machine.shared.check("read", region, thread, actor, self.site)
        major = "K" if k_major else "MN" if element == 2 else f"{8 * element}-bit MN"
        machine.stats.modes.add(f"tcgen05.mma {name} {major}-major swizzle {width}")
        values = numbers(machine.shared.chunks.take(chunks, 1), shape.types[side])
        return values if k_major else values.swapaxes(1, 2)

    def _accumulate(
        self, machine: Machine, thread: Group, shape: Multiplication, address: int, actor: Actor, product: NDArray[Any]
    ) -> None:
        tmem, checker, keeps = machine.tmem, machine.checker, thread.value(self.keeps)
        region, words = _matrix(machine, address, shape.m, shape.n)
        key, actor = (address, shape.m, shape.n, self.kind), replace(actor, began=checker.now)
        earlier = tmem.pipelines.get(key)
        if earlier and actor.clock[earlier.thread] >= earlier.time:
            actor.clock = checker.signal(actor.clock, earlier.agent, earlier.time)
        elif keeps:
            tmem.check("read", region, thread, actor, self.site)
        tmem.check("write", region, thread, actor, self.site)
        tmem.pipelines[key] = Issue(machine.order.agent(thread.first), int(actor.agent), checker.now, region)
        if not keeps:
            words[...] = 0
        if (
            total := add_to_words(product.reshape(words.shape), words, self.kind == "i8", shape.saturates)
        ) is not words:
            words[...] = total


@compiles("tcgen05.mma")
def _multiply(decoder: Decoder) -> Step:
    return _Multiply(decoder)


@compiles("tcgen05.commit")
def _commit(decoder: Decoder) -> Step:
    require_one_block(decoder)
    decoder.choice("mbarrier::arrive::one")
    receivers, site = multicast(decoder, 1), decoder.site
    split = by_mbarrier(decoder, 0, remote=True)

    def step(machine: Machine, group: Group) -> None:
        if machine.tmem.fences:
            machine.tmem.fences.before(group, site)
        for home, offset, part in split(machine, group):
            for _, thread in part.by_value(part.ids):
                issuers = [machine.tmem.issuer(thread, site)] if machine.tmem.has_issued(thread) else []
                barriers = [
                    machine.mbarriers.get(one, offset, thread, site) for one in receivers(machine, thread, home)
                ]
                for barrier in barriers:
                    if barrier.home is not machine and issuers:
                        barrier.home.peers.await_work(issuers[0], offset, barrier.agent)
                released = machine.order.release(thread)
                released[CLOCK, issuers] = machine.checker.now
                for barrier in barriers:
                    machine.mbarriers.arrive(barrier, thread, 1, released, site, wide=True)

    return step
