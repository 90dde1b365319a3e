"""What blocks of one cluster do to each other. A `rank` is a block's number in its cluster."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import i1, i32
from xdsl.irdl import irdl_op_definition, operand_def, result_def

from tilemlir.dialects.nvgpu_ext.base import MbarriersType, OrderedOp, PureOp, check_result
from tilemlir.dialects.tile import BufType, fields


@irdl_op_definition
class RankOp(PureOp):
    """The block's number in its cluster."""

    name = "nvgpu_ext.cluster_rank"
    result = result_def(i32)


@irdl_op_definition
class LeadsOp(PureOp):
    """Whether the block is the first of its pair, which issues the gemms of both."""

    name = "nvgpu_ext.leads_pair"
    result = result_def(i1)


@irdl_op_definition
class ClusterSyncOp(OrderedOp):
    """Every thread of the cluster waits for the others, and then sees the mbarriers that they have initialised."""

    name = "nvgpu_ext.cluster_sync"


@irdl_op_definition
class PeerOp(PureOp):
    """Another block's copy of a shared tile, for `read`, `write`, `load_vector` and `store_vector`."""

    name = "nvgpu_ext.peer"
    SHARED: ClassVar = ("tile",)
    tile = operand_def(BufType)
    rank = operand_def(i32)
    result = result_def(BufType)

    def verify_(self) -> None:
        super().verify_()
        check_result(self, self.tile.type)


@irdl_op_definition
class PeerArriveOp(OrderedOp):
    """Arrives on a block's mbarrier. Only with `publishes` does that block then see this one's writes."""

    name = "nvgpu_ext.peer_arrive"
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
    rank = operand_def(i32)
    publishes = fields.flag()


@irdl_op_definition
class PeerCommitOp(OrderedOp):
    """A `tmem_commit` that arrives on a block's mbarrier."""

    name = "nvgpu_ext.peer_commit"
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
    rank = operand_def(i32)


CLUSTER_OPS = (RankOp, LeadsOp, ClusterSyncOp, PeerOp, PeerArriveOp, PeerCommitOp)
