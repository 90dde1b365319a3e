"""Decides buffers, stages, persistence and block order. It only annotates; tile-pipeline acts on that.

%a = tile.alloc                                            %a = tile.alloc {tile.versions = 3}
tile.copy %A[%m, %k] to %a  // by cp.async, in a loop  ->  tile.copy ... {tile.stage = 0, tile.order = 1}
tile.gemm %a, ...                                          tile.gemm ... {tile.stage = 2, tile.order = 0}
"""

from __future__ import annotations

from xdsl.dialects import scf

from tilemlir.analysis.accesses import written_memrefs
from tilemlir.analysis.costs import timings_of
from tilemlir.analysis.memory import buffer_count, extent, live_allocations, pack
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.registers import peak_registers
from tilemlir.analysis.structure import roles_of
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import GemmOp, LaunchOp, marks
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.schedule.block_order import is_ragged, order_blocks
from tilemlir.transforms.schedule.cross_core import plan_cross_core_pipelines
from tilemlir.transforms.schedule.joint_gemms import join_gemms
from tilemlir.transforms.schedule.multi_buffering import choose_buffer_counts, fits_at_all
from tilemlir.transforms.schedule.pairs import pair_blocks
from tilemlir.transforms.schedule.stages import marked_body, plan_block_prefetch, plan_prefetch, plan_rotation, unmark

_WORKERS_PER_CORE = 1024


class Schedule(LaunchPass):
    name = "tile-schedule"
    AFTER = "tile-infer-layout"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        # With a role that runs ahead, the next block's loads overlap this one's last steps.
        persistent = not target.schedules_blocks or len(roles_of(launch, target)) > 1
        persistent &= any(Ranges(launch)[size].high > 1 for size in launch.grid)
        persistent &= not launch.cluster_shape  # how many clusters fit at once depends on the card
        loops = ops_of(launch, scf.ForOp)
        too_large = {}
        for loop in loops if marks.RESTRAINT.of(launch) < marks.NO_ROTATION else ():
            if plan_rotation(loop, target) and (lacking := _lacking(launch, target)):
                too_large[loop] = lacking
                unmark(loop)
        if timings := timings_of(target):
            plan_cross_core_pipelines(launch, loops, target, timings, persistent)
        for loop, lacking in too_large.items():
            if not any(stage for _, stage in marked_body(loop)):
                remark(loop, f"the trips of this loop do not overlap their gemms, since that needs more {lacking}")
        has_gemm = any(isinstance(op, GemmOp) for op in launch.walk())
        order_blocks(launch, loops, has_gemm)
        # The chip gives each next block to the core that is free first.
        dealt_by_chip = target.schedules_blocks and is_ragged(launch, loops)
        for each in filter(None, (launch, join_gemms(launch, target))):
            _plan_loads(each, target, persistent and (marks.JOINT.is_on(each) or not dealt_by_chip), has_gemm)


def _plan_loads(launch: LaunchOp, target: Target, persistent: bool, has_gemm: bool) -> None:
    choose_buffer_counts(launch, target, persistent)
    written = written_memrefs(launch)
    for loop in ops_of(launch, scf.ForOp):
        plan_prefetch(loop, written, target)
    if persistent:
        plan_block_prefetch(launch, written, target)
        marks.RESIDENT.set(launch, _resident_blocks(launch, target, has_gemm))
    pair_blocks(launch, target)


def _lacking(launch: LaunchOp, target: Target) -> str | None:
    """What there is too little of for the stages as they stand."""
    if not fits_at_all(launch, target):
        return "memory"
    crowded = target.workers and peak_registers(launch) > target.workers.registers(marks.WORKERS.of(launch))
    return "registers" if crowded else None


def _resident_blocks(launch: LaunchOp, target: Target, has_gemm: bool) -> int:
    if not target.schedules_blocks or marks.JOINT.is_on(launch):
        return 1
    # Accumulators take the registers of about three times as many workers.
    blocks = _WORKERS_PER_CORE // (marks.WORKERS.of(launch, 1) * (3 if has_gemm else 1) + 32)
    for scope, tiles in live_allocations(launch, target).items():
        needed = extent(pack(tiles, {tile.alloc: buffer_count(tile.alloc) for tile in tiles}, thrifty=False))
        blocks = min(blocks, (target.memories[scope].capacity or 0) // (needed + 2048))
    return max(blocks, 1)
