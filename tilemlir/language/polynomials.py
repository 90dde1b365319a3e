"""Indices and sizes as sums of products, which is how `(i + 1) * 64 - i * 64` is found to be 64."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

from tilemlir.language.dtypes import index, int32, int64, is_float
from tilemlir.language.expressions import Apply, Constant, Expr, Size, binary, convert, expression, plain
from tilemlir.language.places import refusal
from tilemlir.language.statements import Load
from tilemlir.language.tracing import active

_Terms = dict[tuple[int, ...], int]
"""The coefficient of each product of numbered factors."""
_MOST_TERMS, _MOST_DEPTH, _MOST_SUMMANDS = 64, 32, 16


def integer(value: Any, role: str) -> Expr:
    """As an index, which is how the IR takes positions and sizes."""
    found = expression(value)
    if is_float(found.dtype):
        raise refusal(f"{role} must be an integer, not {found.dtype}")
    return convert(found, index)


def position(given: Any) -> Expr:
    """As an index into memory. It adds the indices in a sum such as `start + i` last, so that a window shows.

    An int32 sum that would wrap is then outside any tensor on the other side.
    """
    if (value := expression(given)).dtype not in (int32, int64):
        return integer(value, "an index")
    indices: list[tuple[Expr, int]] = []
    pending, data = [(value, 1)], indices.copy()
    while pending:
        part, sign = pending.pop()
        inner = part.operands[0] if part.op == "cast" else part
        size = max(-inner.low, inner.high)
        if part.op in ("add", "sub") and len(pending) + len(indices) + len(data) < _MOST_SUMMANDS:
            pending += [(part.operands[0], sign), (part.operands[1], sign if part.op == "add" else -sign)]
        elif (inner.dtype == index or isinstance(inner, Constant)) and not 2**30 < size < math.inf:
            indices.append((convert(inner, index), sign))
        else:
            data.append((part, sign))
    if not indices:
        return convert(value, index)
    total: Any = Constant(0, value.dtype)
    for parts in (data, indices):
        for part, sign in reversed(parts):
            total = total + part if sign > 0 else total - part
        total = convert(total, index)
    return expression(total)


class _Expansion:
    """Unless it is `exact`, it takes int32 arithmetic not to wrap, which is right for the length of a slice."""

    def __init__(self, exact: bool) -> None:
        self.factors: list[Expr] = []
        self._kinds = (index,) if exact else (index, int32, int64)
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[int, _Terms] = {}
        self._made: list[Expr] = []  # they are known by their ids, so they must stay alive

    def terms(self, value: Expr, depth: int = 0) -> _Terms:
        if id(value) not in self._known:
            self._known[id(value)] = self._expand(value, depth + 1)
        return self._known[id(value)]

    def _expand(self, value: Expr, depth: int) -> _Terms:
        if isinstance(value, Constant):
            return self._factor(value, repr(value)) if is_float(value.dtype) else {(): value.value} if value else {}
        if depth > _MOST_DEPTH or not isinstance(value, Apply):
            return self._factor(value, value.name if isinstance(value, Size) else id(value))
        parts = [self.terms(operand, depth) for operand in value.operands]
        total: Counter[tuple[int, ...]] = Counter()
        if value.dtype in self._kinds:
            if value.op == "cast" and value.operands[0].dtype in self._kinds:
                return parts[0]
            if value.op in ("add", "sub"):
                total.update(parts[0])
                (total.update if value.op == "add" else total.subtract)(parts[1])
                return {product: count for product, count in total.items() if count}
            if value.op == "mul" and len(parts[0]) * len(parts[1]) * _degree(parts) <= _MOST_TERMS:
                for left, x in parts[0].items():
                    total.update({tuple(sorted(left + right)): x * y for right, y in parts[1].items()})
                return {product: count for product, count in total.items() if count}
            if (
                value.op in ("floordiv", "mod")
                and _is_odd(parts[0])
                and value.operands[1].low > 0
                and all(count % 2 == 0 for count in parts[1].values())
            ):
                return self._beside_even(value, depth)
        op = (id(value.memory), value.after) if isinstance(value, Load) else value.op
        return self._factor(value, (op, value.dtype, *(frozenset(part.items()) for part in parts)))

    def _beside_even(self, value: Expr, depth: int) -> _Terms:
        """By an even divisor, an odd number has the quotient of the one before it, and a remainder of one more."""
        even = self.terms(made := binary(value.op, value.operands[0] - 1, value.operands[1]), depth)
        self._made.append(made)
        return {**even, (): even.get((), 0) + 1} if value.op == "mod" else even

    def _factor(self, value: Expr, key: Hashable) -> _Terms:
        if key not in self._numbers:
            self._numbers[key] = len(self.factors)
            self.factors.append(value)
        return {(self._numbers[key],): 1}


def _is_odd(terms: _Terms) -> bool:
    return [product for product, count in terms.items() if count % 2] == [()]


def _degree(parts: list[_Terms]) -> int:
    return max((len(product) for part in parts for product in part), default=1)


def difference(stop: Any, start: Any, exact: bool = False) -> Any:
    """`stop - start`, as a Python integer if it is the same whatever the values."""
    whole, expansion = position(stop) - position(start), _Expansion(exact)
    terms = expansion.terms(whole)
    factors = {number: convert(expansion.factors[number], index) for product in terms for number in product}
    return plain(sum(math.prod((factors[n] for n in product), start=count) for product, count in terms.items()))


def are_equal(a: Any, b: Any) -> bool:
    gap = difference(a, b)
    return isinstance(gap, int) and gap == 0


def is_even(value: Any, depth: int = 0) -> bool:
    """Whether that is sure. Wrapping does not change it."""
    expansion, trace = _Expansion(exact=False), active.get()

    def is_even_factor(factor: Expr) -> bool:
        if factor.op in ("min", "max", "select", "mod") and depth < _MOST_SUMMANDS // 4:
            return all(is_even(side, depth + 1) for side in factor.operands[-2:])
        if factor.op == "lshift":
            return factor.operands[1].low > 0
        return trace is not None and (factor.name if isinstance(factor, Size) else id(factor)) in trace.even

    terms = expansion.terms(expression(value)).items()
    return all(count % 2 == 0 or any(is_even_factor(expansion.factors[n]) for n in product) for product, count in terms)


def halved(value: Any) -> tuple[Expr, Any]:
    """`divmod(value, 2)`, where only the terms that may be odd are divided."""
    expansion = _Expansion(exact=True)
    half: Any = Constant(0, index)
    rest = half
    for product, count in expansion.terms(integer(value, "an index")).items():
        term = math.prod(convert(expansion.factors[number], index) for number in product)
        if count % 2 == 0 or not product:
            half, rest = half + term * (count // 2), rest + count % 2
        elif is_even(term):
            half += term // 2 * count
        else:
            rest += term * count
    return half + rest // 2, plain(rest % 2)


def slope_and_offset(shape: Expr, unknown: Size) -> tuple[int, int] | None:
    """`a` and `b`, if `shape` is `unknown * a + b` and grows with `unknown`."""
    expansion = _Expansion(exact=False)
    terms = dict(expansion.terms(shape))
    offset, slope = terms.pop((), 0), terms.pop(next(iter(expansion.terms(unknown))), 0)
    return None if terms or slope <= 0 else (slope, offset)


def solve(shape: Expr, unknown: Size, size: Any) -> Any:
    """`unknown`, given the size of a dimension of that shape. None unless it has a slope and an offset."""
    line = slope_and_offset(shape, unknown)
    return line and (size - line[1]) // line[0]
