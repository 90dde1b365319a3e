"""Loads, stores, address conversion, and the copies that a thread starts with `cp.async`."""

import numpy as np

from tilemlir.sim.ptx.access import Access, flags_among, load, require_alignment, store
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles, elementwise, nothing
from tilemlir.sim.ptx.flags import Semantics
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.linker import RANK_SHIFT
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Address, Register, Symbol, items
from tilemlir.sim.ptx.ordering import CP_ASYNC, CommitGroups
from tilemlir.sim.ptx.registers import DTYPES, is_float, type_bytes
from tilemlir.sim.ptx.spaces import SEGMENT_BITS, WINDOWS

SCOPES = ("cta", "cluster", "gpu", "sys")
SHARED = ("shared", "shared::cta", "shared::cluster")
CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1::no_allocate", "L2::64B", "L2::128B", "L2::256B"),
    *(f"{level}::evict_{policy}" for level in ("L1", "L2") for policy in ("normal", "unchanged", "first", "last")),
    "L2::cache_hint",
)


def names_cluster(decoder: Decoder) -> bool:
    """Whether the state space, which is not yet taken, is that of the whole cluster."""
    return "shared::cluster" in decoder.modifiers


def state_space(decoder: Decoder) -> str:
    """The space that the modifiers name; empty for generic addressing."""
    return decoder.option(*SHARED, "global", "local", "const", "param", "param::entry", "param::func").split(":")[0]


def _describe(decoder: Decoder, kind: str, address: int, data: int) -> tuple[Access, str]:
    """The access of a load or store, and the integer type that carries its elements."""
    cluster, space, operand = names_cluster(decoder), state_space(decoder), decoder.operand(address)
    if isinstance(operand, Address) and isinstance(operand.base, Symbol):
        space = operand.base.space
    strong = Semantics.of(decoder.name, decoder.modifiers).strong
    decoder.ignore("weak", "volatile", "relaxed", "acquire" if kind == "read" else "release", *SCOPES, *CACHE_HINTS)
    count = int((decoder.option("v2", "v4", "v8") or "v1")[1])
    if count != len(items(decoder.operand(data))):
        raise UnsupportedError(f"it needs {count} values")
    size = type_bytes(decoder.type)
    access = Access(
        kind, space, count * size, decoder.site, coherent=not decoder.flag("nc"), cluster=cluster, strong=strong
    )
    return access, f"b{8 * size}" if is_float(decoder.type) else decoder.type


@compiles("ld", "ldu")
def _load(decoder: Decoder) -> Step:
    acquires = "acquire" in decoder.modifiers
    access, carrier = _describe(decoder, "read", 1, 0)
    address, dtype = decoder.address(1), DTYPES[carrier]
    results = [decoder.result(item, carrier) for item in items(decoder.operand(0))]

    def step(machine: Machine, group: Group) -> None:
        values = load(machine, access, group, address(group), dtype)
        if machine.flags and (polling := flags_among(machine, access, group, address(group))):
            machine.flags.read(polling, address(polling), values, acquires, access.site)
        for column, result in enumerate(results):
            group.put(result, values[..., column])

    return step


@compiles("st")
def _store(decoder: Decoder) -> Step:
    releases = "release" in decoder.modifiers
    access, carrier = _describe(decoder, "write", 0, 1)
    address, dtype = decoder.address(0), DTYPES[carrier]
    sources = [decoder.source(item).view(dtype) for item in items(decoder.operand(1))]

    def step(machine: Machine, group: Group) -> None:
        values = np.empty((group.blocks, group.size, len(sources)), dtype)
        for column, source in enumerate(sources):
            values[..., column] = source[group.index]
        store(machine, access, group, address(group), values)
        if machine.flags and (setting := flags_among(machine, access, group, address(group))):
            machine.flags.write(setting, address(setting), releases, updates=False)

    return step


@compiles("cvta")
def _convert_address(decoder: Decoder) -> Step:
    inward, space = decoder.flag("to"), state_space(decoder)
    if not space or decoder.type != "u64":
        raise UnsupportedError("it needs a state space and .u64")
    shift = np.uint64((-WINDOWS[space] if inward else WINDOWS[space]) % 2**64)
    return elementwise(lambda address: address + shift, decoder.result(), *decoder.sources(1))


@compiles("isspacep")
def _test_space(decoder: Decoder) -> Step:
    cluster, space = names_cluster(decoder), state_space(decoder)
    low = WINDOWS.get(space, 0)
    high = WINDOWS["shared"] if space == "global" else low + (1 << SEGMENT_BITS)
    if space == "shared" and not cluster:
        low += decoder.registers.rank << RANK_SHIFT
        high = low + (1 << RANK_SHIFT)
    return elementwise(lambda at: (at >= low) & (at < high), decoder.result(0, "pred"), decoder.source(1, "u64"))


@compiles("prefetch", "prefetchu", "cp.async.bulk.prefetch", "nanosleep")
def _hint(decoder: Decoder) -> Step:
    decoder.ignore("global", "local", "param", "const", "tensormap", "L1", "L2", "tensor", "tile", *CACHE_HINTS)
    decoder.ignore("1d", "2d", "3d", "4d", "5d")
    return nothing


@compiles("createpolicy")
def _cache_policy(decoder: Decoder) -> Step:
    decoder.ignore("fractional", "range", "global", "cvt", "L2", *CACHE_HINTS)
    return elementwise(np.asarray, decoder.result(), decoder.registers.constant(0, 8))


@compiles("cp.async.ca", "cp.async.cg")
def _copy(decoder: Decoder) -> Step:
    decoder.choice(*SHARED)
    decoder.choice("global")
    operands = len(decoder.operands) - ("L2::cache_hint" in decoder.modifiers)
    decoder.ignore(*CACHE_HINTS)
    target, origin, size = decoder.address(0), decoder.address(1), decoder.integer(2)
    if size not in ((4, 8, 16) if decoder.name.endswith("ca") else (16,)):
        raise UnsupportedError(f"it cannot copy {size} bytes")
    limit = decoder.operand(3 if operands > 3 else 2)
    ignores = isinstance(limit, Register) and limit.bits == 1
    limits = decoder.source(limit, "pred" if ignores else "u32")
    read = Access("read", "global", size, decoder.site, CP_ASYNC)
    write = Access("write", "shared", size, decoder.site, CP_ASYNC)

    def step(machine: Machine, group: Group) -> None:
        lengths = ~limits[group.index] * size if ignores else limits[group.index]
        values, origins = np.zeros((*lengths.shape, size), np.uint8), origin(group)
        for length, part in group.split(lengths):
            if length > size:
                machine.fail(f"cp.async cannot take {length} source bytes for a copy of {size}", part, read.site)
            if length == size:
                values |= load(machine, read, part, origins, values.dtype)
            elif length:
                require_alignment(machine, read, part, origins, size)
                piece = min(length & -length, 4)
                for at in range(0, length, piece):
                    loaded = load(machine, read._replace(width=piece), part, origins + at, values.dtype)
                    values[..., at : at + piece] |= loaded
        store(machine, write, group, target(group), values)
        machine.stats.modes.add("cp.async")

    return step


def groups_left(decoder: Decoder) -> int:
    """The operand of a `wait_group`."""
    count = decoder.integer(0)
    if not 0 <= count < CommitGroups.DEPTH:
        raise UnsupportedError(f"it can leave 0 to {CommitGroups.DEPTH - 1} groups pending")
    return count


@compiles("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _copy_groups(decoder: Decoder) -> Step:
    commits, waits = not decoder.name.endswith("wait_group"), "wait" in decoder.name
    newest = 0 if commits else groups_left(decoder)

    def step(machine: Machine, group: Group) -> None:
        if commits:
            machine.copy_groups.commit(group, machine.checker.now)
        if waits:
            machine.order.learn_privately(group, CP_ASYNC, machine.copy_groups.all_but(group, newest))

    return step
