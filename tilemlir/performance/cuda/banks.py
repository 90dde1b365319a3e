"""How many passes shared memory needs for one warp's access, since each of its banks gives one word a pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.loops import body_of
from tilemlir.analysis.runs import VECTOR_BYTES, WORD_BYTES
from tilemlir.analysis.scalars import defining_ops
from tilemlir.analysis.structure import CONTROL_FLOW, enclosing_loops, static_trips
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import bytes_of, constant_int, marks
from tilemlir.performance.values import WARP, by_interpreter

_BANKS = 32


class Banks:
    """Of the first warp. A loop is on its first trip, unless `counters` gives it others."""

    def __init__(self, counters: Mapping[SSAValue, Any] = {}) -> None:
        self._known: dict[SSAValue, Any] = dict(counters)

    def passes(self, offset: SSAValue, size: int) -> int:
        """For `size` bytes in each lane."""
        return _passes(self.offsets(offset)[0], size)

    def offsets(self, offset: SSAValue) -> Any:
        """By trips and lanes."""
        for op in defining_ops([offset], lambda value: value in self._known or isinstance(value.owner, CONTROL_FLOW)):
            self._known.update(dict.fromkeys(op.results, self._result(op)))
        return self._value(offset) + np.zeros((1, WARP), int)

    def _value(self, value: SSAValue) -> Any:
        return self._known.get(value, 0)

    def _result(self, op: Operation) -> Any:
        match op:
            case nv.ThreadIdOp():
                return np.arange(WARP)
            case nv.KeepOp():
                return self._value(op.value)
            case nv.SwizzleOp():
                step = self._value(op.step)
                return self._value(op.swizzled) ^ step ^ (step >> 3 & op.width - 16)
        compute = by_interpreter(op)
        return compute(*map(self._value, op.operands)) if compute else 0


def merged_reads(read: nv.ReadOp) -> tuple[float, int]:
    """The loads that are left for each trip of an unrolled loop, and the passes of one.

    ptxas reads a place once, and neighbouring words together.
    """
    counters: dict[SSAValue, Any] = {}
    for loop in enclosing_loops(read)[:1]:
        if isinstance(loop, scf.ForOp) and marks.UNROLL.is_on(loop) and (trips := static_trips(loop)):
            start, step = (constant_int(value) or 0 for value in (loop.lb, loop.step))
            counters[body_of(loop).args[0]] = start + step * np.arange(trips)[:, None]
    offsets = Banks(counters).offsets(read.offset)
    places, size = set(offsets[:, 0]), WORD_BYTES
    while bytes_of(read.result.type) == WORD_BYTES and size < VECTOR_BYTES and not (offsets[0] % (2 * size)).any():
        if any(place ^ size not in places for place in places):
            break
        places, size = {place for place in places if not place & size}, 2 * size
    return len(places) / len(offsets), _passes(offsets[0], size)


def _passes(offsets: Any, size: int) -> int:
    words = np.unique(offsets[:, None] // WORD_BYTES + np.arange(max(size // WORD_BYTES, 1)))
    return int(np.bincount(words % _BANKS).max())
