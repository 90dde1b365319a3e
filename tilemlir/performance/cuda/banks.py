"""How many passes shared memory needs for one warp's access, since each of its banks gives one word a pass."""

from __future__ import annotations

from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.scalars import defining_ops
from tilemlir.analysis.structure import CONTROL_FLOW
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.performance.values import WARP, by_interpreter

_BANKS, _WORD_BYTES = 32, 4


class Banks:
    def __init__(self) -> None:
        self._known: dict[SSAValue, Any] = {}

    def passes(self, offset: SSAValue, size: int) -> int:
        """For `size` bytes in each lane of the first warp, on the first trip of every loop."""
        for op in defining_ops([offset], lambda value: value in self._known or isinstance(value.owner, CONTROL_FLOW)):
            self._known.update(dict.fromkeys(op.results, self._result(op)))
        starts = np.broadcast_to(self._value(offset), WARP) // _WORD_BYTES
        words = np.unique(starts[:, None] + np.arange(max(size // _WORD_BYTES, 1)))
        return int(np.bincount(words % _BANKS).max())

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
