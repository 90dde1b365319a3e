"""Tensors that are parts of others, or are pieced together from them.

    concat(A, B)[i]   is   select(i < len(A), A[i], B[i - len(A)])

Both sides of such a select are computed. That is safe, since a load outside an array gives 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import arith
from xdsl.ir import Operation

from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS
from tilemlir.from_linalg.expressions import Expr, Graph, is_op, known, walk
from tilemlir.from_linalg.tensors import Evaluator, Indices, Tensor, product_of


@dataclass(frozen=True)
class Span:
    """The indices `offset + stride * n` along one dimension, for each `n` below `size`."""

    offset: Expr | Tensor
    """A scalar tensor, if it may come from an array."""
    size: Expr
    stride: Expr
    kept: bool = True
    """Whether the slice has this dimension. It may leave out those of size 1."""

    def start(self, ev: Evaluator) -> Expr:
        return ev.at(self.offset, ()) if isinstance(self.offset, Tensor) else self.offset

    def rule(self, ev: Evaluator, size: Expr, label: str) -> tuple[list[tuple[Expr, Expr]], str]:
        """Pairs of numbers that must be in order for it to lie within `size`, and a message for when they are not."""
        graph, first, zero = ev.graph, self.start(ev), ev.graph.constant(0)
        spelt = ["?" if known(part) is None else known(part) for part in (self.size, first, self.stride, size)]
        message = "a slice of {} elements from {} in steps of {} must lie within the {} of ".format(*spelt) + label
        if not first.on_host or known(self.size) == 0:
            return [], message
        top, last = graph.plus(size, graph.constant(-1)), graph.plus(self.size, graph.constant(-1))
        last = graph.plus(first, graph.times(last, self.stride))
        pairs = [(zero, first), (first, top), (zero, last), (last, top)]
        if known(self.size) is None:  # an empty slice may lie anywhere
            empty = graph.compare(arith.CmpiOp, "eq", self.size, zero)
            pairs = [(graph.select(empty, high, low), high) for low, high in pairs]
        return [(zero, self.size), *pairs], message


def sliced(source: Tensor, spans: Sequence[Span], op: Operation) -> Tensor:
    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        graph, given = ev.graph, iter(indices)
        steps = (graph.times(next(given), span.stride) if span.kept else graph.constant(0) for span in spans)
        return ev.extract(source, tuple(graph.plus(at, span.start(ev)) for at, span in zip(steps, spans, strict=True)))

    return replace(
        source, shape=tuple(span.size for span in spans if span.kept), recipe=recipe, origin=op, reduces=False
    )


def inserted(part: Tensor, whole: Tensor, spans: Sequence[Span], op: Operation) -> Tensor:
    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        graph, zero = ev.graph, ev.graph.constant(0)
        inner, conditions = [], []
        for at, span, size in zip(indices, spans, whole.shape, strict=True):
            offset = span.start(ev)
            at = graph.minus(at, offset)
            if known(span.stride) == 0:
                conditions.append(graph.compare(arith.CmpiOp, "eq", at, zero))
            elif known(span.stride) != 1:
                conditions.append(graph.compare(arith.CmpiOp, "eq", graph.apply(arith.RemSIOp, at, span.stride), zero))
                at = graph.apply(arith.DivSIOp, at, span.stride)
            if known(offset) != 0 or known(span.stride) != 1:
                conditions.append(graph.compare(arith.CmpiOp, "sge", at, zero))
            if ev.sizes.find(graph.plus(offset, span.size)) is not ev.sizes.find(size) or known(span.stride) != 1:
                conditions.append(graph.compare(arith.CmpiOp, "slt", at, span.size))
            inner += [at] if span.kept else []
        if not conditions:
            return ev.extract(part, tuple(inner))
        value = _anywhere(ev, part, tuple(inner))
        return value if whole.undefined else graph.select(graph.all_of(conditions), value, ev.at(whole, indices))

    return Tensor(whole.shape, whole.element, recipe, op)


def placed(graph: Graph, part: Tensor, whole: Tensor, offsets: Sequence[Expr], op: Operation) -> Tensor:
    """`whole`, with all of `part` at `offsets`."""
    spans = [Span(at, size, graph.constant(1)) for at, size in zip(offsets, part.shape, strict=True)]
    return inserted(part, whole, spans, op)


def _anywhere(ev: Evaluator, tensor: Tensor, indices: Indices) -> Expr:
    """An element, or any value if `indices` lie outside. Only a division minds that, so they are clamped for it."""
    graph, value = ev.graph, ev.extract(tensor, indices)
    if not any(map(_divides_by_element, walk([value]))):
        return value
    lasts = (graph.plus(size, graph.constant(-1)) for size in tensor.shape)
    below = (graph.apply(arith.MinSIOp, at, last) for at, last in zip(indices, lasts, strict=True))
    value = ev.at(tensor, tuple(graph.apply(arith.MaxSIOp, at, graph.constant(0)) for at in below))
    if known(count := product_of(graph, tensor.shape)):
        return value
    # An empty tensor has no element to clamp to.
    empty, made = graph.compare(arith.CmpiOp, "eq", count, graph.constant(0)), dict[Expr, Expr]()
    for part in walk([value]):
        operands = [made[operand] for operand in part.operands]
        if _divides_by_element(part):
            operands[1] = graph.select(empty, graph.constant(1, part.type), operands[1])
        made[part] = graph.remade(part, operands)
    return made[value]


def _divides_by_element(value: Expr) -> bool:
    return is_op(value, *INTEGER_DIVISIONS) and not value.operands[1].on_host


def listed(elements: Sequence[Tensor], shape: Indices, op: Operation) -> Tensor:
    """The tensor of these scalars, in row-major order."""

    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        graph, position, value = ev.graph, ev.merge(indices, shape), ev.at(elements[0], ())
        for number, element in enumerate(elements[1:], 1):
            if known(position) in (None, number):
                here, chosen = graph.compare(arith.CmpiOp, "eq", position, graph.constant(number)), ev.at(element, ())
                value = chosen if known(position) == number else graph.select(here, chosen, value)
        return value

    return Tensor(shape, elements[0].element, recipe, op)
