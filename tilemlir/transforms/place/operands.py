"""Chooses the unit that runs a gemm, and brings its operands to where that unit takes them."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import f16, f32, i32
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import is_whole, memory_of, root_of, users, view_chain
from tilemlir.analysis.gemms import best_unit, depth_dims, gemms_into, objection_of, unit_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    SliceOp,
    StoreOp,
    buf_type,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.targets.description import GemmFacts, MatrixUnit, Target, round_up
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.copies import copy_into_new
from tilemlir.transforms.place.warp_grids import GemmPlan
from tilemlir.transforms.views import derived_name


def widen_operands(gemm: GemmOp, target: Target) -> None:
    """An f16 holds each value of the floats that a chip may have no instructions for."""
    if (element := element_type_of(gemm.a)) in target.elements:
        return
    remark(gemm, f"the operands of this gemm are converted to f16 first, since {target.name} has no gemm of {element}")
    b = Builder.before(gemm)
    for position, operand in enumerate((gemm.a, gemm.b)):
        gemm.operands[position] = b.alloc(BufType(shape_of(operand), f16, "shared"), derived_name(operand, "f16"))
        b.add(CopyOp(operand, gemm.operands[position]))


def choose_unit(gemm: GemmOp, every: dict[GemmOp, GemmFacts], plan: GemmPlan | None, target: Target) -> None:
    for position in (0, 1):
        if root_of(operand := gemm.operands[position]) is root_of(gemm.c):  # it is read before `c` changes
            gemm.operands[position] = copy_into_new(Builder.before(gemm), operand, "shared", "old")
    facts, units, grid = every[gemm], target.matrix_units, plan.grids.get(gemm) if plan else None
    if (unit := grid.units[gemm] if grid else best_unit(facts, target)) is None:
        remark(gemm, f"this gemm is done without the matrix unit, since {units[-1].rule(facts)}", is_costly=True)
        _expand(gemm)
        return
    marks.ENGINE.set(gemm, unit.engine)
    if plan and grid:
        marks.HELD.set(gemm, grid.layout)
        marks.SWAPPED.set(gemm, grid.swapped)
        if (copies := plan.workers // grid.layout.workers) > 1:
            why = f"its {facts.m}x{facts.n} result does not divide among all {plan.workers} threads"
            remark(gemm, f"{copies} warps each repeat the same part of this gemm, since {why}")
    if unit.slow:
        objection = _why_not(units[units.index(unit) - 1], gemm, every, target)
        remark(gemm, f"this gemm is done {unit.slow}, since {objection}")


def _why_not(unit: MatrixUnit, gemm: GemmOp, every: dict[GemmOp, GemmFacts], target: Target) -> str:
    if objection := objection_of(unit, every[gemm], target):
        return objection
    if any(objection_of(unit, every[other], target) for other in gemms_into(root_of(gemm.c))):
        return f"its accumulator also takes a gemm that {unit.engine} cannot do"
    scope = unit.scopes[2]
    room = "" if target.memories[scope].private else f"fit {scope} beside the others, or "
    return f"its accumulator would not {room}be dealt out to the threads as its other uses need"


def _expand(gemm: GemmOp) -> None:
    """A sum of outer products, so that each worker's part of the accumulator stays in its registers."""
    b, (m, n, k), wide = Builder.before(gemm), gemm.mnk, element_type_of(gemm.c)

    def widened(operand: SSAValue, point: list[SSAValue], transposed: bool) -> SSAValue:
        value = b.result(LoadOp(operand, point[::-1] if transposed else point))
        if value.type == wide:
            return value
        return b.result(arith.ExtSIOp(value, i32) if wide == i32 else arith.ExtFOp(value, f32))

    if gemm.clear is not None:
        with b.when(b.wrap(gemm.clear)):
            b.add(FillOp(b.constant(0, wide), gemm.c))
    with b.loop(k, "depth", index) as depth, b.parallel((m, n)) as (i, j):
        left = widened(gemm.a, [i, depth.value], gemm.transpose_a)
        right = widened(gemm.b, [depth.value, j], gemm.transpose_b)
        old = b.result(LoadOp(gemm.c, [i, j]))
        term = b.result(arith.MuliOp(left, right) if wide == i32 else arith.MulfOp(left, right))
        b.add(StoreOp(b.result(arith.AddiOp(old, term) if wide == i32 else arith.AddfOp(old, term)), gemm.c, [i, j]))
    erase(gemm)


def keeps_fragment(gemm: GemmOp, tile: SSAValue, plan: GemmPlan | None, target: Target) -> bool:
    """Whether the unit takes `tile` as it is, in registers. One that is loaded is better off in memory."""
    if plan is None or gemm not in plan.fed_in_place:
        return False
    if gemm.a is not tile or root_of(gemm.b) is tile or buf_type(tile).scope != "fragment":
        return False
    only_loaded = all(isinstance(op, GemmOp) or (isinstance(op, CopyOp) and op.is_load) for op in users(tile))
    return not only_loaded and unit_of(gemm, target).takes_fragment(buf_type(tile).element_bytes, gemm.transpose_a)


def reads_in_place(gemm: GemmOp, tile: SSAValue, target: Target, ranges: Ranges) -> bool:
    """Whether the unit can take its views of `tile` from the operand memory, which may have no copies within it."""
    scope = target.operand_scope
    for operand, depth_dim in zip((gemm.a, gemm.b), depth_dims(gemm), strict=True):
        granule = target.view_granule(buf_type(operand).element_bytes, depth_dim == 1)
        if (scope, scope) in target.routes or root_of(operand) is not tile or is_whole(operand):
            continue
        if not starts_on(operand, granule, ranges):
            _remark_off_grid(gemm, operand, granule)
            return False
    return True


def _remark_off_grid(gemm: GemmOp, operand: SSAValue, granule: tuple[int, int]) -> None:
    remark(
        gemm,
        f"{name_of(operand)} is copied before each gemm, since it is not known to lie on the grid of "
        f"{granule[0]} rows by {granule[1]} columns that the matrix unit reads",
    )


def feed_operands(gemm: GemmOp, launch: LaunchOp, plan: GemmPlan | None, target: Target) -> None:
    b, scopes, ranges = Builder.before(gemm), unit_of(gemm, target).scopes, Ranges(launch)
    for position, depth_dim in enumerate(depth_dims(gemm)):
        operand = gemm.operands[position]
        if keeps_fragment(gemm, operand, plan, target):
            continue
        if memory_of(operand) not in (target.operand_scope, scopes[position]):
            gemm.operands[position] = copy_into_new(b, operand, target.operand_scope, target.operand_scope)
        elif not is_whole(operand):
            granule = target.view_granule(buf_type(operand).element_bytes, depth_dim == 1)
            if not starts_on(operand, granule, ranges):
                _remark_off_grid(gemm, operand, granule)
                gemm.operands[position] = copy_into_new(b, operand, target.operand_scope, "aligned")
    if any(memory_of(gemm.operands[side]) == target.operand_scope != scopes[side] for side in (0, 1)):
        _feed_in_slabs(gemm, target)


def loads_in_place(view: SSAValue, target: Target, ranges: Ranges) -> bool:
    """Whether a load can fill this part of a tile in an operand memory that elementwise code cannot reach."""
    if target.operand_scope in target.elementwise_scope.values():
        return False
    _, columns = target.view_granule(buf_type(view).element_bytes, True)
    return shape_of(view)[-1] % columns == 0 and starts_on(view, (1, columns), ranges)


def starts_on(view: SSAValue, granule: tuple[int, int], ranges: Ranges) -> bool:
    *_, rows, _ = shape_of(root := root_of(view))
    if rows % granule[0] or shape_of(root)[-1] * buf_type(root).element_bytes % 32:
        return False
    return all(
        ranges[offset].divisor % step == 0
        for op in view_chain(view)
        if isinstance(op, SliceOp)
        for offset, step in zip(op.offsets[-2:], granule, strict=True)
    )


def _feed_in_slabs(gemm: GemmOp, target: Target) -> None:
    """The unit has small memories of its own: as much of K at a time as leaves room for the next slab."""
    b, (m, n, _), scopes = Builder.before(gemm), gemm.mnk, unit_of(gemm, target).scopes
    size, k, scales = buf_type(gemm.a).element_bytes, shape_of(gemm.a)[depth_dims(gemm)[0]], gemm.factors[2:]
    step = max(target.view_granule(size, True)) * (2 if scales else 1)  # scales come in pairs
    room = min(
        (target.memories[scope].capacity or 0) // target.memories[scope].buffers // (round_up(across, step) * size)
        for scope, across in zip(scopes, (m, n), strict=False)
    )
    pinned = any(memory_of(operand) != target.operand_scope for operand in (gemm.a, gemm.b))
    most = max(room // step * step, step)
    depth = (
        k
        if pinned or round_up(k, step) <= most
        else next((d for d in range(most, most // 2, -step) if k % d == 0), most)
    )

    def multiply(start: Int, depth: int) -> None:
        slab = gemm.clone()
        for position, depth_dim in enumerate(depth_dims(gemm)):
            operand = gemm.operands[position]
            if depth != k:
                shape, offsets = list(shape_of(operand)), [b.index(0).value] * 2
                shape[depth_dim], offsets[depth_dim] = depth, start.value
                operand = b.result(
                    SliceOp(operand, offsets, BufType(shape, element_type_of(operand), memory_of(operand)))
                )
            if memory_of(operand) != scopes[position]:
                slab.operands[position] = copy_into_new(b, operand, scopes[position], scopes[position])
        for position, whole in enumerate(scales if depth != k else (), 3):
            rows, count = shape_of(whole)
            part = BufType([rows, count * depth // k], element_type_of(whole), memory_of(whole))
            slab.operands[position] = b.result(SliceOp(whole, [b.index(0).value, (start // (k // count)).value], part))
        if gemm.clear is not None:
            slab.set_clear((start.eq(0) & gemm.clear).value)
        b.add(slab)

    with b.loop(k // depth * depth, "slab", index, step=depth) as start:
        multiply(start, depth)
    if k % depth:
        multiply(b.index(k - k % depth), k % depth)
    erase(gemm)
