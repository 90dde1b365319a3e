"""Writes reductions, gemms among them."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from tilemlir.dialects.tile import GemmOp, LoadOp, ReduceOp, StoreOp
from tilemlir.from_linalg.expressions import (
    Axis,
    Expr,
    Load,
    Reduce,
    Resumed,
    combiner_of,
    identity_of,
    is_op,
    known,
    outer_reductions,
    unwidened,
    walk,
)
from tilemlir.from_linalg.tile_writer import Order, TileWriter


class ReductionWriter(TileWriter):
    def _masked(self, value: Expr, axis: Axis, beyond: float) -> Expr:
        if not self._is_ragged(axis) or (beyond == 0 and self._is_zero_beyond(value, axis)):
            return value
        return self._graph.within(axis, value, beyond)

    def _is_zero_beyond(self, root: Expr, axis: Axis) -> bool:
        keeping = (
            arith.ExtFOp,
            arith.TruncFOp,
            arith.ExtSIOp,
            arith.SIToFPOp,
            arith.MulfOp,
            arith.MuliOp,
            arith.AddfOp,
        )
        return all(
            (self._is_window(value) and axis in value.operands) or is_op(value, *keeping)
            for value in _above_loads(root)
        )

    def _note_if_repeated(self, reduction: Reduce) -> None:
        needless = (window for axis, window in self._windows.items() if axis not in reduction.axes)
        if reduction in self._reductions or any(not isinstance(window.start, int) for window in needless):
            self.repeated.append(reduction)
        self._reductions.add(reduction)

    def _reduce(self, reduction: Reduce, order: Order) -> SSAValue:
        self.b.origin, axis = reduction.origin, reduction.axis
        self._note_if_repeated(reduction)
        if len(order) == 2 and reduction.gemm_operands(*order):
            return self._gemm(reduction, order)
        nested = [inner for inner in outer_reductions(reduction.operands) if inner.axes.issuperset((*order, axis))]
        too_deep = bool(order) and any(not inner.is_gemm(order[0], axis) for inner in nested)
        if len(order) == 2 or reduction.kind == "mul" or too_deep:
            if not nested:
                message = "this reduction is neither a gemm nor a sum, max or min along the rows or columns"
                self.remarks.append((reduction.origin, f"{message} of a tile, so it takes one term at a time"))
            return self._in_steps(reduction, order, None)
        extent, size = self._tiling.extent(axis), known(axis.size)
        if size is None or not 0 < size <= extent or isinstance(reduction, Resumed):
            return self._in_steps(reduction, order, extent)
        with self._along(axis, extent, reduction.operands, order):
            return self._reduce_window(reduction, order)

    def _start(self, reduction: Reduce, order: Order, name: str) -> SSAValue:
        """A tile of its own to reduce into."""
        if not isinstance(reduction, Resumed):
            identity = identity_of(reduction.kind, reduction.type)
            return self._filled(self.b.constant(identity, reduction.type), order, name)
        start = reduction.operands[1]
        (tile,) = self._tiles([start], order, reuse_accumulator=True)
        for spent in (start, *outer_reductions([start])):
            self._made.pop(self._key(spent, order), None)
        return tile

    def _in_steps(self, reduction: Reduce, order: Order, extent: int | None) -> SSAValue:
        kind, type = reduction.kind, reduction.type
        total = self._start(reduction, order, kind)
        with self._along(reduction.axis, extent, [reduction.body], order):
            part = self._reduce_window(reduction, order) if extent else None
            if part is None:
                self._prepare([reduction.body], order)
            self.b.origin = reduction.origin
            with self._points(order) as (point, scalars):
                at = self._at(order, point)
                term = self.b.result(LoadOp(part, at)) if part else self._scalar(reduction.body, point, scalars)
                operands = [self.b.result(LoadOp(total, at)), term]
                combined = self.b.result(combiner_of(kind, type).create(operands=operands, result_types=[type]))
                self.b.add(StoreOp(combined, total, at))
        return total

    def _reduce_window(self, reduction: Reduce, order: Order) -> SSAValue:
        axis, body, identity = reduction.axis, reduction.body, identity_of(reduction.kind, reduction.type)
        layout = self._memory_order(body, (*order, axis))
        masked, source = self._masked(body, axis, identity), unwidened(body)
        # A copy pads all that lies outside the array, but a loaded index must read 0 there.
        can_pad = identity == 0 or not any(isinstance(part, Load) for part in walk(source.operands))
        if masked is not body and self._is_window(source) and axis in source.operands and can_pad:
            terms = self._load(source, layout, body.type, "fragment", identity)
        else:
            terms = self._tile(source if masked is body and self._is_window(source) else masked, layout)
        self.b.origin = reduction.origin
        result = self._alloc(order, reduction.type, reduction.kind)
        self.b.add(ReduceOp(reduction.kind, terms, result, layout.index(axis)))
        return result

    def _operand(self, value: Expr, order: Order, depth: Axis) -> tuple[SSAValue, bool]:
        """A gemm's operand, which is 0 past the end of `depth`, and whether its tile has the transpose."""
        layout, masked = self._memory_order(value, order), self._masked(value, depth, 0)
        key = self._key(masked, layout, "shared")
        if masked is not value and self._is_window(value) and key not in self._made:
            self._made[key] = self._load(value, layout, value.type, "shared", bounded=(depth,))
        return self._tile(masked, layout, "shared"), layout != order

    def _gemm(self, reduction: Reduce, order: Order) -> SSAValue:
        """Gemms of the kernel's result that share an operand run in one loop."""
        (rows, columns), depth = order, reduction.axis
        gemms = {
            gemm: operands
            for gemm in self._kernel.gemms_beside(reduction)
            if gemm.axes.issubset(self._windows) and self._key(gemm, order) not in self._made
            if (operands := gemm.gemm_operands(*order))
        }
        for gemm in gemms:
            self._made[self._key(gemm, order)] = self._start(gemm, order, "product")
        totals = [self._made[self._key(gemm, order)] for gemm in gemms]
        values = [value for pair in gemms.values() for value in pair]
        with self._along(depth, self._tiling.depth(depth, values[0].type), values, order):
            tiles = [
                (self._operand(a, (rows, depth), depth), self._operand(b, (depth, columns), depth))
                for a, b in gemms.values()
            ]
            for gemm, total, ((left, turn_left), (right, turn_right)) in zip(gemms, totals, tiles, strict=True):
                self.b.origin = gemm.origin
                self.b.add(GemmOp(left, right, total, transpose_a=turn_left, transpose_b=turn_right))
        return totals[0]


def _above_loads(root: Expr) -> Iterator[Expr]:
    """The parts of a formula, short of the indices of its loads."""
    pending, seen = [root], {root}
    while pending:
        yield (value := pending.pop())
        fresh = set() if isinstance(value, Load) else set(value.operands) - seen
        seen |= fresh
        pending += fresh
