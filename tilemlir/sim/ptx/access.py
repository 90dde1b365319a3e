"""Finds and checks the bytes behind the addresses of a group of threads."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Region, Site
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.linker import RANK_SHIFT, SHARED_START
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.ordering import THREAD
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.spaces import SEGMENT_BITS, WINDOWS, Buffer, Bytes

_SPACE_OF_SEGMENT = {base >> SEGMENT_BITS: space for space, base in WINDOWS.items() if base}
_ALL = slice(None)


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


class Place(NamedTuple):
    """The threads `which` of a group touch `data` at `offsets`."""

    which: slice | NDArray[np.bool_]
    data: Bytes
    offsets: Row


def locate(machine: Machine, access: Access, group: Group, addresses: Row, values: Row | None = None) -> list[Place]:
    if access.space == "shared" and (machine.clustered or access.cluster):
        return _in_cluster(machine, access, group, addresses, values)
    if access.space not in ("", "global"):
        return [Place(_ALL, *_in_space(machine, access, access.space, group, addresses, values))]
    segments = addresses >> SEGMENT_BITS
    places = []
    for segment, part in group.by_value(segments):
        which: slice | NDArray[np.bool_] = _ALL if part is group else segments == segment
        stored = None if values is None else values[which]
        space = _SPACE_OF_SEGMENT.get(segment)
        if space == "shared" and machine.clustered and not access.space:
            chosen = np.flatnonzero(segments == segment)
            for place in _in_cluster(machine, access, part, addresses[which] - WINDOWS[space], stored):
                places.append(place._replace(which=np.isin(np.arange(group.size), chosen[place.which])))
            continue
        if space and not access.space:
            found = _in_space(machine, access, space, part, addresses[which] - WINDOWS[space], stored)
        else:
            found = _in_global(machine, access, part, addresses[which], stored)
        places.append(Place(which, *found))
    return places


def load(machine: Machine, access: Access, group: Group, addresses: Row, dtype: np.dtype[Any]) -> Row:
    """A row of elements for each thread."""
    count = access.width // dtype.itemsize
    result = np.empty((group.size, count), dtype)
    for which, data, offsets in locate(machine, access, group, addresses):
        result[which] = data.view(dtype).reshape(-1, count).take(offsets // access.width, 0)
    return result


def store(machine: Machine, access: Access, group: Group, addresses: Row, values: Row) -> None:
    for which, data, offsets in locate(machine, access, group, addresses, values):
        data.view(values.dtype).reshape(-1, values.shape[1])[offsets // access.width] = values[which]


def find_buffer(machine: Machine, address: int, group: Group, site: Site) -> Buffer:
    segment = address >> SEGMENT_BITS
    if not 0 <= segment < len(machine.spaces.buffers) or 0 <= address < 1 << SEGMENT_BITS - 2:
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
) -> None:
    if kind == "read":
        buffer.memory.read(region, actor, site)
    elif not buffer.writable:
        machine.fail(f"{kind} of {buffer.memory.describe(region.low)}, which is read-only", group, site)
    elif kind == "write":
        buffer.memory.write(region, actor, site, values)
    else:
        buffer.memory.atomic(region, actor, site)
    counts = machine.stats.global_reads if kind == "read" else machine.stats.global_writes
    counts[site.line][region.width] += region.width * len(region.starts)
    machine.visit(site, buffer.base + region.low, buffer.base + region.high)


def require_alignment(machine: Machine, access: Access, group: Group, addresses: Row, alignment: int) -> None:
    """`addresses` are generic if the access is global."""
    if not np.bitwise_or.reduce(addresses) & alignment - 1:
        return
    index = int(np.argmax(addresses % alignment != 0))
    address, thread = int(addresses[index]), group.of(group.ids[index : index + 1])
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


def _in_global(machine: Machine, access: Access, group: Group, addresses: Row, values: Row | None) -> tuple[Bytes, Row]:
    buffer = find_buffer(machine, addresses.item(0), group, access.site)
    offsets = addresses - buffer.base
    region = Region(offsets - buffer.lead, access.width)
    if (region.alignment | buffer.lead) & access.width - 1:
        require_alignment(machine, access._replace(space="global"), group, addresses, access.width)
    actor = machine.order.actor(group, access.role)
    if not access.coherent:
        actor = replace(actor, visible=machine.order.nothing[0], fence="cache invalidation for ld.global.nc")
    check_global(machine, access.kind, buffer, region, group, actor, access.site, values)
    return buffer.data, offsets


def _in_cluster(machine: Machine, access: Access, group: Group, addresses: Row, values: Row | None) -> list[Place]:
    ranks, places = addresses >> RANK_SHIFT, []
    for rank, part in group.by_value(ranks):
        which: slice | NDArray[np.bool_] = _ALL if part is group else ranks == rank
        owner, offset = machine.peers.resolve(
            addresses[which].item(0), part, access.site, access.cluster or not access.space
        )
        if owner is not machine:
            machine.peers.visit(owner, offset, part, access.site)
        found = _in_shared(machine, owner, access, part, addresses[which], None if values is None else values[which])
        places.append(Place(which, *found))
    return places


def _in_shared(
    machine: Machine, owner: Machine, access: Access, group: Group, addresses: Row, values: Row | None
) -> tuple[Bytes, Row]:
    offsets = addresses - (SHARED_START + (owner.rank << RANK_SHIFT))
    region, conflicts = machine.patterns.analyse(group, offsets, access.width)
    if region.alignment < access.width:
        require_alignment(machine, access._replace(space="shared"), group, addresses, access.width)
    owner.shared.check(access.kind, region, group, machine.order.actor(group, access.role), access.site, values)
    if conflicts:
        machine.stats.bank_conflicts[access.site.line] += conflicts
    return owner.shared.data, offsets


def _in_space(
    machine: Machine, access: Access, space: str, group: Group, addresses: Row, values: Row | None
) -> tuple[Bytes, Row]:
    if space == "shared":
        return _in_shared(machine, machine, access, group, addresses, values)
    size = machine.kernel.ends[space]
    outside = (addresses < 0) | (addresses > size - access.width)
    if outside.any():
        where = f"{space} memory, byte {addresses[outside][0]}: it has {size} bytes"
        machine.fail(f"out-of-range {access.kind} of {where}", group.of(group.ids[outside]), access.site)
    require_alignment(machine, access._replace(space=space), group, addresses, access.width)
    if space == "local":
        return machine.local.ravel(), addresses + group.ids * machine.local.shape[1]
    if access.kind != "read":
        machine.fail(f"{access.kind} of {space} memory, which is read-only", group, access.site)
    return machine.spaces.constants[space], addresses
