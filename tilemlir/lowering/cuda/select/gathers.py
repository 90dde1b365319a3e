"""Lowers gathers, and the loads that a producer of several warps issues with cp.async."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects import scf
from xdsl.ir import Block as IRBlock
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.copies import piece_bytes
from tilemlir.analysis.points import blocked_layout
from tilemlir.analysis.runs import VECTOR_BYTES
from tilemlir.analysis.scalars import defining_ops
from tilemlir.analysis.structure import enclosing_loops, engine_of, engines_under, statements
from tilemlir.dialects.nvgpu_ext import CommitGroupOp, CpAsyncOp, ReadOp, WaitGroupOp, WriteOp
from tilemlir.dialects.tile import (
    CopyOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    buf_type,
    bytes_of,
    constant_int,
    marks,
)
from tilemlir.dialects.tile.layout import Layout, Mode
from tilemlir.dialects.tile.sync import RoleOp
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, is_arithmetic, ops_of
from tilemlir.ir.builder import Builder, index
from tilemlir.lowering.cuda.select.copies import issue_cp_async
from tilemlir.lowering.cuda.select.places import Block, Site
from tilemlir.lowering.cuda.select.tma import carried_signal
from tilemlir.targets.nvidia_layouts import WARPGROUP
from tilemlir.transforms.rewriting import inline_body, lowers

# A producer may have as few as 32 registers.
_MOST_HELD = 16
_LINE_BYTES = 128
_CONSUMERS_KEEP = 64


def producer_threads(launch: LaunchOp, *, has_issuer: bool) -> int:
    """One thread serves TMA. cp.async takes a warpgroup, or the half of it that an issuing warp leaves."""
    return WARPGROUP // (1 + has_issuer) if "gather" in engines_under(launch) else 1


def extra_registers(block: Block, spare: int) -> int:
    """What each consumer leaves to a producer that holds addresses, of the `spare` ones beyond its fragments."""
    return min(max(spare - _CONSUMERS_KEEP, 0) // 8 * 8, 24) if block.producers > 1 else 0


def prepare(launch: LaunchOp, block: Block) -> None:
    """Notes the signals that the producer's cp.async carries, and keeps its threads until their copies have landed."""
    if block.producers == 1:
        return
    signals = {carried_signal(op) for op in statements(launch) if engine_of(op) == "gather"}
    block.after_copies = {*signals}
    if any(block.target.engines[name].async_proxy for name in engines_under(launch) if name != "gather"):
        block.fenced = {signal.channel for signal in signals}
    producer = next(op for op in launch.body.ops if isinstance(op, RoleOp) and op.role == "producer")
    b = Builder.at_end(producer.body.block, producer)
    b.add(CommitGroupOp(queue="cp_async"))
    b.add(WaitGroupOp(queue="cp_async", pending=0))


@lowers(CopyOp, ParallelOp, engine="gather")
def lower_by_producer(op: CopyOp | ParallelOp, site: Site) -> None:
    site.thread %= site.block.producers
    site.block = replace(site.block, workers=site.block.producers)
    if isinstance(op, CopyOp):
        vector = piece_bytes(op.source, site.block.ranges, VECTOR_BYTES) // buf_type(op.dest).element_bytes
        issue_cp_async(op, _row_by_row(op.extents, site.block.workers, vector), site)
    else:
        vector = VECTOR_BYTES // buf_type(ops_of(op, StoreOp)[0].dest).element_bytes
        _gather(op, _row_by_row(op.extents, site.block.workers, vector), site)


def _row_by_row(extents: Sequence[int], workers: int, vector: int) -> Layout:
    """A thread takes few rows, and is done with the address and the bounds of one before it starts the next."""
    lanes = _LINE_BYTES // VECTOR_BYTES
    if extents[-1] % (lanes * vector) or math.prod(extents[:-1]) * lanes % workers:
        return blocked_layout(extents, workers, vector, exact=True)
    *rows, line = blocked_layout([*extents[:-1], lanes * vector], workers, vector, exact=True).dims
    lines = extents[-1] // (lanes * vector)
    spread = [[mode if mode.worker else Mode(mode.extent, mode.stride * lines) for mode in modes] for modes in rows]
    return Layout([*spread, [Mode(lines, vector), *line]])


@lowers(ParallelOp, engine="cp_async")
def lower_by_workers(op: ParallelOp, site: Site) -> None:
    points = marks.POINTS.of(op)
    assert points is not None
    _gather(op, points, site)


def _gather(op: ParallelOp, points: Layout, site: Site) -> None:
    """The body runs for the first point of each 16 bytes, with one cp.async in place of its load and store."""
    (store,), loads = ops_of(op, StoreOp), ops_of(op, LoadOp)
    b, source = site.b, store.value.owner
    (load,) = ops_of(source, LoadOp) if isinstance(source, scf.IfOp) else [source]
    assert isinstance(load, LoadOp)
    for at in (at for each in loads for at in each.indices):  # remembered while the points' own bounds still show
        _ = site.block.ranges[at]
    lookups, step = [other for other in loads if other is not load], VECTOR_BYTES // bytes_of(load.result.type)
    rows = math.prod(mode.extent for modes in points.dims[:-1] for mode in modes if not mode.worker)
    held = _look_up(op, lookups, points, step, site) if 0 < rows * len(lookups) <= _MOST_HELD else {}
    with b.when(site.leads(points)), site.each_point(points, op.extents, step=step) as (register, point):
        for lookup, values in held.items():
            site.rewriter.replace(
                lookup, [], [b.result(ReadOp(values, (register // step).value, result=lookup.result.type))]
            )
        inline_body(site.rewriter, op.body.block, b.point, [part.total.to(index).value for part in point])
        offset, inside = site.element_of(load.source, load.indices)
        inside &= source.cond if isinstance(source, scf.IfOp) else b.true
        start = site.shared_offset(store.dest, point)
        b.add(CpAsyncOp(root_of(store.dest), start.value, load.source, offset.value, inside.value))
    site.rewriter.erase(store)
    site.rewriter.erase(source if isinstance(source, scf.IfOp) else load)
    for lookup in () if held else lookups:
        site.rewriter.replace(lookup, [], [_read(lookup, lookup.indices, Site(site.block, lookup, site.rewriter))])


def _look_up(op: ParallelOp, loads: list[LoadOp], points: Layout, step: int, site: Site) -> dict[LoadOp, SSAValue]:
    """Loads a thread's indices into registers together, and before the loop if they are the same on each trip."""

    def needed_in(scope: Operation) -> list[Operation]:
        return defining_ops((load.result for load in loads), lambda value: not scope.is_ancestor(value.owner))

    def is_fixed(inner: Operation, loop: Operation) -> bool:
        if any(
            isinstance(at.owner, IRBlock) and loop.is_ancestor(at.owner) and at not in op.indices
            for at in inner.operands
        ):
            return False
        may_fail = isinstance(inner, INTEGER_DIVISIONS) and not constant_int(inner.operands[1])
        return inner in loads or (is_arithmetic(inner) and not may_fail)

    loops = (loop for loop in enclosing_loops(op)[:1] if all(is_fixed(inner, loop) for inner in needed_in(loop)))
    scope: Operation = next(loops, op)
    there = Site(site.block, scope, site.rewriter)
    b, b.origin = there.b, op
    there.thread %= site.block.workers
    held = {load: there.registers(points.span // step, load.result.type, "found") for load in loads}
    with there.each_point(points, op.extents, step=step) as (register, point):
        values: dict[SSAValue, SSAValue] = {at: point[at.index].total.to(index).value for at in op.indices}
        for inner in needed_in(scope):
            if isinstance(inner, LoadOp):
                values[inner.result] = _read(inner, [values.get(at, at) for at in inner.indices], there)
                b.add(WriteOp(values[inner.result], held[inner], (register // step).value))
            else:
                b.add(inner.clone(values))
    return held


def _read(load: LoadOp, indices: Sequence[SSAValue], site: Site) -> SSAValue:
    b, element = site.b, load.result.type
    offset, inside = site.element_of(load.source, indices)
    return b.choose(inside, lambda: b.result(ReadOp(load.source, offset.value, result=element)), b.constant(0, element))
