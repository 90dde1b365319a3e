"""Integer expressions as sums of products, which is how `(i + 1) * 64 - i * 64` is found to be 64."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

from tilemlir.language.dtypes import int32, int64
from tilemlir.language.expressions import Apply, Constant, Expr, Named, Size, expression, plain

_Terms = dict[tuple[int, ...], int]
"""The coefficient of each product of numbered factors."""
_MOST_TERMS, _MOST_DEPTH = 64, 100


class _Expansion:
    def __init__(self) -> None:
        self.factors: list[Expr] = []
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[int, _Terms] = {}

    def terms(self, value: Expr, depth: int = 0) -> _Terms:
        if id(value) not in self._known:
            self._known[id(value)] = self._expand(value, depth + 1)
        return self._known[id(value)]

    def _expand(self, value: Expr, depth: int) -> _Terms:
        if value.dtype in (int32, int64) and isinstance(value, Constant):
            return {(): value.value} if value.value else {}
        if depth > _MOST_DEPTH:
            return self._factor(value, id(value))
        if isinstance(value, Named) and not value.value.reads:
            return self.terms(value.value, depth)
        if not value.operands and not isinstance(value, Apply):
            return self._factor(value, value.name if isinstance(value, Size) else id(value))
        parts = [self.terms(operand, depth) for operand in value.operands]
        name = value.name if isinstance(value, Apply) else id(getattr(value, "buffer", value))
        total: Counter[tuple[int, ...]] = Counter()
        if value.dtype in (int32, int64):
            if name == "cast" and value.operands[0].dtype == int32:
                return parts[0]
            if name in ("add", "sub"):
                total.update(parts[0])
                (total.update if name == "add" else total.subtract)(parts[1])
                return {product: count for product, count in total.items() if count}
            if name == "mul" and len(parts[0]) * len(parts[1]) <= _MOST_TERMS:
                for left, x in parts[0].items():
                    total.update({tuple(sorted(left + right)): x * y for right, y in parts[1].items()})
                return {product: count for product, count in total.items() if count}
        return self._factor(value, (name, value.dtype, *(frozenset(part.items()) for part in parts)))

    def _factor(self, value: Expr, key: Hashable) -> _Terms:
        if key not in self._numbers:
            self._numbers[key] = len(self.factors)
            self.factors.append(value)
        return {(self._numbers[key],): 1}


def difference(stop: Any, start: Any) -> Any:
    """`stop - start`, as a Python integer if it is the same whatever the values."""
    whole = expression(stop) - start
    if not isinstance(whole, Expr):
        return whole
    expansion = _Expansion()
    terms = expansion.terms(whole)
    if set(terms) <= {()}:
        return terms.get((), 0)
    used = [expansion.factors[number] for product in terms for number in product]
    if any(isinstance(part, Named) and part.scope and not part.scope.is_open for f in used for part in f.walk()):
        return whole
    products = (math.prod((expansion.factors[n] for n in product), start=count) for product, count in terms.items())
    return plain(expression(sum(products)))


def are_equal(a: Any, b: Any) -> bool:
    gap = difference(a, b)
    return isinstance(gap, int) and gap == 0


def solve(shape: Expr, unknown: Size, size: Any) -> Any:
    """`unknown`, given the size of a dimension of shape `unknown * a + b`. None for a shape of another form."""
    expansion = _Expansion()
    terms = dict(expansion.terms(shape))
    offset, slope = terms.pop((), 0), terms.pop(next(iter(expansion.terms(unknown))), 0)
    return None if terms or slope <= 0 else (size - offset) // slope
