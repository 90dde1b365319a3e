"""`atom` and `red`. They order nothing: two blocks cannot hand data over through a flag."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilemlir.sim.ptx.access import Access, Place, locate
from tilemlir.sim.ptx.decoder import Decoder, Step, compiles
from tilemlir.sim.ptx.groups import Group, Ids
from tilemlir.sim.ptx.instructions.loads import SCOPES, names_cluster, state_space
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import items
from tilemlir.sim.ptx.registers import DTYPES, Row, type_bytes
from tilemlir.sim.ptx.rounding import flush

UPDATES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
_EXCHANGES: dict[str, Callable[..., Any]] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def _rounds(slots: Row) -> Iterator[Ids]:
    """Positions in `slots`, in batches within which no slot repeats."""
    order = np.argsort(slots, kind="stable")
    ordered = slots[order]
    turn = np.arange(len(slots)) - np.searchsorted(ordered, ordered)
    return (order[turn == index] for index in range(turn.max() + 1))


def _locate_swap(machine: Machine, access: Access, group: Group, addresses: Row, changed: Row) -> Iterator[Place]:
    """PTX has no 8-bit atomics. NVIDIA's libcu++ swaps the word around the byte and leaves the rest of it as it is,
    whoever owns that (`__cuda_atomic_fetch_update`). So a 16-bit swap that changes one byte touches only that one."""
    one_byte = ((changed & 0xFF == 0) != (changed >> 8 == 0)) & (addresses % 2 == 0)
    for mask, width, starts in ((one_byte, 1, addresses + (changed >> 8 != 0)), (~one_byte, 2, addresses)):
        if part := group.where(mask):
            for which, data, offsets in locate(machine, access._replace(width=width), part, starts[mask]):
                threads = np.zeros_like(mask)
                threads[np.flatnonzero(mask)[which]] = True
                yield Place(threads, data, offsets)


@compiles("atom", "red")
def _atomic(decoder: Decoder) -> Step:
    cluster, space, name = names_cluster(decoder), state_space(decoder), decoder.choice(*UPDATES, *_EXCHANGES)
    decoder.ignore("relaxed", "acquire", "release", "acq_rel", "noftz", "L2::cache_hint", "v2", "v4", "v8", *SCOPES)
    first = int(decoder.name == "atom")
    results = [decoder.result(item) for item in items(decoder.operand(0))] if first else []
    operands = [
        [decoder.source(item) for item in items(decoder.operand(first + 1 + index))]
        for index in range(2 if name == "cas" else 1)
    ]
    address, dtype = decoder.address(first), DTYPES[decoder.type]
    access = Access("atomic update", space, len(operands[0]) * type_bytes(decoder.type), decoder.site, cluster=cluster)
    update, count = (UPDATES | _EXCHANGES)[name], access.width // dtype.itemsize

    def step(machine: Machine, group: Group) -> None:
        values = [np.column_stack([row[group.index] for row in rows]) for rows in operands]
        old = np.empty_like(values[0])
        if name == "cas" and access.width == 2:
            places = list(_locate_swap(machine, access, group, address(group), (values[0] ^ values[1])[:, 0]))
        else:
            places = locate(machine, access, group, address(group))
        for which, data, offsets in places:
            cells, slots = data.view(dtype).reshape(-1, count), offsets // access.width
            threads = np.arange(group.size)[which]
            # Only global memory flushes single-precision subnormals.
            shared = any(data is block.shared.data for block in machine.cluster.blocks)
            prepare = flush if dtype == np.float32 and not shared else np.asarray
            for batch in _rounds(slots):
                old[threads[batch]] = before = cells[slots[batch]]
                given = [prepare(value[threads[batch]]) for value in values]
                cells[slots[batch]] = prepare(update(prepare(before), *given))
        for result, part in zip(results, np.hsplit(old, len(operands[0])), strict=False):
            result[group.index] = part if result.ndim == 2 else part[:, 0]

    return step
