"""Writes a stream as a loop over tiles of scores, which rescales its sums whenever a row's largest score grows.

Each row's weights are divided by the power of two above their sum so far, which rounds nothing. The weighted sum then
stays within the range of the values, as it does in a program that divides before its gemm. Values that are
sure to be moderate do without.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from xdsl.dialects import arith, scf
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import f16, f32, i32
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Block, SSAValue

from tilemlir.dialects.tile import CopyOp, GemmOp, LoadOp, ReduceOp, StoreOp, buf_type
from tilemlir.from_linalg.expressions import Reduce, Statistic, Stream, known, outer_reductions
from tilemlir.from_linalg.masks import Bound
from tilemlir.from_linalg.reduction_writer import ReductionWriter
from tilemlir.from_linalg.tile_writer import Order, Window
from tilemlir.ir.builder import Int, index, named

_LARGEST = 2.0**128 - 2.0**104  # what is subtracted from scores is kept within this, since inf - inf would be NaN
_EXPONENT_BITS, _BITS_OF_ONE = 0x7F800000, 0x3F800000
_F16_WEIGHT = 2.0**15  # the largest; no sum of f16 overflows, but its small weights would vanish
_APPROXIMATE = arith.FastMathFlagsAttr([FastMathFlag.APPROX_FUNC])


class StreamWriter(ReductionWriter):
    def _reduce(self, reduction: Reduce, order: Order) -> SSAValue:
        if not isinstance(reduction, Stream):
            return super()._reduce(reduction, order)
        stream, b, (score, value) = reduction, self.b, reduction.operands[:2]
        rows, columns, axis, b.origin = stream.rows, stream.columns, stream.axis, stream.origin
        self._note_if_repeated(stream)
        out = self._filled(b.constant(0, f32), order, "weighted")
        largest = self._filled(b.constant(-math.inf, f32), (rows,), "largest")
        total = self._filled(b.constant(0, f32), (rows,), "total")
        unit = self._filled(b.constant(1, f32), (rows,), "unit")
        bounds = [Bound(edge, *sides) for edge, sides in zip(stream.operands[2:], stream.bounds, strict=True)]
        self._hoist((score, value), frozenset({axis}), order)
        self._keep_operands(stream)
        with self._along_scores(stream, bounds) as (bounds, is_cut):
            (scores,) = self._tiles([score], (rows, axis), reuse_accumulator=True)
            right, is_turned = self._operand(value, (axis, columns), axis)
            b.origin = stream.origin
            if bounds:
                with b.when(is_cut):
                    self._mask(scores, (rows, axis), bounds)
            decay = self._weigh(stream, scores, largest, total)
            if value not in self._kernel.moderate:
                self._normalise(stream, total, unit, decay)
                self._scale_rows(scores, unit)
            self._scale_rows(out, decay)
            weights = self._alloc((rows, axis), stream.weight, "weights")
            b.add(CopyOp(scores, weights))
            b.add(GemmOp(weights, right, out, transpose_b=is_turned))
        with b.parallel(self._shape((rows,))) as (i,):
            summed = b.result(arith.MulfOp(self._at_least_one(self._get(total, i)), self._get(unit, i)))
            b.add(StoreOp(b.result(arith.DivfOp(b.constant(1, f32), summed)), unit, [i]))
        self._scale_rows(out, unit)
        for kind, tile in (("max", largest), ("add", total)):
            self._made[self._key(self._graph.make(Statistic, f32, (), kind, stream), (rows,))] = tile
        return out

    def _get(self, tile: SSAValue, *at: SSAValue) -> SSAValue:
        return self.b.result(LoadOp(tile, at))

    def _scale_rows(self, tile: SSAValue, factors: SSAValue) -> None:
        with self.b.parallel(buf_type(tile).shape) as (i, j):
            self.b.add(StoreOp(self.b.result(arith.MulfOp(self._get(tile, i, j), self._get(factors, i))), tile, [i, j]))

    def _at_least_one(self, total: SSAValue) -> SSAValue:
        """A row's sum is less only while all its weights are 0."""
        return self.b.result(arith.MaxnumfOp(total, self.b.constant(1, f32), _APPROXIMATE))

    def _normalise(self, stream: Stream, total: SSAValue, unit: SSAValue, decay: SSAValue) -> None:
        """Sets `unit` to the power of two by which to multiply the weights, and puts its change into `decay`."""
        b, get = self.b, self._get

        def over(dividend: SSAValue, divisor: SSAValue) -> SSAValue:
            """Divides exactly, by the greatest power of two that `divisor` reaches."""
            exponent = b.result(arith.AndIOp(b.result(arith.BitcastOp(divisor, i32)), b.constant(_EXPONENT_BITS, i32)))
            negated = b.result(arith.SubiOp(b.constant(2 * _BITS_OF_ONE, i32), exponent))
            return b.result(arith.MulfOp(dividend, b.result(arith.BitcastOp(negated, f32))))

        with b.parallel(self._shape((stream.rows,))) as (i,):
            top = b.constant(_F16_WEIGHT if stream.weight == f16 else 0.5, f32)
            new = over(top, self._at_least_one(get(total, i)))
            change = over(new, get(unit, i))
            b.add(StoreOp(b.result(arith.MulfOp(get(decay, i), change)), decay, [i]))
            b.add(StoreOp(new, unit, [i]))

    def _keep_operands(self, stream: Stream) -> None:
        """Loads, once, each operand of the scores' gemms that one tile holds and every trip needs."""
        gemms = outer_reductions([stream.body])
        for gemm in (*gemms, *outer_reductions(start for each in gemms for start in each.operands[1:])):
            if operands := gemm.gemm_operands(stream.rows, stream.axis):
                extent = self._tiling.depth(gemm.axis, operands[0].type)
                if 0 < (known(gemm.axis.size) or 0) <= extent:
                    with self._within(gemm.axis, Window(0, extent), self._made):
                        self._operand(operands[0], (stream.rows, gemm.axis), gemm.axis)

    def _edges(self, stream: Stream, bound: Bound) -> list[Int]:
        """The least and the greatest edge in the tile's rows."""
        ends = (self.b.constant(row, index) for row in (0, self._shape((stream.rows,))[0] - 1))
        edges = [self.b.wrap(self._scalar(bound.edge, {stream.rows: row}, {})) for row in ends]
        return edges if bound.rises else edges[::-1]

    @contextmanager
    def _along_scores(self, stream: Stream, bounds: list[Bound]) -> Iterator[tuple[list[Bound], Int]]:
        """Skips the tiles that lie outside the bounds. Gives the bounds to apply, and whether they cut this tile."""
        b, graph, rows, axis = self.b, self._graph, stream.rows, stream.axis
        extent, size = self._tiling.depth(axis, stream.weight), b.wrap(self._host.value(axis.size))
        start, end, row = b.wrap(0), size, b.wrap(self._windows[rows].start)
        # Then only the last trip is cut, and saying so lets it be peeled.
        is_diagonal = (
            bounds == [Bound(rows, True, True)] and rows.size is axis.size and self._shape((rows,)) == [extent]
        )
        if is_diagonal:
            end = row + extent
        elif size.known is None or size.known % extent:
            bounds = [*bounds, Bound(graph.plus(axis.size, graph.constant(-1)), True, True)]
        edges = {} if is_diagonal else {bound: self._edges(stream, bound) for bound in bounds}
        for bound, (least, greatest) in edges.items():
            start, end = (start, end.min(greatest + 1)) if bound.is_last else (start.max(least), end)
        body = Block([scf.YieldOp()], arg_types=[index])
        b.add(scf.ForOp((start // extent * extent).value, end.value, b.constant(extent, index), [], body))
        with b.inside(body):
            at = b.wrap(named(body.args[0], "k"))
            cuts = [at + (extent - 1) > least if bound.is_last else at < most for bound, (least, most) in edges.items()]
            with self._within(axis, Window(at.value, extent), dict(self._made)):
                yield bounds, at.eq(row) if is_diagonal else reduce(Int.__or__, cuts) if cuts else b.true

    def _mask(self, scores: SSAValue, order: Order, bounds: Sequence[Bound]) -> None:
        graph, b = self._graph, self.b
        sides = (graph.compare(arith.CmpiOp, "sle" if each.is_last else "sge", order[1], each.edge) for each in bounds)
        counts = graph.all_of(sides)
        self._prepare([counts], order)
        with self._points(order) as (point, scalars):
            at, condition = self._at(order, point), b.wrap(self._scalar(counts, point, scalars))
            b.add(StoreOp(b.select(condition, self._get(scores, *at), b.constant(-math.inf, f32)), scores, at))

    def _exp(self, stream: Stream, score: SSAValue, largest: SSAValue) -> SSAValue:
        """Subtracting first keeps it exact where the scores are huge, as those of a mask may be."""
        b, power = self.b, self.b.result(arith.SubfOp(score, largest))
        if stream.weight != f32:  # the error of the quick form is far below that of rounding to 16 bits
            power = b.result(arith.MulfOp(power, b.constant(stream.scale * math.log2(math.e), f32)))
            return b.result(math_ops.Exp2Op(power, _APPROXIMATE))
        if stream.scale != 1:
            power = b.result(arith.MulfOp(power, b.constant(stream.scale, f32)))
        return b.result(math_ops.ExpOp(power))

    def _weigh(self, stream: Stream, scores: SSAValue, largest: SSAValue, total: SSAValue) -> SSAValue:
        """Turns the scores into weights, and gives the factor for what was summed before."""
        b, get, shape = self.b, self._get, self._shape((stream.rows, stream.axis))
        part, shift, decay = (self._alloc((stream.rows,), f32, name) for name in ("part", "shift", "decay"))
        b.add(ReduceOp("max", scores, part, 1)).fastmath = True  # a NaN still reaches the sum
        with b.parallel(shape[:1]) as (i,):
            old = get(largest, i)
            new = b.result(arith.MaxnumfOp(old, get(part, i), _APPROXIMATE))
            finite = b.result(arith.MinnumfOp(new, b.constant(_LARGEST, f32), _APPROXIMATE))
            finite = b.result(arith.MaxnumfOp(finite, b.constant(-_LARGEST, f32), _APPROXIMATE))
            b.add(StoreOp(self._exp(stream, old, finite), decay, [i]))
            b.add(StoreOp(finite, shift, [i]))
            b.add(StoreOp(new, largest, [i]))
        with b.parallel(shape) as (i, j):
            b.add(StoreOp(self._exp(stream, get(scores, i, j), get(shift, i)), scores, [i, j]))
        b.add(ReduceOp("add", scores, part, 1))
        with b.parallel(shape[:1]) as (i,):
            kept = b.result(arith.MulfOp(get(total, i), get(decay, i)))
            b.add(StoreOp(b.result(arith.AddfOp(kept, get(part, i))), total, [i]))
        return decay
