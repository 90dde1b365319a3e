"""A clamp to the range of an fp8 type and the rounding that follows it are one instruction.

%low = arith.minimumf %x, 448.0
%both = arith.maximumf %low, -448.0           ->        %y = nvgpu_ext.saturate(%x) : f8E4M3FN
%y = arith.truncf %both : f32 to f8E4M3FN
"""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, f32
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.dialects.nvgpu_ext import SaturateOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.conversions import SATURATED_TO


def _unbounded(value: SSAValue | None, kind: type[Operation], bound: float) -> SSAValue | None:
    if value is None or not isinstance(op := value.owner, kind):
        return None
    limit = op.operands[1].owner
    is_bound = (
        isinstance(limit, arith.ConstantOp) and isinstance(limit.value, FloatAttr) and limit.value.value.data == bound
    )
    return op.operands[0] if is_bound else None


def fuse_saturations(root: Operation) -> None:
    for op in ops_of(root, arith.TruncFOp):
        if op.input.type != f32 or (largest := SATURATED_TO.get(op.result.type)) is None:
            continue
        low = _unbounded(both := op.input, arith.MaximumfOp, -largest)
        if low is None or (x := _unbounded(low, arith.MinimumfOp, largest)) is None:
            continue
        fused = SaturateOp(x, result=op.result.type)
        fused.location = op.location
        Rewriter.replace_op(op, fused)
        for value in (both, low):
            if value.first_use is None and isinstance(value.owner, Operation):
                erase(value.owner)
