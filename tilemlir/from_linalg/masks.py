"""Finds the terms that a mask removes from a softmax, whatever ops spell the mask.

    s[i, j] + select(j - i <= 0, 0, -inf)    is    s[i, j], for the j up to the edge i

A comparison of indices is such a bound if assuming one of its outcomes folds the whole score to -inf.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1, i64

from tilemlir.from_linalg.expressions import (
    Apply,
    Axis,
    Expr,
    Graph,
    index,
    is_op,
    is_size,
    known,
    number,
    outer_reductions,
    predicate_of,
    walk,
)

_CASTS = (arith.ExtFOp, arith.TruncFOp, arith.ExtUIOp, arith.UIToFPOp)
_TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ON_BOOLEANS: dict[object, Callable[[bool, bool], bool]] = {
    arith.AndIOp: operator.and_,
    arith.OrIOp: operator.or_,
    arith.XOrIOp: operator.xor,
}


@dataclass(frozen=True)
class Bound:
    edge: Expr
    is_last: bool
    """The terms that count are those up to the edge, and not those from it on."""
    rises: bool
    """The edge does not fall from one row to the next."""


def _is_positive(value: Expr) -> bool:
    """Whether it is a constant that is positive and finite in every float type."""
    return 1e-4 < (number(value.operands[0] if is_op(value, arith.TruncFOp) else value) or 0) < 6e4


def _folded(graph: Graph, value: Apply, operands: list[Expr]) -> Expr:
    """It takes every score to be finite. Only 0, 1 and the infinities are folded, which no type rounds."""
    numbers = [1 if each.type == i1 and number(each) else number(each) for each in operands]
    exact = [each for each in numbers if each in (0, 1, math.inf, -math.inf)]
    if value.op is arith.SelectOp and numbers[0] is not None:
        return operands[1 if numbers[0] else 2]
    if value.op in _CASTS and exact:
        return graph.constant(exact[0], value.type)
    if value.op in _ON_BOOLEANS and value.type == i1 and exact:
        outcomes = {_ON_BOOLEANS[value.op](bool(exact[0]), bool(other)) for other in exact[1:] or (0, 1)}
        if len(outcomes) == 1:
            return graph.constant(outcomes.pop(), i1)
    test = _TESTS.get((predicate_of(value) or "")[-2:])
    if test and len(exact) == 2 and (value.op is arith.CmpfOp or test in (operator.eq, operator.ne)):
        return graph.constant(test(*exact), i1)
    if value.op is arith.AddfOp and (0 in numbers or -math.inf in numbers):
        return operands[numbers.index(-math.inf) if -math.inf in numbers else 1 - numbers.index(0)]
    if value.op in (arith.MulfOp, arith.DivfOp) and numbers[0] == -math.inf and _is_positive(operands[1]):
        return operands[0]
    return graph.remade(value, operands)


def assuming(graph: Graph, root: Expr, outcomes: Mapping[Expr, bool]) -> Expr:
    made: dict[Expr, Expr] = {}
    for value in walk([root], into_reductions=False):
        if value in outcomes:
            made[value] = graph.constant(outcomes[value], i1)
        elif isinstance(value, Apply):
            made[value] = _folded(graph, value, [made[operand] for operand in value.operands])
        else:
            made[value] = value
    return made[root]


def _add_terms(terms: Counter[Expr | None], value: Expr, factor: int) -> None:
    """The constant's key is None."""
    if (constant := known(value)) is not None:
        terms[None] += factor * constant
    elif is_op(value, arith.IndexCastOp) and value.operands[0].type in (index, i64):
        _add_terms(terms, value.operands[0], factor)
    elif is_op(value, arith.AddiOp, arith.SubiOp):
        _add_terms(terms, value.operands[0], factor)
        _add_terms(terms, value.operands[1], -factor if is_op(value, arith.SubiOp) else factor)
    elif is_op(value, arith.MuliOp) and (step := known(value.operands[1])) is not None:
        _add_terms(terms, value.operands[0], factor * step)
    else:
        terms[value] += factor


def _bound(graph: Graph, test: Expr, outcome: bool, rows: Axis, axis: Axis) -> Bound | None:
    """Where along `axis` the test has that outcome."""
    predicate = predicate_of(test)
    if predicate not in ("slt", "sle", "sgt", "sge") or test.operands[0].type not in (index, i64):
        return None
    terms: Counter[Expr | None] = Counter()  # their sum is not negative there
    sign = 1 if ("g" in predicate) == outcome else -1
    _add_terms(terms, test.operands[0], sign)
    _add_terms(terms, test.operands[1], -sign)
    terms[None] -= predicate.endswith("t") == outcome
    step, others = terms.pop(axis, 0), [term for term in terms if term is not None and term is not rows]
    if abs(step) != 1 or any(term.axes & {rows, axis} for term in others) or outer_reductions(others):
        return None
    if any(abs(factor) > 2**32 for factor in terms.values()):
        return None
    # A length or a window may be the greatest integer, which the sums that follow must not pass.
    edge, far = graph.constant(0), 2**62 // max(sum(abs(terms[term]) for term in others), 1)
    for term, factor in sorted(terms.items(), key=lambda item: item[0] is None):
        part = graph.constant(1) if term is None else graph.as_index(term)
        if term in others and not is_size(part) and not isinstance(part, Axis):
            below = graph.apply(arith.MinSIOp, part, graph.constant(far))
            part = graph.apply(arith.MaxSIOp, below, graph.constant(-far))
        edge = graph.plus(edge, graph.times(part, graph.constant(-step * factor)))
    return Bound(edge, step < 0, -step * terms[rows] >= 0)


def unmasked(graph: Graph, score: Expr, rows: Axis, axis: Axis) -> tuple[Expr, list[Bound]]:
    """The score within the bounds, and those. Outside them it is -inf."""
    bounds: dict[Bound, None] = {}
    outcomes: dict[Expr, bool] = {}
    for test in walk([score], into_reductions=False):
        if not is_op(test, arith.CmpiOp):
            continue
        for kept in (True, False):
            bound = _bound(graph, test, kept, rows, axis)
            if bound and test not in outcomes and number(assuming(graph, score, {test: not kept})) == -math.inf:
                bounds[bound], outcomes[test] = None, kept
    return assuming(graph, score, outcomes) if outcomes else score, list(bounds)
