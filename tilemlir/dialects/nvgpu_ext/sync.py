"""Barriers, fences, and the waits for groups of asynchronous operations."""

from __future__ import annotations

from xdsl.dialects.builtin import i32
from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.nvgpu_ext.base import MbarriersType, NvgpuOp, OrderedOp
from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.traits import AllocatesResult, InLaunch, KnownAttributes

QUEUES = ("wgmma", "cp_async", "tma_store")


@irdl_op_definition
class CommitGroupOp(OrderedOp):
    """Closes a group of a queue's asynchronous operations."""

    name = "nvgpu_ext.commit_group"
    queue = fields.text(QUEUES)


@irdl_op_definition
class WaitGroupOp(OrderedOp):
    """For TMA stores it waits until they have read their source, or with `landed` until they are visible."""

    name = "nvgpu_ext.wait_group"
    queue = fields.text(QUEUES)
    pending = fields.integer(range(64))
    landed = fields.flag()


@irdl_op_definition
class MbarriersOp(NvgpuOp):
    """`count` mbarriers in shared memory, from the byte `address`."""

    name = "nvgpu_ext.mbarriers"
    address = fields.integer(range(0, 232448, 8))
    count = fields.integer(range(1, 129))
    result = result_def(MbarriersType)
    traits = traits_def(KnownAttributes(), InLaunch(), AllocatesResult())


class _MbarrierOp(OrderedOp):
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)


@irdl_op_definition
class MbarrierInitOp(_MbarrierOp):
    """Sets how many arrivals end each phase of an mbarrier."""

    name = "nvgpu_ext.mbarrier_init"
    arrivals = fields.integer(range(1, 2**20))


@irdl_op_definition
class MbarrierArriveOp(_MbarrierOp):
    """Arrives, after announcing `bytes` that copies will bring. With `announces_only` it does not arrive.

    With `after_copies`, the arrival comes once this thread's earlier `cp_async`s have landed.
    """

    name = "nvgpu_ext.mbarrier_arrive"
    bytes = fields.integer(range(2**20), optional=True)
    announces_only = fields.flag()
    after_copies = fields.flag()

    def verify_(self) -> None:
        if self.after_copies if self.bytes else self.announces_only:
            raise VerifyException("'announces_only' needs 'bytes', and 'after_copies' cannot have them")


@irdl_op_definition
class MbarrierWaitOp(OrderedOp):
    """Waits until the phase with this parity is over. With `from_peers` it then sees what other blocks published."""

    name = "nvgpu_ext.mbarrier_wait"
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
    parity = operand_def(i32)
    from_peers = fields.flag()


@irdl_op_definition
class ScheduleBoundaryOp(_MbarrierOp):
    """Ends a basic block, by a wait that always passes: nobody may arrive on its mbarrier."""

    name = "nvgpu_ext.schedule_boundary"


@irdl_op_definition
class NamedBarrierOp(OrderedOp):
    """Waits until `threads` threads have reached the barrier `id`."""

    name = "nvgpu_ext.barrier"
    id = fields.integer(range(16))
    threads = fields.integer(range(32, 1025, 32))


@irdl_op_definition
class SyncWarpOp(OrderedOp):
    """Waits for the other lanes of the warp."""

    name = "nvgpu_ext.sync_warp"


@irdl_op_definition
class ProxyFenceOp(OrderedOp):
    """Orders this thread's ordinary accesses to shared memory before those of TMA and wgmma."""

    name = "nvgpu_ext.proxy_fence"


@irdl_op_definition
class PdlWaitOp(OrderedOp):
    """griddepcontrol.wait: waits until the earlier kernels of the stream have ended, and their writes are visible."""

    name = "nvgpu_ext.pdl_wait"


@irdl_op_definition
class PdlTriggerOp(OrderedOp):
    """griddepcontrol.launch_dependents: once every block has run this, the stream's next kernel may start."""

    name = "nvgpu_ext.pdl_trigger"


@irdl_op_definition
class SetMaxRegistersOp(OrderedOp):
    """setmaxnreg: a warpgroup gives up or claims registers, to `count` for each thread."""

    name = "nvgpu_ext.set_max_registers"
    count = fields.integer(range(24, 257, 8))
    direction = fields.text(("inc", "dec"))
