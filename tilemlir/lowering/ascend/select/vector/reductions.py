"""`tile.reduce` for one strip: halves are combined, or each block is reduced, until one element is left."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf

from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.diagnostics import name_of
from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.ascend.vector import REPEAT_BYTES
from tilemlir.dialects.tile import ReduceOp, StoreOp, element_type_of, shape_of
from tilemlir.ir.builder import index, is_float
from tilemlir.lowering.ascend.select.vector.arithmetic import from_order_key, order_key, to_float, wrapped
from tilemlir.lowering.ascend.select.vector.arrays import Array, Axis
from tilemlir.lowering.ascend.select.vector.body import Body
from tilemlir.lowering.ascend.select.vector.fp8 import decoded, encoded
from tilemlir.lowering.ascend.select.vector.indices import Index
from tilemlir.lowering.ascend.select.vector.scalar_loops import Value
from tilemlir.lowering.ascend.select.vector.unit import Num
from tilemlir.targets.ascend import FP8
from tilemlir.targets.description import round_up
from tilemlir.transforms.conversions import SATURATED_TO

_COMBINE: dict[str, Callable[[Num, Num], Num]] = {"add": operator.add, "max": Num.max, "min": Num.min}
_MODES = {"add": "SUM", "max": "MAX", "min": "MIN"}
_REPEAT, _BLOCK = REPEAT_BYTES // 4, BLOCK_BYTES // 4
# ReduceRepeat takes seven cycles a row and ReduceDataBlock one, but a second call costs as much as these rows do.
_ROWS_FOR_TWO_CALLS = 4


def is_reduced_by_keys(op: ReduceOp) -> bool:
    """Whether floats are reduced as integers. The unit's own way cannot tell a row of NaN from one of infinities."""
    return is_float(element_type_of(op.source)) and op.kind != "add" and not op.fastmath


class Reduction:
    def __init__(self, body: Body, op: ReduceOp, kept: Sequence[Index], by_blocks: bool) -> None:
        """`kept` are the strip's indices along the other axes. `by_blocks` allows ReduceDataBlock."""
        self._body, self._unit, self._op, self._kept = body, body.unit, op, list(kept)
        self._by_keys = is_reduced_by_keys(op)
        self._type = f32 if is_float(element_type_of(op.source)) and not self._by_keys else i32
        self._combine = _COMBINE[op.kind]
        self._along_lanes = not any(position.multiples for position in kept[op.axis :])
        self._across_lanes = self._along_lanes and self._type == f32
        self._by_blocks = by_blocks and self._across_lanes

    def compile(self, chunk: int) -> None:
        """Takes `chunk` elements of the reduced axis at a time."""
        unit, length = self._unit, shape_of(self._op.source)[self._op.axis]
        unit.name = self._op.dest.name_hint and f"{self._op.dest.name_hint}_terms"
        if length == 1:
            return self._store(self._load(Index(unit), None))
        if chunk == length and self._across_lanes and self._needs_no_halving(length):
            return self._store(self._reduce_lanes(self._load(Index(unit), Axis(self._op.axis, length))))
        if chunk == length and self._is_used_as_it_is() and length > (_REPEAT if self._along_lanes else 1):
            chunk = self._half(length)  # so that the first step already combines, and copies nothing
        axis = Axis(self._op.axis, chunk)
        first = self._load(Index(unit), axis)
        totals, whole = unit.variable(first.shape, self._type), length - length % chunk
        if whole > chunk:
            first = self._combine(first, self._load(Index(unit, constant=chunk), axis))
        unit.store(totals, first)
        if whole > 2 * chunk:
            with unit.b.loop(whole - 2 * chunk, "chunk", index, step=chunk) as done, unit.scope():
                start = Index.of(unit, done.value) + Index(unit, constant=2 * chunk)
                self._accumulate(totals, axis, self._load(start, axis), chunk)
        if rest := length - whole:
            self._accumulate(totals, axis, self._load(Index(unit, constant=whole), Axis(axis.number, rest)), rest)
        return self._store(self._fold(totals, axis))

    def _is_used_as_it_is(self) -> bool:
        return element_type_of(self._op.source) == self._type and (self._op.kind == "add" or self._type == i32)

    def _half(self, length: int) -> int:
        unit = 1 if not self._along_lanes else _REPEAT if length > _REPEAT else _BLOCK
        return round_up(-(-length // 2), unit)

    def _accumulate(self, totals: Array, axis: Axis, terms: Num, extent: int) -> None:
        leading = totals if extent == axis.extent else totals.part(axis, 0, extent)
        self._unit.store(leading, self._combine(self._unit.load(leading, self._type), terms))

    def _needs_no_halving(self, length: int) -> bool:
        if self._across_lanes:
            return length <= _REPEAT or (self._by_blocks and length % (8 * _REPEAT) == 0)
        return length <= (_BLOCK if self._along_lanes else 1)

    def _reduce_lanes(self, terms: Num) -> Num:
        """Of a length that needs no halving."""
        unit, mode, (*rows, lanes) = self._unit, _MODES[self._op.kind], terms.shape
        if lanes.extent > _REPEAT:
            terms = unit.reduce_blocks(mode, terms)
            if self._needs_no_halving(terms.shape[-1].extent):
                return self._reduce_lanes(terms)
            unit.store(totals := unit.variable(terms.shape, f32), terms)
            return self._fold(totals, terms.shape[-1])
        if self._by_blocks and rows and rows[-1].extent >= _ROWS_FOR_TWO_CALLS and lanes.extent in (_REPEAT, _BLOCK):
            return unit.reduce_blocks(mode, unit.reduce_blocks(mode, terms) if lanes.extent == _REPEAT else terms)
        return unit.reduce_lanes(mode, terms)

    def _fold(self, totals: Array, axis: Axis) -> Num:
        unit, length = self._unit, axis.extent
        while not self._needs_no_halving(length):
            half = self._half(length)
            self._accumulate(totals, axis, unit.load(totals.part(axis, half, length - half), self._type), length - half)
            length = half
        if self._across_lanes:
            return self._reduce_lanes(unit.load(totals.part(axis, 0, length), f32))
        others = tuple(other for other in totals.shape if other != axis)
        strides = tuple(map(totals.stride, others))
        if not self._along_lanes:
            return unit.load(replace(totals, shape=others, strides=strides), self._type)
        # The unit cannot reduce integers across lanes, so the few that are left are gathered one by one.
        rows = Index(unit, multiples=dict(zip(others, strides, strict=True)))
        columns = [
            self._body.memory.gather(totals.tile, self._type, replace(rows, constant=column * totals.size))
            for column in range(length)
        ]
        while len(columns) > 1:  # in pairs, whose calls need not wait for each other
            columns = [*columns[2:], self._combine(*columns[:2])]
        return columns[0]

    def _load(self, start: Index, axis: Axis | None) -> Num:
        op, indices = self._op, self._kept.copy()
        indices.insert(op.axis, start if axis is None else replace(start, multiples={axis: 1}))
        terms = decoded(self._body.memory.load(op.source, indices, None), element_type_of(op.source))
        if self._by_keys:
            return order_key(to_float(terms, f32), op.kind)
        if self._type == i32:
            return terms
        terms = to_float(terms, f32)
        if op.kind == "add" or axis is None:
            return terms
        return terms.where(terms.eq(terms), -inf if op.kind == "max" else inf)  # the unit's Max would spread NaN

    def _add(self, op: StoreOp) -> Sequence[SSAValue]:
        return self._unit.b.add(op).results

    def _store(self, total: Num) -> None:
        dest, element = self._op.dest, element_type_of(self._op.dest)
        total = from_order_key(total) if self._by_keys else total
        if element in FP8:
            largest = SATURATED_TO[element]
            total = encoded(to_float(total, f32).min(largest).max(-largest), element)
        else:
            total = to_float(total, element) if total.type == f32 else wrapped(total, element)
        indices = self._kept or [Index(self._unit)]
        if not self._body.memory.store(dest, indices, total, None):
            cause = f"the vector unit writes only rows that start on 32 bytes, which these of {name_of(dest)} may not"
            inputs: list[tuple[Value, Attribute]] = [(total, element), *((position, index) for position in indices)]
            self._body.loops.run(cause, inputs, lambda at: self._add(StoreOp(at[0], dest, at[1:])), [], None)
