"""A vector core's traffic with global memory. Sizes and pitches count elements, and an empty window does nothing."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import bf16, f16, f32, i8, i16, i32
from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def

from tilemlir.dialects.ascend.base import BLOCK_BYTES, GM, INTEGER, TENSOR, AscendOp, TransferOp, per_block
from tilemlir.dialects.tile import BufType, fields
from tilemlir.dialects.tile.traits import DeclaredEffects, InLaunch, KnownAttributes, enclosing_ops

_UB_BYTES = 256 * 1024


class RowsOp(TransferOp):
    """DataCopyPad of `rows` x `columns` elements. Rows lie `gm_pitch` apart in GM and `pitch` apart in UB."""

    pitch = fields.integer(range(1, _UB_BYTES + 1))
    uncached = fields.flag()

    def require_rows(self) -> None:
        self.require_multiple("pitch", per_block(self.src))
        self.require_range("rows", 0, _UB_BYTES // BLOCK_BYTES)
        self.require_range("columns", 0, self.pitch)
        self.require_range("gm_pitch", 0, 2**63 - 1)


@irdl_op_definition
class CopyInOp(RowsOp):
    """GM to UB, on MTE2. The rest of each row's last 32-byte block becomes zero."""

    name = "ascend.copy_in"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)

    def verify_(self) -> None:
        self.require_path("vector", GM, "ub")
        self.require_rows()


@irdl_op_definition
class CopyInPaddedOp(RowsOp):
    """As `ascend.copy_in`, but each row starts `left` elements into its first block, and `value` is the padding."""

    name = "ascend.copy_in_padded"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)
    value = operand_def()
    left = operand_def(INTEGER)

    def verify_(self) -> None:
        self.require_path("vector", GM, "ub")
        self.require_rows()
        self.require_scalar("value", self.dst)
        self.require_range("left", 0, per_block(self.dst) - 1)


@irdl_op_definition
class CopyOutOp(RowsOp):
    """UB to GM, on MTE3; with `add`, atomically adding."""

    name = "ascend.copy_out"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)
    add = fields.flag()

    def verify_(self) -> None:
        self.require_path("vector", "ub", GM)
        if self.add:
            self.require_element("dst", (f16, bf16, f32, i8, i16, i32))
        self.require_rows()


@irdl_op_definition
class CopyToL1Op(TransferOp):
    """Rows of UB, `pitch` apart, become fractals in L1, on MTE3. Whole 32-byte blocks move."""

    name = "ascend.copy_to_l1"
    dst = operand_def(BufType)
    src = operand_def(BufType)
    rows = fields.integer()
    columns = fields.integer()
    pitch = fields.integer(range(1, _UB_BYTES + 1))
    height = fields.integer()

    def verify_(self) -> None:
        self.require_path("vector", "ub", "l1")
        self.require_multiple("pitch", per_block(self.src))
        self.require_range("rows", 1, self.height)
        self.require_range("columns", 1, self.pitch)


@irdl_op_definition
class PadWindowOp(AscendOp):
    """Sets each 32-byte block of a `rows` x `columns` tile that holds nothing of the window, on the vector unit.

    The window has the rows from `top` to `bottom` and the columns from `left` to `right`.
    """

    name = "ascend.pad_window"
    READS: ClassVar = ("dst",)
    WRITES: ClassVar = ("dst",)
    dst = operand_def(BufType)
    value = operand_def()
    top = operand_def(INTEGER)
    bottom = operand_def(INTEGER)
    left = operand_def(INTEGER)
    right = operand_def(INTEGER)
    rows = fields.integer()
    columns = fields.integer()
    pitch = fields.integer()
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())

    def verify_(self) -> None:
        self.require_places("vector", dst=["ub"])
        self.require_scalar("value", self.dst)
        self.require_multiple("pitch", per_block(self.dst))
        self.require_range("columns", 1, self.pitch)
        for name, size in (("top", "rows"), ("bottom", "rows"), ("left", "columns"), ("right", "columns")):
            self.require_range(name, 0, getattr(self, size))


@irdl_op_definition
class GetValueOp(AscendOp):
    """The scalar unit reads an element. With `fresh`, it first drops the line of GM that it may have cached."""

    name = "ascend.get_value"
    READS: ClassVar = ("src",)
    src = operand_def(TENSOR)
    offset = operand_def(INTEGER)
    fresh = fields.flag()
    result = result_def()
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), DeclaredEffects())

    def verify_(self) -> None:
        self.require_position("src", *((GM,) if self.fresh else (GM, "ub")))
        self.require_scalar("result", self.src)


@irdl_op_definition
class SetValueOp(AscendOp):
    """The scalar unit writes an element of UB. Its cache is not coherent, so GM takes a copy or a SIMT thread."""

    name = "ascend.set_value"
    WRITES: ClassVar = ("dst",)
    dst = operand_def(TENSOR)
    offset = operand_def(INTEGER)
    value = operand_def()
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), DeclaredEffects())

    def verify_(self) -> None:
        self.require_core("vector")
        in_threads = any("ascend.threads" in op.attributes for op in enclosing_ops(self))
        self.require_position("dst", "ub", *[GM] * in_threads)
        self.require_scalar("value", self.dst)
