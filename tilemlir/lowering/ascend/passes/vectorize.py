"""Turns fills, copies within UB, reductions and `tile.parallel` into calls of the vector unit.

    tile.parallel (%i, %j) in (32, 128) {  ->  ascend.binary_scalar(%x, %x, %scale) {function = "Muls", count = 4096}
      x[i, j] = exp(x[i, j] * %scale) }        ascend.unary(%x, %x) {function = "Exp", count = 4096}

Each op runs over a whole strip of points, so each value that is live needs scratch of that size. A statement is first
compiled as one strip. If its scratch is more than its share of UB, it is compiled again as a loop over smaller ones.

A chip with registers takes that route only for what has no SIMD function, and what its threads do not claim.
There, neighbouring statements share a function: see `select/simd/fusion.py`.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from itertools import takewhile

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.accesses import accesses, memory_of, users, written_memrefs
from tilemlir.analysis.memory import Sharing, arrange, extent, live_allocations
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import block_of, engine_of, in_order, statements
from tilemlir.diagnostics import remark
from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.tile import (
    AllocOp,
    CopyOp,
    FillOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ReduceOp,
    bytes_of,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.elements import ELEMENT_TYPES
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.lowering.ascend.select.vector.arrays import Axis, DenseLayout, tile_bytes
from tilemlir.lowering.ascend.select.vector.banks import stagger_tiles
from tilemlir.lowering.ascend.select.vector.body import TOO_WIDE, Body
from tilemlir.lowering.ascend.select.vector.calls import write_calls
from tilemlir.lowering.ascend.select.vector.indices import Index
from tilemlir.lowering.ascend.select.vector.memory import TileMemory
from tilemlir.lowering.ascend.select.vector.reductions import Reduction
from tilemlir.lowering.ascend.select.vector.scalar_loops import Unvectorisable, Value
from tilemlir.lowering.ascend.select.vector.scratch import LEAST_SCRATCH, SHARE_OF_FREE, place_values
from tilemlir.lowering.ascend.select.vector.statements import as_parallel, axis_order
from tilemlir.lowering.ascend.select.vector.threads import Leftover, Threads, hint_of, report_unmet
from tilemlir.lowering.ascend.select.vector.unit import VectorUnit
from tilemlir.targets.ascend import as_chip, ub_bytes
from tilemlir.targets.description import Target, round_up
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, inline_block

_NARROWEST_STRIP = 64


class Vectorize(LaunchPass):
    """Turns elementwise work into calls of the vector unit, on scratch tiles that the memory planner places."""

    name = "tile-vectorize"
    AFTER = "tile-infer-layout"

    def run(self, launch: LaunchOp, target: Target) -> None:
        kinds = (FillOp, CopyOp, ReduceOp, ParallelOp)
        work: list[Operation] = [
            op for op in statements(launch) if isinstance(op, kinds) and engine_of(op) == target.elementwise_engine
        ]
        ranges, written = Ranges(launch), written_memrefs(launch)
        threads = Threads(launch, as_chip(target))
        claimed = threads.claim(work)
        if claimed:
            target = target.with_room(as_chip(target).simt_ub_bytes)
        if as_chip(target).has_registers:
            work = _fuse(launch, [op if isinstance(op, ReduceOp) else as_parallel(op) for op in work], claimed, target)
        unclaimed = _unclaimed_bytes(launch, target)
        leftovers: list[Leftover] = []
        for op, free in zip(work, free_bytes(launch, target, work), strict=True):
            statement = op if isinstance(op, ReduceOp) else as_parallel(op)
            try:
                leftovers += (
                    [claimed[op]]
                    if op in claimed
                    else _Statement(statement, target, ranges, written).vectorize(free, unclaimed)
                )
            except Unvectorisable as cause:
                parallel = as_parallel(statement)
                if hint_of(parallel, as_chip(target)) == "simd":
                    report_unmet(parallel, str(cause))
                leftovers.append(Leftover(parallel, cause.at or parallel, str(cause), whole=True))
        for leftover in leftovers:
            if leftover.whole:
                marks.ENGINE.set(leftover.loop, target.scalar_engine)
        threads.settle(leftovers)
        if target.memories["ub"].bank_row:
            stagger_tiles(launch)


def _fuse(
    launch: LaunchOp, work: Sequence[ParallelOp | ReduceOp], claimed: Container[Operation], target: Target
) -> list[Operation]:
    """Compiles the statements that share a SIMD function with others, and returns the rest."""
    from tilemlir.lowering.ascend.select.simd.fusion import Fusion
    from tilemlir.lowering.ascend.select.simd.statements import Compiler

    chip, live_bytes = as_chip(target), _LiveBytes(launch)
    # All tiles of a function are live at once, and threads may yet take their part of UB.
    fusion = Fusion(
        Compiler(target, Ranges(launch), written_memrefs(launch)),
        lambda first, last: live_bytes.during(first, last) <= chip.simt_ub_bytes,
    )
    for memory in fusion.run([op for op in work if op not in claimed and not hint_of(op, chip)]):
        _remark_on(memory)
    return [op for op in work if op.parent is not None]


def _unclaimed_bytes(launch: LaunchOp, target: Target) -> int:
    """The room that is too small for a loop's second buffers, and so is best spent on scratch."""
    tiles = live_allocations(launch, target).get("ub", [])
    room = (target.memories["ub"].capacity or 0) - extent(arrange(tiles, {}, Sharing.BETWEEN_LOOPS))
    return room if room < sum(tile.slot_bytes for tile in tiles if tile.busy and tile.loop) else 0


class _LiveBytes:
    """What one buffer of each live tile takes of UB."""

    def __init__(self, launch: LaunchOp) -> None:
        self._time = time = {op: number for number, op in enumerate(launch.walk())}
        self._lives = []
        for alloc in time:
            if isinstance(alloc, AllocOp) and memory_of(alloc.result) == "ub":
                holders = in_order(block_of(alloc), users(alloc.result)) or [alloc]
                size = ub_bytes(shape_of(alloc.result), element_type_of(alloc.result))
                self._lives.append((time[holders[0]], max(time[op] for op in holders[-1].walk()), size))

    def during(self, first: Operation, last: Operation) -> int:
        return sum(size for start, end, size in self._lives if start <= self._time[last] and self._time[first] <= end)


def free_bytes(launch: LaunchOp, target: Target, ops: Sequence[Operation]) -> list[int]:
    """What one buffer of each live tile leaves of UB, at each of `ops`."""
    live = _LiveBytes(launch)
    return [(target.memories["ub"].capacity or 0) - live.during(op, op) for op in ops]


class _Statement:
    def __init__(self, op: ParallelOp | ReduceOp, target: Target, ranges: Ranges, written: set[SSAValue]) -> None:
        self._op, self._target, self._ranges, self._written = op, target, ranges, written
        self._extents = list(op.extents if isinstance(op, ParallelOp) else shape_of(op.source))
        self._order = axis_order(op)
        types = {element_type_of(access.view) for access in accesses(op)}
        types |= {value.type for inner in op.walk() for value in (*inner.operands, *inner.results)}
        narrowest = min([4, *(bytes_of(type) for type in types if type in ELEMENT_TYPES and type != i1)])
        # An i8 is never in scratch, but rows that match its tiles' let one call cover them all.
        self._layout = DenseLayout(BLOCK_BYTES // narrowest)

    def vectorize(self, free: int, unclaimed: int) -> list[Leftover]:
        if isinstance(self._op, ReduceOp) and any(bytes_of(element_type_of(tile)) == 8 for tile in self._op.operands):
            raise Unvectorisable(TOO_WIDE)
        objection = self._in_registers() if as_chip(self._target).has_registers else ""
        leftovers = [] if objection is None else self._in_memory(free, unclaimed)
        if objection and hint_of(self._op, as_chip(self._target)) == "simd":
            report_unmet(self._op, objection)
        elif objection:
            remark(self._op, f"this takes vector calls from memory to memory, not registers, since {objection}")
        erase(self._op)
        return leftovers

    def _in_registers(self) -> str | None:
        """Says why not, if it cannot be done. The scalars that it then leaves behind are unused."""
        from tilemlir.lowering.ascend.select.simd.statements import Compiler

        try:
            compiler = Compiler(self._target, self._ranges, self._written)
            _remark_on(compiler.compile(Builder.before(self._op), [self._op]).memory)
        except Unvectorisable as cause:
            return str(cause)
        return None

    def _in_memory(self, free: int, unclaimed: int) -> list[Leftover]:
        budget, sizes = min(free, max(LEAST_SCRATCH, free // SHARE_OF_FREE, unclaimed)), self._extents
        while True:
            b, block = Builder.before(self._op), Block([scf.YieldOp()])
            trial = b.add(scf.IfOp(b.true.value, [], Region(block)))
            try:
                with b.inside(block):
                    bodies = [self._compile(b, strip, sizes, trial) for strip in self._strips(b, sizes, self._order)]
                needed = max(sum(map(tile_bytes, body.unit.scratch)) for body in bodies)
                self._require_gain(bodies)
                allowed = min(free, budget + max(body.memory.fixed_scratch for body in bodies))
                smaller = self._smaller(sizes, needed / max(allowed, 1)) if needed > max(allowed, 0) else sizes
                if smaller == sizes and needed > max(free, 0):
                    raise Unvectorisable(f"UB has {max(free, 0)} bytes free here and it needs {needed} of scratch")
            except Unvectorisable:
                erase(trial)
                raise
            if smaller == sizes:
                break
            erase(trial)
            sizes = smaller
        inline_block(block, InsertPoint.before(trial))
        erase(trial)
        for body in bodies:
            _remark_on(body.memory)
        return [Leftover(loop, at, cause, whole=False) for body in bodies for loop, at, cause, _ in body.loops.made]

    def _strips(self, b: Builder, sizes: list[int], dims: list[int]) -> Iterator[dict[int, tuple[Int, int]]]:
        """Opens loops over the strips, and gives the start and size of each different strip along each dimension."""
        if not dims:
            yield {}
            return
        dim, *inner = dims
        if isinstance(self._op, ReduceOp) and dim == self._op.axis:
            yield from self._strips(b, sizes, inner)
            return
        rest = self._extents[dim] % sizes[dim]
        with b.loop(self._extents[dim] - rest, "strip", index, step=sizes[dim]) as start:
            yield from ({dim: (start, sizes[dim]), **others} for others in self._strips(b, sizes, inner))
        if rest:
            last = b.wrap(self._extents[dim] - rest)
            yield from ({dim: (last, rest), **others} for others in self._strips(b, sizes, inner))

    def _compile(self, outer: Builder, strip: dict[int, tuple[Int, int]], sizes: list[int], trial: Operation) -> Body:
        op, unit = self._op, VectorUnit(Builder(outer.point, self._op), self._layout)
        body = Body(unit, self._ranges, self._target.scalar_engine, self._written)
        point = {}
        for dim, (start, size) in sorted(strip.items()):
            along = {Axis(self._order.index(dim), size): 1} if size > 1 else {}
            point[dim] = Index.of(unit, start.value) + Index(unit, multiples=along)
        if isinstance(op, ReduceOp):
            # With registers, ReduceDataBlock is no faster and writes past its mask.
            by_blocks = not as_chip(self._target).has_registers
            Reduction(body, op, list(point.values()), by_blocks).compile(sizes[op.axis])
        else:
            values: list[Value] = [at if at.multiples else at.uniform.value for at in point.values()]
            body.compile(op.body.block, dict(zip(op.indices, values, strict=True)))
        for step in place_values(unit, trial):
            write_calls(step, self._layout, self._target.elementwise_engine)
        return body

    def _require_gain(self, bodies: list[Body]) -> None:
        """Vector steps that only carry integers to and from scalar loops are not worth their flags."""
        loops, points = bodies[0].loops.made, bodies[0].points
        if isinstance(self._op, ParallelOp) and not bodies[0].computes_floats:
            for _, op, cause, shape in loops:
                if shape == points:
                    raise Unvectorisable(cause, op)

    def _smaller(self, sizes: list[int], factor: float) -> list[int]:
        """Strips with at most 1/`factor` of the points, if there are any. Rows stay whole as long as they can."""
        sizes, goal, granule = sizes.copy(), math.prod(sizes) / factor, self._layout.granule
        *outer, lanes = self._order
        # A strip of fewer rows than a block's elements would misalign the vectors that are indexed by row.
        limits = [*((dim, 1) for dim in outer[:-1]), *((dim, granule) for dim in outer[-1:])]
        for dim, least in [
            *limits,
            (lanes, 4 * _NARROWEST_STRIP),
            (lanes, _NARROWEST_STRIP),
            *((dim, 1) for dim in outer),
        ]:
            while math.prod(sizes) > goal and sizes[dim] > least:
                sizes[dim] = round_up(-(-sizes[dim] // 2), least)
        return sizes


def _remark_on(memory: TileMemory) -> None:
    for op, tile in memory.gathers:
        in_loop = isinstance(op, LoadOp) and any(
            isinstance(parent, scf.ForOp) and parent.results for parent in _ops_within_statement(op)
        )
        advice = "; tile.reduce is faster than a loop along a row" if in_loop else ""
        remark(op, f"{tile} is read by Gather, since these elements are not rows that start on 32 bytes{advice}")


def _ops_within_statement(op: Operation) -> Iterator[Operation]:
    return takewhile(lambda parent: not isinstance(parent, ParallelOp), enclosing_ops(op))
