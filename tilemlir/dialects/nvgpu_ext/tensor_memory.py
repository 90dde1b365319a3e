"""Blackwell's tensor memory, and the gemms that write it."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import f32, i1, i8, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, result_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.nvgpu_ext.base import MbarriersType, OrderedOp
from tilemlir.dialects.nvgpu_ext.gemms import check_gemm_operands
from tilemlir.dialects.tile import BufType, element_type_of, fields
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2

_COLUMNS = (32, 64, 128, 256, 512)


class TmemOp(OrderedOp):
    """Blackwell's tensor memory. A place in it is a tile and an address: a lane times 65536, plus a column counted
    from the tile's own first and from the start of the block's allocation.

    In a launch with `tile.joint`, each has `cta_group::2`: the blocks of a pair allocate and free together, and a gemm
    that the first issues runs on both, with `m` rows and `n` / 2 columns of B from each."""


@irdl_op_definition
class TmemAllocateOp(TmemOp):
    """One whole warp takes columns for the block, and leaves their address in the first slot of `cell`."""

    name = "nvgpu_ext.tmem_allocate"
    cell = operand_def(MbarriersType)
    columns = fields.integer(_COLUMNS)


@irdl_op_definition
class TmemStartOp(TmemOp):
    """The address that `tmem_allocate` left."""

    name = "nvgpu_ext.tmem_start"
    cell = operand_def(MbarriersType)
    result = result_def(i32)


@irdl_op_definition
class TmemFreeOp(TmemOp):
    """Gives back the columns that `tmem_allocate` took."""

    name = "nvgpu_ext.tmem_free"
    start = operand_def(i32)
    columns = fields.integer(_COLUMNS)


@irdl_op_definition
class TmemMmaOp(TmemOp):
    """tcgen05.mma: an `m` by `n` gemm with 32 bytes of K, issued by one thread."""

    name = "nvgpu_ext.tmem_mma"
    READS: ClassVar = ("c", "a", "b")
    WRITES: ClassVar = ("c",)
    SHARED: ClassVar = ("a", "b")
    c = operand_def(BufType)
    c_at = operand_def(i32)
    a = operand_def(BufType)
    a_at = operand_def(i64)
    b = operand_def(BufType)
    b_at = operand_def(i64)
    accumulate = operand_def(i1)
    m = fields.integer((64, 128))
    n = fields.integer(range(16, 257, 16))
    a_mn_major = fields.flag()
    b_mn_major = fields.flag()

    def verify_(self) -> None:
        super().verify_()
        check_gemm_operands(self)
        _check_in_tensor_memory(self, self.c)


@irdl_op_definition
class TmemScaledMmaOp(TmemOp):
    """A K-major `tmem_mma` of 128 rows with block scales: of fp8, or of bytes that hold two fp4 codes.

    A column of each tile of scales has four along K, of which it takes one, two or, if they are floats, all, from the
    one numbered `first` on.
    """

    name = "nvgpu_ext.tmem_scaled_mma"
    READS: ClassVar = ("c", "a", "b", "a_scales", "b_scales")
    WRITES: ClassVar = ("c",)
    SHARED: ClassVar = ("a", "b")
    c = operand_def(BufType)
    c_at = operand_def(i32)
    a = operand_def(BufType)
    a_at = operand_def(i64)
    b = operand_def(BufType)
    b_at = operand_def(i64)
    accumulate = operand_def(i1)
    a_scales = operand_def(BufType)
    a_scales_at = operand_def(i32)
    b_scales = operand_def(BufType)
    b_scales_at = operand_def(i32)
    first = operand_def(i32)
    n = fields.integer(range(16, 257, 16))

    def verify_(self) -> None:
        super().verify_()
        for tile in (self.c, self.a_scales, self.b_scales):
            _check_in_tensor_memory(self, tile)
        a, b, c, left, right = (
            element_type_of(tile) for tile in (self.a, self.b, self.c, self.a_scales, self.b_scales)
        )
        legal = (i8, f8E4M3FN) if a == b == i8 else (i8,) if {a, b} <= {f8E4M3FN, f8E5M2} else ()
        if c != f32 or left != right or left not in legal:
            raise VerifyException(f"{self.name} cannot multiply {a} by {b} into {c} with scales of {left} and {right}")


@irdl_op_definition
class TmemCopyOp(TmemOp):
    """tcgen05.cp: copies 32 rows of 16 bytes to four columns, in each quarter of the lanes."""

    name = "nvgpu_ext.tmem_copy"
    READS: ClassVar = ("source",)
    WRITES: ClassVar = ("tile",)
    SHARED: ClassVar = ("source",)
    tile = operand_def(BufType)
    at = operand_def(i32)
    source = operand_def(BufType)
    descriptor = operand_def(i64)

    def verify_(self) -> None:
        super().verify_()
        _check_in_tensor_memory(self, self.tile)


def _check_in_tensor_memory(op: TmemOp, tile: SSAValue) -> None:
    if isinstance(tile.type, BufType) and tile.type.scope != "tmem":
        raise VerifyException(f"{op.name} needs {name_of(tile)} in tmem, not {tile.type.scope}")


@irdl_op_definition
class TmemCommitOp(TmemOp):
    """Arrives on an mbarrier once this thread's earlier gemms have finished; with `multicast`, in both of a pair."""

    name = "nvgpu_ext.tmem_commit"
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
    multicast = fields.flag()


@irdl_op_definition
class TmemLoadOp(TmemOp):
    """Starts to read 16 lanes by 8 * `atoms` columns into 4 * `atoms` elements of a fragment."""

    name = "nvgpu_ext.tmem_load"
    READS: ClassVar = ("tile",)
    WRITES: ClassVar = ("fragment",)
    FRAGMENTS: ClassVar = ("fragment",)
    tile = operand_def(BufType)
    at = operand_def(i32)
    fragment = operand_def(BufType)
    element = operand_def(i32)
    atoms = fields.integer((1, 2, 4, 8))

    def verify_(self) -> None:
        super().verify_()
        _check_in_tensor_memory(self, self.tile)


@irdl_op_definition
class TmemWaitOp(TmemOp):
    """Waits for the loads into a fragment."""

    name = "nvgpu_ext.tmem_wait"
    READS: ClassVar = ("fragment",)
    WRITES: ClassVar = ("fragment",)
    FRAGMENTS: ClassVar = ("fragment",)
    fragment = operand_def(BufType)


@irdl_op_definition
class TmemFenceOp(TmemOp):
    """Orders accesses to tensor memory before a signal to another thread, or after a wait for one."""

    name = "nvgpu_ext.tmem_fence"
    side = fields.text(("before", "after"))
