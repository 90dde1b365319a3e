"""What a thread computes alone or with its warp."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import StringAttr, f32, f64, i1, i8, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import AttrSetConstraint, irdl_op_definition, operand_def, opt_operand_def, result_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.nvgpu_ext.base import OFFSET, AccessOp, OrderedOp, PureOp, check_result
from tilemlir.dialects.tile import BufType, fields
from tilemlir.dialects.tile.compute import REDUCTIONS
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.folds import CombinerOp

_SHUFFLED = AttrSetConstraint[Attribute](frozenset((f32, i32, f64, i64)))


@irdl_op_definition
class ThreadIdOp(PureOp):
    """The thread's number in its block."""

    name = "nvgpu_ext.thread_id"
    result = result_def(i32)


@irdl_op_definition
class WarpIdOp(OrderedOp):
    """The warp's number, in a form that ptxas knows to be the same in all its lanes."""

    name = "nvgpu_ext.warp_id"
    result = result_def(i32)


@irdl_op_definition
class ElectOp(OrderedOp):
    """True in one lane of the warp."""

    name = "nvgpu_ext.elect"
    result = result_def(i1)


@irdl_op_definition
class ShuffleOp(OrderedOp):
    """The value of the lane whose number differs from this one's by the bits of `mask`."""

    name = "nvgpu_ext.shuffle"
    value = operand_def(_SHUFFLED)
    mask = fields.integer(range(1, 32))
    result = result_def(_SHUFFLED)

    def verify_(self) -> None:
        super().verify_()
        check_result(self, self.value.type)


@irdl_op_definition
class SwizzleOp(PureOp):
    """Moves a swizzled byte offset by a step that shares no bit with it within the pattern. From 0, it swizzles."""

    name = "nvgpu_ext.swizzle"
    swizzled = operand_def(i32)
    step = operand_def(i32)
    width = fields.integer((32, 64, 128))
    result = result_def(i32)


@irdl_op_definition
class KeepOp(OrderedOp):
    """The same value, which the C++ compiler can then neither see into nor compute again."""

    name = "nvgpu_ext.keep"
    value = operand_def(OFFSET)
    result = result_def(OFFSET)

    def verify_(self) -> None:
        check_result(self, self.value.type)


@irdl_op_definition
class SaturateOp(PureOp):
    """Converts an f32 to an integer or to fp8 as a copy does: to nearest even, and saturating."""

    name = "nvgpu_ext.saturate"
    value = operand_def(f32)
    result = result_def()

    def verify_(self) -> None:
        if self.result.type not in (i8, i32, f8E4M3FN, f8E5M2):
            raise VerifyException(f"{self.name} gives i8, i32 or fp8, not {self.result.type}")


@irdl_op_definition
class PairedOp(PureOp):
    """Two f32 operations in one instruction. Each argument is two operands: its low half, then its high one."""

    name = "nvgpu_ext.paired"
    ARGUMENTS: ClassVar = {"add": 2, "sub": 2, "mul": 2, "fma": 3}
    halves = var_operand_def(f32)
    kind = fields.text(tuple(ARGUMENTS))
    low = result_def(f32)
    high = result_def(f32)

    def __init__(self, *halves: SSAValue, kind: str) -> None:
        Operation.__init__(self, operands=halves, result_types=[f32, f32], attributes={"kind": StringAttr(kind)})

    def verify_(self) -> None:
        if len(self.halves) != (wanted := 2 * self.ARGUMENTS[self.kind]):
            raise VerifyException(f"a paired {self.kind} takes {wanted} operands, not {len(self.halves)}")


@irdl_op_definition
class WarpReduceOp(AccessOp):
    """Reduces a fragment along `axis` as far as each warp can alone. `dest` has a last dimension for the warps."""

    name = "nvgpu_ext.warp_reduce"
    READS: ClassVar = ("source",)
    WRITES: ClassVar = ("dest",)
    FRAGMENTS: ClassVar = ("source", "dest")
    source = operand_def(BufType)
    dest = operand_def(BufType)
    kind = fields.text(REDUCTIONS)
    axis = fields.integer()


@irdl_op_definition
class WarpMultiReduceOp(CombinerOp):
    """The same for `tile.multi_reduce`, with its syntax."""

    name = "nvgpu_ext.warp_multi_reduce"


@irdl_op_definition
class WarpScanOp(AccessOp):
    """Scans each run of a fragment's `axis` that lies within one warp. `totals` gets an element for each run."""

    name = "nvgpu_ext.warp_scan"
    READS: ClassVar = ("source",)
    FRAGMENTS: ClassVar = ("source", "dest")
    source = operand_def(BufType)
    dest = operand_def(BufType)
    totals = opt_operand_def(BufType)
    kind = fields.text(REDUCTIONS)
    axis = fields.integer()
    reverse = fields.flag()

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[1:])


@irdl_op_definition
class CarryOp(AccessOp):
    """Finishes a `warp_scan`: combines each run of `dest` with the `totals` of the runs before it."""

    name = "nvgpu_ext.carry"
    READS: ClassVar = ("totals", "dest")
    WRITES: ClassVar = ("dest",)
    SHARED: ClassVar = ("totals",)
    FRAGMENTS: ClassVar = ("dest",)
    totals = operand_def(BufType)
    dest = operand_def(BufType)
    kind = fields.text(REDUCTIONS)
    axis = fields.integer()
    reverse = fields.flag()


FOLD_OPS = (WarpReduceOp, WarpMultiReduceOp, WarpScanOp, CarryOp)
"""The steps of reductions and scans, which `tile-lower-to-nvgpu` expands."""
