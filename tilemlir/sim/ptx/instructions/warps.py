"""Instructions by which the lanes of a warp exchange registers. None of them orders memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, compiles
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.atomics import UPDATES
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import items
from tilemlir.sim.ptx.registers import Row


def member_masks(machine: Machine, decoder: Decoder, masks: Row, group: Group) -> Row:
    """Each thread's member mask, which must name the thread."""
    own = masks[group.index].astype(np.int64)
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
            values = compute(ready, ready.lanes[ready.ids >> 5] & masks[ready.index])
            for result, value in zip(results, values, strict=False):
                result[ready.index] = value
        return ready

    return step


def _ballot(group: Group, truth: Row) -> Any:
    """For each thread, the lanes of its warp where `truth` holds."""
    return np.bincount(group.ids >> 5, truth << (group.ids & 31)).astype(np.int64)[group.ids >> 5]


def _fellows(group: Group, row: Row, members: Row) -> tuple[Row, Row]:
    """For each thread, the 32 values of its warp and which of them count."""
    lanes = np.arange(32)
    return row.take((group.ids & ~31)[:, None] + lanes, mode="clip"), members[:, None] >> lanes & 1 == 1


@compiles("shfl.sync")
def _shuffle(decoder: Decoder) -> Step:
    mode = decoder.choice("up", "down", "bfly", "idx")
    values, operand, bounds = decoder.source(1), decoder.source(2), decoder.source(3)

    def shuffle(group: Group, members: Row) -> tuple[Row, Row]:
        lane, amount, packed = group.ids & 31, operand[group.index] & 31, bounds[group.index].astype(np.int64)
        segment = packed >> 8 & 31
        limit = lane & segment | packed & 31 & ~segment
        if mode == "idx":
            origin = lane & segment | amount & ~segment
        else:
            origin = lane - amount if mode == "up" else lane + amount if mode == "down" else lane ^ amount
        valid = origin >= limit if mode == "up" else origin <= limit
        origin = np.where(valid, origin, lane)
        # What comes from a lane that takes no part is undefined; here it is a NaN.
        return np.where(members >> origin & 1, values.take(group.ids - lane + origin, mode="clip"), 0xFFFFFFFF), valid

    return _collective(decoder, shuffle)


@compiles("vote.sync")
def _vote(decoder: Decoder) -> Step:
    mode, (truth, negated) = decoder.choice("all", "any", "uni", "ballot"), decoder.predicate(1)

    def vote(group: Group, members: Row) -> list[Row]:
        ballot = _ballot(group, truth[group.index] ^ negated) & members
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
        values, counted = _fellows(group, row, members)
        equal = (((values == row[group.index, None]) & counted) << np.arange(32)).sum(1)
        return [np.where(equal == members, members, 0), equal == members] if every else [equal]

    return _collective(decoder, match)


@compiles("redux.sync")
def _reduce(decoder: Decoder) -> Step:
    update, row = UPDATES[decoder.choice("add", "min", "max", "and", "or", "xor")], decoder.source(1)

    def reduce(group: Group, members: Row) -> list[Row]:
        values, counted = _fellows(group, row, members)
        total = row[group.index]
        for lane in range(32):
            total = np.where(counted[:, lane] & (group.ids & 31 != lane), update(total, values[:, lane]), total)
        return [total.view(np.uint32)]

    return _collective(decoder, reduce)


@compiles("activemask")
def _active_mask(decoder: Decoder) -> Step:
    result = decoder.result()

    def step(machine: Machine, group: Group) -> None:
        result[group.index] = group.lanes[group.ids >> 5]

    return step
