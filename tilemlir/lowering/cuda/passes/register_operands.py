"""Makes a wgmma's operand in registers, where threads compute it only for that gemm, as when they dequantise weights.

Through shared memory it would cost a write, a read by each warpgroup, a fence and two barriers in every trip. Only the
left operand can be in registers, so for a right one the loop computes the transpose:

    scf.for ... {                                         scf.for ... {
      tile.parallel { make %w }  // shared          ->      tile.parallel { make %w }  // a fragment
      tile.gemm %a, %w, %c {transpose_b} }                  tile.gemm %w, %a, %c_swapped {transpose_b} }
                                                          tile.parallel (%i, %j) { %c[%i, %j] = %c_swapped[%j, %i] }
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, overwrites, point_dims, users
from tilemlir.analysis.copies import CopyAnalysis
from tilemlir.analysis.gemms import gemm_facts
from tilemlir.analysis.structure import block_of, engine_of, in_order, owner_of
from tilemlir.dialects.tile import (
    AllocOp,
    BufType,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    buf_type,
)
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import GLOBAL, Direct, Target
from tilemlir.targets.nvidia_layouts import accumulator_registers
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.place.warp_grids import plan_gemms
from tilemlir.transforms.views import derived_name, retype

_MOST_REGISTERS = 160
"""For the operand and the accumulator together."""


class RegisterOperands(LaunchPass):
    """Makes an operand that threads compute for one wgmma in registers, and swaps the operands if it must."""

    name = "tile-register-operands"
    FAMILY = "cuda"
    AFTER = "tile-split-live-ranges"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        if len(gemms := ops_of(launch, GemmOp)) != 1 or ops_of(launch, ThreadsOp):
            return
        if type(gemm := gemms[0]) is not GemmOp or not isinstance(gemm.parent_op(), scf.ForOp) or gemm.a is gemm.b:
            return
        for side in (0, 1):
            if _is_computed(gemm.operands[side], gemm, launch, target) and _would_stay(side, launch, target):
                _move(side, gemm)
                return


def _is_computed(tile: SSAValue, gemm: GemmOp, launch: LaunchOp, target: Target) -> bool:
    """Whether one loop makes it, point by point, from tiles that wait in shared memory."""
    if not isinstance(tile.owner, AllocOp) or tile.owner.parent is not gemm.parent or buf_type(tile).layout is not None:
        return False
    maker, *others = in_order(block_of(gemm), users(tile))
    if others != [gemm] or not isinstance(maker, ParallelOp) or engine_of(maker) or not overwrites(maker, tile):
        return False
    return not ops_of(maker, EffectOp) and all(
        access.view is tile and isinstance(access.op, StoreOp) and point_dims(access.op, maker) == [0, 1]
        if access.writes or access.root is tile
        else memory_of(access.view) == "shared" and _is_ready(access.root, gemm, launch, target)
        for access in accesses(maker)
    )


def _is_ready(tile: SSAValue, gemm: GemmOp, launch: LaunchOp, target: Target) -> bool:
    """If the threads fill it in each trip, they meet at barriers anyway, and only a shared operand hides that wait."""

    def runs_ahead(op: Operation) -> bool:
        engines = [engine_of(op)] if engine_of(op) else []
        if not engines and isinstance(op, CopyOp) and op.is_load:
            facts, routes = CopyAnalysis(launch).facts(op), target.routes[GLOBAL, "shared"]
            engines = [route.engine for route in routes if isinstance(route, Direct) and route.rule(facts) is None]
        return any(target.engines[name].asynchronous for name in engines)

    inside = (op for op in users(tile) if block_of(gemm).is_ancestor(op))
    return all(runs_ahead(op) for op in inside if any(use.writes and use.root is tile for use in accesses(op)))


def _would_stay(side: int, launch: LaunchOp, target: Target) -> bool:
    """Asks tile-place's planner, about a copy. Warpgroups that split columns would pass it through memory again."""
    if target.matrix_units[0].engine != "wgmma":
        return False
    trial = launch.clone()
    (gemm,) = ops_of(trial, GemmOp)
    stays = False
    if _move(side, gemm) and (plan := plan_gemms(trial, facts := gemm_facts(trial), target)):
        unit, each, size = plan.grids[gemm].units[gemm], facts[gemm], buf_type(gemm.a).element_bytes
        registers = each.m * (each.n + each.k * size // 4) // plan.workers
        stays = (
            unit.engine == "wgmma"
            and unit.takes_fragment(size, each.transpose_a)
            and gemm in plan.fed_in_place
            and registers <= min(_MOST_REGISTERS, accumulator_registers(plan.workers))
        )
    trial.erase(safe_erase=False)
    return stays


def _move(side: int, gemm: GemmOp) -> bool:
    if moves := memory_of(gemm.operands[1 - side]) == "shared" and (side == 0 or _swap(gemm)):
        retype(gemm.a, buf_type(gemm.a).with_scope("fragment"))
    return moves


def _swap(gemm: GemmOp) -> bool:
    """It can, if the accumulator is only filled before the loop, and only this gemm uses it there."""
    (m, n, _), result, loop = gemm.mnk, gemm.c, owner_of(block_of(gemm))
    if not isinstance(result.owner, AllocOp) or loop.parent is None or result.owner.parent is not loop.parent:
        return False
    uses = in_order(loop.parent, users(result))
    fills = uses[: uses.index(loop)]
    if any(op is not gemm and loop.is_ancestor(op) for op in users(result)) or not all(
        isinstance(op, FillOp) and op.dest is result for op in fills
    ):
        return False
    kind = BufType((n, m), buf_type(result).element_type, "fragment")
    swapped = Builder.before(uses[0]).alloc(kind, derived_name(result, "swapped"))
    for fill in fills:
        fill.operands[1] = swapped
    gemm.operands = [gemm.b, gemm.a, swapped, *gemm.operands[3:]]
    gemm.transpose_a, gemm.transpose_b = not gemm.transpose_b, not gemm.transpose_a
    b = Builder.after(loop)
    with b.parallel((m, n)) as (i, j):
        b.add(StoreOp(b.result(LoadOp(swapped, [j, i])), result, [i, j]))
    return True
