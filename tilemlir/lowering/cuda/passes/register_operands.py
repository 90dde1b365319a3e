"""Makes a wgmma's operand in registers, where threads compute it only for that gemm, as when they dequantise weights.

Through shared memory it would cost a write, a read by each warpgroup, a fence and two barriers in every trip. Only the
left operand can be in registers, so for a right one the loop computes the transpose:

    scf.for ... {                                         scf.for ... {
      tile.parallel { make %w }  // shared          ->      tile.parallel { make %w }  // a fragment
      tile.gemm %a, %w, %c {transpose_b} }                  tile.gemm %w, %a, %c_t {transpose_b} }
                                                          tile.parallel (%i, %j) { %c[%i, %j] = %c_t[%j, %i] }
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, overwrites, point_dims, users
from tilemlir.analysis.gemms import gemm_facts
from tilemlir.analysis.structure import block_of, engine_of, in_order
from tilemlir.dialects.tile import AllocOp, BufType, FillOp, GemmOp, LaunchOp, LoadOp, ParallelOp, StoreOp, buf_type
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import GemmFacts, Target
from tilemlir.targets.nvidia_layouts import WARPGROUP
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.views import derived_name, retype

_BAND_ROWS = 64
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
        (gemm,), loop = gemms, gemms[0].parent_op()
        if type(gemm) is not GemmOp or not isinstance(loop, scf.ForOp):
            return
        facts = gemm_facts(launch)[gemm]
        if (_is_computed(gemm.a, gemm) and _takes_left(facts, gemm.a, gemm.b, launch, target)) or (
            _is_computed(gemm.b, gemm)
            and _takes_left(facts.swapped(), gemm.b, gemm.a, launch, target)
            and _swap(gemm, loop)
        ):
            retype(gemm.a, buf_type(gemm.a).with_scope("fragment"))


def _is_computed(tile: SSAValue, gemm: GemmOp) -> bool:
    """Whether one loop makes it, point by point, from tiles in shared memory."""
    if not isinstance(tile.owner, AllocOp) or tile.owner.parent is not gemm.parent or buf_type(tile).layout is not None:
        return False
    maker, *others = in_order(block_of(gemm), users(tile))
    if others != [gemm] or not isinstance(maker, ParallelOp) or engine_of(maker) or not overwrites(maker, tile):
        return False
    return not ops_of(maker, EffectOp) and all(
        access.view is tile and isinstance(access.op, StoreOp) and point_dims(access.op, maker) == [0, 1]
        if access.writes or access.root is tile
        else memory_of(access.view) == "shared"
        for access in accesses(maker)
    )


def _takes_left(facts: GemmFacts, left: SSAValue, right: SSAValue, launch: LaunchOp, target: Target) -> bool:
    """Each warpgroup needs rows of its own, or they would all compute the same operand."""
    unit, size = target.matrix_units[0], buf_type(left).element_bytes
    if unit.engine != "wgmma" or unit.rule(facts) or not unit.takes_fragment(size, facts.transpose_a):
        return False
    asked = launch.threads.value.data // WARPGROUP if isinstance(launch.threads, IntegerAttr) else facts.m // _BAND_ROWS
    groups = min(max(asked, 1), 2)
    registers = facts.m * (facts.n + facts.k * size // 4) // (groups * WARPGROUP)
    return memory_of(right) == "shared" and facts.m % (groups * _BAND_ROWS) == 0 and registers <= _MOST_REGISTERS


def _swap(gemm: GemmOp, loop: scf.ForOp) -> bool:
    """It can, if the accumulator is only filled before the loop, and only this gemm uses it there."""
    (m, n, _), result = gemm.mnk, gemm.c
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
