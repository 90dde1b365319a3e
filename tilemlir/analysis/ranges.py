"""Bounds and known divisors of integer values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, IntegerType, i1
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tilemlir.analysis.loops import Loop, alternatives
from tilemlir.dialects.tile import LaunchOp, ParallelOp, constant_int, marks, shape_of
from tilemlir.dialects.tile.host import MAX_REGULAR_SIZE, MOST_BLOCKS, CoreCountOp
from tilemlir.dialects.tile.sync import PositionOp
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import is_arithmetic, is_control_flow

_INDEX_LIMIT = 2**63
_HASH_FACTOR, _HASH_STEP = 2**24, 2**40
_KEEPING_DIVISORS = (arith.AddiOp, arith.SubiOp, arith.RemSIOp, arith.MinSIOp, arith.MaxSIOp)
_DIVIDING_UNSIGNED = (arith.DivUIOp, arith.CeilDivUIOp, arith.ShRUIOp)
_DIVIDING = (arith.DivSIOp, arith.FloorDivSIOp, arith.CeilDivSIOp, arith.ShRSIOp, *_DIVIDING_UNSIGNED)


class Range(NamedTuple):
    """A multiple of `divisor` from `low` to `high`, which may be infinite. Only 0 has the divisor 0."""

    low: float = -math.inf
    high: float = math.inf
    divisor: int = 1

    def fits(self, bits: int) -> bool:
        return self.low >= -(1 << bits - 1) and self.high < 1 << bits - 1

    def tightened(self) -> Range:
        if self.divisor <= 1:
            return self
        low = -(-self.low // self.divisor) * self.divisor if math.isfinite(self.low) else self.low
        high = self.high // self.divisor * self.divisor if math.isfinite(self.high) else self.high
        return Range(low, max(low, high), self.divisor)


def _product(a: float, b: float) -> float:
    return 0 if 0 in (a, b) else a * b


class Ranges:
    """Answers for the values that one launch sees.

    Arithmetic on `index` is taken not to overflow, unless it multiplies by a huge constant, as a hash does.
    """

    def __init__(self, launch: LaunchOp, regular: Iterable[int] = ()) -> None:
        """`regular` are the positions of more arguments to take as regular, to see what that would prove."""
        self._regular = {*marks.ALIGNED.of(launch), *regular}
        self._ragged = dict(enumerate(marks.RAGGED.of(launch)))
        self._known: dict[SSAValue, Range] = {}

    def is_regular(self, array: SSAValue) -> bool:
        return isinstance(array, BlockArgument) and array.index in self._regular

    def ragged_alignment(self, array: SSAValue) -> int:
        """For a memref that is not regular, the bytes on whose multiples its rows start, or 0 if nothing is known."""
        return self._ragged.get(array.index, 0) if isinstance(array, BlockArgument) else 0

    def __getitem__(self, value: SSAValue) -> Range:
        # An explicit stack, since a chain of arithmetic may be longer than Python's.
        stack = [value]
        while stack:
            if (top := stack.pop()) in self._known:
                continue
            chosen = _progression(top)
            inputs = _inputs(top) if chosen is None else [*chosen.starts, *chosen.steps]
            if missing := [needed for needed in inputs if needed not in self._known]:
                stack += [top, *missing]
            else:
                found = self._compute(top, chosen, [self._known[needed] for needed in inputs])
                self._known[top] = _within_type(found, top).tightened()
        return self._known[value]

    def may_wrap(self, value: SSAValue) -> bool:
        """Whether the op that makes it may have dropped high bits."""
        return isinstance(value.type, IntegerType) and self[value].low <= -(2 ** (value.type.bitwidth - 1))

    def size(self, array: SSAValue, dim: int) -> Range:
        if (size := shape_of(array)[dim]) != DYNAMIC_INDEX:
            return Range(size, size, size)
        return Range(1, MAX_REGULAR_SIZE) if self.is_regular(array) or self.ragged_alignment(array) else Range(0)

    def has_trips(self, loop: scf.ForOp) -> bool:
        """Whether the loop is sure to run at least once."""
        return self._length(loop).low > 0

    def most_trips(self, loop: Loop) -> float:
        if isinstance(loop, scf.WhileOp):
            return math.inf
        length, step = self._length(loop).high, max(self[loop.step].low, 1)
        return max(0, -(-length // step)) if math.isfinite(length) else math.inf

    def _length(self, loop: scf.ForOp) -> Range:
        """From a loop's start to its end."""
        end = loop.ub.owner
        if isinstance(end, arith.AddiOp) and loop.lb in end.operands and loop.ub.type == IndexType():
            return self[end.rhs if end.lhs is loop.lb else end.lhs]
        return Range(self[loop.ub].low - self[loop.lb].high, self[loop.ub].high - self[loop.lb].low)

    def _compute(self, value: SSAValue, chosen: _Progression | None, inputs: list[Range]) -> Range:
        if (constant := constant_int(value)) is not None:
            return Range(constant, constant, abs(constant))
        if chosen is not None:
            return _of_progression(inputs[: len(chosen.starts)], inputs[len(chosen.starts) :], chosen.factors)
        if isinstance(value, BlockArgument):
            match value.block.parent_op():
                case scf.ForOp() if value.index == 0:
                    start, end, step = inputs
                    return Range(start.low, max(start.low, end.high - 1), math.gcd(start.divisor, step.divisor))
                case LaunchOp():
                    return Range(0, max(0, min(inputs[0].high, MOST_BLOCKS) - 1))
                case ParallelOp() as parallel:
                    return Range(0, parallel.extents[value.index] - 1)
                case ThreadsOp() as threads:
                    return Range(0, threads.count - 1)
            return Range()
        op = value.owner
        if isinstance(op, memref.DimOp):
            dim = constant_int(op.index)
            return self.size(op.source, dim) if dim is not None and 0 <= dim < len(shape_of(op.source)) else Range(0)
        if isinstance(op, PositionOp):
            return Range(0, op.slots - 1)
        if isinstance(op, CoreCountOp):
            return Range(1)
        assert not isinstance(op, Block)
        found = _of_arithmetic(op, inputs)
        return found._replace(divisor=_divisor_of_quotient(op, *inputs)) if isinstance(op, _DIVIDING) else found


class _Progression(NamedTuple):
    """A value that is one of `starts`, plus any number of `steps`."""

    starts: list[SSAValue]
    steps: list[SSAValue]
    factors: list[int]
    """If there are any, it is only known to be a multiple of whatever divides them, the starts and the steps."""


def _progression(value: SSAValue) -> _Progression | None:
    """For a result of a branch, or a carried value that its loop computes in a way that keeps a divisor."""
    loop = value.op if isinstance(value, OpResult) else value.owner.parent_op()
    if loop is None or not is_control_flow(loop) or value.type == i1:
        return None
    if not isinstance(loop, Loop):
        return _Progression(alternatives(value) or [], [], [])

    def is_fixed(term: SSAValue) -> bool:
        return constant_int(term) is not None or not loop.is_ancestor(term.owner)

    found, seen, pending = _Progression([], [], []), {value}, [value]
    while pending:
        term = pending.pop()
        if is_fixed(term):
            found.starts.append(term)
            continue
        op = term.owner
        if (earlier := alternatives(term)) is not None:
            pass
        elif isinstance(op, arith.AddiOp) and any(map(is_fixed, op.operands)):
            *earlier, step = sorted(op.operands, key=is_fixed)
            found.steps.append(step)
        elif isinstance(op, _KEEPING_DIVISORS):
            earlier = list(op.operands)
            found.factors.append(0)
        elif isinstance(op, arith.MuliOp) and (factor := constant_int(op.rhs) or constant_int(op.lhs)):
            earlier = []
            found.factors.append(factor)
        else:
            return None
        pending += [other for other in dict.fromkeys(earlier) if other not in seen]
        seen.update(earlier)
    return found


def _of_progression(starts: list[Range], steps: list[Range], factors: list[int]) -> Range:
    divisor = math.gcd(*factors, *(term.divisor for term in (*starts, *steps)))
    if factors or any(_HASH_STEP <= abs(end) < math.inf for step in steps for end in (step.low, step.high)):
        return Range(divisor=math.gcd(divisor, _INDEX_LIMIT))
    low = min(start.low for start in starts) if all(step.low >= 0 for step in steps) else -math.inf
    high = max(start.high for start in starts) if all(step.high <= 0 for step in steps) else math.inf
    return Range(low, high, divisor)


def _inputs(value: SSAValue) -> list[SSAValue]:
    if isinstance(value, BlockArgument):
        parent = value.block.parent_op()
        if isinstance(parent, scf.ForOp) and value.index == 0:
            return [parent.lb, parent.ub, parent.step]
        return [parent.grid[value.index]] if isinstance(parent, LaunchOp) else []
    return list(value.op.operands) if isinstance(value, OpResult) and is_arithmetic(value.op) else []


def _within_type(found: Range, value: SSAValue) -> Range:
    """Wrapping keeps only the factors of two."""
    if isinstance(value.type, IntegerType):
        limit = 2 ** (value.type.bitwidth - 1)
        return found if found.fits(value.type.bitwidth) else Range(-limit, limit - 1, math.gcd(found.divisor, limit))
    limit = _INDEX_LIMIT
    if found.fits(64) and found.divisor <= limit:
        return found
    factors = value.owner.operands if isinstance(value.owner, arith.MuliOp) else ()
    is_hash = any(abs(constant_int(factor) or 0) >= _HASH_FACTOR for factor in factors)
    if is_hash or found.divisor > limit or found.low >= limit or found.high < -limit:
        return Range(divisor=math.gcd(found.divisor, limit))
    low, high = found.low if found.low >= -limit else -math.inf, found.high if found.high < limit else math.inf
    return Range(low, high, found.divisor)


def _divisor_of_quotient(op: Operation, a: Range, b: Range) -> int:
    """A division without remainder keeps the other factors, as in `k * 64 // 2`, a column of packed weights."""
    is_shift = isinstance(op, arith.ShRSIOp | arith.ShRUIOp)
    if not 0 < b.low == b.high or (is_shift and b.low >= 64) or (a.low < 0 and isinstance(op, _DIVIDING_UNSIGNED)):
        return 1
    quotient, remainder = divmod(a.divisor, 1 << int(b.low) if is_shift else int(b.low))
    return 1 if remainder else quotient


def _of_arithmetic(op: Operation, inputs: list[Range]) -> Range:
    if marks.COORDINATE.is_on(op):
        return Range(0, marks.COORDINATE.of(op))
    if isinstance(op, arith.IndexCastOp | arith.ExtSIOp | arith.TruncIOp):
        return inputs[0]
    if isinstance(op, arith.ExtUIOp):
        assert isinstance(op.input.type, IntegerType)
        return inputs[0] if inputs[0].low >= 0 else Range(0, 2**op.input.type.bitwidth - 1)
    if len(inputs) < 2:
        return Range()
    a, b = inputs[-2:]
    common = math.gcd(a.divisor, b.divisor)
    match op:
        case arith.AddiOp():
            return Range(a.low + b.low, a.high + b.high, common)
        case arith.SubiOp():
            return Range(a.low - b.high, a.high - b.low, common)
        case arith.MuliOp():
            corners = [_product(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
            return Range(min(corners), max(corners), a.divisor * b.divisor)
        case arith.MinSIOp():
            return Range(min(a.low, b.low), min(a.high, b.high), common)
        case arith.MaxSIOp():
            return Range(max(a.low, b.low), max(a.high, b.high), common)
        case arith.SelectOp():
            return Range(min(a.low, b.low), max(a.high, b.high), common)
        case arith.AndIOp() if max(a.low, b.low) >= 0:
            lowest_bit = max(side.divisor & -side.divisor for side in (a, b))
            return Range(0, min(side.high for side in (a, b) if side.low >= 0), lowest_bit)
        case arith.ShRSIOp() if -math.inf < a.low < 0 <= b.low < 64 and math.isfinite(a.high):
            return Range(int(a.low) >> int(b.low), max(int(a.high), 0) >> int(b.low))
        case arith.ShLIOp() if 0 <= b.low == b.high < 32:
            shifted = Range(a.low * 2**b.low, a.high * 2**b.low, a.divisor << int(b.low))
            return shifted if shifted.fits(64) else Range(divisor=math.gcd(shifted.divisor, _INDEX_LIMIT))
        case arith.DivSIOp() | arith.FloorDivSIOp() | arith.CeilDivSIOp() if -math.inf < a.low < 0 < b.low:
            return Range(a.low // b.low, max(0, -(-a.high // b.low)) if math.isfinite(a.high) else a.high)
    if a.low < 0 or b.low < 0:
        return Range()
    # Dividing by zero is an error, so a divisor counts as at least 1.
    least = max(b.low, 1)
    match op:
        case arith.DivSIOp() | arith.DivUIOp() | arith.FloorDivSIOp():
            return Range(0, a.high // least if math.isfinite(a.high) else a.high)
        case arith.CeilDivSIOp() | arith.CeilDivUIOp():
            return Range(min(a.low, 1), -(-a.high // least) if math.isfinite(a.high) else a.high)
        case arith.RemSIOp() | arith.RemUIOp():
            return Range(0, max(0, min(a.high, b.high - 1)), common)
        case arith.ShRSIOp() | arith.ShRUIOp() if math.isfinite(a.high) and b.low < 64:
            return Range(0, int(a.high) >> int(b.low))
        case arith.OrIOp() | arith.XOrIOp() if math.isfinite(a.high + b.high):
            return Range(0, 2 ** int(max(a.high, b.high)).bit_length() - 1)
    return Range()
