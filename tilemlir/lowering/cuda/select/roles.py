"""Lays out the block of a launch that is scheduled by hand. Its waits and fences are instructions already."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from xdsl.dialects import scf
from xdsl.dialects.builtin import i32
from xdsl.ir import Block as IRBlock
from xdsl.ir import Operation, Region, SSAValue

from tilemlir.analysis.accesses import is_whole, root_of, written_memrefs
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.memory import byte_range
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import slice_columns
from tilemlir.analysis.structure import block_of, engine_of, statements
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, buf_type, marks, shape_of
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.dialects.tile.traits import is_arithmetic, ops_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.cuda.select.copies import cache_policy
from tilemlir.lowering.cuda.select.places import Block, Site
from tilemlir.lowering.cuda.select.tcgen05 import columns_for
from tilemlir.lowering.cuda.select.tma import boxes, tile_bytes
from tilemlir.targets.description import Target, round_up
from tilemlir.targets.nvidia_layouts import WARP, WARPGROUP, widest_wgmma
from tilemlir.transforms.cleanup import erase, inline_block
from tilemlir.transforms.rewriting import Lowering, apply_patterns, lowers
from tilemlir.transforms.views import allocs


def lower_roles(launch: LaunchOp, target: Target, lowerings: Sequence[Lowering]) -> None:
    """Each role's tile ops are lowered as for a block of its own, whose threads count from 0."""
    shared = (alloc for alloc in allocs(launch) if alloc.result.type.scope == "shared")
    used = round_up(max((byte_range(alloc, target).stop for alloc in shared), default=0), 8)
    top, cell = Builder.at_start(launch.body.block, launch), None
    if any(alloc.result.type.scope == "tmem" for alloc in allocs(launch)):
        cell = top.result(nv.MbarriersOp(result=nv.MbarriersType(), address=0, count=1), "tmem_cell")
    for barriers in ops_of(launch, nv.MbarriersOp):
        barriers.address, used = used, used + 8 * barriers.count
    marks.SHARED_BYTES.set(launch, used)
    marks.BLOCK_SIZE.set(launch, threads := launch.block_threads)
    thread = top.result(nv.ThreadIdOp(result=i32), "thread")
    warp = top.result(nv.WarpIdOp(result=i32), "warp")
    for op in launch.walk():
        if isinstance(op, nv.ThreadIdOp):
            marks.COORDINATE.set(op, threads - 1)
        elif isinstance(op, Loop) and not marks.UNROLL.is_on(op):
            marks.ROLLED.set(op, bool(ops_of(op, GemmOp, nv.MbarrierWaitOp)))
    if launch.is_dependent:
        top.add(nv.PdlWaitOp())
    columns = columns_for(launch, target)
    if cell is not None:
        with top.when(top.wrap(warp).eq(0)):
            top.add(nv.TmemAllocateOp(cell, columns=columns))
        _meet(top, launch)
    if launch.triggers_dependents:
        top.add(nv.PdlTriggerOp())
    whole = Block(target, Ranges(launch), marks.WORKERS.of(launch), thread, warp, None, threads, 1)
    whole.written = written_memrefs(launch)
    whole.wgmma_columns = widest_wgmma((threads - 1) // WARPGROUP)
    roles = sorted(ops_of(launch, nv.InRoleOp), key=lambda role: role.first)
    _check_roles(launch, roles, whole.workers)
    for role in roles:
        b = Builder.at_start(role.branch.true_region.block, role.branch)
        own_thread = _from(b.wrap(thread), role.first, role.threads, threads).named("role_thread")
        own_warp = _from(b.wrap(warp), role.first // WARP, role.threads // WARP, threads // WARP).named("role_warp")
        block = replace(whole, thread=own_thread.value, warp=own_warp.value)
        if cell is not None:
            block.tmem_starts = {"consumer": b.result(nv.TmemStartOp(cell, result=i32), "tmem")}
        apply_patterns(role.branch, *(each(partial(Site, block)) for each in (_lower_load, _lower_store, *lowerings)))
    for stray in ops_of(launch, nv.LandsOnOp):
        erase(stray)
    _dispatch(launch, roles, warp)
    if cell is not None:
        _meet(b := Builder.at_end(launch.body.block, launch), launch)
        with b.when(b.wrap(warp).eq(0)):
            b.add(nv.TmemFreeOp(b.result(nv.TmemStartOp(cell, result=i32)), columns=columns))


def _meet(b: Builder, launch: LaunchOp) -> None:
    """Orders every thread's use of tensor memory after its allocation, or before its end."""
    threads = launch.block_threads
    taken = {op.id for op in ops_of(launch, nv.NamedBarrierOp) if op.threads != threads}
    if (number := next((number for number in range(16) if number not in taken), None)) is None:
        raise CompileError("tensor memory needs a barrier for the whole block, but roles have taken all 16", launch)
    b.add(nv.TmemFenceOp(side="before"))
    b.add(nv.NamedBarrierOp(id=number, threads=threads))
    b.add(nv.TmemFenceOp(side="after"))


def _check_roles(launch: LaunchOp, roles: list[nv.InRoleOp], workers: int) -> None:
    for op in statements(launch):
        if engine_of(op) not in ("", "tma_load", "tma_store", "tcgen05") and not op.results:
            role = next((role for role in roles if role.branch.is_ancestor(op)), None)
            if role is None or role.threads != workers:
                raise CompileError(f"{op.name} belongs in a role of {workers} threads, the launch's 'threads'", op)
    for earlier, role in pairwise(roles):
        if earlier.first + earlier.threads > role.first:
            raise CompileError(f"thread {role.first} has two roles", role)


def _from(number: Int, first: int, count: int, total: int) -> Int:
    """`number - first`, in a form whose range is plain to see."""
    return number if count == total else (number + -first % count) % count


def _dispatch(launch: LaunchOp, roles: list[nv.InRoleOp], number: SSAValue) -> None:
    """One chain of branches, so that ptxas sees that no thread has two roles' registers."""
    b = Builder.at_end(launch.body.block, launch)
    for role in roles:
        branch, start, end = role.branch, role.first // WARP, (role.first + role.threads) // WARP
        warp = b.wrap(number)
        is_rest = sum(other.threads for other in roles if other.first < role.first) == role.first
        inside = (b.true if is_rest else warp >= start) & (b.true if end * WARP == launch.block_threads else warp < end)
        sides = IRBlock([scf.YieldOp()]), IRBlock([scf.YieldOp()])
        b.add(scf.IfOp(inside.value, [], Region(sides[0]), Region(sides[1])))
        inline_block(branch.true_region.block, Builder.at_end(sides[0], branch).point)
        b = Builder.at_end(sides[1], launch)
        erase(branch)
        erase(role)


@lowers(CopyOp, engine="tma_load")
def _lower_load(op: CopyOp, site: Site) -> None:
    landing: Operation | None = op.next_op
    while landing is not None and is_arithmetic(landing):
        site.b.add(block_of(landing).detach_op(landing))
        landing = op.next_op
    if not isinstance(landing, nv.LandsOnOp):
        raise CompileError(f"a load with '{nv.ASYNC}' must be followed by {nv.LandsOnOp.name}", op)
    _check_slice(op, site)
    site.b.add(nv.MbarrierArriveOp(*landing.operands, bytes=tile_bytes(op), announces_only=True))
    with boxes(op, site) as (start, coordinates):
        site.b.add(nv.TmaLoadOp(*start, *landing.operands, *coordinates, cache=cache_policy(op)))


@lowers(CopyOp, engine="tma_store")
def _lower_store(op: CopyOp, site: Site) -> None:
    _check_slice(op, site)
    with boxes(op, site) as (start, coordinates):
        site.b.add(nv.TmaStoreOp(*start, *coordinates, add=op.add, cache=cache_policy(op)))


def _check_slice(op: CopyOp, site: Site) -> None:
    """A box fills neighbouring bytes, from a multiple of 128 or from where a swizzle starts again."""
    if is_whole(op.tile):
        return
    tile, ranges, (*rows, columns) = root_of(op.tile), site.block.ranges, shape_of(op.tile)
    layout, outer = layout_of(tile), shape_of(tile)[:-1]
    width, problem = layout.run if outer else 128 // buf_type(tile).element_bytes, None
    width = min(width, shape_of(tile)[-1])
    step = max(8 * layout.swizzle, 128)
    if columns % width or slice_columns(op.tile, ranges) % width:
        problem = f"whole panels of {width} columns"
    long = next((dim for dim, size in enumerate(rows) if size > 1), len(rows))
    if (inner := tuple(rows[long + 1 :])) and inner != outer[-len(inner) :]:
        problem = "whole in all dimensions between its first and its last"
    for dim, offset in slice_offsets(op.tile):
        pitch = layout.digits(dim)[-1][0].stride if dim < len(outer) and outer[dim] > 1 else 0
        if ranges[offset].divisor * pitch * buf_type(tile).element_bytes % step:
            problem = f"known to start on a multiple of {step} bytes"
    if problem:
        raise CompileError(f"TMA cannot do this copy, since this slice of {name_of(tile)} is not {problem}", op)
