"""Takes the trips that are special out of a loop, so that the others run without a branch.

It runs after sync insertion: every trip keeps its own signals and waits, so what ordered the loop orders its parts,
and the parts go on sharing one ring.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import VIEWS
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.hazards import is_guard
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engines_under
from tilemlir.dialects.tile import AllocOp, LaunchOp, constant_int, marks
from tilemlir.dialects.tile.sync import AwaitOp, CommitOp
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, is_scalar_math


@dataclass(frozen=True)
class Peel(LaunchPass):
    name = "tile-peel"
    AFTER: ClassVar = "tile-insert-sync"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for loop in [op for op in launch.walk(reverse=True, region_first=True) if isinstance(op, scf.ForOp)]:
            # A guard around an engine that works behind the stream's back would make the hardware wait for it.
            if any(target.engines[name].async_proxy for name in engines_under(loop)) and marks.SKEW.is_on(loop):
                _peel_stages(loop, launch)
            elif marks.SKEW.is_on(loop):
                _merge_guards(loop)
                _split_filling_trips(loop)
            else:
                _split_last_trip(loop, launch)


def _add_trip(b: Builder, loop: scf.ForOp, counter: Int) -> tuple[dict[SSAValue, SSAValue], list[Operation]]:
    values: dict[SSAValue, SSAValue] = {loop.body.block.args[0]: counter.value}
    ops = [op.clone(values) for op in list(loop.body.block.ops)[:-1]]
    Rewriter.insert_op(ops, b.point)
    return values, ops


def _drop_empty_groups(trip: list[Operation], stage: int | None) -> None:
    """Takes out the commits of the stage that does not run, and makes each wait count only this trip's groups."""
    groups: dict[str, list[bool]] = {}
    runs = True
    for op in trip:
        if is_guard(op):
            runs = stage in (None, marks.GUARD.of(op))
        elif isinstance(op, CommitOp):
            groups.setdefault(op.engine.data, []).append(runs)
            if not runs:
                erase(op)
        elif isinstance(op, AwaitOp):
            newest = groups.get(op.engine.data, [])[::-1][: op.pending.value.data]
            op.pending = IntegerAttr(sum(newest), i64)


def _decide(condition: SSAValue, holds: bool) -> None:
    assert isinstance(condition.owner, Operation)
    condition.replace_all_uses_with(Builder.before(condition.owner).constant(holds, condition.type))


def _peel_stages(loop: scf.ForOp, launch: LaunchOp) -> None:
    """The first trip runs only the early stage, and the added last trip only the late one."""
    assert marks.SKEW.of(loop) == 1
    marks.SKEW.set(loop, None)
    b, skewed_end = Builder.before(loop), loop.ub.owner
    start, step = b.wrap(loop.lb), b.wrap(loop.step)
    end = b.wrap(skewed_end.rhs) if isinstance(skewed_end, arith.AddiOp) else b.wrap(loop.ub) - step
    loop.operands[1] = end.value
    _drop_empty_groups(list(loop.body.block.ops), None)
    has_trips = Ranges(launch).has_trips(loop)
    guards = {marks.GUARD.of(op): op.cond for op in loop.body.block.ops if isinstance(op, scf.IfOp) and is_guard(op)}

    def add_trip(counter: Int, stage: int) -> None:
        values, ops = _add_trip(b, loop, counter)
        _drop_empty_groups(ops, stage)
        for other, condition in guards.items():
            _decide(values[condition], other == stage)

    with b.when(b.true if has_trips else start < end):
        add_trip(start, 0)
        values: dict[SSAValue, SSAValue] = {}
        steady = b.add(loop.clone(values))
        steady.operands[0] = (Builder.before(steady).wrap(loop.lb) + loop.step).value
        for condition in guards.values():
            _decide(values[condition], True)
        add_trip(start + (end - start + step - 1) // step * step, 1)
    erase(loop)
    _split_last_trip(steady, launch)


def _split_last_trip(loop: scf.ForOp, launch: LaunchOp) -> None:
    """For a branch that only the last trip takes, such as a causal mask on the diagonal."""
    counter, step = loop.body.block.args[0], constant_int(loop.step)
    if loop.iter_args or not step or counter.type != index:  # the end of a narrower one may have wrapped
        return
    tests = {
        op: other
        for op in loop.body.block.ops
        if isinstance(op, arith.CmpiOp) and counter in op.operands
        if op.predicate.value.data == arith.CMPI_COMPARISON_OPERATIONS.index("eq")
        if not loop.is_ancestor((other := op.rhs if op.lhs is counter else op.lhs).owner)
        if linear_terms(loop.ub, other) == {None: step}
        if any(isinstance(use.operation, scf.IfOp) and engines_under(use.operation) for use in op.result.uses)
    }
    last, ranges = next(iter(tests.values()), None), Ranges(launch)
    if last is None or ranges[last].divisor % step or ranges[loop.lb].divisor % step:
        return
    b = Builder.after(loop)
    with b.when(b.true if ranges.has_trips(loop) else b.wrap(loop.lb) <= last):
        values, _ = _add_trip(b, loop, b.wrap(last))
    for test in tests:
        _decide(values[test.result], True)
        _decide(test.result, False)
    loop.operands[1] = last


def _split_filling_trips(loop: scf.ForOp) -> None:
    """The trips before the last stage starts get a loop of their own, so that the main loop does not test for them."""
    last = marks.SKEW.of(loop)
    guards = (op for op in loop.body.block.ops if isinstance(op, scf.IfOp) and is_guard(op))
    started = next(op.cond for op in guards if marks.GUARD.of(op) == last)
    b = Builder.before(loop)
    filled = b.wrap(loop.lb) + b.wrap(loop.step) * last
    end = filled.min(loop.ub).value
    values: dict[SSAValue, SSAValue] = {}
    filling = b.add(loop.clone(values))
    filling.operands[1], loop.operands[0] = end, filled.value
    _decide(values[started], False)
    _decide(started, True)


def _merge_guards(loop: scf.ForOp) -> None:
    """Neighbours under the same guard share it. Declarations and arithmetic between them move up."""
    previous: scf.IfOp | None = None
    for op in list(loop.body.block.ops):
        if previous is not None and (is_scalar_math(op) or isinstance(op, (AllocOp, *VIEWS))):
            Rewriter.insert_op(loop.body.block.detach_op(op), InsertPoint.before(previous))
        elif previous is not None and isinstance(op, scf.IfOp) and is_guard(op) and op.cond is previous.cond:
            erase(op.true_region.block.ops.last or op)
            Rewriter.inline_block(op.true_region.block, InsertPoint.before(previous.true_region.block.ops.last or op))
            erase(op)
        else:
            previous = op if isinstance(op, scf.IfOp) and is_guard(op) else None
