"""Makes a loop count in the unit of the windows that it moves, and gives its bounds and tests one form.

    %trips = arith.ceildivsi %K, %c64
    scf.for %k = %c0 to %trips step %c1 {        ->      scf.for %k = %c0 to %K step %c64 {
      tile.copy %A[%m, %k * 64] to %a                      tile.copy %A[%m, %k] to %a

A 64-bit integer that is known to fit in 32 bits is also narrowed before it becomes a float.
"""

from __future__ import annotations

import math

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.affine import Terms, linear_terms, summands
from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.tile import CopyOp, LaunchOp, ParallelOp, constant_int, marks
from tilemlir.dialects.tile.traits import ops_of, predicate_of
from tilemlir.ir.builder import Builder, Int, index, named
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.normalise_loops import widen_counter

# Their product cannot overflow.
_MOST_SCALED, _LARGEST_STEP = 2**42, 2**20
_HOISTED = (arith.ConstantOp, arith.AddiOp, arith.SubiOp, arith.MuliOp, arith.MinSIOp, arith.MaxSIOp, arith.IndexCastOp)
_QUOTIENTS = (arith.CeilDivSIOp, arith.FloorDivSIOp, arith.DivSIOp)


class NormaliseIndices(LaunchPass):
    """Makes each loop count in the unit of its windows, and gives its bounds and tests one form."""

    name = "tile-normalise-indices"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for loop in reversed(ops_of(launch, scf.ForOp)):
            if (constant_int(loop.step) or 0) > 0 and not marks.UNROLL.is_on(loop) and ops_of(loop, CopyOp):
                widen_counter(loop)
                _hoist_invariants(loop)
                _Counter(loop, Ranges(launch)).rescale()
                _hoist_invariants(loop)
        ranges = Ranges(launch)
        for op in wide_conversions(launch):
            if ranges[op.input].fits(32):
                b, cast = Builder.before(op), op.input.owner
                wide = cast.input if isinstance(cast, arith.IndexCastOp) else op.input
                op.operands = [b.int32(wide).value if wide.type == index else b.result(arith.TruncIOp(wide, i32))]


def wide_conversions(launch: LaunchOp) -> list[arith.SIToFPOp]:
    return [op for op in ops_of(launch, arith.SIToFPOp) if op.input.type == i64]


def _hoist_invariants(loop: scf.ForOp) -> None:
    for op in list(loop.body.block.ops):
        is_safe = isinstance(op, _HOISTED) or (isinstance(op, _QUOTIENTS) and (constant_int(op.rhs) or 0) > 0)
        if is_safe and not any(loop.is_ancestor(operand.owner) for operand in op.operands):
            Rewriter.insert_op(loop.body.block.detach_op(op), InsertPoint.before(loop))


class _Counter:
    """A loop's counter, and the sums and multiples of it that the body computes."""

    def __init__(self, loop: scf.ForOp, ranges: Ranges) -> None:
        self._loop, self._ranges, self._old = loop, ranges, loop.body.block.args[0]
        self._sums: dict[SSAValue, Terms] = {self._old: {self._old: 1}}
        self._tests: dict[arith.CmpiOp, Terms] = {}
        self._used: set[SSAValue] = set()
        """The sums that some other op takes."""
        pending: list[SSAValue] = [self._old]
        while pending:
            value = pending.pop()
            for op in (use.operation for use in value.uses):
                if isinstance(op, arith.CmpiOp) and self._can_scale(op, terms := self._terms(op.lhs, op.rhs)):
                    self._tests[op] = terms
                elif len(op.results) != 1 or not summands(result := op.results[0], ranges):
                    self._used.add(value)
                elif result not in self._sums:
                    self._sums[result] = self._terms(result)
                    pending.append(result)
        self._unit = math.gcd(*(self._sums[value].get(self._old, 1) for value in self._used))
        # With any larger end, the loop would never finish.
        is_bounded = min(ranges[loop.lb].low, ranges[loop.ub].low, -ranges[loop.lb].high) > -_MOST_SCALED
        if not (is_bounded and 0 < self._unit * ranges[loop.step].high <= _LARGEST_STEP):
            self._unit = 1

    def _terms(self, value: SSAValue, less: SSAValue | None = None) -> Terms:
        return linear_terms(value, less, self._ranges)

    def _reach(self, value: SSAValue | None) -> float:
        return 1 if value is None else max(-self._ranges[value].low, self._ranges[value].high)

    def _can_scale(self, test: arith.CmpiOp, terms: Terms) -> bool:
        """Whether it compares the counter with modest values from outside the loop."""
        others = {term: count for term, count in terms.items() if term is not self._old}
        return (
            not predicate_of(test).startswith("u")
            and 0 < abs(terms.get(self._old, 0)) <= _LARGEST_STEP
            and not any(term and self._loop.is_ancestor(term.owner) for term in others)
            and sum(abs(count) * self._reach(term) for term, count in others.items()) < _MOST_SCALED
        )

    def rescale(self) -> None:
        loop, old, unit, b = self._loop, self._old, self._unit, Builder.before(self._loop)
        new = named(loop.body.block.insert_arg(index, 1), old.name_hint)
        if unit > 1:
            start, end = b.sum(self._terms(loop.lb), unit), self._end(b, loop.ub)
            assert end is not None
            loop.operands = [start.value, end.value, (b.wrap(loop.step) * unit).value, *loop.iter_args]
        for test, terms in self._tests.items():
            if unit > 1 or any(side is not old and loop.is_ancestor(side.owner) for side in test.operands):
                pace = terms.pop(old)
                common, sign = math.gcd(pace, unit), 1 if pace > 0 else -1
                moving = Builder.before(test).wrap(new) * (abs(pace) // common)
                test.operands = [moving.value, b.sum(terms, -sign * unit // common).value][::sign]
        for value, terms in self._sums.items():
            op, (pace, rest) = value.owner, divmod(terms.pop(old, 0), unit)
            is_offset = value in self._used and value.type == index and not isinstance(op.parent_op(), ParallelOp)
            scales = isinstance(op, arith.ShLIOp) or (isinstance(op, arith.MuliOp) and unit > 1)
            widens = isinstance(op, arith.IndexCastOp) and value.type == index
            if isinstance(op, Operation) and (is_offset or scales or widens) and pace and not rest:
                same = Builder.after(op).sum({**terms, new: pace}).to(value.type).value
                value.replace_all_uses_with(named(same, same.name_hint or value.name_hint))
        old.replace_all_uses_with((Builder.at_start(loop.body.block, loop).wrap(new) // unit).value)
        loop.body.block.erase_arg(old)

    def _end(self, b: Builder, end: SSAValue, depth: int = 0) -> Int | None:
        """What the new counter stays below. It undoes a division by the unit, unless a test looks at the quotient."""
        unit, terms = self._unit, self._terms(end)
        only = next(iter(terms)) if list(terms.values()) == [1] else None
        op = only.owner if only and not any(only in test for test in self._tests.values()) else None
        if isinstance(op, _QUOTIENTS) and constant_int(op.rhs) == unit:
            if isinstance(op, arith.CeilDivSIOp):
                return b.index(op.lhs)
            if isinstance(op, arith.FloorDivSIOp) or self._ranges[op.lhs].low >= 0:
                dividend = self._terms(op.lhs)
                return b.sum({**dividend, None: dividend.get(None, 0) - unit + 1})
        if isinstance(op, arith.MinSIOp) and depth < 4:
            one, other = (self._end(b, side, depth + 1) for side in op.operands)
            if one is not None and other is not None:
                return one.min(other)
        return b.sum(terms, unit) if not depth or self._reach(end) < _MOST_SCALED else None
