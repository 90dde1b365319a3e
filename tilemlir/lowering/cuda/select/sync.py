"""Lowers signals and waits to mbarriers, and commits, group waits, barriers and fences to their instructions."""

from __future__ import annotations

from xdsl.dialects.builtin import i1, i32

from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import marks
from tilemlir.dialects.tile.sync import AwaitOp, BarrierOp, CommitOp, FenceOp, PhaseOp, PositionOp, SignalOp, WaitOp
from tilemlir.lowering.cuda.select.clusters import is_joint, signal_both, signal_jointly
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.transforms.rewriting import lowers


@lowers(SignalOp)
def lower_signal(op: SignalOp, site: Site) -> None:
    if marks.ENGINE.is_on(op) and site.block.producers == 1:  # its copies have arrived for it
        return
    b, role, barriers = site.b, site.role, site.block.barriers[op.channel]
    if role == "consumer" and op not in site.block.priming:  # one lane arrives for its warp
        b.add(nv.SyncWarpOp())
    if is_joint(op.declaration, site.block):
        signal_jointly(op, site)
    elif marks.MULTICAST.is_on(op.declaration):
        signal_both(op, site)
    elif role == "issuer":
        b.add(nv.TmemCommitOp(barriers, site.position(op).value))
    else:
        with b.when(b.wrap(b.result(nv.ElectOp(result=i1))) if role == "consumer" else b.true):
            b.add(nv.MbarrierArriveOp(barriers, site.position(op).value, after_copies=op in site.block.after_copies))


@lowers(WaitOp)
def lower_wait(op: WaitOp, site: Site) -> None:
    b, slot = site.b, site.position(op)
    parity = b.result(PhaseOp(op.ring, result=i32))
    if op.ahead:  # a slot before the counter's own is in the next lap
        laps = slot < b.result(PositionOp(op.ring, result=i32))
        parity = b.select(laps, (b.wrap(parity) ^ 1).value, parity)
    b.add(nv.MbarrierWaitOp(site.block.barriers[op.channel], slot.value, parity))
    if op.channel in site.block.fenced:
        b.add(nv.ProxyFenceOp())


@lowers(CommitOp, AwaitOp)
def lower_group(op: CommitOp | AwaitOp, site: Site) -> None:
    b, queue = site.b, op.engine
    if op in site.block.ends_overlap:
        b.add(nv.ScheduleBoundaryOp(site.block.barriers["idle"], site.zero.value))
    with b.when(site.thread.eq(0) if queue == "tma_store" else b.true):
        if isinstance(op, CommitOp):
            b.add(nv.CommitGroupOp(queue=queue))
        else:
            b.add(nv.WaitGroupOp(queue=queue, pending=op.pending, landed=op.landed))
    if op in site.block.ends_block:
        b.add(nv.ScheduleBoundaryOp(site.block.barriers["idle"], site.zero.value))


@lowers(BarrierOp)
def lower_barrier(op: BarrierOp, site: Site) -> None:
    site.b.add(nv.NamedBarrierOp(id=int(site.block.threads > site.block.workers), threads=site.block.workers))


@lowers(FenceOp)
def lower_fence(op: FenceOp, site: Site) -> None:
    site.b.add(nv.ProxyFenceOp())
