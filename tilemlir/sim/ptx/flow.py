"""Cuts a kernel into basic blocks, ordered so that running the lowest first makes divergent threads meet again.

The order is topological apart from back edges, and a loop's exits come after its whole body. The text's own order
will not do: compilers move cold paths to the end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tilemlir.sim.ptx.operands import Instruction

_MAY_WAIT = (
    *("bar.", "barrier.", "shfl.", "vote.", "elect.", "match.", "redux.", "ldmatrix.", "stmatrix.", "mma.", "wgmma."),
    *("setmaxnreg.", "mbarrier.try_wait", "mbarrier.test_wait", "exit"),
    *(f"tcgen05.{verb}" for verb in ("alloc", "dealloc", "relinquish", "ld", "st", "wait")),
)


_BLOCK_WIDE = (*_MAY_WAIT, "cp.", "mbarrier.", "fence", "membar", "tcgen05.", "activemask", "mapa", "getctarank")


def is_block_wide(instruction: Instruction) -> bool:
    """Whether it touches what a wave's blocks have only one of, so that the same threads of each must run it."""
    return instruction.opcode.startswith(_BLOCK_WIDE)


def may_wait(instruction: Instruction) -> bool:
    """Whether threads can be held up at this instruction, which then is a basic block of its own."""
    return instruction.opcode.startswith(_MAY_WAIT)


@dataclass
class BasicBlock:
    code: Sequence[Instruction]
    following: int
    """The block that threads fall into."""
    targets: tuple[int, ...]


def _postorder(successors: Callable[[int], list[int]]) -> list[int]:
    order, seen, stack = [], {0}, [(0, iter(successors(0)))]
    while stack:
        node = next((node for node in stack[-1][1] if node not in seen), None)
        if node is None:
            order.append(stack.pop()[0])
        else:
            seen.add(node)
            stack.append((node, iter(successors(node))))
    return order


def _loop_exits(successors: dict[int, list[int]]) -> dict[int, list[int]]:
    finish = {node: index for index, node in enumerate(_postorder(successors.__getitem__))}
    predecessors: dict[int, list[int]] = {node: [] for node in finish}
    for node in finish:
        for successor in successors[node]:
            predecessors[successor].append(node)
    exits = {}
    for header in finish:
        todo = [latch for latch in predecessors[header] if finish[latch] <= finish[header]]
        body = {header} if todo else set()
        while todo:
            node = todo.pop()
            if node not in body and finish[node] < finish[header]:
                body.add(node)
                todo += predecessors[node]
        exits[header] = sorted({out for node in body for out in successors[node]} - body, reverse=True)
    return exits


def basic_blocks(code: Sequence[Instruction]) -> list[BasicBlock]:
    leaders = {0, len(code)}
    for index, instruction in enumerate(code):
        if instruction.targets:
            leaders.update(instruction.targets, [index + 1])
        elif may_wait(instruction):
            leaders.update([index, index + 1])
    ends = dict(pairwise(sorted(leaders)))
    successors = {}
    for start, end in ends.items():
        last = code[end - 1]
        falls = last.guard is not None or not (last.targets or last.opcode == "exit")
        successors[start] = [*last.targets, *([end] if falls else [])]
    exits = _loop_exits(successors)
    order = _postorder(lambda node: exits[node] + successors[node])[::-1]
    rank = {start: index for index, start in enumerate(order)}
    return [
        BasicBlock(
            code[start : ends[start]],
            rank.get(ends[start], -1),
            tuple(rank[target] for target in code[ends[start] - 1].targets),
        )
        for start in order
    ]
