"""f64 on a chip that has only f32, where no f64 comes from memory or goes there.

A product of values that are right to 24 bits is right to about 24 bits, so most formulas just run in f32. A difference
is not: `x - mean` needs the bits of the mean that cancel. Its operands are therefore computed as a sum of two f32,
which holds some 45 bits. Products are summed in exact halves, so it does not matter whether a chip fuses the two ops.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import TypeVar

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import f32, f64, i32, i64
from xdsl.ir import Attribute, Operation

from tilemlir.diagnostics import CompileError
from tilemlir.from_linalg.expressions import (
    Apply,
    Axis,
    Expr,
    Graph,
    Reduce,
    Settings,
    is_op,
    known,
    number,
    predicate_name,
    walk,
)

_Result = TypeVar("_Result")
_EXTREMES = (arith.MaximumfOp, arith.MinimumfOp, arith.MaxnumfOp, arith.MinnumfOp)
# A small relative error in the operands of these stays small.
_WELL_CONDITIONED = (
    *(*_EXTREMES, arith.MulfOp, arith.DivfOp, arith.NegfOp, arith.SelectOp, math_ops.AbsFOp, math_ops.CopySignOp),
    *(math_ops.SqrtOp, math_ops.RsqrtOp, math_ops.CbrtOp, math_ops.TanhOp, math_ops.ErfOp),
    *(arith.SIToFPOp, arith.UIToFPOp),
)
_LARGE = 2.0**40  # the sums of smaller terms, and of their squares, fit in f32
_NORM_UNIT = 2.0**86  # takes any larger f32 to where its square is a normal number
_HIGH_BITS = -4096  # leaves 12 of the 24, so that the product of two halves is exact


@dataclass(frozen=True)
class _Pair:
    high: Expr
    """The nearest f32."""
    low: Expr | None = None
    """The rest, or None if there is sure to be none."""


def _is_sum(value: Expr) -> bool:
    return isinstance(value, Reduce) and value.kind == "add"


def _is_square(value: Expr) -> bool:
    return is_op(value, arith.MulfOp) and value.operands[0] is value.operands[1]


def _terms(total: Expr) -> tuple[Sequence[Expr], list[Axis]]:
    """What a sum adds up, as two factors if that is a square, and its axes from the innermost on."""
    axes: list[Axis] = []
    while isinstance(total, Reduce) and _is_sum(total):
        axes.insert(0, total.axis)
        total = total.body
    return total.operands if _is_square(total) else (total,), axes


def _is_power_of_two(value: Expr) -> bool:
    if is_op(value, arith.SelectOp):
        return all(map(_is_power_of_two, value.operands[1:]))
    return 2**-126 <= (found := number(value) or 0) <= 2**126 and math.frexp(found)[0] == 0.5


def _is_never_negative(root: Expr) -> bool:
    found: set[Expr] = set()
    for value in walk([root]):
        keeps = isinstance(value, Reduce) or is_op(value, arith.AddfOp, arith.MulfOp, arith.DivfOp, arith.ExtFOp)
        if (
            (keeps and found.issuperset(value.operands))
            or (is_op(value, arith.SelectOp) and found.issuperset(value.operands[1:]))
            or _is_square(value)
            or is_op(value, math_ops.AbsFOp, math_ops.ExpOp, math_ops.SqrtOp)
            or ((constant := number(value)) is not None and constant >= 0)
        ):
            found.add(value)
    return root in found


class NarrowGraph(Graph):
    """Wherever an f64 is rounded or compared, it gives a formula in f32 instead."""

    def __init__(self, origin: Operation, *, splits_gemms: bool) -> None:
        super().__init__(origin, splits_gemms=splits_gemms)
        self._single, self._pair = self._remembering(self._as_single), self._remembering(self._as_pair)

    def _remembering(self, find: Callable[[Expr], _Result]) -> Callable[[Expr], _Result]:
        @cache
        def blamed(value: Expr) -> _Result:
            if value.operands and not is_op(value, arith.ExtFOp):
                self.narrowed_at = self.narrowed_at or value.origin
            outer, self.origin = self.origin, value.origin
            found, self.origin = find(value), outer
            return found

        return blamed

    def has(self, type: Attribute) -> bool:
        return type != f64

    def apply(self, op: type[Operation], *operands: Expr, to: Attribute | None = None, settings: Settings = ()) -> Expr:
        if operands and operands[0].type == f64 and _is_sum(operands[0]):
            if op is arith.DivfOp:
                return self._mean(*operands)
            if op in (math_ops.SqrtOp, math_ops.RsqrtOp) and len(_terms(operands[0])[0]) == 2:
                return self._norm(op, operands[0])
        if not operands or operands[-1].type != f64 or to in (None, f64):
            return super().apply(op, *operands, to=to, settings=settings)
        if op is not arith.CmpfOp:
            return self.apply(op, self._single(operands[0]), to=to, settings=settings)
        if predicate_name(op, settings) in ("ord", "uno") or number(operands[1]) in (0, math.inf, -math.inf):
            return self.apply(op, *map(self._single, operands), to=to, settings=settings)
        a, b = map(self._pair, operands)
        highs = self.apply(op, a.high, b.high, to=to, settings=settings)
        if a.low is None and b.low is None:
            return highs
        lows = self.apply(op, self._sum(a.low), self._sum(b.low), to=to, settings=settings)
        return self.select(self.compare(op, "oeq", a.high, b.high), lows, highs)

    def _mean(self, total: Expr, count: Expr) -> Expr:
        """A sum may leave the range of f32 where its quotient does not. Large terms are therefore summed shrunk."""
        factors, axes = _terms(total)
        # Terms less a shift are 0 or not tiny if either is large, and a mean has found the largest term already.
        is_shifted = is_op(factors[0], arith.SubfOp) and factors[0].operands[1].axes.isdisjoint(axes)
        sizes = (self._largest(each, axes) for each in (factors[0].operands if is_shifted else factors[:1]))
        down, up = self._units(reduce(partial(self.apply, arith.MaxnumfOp), sizes), _LARGE, 1)
        mean = super().apply(arith.DivfOp, self._rescaled(total, down), count)
        return reduce(partial(self.apply, arith.MulfOp), [up] * len(factors), mean)

    def _norm(self, root: type[Operation], total: Expr) -> Expr:
        """The root of a sum of squares, which may leave the range of f32 at either end."""
        factors, axes = _terms(total)
        down, up = self._units(self._largest(factors[0], axes), _NORM_UNIT, 1 / _NORM_UNIT)
        norm = super().apply(root, self._rescaled(total, down))
        return self.apply(arith.MulfOp, norm, up if root is math_ops.SqrtOp else down)

    def _units(self, largest: Expr, if_large: float, if_small: float) -> tuple[Expr, Expr]:
        """One over the unit in which to count terms of up to `largest`, and the unit."""
        units = [self.constant(1, f64)] * 2
        for predicate, bound, unit in (("ogt", _LARGE, if_large), ("olt", 1 / _LARGE, if_small)):
            if unit != 1:
                test = self.compare(arith.CmpfOp, predicate, largest, self.constant(bound, f32))
                units = [self.select(test, self.constant(unit**n, f64), units[n > 0]) for n in (-1, 1)]
        return units[0], units[1]

    def _rescaled(self, total: Expr, factor: Expr) -> Expr:
        """A sum with `factor` on each term, or on both sides of each square."""
        factors, axes = _terms(total)
        total = reduce(partial(self.apply, arith.MulfOp), (self.apply(arith.MulfOp, each, factor) for each in factors))
        for axis in axes:
            total = self.reduce("add", axis, total)
        return total

    def _largest(self, value: Expr, axes: Sequence[Axis]) -> Expr:
        """The greatest magnitude along `axes`, as an f32."""
        if is_op(value, arith.MulfOp) and _is_power_of_two(unit := value.operands[1]) and unit.axes.isdisjoint(axes):
            return self.apply(arith.MulfOp, self._largest(value.operands[0], axes), self._single(unit))
        largest = self.apply(math_ops.AbsFOp, self._single(value))
        for axis in axes:
            largest = self.reduce("max", axis, largest) if axis in largest.axes else largest
        return largest

    def _sum(self, *terms: Expr | None) -> Expr:
        total, *others = [term for term in terms if term is not None] or [self.constant(0, f32)]
        for term in others:
            total = self.apply(arith.AddfOp, total, term)
        return total

    def _less(self, left: Expr, right: Expr) -> Expr:
        return self.apply(arith.SubfOp, left, right)

    def _product(self, left: Expr | None, right: Expr | None) -> Expr | None:
        return left and right and self.apply(arith.MulfOp, left, right)

    def _if_finite(self, tested: Expr, chosen: Expr, otherwise: Expr | None = None) -> Expr:
        size = self.apply(math_ops.AbsFOp, tested)
        return self.select(
            self.compare(arith.CmpfOp, "olt", size, self.constant(math.inf, f32)), chosen, self._sum(otherwise)
        )

    def _rounded(self, high: Expr, low: Expr, plain: Expr) -> _Pair:
        """`plain` is what f32 alone gives, which stands where infinities have made the correction NaN."""
        total = self._sum(high, low)
        rest = self._lost(high, low, total)
        return _Pair(self._if_finite(total, total, plain), self._if_finite(total, rest))

    def _lost(self, left: Expr, right: Expr, total: Expr) -> Expr:
        """The rounding error of a sum, by Knuth's method."""
        taken = self._less(total, left)
        return self._sum(self._less(left, self._less(total, taken)), self._less(right, taken))

    def _added(self, a: _Pair, b: _Pair) -> _Pair:
        total = self._sum(a.high, b.high)
        return self._rounded(total, self._sum(self._lost(a.high, b.high, total), a.low, b.low), total)

    def _negated(self, a: _Pair) -> _Pair:
        return _Pair(self.apply(arith.NegfOp, a.high), a.low and self.apply(arith.NegfOp, a.low))

    def _difference(self, a: _Pair, b: _Pair) -> Expr:
        """Where the high parts cancel, their difference is exact."""
        return self._sum(self._less(a.high, b.high), self._less(self._sum(a.low), b.low) if b.low else a.low)

    def _halves(self, value: Expr) -> tuple[Expr, Expr]:
        bits = self.apply(arith.AndIOp, self.apply(arith.BitcastOp, value, to=i32), self.constant(_HIGH_BITS, i32))
        high = self.apply(arith.BitcastOp, bits, to=f32)
        return high, self._less(value, high)

    def _multiplied(self, a: _Pair, b: _Pair) -> _Pair:
        if b.low is None and _is_power_of_two(b.high):
            return _Pair(self.apply(arith.MulfOp, a.high, b.high), self._product(a.low, b.high))
        parts = [self.apply(arith.MulfOp, x, y) for x in self._halves(a.high) for y in self._halves(b.high)]
        middle = self._sum(parts[1], parts[2])
        high = self._sum(parts[0], middle)
        lost = self._lost(parts[0], middle, high), self._lost(parts[1], parts[2], middle)
        low = self._sum(*lost, parts[3], self._product(a.high, b.low), self._product(a.low, b.high))
        return self._rounded(high, low, self.apply(arith.MulfOp, a.high, b.high))

    def _corrected(self, guess: Expr, wanted: _Pair, factor: _Pair, slope: Expr) -> _Pair:
        """One of Newton's steps towards `guess * factor = wanted`."""
        miss = self._difference(wanted, self._multiplied(_Pair(guess), factor))
        return self._rounded(guess, self.apply(arith.DivfOp, miss, slope), guess)

    def _total(self, found: Reduce) -> _Pair:
        """Adding and subtracting a large number cuts each term to a grid on which their sum is exact."""
        axis, term = found.axis, self._pair(found.body)
        if (count := known(axis.size)) is None:
            size = self.apply(arith.IndexCastOp, self.times(axis.size, self.constant(4)), to=i64)
            room = self.apply(arith.SIToFPOp, size, to=f32)
        else:
            room = self.constant(4 << count.bit_length(), f32)
        large = self.apply(arith.MulfOp, self._largest(found.body, [axis]), room)
        large = self._if_finite(large, large)
        cut = self._less(self._sum(term.high, large), large)
        high = self.reduce("add", axis, cut)
        return self._rounded(high, self.reduce("add", axis, self._sum(self._less(term.high, cut), term.low)), high)

    def _as_pair(self, value: Expr) -> _Pair:
        if (constant := number(value)) is not None:
            with np.errstate(over="ignore"):
                high = float(np.float32(constant))
            exact = high == constant or not math.isfinite(high)
            return _Pair(self.constant(high, f32), None if exact else self.constant(constant - high, f32))
        if is_op(value, arith.ExtFOp):
            return _Pair(self.widened(value.operands[0]))
        if isinstance(value, Apply) and value.op in (arith.SIToFPOp, arith.UIToFPOp):
            if (whole := value.operands[0]).type not in (i32, i64):
                return _Pair(self.apply(value.op, whole, to=f32))
            parts = []  # of 24 bits each, which f32 holds exactly
            for bit in (48, 24) if whole.type == i64 else (24,):
                parts.append(self.apply(arith.AndIOp, whole, self.constant(-(2**bit), whole.type)))
                whole = self.apply(arith.SubiOp, whole, parts[-1])
            return reduce(self._added, (_Pair(self.apply(value.op, part, to=f32)) for part in (*parts, whole)))
        if isinstance(value, Reduce) and value.kind == "add":
            return self._total(value)
        pairs = [self._pair(operand) for operand in value.operands if operand.type == f64]
        if is_op(value, arith.NegfOp):
            return self._negated(*pairs)
        if is_op(value, arith.AddfOp, arith.SubfOp):
            return self._added(pairs[0], pairs[1] if is_op(value, arith.AddfOp) else self._negated(pairs[1]))
        if is_op(value, arith.MulfOp):
            return self._multiplied(*pairs)
        if is_op(value, arith.DivfOp):
            return self._quotient(*pairs)
        if is_op(value, math_ops.SqrtOp, math_ops.RsqrtOp):
            guess = self.apply(math_ops.SqrtOp, pairs[0].high)
            root = self._corrected(guess, pairs[0], _Pair(guess), self._sum(guess, guess))
            return root if is_op(value, math_ops.SqrtOp) else self._quotient(_Pair(self.constant(1, f32)), root)
        is_exact = all(pair.low is None for pair in pairs)
        if is_op(value, arith.SelectOp):
            low = None if is_exact else self.select(value.operands[0], *(self._sum(pair.low) for pair in pairs))
            return _Pair(self.select(value.operands[0], *(pair.high for pair in pairs)), low)
        if is_exact and (
            is_op(value, *_EXTREMES, math_ops.AbsFOp) or (isinstance(value, Reduce) and value.kind != "mul")
        ):
            return _Pair(self._single(value))
        raise self._refusal(value)

    def _quotient(self, a: _Pair, b: _Pair) -> _Pair:
        if b.low is None and _is_power_of_two(b.high) and (divisor := number(b.high)):
            return self._multiplied(a, _Pair(self.constant(1 / divisor, f32)))
        return self._corrected(self.apply(arith.DivfOp, a.high, b.high), a, b, b.high)

    def _as_single(self, value: Expr) -> Expr:
        if value.type != f64:
            return value
        is_sum = is_op(value, arith.AddfOp, arith.SubfOp) or _is_sum(value)
        if isinstance(value, Reduce):
            if is_sum and not _is_never_negative(value):
                return self._pair(value).high
            return self.reduce(value.kind, value.axis, self._single(value.body))
        if not isinstance(value, Apply) or value.op is arith.ExtFOp:
            return self._pair(value).high
        if is_sum and not _is_never_negative(value):
            a, b = map(self._pair, value.operands)
            return self._difference(a, b if value.op is arith.SubfOp else self._negated(b))
        result = self.apply(value.op, *map(self._single, value.operands), to=f32, settings=value.settings)
        is_power = value.op in (math_ops.PowFOp, math_ops.FPowIOp)
        if is_sum or value.op in _WELL_CONDITIONED or (is_power and abs(number(value.operands[1]) or math.inf) <= 8):
            return result
        pairs = [self._pair(operand) for operand in value.operands if operand.type == f64]
        if value.op is not math_ops.FmaOp and all(pair.low is None for pair in pairs):
            return result
        others = map(self._single, value.operands[1:])
        return self._of_pair(value, self.apply(value.op, pairs[0].high, *others, to=f32), pairs[0])

    def _of_pair(self, value: Apply, plain: Expr, at: _Pair) -> Expr:
        """`f(high + low)`, by the rule that `f` has for a sum. `plain` is `f(high)`."""
        low = self._sum(at.low)
        ratio = self.apply(arith.DivfOp, low, at.high)
        if value.op is math_ops.LogOp:
            better = self._sum(plain, ratio)
        elif value.op is math_ops.ExpOp:
            better = self._sum(plain, self._product(plain, low))
        elif value.op in (math_ops.SinOp, math_ops.CosOp):
            is_sine = value.op is math_ops.SinOp
            other = self.apply(math_ops.CosOp if is_sine else math_ops.SinOp, at.high)
            kept = self.apply(arith.MulfOp, plain, self.apply(math_ops.CosOp, low))
            turned = self.apply(arith.MulfOp, other, self.apply(math_ops.SinOp, low))
            better = (self._sum if is_sine else self._less)(kept, turned)
        elif value.op is math_ops.FPowIOp or (value.op is math_ops.PowFOp and number(value.operands[1])):
            power = self._single(value.operands[1])
            power = power if power.type == f32 else self.apply(arith.SIToFPOp, power, to=f32)
            growth = self.apply(math_ops.ExpOp, self.apply(arith.MulfOp, power, ratio))
            better = self.apply(arith.MulfOp, plain, growth)
        else:
            raise self._refusal(value)
        return self._if_finite(better, better, plain)

    @staticmethod
    def _refusal(value: Expr) -> CompileError:
        name = value.op.name if isinstance(value, Apply) else "reduction"
        message = f"the target has no f64 arithmetic, and this {name} in f32 would not be exact enough for its use"
        return CompileError(message, value.origin, ["compute it in f32 if that is enough"])
