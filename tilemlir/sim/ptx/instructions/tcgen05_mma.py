"""The work that one thread issues to the tensor cores, products and copies, and the commit that reports it complete.

With `.cta_group::2` each block of the pair has half of A's rows, half of B's columns, and its rows of D. The same
descriptors and addresses hold in both.

An mma runs after the copies that were issued before it. The ISA does not promise the reverse, but CUTLASS copies the
next scale factors over those of an mma that it has not waited for. So reading them is an agent's work of its own, which
the same thread's later copies come after.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Region, Site
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles
from tilemlir.sim.ptx.descriptors import (
    KINDS,
    NARROW_BITS,
    DescriptorError,
    Multiplication,
    Scaling,
    multiplication,
    operand_chunks,
    tcgen05_swizzle,
)
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.block_scaling import VALUES, narrow_numbers, scaled, scales_in_a_row
from tilemlir.sim.ptx.instructions.clusters import multicast
from tilemlir.sim.ptx.instructions.mma import add_to_words, numbers, unsigned
from tilemlir.sim.ptx.instructions.synchronisation import by_mbarrier
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Address, Vector, items
from tilemlir.sim.ptx.ordering import CLOCK, COPIER, MULTIPLIER, SCALE_READER, View
from tilemlir.sim.ptx.poison import Poison, in_product, whole
from tilemlir.sim.ptx.registers import DTYPES, Row
from tilemlir.sim.ptx.tensor_memory import COLUMNS, LANES, STRIP, Issue, Issuer, strips

_A, _B = range(2)


def _after(actor: Actor, times: dict[int, int]) -> Actor:
    """`actor`, knowing also that each of these agents' work up to its time is complete."""
    clock = actor.clock.copy()
    for agent, time in times.items():
        clock[agent] = max(clock[agent], time)
    return replace(actor, clock=clock)


@dataclass
class _Work:
    """One instruction of a thread of `machine`, which has the `view`, and touches tensor memory as `actor`."""

    machine: Machine
    thread: Group
    site: Site
    view: View
    actor: Actor
    twins: Poison | None = None
    """If set, this is the instruction's twin, which finds the twins of the memories and checks nothing."""

    def twin(self) -> "_Work | None":
        poison = self.machine.poison
        return replace(self, twins=poison) if poison and poison.reads else None

    def fail(self, problem: str) -> NoReturn:
        self.machine.fail(problem, self.thread, self.site)

    def value(self, address: Callable[[Group], Row]) -> int:
        return int(self.thread.same(address(self.thread)).item())

    def matrix(
        self, block: Machine, address: int, rows: int, columns: int, actors: Mapping[str, Actor]
    ) -> tuple[Region, NDArray[Any]]:
        """A matrix in tensor memory, and a view of it by block, quarter, row and column.

        64 rows half fill each quarter. `actors` make an access of each kind to it.
        """
        lane, column = divmod(address, 1 << 16)
        region = strips(tuple(range(lane, LANES, STRIP * LANES // rows)), (column,), columns)
        for kind, actor in () if self.twins else actors.items():
            block.tmem.check(kind, region, self.thread, actor, self.site, self.machine)
        words = self.twins.twin(block.tmem.words) if self.twins else block.tmem.words
        quarters = words.reshape(-1, 4, 32, COLUMNS)
        return region, quarters[..., lane : lane + rows // 4, column : column + columns]

    def swizzle(self, descriptor: int, name: str, element: int = 1, k_major: bool = True) -> tuple[int, bool]:
        try:
            return tcgen05_swizzle(descriptor, element, k_major)
        except DescriptorError as error:
            self.fail(f"bad shared-memory descriptor {descriptor:#x} for {name}: {error}")

    def read(self, block: Machine, chunks: NDArray[np.int64], region: Region) -> NDArray[Any]:
        if self.twins:
            return self.twins.twin(block.shared.chunks).take(chunks, 1)
        order = block.order
        actor = order.async_actor(int(self.actor.agent), self.view, order.fenced_shared, block is not self.machine)
        block.shared.check("read", region, self.thread, actor, self.site)
        return block.shared.chunks.take(chunks, 1)


class _Multiply:
    def __init__(self, decoder: Decoder) -> None:
        self.blocks = int(decoder.choice("cta_group::1", "cta_group::2")[-1])
        self.kind = decoder.choice(*(f"kind::{kind}" for kind in KINDS)).removeprefix("kind::")
        self.site, self.d_address = decoder.site, decoder.address(0)
        self.a_address = decoder.address(1) if isinstance(decoder.operand(1), Address) else None
        self.descriptors = {side: decoder.source(1 + side, "b64") for side in ([_B] if self.a_address else [_A, _B])}
        self.instructions, self.scales = decoder.source(3, "b32"), scales_in_a_row(decoder, self.kind)
        self.scale_addresses = [decoder.address(4 + side) for side in (_A, _B) if self.scales]
        masked = isinstance(decoder.operand(4), Vector)
        self.lane_masks = [decoder.source(item, "b32") for item in items(decoder.operand(4))] if masked else []
        last = 4 + masked + len(self.scale_addresses)
        self.keeps = decoder.source(last, "pred")
        if len(decoder.operands) > last + 1 and decoder.integer(last + 1):
            raise UnsupportedError("scale-input-d is not modelled")

    def __call__(self, machine: Machine, group: Group) -> None:
        tmem = machine.tmem
        for _, thread in group.by_value(group.ids):
            issuer, view = tmem.issuer(thread, self.site), machine.order.release(thread)
            work = _Work(machine, thread, self.site, view, tmem.actor(issuer.first + MULTIPLIER, view, thread))
            issuer.copies = {one.first + COPIER: int(work.actor.clock[one.thread]) for one in tmem.issuers.values()}
            work.actor = _after(work.actor, issuer.copies)
            self._run(work, self._shape(work), issuer)

    def _run(self, work: _Work, shape: Multiplication, issuer: Issuer) -> None:
        rows = shape.m // self.blocks
        # 64 rows in each block of a pair fill all lanes, with the second half of N in the upper ones.
        lanes = LANES if self.blocks == 2 else rows
        self._check_lanes(work, shape, lanes)
        operands = self._operands(work, shape, issuer, rows, lanes)
        for block, (a, b) in zip(work.machine.cta_group, operands, strict=True):
            product = (a @ b).reshape(len(a), lanes, -1)
            self._accumulate(work, block, shape, issuer, -product if shape.negates else product)
        if twin := work.twin():
            marks = self._operands(twin, shape, issuer, rows, lanes)
            for block, values, poisoned in zip(work.machine.cta_group, operands, marks, strict=True):
                _, words = twin.matrix(block, work.value(self.d_address), lanes, shape.n * rows // lanes, {})
                before = whole(words * work.thread.value(self.keeps), np.uint32)
                words[...] = in_product(*values, *poisoned, self.kind == "i8").reshape(words.shape) | before
        modes = [*shape.types, f"M {shape.m}" + " in a pair" * (self.blocks == 2)]
        if shape.scaling:
            modes.append(f"{self.kind} {shape.scaling.count}X {shape.scaling.type}")
        work.machine.stats.modes.update(f"tcgen05.mma {mode}" for mode in modes)

    def _operands(
        self, work: _Work, shape: Multiplication, issuer: Issuer, rows: int, lanes: int
    ) -> list[tuple[Row, Row]]:
        """For each block, its A and B: by cluster and half of N, and then as matrices."""
        blocks, operands = work.machine.cta_group, []
        lefts: list[Row] = [
            self._from_tensor_memory(work, block, shape, work.value(self.a_address), lanes)
            if self.a_address
            else self._from_shared(work, block, shape, _A)
            for block in blocks
        ]
        parts = [self._from_shared(work, block, shape, _B) for block in blocks]
        right: Row = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
        for block, a in zip(blocks, lefts, strict=True):
            b = right
            if scaling := shape.scaling:
                reader = replace(work.actor, agent=issuer.first + SCALE_READER)
                a = self._scaled(work, block, scaling, _A, a, reader)
                b = self._scaled(work, block, scaling, _B, b, reader)
            halves = b.reshape(len(b), lanes // rows, -1, b.shape[2])
            operands.append((a.reshape(len(a), -1, rows, a.shape[2]), halves.swapaxes(2, 3)))
        return operands

    def _shape(self, work: _Work) -> Multiplication:
        descriptor = work.thread.value(self.instructions)
        try:
            return multiplication(descriptor, self.kind, self.blocks, self.scales)
        except DescriptorError as error:
            work.fail(f"bad instruction descriptor {descriptor:#x}: {error}")

    def _check_lanes(self, work: _Work, shape: Multiplication, lanes: int) -> None:
        lane = work.value(self.d_address) >> 16
        if lane not in ((0, STRIP) if lanes == 64 else (0,)):
            work.fail(f"with M = {shape.m} an accumulator starts at lane 0{' or 16' * (lanes == 64)}, not {lane}")
        if self.a_address and (other := work.value(self.a_address) >> 16) != lane:
            work.fail(f"A and D must start at the same lane, not at {other} and {lane}")
        if any(work.thread.value(mask) for mask in self.lane_masks):
            work.fail("the emulator does not model disable-output-lane")

    def _used_bytes(self, type_name: str) -> int:
        """Of each 16. The kinds that mix widths pad 16 narrow elements to 16 bytes."""
        return 2 * NARROW_BITS.get(type_name, 8) if "f8f6f4" in self.kind else 16

    def _numbers(self, work: _Work, raw: NDArray[Any], type_name: str) -> NDArray[np.float32]:
        if work.twins:
            return numbers(raw, unsigned(type_name))
        if type_name in NARROW_BITS:
            return narrow_numbers(raw, type_name, self._used_bytes(type_name))
        return numbers(raw, type_name)

    def _from_tensor_memory(
        self, work: _Work, block: Machine, shape: Multiplication, address: int, lanes: int
    ) -> NDArray[np.float32]:
        if not shape.k_major[_A]:
            work.fail("an A in tensor memory must be K-major, and the descriptor transposes it")
        if self._used_bytes(shape.types[_A]) < 16:
            work.fail(f"the emulator does not model a padded {shape.types[_A]} in tensor memory")
        _, words = work.matrix(block, address, lanes, 8, {"read": work.actor})
        block.stats.modes.add("tcgen05.mma A in tensor memory")
        return self._numbers(work, np.ascontiguousarray(words).reshape(-1, lanes, 8), shape.types[_A])

    def _from_shared(self, work: _Work, block: Machine, shape: Multiplication, side: int) -> NDArray[np.float32]:
        """One block's part of the operand, by cluster, row and k."""
        descriptor, name, type_name = work.thread.value(self.descriptors[side]), "AB"[side], shape.types[side]
        element, k_major, rows = DTYPES[type_name].itemsize, shape.k_major[side], (shape.m, shape.n)[side]
        width, wide_atoms = work.swizzle(descriptor, name, element, k_major)
        chunks, region = operand_chunks(descriptor, width, rows // self.blocks, element, k_major, wide_atoms)
        if (used := self._used_bytes(type_name)) < 16:
            region = Region(region.starts, used)
        major = "K" if k_major else "MN" if element == 2 else f"{8 * element}-bit MN"
        block.stats.modes.add(f"tcgen05.mma {name} {major}-major swizzle {width}")
        values = self._numbers(work, work.read(block, chunks, region), type_name)
        return values if k_major else values.swapaxes(1, 2)

    def _scaled(self, work: _Work, block: Machine, scaling: Scaling, side: int, values: Row, actor: Actor) -> Row:
        rows = values.shape[1]
        # CUTLASS leaves the id in the address's top two bits.
        address, name, first = work.value(self.scale_addresses[side]) % 2**30, "AB"[side], scaling.ids[side]
        if address >> 16:
            work.fail(f"the scale factors of {name} must start at lane 0, not {address >> 16}")
        _, words = work.matrix(block, address, LANES, -(-rows // 32), {"read": actor})
        by_row = np.ascontiguousarray(words.swapaxes(2, 3)).view(np.uint8).reshape(len(words), 4, -1, 4)
        codes = by_row[:, :, :rows, first : first + scaling.count]
        if work.twins:
            return np.concatenate([values, codes.max(1)], 2)
        if (codes != codes[:, :1]).any():
            place = block.tmem.memory.describe(LANES * address)
            work.fail(f"the scale factors of {name} at {place} must be the same in all four quarters of the lanes")
        return scaled(values, VALUES[scaling.type].take(codes[:, 0]))

    def _accumulate(
        self, work: _Work, block: Machine, shape: Multiplication, issuer: Issuer, product: NDArray[Any]
    ) -> None:
        tmem, checker, keeps = block.tmem, block.checker, work.thread.value(self.keeps)
        address, actor = work.value(self.d_address), replace(work.actor, began=checker.now)
        key, kinds = (address, shape.m, shape.n, self.kind), ["read", "write"]
        earlier = tmem.pipelines.get(key)
        in_order = earlier is not None and actor.clock[earlier.thread] >= earlier.time
        if earlier and in_order:
            actor.clock = checker.signal(actor.clock, earlier.agent, earlier.time)
        accesses = dict.fromkeys(kinds[1 if in_order or not keeps else 0 :], actor)
        region, words = work.matrix(block, address, product.shape[1], product.shape[2], accesses)
        tmem.pipelines[key] = Issue(issuer.thread, int(actor.agent), checker.now, region)
        if not keeps:
            words[...] = 0
        total = add_to_words(product.reshape(words.shape), words, self.kind == "i8", shape.saturates)
        if total is not words:
            words[...] = total


@compiles("tcgen05.mma")
def _multiply(decoder: Decoder) -> Step:
    return _Multiply(decoder)


# For each quarter of the lanes, the 32 rows of the source that it gets.
_COPIES = {
    "128x256b": (0, 1, 2, 3),
    "128x128b": (0, 1, 2, 3),
    "64x128b.warpx2::02_13": (0, 1, 0, 1),
    "64x128b.warpx2::01_23": (0, 0, 1, 1),
    "32x128b.warpx4": (0, 0, 0, 0),
}


@compiles("tcgen05.cp")
def _copy(decoder: Decoder) -> Step:
    decoder.choice("cta_group::1", "cta_group::2")
    shape = decoder.choice("128x256b", "128x128b", "64x128b", "32x128b")
    if shape not in _COPIES:
        shape += "." + decoder.choice(*(name.split(".")[1] for name in _COPIES if name.startswith(shape)))
    quarters, size = list(_COPIES[shape]), 32 if "256b" in shape else 16
    addresses, descriptors, site = decoder.address(0), decoder.source(1, "b64"), decoder.site

    def copy(work: _Work, block: Machine, source: tuple[NDArray[np.int64], Region], address: int) -> None:
        rows = work.read(block, *source).view(np.uint32).reshape(work.thread.blocks, -1, 32, size // 4)
        work.matrix(block, address, LANES, size // 4, {"write": work.actor})[1][...] = rows[:, quarters]

    def step(machine: Machine, group: Group) -> None:
        for _, thread in group.by_value(group.ids):
            issuer, view = machine.tmem.issuer(thread, site), machine.order.release(thread)
            actor = machine.tmem.actor(issuer.first + COPIER, view, thread)
            actor = _after(actor, issuer.copies | {issuer.first + SCALE_READER: machine.checker.now})
            work, descriptor = _Work(machine, thread, site, view, actor), thread.value(descriptors)
            address, (width, _) = work.value(addresses), work.swizzle(descriptor, "the source")
            if address >> 16:
                work.fail(f"a copy to tensor memory must start at lane 0, not {address >> 16}")
            source = operand_chunks(descriptor, width, 32 * (quarters[3] + 1), 1, True, size=size)
            for block in machine.cta_group:
                copy(work, block, source, address)
                if twin := work.twin():
                    copy(twin, block, source, address)
            machine.stats.modes.add(f"tcgen05.cp {shape} swizzle {width}")

    return step


@compiles("tcgen05.commit")
def _commit(decoder: Decoder) -> Step:
    decoder.choice("cta_group::1", "cta_group::2")
    decoder.choice("mbarrier::arrive::one")
    receivers, site = multicast(decoder, 1), decoder.site
    split = by_mbarrier(decoder, 0, remote=True)

    def commit(machine: Machine, thread: Group, homes: list[Machine], offset: int) -> None:
        barriers = [machine.mbarriers.get(home, offset, thread, site) for home in homes]
        released = machine.order.release(thread)
        if issuer := machine.tmem.issuers.get(thread.first):
            for agent, time in issuer.copies.items():
                released[CLOCK, agent] = max(released[CLOCK, agent], time)
            released[CLOCK, issuer.first : issuer.first + 3] = machine.checker.now
            for barrier in barriers:
                if (home := barrier.home) is not machine:
                    home.peers.await_work(issuer.first, offset, barrier.agent)
                    if home in machine.cta_group:
                        barrier.gathered = np.maximum(barrier.gathered, home.order.from_partner(released))
        for barrier in barriers:
            machine.mbarriers.arrive(barrier, thread, 1, released, site, wide=True)

    def step(machine: Machine, group: Group) -> None:
        if machine.tmem.fences:
            machine.tmem.fences.before(group, site)
        for home, offset, part in split(machine, group):
            for _, thread in part.by_value(part.ids):
                commit(machine, thread, receivers(machine, thread, home), offset)

    return step
