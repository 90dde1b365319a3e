"""Decides where one stream of instructions must run ahead of itself, which a ring alone cannot give.

Each op of such a loop gets a stage (how many trips late it runs) and a place in the new body.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, only_loads, root_of, users
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.memory import buffer_count, fits_apart
from tilemlir.analysis.structure import engine_of, engines_under, in_order, roles_of
from tilemlir.dialects.tile import STAGES_HINT, AllocOp, CopyOp, GemmOp, LaunchOp, ParallelOp, constant_int, marks
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS
from tilemlir.targets.description import Finish, Target

Body = Sequence[tuple[Operation, int]]
"""The working ops of a loop in their new order, each with its stage."""


def working_ops(loop: scf.ForOp | LaunchOp) -> list[Operation]:
    return [op for op in loop.body.block.ops if engines_under(op)]


def is_simple(loop: scf.ForOp) -> bool:
    """Each stage must be able to work out its own scalars, for a trip that may not exist."""
    if loop.iter_args or marks.UNROLL.is_on(loop) or (constant_int(loop.step) or 0) < 1:
        return False
    return _has_simple_scalars(loop)


def _has_simple_scalars(loop: scf.ForOp | LaunchOp) -> bool:
    working = working_ops(loop)
    for op in loop.body.block.ops:
        if op in working:
            if any(result.first_use is not None for result in op.results):
                return False
        elif op.regions or (isinstance(op, INTEGER_DIVISIONS) and not constant_int(op.operands[1])):
            return False
    return True


def mark(body: Body) -> None:
    pipelined = any(stage for _, stage in body)
    for order, (op, stage) in enumerate(body):
        marks.STAGE.set(op, stage if pipelined else None)
        marks.ORDER.set(op, order if pipelined else None)


def unmark(loop: scf.ForOp) -> None:
    mark([(op, 0) for op in working_ops(loop)])


def marked_body(loop: scf.ForOp) -> Body:
    ops = sorted(working_ops(loop), key=lambda op: marks.ORDER.of(op))
    return [(op, marks.STAGE.of(op)) for op in ops]


def needs_prefetch(op: Operation, target: Target) -> bool:
    """A load that the computing stream issues itself is only early if the loop is software-pipelined."""
    return bool(engine := engine_of(op)) and target.engines[engine].finish is Finish.GROUP and only_loads(op)


def early_loads(alloc: AllocOp, written: set[SSAValue], target: Target) -> list[Operation]:
    """The loads that a tile's trip starts with, if they can run trips ahead."""
    loop = alloc.parent_op()
    if not isinstance(loop, scf.ForOp) or not is_simple(loop):
        return []
    # Other asynchronous engines cannot stand under the guards of the stages.
    if any(target.engines[name].async_proxy for name in engines_under(loop)):
        return []

    def is_early(op: Operation) -> bool:
        return needs_prefetch(op, target) and written.isdisjoint(access.view for access in accesses(op))

    return list(takewhile(is_early, in_order(loop.body.block, users(alloc.result))))


def plan_prefetch(loop: scf.ForOp, written: set[SSAValue], target: Target) -> None:
    """Loads come last in the new body, so the barrier that publishes a tile also frees the slot that they fill.

    With only two slots they must come first, at the price of a second barrier, or they would overlap nothing.
    """
    ahead: dict[Operation, int] = {}
    for op in loop.body.block.ops:
        if isinstance(op, AllocOp) and buffer_count(op) > 1:
            ahead.update(dict.fromkeys(early_loads(op, written, target), buffer_count(op) - 1))
    if ahead:
        last = max(ahead.values())
        rest = [(op, last) for op in working_ops(loop) if op not in ahead]
        loads = [(op, last - trips) for op, trips in ahead.items()]
        mark([*loads, *rest] if last == 1 else [*rest, *loads])


def plan_block_prefetch(launch: LaunchOp, written: set[SSAValue], target: Target) -> None:
    """A persistent block issues the next one's loads before its own arithmetic, where one unit issues both.

    That unit stalls while the queue of arithmetic is full, so loads behind it would start only as the block ends.
    """
    workers, ops = target.engines[target.elementwise_engine], working_ops(launch)
    if roles_of(launch, target) != {workers.role} or not _has_simple_scalars(launch):
        return
    if any(isinstance(op, Loop) and not marks.UNROLL.is_on(op) for op in ops):
        return

    def runs_ahead(op: Operation) -> bool:
        if not isinstance(op, CopyOp) or not op.is_load or op.source in written:
            return False
        alloc = root_of(op.dest).owner
        is_first_use = in_order(launch.body.block, users(root_of(op.dest)))[0] is op
        return isinstance(alloc, AllocOp) and buffer_count(alloc) > 1 and is_first_use

    loads = [op for op in ops if runs_ahead(op)]
    if loads and len(ops) > target.queued_ops and fits_apart(launch, target):
        mark([*((op, 0) for op in loads), *((op, 1) for op in ops if op not in loads)])


def plan_rotation(loop: scf.ForOp, target: Target) -> bool:
    """Where a gemm feeds elementwise work that feeds another gemm, the second moves into the next trip.

    It is then issued right behind the first, and both run beside the elementwise work.
    """
    ops = working_ops(loop)
    gemms = [op for op in ops if _has_asynchronous_gemm(op, target)]
    if len(gemms) < 2 or not is_simple(loop) or STAGES_HINT.of(loop, 2) <= 1:
        return False
    trip, first, second = _Trip(ops, target), gemms[0], gemms[-1]
    between = (op for op in trip.followers(first)[1:] if op is not second)
    if not any(trip.is_elementwise(op) and second in trip.followers(op) for op in between):
        return False
    late = trip.moving_with(second)
    body = trip.rotated(late, first)
    if body.index(second) < body.index(first):
        return False
    mark([(op, int(op in late)) for op in body])
    return True


class _Trip:
    """The working ops of a loop's body, and which of them must keep their order."""

    def __init__(self, ops: list[Operation], target: Target) -> None:
        self._ops, self._target = ops, target
        self._touched = {op: {access.root for access in accesses(op)} for op in ops}
        self._written = {op: {access.root for access in accesses(op) if access.writes} for op in ops}

    def _conflict(self, one: Operation, other: Operation) -> bool:
        return bool(self._written[one] & self._touched[other] or self._written[other] & self._touched[one])

    def followers(self, start: Operation) -> list[Operation]:
        """`start` and the later ops that must stay behind it."""
        found = [start]
        for op in self._ops[self._ops.index(start) + 1 :]:
            if any(self._conflict(earlier, op) for earlier in found):
                found.append(op)
        return found

    def is_elementwise(self, op: Operation) -> bool:
        engines = self._target.engines
        role = engines[self._target.elementwise_engine].role
        return any(engines[name].role == role and not engines[name].async_proxy for name in engines_under(op))

    def moving_with(self, gemm: Operation) -> set[Operation]:
        """Its followers, and the copies that only feed those."""
        late = set(self.followers(gemm))
        for op in reversed(self._ops[: self._ops.index(gemm)]):
            is_copy = isinstance(op, CopyOp | ParallelOp) and not self.is_elementwise(op)
            if is_copy and set(self.followers(op)[1:]) <= late:
                (alloc,) = (tile.owner for tile in self._written[op])
                if isinstance(alloc, AllocOp) and alloc.parent is op.parent:
                    late.add(op)
        return late

    def rotated(self, late: set[Operation], first: Operation) -> list[Operation]:
        """The new body. Late ops keep their order, and come before any op of the next trip that they conflict with."""
        early = [op for op in self._ops if op not in late]
        end = len(early)
        behind_first = next((at for at in range(early.index(first) + 1, end) if self.is_elementwise(early[at])), end)
        places, limit = {}, end
        for op in reversed([op for op in self._ops if op in late]):
            before_conflict = next((at for at, other in enumerate(early) if self._conflict(op, other)), end)
            limit = places[op] = min(limit, before_conflict, end if self.is_elementwise(op) else behind_first)
        return sorted(self._ops, key=lambda op: (places[op], 0) if op in late else (early.index(op), 1))


def _has_asynchronous_gemm(op: Operation, target: Target) -> bool:
    return any(isinstance(inner, GemmOp) and target.engines[engine_of(inner)].asynchronous for inner in op.walk())
