"""Takes constant factors out of a gemm's operands, so that those stay narrow, where no element can make that wrong.

    sum_k (extf(A[i, k]) * 0.3) * (extf(B[k, j]) * 0.3)    is    (sum_k A[i, k] * B[k, j]) * 0.09

That holds for f16 and narrower floats, whose sums of products stay far within the range of f32. Those of bf16 may
overflow without the factor, so such a gemm is `Unscaled`, and `fallback` repairs it where need be.

In the careful form, 0.09 is split into 2^-4, which A takes exactly, and 1.44, which is left for the sum. The elements
of A that are too small to take 2^-4 stay as they are, and a second gemm takes back their excess.
"""

from __future__ import annotations

import math

from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import bf16, f32

from tilemlir.from_linalg.expressions import Axis, Expr, Graph, Resumed, Unscaled, is_op, number, unwidened

_LEAST_NORMAL = 2.0**-126
_MOST_GROWTH = 2.0**24
_MOST_SHIFT = 8  # taking back the excess cancels this many bits
_BEYOND_EXCESS = 2.0**64


def unscaled(value: Expr, most: float) -> tuple[Expr, float]:
    """An f32 without the constants that scale it by up to `most`, and their product."""
    scale = 1.0
    while value.type == f32 and is_op(value, arith.MulfOp, arith.DivfOp):
        left, right = value.operands
        if is_op(value, arith.MulfOp) and number(left) is not None:
            left, right = right, left
        factor = (number(right) or math.nan) ** (1 if is_op(value, arith.MulfOp) else -1)
        if not 0 < abs(factor) <= most:
            break
        value, scale = left, scale * factor
    return value, scale


def narrow_gemm(graph: Graph, axis: Expr, left: Expr, right: Expr) -> tuple[Expr, float] | None:
    """The sum of `left * right` along `axis` as a gemm of narrow floats and its factor, if a scale can be moved."""
    type = unwidened(unscaled(left, _MOST_GROWTH)[0]).type
    # A factor that may take an operand to infinity stays with it.
    (a, first), (b, second) = (unscaled(each, 1 if type == bf16 else _MOST_GROWTH) for each in (left, right))
    scale = first * second
    is_gemm = isinstance(axis, Axis) and axis in a.axes & b.axes and a.axes - b.axes and b.axes - a.axes
    if not is_gemm or (a, b) == (left, right) or type == f32 or {unwidened(a).type, unwidened(b).type} != {type}:
        return None
    shift = 1 - math.frexp(scale)[1] if type == bf16 else 0
    if not _LEAST_NORMAL < abs(scale) < 1 / _LEAST_NORMAL or shift > _MOST_SHIFT:
        return None
    if not shift:
        return graph.reduce("add", axis, _times(graph, a, b)), scale
    if graph.is_hopeful:
        return graph.make(Unscaled, f32, (_times(graph, a, b),), "add", axis), scale
    return (_shifted(graph, axis, a, b, 2.0**-shift), scale * 2**shift) if graph.splits_gemms else None


def _times(graph: Graph, left: Expr, right: Expr) -> Expr:
    return graph.apply(arith.MulfOp, left, right)


def _shifted(graph: Graph, axis: Expr, a: Expr, b: Expr, power: float) -> Expr:
    """The sum of `a * power * b`, with operands of bf16."""
    size, least = graph.apply(math_ops.AbsFOp, a), graph.constant(_LEAST_NORMAL / power, f32)
    is_small = graph.compare(arith.CmpfOp, "olt", size, least)
    small, whole = (
        _times(graph, graph.widened(graph.narrowed(graph.select(is_small, a, other), bf16)), b)
        for other in (graph.constant(0, f32), _times(graph, a, graph.constant(power, f32)))
    )
    # It is infinite or NaN only through `b`, and then the other gemm gives the right one of those.
    excess = graph.apply(arith.MinnumfOp, graph.reduce("add", axis, small), graph.constant(_BEYOND_EXCESS, f32))
    excess = graph.apply(arith.MaxnumfOp, excess, graph.constant(-_BEYOND_EXCESS, f32))
    return graph.make(Resumed, f32, (whole, _times(graph, excess, graph.constant(power - 1, f32))), "add", axis)
