"""Takes the trips that are special out of a loop, so that the others run without a branch.

    scf.for %k = 0 to %n + 1 {                 early(0)
      scf.if %k < %n { early(%k) }       ->    scf.for %k = 1 to %n { early(%k); late(%k - 1) }
      scf.if %k >= 1 { late(%k - 1) }          late(%n - 1)

It runs after sync insertion: every trip keeps its own signals and waits, so what ordered the loop orders its parts,
and the parts go on sharing one ring.
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.accesses import VIEWS
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.hazards import is_guard
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engines_under, launch_of
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import AllocOp, LaunchOp, constant_int, marks
from tilemlir.dialects.tile.sync import AwaitOp, CommitOp
from tilemlir.dialects.tile.traits import predicate_of
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.targets import target_of
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import is_scalar_math
from tilemlir.transforms.rewriting import apply_patterns, before_end, inline_body, move, set_operand


class Peel(LaunchPass):
    """Takes the first, last and diagonal trips out of loops."""

    name = "tile-peel"
    AFTER = "tile-insert-sync"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        apply_patterns(launch, PeelStages(), PeelLastTrip(), inner_first=True)


class PeelStages(RewritePattern):
    """Takes the prologue out of a software-pipelined loop, and the epilogue too if a guard would stall an engine."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, loop: scf.ForOp, rewriter: PatternRewriter) -> None:
        started = _guards(loop).get(marks.SKEW.of(loop))
        if not marks.SKEW.is_on(loop) or started is None or constant_int(started) is not None:
            return
        # A guard around an engine that works behind the stream's back would make the hardware wait for it.
        if any(target_of(loop).engines[name].async_proxy for name in engines_under(loop)):
            PeelLastTrip().match_and_rewrite(_peel_both_ends(loop, rewriter), rewriter)
        else:
            _merge_guards(loop, rewriter)
            _split_filling_trips(loop, started, rewriter)


class PeelLastTrip(RewritePattern):
    """For a branch that only the last trip takes, such as a causal mask on the diagonal."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, loop: scf.ForOp, rewriter: PatternRewriter) -> None:
        counter, step = loop.body.block.args[0], constant_int(loop.step)
        if loop.iter_args or not step or marks.SKEW.is_on(loop) or counter.type != index:  # a narrow end may wrap
            return
        tests = {
            op: other
            for op in loop.body.block.ops
            if isinstance(op, arith.CmpiOp) and counter in op.operands
            if predicate_of(op) == "eq"
            if not loop.is_ancestor((other := op.rhs if op.lhs is counter else op.lhs).owner)
            if linear_terms(loop.ub, other) == {None: step}
            if any(isinstance(use.operation, scf.IfOp) and engines_under(use.operation) for use in op.result.uses)
        }
        last, ranges = next(iter(tests.values()), None), Ranges(launch_of(loop))
        if last is None or ranges[last].divisor % step or ranges[loop.lb].divisor % step:
            return
        b = Builder.after(loop, rewriter)
        with b.when(b.true if ranges.has_trips(loop) else b.wrap(loop.lb) <= last):
            values, ops = _clone_trip(loop, b.wrap(last))
            rewriter.insert(ops, b.point)
        for test in tests:
            _decide(values[test.result], True, rewriter)
            _decide(test.result, False, rewriter)
        set_operand(rewriter, loop, 1, last)


def _guards(loop: scf.ForOp) -> dict[int, SSAValue]:
    """The condition of each stage."""
    return {marks.GUARD.of(op): op.operands[0] for op in loop.body.block.ops if is_guard(op)}


def _clone_trip(loop: scf.ForOp, counter: Int) -> tuple[dict[SSAValue, SSAValue], list[Operation]]:
    values: dict[SSAValue, SSAValue] = {loop.body.block.args[0]: counter.value}
    return values, [op.clone(values) for op in list(loop.body.block.ops)[:-1]]


def _drop_empty_groups(trip: list[Operation], stage: int | None, rewriter: PatternRewriter) -> None:
    """Takes out the commits of the stage that does not run, and makes each wait count only this trip's groups."""
    groups: dict[str, list[bool]] = {}
    runs = True
    for op in trip:
        if is_guard(op):
            runs = stage in (None, marks.GUARD.of(op))
        elif isinstance(op, CommitOp):
            groups.setdefault(op.engine, []).append(runs)
            if not runs:
                rewriter.erase(op)
        elif isinstance(op, AwaitOp):
            newest = groups.get(op.engine, [])[::-1][: op.pending]
            op.pending = sum(newest)
            rewriter.notify_op_modified(op)


def _decide(condition: SSAValue, holds: bool, rewriter: PatternRewriter) -> None:
    assert isinstance(condition.owner, Operation)
    rewriter.replace_all_uses_with(condition, Builder.before(condition.owner, rewriter).constant(holds, condition.type))


def _peel_both_ends(loop: scf.ForOp, rewriter: PatternRewriter) -> scf.ForOp:
    """The first trip runs only the early stage, and the added last trip only the late one. Returns the main loop."""
    if marks.SKEW.of(loop) != 1:
        raise CompileError(
            f"a loop with TMA or a tensor core in it has stages 0 and 1, not {marks.SKEW.of(loop)}", loop
        )
    marks.SKEW.set(loop, None)
    b, terms = (
        Builder.before(loop, rewriter),
        [*loop.ub.owner.operands] if isinstance(loop.ub.owner, arith.AddiOp) else [],
    )
    start, step = b.wrap(loop.lb), b.wrap(loop.step)
    end = b.wrap(terms[1 - terms.index(loop.step)]) if loop.step in terms else b.wrap(loop.ub) - step
    set_operand(rewriter, loop, 1, end.value)
    _drop_empty_groups(list(loop.body.block.ops), None, rewriter)
    guards = _guards(loop)

    def add_trip(counter: Int, stage: int) -> None:
        values, ops = _clone_trip(loop, counter)
        _drop_empty_groups(rewriter.insert(ops, b.point), stage, rewriter)
        for other, condition in guards.items():
            _decide(values[condition], other == stage, rewriter)

    with b.when(b.true if Ranges(launch_of(loop)).has_trips(loop) else start < end):
        add_trip(start, 0)
        values: dict[SSAValue, SSAValue] = {}
        steady = b.add(loop.clone(values))
        set_operand(rewriter, steady, 0, (Builder.before(steady, rewriter).wrap(loop.lb) + loop.step).value)
        for condition in guards.values():
            _decide(values[condition], True, rewriter)
        add_trip(start + (end - start + step - 1) // step * step, 1)
    rewriter.erase(loop)
    return steady


def _split_filling_trips(loop: scf.ForOp, started: SSAValue, rewriter: PatternRewriter) -> None:
    """The trips before the last stage starts get a loop of their own, so that the main loop does not test for them."""
    b = Builder.before(loop, rewriter)
    filled = b.wrap(loop.lb) + b.wrap(loop.step) * marks.SKEW.of(loop)
    end = filled.min(loop.ub).value
    values: dict[SSAValue, SSAValue] = {}
    set_operand(rewriter, b.add(loop.clone(values)), 1, end)
    set_operand(rewriter, loop, 0, filled.value)
    _decide(values[started], False, rewriter)
    _decide(started, True, rewriter)


def _merge_guards(loop: scf.ForOp, rewriter: PatternRewriter) -> None:
    """Neighbours under the same guard share it. Declarations and arithmetic between them move up."""
    previous: scf.IfOp | None = None
    for op in list(loop.body.block.ops):
        if previous is not None and (is_scalar_math(op) or isinstance(op, (AllocOp, *VIEWS))):
            move(rewriter, op, InsertPoint.before(previous))
        elif previous is not None and isinstance(op, scf.IfOp) and is_guard(op) and op.cond is previous.cond:
            inline_body(rewriter, op.true_region.block, before_end(previous.true_region.block))
            rewriter.erase(op)
        else:
            previous = op if isinstance(op, scf.IfOp) and is_guard(op) else None
