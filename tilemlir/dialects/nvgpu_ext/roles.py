"""What a launch that is scheduled by hand has beside tile ops and the instructions of `sync.py`."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1, i32
from xdsl.irdl import irdl_op_definition, operand_def, result_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.nvgpu_ext.base import MbarriersType, OrderedOp, PureOp
from tilemlir.dialects.tile import LaunchOp, fields
from tilemlir.dialects.tile.decisions import Flag

ASYNC = Flag("nvgpu_ext.async", "on a copy or a gemm: it is TMA, wgmma or tcgen05, and the kernel itself waits for it")


@irdl_op_definition
class InRoleOp(PureOp):
    """True in `threads` threads from `first` on. They alone run the `scf.if` on it, with its tile ops."""

    name = "nvgpu_ext.in_role"
    first = fields.integer(range(0, 1024, 32))
    threads = fields.integer(range(32, 1025, 32))
    result = result_def(i1)

    @property
    def branch(self) -> scf.IfOp:
        user = self.result.get_user_of_unique_use()
        if not isinstance(user, scf.IfOp) or user.results or user.false_region.blocks or user.parent is not self.parent:
            raise VerifyException(f"{self.name} is the condition of one scf.if beside it, with no else and no results")
        return user

    def verify_(self) -> None:
        launch, end = self.parent_op(), self.first + self.threads
        if not isinstance(launch, LaunchOp) or launch.block_threads < end:
            raise VerifyException(f"this role belongs directly in a tile.launch with 'block_threads' of {end} or more")
        if self.result.first_use is not None:
            self.branch.verify_()


@irdl_op_definition
class LandsOnOp(OrderedOp):
    """Follows a `tile.copy` with `nvgpu_ext.async` out of a memref. That copy announces and brings its bytes here."""

    name = "nvgpu_ext.lands_on"
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
