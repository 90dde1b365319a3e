"""Tensors as recipes for their elements, and what is known of their sizes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.dialects import arith
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.from_linalg.expressions import Axis, Dim, Expr, Graph, Load, index, is_op, known

_UNKNOWN_SIZE = 4096
Indices = tuple[Expr, ...]
_Digit = tuple[Expr, Expr]
"""A part of a merged index, and its size."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor, what a memref holds at one time, or a scalar, which has rank 0."""

    shape: tuple[Expr, ...]
    element: Attribute
    recipe: Callable[[Evaluator, Indices], Expr]
    origin: Operation
    undefined: bool = False
    """Nothing has written it."""
    reduces: bool = False
    """Its own op has a reduction."""


@dataclass(frozen=True)
class Check:
    """What a call must meet."""

    condition: Expr
    message: str
    origin: Operation


class Sizes:
    """Sizes that the ops need to be equal. What the types leave open becomes a check."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.checks: list[Check] = []
        self._same_as: dict[Expr, Expr] = {}

    def find(self, size: Expr) -> Expr:
        """The one formula that stands for all sizes equal to this one."""
        while size in self._same_as:
            size = self._same_as[size]
        return size

    def typical(self, size: Expr, within: frozenset[Expr] = frozenset()) -> int:
        """A guess for the cost model. It takes what is not known to be large, and agrees with every product."""
        if (found := known(size := self.find(size))) is not None:
            return max(found, 1)
        equals = (each for each in (size, *self._same_as) if is_op(each, arith.MuliOp) and self.find(each) is size)
        if size in within or (product := next(equals, None)) is None:
            return _UNKNOWN_SIZE
        return math.prod(self.typical(factor, within | {size}) for factor in product.operands)

    def quotient(self, size: Expr, part: Expr) -> Expr | None:
        return self.graph.quotient(size, part, self.find)

    def unify(self, first: Expr, second: Expr, labels: tuple[str, str], op: Operation) -> None:
        """`labels` name the two sizes as `op` sees them."""
        a, b = self.find(first), self.find(second)
        if a is b:
            return
        if known(a) is not None and known(b) is not None:
            raise CompileError(f"{labels[0]} is {known(a)} and {labels[1]} is {known(b)}, but they must agree", op)
        message = f"{_describe(a, labels[0])} must equal {_describe(b, labels[1])}"
        self.checks.append(Check(self.graph.compare(arith.CmpiOp, "eq", a, b), message, op))
        self.note_equal(a, b)

    def note_equal(self, first: Expr, second: Expr) -> None:
        """A check makes sure of it."""
        sizes = map(self.find, (first, second))
        kept, dropped = sorted(sizes, key=lambda size: (known(size) is None, not isinstance(size, Dim)))
        if kept is not dropped and known(dropped) is None:
            self._same_as[dropped] = kept

    def require(self, pairs: Iterable[tuple[Expr, Expr]], message: str, op: Operation) -> None:
        """The first of each pair must be at most the second."""
        conditions = []
        for low, high in dict.fromkeys(pairs):
            a, b = known(low), known(high)
            if a is None or b is None:
                conditions += [] if low is high else [self.graph.compare(arith.CmpiOp, "sle", low, high)]
            elif a > b:
                raise CompileError(message, op)
        if conditions:
            self.checks.append(Check(self.graph.all_of(conditions), message, op))


def _describe(size: Expr, label: str) -> str:
    if isinstance(size, Dim):
        return f"dimension {size.dim} of {name_of(size.array)}"
    return label if known(size) is None else str(known(size))


class Evaluator:
    """Writes out the formulas of one kernel. A tensor in `stored` is read from that array, not computed again."""

    def __init__(self, sizes: Sizes, stored: Mapping[Tensor, SSAValue]) -> None:
        self.graph, self.sizes, self._stored = sizes.graph, sizes, stored
        self.requests: dict[Tensor, dict[Indices, Expr]] = defaultdict(dict)
        self.cuts: dict[Axis, Expr] = {}
        """The axes that a reshape takes apart, each with the size of its last part."""
        self._merged: dict[Expr, list[_Digit]] = {}
        self._divided: dict[tuple[Expr, Expr], tuple[Expr, Expr]] = {}
        """For a quotient and its remainder, the index and the size that they come from."""

    def at(self, tensor: Tensor, indices: Indices) -> Expr:
        found = self.requests[tensor]
        if indices not in found:
            outer, self.graph.origin = self.graph.origin, tensor.origin
            if tensor in self._stored:
                found[indices] = self.load(self._stored[tensor], tensor, indices, original=False)
            else:
                found[indices] = tensor.recipe(self, indices)
            self.graph.origin = outer
        return found[indices]

    def load(self, array: SSAValue, tensor: Tensor, indices: Indices, *, original: bool) -> Expr:
        """An element of the array that holds `tensor`. An index is a bare axis only if it ends where the array does."""
        graph, marked = self.graph, list(indices)
        for dim, (at, size) in enumerate(zip(indices, map(self.sizes.find, tensor.shape), strict=True)):
            if isinstance(at, Axis) and at.size is not size and known(self.sizes.quotient(size, at.size) or at) != 1:
                marked[dim] = graph.apply(arith.AddiOp, at, graph.constant(0))
        return graph.make(Load, tensor.element, marked, array, original)

    def extract(self, tensor: Tensor, indices: Indices) -> Expr:
        """`at`, for indices that the program has computed."""
        return self.at(tensor, tuple(map(self._index_into, indices, map(self.sizes.find, tensor.shape))))

    def _index_into(self, at: Expr, size: Expr) -> Expr:
        if is_op(at, arith.SelectOp) and isinstance(axis := at.operands[2], Axis) and axis.size is size:
            # A broadcast that is decided at the call: an axis of size 1 is 0 anyway.
            graph, tested = self.graph, (part for part in at.operands[0].operands if self.sizes.find(part) is size)
            is_one = graph.compare(arith.CmpiOp, "eq", next(tested, size), graph.constant(1))
            at = axis if at is graph.select(is_one, graph.constant(0), axis) else at
        return at

    def axes(self, sizes: Iterable[Expr], beside: Iterable[Expr] = ()) -> Indices:
        """An index along each size, on which nothing in `beside` depends.

        Taking the first free axis of a size gives a softmax's sum and its quotient one and the same exponential.
        """
        taken = {axis for value in beside for axis in value.axes}
        indices: list[Expr] = []
        for size in map(self.sizes.find, sizes):
            number = 0
            while (axis := self.graph.make(Axis, index, (), size, number)) in taken:
                number += 1
            taken.add(axis)
            indices.append(self.graph.constant(0) if known(size) == 1 else axis)
        return tuple(indices)

    def _digits(self, at: Expr, size: Expr) -> list[_Digit]:
        """The indices that were merged into `at`."""
        (first, _), *rest = self._merged.get(at, [(at, size)])
        left = self.sizes.quotient(size, product_of(self.graph, (step for _, step in rest)))
        return [(at, size)] if left is None else [(first, left), *rest]

    def _joined(self, digits: Sequence[_Digit]) -> Expr:
        kept: list[_Digit] = []
        for at, size in digits:
            divided = self._divided.get((kept[-1][0], at)) if kept else None
            if divided is not None and known(self.sizes.quotient(size, divided[1]) or at) == 1:
                kept[-1] = divided[0], self.graph.times(kept[-1][1], size)
            elif known(self.sizes.find(size)) != 1:
                kept.append((at, size))
        position = kept[0][0] if kept else self.graph.constant(0)
        for at, size in kept[1:]:
            position = self.graph.apply(arith.AddiOp, self.graph.times(position, self.sizes.find(size)), at)
        if len(kept) > 1:
            self._merged[position] = kept
        return position

    def merge(self, indices: Indices, shape: Sequence[Expr]) -> Expr:
        """The row-major position of `indices`."""
        return self._joined([digit for pair in zip(indices, shape, strict=True) for digit in self._digits(*pair)])

    def split(self, position: Expr, shape: Sequence[Expr]) -> Indices:
        """Undoes `merge`. It divides only those of the merged indices that a size in `shape` cuts through."""
        graph, digits = self.graph, self._digits(position, product_of(self.graph, shape))
        indices: list[Expr] = []
        for dim, size in reversed(list(enumerate(shape))):
            is_first = all(known(self.sizes.find(before)) == 1 for before in shape[:dim])
            taken: list[_Digit] = []
            while digits and known(self.sizes.find(size)) != 1:
                at, step = digits.pop()
                if is_first or (left := self.sizes.quotient(size, step)) is not None:
                    taken, size = [(at, step), *taken], size if is_first else left or size
                    continue
                if (rest := self.sizes.quotient(step, size)) is None:
                    at, rest = self._joined([*digits, (at, step)]), product_of(graph, shape[:dim])
                    digits = []
                elif isinstance(at, Axis):
                    self.cuts.setdefault(at, size)
                divisor = graph.at_least_one(self.sizes.find(size))  # a select may compute from an empty tensor
                high, low = (graph.apply(op, at, divisor) for op in (arith.DivSIOp, arith.RemSIOp))
                self._divided[high, low] = at, size
                digits.append((high, rest))
                taken, size = [(low, size), *taken], graph.constant(1)
            indices.insert(0, self._joined(taken))
        return tuple(indices)


Groups = Sequence[Sequence[int]]


def product_of(graph: Graph, sizes: Iterable[Expr]) -> Expr:
    return reduce(graph.times, sizes, graph.constant(1))


def collapsed(source: Tensor, groups: Groups, shape: Indices, op: Operation) -> Tensor:
    """`source` with each group of its dimensions made one."""

    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        parts = (ev.split(at, [source.shape[dim] for dim in group]) for at, group in zip(indices, groups, strict=True))
        inner = tuple(part for group in parts for part in group)
        return ev.at(source, inner or (ev.graph.constant(0),) * len(source.shape))

    return replace(source, shape=shape, recipe=recipe, origin=op, reduces=False)


def expanded(source: Tensor, groups: Groups, shape: Indices, op: Operation) -> Tensor:
    """`source` with each of its dimensions made a group of those of `shape`."""

    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        merged = (ev.merge(tuple(indices[dim] for dim in group), [shape[dim] for dim in group]) for group in groups)
        return ev.at(source, tuple(merged))

    return replace(source, shape=shape, recipe=recipe, origin=op, reduces=False)
