"""Lowers `tile.threads`, whose body is already one thread's code."""

from __future__ import annotations

import math
from collections.abc import Iterator

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation

from tilemlir.analysis.accesses import memory_of
from tilemlir.analysis.runs import loop_vector_widths
from tilemlir.analysis.scalars import dependencies
from tilemlir.analysis.structure import static_trips
from tilemlir.diagnostics import CompileError
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import LoadOp, StoreOp, element_type_of, marks, shape_of
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.threads import LANES, ShuffleOp, SyncThreadsOp, SyncWarpOp, ThreadsOp, WarpOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import index, named
from tilemlir.lowering.cuda.select.effects import lower_effect
from tilemlir.lowering.cuda.select.elementwise import _lower_access
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.lowering.cuda.select.vectors import Vector, usable_widths
from tilemlir.transforms.rewriting import inline_body, lowers

_MOST_UNROLLED = 1024
_OWN_BARRIER = 15


@lowers(ThreadsOp)
def lower_threads(op: ThreadsOp, site: Site) -> None:
    b = site.b
    accesses: list[LoadOp | StoreOp] = ops_of(op, LoadOp, StoreOp)
    _unroll_register_loops(op, accesses)
    for meeting in ops_of(op, WarpOp):
        _keep_to_lanes(meeting, op.count, Site(site.block, meeting, site.rewriter))
    for barrier in ops_of(op, SyncThreadsOp):
        _lower_barrier(barrier, op.count, Site(site.block, barrier, site.rewriter))
    vectors = {each.op: (each, loop) for loop in ops_of(op, scf.ForOp) for each in _vectors(loop, site)}
    for access in accesses:
        there = Site(site.block, access, site.rewriter)
        if access in vectors:
            vector, loop = vectors[access]
            vector.lower(there, there.b.int32(loop.body.block.args[0]), {}, there.b.true)
            site.rewriter.erase(access)
            continue
        register = there.zero
        if memory_of(access.holder) == "fragment":
            for at, size in zip(access.indices[1:], shape_of(access.holder)[1:], strict=True):
                register = register * size + there.b.int32(at)
        _lower_access(access, there, register, {}, there.b.true, alone=True)
        site.rewriter.erase(access)
    for effect in ops_of(op, EffectOp):
        there = Site(site.block, effect, site.rewriter)
        lower_effect(effect, there, there.b.true)
    with b.when(b.true if op.count == site.block.workers else site.thread < op.count):
        thread = b.result(arith.IndexCastOp(site.block.thread, index))
        marks.COORDINATE.set(thread.owner, op.count - 1)  # type: ignore[arg-type]
        inline_body(site.rewriter, op.body.block, b.point, [named(thread, op.thread.name_hint)])


def _vectors(loop: scf.ForOp, site: Site) -> Iterator[Vector]:
    before = Site(site.block, loop, site.rewriter)
    for access, width in usable_widths(loop_vector_widths(loop, site.block.ranges), site).items():
        marks.UNROLL.set(loop, True)
        yield Vector(access, width, before.registers(static_trips(loop) or 1, element_type_of(access.holder), "run"))


def _unroll_register_loops(op: ThreadsOp, accesses: list[LoadOp | StoreOp]) -> None:
    """An array stays in registers only if its indices become constants."""
    indices = dependencies(at for each in accesses if memory_of(each.holder) == "fragment" for at in each.indices[1:])

    def copies(parent: Operation) -> float:
        """How often the innermost code is written out."""
        inner = (each for region in parent.regions for block in region.blocks for each in block.ops if each.regions)
        most = max(map(copies, inner), default=1)
        if not isinstance(parent, scf.ForOp) or parent.body.block.args[0] not in indices:
            return most
        total = most * (static_trips(parent) or math.inf)
        marks.UNROLL.set(parent, total <= _MOST_UNROLLED)
        return total if total <= _MOST_UNROLLED else most

    copies(op)


def _keep_to_lanes(op: WarpOp, count: int, site: Site) -> None:
    """Lanes beyond the last thread take no part, and what a shuffle takes from such a lane is undefined in PTX."""
    b = site.b
    mask = b.wrap(op.operands[0])
    if count % LANES:
        few = b.constant(2 ** (count % LANES) - 1, i32)
        mask &= b.select(site.thread < count // LANES * LANES, b.constant(-1, i32), few)
        op.operands[0] = mask.value
    if isinstance(op, ShuffleOp) and mask.known != -1:
        is_there = (b.wrap(b.result(arith.ShRUIOp(mask.value, (b.wrap(op.lane) & LANES - 1).value))) & 1).ne(0)
        op.operands[2] = b.select(is_there, op.lane, site.block.thread)


def _lower_barrier(op: SyncThreadsOp, count: int, site: Site) -> None:
    if count < LANES:
        site.b.add(SyncWarpOp(site.b.constant(2**count - 1, i32)))
    elif count % LANES:
        raise CompileError(f"a barrier that threads may miss needs whole warps of {LANES}, not {count} threads", op)
    else:
        site.b.add(nv.NamedBarrierOp(id=_OWN_BARRIER, threads=count))
    site.rewriter.erase(op)
