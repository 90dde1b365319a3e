"""Prepares a launch with `cluster_dims`, so that later passes can treat what peers do as the block's own accesses."""

from __future__ import annotations

import math

from xdsl.dialects import cf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.structure import ancestor_in, statements
from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects.tile import AllocOp, BufType, CopyOp, LaunchOp, buf_type, marks
from tilemlir.dialects.tile.clusters import ClusterBarrierOp, ClusterRankOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import derived_name


def open_clusters(launch: LaunchOp, target: Target) -> None:
    blocks = math.prod(launch.cluster_shape)
    if blocks > target.most_cluster_blocks:
        most = target.most_cluster_blocks
        limit = f"has at most {most} blocks in a cluster" if most > 1 else "has no clusters"
        raise CompileError(f"'cluster_dims' asks for clusters of {blocks} blocks, but {target.name} {limit}", launch)
    for op in ops_of(launch, ClusterRankOp):
        _compute_rank(op, launch)
    copies = [op for op in statements(launch) if isinstance(op, CopyOp) and op.peer_view is not None]
    barriers = [op for op in statements(launch) if isinstance(op, ClusterBarrierOp)]
    if blocks == 1:  # the only peer is the block itself
        if (copies or barriers) and launch.cluster is not None:
            remark(launch, "each block is its own cluster here: 'cluster' only shares loads; use 'cluster_dims'")
        launch.cluster_dims = None
        for copy in copies:
            Builder.before(copy).add(CopyOp(copy.source, copy.dest))
            erase(copy)
        for barrier in barriers:
            erase(barrier)
        return
    _assert_whole_clusters(launch)
    exposed = dict.fromkeys(root_of(copy.peer_view) for copy in copies if copy.peer_view is not None)
    for tile in exposed:
        _expose(tile, launch)
    if copies and not _ends_in_barrier(launch, copies[-1]):  # a block must not exit while a peer can still reach it
        barriers.append(Builder.at_end(launch.body.block, copies[-1]).add(ClusterBarrierOp()))
    for barrier in barriers:
        barrier.operands = list(exposed)
        marks.ENGINE.set(barrier, target.elementwise_engine)
    for copy in copies:
        _through_registers(copy)


def _compute_rank(op: ClusterRankOp, launch: LaunchOp) -> None:
    b = Builder.before(op)
    rank = b.wrap(0)
    for coordinate, extent in reversed(list(zip(launch.block_ids, launch.cluster_shape, strict=False))):
        rank = rank * extent + b.wrap(coordinate) % extent
    op.result.replace_all_uses_with(rank.named(op.result.name_hint or "rank").value)
    erase(op)


def _assert_whole_clusters(launch: LaunchOp) -> None:
    b = Builder.before(launch)
    for dim, (size, extent) in enumerate(zip(launch.grid, launch.cluster_shape, strict=True)):
        if (whole := (b.wrap(size).max(0) % extent).eq(0)).known != 1:
            b.add(cf.AssertOp(whole.value, launch.whole_clusters_rule(dim)))


def _expose(tile: SSAValue, launch: LaunchOp) -> None:
    """It keeps one address for the whole launch, since a peer may be at any other point between two barriers."""
    alloc = tile.owner
    assert isinstance(alloc, AllocOp)
    Rewriter.insert_op(launch.body.block.detach_op(alloc), InsertPoint.at_start(launch.body.block))
    marks.EXPOSED.set(alloc, True)


def _ends_in_barrier(launch: LaunchOp, last_copy: CopyOp) -> bool:
    op: Operation | None = ancestor_in(launch.body.block, last_copy)
    while op is not None and not isinstance(op, ClusterBarrierOp):
        op = op.next_op
    return op is not None


def _through_registers(copy: CopyOp) -> None:
    """No pass then needs to reroute the peer's side, whatever the block's own tile becomes."""
    b, reads_peer = Builder.before(copy), copy.peer == "source"
    theirs = copy.source if reads_peer else copy.dest
    held = b.alloc(
        BufType(buf_type(theirs).shape, buf_type(theirs).element_type, "fragment"), derived_name(theirs, "held")
    )
    if reads_peer:
        Builder.after(copy).add(CopyOp(held, copy.dest))
    else:
        b.add(CopyOp(copy.source, held))
    copy.operands[1 if reads_peer else 0] = held
