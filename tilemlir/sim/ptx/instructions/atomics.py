"""`atom` and `red`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilemlir.sim.ptx.access import Access, Place, flags_among, locate
from tilemlir.sim.ptx.decoder import Decoder, Step, compiles
from tilemlir.sim.ptx.flags import Semantics
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.loads import SCOPES, names_cluster, state_space
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import items
from tilemlir.sim.ptx.poison import STORED, Poison, whole
from tilemlir.sim.ptx.registers import DTYPES, Row, is_float, type_bytes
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
_BUSY = 32
_EXCHANGES: dict[str, Callable[..., Any]] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def _apply(update: Callable[..., Any], cells: Row, slots: Row, operands: list[Row], flushes: bool) -> Row:
    """Update `cells` once for each of `slots`, in their order, and give what each update found."""
    prepare: Callable[[Row], Row] = flush if flushes else np.asarray
    order, old = np.argsort(slots, kind="stable"), np.empty_like(operands[0])
    operands, ordered = [prepare(operand) for operand in operands], slots[order]
    turn = np.arange(len(slots)) - np.searchsorted(ordered, ordered)
    left = np.ones(len(slots), np.bool_)
    # The many updates of one busy cell are a running sum.
    for first in np.flatnonzero(turn == _BUSY) - _BUSY if isinstance(update, np.ufunc) else ():
        run = slice(first, np.searchsorted(ordered, slot := ordered[first], "right"))
        states = update.accumulate(np.vstack([cells[slot], operands[0][order[run]]]), dtype=cells.dtype)  # type: ignore[attr-defined]
        if not flushes or np.array_equal(flush(states), states, equal_nan=True):
            old[order[run]], cells[slot], left[run] = states[:-1], states[-1], False
    order, turn = order[left], turn[left]
    for batch in np.split(order[np.argsort(turn, kind="stable")], np.bincount(turn).cumsum()[:-1]):
        old[batch] = before = cells[slots[batch]]
        cells[slots[batch]] = prepare(update(prepare(before), *(operand[batch] for operand in operands)))
    return old


def _locate_swap(machine: Machine, access: Access, group: Group, addresses: Row, changed: Row) -> Iterator[Place]:
    """PTX has no 8-bit atomics. NVIDIA's libcu++ swaps the word around the byte and leaves the rest of it as it is,
    whoever owns that (`__cuda_atomic_fetch_update`). So a 16-bit swap that changes one byte touches only that one."""
    one_byte = ((changed & 0xFF == 0) != (changed >> 8 == 0)) & (addresses % 2 == 0)
    for mask, width, starts in ((one_byte, 1, addresses + (changed >> 8 != 0)), (~one_byte, 2, addresses)):
        if part := group.only(mask):
            for place in locate(machine, access._replace(width=width), part, starts):
                yield place._replace(slots=place.slots * width // 2)


@compiles("atom", "red")
def _atomic(decoder: Decoder) -> Step:
    cluster, space, name = names_cluster(decoder), state_space(decoder), decoder.choice(*UPDATES, *_EXCHANGES)
    acquires, releases, strong = Semantics.of(decoder.name, decoder.modifiers)
    decoder.ignore("relaxed", "acquire", "release", "acq_rel", "noftz", "L2::cache_hint", "v2", "v4", "v8", *SCOPES)
    first = int(decoder.name == "atom")
    results = [decoder.result(item) for item in items(decoder.operand(0))] if first else []
    operands = [
        [decoder.source(item) for item in items(decoder.operand(first + 1 + index))]
        for index in range(2 if name == "cas" else 1)
    ]
    address, dtype = decoder.address(first), DTYPES[decoder.type]
    access = Access("atomic update", space, len(operands[0]) * type_bytes(decoder.type), decoder.site, cluster=cluster)
    access = access._replace(strong=strong and not is_float(decoder.type))
    update, count = (UPDATES | _EXCHANGES)[name], access.width // dtype.itemsize
    twin, bits = decoder.twin(), f"b{8 * type_bytes(decoder.type)}"

    def follow(poison: Poison, twin: Decoder, group: Group, places: list[Place]) -> None:
        """Poison that is added to a cell stays there, and an exchange replaces it."""
        given = [
            [twin.source(item, bits)[group.index] for item in items(one)]
            for one in twin.operands[first + 1 :][: len(operands)]
        ]
        marks = whole(np.bitwise_or.reduce([np.dstack(rows) for rows in given]), DTYPES[bits])
        found = np.zeros_like(marks)
        for which, data, slots, is_global in places:
            threads = np.ones(marks.shape[:2], np.bool_) if which is None else which
            if is_global:
                poison.require_clean(marks[threads], STORED, access.site)
            else:
                cells = poison.twin(data).view(marks.dtype).reshape(-1, marks.shape[2])
                found[threads] = _apply(
                    update if name == "exch" else np.bitwise_or, cells, slots, [marks[threads]], False
                )
        for place, item in enumerate(items(twin.operands[0]) if first else ()):
            group.put(twin.result(item, bits), found[..., place])

    def step(machine: Machine, group: Group) -> None:
        values = [np.dstack([row[group.index] for row in rows]) for rows in operands]
        old = np.empty_like(values[0])
        if name == "cas" and access.width == 2:
            places = list(_locate_swap(machine, access, group, address(group), (values[0] ^ values[1])[..., 0]))
        else:
            places = locate(machine, access, group, address(group))
        for which, data, slots, is_global in places:
            cells, threads = (
                data.view(dtype).reshape(-1, count),
                np.ones(old.shape[:2], np.bool_) if which is None else which,
            )
            if is_global:
                machine.journal.keep(cells, slots)
            # Only global memory flushes single-precision subnormals.
            flushes = is_global and dtype == np.float32
            old[threads] = _apply(update, cells, slots, [value[threads] for value in values], flushes)
        if twin and machine.poison:
            follow(machine.poison, twin, group, places)
        if machine.flags and (flagging := flags_among(machine, access, group, address(group))):
            if results:
                machine.flags.read(flagging, address(flagging), old, acquires, access.site)
            machine.flags.write(flagging, address(flagging), releases, updates=True)
        for result, part in zip(results, np.dsplit(old, len(operands[0])), strict=False):
            group.put(result, part if result.ndim == 3 else part[..., 0])

    return step
