"""Proofs that two accesses to one memref touch different elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.loops import Loop, counter_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.tile import CopyOp, LoadOp, StoreOp, shape_of


@dataclass(frozen=True)
class _Span:
    """A sum of fixed values with factors, plus something from `low` to `high`."""

    terms: frozenset[tuple[SSAValue, int]]
    low: float
    high: float


def _spans(op: Operation, is_fixed: Callable[[SSAValue], bool], ranges: Ranges) -> list[_Span]:
    """One for each dimension of the memref; none for an op whose window is unknown."""
    if isinstance(op, CopyOp):
        lengths = dict(zip(op.window_dims, shape_of(op.tile), strict=True))
        starts = op.offsets
    elif isinstance(op, LoadOp | StoreOp):
        lengths, starts = {}, op.indices
    else:
        return []
    spans = []
    for dim, start in enumerate(starts):
        terms = linear_terms(start)
        low: float = terms.pop(None, 0)
        high = low + lengths.get(dim, 1) - 1
        fixed = set()
        for value, factor in terms.items():
            if value is None:
                continue
            if is_fixed(value):
                fixed.add((value, factor))
            else:
                ends = factor * ranges[value].low, factor * ranges[value].high
                low, high = low + min(ends), high + max(ends)
        spans.append(_Span(frozenset(fixed), low, high))
    return spans


def _home(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


class Windows:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._known: dict[tuple[Operation, Block | Loop], list[_Span]] = {}

    def _pairs(self, scope: Block | Loop, one: Operation, other: Operation) -> Iterator[tuple[_Span, _Span]]:
        """Their spans along each dimension, over one run of a block or one trip of a loop."""

        def is_fixed(value: SSAValue) -> bool:
            home = _home(value)
            if isinstance(scope, Block):
                return home is not None and home.is_ancestor(scope)
            return value is counter_of(scope) or (home is not None and not scope.is_ancestor(home))

        for op in (one, other):
            if (op, scope) not in self._known:
                self._known[op, scope] = _spans(op, is_fixed, self._ranges)
        return zip(self._known[one, scope], self._known[other, scope], strict=False)

    def disjoint_within(self, block: Block, one: Operation, other: Operation) -> bool:
        """Whether the two never overlap within one run of `block`."""
        return any(a.terms == b.terms and (a.high < b.low or b.high < a.low) for a, b in self._pairs(block, one, other))

    def disjoint_across_trips(self, loop: Loop, one: Operation, other: Operation) -> bool:
        """Whether the two never overlap in different trips of one run of `loop`."""
        counter, step = counter_of(loop), max(self._ranges[loop.step].low, 1) if isinstance(loop, scf.ForOp) else 0
        for a, b in self._pairs(loop, one, other):
            if a.terms == b.terms:
                pace = sum(abs(factor) for value, factor in a.terms if value is counter) * step
                if max(a.high - b.low, b.high - a.low) < pace or (not pace and (a.high < b.low or b.high < a.low)):
                    return True
        return False
