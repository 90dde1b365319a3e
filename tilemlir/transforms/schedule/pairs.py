"""Pairs neighbouring blocks that stream the same tile, so that each loads half of it for both.

Larger clusters are not used, since they do not cover every SM. On an H100, pairing saves traffic but no time: the
128x256 GEMM is within 2% either way, and a 128x128 one is up to 9% slower. So only large tiles are shared unasked.
"""

from __future__ import annotations

import math

from xdsl.dialects import scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, root_of, users
from tilemlir.analysis.memory import fits_apart
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import control_operands, dependencies
from tilemlir.analysis.structure import enclosing_loops, engine_of, engines_under, statements
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import AllocOp, CopyOp, GemmOp, LaunchOp, buf_type, marks
from tilemlir.targets.description import Finish, Target
from tilemlir.transforms.schedule.block_order import uneven_dim

# On an H100, pairs that share 32 KiB in a trip are as fast as lone blocks; with 16 KiB they are up to 9% slower.
_WORTH_SHARING = 32 * 1024


def pair_blocks(launch: LaunchOp, target: Target) -> None:
    hint = launch.cluster.value.data if isinstance(launch.cluster, IntegerAttr) else None
    if not (engines := {name: engine for name, engine in target.engines.items() if engine.multicast_rows}):
        if hint not in (None, 1):
            remark(launch, f"the hint cluster = {hint} is ignored, since {target.name} has no multicast")
        return
    if marks.JOINT.is_on(launch):
        if hint not in (None, 2):
            remark(launch, f"blocks run in clusters of 2, not {hint}: two blocks share each gemm")
        return
    loads = [op for op in statements(launch) if isinstance(op, CopyOp) and engine_of(op) in engines]
    dim, shared = _best_dim(launch, [load for load in loads if _can_share(load, loads, target)])
    operands = [load for load in shared if any(isinstance(op, GemmOp) for op in users(load.dest))]
    if hint is None and _bytes(operands) < _WORTH_SHARING:
        return
    objection = _objection(launch, target) or (None if hint is None or hint > 1 else "that is the least")
    if objection is None and shared:
        marks.PAIRED.set(launch, dim)
        for load in shared:
            marks.MULTICAST.set(load, True)
        size, objection = 2, "larger ones would leave cores without a persistent block"
    else:
        size = math.prod(launch.cluster_shape)
    if hint is not None and hint != size:
        reason = objection or "no loop streams a tile that neighbouring blocks could share"
        remark(launch, f"blocks run in clusters of {size}, not {hint}: {reason}")


def _bytes(loads: list[CopyOp]) -> int:
    return sum(buf_type(load.dest).size_in_bytes for load in loads)


def _objection(launch: LaunchOp, target: Target) -> str | None:
    if launch.cluster_shape:
        return "the launch has 'cluster_dims'"
    if any(
        target.engines[name].finish is Finish.TOKEN and not target.engines[name].multicast_rows
        for name in engines_under(launch)
    ):
        return "some of its loads cannot be multicast"
    if uneven_dim(launch) is not None:
        return "neighbouring blocks make different numbers of trips"
    if not marks.RESIDENT.is_on(launch):
        return "its blocks are not persistent"
    return None if fits_apart(launch, target) else "their streamed tiles share bytes with others"


def _can_share(load: CopyOp, loads: list[CopyOp], target: Target) -> bool:
    """The partner's writes then need no order but that of this loop's own ring."""
    loop, tile, alloc = load.parent_op(), buf_type(load.dest), root_of(load.dest).owner
    if not isinstance(loop, scf.ForOp) or marks.STAGE.is_on(load) or not is_whole(load.dest):
        return False
    if any(loop.is_ancestor(other) and other.parent is not load.parent for other in loads):
        return False
    if not isinstance(alloc, AllocOp) or alloc.parent is not load.parent or marks.EXPOSED.is_on(alloc):
        return False
    others = (access for op in users(load.dest) if op is not load for access in accesses(op))
    if any(access.writes and access.root is load.dest for access in others):
        return False
    return tile.rank == 2 and tile.shape[0] % (2 * target.engines[engine_of(load)].multicast_rows) == 0


def _best_dim(launch: LaunchOp, loads: list[CopyOp]) -> tuple[int, list[CopyOp]]:
    """The dimension of the grid along which the most bytes are loaded alike, in the deepest loops."""
    ranges = Ranges(launch)
    inputs: dict[CopyOp, set[SSAValue]] = {
        load: dependencies([*load.offsets, *control_operands(load)])
        for load in loads
        if ranges.most_trips(enclosing_loops(load)[0]) > 1
    }
    alike = {
        coordinate.index: [load for load, needed in inputs.items() if coordinate not in needed]
        for coordinate, size in zip(launch.block_ids, launch.grid, strict=True)
        if ranges[size].high > 1
    }

    def saving(dim: int) -> tuple[int, int, int]:
        depth = max((len(enclosing_loops(load)) for load in alike[dim]), default=0)
        return depth, _bytes([load for load in alike[dim] if len(enclosing_loops(load)) == depth]), dim

    best = max(alike, key=saving, default=0)
    return best, alike.get(best, [])
