"""Decides the memory of each tile and the engine of each op, and adds the hidden tiles and hops that follow.

%a = tile.alloc : <64x64xf16, shared>      %a = tile.alloc : <64x64xf16, l1>
tile.copy %A[%m, %k] to %a             ->  tile.copy %A[%m, %k] to %a {tile.engine = "cube.mte2"}
tile.gemm %a, ...                          tile.copy %a to %a_l0a {tile.engine = "cube.mte1"}
                                           tile.gemm %a_l0a, ... {tile.engine = "cube.m"}
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, memory_of, root_of, users, written_memrefs
from tilemlir.analysis.copies import lies_as_accumulator
from tilemlir.analysis.gemms import gemm_facts, unit_of
from tilemlir.analysis.loops import is_normal
from tilemlir.analysis.memory import live_allocations, positions
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engine_of, statements
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.tile import (
    PORTABLE_SCOPES,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ScaledGemmOp,
    StoreOp,
    buf_type,
    constant_int,
    marks,
)
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase
from tilemlir.transforms.copies import CopyRouter
from tilemlir.transforms.place.accumulators import place_accumulators
from tilemlir.transforms.place.operands import (
    choose_unit,
    feed_operands,
    keeps_fragment,
    loads_in_place,
    reads_in_place,
    widen_operands,
)
from tilemlir.transforms.place.warp_grids import GemmPlan, plan_gemms
from tilemlir.transforms.scales import expand, feed_scales
from tilemlir.transforms.views import allocs, derived_name, privatise_views, retype


class Place(LaunchPass):
    name = "tile-place"
    AFTER = "tile-split-live-ranges"

    def run(self, launch: LaunchOp, target: Target) -> None:
        _check_supported(launch, target)
        plan = _choose_units(launch, target)
        column_steps = _column_steps(launch, plan)
        swapped = [op for op in ops_of(launch, CopyOp) if plan and op.is_store and plan.lies_swapped(op.source)]
        clean(launch)
        settled = place_accumulators(launch, target)
        for alloc in allocs(launch):
            if alloc.result.type.scope in PORTABLE_SCOPES and alloc not in settled:
                retype(alloc.result, alloc.result.type.with_scope(_home(alloc.result, plan, target, Ranges(launch))))
        for gemm in ops_of(launch, GemmOp):
            feed_operands(gemm, launch, plan, target)
        for gemm in ops_of(launch, ScaledGemmOp):
            if unit_of(gemm, target).scales:
                feed_scales(gemm, gemm_facts(launch)[gemm], target)
        _stage_fills(launch, target)
        _route_copies(launch, target, column_steps, swapped)
        written = written_memrefs(launch)
        for op in statements(launch):
            if not engine_of(op) and (engine := _engine(op, written, target)):
                marks.ENGINE.set(op, engine)
        privatise_views(launch)


def _choose_units(launch: LaunchOp, target: Target) -> GemmPlan | None:
    for gemm in ops_of(launch, GemmOp):
        widen_operands(gemm, target)
    gemms = {gemm: facts for gemm, facts in gemm_facts(launch).items() if not engine_of(gemm)}
    plan = plan_gemms(launch, gemms, target)
    for gemm in ops_of(launch, ScaledGemmOp):
        if gemm in gemms and (plan is None or gemm not in plan.grids or plan.grids[gemm].units[gemm].scales is None):
            expand(gemm, "its accumulator cannot go to a matrix unit that takes them")
            return _choose_units(launch, target)
    if plan:
        marks.WORKERS.set(launch, plan.workers)
    for gemm in gemms:
        choose_unit(gemm, gemms, plan, target)
    return plan


def _column_steps(launch: LaunchOp, plan: GemmPlan | None) -> dict[Operation, int]:
    """For each use of an accumulator: the width of its narrowest slice in which every worker has a share."""
    steps: dict[Operation, int] = {}
    for gemm, grid in plan.grids.items() if plan else ():
        outer, place = grid.layout.digits(1)[0]
        steps |= dict.fromkeys(users(root_of(gemm.c)), place * outer.extent if outer.worker else place)
    return steps


def _check_supported(launch: LaunchOp, target: Target) -> None:
    for loop in ops_of(launch, scf.WhileOp):
        if not is_normal(loop):
            raise CompileError("this scf.while works in both of its regions; run tile-normalise-loops first", loop)
    for alloc in allocs(launch):
        if (scope := alloc.result.type.scope) not in (*PORTABLE_SCOPES, *target.memories):
            scopes = ", ".join(dict.fromkeys((*PORTABLE_SCOPES, *target.memories)))
            raise CompileError(f"{target.name} has no scope '{scope}'; its scopes are {scopes}", alloc)
    for access in accesses(launch):
        if isinstance(access.op, CopyOp) and access.op.memref is not None:
            _check_pinned_window(access.op, target)


def _check_pinned_window(copy: CopyOp, target: Target) -> None:
    """A portable tile would go through scratch. One that names its memory asks for that memory's own copy."""
    tile = buf_type(root_of(copy.tile))
    if tile.scope in PORTABLE_SCOPES or tile.scope not in target.elementwise_scope.values():
        return
    columns = [constant_int(offset) for dim, offset in slice_offsets(copy.tile) if dim == tile.rank - 1]
    start, alignment = sum(filter(None, columns)) * tile.element_bytes, target.memories[tile.scope].alignment
    if None not in columns and start % alignment:
        raise CompileError(
            f"{name_of(copy.tile)} starts {start} bytes into a row of {name_of(root_of(copy.tile))}, but a copy "
            f"between {tile.scope} and a memref must start on a multiple of {alignment}",
            copy,
            ["with the scope 'shared', the compiler copies through a scratch tile instead"],
        )


def _home(tile: SSAValue, plan: GemmPlan | None, target: Target, ranges: Ranges) -> str:
    """A tile that is only copied into and multiplied lies where the matrix unit is fed from."""

    def is_operand_use(op: Operation) -> bool:
        if isinstance(op, GemmOp):
            is_operand = root_of(op.c) is not tile and not keeps_fragment(op, tile, plan, target)
            return is_operand and reads_in_place(op, tile, target, ranges)
        if not isinstance(op, CopyOp) or root_of(op.source) is tile:
            return False
        return is_whole(op.dest) or (op.is_load and loads_in_place(op.dest, target, ranges))

    uses = users(tile)
    if any(isinstance(op, GemmOp) for op in uses) and all(map(is_operand_use, uses)) and buf_type(tile).rank == 2:
        return target.operand_scope
    return target.elementwise_scope[buf_type(tile).scope]


def _stage_fills(launch: LaunchOp, target: Target) -> None:
    """An operand's memory that has no fill of its own takes the value from the memory that feeds it."""
    scope = target.operand_scope
    fed = {memory for unit in target.matrix_units for memory in unit.scopes[:2]} - set(target.fill_engines)
    for op in statements(launch):
        if isinstance(op, FillOp) and scope in target.fill_engines and memory_of(op.dest) in fed:
            b, dest = Builder.before(op), op.dest
            staged = b.alloc(buf_type(dest).with_scope(scope).with_layout(None), derived_name(dest, scope))
            b.add(FillOp(op.value, staged))
            b.add(CopyOp(staged, dest))
            erase(op)


def _route_copies(launch: LaunchOp, target: Target, column_steps: dict[Operation, int], swapped: list[CopyOp]) -> None:
    router, spans = CopyRouter(launch, target), positions(launch)
    neighbours = live_allocations(launch, target).get(target.operand_scope, [])
    capacity = target.memories[target.operand_scope].capacity or 0
    for op in statements(launch):
        if isinstance(op, CopyOp) and not engine_of(op):
            live = sum(tile.slot_bytes for tile in neighbours if tile.first <= spans[op].start <= tile.last)
            # A fragment that only lies like an accumulator cannot be sliced. Routing an earlier copy can make one.
            is_whole_only = op in swapped and not lies_as_accumulator(op.source)
            router.place(op, capacity - live, op.extents[-1] if is_whole_only else column_steps.get(op, 1))


def _engine(op: Operation, written: set[SSAValue], target: Target) -> str | None:
    views = [access.view for access in accesses(op)]
    if not (views or isinstance(op, ThreadsOp) or ops_of(op, EffectOp)) or (
        isinstance(op, LoadOp) and memory_of(op.source) == GLOBAL and op.source not in written
    ):
        return None
    if isinstance(op, FillOp) and memory_of(op.dest) in target.fill_engines:
        return target.fill_engines[memory_of(op.dest)]
    reach = dict.fromkeys(target.elementwise_scope.values())
    for view in views:
        if memory_of(view) not in (*reach, GLOBAL):
            raise CompileError(
                f"{op.name} cannot reach {name_of(view)} in {memory_of(view)}; on {target.name} it works on "
                f"{' and '.join(reach)}, so copy the tile there or give it a portable scope",
                op,
            )
    return target.scalar_engine if isinstance(op, LoadOp | StoreOp | EffectOp) else target.elementwise_engine
