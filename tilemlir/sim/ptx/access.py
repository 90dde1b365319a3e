"""Finds and checks the bytes behind the addresses of a group of threads."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilemlir.sim.checker import Actor, Region, Site
from tilemlir.sim.ptx.groups import Group, Mask
from tilemlir.sim.ptx.linker import HOST_END, RANK_SHIFT, SHARED_START
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.ordering import THREAD
from tilemlir.sim.ptx.poison import STORED
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.spaces import SEGMENT_BITS, UNITS, WINDOWS, Buffer, Bytes

_SPACE_OF_SEGMENT = {base >> SEGMENT_BITS: space for space, base in WINDOWS.items() if base}


class Access(NamedTuple):
    """What one instruction does to memory. `space` is empty for generic addresses."""

    kind: str
    space: str
    width: int
    site: Site
    role: int = THREAD
    coherent: bool = True
    cluster: bool = False
    """Whether the space is `.shared::cluster`."""
    strong: bool = False


class Place(NamedTuple):
    """The threads `which` of a group (None: all) touch `data` at `slots`, which count in the access's width."""

    which: Mask | None
    data: Bytes
    slots: Row
    is_global: bool = False


def locate(machine: Machine, access: Access, group: Group, addresses: Row, values: Row | None = None) -> list[Place]:
    """`addresses` are by block and thread, and so are the `values` of a store, each one unit."""
    if access.space not in ("", "global"):
        return _in_space(machine, access, access.space, group, addresses, values)
    places, addresses = [], machine.spaces.simulated(addresses)
    for segment, part in group.split(addresses >> SEGMENT_BITS):
        if not access.space and (space := _SPACE_OF_SEGMENT.get(segment)):
            places += _in_space(machine, access, space, part, addresses - WINDOWS[space], values)
        else:
            places.append(_in_global(machine, access, part, addresses, values))
    return places


def _places(machine: Machine, access: Access, group: Group, addresses: Row, values: Row | None = None) -> list[Place]:
    """An instruction's twin is given the twins of the places that the instruction found. Global memory has none."""
    poison = machine.poison
    if poison and poison.replaying:
        return [
            one._replace(data=one.data[:0] if one.is_global else poison.twin(one.data))
            for one in poison.places.popleft()
        ]
    places = locate(machine, access, group, addresses, values)
    if poison:
        poison.places.append(places)
    return places


def load(machine: Machine, access: Access, group: Group, addresses: Row, dtype: np.dtype[Any]) -> Row:
    """Elements by block, thread and place in the vector. Threads that take no part get zeros."""
    unit, places = UNITS[access.width], _places(machine, access, group, addresses)
    if places[0].which is None and places[0].data.size:
        result = places[0].data.view(unit).take(places[0].slots)
    else:
        result = np.zeros(addresses.shape, unit)
        for place in places:
            if place.data.size:
                result[place.which] = place.data.view(unit).take(place.slots)
    return result.view(dtype).reshape(*addresses.shape, -1)


def store(machine: Machine, access: Access, group: Group, addresses: Row, values: Row) -> None:
    """`values` are contiguous, and as `load` gives them."""
    units = values.view(UNITS[access.width])[..., 0]
    for which, data, slots, is_global in _places(machine, access, group, addresses, units):
        cells, chosen = data.view(units.dtype), units.ravel() if which is None else units[which]
        if is_global and machine.poison and machine.poison.replaying:
            machine.poison.require_clean(chosen.view(np.uint8), STORED, access.site)
            continue
        if is_global:
            machine.journal.keep(cells, slots)
        cells[slots] = chosen


def flags_among(machine: Machine, access: Access, group: Group, addresses: Row) -> Group | None:
    """The threads for which this is a strong access to global memory, in a kernel that can hand data over."""
    if not (machine.flags and access.strong and access.space in ("", "global")):
        return None
    return group.where(addresses < WINDOWS["shared"])


def find_buffer(machine: Machine, address: int, group: Group, site: Site) -> Buffer:
    segment = address - HOST_END >> SEGMENT_BITS
    if not 0 <= segment < len(machine.spaces.buffers):
        machine.fail(f"out-of-range access to the address {address % 2**64:#x}, which is in no array", group, site)
    return machine.spaces.buffers[segment]


def check_global(
    machine: Machine,
    kind: str,
    buffer: Buffer,
    region: Region,
    group: Group,
    actor: Actor,
    site: Site,
    values: Row | None = None,
    strong: bool = False,
) -> None:
    if machine.flags:
        actor = machine.flags.inform(actor)
    else:
        strong = False
    if kind == "read" and strong:
        buffer.memory.poll(region, actor, site)
    elif kind == "read":
        buffer.reads_to_list -= len(region.starts)
        if buffer.reads_to_list < 0:
            buffer.memory.check_range(kind, region, actor.agent, site)
        elif buffer.reads_to_list < math.inf:
            # Nothing has written it, so a check that is put off need not keep the actor's clocks alive.
            buffer.memory.read(region, Actor(actor.agent, machine.order.nothing[0], copied=True), site)
        else:
            buffer.memory.read(region, actor, site)
    elif not buffer.array.flags.writeable:
        machine.fail(f"{kind} of {buffer.memory.describe(region.low)}, which is read-only", group, site)
    else:
        machine.spaces.prepare_write(buffer)
        if kind == "write" and not strong:
            buffer.memory.write(region, actor, site, values)
        else:
            buffer.memory.atomic(region, actor, site)
    counts = machine.stats.global_reads if kind == "read" else machine.stats.global_writes
    counts[site.line][region.width] += region.width * len(region.starts)
    machine.visit(site, buffer.base + region.low, buffer.base + region.high)


def require_alignment(machine: Machine, access: Access, group: Group, addresses: Row, alignment: int) -> None:
    """`addresses` are by block and thread, and generic if the access is global."""
    if not np.bitwise_or.reduce(group.pick(addresses)) & alignment - 1:
        return
    thread, address = _first(group, addresses % alignment != 0, addresses)
    if access.space == "global":
        buffer = find_buffer(machine, address, thread, access.site)
        place = buffer.memory.describe(address - buffer.base - buffer.lead)
    elif access.space == "shared":
        owner, offset = machine.peers.resolve(address, thread, access.site, True)
        place = owner.shared.memory.describe(offset)
    else:
        place = f"{access.space} memory, byte {address}"
    rule = f"the address must be a multiple of {alignment}, and is {address % alignment} past one"
    machine.fail(f"misaligned {access.kind} of {place}: {rule}", thread, access.site)


def _first(group: Group, faulty: Mask, addresses: Row) -> tuple[Group, int]:
    """The first faulty thread that takes part, and its address."""
    index = int(np.argmax(faulty if group.mask is None else faulty & group.mask))
    return group.of(group.ids[[index % group.size]]), addresses.item(index)


def _slots(offsets: Row, width: int) -> Row:
    return offsets >> width.bit_length() - 1


def _in_global(machine: Machine, access: Access, group: Group, addresses: Row, values: Row | None) -> Place:
    chosen = group.pick(addresses)
    buffer = find_buffer(machine, chosen.item(0), group, access.site)
    region = Region(chosen - (buffer.base + buffer.lead), access.width)
    if (region.alignment | buffer.lead) & access.width - 1:
        require_alignment(machine, access._replace(space="global"), group, addresses, access.width)
    actor = machine.order.global_actor(group, access.role)
    if not access.coherent:
        actor = replace(actor, visible=machine.order.nothing[0], fence="cache invalidation for ld.global.nc")
    stored = None if values is None else group.pick(values)
    check_global(machine, access.kind, buffer, region, group, actor, access.site, stored, access.strong)
    return Place(group.mask, buffer.data, _slots(chosen - buffer.base, access.width), True)


def _in_cluster(machine: Machine, access: Access, group: Group, addresses: Row, values: Row | None) -> list[Place]:
    places = []
    for _, part in group.split(addresses >> RANK_SHIFT):
        threads = part.unmasked()
        first = int(threads.same(part.pick(addresses).reshape(group.blocks, -1))[0])
        owner, offset = machine.peers.resolve(first, threads, access.site, access.cluster or not access.space)
        if owner is not machine:
            machine.peers.visit(owner, offset, threads, access.site)
        places.append(_in_shared(machine, owner, access, part, addresses, values))
    return places


def _in_shared(
    machine: Machine, owner: Machine, access: Access, group: Group, addresses: Row, values: Row | None
) -> Place:
    which, data = group.mask, owner.shared.data
    if which is not None:
        group, addresses, values = (
            group.unmasked(),
            addresses[:, which[0]],
            None if values is None else values[:, which[0]],
        )
    offsets = group.same(addresses) - (SHARED_START + (owner.rank << RANK_SHIFT))
    region, conflicts = machine.patterns.analyse(group, offsets, access.width)
    if region.alignment < access.width:
        require_alignment(machine, access._replace(space="shared"), group, addresses, access.width)
    stored = None if values is None else values.T
    owner.shared.check(access.kind, region, group, machine.order.actor(group, access.role), access.site, stored)
    if conflicts:
        machine.stats.bank_conflicts[access.site.line] += conflicts * group.blocks
    slots = _slots(offsets, access.width)
    if group.blocks > 1:
        slots = (np.arange(group.blocks)[:, None] * (data.shape[1] // access.width) + slots).ravel()
    return Place(which, data.ravel(), slots)


def _in_space(
    machine: Machine, access: Access, space: str, group: Group, addresses: Row, values: Row | None
) -> list[Place]:
    if space == "shared" and (machine.clustered or access.cluster):
        return _in_cluster(machine, access, group, addresses, values)
    if space == "shared":
        return [_in_shared(machine, machine, access, group, addresses, values)]
    size, chosen = machine.kernel.ends[space], group.pick(addresses)
    if chosen.min() < 0 or chosen.max() > size - access.width:
        thread, address = _first(group, (addresses < 0) | (addresses > size - access.width), addresses)
        where = f"{space} memory, byte {address}: it has {size} bytes"
        machine.fail(f"out-of-range {access.kind} of {where}", thread, access.site)
    require_alignment(machine, access._replace(space=space), group, addresses, access.width)
    if space == "local":
        _, threads, each = machine.local.shape
        offsets = addresses + (np.arange(group.blocks)[:, None] * threads + group.ids) * each
        return [Place(group.mask, machine.local.ravel(), _slots(group.pick(offsets), access.width))]
    if access.kind != "read":
        machine.fail(f"{access.kind} of {space} memory, which is read-only", group, access.site)
    return [Place(group.mask, machine.spaces.constants[space], _slots(chosen, access.width))]
