"""Integers as sums of other values with constant factors: `(%k + 1) * 64` is `{%k: 64, None: 64}`."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.tile import constant_int, marks

Terms = dict[SSAValue | None, int]
"""The constant term has the key None. No factor is 0."""

_MOST_STEPS, _LARGEST_FACTOR = 64, 2**32
_CASTS = (arith.IndexCastOp, arith.ExtSIOp, arith.TruncIOp)


def summands(value: SSAValue, ranges: Ranges | None = None) -> list[tuple[SSAValue, int]]:
    """One step of `linear_terms`. It is empty for a value that is no sum or multiple of its operands."""
    op = value.owner
    if ranges is not None and ranges.may_wrap(value):
        return []
    if isinstance(op, arith.AddiOp | arith.SubiOp):
        return [(op.lhs, 1), (op.rhs, 1 if isinstance(op, arith.AddiOp) else -1)]
    if isinstance(op, arith.MuliOp):
        sides = ((op.lhs, constant_int(op.rhs)), (op.rhs, constant_int(op.lhs)))
        return [(side, factor) for side, factor in sides if factor is not None][:1]
    if isinstance(op, arith.MaxSIOp) and marks.GUARDED.is_on(op):
        return [(op.lhs, 1)]
    if ranges is None:
        return []
    if isinstance(op, arith.ShLIOp) and (bits := constant_int(op.rhs)) in range(32):
        return [(op.lhs, 1 << (bits or 0))]
    return [(op.input, 1)] if isinstance(op, _CASTS) and op.input.type != i1 else []


def linear_terms(value: SSAValue, less: SSAValue | None = None, ranges: Ranges | None = None) -> Terms:
    """Of `value - less`. With `ranges`, it looks through casts, shifts and narrower integers that cannot wrap."""
    terms: Terms = {}
    pending, steps = [(value, 1)] if less is None else [(less, -1), (value, 1)], 0
    while pending:
        part, factor = pending.pop()
        if (constant := constant_int(part)) is not None:
            terms[None] = terms.get(None, 0) + factor * constant
            continue
        inner = summands(part, ranges) if (steps := steps + 1) < _MOST_STEPS else []
        if inner and all(abs(factor * scale) < _LARGEST_FACTOR for _, scale in inner):
            pending += [(each, factor * scale) for each, scale in reversed(inner)]
        else:
            terms[part] = terms.get(part, 0) + factor
    return {term: factor for term, factor in terms.items() if factor}
