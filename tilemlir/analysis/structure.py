"""Finding one's way in structured control flow."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from xdsl.dialects import scf
from xdsl.ir import Block, Operation

from tilemlir.analysis.loops import Loop
from tilemlir.dialects.tile import LaunchOp, constant_int, marks
from tilemlir.dialects.tile.sync import RoleOp
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.targets.description import Target

CONTROL_FLOW = (scf.ForOp, scf.WhileOp, scf.IfOp, RoleOp)


def launches(module: Operation) -> list[LaunchOp]:
    if type(module) is LaunchOp:  # they do not nest, and their bodies are most of a module
        return [module]
    return [found for block in blocks_of(module) for op in block.ops if op.regions for found in launches(op)]


def launch_of(op: Operation) -> LaunchOp:
    return next(parent for parent in enclosing_ops(op) if isinstance(parent, LaunchOp))


def blocks_of(op: Operation) -> list[Block]:
    blocks = []
    for region in op.regions:
        block = region.first_block
        while block is not None:
            blocks.append(block)
            block = block.next_block
    return blocks


def statements(op: Operation) -> Iterator[Operation]:
    """The ops under `op` that run once per block, in order: not control flow, and not a `tile.parallel`'s body."""
    for block in blocks_of(op):
        for inner in list(iter(block.ops)):  # or `list` would first count them, one by one
            if inner.regions and isinstance(inner, CONTROL_FLOW):
                yield from statements(inner)
            else:
                yield inner


def control_blocks(op: Operation) -> Iterator[Block]:
    """The blocks that hold those ops, outermost first."""
    for block in blocks_of(op):
        yield block
        for inner in list(block.ops):
            if inner.regions and isinstance(inner, CONTROL_FLOW):
                yield from control_blocks(inner)


def block_of(op: Operation) -> Block:
    assert op.parent is not None
    return op.parent


def owner_of(block: Block) -> Operation:
    owner = block.parent_op()
    assert owner is not None
    return owner


def ancestor_in(block: Block, op: Operation) -> Operation:
    """The op of `block` that is `op` or holds it."""
    while op.parent is not block:
        op = owner_of(block_of(op))
    return op


def in_order(block: Block, ops: Iterable[Operation]) -> list[Operation]:
    """The ops of `block` that are or hold one of `ops`, in program order."""
    wanted = {ancestor_in(block, op) for op in ops}
    # Searching outwards from one of them costs their span, and not the length of the block.
    found = deque(islice(wanted, 1))
    earlier = later = found[0] if found else None
    while len(found) < len(wanted):
        if earlier is not None and (earlier := earlier.prev_op) is not None and earlier in wanted:
            found.appendleft(earlier)
        if later is not None and (later := later.next_op) is not None and later in wanted:
            found.append(later)
    return list(found)


def within_launch(op: Operation) -> Iterator[Operation]:
    """The ops around `op` that lie inside its launch, innermost first."""
    return takewhile(lambda parent: type(parent) is not LaunchOp, enclosing_ops(op))


def enclosing_loops(op: Operation) -> list[Loop]:
    """The loops around `op` within its launch, innermost first."""
    return [parent for parent in within_launch(op) if isinstance(parent, Loop)]


def static_trips(loop: Loop) -> int | None:
    if isinstance(loop, scf.WhileOp):
        return None
    start, stop, step = map(constant_int, (loop.lb, loop.ub, loop.step))
    return None if start is None or stop is None or not step else max(-((start - stop) // step), 0)


def engine_of(op: Operation) -> str:
    """Empty for an op that touches no memory, or only loads from a memref that the launch does not write."""
    return marks.ENGINE.of(op)


def engines_under(op: Operation) -> list[str]:
    """The engines of `op` or of the statements in it, in order of first use."""
    ops = statements(op) if type(op) in (*CONTROL_FLOW, LaunchOp) else [op]
    return list(dict.fromkeys(name for inner in ops if (name := engine_of(inner))))


def roles_of(launch: LaunchOp, target: Target) -> frozenset[str]:
    """The kinds of warp or core that a launch needs. One that only loads still needs another to wait for it."""
    engines = [target.engines[name] for name in engines_under(launch)]
    if not engines or any(engine.async_proxy for engine in engines):
        engines.append(target.engines[target.elementwise_engine])
    return frozenset(engine.role for engine in engines)
