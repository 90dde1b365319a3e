"""Lets registers that are never live together share a row, so that a wave's rows fit the cache."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from tilemlir.sim.ptx.flow import BasicBlock, is_block_wide
from tilemlir.sim.ptx.operands import Address, Instruction, Register, registers_in

_WIDE_WITH_RESULTS = ("shfl.", "vote.", "redux.", "ldmatrix.", "mma.", "tcgen05.ld")


def _overwritten(instruction: Instruction) -> int:
    """How many of its first operands it is sure to overwrite."""
    if instruction.guard or instruction.targets or len(instruction.operands) < 2:
        return 0
    known = not is_block_wide(instruction) or instruction.opcode.startswith(_WIDE_WITH_RESULTS)
    return int(known and not isinstance(instruction.operands[0], Address))


def _members(bits: int) -> Iterator[int]:
    return (index for index, digit in enumerate(bin(bits)[:1:-1]) if digit == "1")


def share_rows(
    blocks: Sequence[BasicBlock], kept: Collection[Register]
) -> tuple[dict[Register, int], Counter[int], Callable[[int], set[Register]]]:
    """The row of each register in its bank, the size of each bank, and what is live at the start of a basic block.

    Those `kept` have a row to themselves.
    """
    first: dict[Register, int] = {}
    last: dict[Register, int] = {}
    exposed: dict[Register, int] = {}
    """A number for each register that some block reads before writing it."""
    needs, writes, bounds = [], [], [0]
    for block in blocks:
        needed, written = 0, set[Register]()
        for place, one in enumerate(block.code, bounds[-1]):
            count = _overwritten(one)
            for register in registers_in(*one.operands[count:], *filter(None, [one.guard])):
                first.setdefault(register, place)
                last[register] = place
                if register not in written:
                    needed |= 1 << exposed.setdefault(register, len(exposed))
            for register in registers_in(*one.operands[:count]):
                first.setdefault(register, place)
                last[register] = place
                written.add(register)
        needs.append(needed)
        writes.append(written)
        bounds.append(bounds[-1] + len(block.code))
    kills = [sum(1 << exposed[register] for register in written if register in exposed) for written in writes]
    live_in, live_out, changed = needs.copy(), [0] * len(blocks), True
    while changed:
        changed = False
        for index in reversed(range(len(blocks))):
            for successor in (blocks[index].following, *blocks[index].targets):
                live_out[index] |= live_in[successor] if successor >= 0 else 0
            live = needs[index] | live_out[index] & ~kills[index]
            changed, live_in[index] = changed or live != live_in[index], live
    names = list(exposed)
    # What may be read before it is written must hold nothing but the NaN that it starts with.
    kept, seen_early, seen_late = {*kept, *(names[number] for number in _members(live_in[0]))}, 0, 0
    for index, back in enumerate(reversed(range(len(blocks)))):
        for number in _members(live_in[index] & ~seen_early):
            first[names[number]] = min(first[names[number]], bounds[index])
        for number in _members(live_out[back] & ~seen_late):
            last[names[number]] = max(last[names[number]], bounds[back + 1])
        seen_early, seen_late = seen_early | live_in[index], seen_late | live_out[back]
    rows: dict[Register, int] = {}
    sizes: Counter[int] = Counter()
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for register in sorted(first, key=first.__getitem__):
        heap = taken[register.bits]
        if register not in kept and heap and heap[0][0] < first[register]:
            rows[register] = heapq.heappop(heap)[1]
        else:
            rows[register], sizes[register.bits] = sizes[register.bits], sizes[register.bits] + 1
        if register not in kept:
            heapq.heappush(heap, (last[register], rows[register]))
    return rows, sizes, lambda block: {names[number] for number in _members(live_in[block])}
