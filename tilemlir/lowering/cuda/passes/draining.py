"""Waits for wgmmas where no hazard asks for it, because ptxas does.

Where paths join, ptxas may copy an accumulator's registers. If a wgmma is still writing them, it serialises every wgmma
of the kernel (C7514, C7515) or adds a wait of its own (C7517). So one stays in flight only along code that all threads
take together, and through a loop that does nothing to its registers but multiply.

    tile.commit() {engine = "wgmma"}           tile.commit() {engine = "wgmma"}
    scf.if %c { tile.gemm ... }          ->    tile.await() {engine = "wgmma", pending = 0}
                                               scf.if %c { tile.gemm ... }
"""

from __future__ import annotations

import math

from xdsl.dialects import scf
from xdsl.ir import Block, Operation

from tilemlir.analysis.accesses import Access, accesses, memory_of, users
from tilemlir.analysis.loops import Loop, body_of
from tilemlir.analysis.scalars import dependencies
from tilemlir.analysis.structure import blocks_of, engine_of, launch_of, owner_of
from tilemlir.dialects.tile import FillOp, GemmOp, LaunchOp, ParallelOp, marks
from tilemlir.dialects.tile.interfaces import PointwiseOp
from tilemlir.dialects.tile.sync import AwaitOp, CommitOp, RoleOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase

_ENGINE = "wgmma"


class DrainWgmma(LaunchPass):
    """Waits for the wgmmas in flight wherever paths join, so that ptxas does not serialise them."""

    name = "tile-drain-wgmma"
    FAMILY = "cuda"
    AFTER = "tile-partition"
    CLEANS = False
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        if marks.RESTRAINT.of(launch) >= marks.NO_OVERLAP:
            for commit in ops_of(launch, CommitOp):
                if commit.engine == _ENGINE:
                    _drain(Builder.after(commit))
        for role in launch.body.ops:
            if isinstance(role, RoleOp) and role.role == "consumer":
                _drain_at_joins(role.body.block)


def _drain_at_joins(block: Block) -> None:
    if _walk(block, multiplying=False):
        _drain(Builder.at_end(block, owner_of(block)))


def _walk(block: Block, multiplying: bool) -> float:
    """Returns the most groups that can be in flight at the end. Only a `multiplying` loop's body starts with any."""
    in_flight = math.inf if multiplying else 0
    for op in list(block.ops):
        if isinstance(op, CommitOp) and op.engine == _ENGINE:
            in_flight += 1
        elif isinstance(op, AwaitOp) and op.engine == _ENGINE:
            if in_flight <= op.pending:
                erase(op)
            in_flight = min(in_flight, op.pending)
        elif isinstance(op, Loop | scf.IfOp) and _gemms(op):
            if in_flight:
                _drain(Builder.before(op))
            in_flight = 0
            if not (isinstance(op, Loop) and _only_multiplies(op)):
                for inner in blocks_of(op):
                    _drain_at_joins(inner)
            elif _walk(body_of(op), multiplying=True):
                _drain(Builder.after(op))
        elif in_flight and not multiplying and _may_diverge(op) and not _is_straight(op):
            _drain(Builder.before(op))
            in_flight = 0
    return in_flight


def _may_diverge(op: Operation) -> bool:
    """Threads that reach memory themselves test bounds, and take turns to write."""
    ops = (inner for inner in op.walk() if engine_of(inner) == "threads" and not isinstance(inner, GemmOp))
    return any(
        memory_of(access.view) != "fragment" and not _is_plain_read(access, inner)
        for inner in ops
        for access in accesses(inner)
    )


def _is_plain_read(access: Access, op: Operation) -> bool:
    """Whether every thread makes it, with no test of its own."""
    points = marks.POINTS.of(op)
    if access.writes or not isinstance(op, ParallelOp) or points is None or points.padded_shape != op.extents:
        return False
    is_uniform = not dependencies(access.op.operands) & set(op.indices)
    return access.op.parent is op.body.block and (memory_of(access.view) == "shared" or is_uniform)


def _is_straight(op: Operation) -> bool:
    """Between registers and shared memory, a statement is unrolled and tests no bounds. Guards become predicates."""
    memories = {memory_of(access.view) for access in accesses(op)}
    points = marks.POINTS.of(op)
    if points is None or not isinstance(op, PointwiseOp) or points.padded_shape != op.extents:
        return False
    return memories == {"fragment", "shared"} and not ops_of(op, scf.WhileOp)


def _gemms(op: Operation) -> list[GemmOp]:
    return [inner for inner in ops_of(op, GemmOp) if engine_of(inner) == _ENGINE]


def _only_multiplies(loop: Loop) -> bool:
    gemms = _gemms(loop)
    held = {tile for op in gemms for tile in (op.a, op.c) if memory_of(tile) == "fragment"}
    # Beside divergent threads, ptxas may also move values that threads gave an accumulator into the loop.
    writers = (op for tile in held for op in users(tile) if any(a.writes and a.root is tile for a in accesses(op)))
    others = {op for op in writers if not isinstance(op, GemmOp | FillOp)}
    if others and _may_diverge(loop) and _any_precedes(others, loop):
        return False
    return (
        all(op.parent is body_of(loop) for op in gemms)
        and not any(loop.is_ancestor(tile.owner) for tile in held)
        and all(op in gemms for tile in held for op in users(tile) if loop.is_ancestor(op))
    )


def _any_precedes(ops: set[Operation], loop: Loop) -> bool:
    """Whether one of `ops` comes first in the program's text."""
    return next(found for found in launch_of(loop).walk() if found in ops or found is loop) is not loop


def _drain(b: Builder) -> None:
    b.add(AwaitOp(engine=_ENGINE, pending=0))
