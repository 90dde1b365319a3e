"""Lowers the signals between the blocks of a cluster: a slot that is freed for a pair, and the user's barrier."""

from __future__ import annotations

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Operation

from tilemlir.analysis.structure import block_of, owner_of, statements
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.clusters import ClusterBarrierOp, PairingOp, SpareOp
from tilemlir.dialects.tile.sync import AdvanceOp, ChannelOp, PhaseOp, PositionOp, SignalOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.cuda.select.places import Block, Site
from tilemlir.targets.nvidia_layouts import WARP
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.rewriting import lowers
from tilemlir.transforms.schedule.joint_gemms import leaves_a_trace

BARRIER_SLOTS = 2
"""A block that has passed one barrier may arrive at the next while a slower block still waits for the first."""


def _pairing(op: Operation) -> PairingOp | None:
    while not isinstance(op, LaunchOp):
        if pairing := next((other for other in block_of(op).ops if isinstance(other, PairingOp)), None):
            return pairing
        op = owner_of(block_of(op))
    return None


def is_paired(op: Operation, b: Builder) -> Int:
    """Whether the block has a partner where `op` stands."""
    return b.true ^ 1 if (pairing := _pairing(op)) is None else b.wrap(pairing.paired)


def signal_both(op: SignalOp, site: Site) -> None:
    """A block with no partner signals itself twice, so that the count of arrivals is always the same."""
    b, receiver, role, barriers = site.b, site.rank.value, site.role, site.block.barriers[op.channel]
    if (pairing := _pairing(op)) is not None:
        outer = Site(site.block, pairing, site.rewriter)
        other = outer.rank ^ 1 if role == "issuer" else outer.thread % WARP
        receiver = outer.b.select(outer.b.wrap(pairing.paired), other.value, outer.rank.value)
        receiver = outer.b.result(nv.KeepOp(receiver, result=i32), "receiver")
    if role == "issuer":
        slot = site.position(op).value
        b.add(nv.TmemCommitOp(barriers, slot))
        b.add(nv.PeerCommitOp(barriers, slot, receiver))
        return
    with b.when((site.thread % WARP < 2).named("signals")):
        b.add(nv.PeerArriveOp(barriers, site.position(op).value, receiver))


def is_joint(channel: ChannelOp, block: Block) -> bool:
    """Whether one end of it is an issuer that serves both blocks. Only the leader's mbarriers then lead to that end."""
    return block.leads is not None and "issuer" in (channel.source, channel.dest)


def signal_jointly(op: SignalOp, site: Site) -> None:
    b, barriers = site.b, site.block.barriers[op.channel]
    if site.role == "issuer":
        b.add(nv.TmemCommitOp(barriers, site.position(op).value, multicast=True))
        return
    with b.when(b.wrap(b.result(nv.ElectOp(result=i1))) if site.role == "consumer" else b.true):
        b.add(nv.PeerArriveOp(barriers, site.position(op).value, site.zero.value))


def idle_spares(launch: LaunchOp) -> None:
    """A spare block keeps every signal and wait, and skips only what could be seen from outside."""
    for spare in ops_of(launch, SpareOp):
        for op in [op for op in statements(owner_of(block_of(spare))) if leaves_a_trace(op)]:
            b = Builder.before(op)
            with b.when((b.wrap(spare.is_spare) ^ 1).named("is_real")):
                b.add(block_of(op).detach_op(op))
        erase(spare)


@lowers(ClusterBarrierOp)
def lower_cluster_barrier(op: ClusterBarrierOp, site: Site) -> None:
    """On mbarriers, since the hardware's own cluster barrier would wait for the producer warp too."""
    b, lane, barriers, ring = site.b, site.thread % WARP, site.block.barriers["cluster"], site.block.rings["cluster"]
    slot = b.result(PositionOp(ring, result=i32))
    b.add(nv.SyncWarpOp())
    with b.when((lane < site.block.cluster_size).named("arrives")):
        b.add(nv.PeerArriveOp(barriers, slot, lane.value, publishes=True))
    b.add(nv.MbarrierWaitOp(barriers, slot, b.result(PhaseOp(ring, result=i32)), from_peers=True))
    b.add(AdvanceOp(ring))
