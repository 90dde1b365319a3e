"""Gives loops and branches one form, so that two spellings of a loop compile alike.

    scf.for %k = %c0 to %n step %c1 iter_args(%at = %c8) {          scf.for %k = %c0 to %n step %c1 {
      tile.copy %X[%at] to %t                                 ->      %at = %c8 + %k * %c64
      scf.yield %at + %c64                                            tile.copy %X[%at] to %t

Each `scf.while` gets the form that `analysis.loops` shows. A scalar is carried only if it has to be, since a loop that
carries one cannot be software-pipelined.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerType, i1, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.loops import Carried, Loop, body_of, carried_by, is_normal, normal_while, yielded
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import dependencies, steering
from tilemlir.analysis.structure import blocks_of
from tilemlir.dialects.tile import LaunchOp, constant_int
from tilemlir.dialects.tile.traits import ops_of, terminator
from tilemlir.ir.builder import Builder, index, named
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase, inline_block, is_scalar_math, sweep

# A branch of up to this many cheap ops costs less when both sides are computed.
_MOST_SPECULATED = 8
_CHEAP = (
    arith.ConstantOp, arith.AddiOp, arith.SubiOp, arith.MuliOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp, arith.MinSIOp,
    arith.MaxSIOp, arith.CmpiOp, arith.CmpfOp, arith.SelectOp, arith.IndexCastOp, arith.ExtSIOp, arith.ExtUIOp,
    arith.TruncIOp, arith.AddfOp, arith.SubfOp, arith.MulfOp, arith.NegfOp,
)  # fmt: skip


class NormaliseLoops(LaunchPass):
    name = "tile-normalise-loops"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for loop in reversed(ops_of(launch, scf.WhileOp)):
            if not is_normal(loop):
                _give_one_body(loop)
        clean(launch)
        for op in reversed(ops_of(launch, scf.ForOp, scf.WhileOp, scf.IfOp)):
            if isinstance(op, scf.IfOp):
                _select_instead(op)
            elif isinstance(op, Loop):
                for scalar in carried_by(op)[isinstance(op, scf.WhileOp) :]:
                    _compute_instead(op, scalar)
        _drop_unused_results(launch)
        ranges = Ranges(launch)
        for counted in [op for op in ops_of(launch, scf.ForOp) if _may_wrap(op, ranges)]:
            (_count_trips if counted.lb.type == i64 else widen_counter)(counted)


def _copy(block: Block, point: InsertPoint, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    values: dict[SSAValue, SSAValue] = dict(zip(block.args, arguments, strict=True))
    Rewriter.insert_op([op.clone(values) for op in list(block.ops)[:-1]], point)
    return [values.get(value, value) for value in yielded(block)]


def _new_body(like: Sequence[SSAValue], origin: Operation) -> tuple[Block, scf.YieldOp]:
    end = scf.YieldOp()
    end.location = origin.location
    body = Block([end], arg_types=[value.type for value in like])
    for argument, value in zip(body.args, like, strict=True):
        named(argument, value.name_hint)
    return body, end


def _give_one_body(loop: scf.WhileOp) -> None:
    """A test of plain arithmetic is made before the loop and at the end of each trip. Any other starts the trip."""
    b, (before, after) = Builder.before(loop), blocks_of(loop)
    if all(is_scalar_math(op) for op in before.ops if op is not before.last_op):
        starts = _copy(before, b.point, loop.arguments)
        body, end = _new_body([yielded(before)[0], *after.args], loop)
        end.operands = _copy(
            before, InsertPoint.before(end), inline_block(after, InsertPoint.before(end), body.args[1:])
        )
    else:
        count = len(loop.results)
        starts = [b.true.value, *(b.constant(0, type) for type in loop.result_types), *loop.arguments]
        body, end = _new_body([yielded(before)[0], *after.args, *before.args], loop)
        state = body.args[1 + count :]
        going_on, *passed = inline_block(before, InsertPoint.before(end), state)
        then, then_end = _new_body([], loop)
        then_end.operands = inline_block(after, InsertPoint.before(then_end), passed)
        rest = scf.IfOp(going_on, loop.operand_types, Region(then), Region(Block([scf.YieldOp(*state)])))
        end.operands = [going_on, *passed, *Builder(InsertPoint.before(end), loop).add(rest).results]
    named(body.args[0], "going_on")
    new = b.add(normal_while(starts, body))
    _take_over(loop, new, new.results[1 : 1 + len(loop.results)])


def _take_over(old: Operation, new: Operation, results: Sequence[SSAValue | None]) -> None:
    new.attributes = old.attributes
    for result, successor in zip(old.results, results, strict=True):
        if successor is not None:
            result.replace_all_uses_with(named(successor, result.name_hint))
    Rewriter.erase_op(old, safe_erase=False)


def _select_instead(branch: scf.IfOp) -> None:
    sides = blocks_of(branch)
    ops = [op for side in sides for op in side.ops if op is not side.last_op]
    if not branch.results or len(ops) > _MOST_SPECULATED or not all(isinstance(op, _CHEAP) for op in ops):
        return
    b = Builder.before(branch)
    then, otherwise = (inline_block(side, b.point, ()) for side in sides)
    for result, one, other in zip(branch.results, then, otherwise, strict=True):
        chosen = one if one is other else b.result(arith.SelectOp(branch.cond, one, other), result.name_hint)
        result.replace_all_uses_with(chosen)
    erase(branch)


def _compute_instead(loop: Loop, scalar: Carried) -> None:
    """Takes the uses from a carried value that never changes, or that grows by the same amount on each trip."""
    start, argument, following, result = scalar
    if following is argument or following is start:
        for value in (argument, result):
            value.replace_all_uses_with(start)
        return
    change = following.owner
    if not isinstance(loop, scf.ForOp) or not isinstance(change, arith.AddiOp | arith.SubiOp) or start.type == i1:
        return
    amount = change.rhs if change.lhs is argument else change.lhs
    advances = change.lhs is argument or (change.rhs is argument and isinstance(change, arith.AddiOp))
    step, known = constant_int(loop.step) or 0, constant_int(amount)
    if not advances or step < 1 or (loop.is_ancestor(amount.owner) and known is None):
        return

    def after(b: Builder, count: SSAValue, parts: int = 1) -> SSAValue:
        """After `count / parts` trips. It is computed in the scalar's own type, so that it wraps as the sum would."""
        each = amount if known is None else b.constant(known // parts, amount.type)
        count = count if start.type == index else b.result(arith.IndexCastOp(count, start.type))
        return b.result(type(change)(start, b.result(arith.MuliOp(count, each))), argument.name_hint)

    b = Builder.after(loop)
    first = b.index(loop.lb).value
    length = b.result(arith.SubiOp(b.index(loop.ub).max(first).value, first))
    trips = length if step == 1 else b.result(arith.CeilDivUIOp(length, b.constant(step, index)))
    result.replace_all_uses_with(after(b, trips))
    b = Builder.at_start(loop.body.block, loop)
    passed = (b.index(loop.body.block.args[0]) - b.index(loop.lb)).value
    if step == 1 or (known is not None and known % step == 0):
        argument.replace_all_uses_with(after(b, passed, step))
    else:
        argument.replace_all_uses_with(after(b, b.result(arith.DivUIOp(passed, b.constant(step, index)))))


def _drop_unused_results(launch: LaunchOp) -> None:
    """Those of loops and branches that reach no op with an effect, though they may feed one another."""
    ops = ops_of(launch, scf.ForOp, scf.WhileOp, scf.IfOp)
    if not any(op.results for op in ops):
        return
    passes_on = (scf.ForOp, scf.WhileOp, scf.IfOp, scf.YieldOp, scf.ConditionOp)
    users = (op for op in launch.walk() if not is_scalar_math(op) and not isinstance(op, passes_on))
    needed = dependencies([*(v for op in users for v in op.operands), *(v for op in ops for v in steering(op))])
    for op in reversed(ops):
        if isinstance(op, Loop):
            keeps = [scalar.argument in needed or scalar.result in needed for scalar in carried_by(op)]
            keeps[:1] = [True] if isinstance(op, scf.WhileOp) else keeps[:1]
        else:
            keeps = [result in needed for result in op.results]
        if not all(keeps):
            _keep_results(op, keeps)
    sweep(launch)


def _keep_results(op: Operation, keeps: list[bool]) -> None:
    """Only dead arithmetic can still use the others."""

    def kept(values: Sequence[SSAValue]) -> list[SSAValue]:
        return [value for value, keep in zip(values, keeps, strict=True) if keep]

    b = Builder.before(op)
    blocks = [body_of(op)] if isinstance(op, Loop) else blocks_of(op)
    starts = kept([scalar.start for scalar in carried_by(op)]) if isinstance(op, Loop) else []
    for block in blocks:
        terminator(block).operands = kept(yielded(block))
    for position in reversed([position for position, keep in enumerate(keeps) if not keep]):
        zero = b.constant(0, op.results[position].type)
        op.results[position].replace_all_uses_with(zero)
        if isinstance(op, Loop):
            argument = blocks[0].args[position + isinstance(op, scf.ForOp)]
            argument.replace_all_uses_with(zero)
            blocks[0].erase_arg(argument)
    bodies = [block.parent.detach_block(block) for block in blocks if block.parent is not None]
    new: Operation
    if isinstance(op, scf.ForOp):
        new = scf.ForOp(op.lb, op.ub, op.step, starts, bodies[0])
    elif isinstance(op, scf.WhileOp):
        new = normal_while(starts, bodies[0])
    else:
        otherwise = bodies[1:] if any(keeps) or len(bodies[1].ops) > 1 else []
        new = scf.IfOp(op.operands[0], [result.type for result in kept(op.results)], bodies[:1], otherwise)
    remaining = iter(b.add(new).results)
    _take_over(op, new, [next(remaining) if keep else None for keep in keeps])


def _may_wrap(loop: scf.ForOp, ranges: Ranges) -> bool:
    """Whether the step behind the last trip could take the counter past the largest value of its type."""
    type: Attribute = loop.lb.type
    return isinstance(type, IntegerType) and ranges[loop.ub].high + ranges[loop.step].high > 2 ** (type.bitwidth - 1)


def widen_counter(loop: scf.ForOp) -> None:
    """Counts in `index`."""
    body = loop.body.block
    if (narrow := body.args[0]).type == index:
        return
    outside = Builder.before(loop)
    loop.operands = [*(outside.index(bound).value for bound in loop.operands[:3]), *loop.iter_args]
    wide = named(body.insert_arg(index, 0), narrow.name_hint)
    narrow.replace_all_uses_with(Builder.at_start(body, loop).wrap(wide).to(narrow.type).value)
    body.erase_arg(narrow)


def _count_trips(loop: scf.ForOp) -> None:
    """Nothing is wider than i64, but the distance from start to end always fits it without a sign."""
    b, body, start, step = Builder.before(loop), loop.body.block, loop.lb, loop.step
    length = b.result(arith.SubiOp(b.wrap(loop.ub).max(start).value, start))
    trips = b.result(arith.CeilDivUIOp(length, step), "trips")
    loop.operands = [b.constant(0, index), b.index(trips).value, b.constant(1, index), *loop.iter_args]
    counter, trip = body.args[0], named(body.insert_arg(index, 0), "trip")
    b = Builder.at_start(body, loop)
    passed = b.result(arith.MuliOp(b.wrap(trip).to(i64).value, step))
    counter.replace_all_uses_with(b.result(arith.AddiOp(start, passed), counter.name_hint))
    body.erase_arg(counter)
