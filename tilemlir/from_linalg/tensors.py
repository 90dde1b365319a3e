"""Tensors as recipes for their elements, and what is known of their sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.dialects import arith
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.from_linalg.expressions import Axis, Dim, Expr, Graph, Load, index, is_op, known

Indices = tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor, what a memref holds at one time, or a scalar, which has rank 0."""

    shape: tuple[Expr, ...]
    element: Attribute
    recipe: Callable[[Evaluator, Indices], Expr]
    origin: Operation
    undefined: bool = False
    """Nothing has written it."""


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

    def unify(self, first: Expr, second: Expr, labels: tuple[str, str], op: Operation) -> None:
        """`labels` name the two sizes as `op` sees them."""
        a, b = self.find(first), self.find(second)
        if a is b:
            return
        if known(a) is not None and known(b) is not None:
            raise CompileError(f"{labels[0]} is {known(a)} and {labels[1]} is {known(b)}, but they must agree", op)
        message = f"{_describe(a, labels[0])} must equal {_describe(b, labels[1])}"
        self.checks.append(Check(self.graph.compare(arith.CmpiOp, "eq", a, b), message, op))
        kept, dropped = sorted((a, b), key=lambda size: (known(size) is None, not isinstance(size, Dim)))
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
        self._merged: dict[Expr, tuple[Indices, Indices]] = {}
        self._split: dict[tuple[Indices, Indices], Expr] = {}

    def at(self, tensor: Tensor, indices: Indices) -> Expr:
        found = self.requests[tensor]
        if indices not in found:
            outer, self.graph.origin = self.graph.origin, tensor.origin
            if tensor in self._stored:
                found[indices] = self.graph.make(Load, tensor.element, indices, self._stored[tensor], False)
            else:
                found[indices] = tensor.recipe(self, indices)
            self.graph.origin = outer
        return found[indices]

    def extract(self, tensor: Tensor, indices: Indices) -> Expr:
        """`at`, for indices that the program has computed. A bare axis would claim to end where the tensor does."""
        return self.at(tensor, tuple(map(self._index_into, indices, map(self.sizes.find, tensor.shape))))

    def _index_into(self, at: Expr, size: Expr) -> Expr:
        if is_op(at, arith.SelectOp) and isinstance(axis := at.operands[2], Axis) and axis.size is size:
            # A broadcast that is decided at the call: an axis of size 1 is 0 anyway.
            graph, tested = self.graph, (part for part in at.operands[0].operands if self.sizes.find(part) is size)
            is_one = graph.compare(arith.CmpiOp, "eq", next(tested, size), graph.constant(1))
            at = axis if at is graph.select(is_one, graph.constant(0), axis) else at
        if isinstance(at, Axis) and at.size is not size:
            return self.graph.apply(arith.AddiOp, at, self.graph.constant(0))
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

    def _steps(self, shape: Sequence[Expr]) -> Indices:
        """The sizes that decide where an element lies."""
        sizes = [size for size in map(self.sizes.find, shape) if known(size) != 1]
        return tuple(sizes[1:])

    def merge(self, indices: Indices, shape: Sequence[Expr]) -> Expr:
        """The row-major position of `indices`."""
        parts = tuple(at for at, size in zip(indices, shape, strict=True) if known(self.sizes.find(size)) != 1)
        steps = self._steps(shape)
        if not steps:
            return parts[0] if parts else self.graph.constant(0)
        if (parts, steps) in self._split:
            return self._split[parts, steps]
        position = parts[0]
        for part, step in zip(parts[1:], steps, strict=True):
            position = self.graph.apply(arith.AddiOp, self.graph.times(position, step), part)
        self._merged[position] = parts, steps
        return position

    def split(self, position: Expr, shape: Sequence[Expr]) -> Indices:
        """Undoes `merge`, without arithmetic where `position` came from it."""
        steps = self._steps(shape)
        parts, merged_by = self._merged.get(position, ((position,), ()))
        if merged_by != steps:
            rest, parts = position, ()
            for step in reversed(steps):
                parts, rest = (
                    (self.graph.apply(arith.RemSIOp, rest, step), *parts),
                    self.graph.apply(arith.DivSIOp, rest, step),
                )
            parts = (rest, *parts)
            self._split[parts, steps] = position
        remaining = iter(parts)
        return tuple(self.graph.constant(0) if known(self.sizes.find(size)) == 1 else next(remaining) for size in shape)


Groups = Sequence[Sequence[int]]


def product_of(graph: Graph, sizes: Iterable[Expr]) -> Expr:
    return reduce(graph.times, sizes, graph.constant(1))


def collapsed(source: Tensor, groups: Groups, shape: Indices, op: Operation) -> Tensor:
    """`source` with each group of its dimensions made one."""

    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        parts = (ev.split(at, [source.shape[dim] for dim in group]) for at, group in zip(indices, groups, strict=True))
        inner = tuple(part for group in parts for part in group)
        return ev.at(source, inner or (ev.graph.constant(0),) * len(source.shape))

    return replace(source, shape=shape, recipe=recipe, origin=op)


def expanded(source: Tensor, groups: Groups, shape: Indices, op: Operation) -> Tensor:
    """`source` with each of its dimensions made a group of those of `shape`."""

    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        merged = (ev.merge(tuple(indices[dim] for dim in group), [shape[dim] for dim in group]) for group in groups)
        return ev.at(source, tuple(merged))

    return replace(source, shape=shape, recipe=recipe, origin=op)
