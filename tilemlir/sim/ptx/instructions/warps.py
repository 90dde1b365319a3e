"""Instructions by which the lanes of a warp exchange registers. None of them orders memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, compiles
from tilemlir.sim.ptx.groups import Group, is_uniform
from tilemlir.sim.ptx.instructions.atomics import UPDATES
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import items
from tilemlir.sim.ptx.registers import Row


def member_masks(machine: Machine, decoder: Decoder, masks: Row, group: Group) -> Row:
    """Each thread's member mask, which must name the thread."""
    own = group.same(masks[group.index]).astype(np.int64)
    if outsiders := group.where(own >> (group.ids & 31) & 1 == 0):
        machine.fail("a thread runs a warp instruction whose member mask leaves it out", outsiders, decoder.site)
    return own


def _collective(decoder: Decoder, compute: Callable[[Group, Row], Any]) -> Step:
    """`compute` is given the lanes that take part, and returns each result. The mask is the last operand."""
    masks = decoder.source(len(decoder.operands) - 1, "b32")
    first, *rest = items(decoder.operand(0))
    results = [decoder.result(first, "pred" if decoder.types == ["pred"] else "b32")]
    results += [decoder.result(item, "pred") for item in rest]

    def step(machine: Machine, group: Group) -> Group | None:
        ready = machine.gather_lanes(group, member_masks(machine, decoder, masks, group))
        if ready:
            values = compute(ready, ready.lanes[ready.ids >> 5] & masks[0, ready.threads])
            for result, value in zip(results, values, strict=False):
                result[ready.index] = value
        return ready

    return step


def _fellows(group: Group, row: Row, members: Row) -> Iterator[tuple[Row, Row, Row, Row]]:
    """For each distinct mask: its lanes, their values by block and warp, the threads that give it, and their warps."""
    for mask in np.unique(members).tolist():
        lanes, threads = np.flatnonzero(mask >> np.arange(32) & 1), np.flatnonzero(members == mask)
        warps, which = np.unique(group.ids[threads] >> 5, return_inverse=True)
        yield lanes, row[: group.blocks].take(32 * warps[:, None] + lanes, 1), threads, which


def _fold(group: Group, row: Row, members: Row, fold: Callable[[Row, Row], Any]) -> Row:
    """For each thread, the 32 bits that `fold` makes of its fellows' values and lanes."""
    result = np.empty((group.blocks, group.size), np.uint32)
    for lanes, values, threads, warps in _fellows(group, row, members):
        result[:, threads] = fold(values, lanes)[:, warps]
    return result


@compiles("shfl.sync")
def _shuffle(decoder: Decoder) -> Step:
    mode = decoder.choice("up", "down", "bfly", "idx")
    values, operand, bounds = decoder.source(1), decoder.source(2), decoder.source(3)

    def shuffle(group: Group, members: Row) -> tuple[Row, Row]:
        lane, amount, packed = group.ids & 31, operand[group.index], bounds[group.index]
        if is_uniform(amount) and is_uniform(packed):
            amount, packed = amount[0], packed[0]
        amount, packed = amount & 31, packed.astype(np.int64)
        segment = packed >> 8 & 31
        limit = lane & segment | packed & 31 & ~segment
        if mode == "idx":
            origin = lane & segment | amount & ~segment
        else:
            origin = lane - amount if mode == "up" else lane + amount if mode == "down" else lane ^ amount
        valid = origin >= limit if mode == "up" else origin <= limit
        origin = np.where(valid, origin, lane)
        threads, rows = np.minimum(group.ids - lane + origin, values.shape[1] - 1), values[: group.blocks]
        result = rows.take(threads, 1) if threads.ndim == 1 else np.take_along_axis(rows, threads, 1)
        present = members >> origin & 1
        # What comes from a lane that takes no part is undefined; here it is a NaN.
        return result if present.all() else np.where(present, result, 0xFFFFFFFF), valid

    return _collective(decoder, shuffle)


@compiles("vote.sync")
def _vote(decoder: Decoder) -> Step:
    mode, (truth, negated) = decoder.choice("all", "any", "uni", "ballot"), decoder.predicate(1)

    def vote(group: Group, members: Row) -> list[Row]:
        ballot = _fold(group, truth, members, lambda votes, lanes: (votes ^ negated) @ (1 << lanes))
        every, some = ballot == members, ballot != 0
        return [{"ballot": ballot, "all": every, "any": some, "uni": every | ~some}[mode]]

    return _collective(decoder, vote)


@compiles("elect.sync")
def _elect(decoder: Decoder) -> Step:
    def elect(group: Group, members: Row) -> tuple[Row, Row]:
        leader = np.frexp(members & -members)[1] - 1
        return leader, leader == group.ids & 31

    return _collective(decoder, elect)


@compiles("match")
def _match(decoder: Decoder) -> Step:
    decoder.choice("sync")
    every, row = decoder.choice("any", "all") == "all", decoder.source(1)

    def match(group: Group, members: Row) -> list[Row]:
        own, equal = row[group.index], np.empty((group.blocks, group.size), np.int64)
        for lanes, values, threads, warps in _fellows(group, row, members):
            equal[:, threads] = (values[:, warps] == own[:, threads, None]) @ (1 << lanes)
        return [np.where(equal == members, members, 0), equal == members] if every else [equal]

    return _collective(decoder, match)


@compiles("redux.sync")
def _reduce(decoder: Decoder) -> Step:
    name, row = decoder.choice("add", "min", "max", "and", "or", "xor"), decoder.source(1)
    update: Any = UPDATES[name]
    prepare = np.abs if decoder.flag("abs") else np.asarray
    if decoder.flag("NaN"):
        update = np.minimum if name == "min" else np.maximum

    def fold(values: Row, lanes: Row) -> Any:
        values = prepare(values)
        total = update.reduce(values, -1, values.dtype)
        if decoder.type == "f32":
            # -0 counts as less than +0.
            signs = np.signbit(values).any(-1) if name == "min" else np.signbit(values).all(-1, where=values == 0)
            total = np.where(total == 0, np.where(signs, -np.abs(total), np.abs(total)), total)
        return total.view(np.uint32)

    def reduce(group: Group, members: Row) -> list[Row]:
        return [_fold(group, row, members, fold)]

    return _collective(decoder, reduce)


@compiles("activemask")
def _active_mask(decoder: Decoder) -> Step:
    result = decoder.result()

    def step(machine: Machine, group: Group) -> None:
        result[group.index] = group.lanes[group.ids >> 5]

    return step
