"""Rewrites a softmax that feeds a gemm, so that one pass over its scores gives the result.

    sum_j (exp(s[i, j] - R[i]) / L[i]) * V[j, d]    is    Stream[i, d] * (exp(largest[i] - R[i]) / L[i]) * total[i]

The stream is a mean and the second factor is the program's largest weight, so nothing overflows before the result does.
That holds for any R and L. Those reductions in them that run over the same scores become formulas of the two
statistics which the stream finds anyway, and so no way of spelling the maximum or the sum has to be known here.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import bf16, f16, f32

from tilemlir.from_linalg.expressions import (
    Axis,
    Expr,
    Graph,
    Reduce,
    Statistic,
    Stream,
    Unscaled,
    is_op,
    known,
    number,
    outer_reductions,
    predicate_of,
    unwidened,
    walk,
)
from tilemlir.from_linalg.masks import assuming, unmasked
from tilemlir.from_linalg.recipes import only_nan
from tilemlir.from_linalg.scales import unscaled

_FLOATS = (f16, bf16, f32)


def _is_same(first: Expr, second: Expr, renamed: Mapping[Expr, Expr], seen: set[tuple[Expr, Expr]]) -> bool:
    """Whether two formulas differ only in the axes of their reductions, and in those that are `renamed`."""
    if {renamed.get(axis, axis) for axis in first.axes} != second.axes or type(first) is not type(second):
        return False
    if isinstance(first, Axis) or (first, second) in seen:
        return True
    if isinstance(first, Reduce) and isinstance(second, Reduce):
        alike = (first.kind, first.type, first.axis.size) == (second.kind, second.type, second.axis.size)
        return alike and _is_same(first.body, second.body, {**renamed, first.axis: second.axis}, set())
    own = [part.name for part in fields(first)[len(fields(Expr)) :]]
    if len(first.operands) != len(second.operands) or any(
        getattr(first, name) != getattr(second, name) for name in ("type", *own)
    ):
        return False
    seen.add((first, second))
    return all(_is_same(a, b, renamed, seen) for a, b in zip(first.operands, second.operands, strict=True))


def _uncast(value: Expr) -> Expr:
    while is_op(value, arith.ExtFOp, arith.TruncFOp) and {value.type, value.operands[0].type} <= {*_FLOATS}:
        value = value.operands[0]
    return value


def _exponential(value: Expr, axis: Axis) -> tuple[Expr, Expr | None] | None:
    """The score and the shift, if `value` is `exp(score - shift)` and the shift is the same all along `axis`."""
    if not is_op(value := _uncast(value), math_ops.ExpOp) or value.type not in _FLOATS:
        return None
    power = value.operands[0]
    if is_op(difference := _uncast(power), arith.SubfOp) and axis not in difference.operands[1].axes:
        return unwidened(difference.operands[0]), difference.operands[1]
    return unwidened(power), None


def _row_steps(weight: Expr, axis: Axis) -> tuple[Expr, list[tuple[Expr, int]]]:
    """Strips what scales or clears whole rows. Each step is such an op, outermost first, and the operand it acts on."""
    steps = []
    while (weight := _uncast(weight)).type in _FLOATS:
        varying = [place for place, operand in enumerate(weight.operands) if axis in operand.axes]
        if len(varying) != 1:
            break
        scales = is_op(weight, arith.MulfOp) or (is_op(weight, arith.DivfOp) and varying == [0])
        if not scales and not (
            is_op(weight, arith.SelectOp) and varying != [0] and number(weight.operands[3 - varying[0]]) == 0
        ):
            break
        steps.append((weight, varying[0]))
        weight = weight.operands[varying[0]]
    return weight, steps


@dataclass(frozen=True)
class _Softmax:
    graph: Graph
    score: Expr
    stream: Stream
    scaled: Expr
    """The stream's score with its scale."""

    def _statistic(self, kind: str) -> Expr:
        return self.graph.make(Statistic, f32, (), kind, self.stream)

    @property
    def total(self) -> Expr:
        return self._statistic("add")

    def _scaled_max(self, value: Expr) -> Expr:
        """By the program's own ops, since the difference from a maximum that it finds elsewhere must be exactly 0."""
        if value is self.stream.body:
            return self._statistic("max")
        return self.graph.remade(value, [each if each.on_host else self._scaled_max(each) for each in value.operands])

    @property
    def largest(self) -> Expr:
        return self._scaled_max(self.scaled)

    @property
    def _is_empty(self) -> Expr:
        """Every score is -inf. The maximum skips NaN, but the sum does not."""
        graph = self.graph
        largest = graph.apply(arith.AddfOp, self.largest, only_nan(graph, self.total))
        return graph.compare(arith.CmpfOp, "oeq", largest, graph.constant(-math.inf, f32))

    def growth(self, shift: Expr | None) -> Expr:
        """The factor from terms that are shifted by the largest score to those that are shifted by `shift`."""
        graph = self.graph
        power = self.largest if shift is None else graph.apply(arith.SubfOp, self.largest, graph.widened(shift))
        return graph.apply(math_ops.ExpOp, power)

    def rewritten(self, root: Expr, made: dict[Expr, Expr]) -> Expr:
        """With formulas of the statistics in place of reductions. `made` has the parts that are done."""
        for value in (value for value in walk([root], into_reductions=False) if value not in made):
            if not isinstance(value, Reduce):
                made[value] = self.graph.remade(value, [made[operand] for operand in value.operands])
            else:
                found = self.found(value)
                made[value] = value if found is None else self.rewritten(found, made)
        return made[root]

    def found(self, reduction: Reduce) -> Expr | None:
        """A reduction over the scores, as a formula of the statistics."""
        graph, axis, body, total = self.graph, reduction.axis, reduction.body, self.total
        if reduction is self.stream or axis.size is not self.stream.axis.size or self.stream.axis in reduction.axes:
            return None

        def is_score(value: Expr) -> bool:
            return _is_same(unwidened(value), self.score, {axis: self.stream.axis}, set())

        if reduction.kind == "max" and body.type == f32 and is_score(body):
            return self.largest
        if reduction.kind == "add" and body.type == f32:
            if (parts := _exponential(body, axis)) and is_score(parts[0]):
                return graph.apply(arith.MulfOp, total, self.growth(parts[1]))
            if is_op(body, arith.SelectOp) and body is only_nan(graph, body.operands[1]) and is_score(body.operands[1]):
                return only_nan(graph, total)
        for test in walk([body], into_reductions=False):
            predicate = predicate_of(test)
            if predicate in ("oeq", "une") and number(test.operands[1]) == -math.inf and is_score(test.operands[0]):
                masked, other = (assuming(graph, body, {test: (predicate == "oeq") == each}) for each in (True, False))
                a, b = number(masked), number(other)
                if a is not None and b is not None and reduction.kind == ("min" if b < a else "max"):
                    return graph.select(self._is_empty, masked, other)
        return None


def _widest(axes: frozenset[Axis], among: Sequence[Axis]) -> Axis | None:
    return max(
        (axis for axis in reversed(among) if axis in axes), key=lambda a: known(a.size) or math.inf, default=None
    )


def _after_steps(softmax: _Softmax, factor: Expr, steps: Sequence[tuple[Expr, int]]) -> Expr:
    """`stream * factor * total`, with what `steps` do to each row of weights."""
    graph, total = softmax.graph, softmax.total
    mean: Expr = softmax.stream
    zero = graph.constant(0, f32)
    for step, place in reversed(steps):
        if is_op(step, arith.SelectOp):
            order = 1 if place == 1 else -1
            parts = (graph.select(step.operands[0], *(each, zero)[::order]) for each in (mean, factor, total))
            mean, factor, total = parts
        else:
            op = arith.MulfOp if is_op(step, arith.MulfOp) else arith.DivfOp
            factor = graph.apply(op, factor, graph.widened(step.operands[1 - place]))
    if not known(size := softmax.stream.axis.size):  # a sum of no terms is 0, whatever would have divided them
        factor = graph.select(graph.compare(arith.CmpiOp, "eq", size, graph.constant(0)), zero, factor)
    return graph.apply(arith.MulfOp, graph.apply(arith.MulfOp, mean, factor), total)


def _streamed(graph: Graph, gemm: Reduce, users: Sequence[Expr], axes: Sequence[Axis]) -> tuple[_Softmax, Expr] | None:
    """`users` are the formulas that take the gemm's result as it is or scaled."""
    if gemm.multiplied is None or gemm.type != f32 or isinstance(gemm, Unscaled):  # its fallback must find it
        return None
    for weight, value in (gemm.body.operands, gemm.body.operands[::-1]):
        (term, steps), value, axis = _row_steps(weight, gemm.axis), unwidened(value), gemm.axis
        if (parts := _exponential(term, axis)) is None or value.type not in _FLOATS or axis not in value.axes:
            continue
        rows, columns = _widest(parts[0].axes - value.axes, axes), _widest(value.axes - weight.axes, axes)
        if rows is None or columns is None:
            continue
        graph.origin = gemm.origin
        score, bounds = unmasked(graph, graph.widened(parts[0]), rows, axis)
        if not {rows, axis} <= score.axes:
            continue
        bare, scale = unscaled(score, 2)
        bare, scale = (bare, scale) if 2**-20 < scale <= 2 else (score, 1.0)
        # Rounding the weights costs no more than the rounding that the program applies to them or to the result.
        rounded = unwidened(weight).type == value.type or all(
            is_op(user, arith.TruncFOp) and user.type == value.type for user in users
        )
        if not rounded:
            value = graph.widened(value)
        edges, sides = [bound.edge for bound in bounds], tuple((bound.is_last, bound.rises) for bound in bounds)
        stream = graph.make(Stream, f32, (bare, value, *edges), "add", axis, rows, columns, scale, value.type, sides)
        softmax = _Softmax(graph, parts[0], stream, score)
        return softmax, _after_steps(softmax, softmax.growth(parts[1]), steps)
    return None


def _users(gemm: Expr, roots: Sequence[Expr]) -> list[Expr]:
    scaled, users = {gemm}, []
    for value in walk(roots, into_reductions=False):
        if not isinstance(value, Reduce) and scaled.intersection(value.operands):
            if is_op(value, arith.MulfOp) or (is_op(value, arith.DivfOp) and value.operands[1] not in scaled):
                scaled.add(value)
            else:
                users.append(value)
    return [*users, *scaled.intersection(roots)]


def with_stream(graph: Graph, values: tuple[Expr, ...], axes: Sequence[Axis]) -> tuple[Expr, ...]:
    """`values`, with the first softmax that feeds a gemm along two of `axes` as a stream."""
    for gemm in outer_reductions(values):
        softmax, result = _streamed(graph, gemm, _users(gemm, values), axes) or (None, gemm)
        if softmax and any(map(softmax.found, outer_reductions([result, *values]))):  # else it is a plain gemm
            made: dict[Expr, Expr] = {}
            made[gemm] = softmax.rewritten(result, made)
            # A statistic is of no use to a value that is not computed beside the stream.
            return tuple(softmax.rewritten(each, made) if gemm in outer_reductions([each]) else each for each in values)
    return values
