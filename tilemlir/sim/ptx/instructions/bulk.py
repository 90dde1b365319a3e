"""Bulk copies between global and shared memory, with and without a tensor map, and from one block to another."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Region, Site, scattered, strided
from tilemlir.sim.ptx.access import Access, check_global, find_buffer, require_alignment
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles
from tilemlir.sim.ptx.groups import Group, Ids, is_uniform
from tilemlir.sim.ptx.instructions.atomics import UPDATES
from tilemlir.sim.ptx.instructions.clusters import multicast
from tilemlir.sim.ptx.instructions.loads import SHARED, groups_left
from tilemlir.sim.ptx.linker import SHARED_START
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.mbarriers import MBarrier
from tilemlir.sim.ptx.operands import Address
from tilemlir.sim.ptx.ordering import BULK_READ, BULK_WRITE, FENCED_GLOBAL, View, in_blocks
from tilemlir.sim.ptx.poison import STORED
from tilemlir.sim.ptx.registers import DTYPES, Row
from tilemlir.sim.ptx.spaces import SEGMENT_BITS, UNITS, Buffer
from tilemlir.sim.ptx.tensormap import swizzled


class _Part(NamedTuple):
    """In some `blocks` of a wave, the part `inside` of the box is the global bytes `region`, a piece for each row."""

    blocks: Ids
    inside: tuple[slice, ...]
    region: Region

    @property
    def in_boxes(self) -> Any:
        return (self.blocks, *self.inside)


@dataclass
class _Transfer:
    """Axes run outermost first. A block whose box lies wholly outside the tensor is in no part."""

    buffer: Buffer
    parts: list[_Part]
    box: tuple[int, ...]
    dtype: np.dtype[Any]
    swizzle: int = 0
    alignment: int = 16
    used: int = 16
    """How many of each 16 bytes in shared memory are data, and not padding."""

    def check(self, machine: Machine, kind: str, part: _Part, thread: Group, actor: Actor, site: Site) -> Row:
        """Gives the global side, with an element for the row that starts at each byte."""
        buffer, region = self.buffer, part.region
        actor = in_blocks(actor, part.blocks, (len(part.blocks), len(region.starts) // len(part.blocks)))
        check_global(machine, kind, buffer, region, thread, actor, site)
        return np.ndarray(region.high - region.width + 1, f"V{region.width}", buffer.data.data, buffer.lead, (1,))


_Locate = Callable[[Machine, Group], _Transfer]


@lru_cache(maxsize=256)
def _box_chunks(offset: int, size: int, swizzle: int) -> tuple[NDArray[np.int64], Region]:
    """Where each 16 bytes of a box lie in shared memory."""
    start = SHARED_START + offset
    offsets = swizzled(np.arange(start, start + size, 16), swizzle) - SHARED_START
    return offsets >> 4, scattered(offsets, 16)


def _tensor_side(decoder: Decoder, operand: int, loads: bool, verb: str) -> _Locate:
    rank = int(decoder.choice("1d", "2d", "3d", "4d", "5d")[0])
    decoder.ignore("tile")
    address, place, site = decoder.address(operand), decoder.operand(operand), decoder.site
    if not isinstance(place, Address) or len(place.coordinates) != rank:
        raise UnsupportedError(f"it needs {rank} coordinates")
    rows = [decoder.source(coordinate, "s32") for coordinate in place.coordinates]

    def locate(machine: Machine, thread: Group) -> _Transfer:
        at = thread.same(address(thread)).item()
        found = machine.spaces.tensor_map(at)
        if found is None or at % 64:
            machine.fail("a bulk copy needs a 64-byte aligned __grid_constant__ tensor map", thread, site)
        tensor, buffer = found
        corners = np.hstack([row[thread.index] for row in rows]).astype(np.int64)
        size, name = tensor.element.itemsize, buffer.memory.title
        if len(tensor.sizes) != rank:
            machine.fail(f"a {rank}-D copy uses a tensor map of {name} with rank {len(tensor.sizes)}", thread, site)
        corner = corners[0].tolist()  # A fault's report comes from a wave of one.
        if tensor.bits < 8:
            if not loads and (tensor.padded or verb != "store"):
                machine.fail(f"the emulator has no bulk {verb} of the type {tensor.dtype}, as {name} has", thread, site)
            if (corners[:, 0] % (step := 128 if tensor.padded else 32)).any():
                machine.fail(f"misaligned box of {name}: element {corner[0]} is no multiple of {step}", thread, site)
            machine.stats.modes.add(f"TMA {verb} {tensor.dtype}")
        corners, sizes, box = map(tensor.in_units, (corners, tensor.sizes, tensor.box))
        if (corners[:, 0] * size % 16).any():
            machine.fail(f"misaligned box of {name}: byte {corner[0] * size} is no multiple of 16", thread, site)
        if not loads and corners.min() < 0:
            machine.fail(f"a bulk store to {name} cannot start at the negative coordinates {corner}", thread, site)
        skips = np.maximum(-corners, 0)
        counts = (np.minimum(box, sizes - corners) - skips).clip(0)
        if not loads and (counts[:, 0] * size % 16).any():
            row = sizes[0] * size
            problem = f"a bulk store writes whole 16-byte chunks, and would overrun the {row}-byte rows of {name}"
            machine.fail(problem, thread, site)
        if tensor.swizzle and tensor.row_bytes != tensor.swizzle:
            machine.fail(f"the emulator does not model the box of {name}, narrower than its swizzle", thread, site)
        starts = buffer.memory.extent.first + (corners + skips) @ (size, *tensor.strides)
        shapes, parts = np.hstack([skips, counts]), []
        for shape in shapes[:1] if is_uniform(shapes) else np.unique(shapes, axis=0):
            blocks, (skip, count) = np.flatnonzero((shapes == shape).all(1)), shape.reshape(2, -1).tolist()
            if all(count):
                offsets = strided(0, 0, *zip(count[1:], tensor.strides, strict=True)).starts
                inside = tuple(slice(first, first + length) for first, length in zip(skip, count, strict=True))
                parts.append(_Part(blocks, inside[::-1], scattered(starts[blocks, None] + offsets, count[0] * size)))
        machine.stats.modes.add(f"TMA {verb} swizzle {tensor.swizzle}")
        alignment, used = max(128, 8 * tensor.swizzle), 2 * tensor.bits if tensor.padded else 16
        return _Transfer(buffer, parts, tuple(box.tolist())[::-1], tensor.element, tensor.swizzle, alignment, used)

    return locate


def _linear_size(machine: Machine, thread: Group, sizes: Row, site: Site) -> int:
    size = thread.value(sizes)
    if size % 16 or not 0 < size < 2**18:
        machine.fail(f"a bulk copy moves a multiple of 16 bytes that fits shared memory, not {size}", thread, site)
    return size


def _linear_side(decoder: Decoder, operand: int, loads: bool) -> _Locate:
    address, sizes = decoder.address(operand), decoder.source(2, "u32")
    dtype, site = DTYPES[decoder.type if decoder.types else "u8"], decoder.site

    def locate(machine: Machine, thread: Group) -> _Transfer:
        at, size = machine.spaces.simulated(address(thread)), _linear_size(machine, thread, sizes, site)
        require_alignment(machine, Access("read" if loads else "write", "global", size, site), thread, at, 16)
        thread.same(at >> SEGMENT_BITS)
        buffer, count = find_buffer(machine, at.item(0), thread, site), size // dtype.itemsize
        part = _Part(np.arange(thread.blocks), (slice(0, count),), scattered(at - buffer.base - buffer.lead, size))
        return _Transfer(buffer, [part], (count,), dtype)

    return locate


def _sent(sender: Machine, site: Site) -> Site:
    """A copy's agent belongs to the block that receives it, so its site has to name the sender."""
    return site._replace(what=f"{site.what} sent by {sender.name}")


class _Receiver(NamedTuple):
    """A block that gets a copy's data, and the mbarrier that counts it, which in a pair may be the other block's."""

    block: Machine
    barrier: MBarrier


def _deliver(
    machine: Machine,
    thread: Group,
    box: NDArray[Any],
    start: int,
    receiver: _Receiver,
    view: View,
    site: Site,
    swizzle: int = 0,
    used: int = 16,
) -> None:
    """Write `box`, a row of chunks for each cluster, and credit the `used` bytes of each chunk."""
    (chunks, region), (block, barrier) = _box_chunks(start, box[0].nbytes, swizzle), receiver
    actor = block.order.async_actor(barrier.agent, view, block.order.fenced_shared, by_hearsay=True)
    block.shared.check("write", region, thread, actor, site if barrier.home is machine else _sent(machine, site))
    # A swizzle swaps chunks in pairs, so it is its own inverse.
    block.shared.chunks[:, start // 16 :][:, : len(chunks)] = box.take(chunks - start // 16, 1) if swizzle else box
    if machine.poison:
        machine.poison.twin(block.shared.chunks)[:, chunks] = np.zeros((), box.dtype)
    if block is not barrier.home:
        block.peers.await_work(barrier.agent, start, barrier.agent)
        if block is not machine:
            machine.peers.visit(block, start, thread, site, barrier.agent)
    machine.mbarriers.credit(barrier, region, len(chunks) * used, view, thread, site)


def _load(
    machine: Machine, thread: Group, transfer: _Transfer, start: int, receivers: list[_Receiver], site: Site
) -> None:
    barriers = [receiver.barrier for receiver in receivers]
    order, box = machine.order, np.zeros((thread.blocks, *transfer.box), transfer.dtype)
    view, reader = order.release(thread), next((one for one in barriers if one.home is machine), barriers[0])
    for part in transfer.parts:
        rows = transfer.check(machine, "read", part, thread, order.async_actor(reader.agent, view, FENCED_GLOBAL), site)
        machine.stats.bulk_bytes_read += part.region.width * len(part.region.starts)
        shape = [span.stop - span.start for span in part.inside]
        box[part.in_boxes] = rows[part.region.starts].view(box.dtype).reshape(-1, *shape)
    if transfer.used < 16:
        # The padding is undefined.
        padding = ((0, 0), (0, 0), (0, 16 - transfer.used))
        box = np.pad(box.reshape(len(box), -1, transfer.used), padding, constant_values=0xFF)
    chunks = box.reshape(len(box), -1).view(UNITS[16])
    for receiver in receivers:
        _deliver(machine, thread, chunks, start, receiver, view, site, transfer.swizzle, transfer.used)


def _store(
    machine: Machine, thread: Group, transfer: _Transfer, start: int, update: str, repeats: bool, site: Site
) -> None:
    order, itemsize = machine.order, transfer.dtype.itemsize
    view, size = order.release(thread), math.prod(transfer.box) * itemsize
    chunks, whole = _box_chunks(start, size, transfer.swizzle)
    reader, writer = (int(order.agents(thread, role)[0]) for role in (BULK_READ, BULK_WRITE))
    machine.shared.memory.check_range("read", whole, reader, site)
    for part in transfer.parts:
        region, starts = whole, part.region.starts
        if part.region.width * len(starts) != size * len(part.blocks):
            # Elements outside the tensor go nowhere, so they need not have been written.
            offsets = np.arange(SHARED_START + start, SHARED_START + start + size, itemsize).reshape(transfer.box)
            region = scattered(swizzled(offsets[part.inside], transfer.swizzle) - SHARED_START, itemsize)
        machine.shared.check("read", region, thread, order.async_actor(reader, view, order.fenced_shared), site)
        machine.bulk_stores[thread.first] = (machine.checker.now, region.low)
        if repeats and not update:
            # As with any store, threads that run it together may write the same bytes. CUTLASS has a whole warp do so.
            continue
        actor, kind = order.async_actor(writer, view, FENCED_GLOBAL), "atomic update" if update else "write"
        rows = transfer.check(machine, kind, part, thread, actor, site)
        box = machine.shared.chunks.take(chunks, 1).view(transfer.dtype).reshape(-1, *transfer.box)
        values = np.ascontiguousarray(box[part.in_boxes]).reshape(len(part.blocks), -1)
        if poison := machine.poison:
            marks = poison.twin(machine.shared.chunks).take(chunks, 1).view(f"u{itemsize}").reshape(box.shape)
            poison.require_clean(marks[part.in_boxes], STORED, site)
        machine.journal.keep(rows, starts)
        if not update:
            rows[starts] = values.view(rows.dtype).ravel()
            continue
        for own, given in zip(starts.reshape(len(values), -1), values, strict=True):
            rows[own] = UPDATES[update](rows[own].view(given.dtype), given).view(rows.dtype)


def _shared_side(
    decoder: Decoder, operand: int, kind: str, remote: bool
) -> Callable[[Machine, Group, int], tuple[Machine, int]]:
    """A function that gives the block and the offset of an address, which must have the given alignment."""
    address, access = decoder.address(operand), Access(kind, "shared", 16, decoder.site)

    def locate(machine: Machine, thread: Group, alignment: int) -> tuple[Machine, int]:
        at = address(thread)
        require_alignment(machine, access, thread, at, alignment)
        return machine.peers.resolve(thread.same(at).item(), thread, access.site, remote)

    return locate


def _completion(
    decoder: Decoder, operand: int, remote: bool, paired: bool = False
) -> Callable[[Machine, Group, Machine], list[_Receiver]]:
    """A function that gives the blocks that a copy reaches, from the block of its destination."""
    decoder.choice("mbarrier::complete_tx::bytes")
    address, receivers, site = decoder.address(operand), multicast(decoder, operand + 1), decoder.site

    def find(machine: Machine, thread: Group, destination: Machine) -> list[_Receiver]:
        home, offset = machine.peers.resolve(thread.same(address(thread)).item(), thread, site, remote or paired)
        if paired and machine.cluster.size % 2:
            problem = f".cta_group::2 needs an even number of blocks in a cluster, not {machine.cluster.size}"
            machine.fail(problem, thread, site)
        if home not in (destination.pair if paired else [destination]):
            where = "in its pair" if paired else "there"
            problem = (
                f"a bulk copy into {destination.name} must signal an mbarrier {where}, and names one of {home.name}"
            )
            machine.fail(problem, thread, site)
        return [
            _Receiver(one, machine.mbarriers.get(one.pair[home.rank % 2] if paired else one, offset, thread, site))
            for one in receivers(machine, thread, destination)
        ]

    return find


def _global_side(decoder: Decoder, loads: bool, verb: str) -> _Locate:
    if decoder.flag("tensor"):
        return _tensor_side(decoder, int(loads), loads, verb)
    return _linear_side(decoder, int(loads), loads)


def _compile_load(decoder: Decoder, remote: bool) -> Step:
    tensor = "tensor" in decoder.modifiers
    paired = tensor and decoder.option("cta_group::1", "cta_group::2") == "cta_group::2"
    receivers, site = _completion(decoder, 2 if tensor else 3, remote, paired), decoder.site
    locate, target = _global_side(decoder, True, "load"), _shared_side(decoder, 0, "write", remote)

    def step(machine: Machine, group: Group) -> None:
        for _, thread in group.by_value(group.ids):
            transfer = locate(machine, thread)
            home, start = target(machine, thread, transfer.alignment)
            _load(machine, thread, transfer, start, receivers(machine, thread, home), site)

    return step


def _compile_store(decoder: Decoder) -> Step:
    decoder.choice("bulk_group")
    update, site = decoder.choice(*UPDATES) if "reduce" in decoder.name else "", decoder.site
    locate, origin = _global_side(decoder, False, update or "store"), _shared_side(decoder, 1, "read", False)

    def step(machine: Machine, group: Group) -> None:
        stored = set()
        for _, thread in group.by_value(group.ids):
            transfer = locate(machine, thread)
            _, start = origin(machine, thread, transfer.alignment)
            key = (start, transfer.buffer.base, *(part.region.starts.tobytes() for part in transfer.parts))
            _store(machine, thread, transfer, start, update, key in stored, site)
            stored.add(key)

    return step


def _compile_send(decoder: Decoder) -> Step:
    """A copy from this block's shared memory to another's."""
    if "multicast::cluster" in decoder.modifiers:
        raise UnsupportedError("only a copy from global memory can be multicast")
    target, origin = _shared_side(decoder, 0, "write", True), _shared_side(decoder, 1, "read", False)
    sizes, receivers, site = decoder.source(2, "u32"), _completion(decoder, 3, True), decoder.site

    def step(machine: Machine, group: Group) -> None:
        for _, thread in group.by_value(group.ids):
            (home, start), (_, offset) = target(machine, thread, 16), origin(machine, thread, 16)
            if home is machine:
                machine.fail("a bulk copy within shared memory must go to another block", thread, site)
            (receiver,), size = receivers(machine, thread, home), _linear_size(machine, thread, sizes, site)
            barrier = receiver.barrier
            view, (chunks, region) = machine.order.release(thread), _box_chunks(offset, size, 0)
            reader = machine.order.async_actor(barrier.agent, view, machine.order.fenced_shared)
            machine.shared.check("read", region, thread, reader, _sent(machine, site))
            machine.peers.await_work(barrier.agent, offset, barrier.agent)
            _deliver(machine, thread, machine.shared.chunks.take(chunks, 1), start, receiver, view, site)
            if poison := machine.poison:
                landed = chunks + (start - offset) // 16
                poison.twin(home.shared.chunks)[:, landed] = poison.twin(machine.shared.chunks)[:, chunks]

    return step


@compiles("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(decoder: Decoder) -> Step:
    decoder.ignore("L2::cache_hint", "noftz")
    target = decoder.choice("global", *SHARED)
    if target == "global":
        decoder.choice(*SHARED)
        return _compile_store(decoder)
    if "reduce" in decoder.name:
        raise UnsupportedError("a bulk reduction into shared memory is not modelled")
    if target != "shared::cluster" and "multicast::cluster" in decoder.modifiers:
        raise UnsupportedError("a multicast needs .shared::cluster")
    if target == "shared::cluster" and decoder.flag("shared::cta"):
        return _compile_send(decoder)
    decoder.choice("global")
    return _compile_load(decoder, target == "shared::cluster")


@compiles("cp.async.bulk.commit_group")
def _commit(decoder: Decoder) -> Step:
    return lambda machine, group: machine.bulk_groups.commit(group, machine.checker.now)


@compiles("cp.async.bulk.wait_group")
def _wait(decoder: Decoder) -> Step:
    roles, newest = (BULK_READ,) if decoder.flag("read") else (BULK_READ, BULK_WRITE), groups_left(decoder)

    def step(machine: Machine, group: Group) -> None:
        for role in roles:
            machine.order.learn_privately(group, role, machine.bulk_groups.all_but(group, newest))

    return step
